//! Consumer groups. The owner of a partition of `__consumer_offsets` coordinates the groups that hash to it.

use std::rc::Rc;

use crate::cluster::Topic;
use crate::config::GroupConfig;
use crate::partition::Partition;
use crate::platform::Platform;

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// One shard's coordinators.
pub struct Coordinators<P: Platform>(std::marker::PhantomData<P>);

impl<P: Platform> Coordinators<P> {
    pub fn new(_config: GroupConfig) -> Self {
        Self(std::marker::PhantomData)
    }

    /// The shard has opened this partition of the offsets topic. Requests may follow at once.
    pub fn open(&self, _index: i32, _partition: Rc<Partition<P>>) {}

    /// Called on every shard, before the name can be used again.
    pub async fn topic_deleted(&self, _topic: &Topic) {}
}
