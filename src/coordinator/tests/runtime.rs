//! A coordinator on its partition, on the simulated disk.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use super::*;
use crate::cluster::{Image, Topic};
use crate::partition::{Assignment, Partition, Producers};
use crate::platform::Crew;
use crate::platform::sim::{Disk, Sim};
use crate::storage::{Limits, LogSpec, Store, recover};
use crate::types::{LeaderEpoch, NodeId, PartitionId, TopicId};

async fn open_partition() -> Rc<Partition<Sim>> {
    let limits = Limits::tiny();
    let recovered =
        recover::<Sim, Producers>(Path::new("/"), &[], 1, &limits, &Crew::default()).await.unwrap();
    let store = Store::<Sim>::start("/".into(), recovered.journals[0], limits).await.unwrap();
    let (id, epoch) = (PartitionId::default(), LeaderEpoch(0));
    let spec = LogSpec { id, topic: Groups::TOPIC.into(), epoch, config: Default::default() };
    Rc::new(Partition::open(&store, &spec, None).await.unwrap())
}

/// Only a leader that another could replace counts as cut off, so it has a follower meanwhile.
fn lead(partition: &Partition<Sim>, partition_epoch: i32, cut_off: bool) {
    let (leader, others) = (Some(NodeId(0)), cut_off.then_some((NodeId(1), true)).into_iter().collect());
    partition.assume(Some(Assignment {
        leader,
        partition_epoch,
        min_isr: 1,
        others,
        ..Assignment::default()
    }));
    partition.review(Duration::from_secs(30), false, cut_off, |_, _| false);
}

#[test]
fn offsets_of_a_topic_deleted_while_the_coordinator_was_cut_off_are_gone_by_its_next_answer() {
    Sim::run(1, Disk::default(), async {
        let (id, mut image) = (TopicId(uuid::Uuid::from_u128(1)), Image::default());
        let topic = Topic { id, name: "t".into(), configs: Default::default(), partitions: Vec::new() };
        image.topics.insert(id, Arc::new(topic));
        let coordinators = Coordinators::<Sim, Groups>::new(BrokerConfig::default().groups, 10, 1 << 20);
        coordinators.observe(&image);
        let partition = open_partition().await;
        lead(&partition, 0, false);
        let coordinator = coordinators.open(0, partition.clone());
        let offsets = vec![(("t".into(), 0), Committed { topic: id, ..Committed::default() })];
        let commit = Commit { caller: caller(""), generation: -1, offsets };
        let committed = coordinator.ask(|groups, step| groups.commit(GROUP, commit, 1 << 20, step)).await;
        assert_eq!(committed, Ok(Ok(())));
        let count = |groups: &Groups| groups.offsets(GROUP).iter().count();

        lead(&partition, 1, true);
        coordinators.observe(&Image::default());
        assert_eq!(coordinator.ask(|groups, _| count(groups)).await, Err(NotCoordinator));
        assert_eq!(coordinator.until(|groups| Some(count(groups))).await, Some(1));
        lead(&partition, 2, false);
        assert_eq!(coordinator.ask(|groups, _| count(groups)).await, Ok(0));
    });
}
