//! A run made ready: its topic exists, has leaders and fits the settings. Nothing in a plan changes.

use anyhow::{Result, ensure};
use kafka_protocol::ResponseError;

use super::workload::Workload;
use super::{Settings, note};
use crate::client::{Cluster, Error, NewTopic, Topic};
use crate::config::Endpoint;
use crate::platform::uring::Uring;
use crate::types::Offset;

pub struct Plan {
    pub settings: Settings,
    pub topic: Topic,
    /// Where each partition ended before the run.
    pub first_offsets: Vec<Offset>,
    pub workload: Workload,
    /// The bootstrap list and every broker it led to, so that a run outlives any one of them.
    addresses: Vec<Endpoint>,
}

impl Plan {
    /// Sets `created` if it made the topic, which holds even if it then fails.
    pub async fn prepare(settings: Settings, name: &str, created: &mut bool) -> Result<Self> {
        let mut cluster = Cluster::<Uring>::connect(&settings.bootstrap).await?;
        if let Err(Error::NoTopic(_)) = cluster.topic(name).await {
            let partitions = settings.partitions_to_create();
            settings.check_partitions(partitions)?;
            let replicas = settings.replication_factor.unwrap_or(1);
            let (partitions, replicas) = (Some(partitions as i32), Some(replicas as i16));
            match cluster.create_topic(&NewTopic { name, partitions, replicas, settings: &[] }).await {
                Ok(()) => *created = true,
                Err(error) if error.code() == Some(ResponseError::TopicAlreadyExists) => {}
                Err(error) => return Err(error.into()),
            }
        }
        let (topic, first_offsets) = cluster.wait_for_leaders(name).await?;
        check_topic(&settings, &topic)?;
        let mut addresses = settings.bootstrap.clone();
        addresses
            .extend(cluster.brokers().values().filter(|known| !settings.bootstrap.contains(known)).cloned());
        Ok(Self { workload: Workload::new(&settings), settings, topic, first_offsets, addresses })
    }

    /// The topic with its present leaders. Partitions added during the run are left out.
    pub async fn locate(&self) -> Result<Topic, Error> {
        let mut topic = Cluster::<Uring>::connect(&self.addresses).await?.topic(&self.topic.name).await?;
        topic.partitions.truncate(self.topic.partitions.len());
        Ok(topic)
    }
}

fn check_topic(settings: &Settings, topic: &Topic) -> Result<()> {
    let (name, partitions) = (topic.name.as_str(), topic.partitions.len());
    let replicas = topic.partitions[0].replicas.len();
    for (flag, asked, found) in [
        ("--partitions", settings.partitions, partitions),
        ("--replication-factor", settings.replication_factor, replicas),
    ] {
        let asked = asked.unwrap_or(found);
        ensure!(
            asked == found,
            "{flag} {asked} contradicts topic {name}, which has {found}: leave the flag out, or name another topic"
        );
    }
    let leaders = topic.by_leader().len();
    if settings.producers < leaders {
        note(format!(
            "Some partitions will stay idle: {leaders} brokers lead them, and each needs a producer."
        ));
    }
    settings.check_partitions(partitions)
}
