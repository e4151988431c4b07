//! A run made ready: its topic exists, has leaders and fits the settings. Nothing in a plan changes.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use kafka_protocol::ResponseError;

use super::workload::Workload;
use super::{Settings, note};
use crate::client::{Cluster, Error, NewTopic, Topic};
use crate::config::Endpoint;
use crate::platform::uring::Uring;
use crate::types::{NodeId, Offset};

pub struct Plan {
    pub settings: Settings,
    pub topic: Topic,
    /// Where each partition ended before the run.
    pub first_offsets: Vec<Offset>,
    pub workload: Workload,
    /// Those that ran when the run began.
    pub brokers: BTreeMap<NodeId, Endpoint>,
}

impl Plan {
    /// Sets `created` if it made the topic, which holds even if it then fails.
    pub async fn prepare(settings: Settings, name: &str, created: &mut bool) -> Result<Self> {
        let mut cluster = Cluster::<Uring>::connect(&settings.bootstrap).await?;
        if let Err(Error::NoTopic(_)) = cluster.find_topic(name).await {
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
        let brokers = cluster.brokers().clone();
        Ok(Self { workload: Workload::new(&settings), settings, topic, first_offsets, brokers })
    }

    /// Through the bootstrap list or any broker that it led to, so that a run outlives any one of them.
    pub async fn connect(&self) -> Result<Cluster<Uring>, Error> {
        let mut addresses = self.settings.bootstrap.clone();
        addresses
            .extend(self.brokers.values().filter(|known| !self.settings.bootstrap.contains(known)).cloned());
        Cluster::connect(&addresses).await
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
