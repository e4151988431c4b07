//! The cluster's metadata: its records, the image built from them, the controller's decisions, and the
//! quorum that makes them durable. A lone broker is a quorum of one.

mod announce;
mod control;
mod decide;
mod identity;
mod image;
pub mod log;
mod quorum;
mod rebuild;

pub use control::{Control, ControllerHandle};
pub use decide::*;
pub use identity::Identity;
#[cfg(any(test, fuzzing))]
pub use image::Change;
pub use image::{Broker, Image, PartitionState, Registration, Standing, Topic};
pub use log::MetadataLog;
pub use quorum::{Quorum, StoredMetadata};
pub use rebuild::{TopicFate, rebuild};
