//! Tests of the real binary, on a real file system, over loopback.

mod admin;
mod bad_input;
mod cases;
mod cli;
mod cluster;
mod compaction;
mod damage;
mod doctor;
mod drives;
mod fetch;
mod fetch_sessions;
mod groups;
mod harness;
mod inspect;
mod layout;
mod load;
mod metadata;
mod monitor;
mod produce;
mod releases;
mod restart;
mod security;
mod startup;
mod transactions;
mod transactor;
mod wire;
