//! The real broker as a cluster on the simulated platform, under faults, with everything drawn from one seed.
//!
//! `monitor` checks the replicas after every step, `history` judges what clients saw, and `files` compares what
//! is on the disks at the end. `seeds` says how to run more seeds, and how to replay one.

mod cluster;
mod dice;
mod faults;
mod files;
mod history;
mod host;
mod ledger;
mod metadata;
mod monitor;
mod operations;
mod run;
mod scenario;
mod seeds;
mod tests;
mod workload;
