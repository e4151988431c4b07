//! Tests of the real binary, on a real file system, over loopback.

mod bad_input;
mod fetch;
mod harness;
mod layout;
mod load;
mod metadata;
mod produce;
mod restart;
mod startup;
mod wire;
