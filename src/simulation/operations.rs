//! What an operator does to topics while everything else is going wrong.

use super::cluster::Cluster;
use super::dice::{one_in, pause, shuffled, within};
use super::scenario::{PHOENIX, PLAIN, TRIMMED, Trouble};
use super::workload::Admin;
use crate::cluster::is_internal;

/// Creates each of the scenario's topics whenever it is missing.
pub async fn keep_creating(cluster: &Cluster) {
    let admin = Admin(cluster.workload.clone());
    loop {
        for plan in &cluster.scenario.topics {
            if cluster.quorum.image().topic_named(plan.name).is_none() {
                admin.create(plan).await;
            }
        }
        pause(20..300).await;
    }
}

/// `None` if there is nothing to do it to.
pub async fn perform(cluster: &Cluster, operation: Trouble) -> Option<()> {
    let (admin, scenario) = (Admin(cluster.workload.clone()), &cluster.scenario);
    let mut partitions = shuffled(cluster.partitions()).into_iter();
    let mut of_topic = |name: &str| partitions.find(|(target, _)| **target.topic == *name);
    match operation {
        Trouble::Elect => admin.elect_preferred_leaders().await,
        Trouble::DeleteRecords => admin.delete_records(of_topic(TRIMMED)?.0).await,
        Trouble::DeleteTopic => admin.delete(of_topic(PHOENIX)?.0.id.topic).await,
        Trouble::Grow => {
            let count = cluster.quorum.image().topic_named(PLAIN)?.partitions.len();
            admin.grow(PLAIN, (count < 4).then_some(count + 1)?).await;
        }
        Trouble::ChangeMinIsr => {
            let (target, _) =
                partitions.find(|(target, _)| !is_internal(&target.topic) && !scenario.destroys())?;
            admin.set(&target.topic, "min.insync.replicas", &within(1..4).to_string()).await;
        }
        Trouble::Reassign => {
            let (target, state) = partitions.next()?;
            let count =
                if scenario.destroys() { state.replicas.len() - state.adding.len() } else { within(1..4) };
            let replicas = shuffled(scenario.brokers())[..count].to_vec();
            let cancels = state.is_moving() && one_in(2);
            tracing::info!(
                "moving {}-{} to {replicas:?}, or back: {cancels}",
                *target.topic,
                target.id.index
            );
            admin.reassign(target, (!cancels).then_some(replicas)).await;
        }
        _ => unreachable!("{operation:?} is a fault"),
    }
    Some(())
}
