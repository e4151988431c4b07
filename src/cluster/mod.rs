//! The cluster's metadata: its records, the image built from them, the controller's decisions, and the
//! quorum that makes them durable. A lone broker is a quorum of one.

mod controller;
mod identity;
mod image;
mod quorum;
mod topics;

pub use controller::{Controller, ControllerHandle, MetadataLog};
pub use identity::{Identity, verify_files};
pub use image::{Image, Registration, Topic};
pub use quorum::Quorum;
pub use topics::{NewTopic, Refusal, check_topic_name, is_internal};
