//! The cluster's metadata: its records, the image built from them, the controller's decisions, and the
//! quorum that makes them durable. A lone broker is a quorum of one.

mod announce;
mod configs;
mod controller;
mod deletion;
mod draft;
mod growth;
mod identity;
mod image;
pub mod log;
mod quorum;
mod replicas;
mod topics;

pub use configs::{Alteration, Resource};
pub use controller::{Controller, ControllerHandle, MetadataLog};
pub use deletion::TopicRef;
pub use draft::{Outcomes, Refusal, refuse, repeated};
pub use growth::Growth;
pub use identity::{Identity, verify_files};
pub use image::{Image, Registration, Topic};
pub use quorum::Quorum;
pub use topics::{NewTopic, check_topic_name, is_internal};
