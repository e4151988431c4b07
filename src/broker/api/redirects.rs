//! Tells a client that came to the wrong broker who leads, which saves it a round of asking for metadata.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::BrokerId;
use kafka_protocol::messages::metadata_response::MetadataResponseBroker;

use super::metadata::reachable;
use crate::broker::view::{Route, View};

/// The leaders that one response names.
#[derive(Default)]
pub struct Redirects(BTreeMap<BrokerId, MetadataResponseBroker>);

impl Redirects {
    /// The leader and its epoch, if that would help a client that got this error.
    pub fn add(
        &mut self,
        view: &View,
        listener: &str,
        route: Result<&Route, ResponseError>,
        index: i32,
        error: ResponseError,
    ) -> Option<(BrokerId, i32)> {
        let state = route.ok()?.topic.partitions.get(usize::try_from(index).ok()?)?;
        let leader = state.leader.filter(|leader| match error {
            ResponseError::NotLeaderOrFollower => *leader != view.me,
            error => error == ResponseError::FencedLeaderEpoch,
        })?;
        let broker = reachable(view.image.brokers.get(&leader)?, listener)?;
        self.0.insert(broker.node_id, broker);
        Some((BrokerId(leader.0), state.leader_epoch.0))
    }

    pub fn brokers(self) -> impl Iterator<Item = MetadataResponseBroker> {
        self.0.into_values()
    }
}
