//! A run made ready: its topic exists, has leaders and fits the settings. Nothing in a plan changes.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use kafka_protocol::ResponseError;

use super::workload::Workload;
use super::{Settings, note};
use crate::client::{Cluster, Edge, Error, NewTopic, Topic, TopicSetting};
use crate::config::Endpoint;
use crate::platform::uring::Uring;
use crate::types::{NodeId, Offset};

pub struct Plan {
    pub settings: Settings,
    pub topic: Topic,
    /// Where consumers start: at each partition's end, or at its beginning if there is no producer.
    pub first_offsets: Vec<Offset>,
    /// Where each partition ended before the run.
    pub end_offsets: Vec<Offset>,
    pub workload: Workload,
    /// Those that ran when the run began.
    pub brokers: BTreeMap<NodeId, Endpoint>,
}

impl Plan {
    /// Sets `created` if it made the topic, which holds even if it then fails.
    pub async fn prepare(settings: Settings, name: &str, created: &mut bool) -> Result<Self> {
        let mut cluster = Cluster::<Uring>::connect(&settings.bootstrap, &settings.access).await?;
        if let Err(Error::NoTopic(_)) = cluster.find_topic(name).await {
            ensure!(
                settings.producers > 0,
                "topic {name} does not exist, and a run without producers only reads"
            );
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
        let (mut topic, end_offsets) = cluster.wait_for_leaders(name).await?;
        check_topic(&settings, &topic)?;
        let mut first_offsets = end_offsets.clone();
        if settings.producers == 0 {
            let all = topic.indexes();
            first_offsets =
                cluster.offsets(&mut topic, Some(&all), Edge::Earliest).await?.into_values().collect();
            ensure!(first_offsets != end_offsets, "topic {name} is empty: fill it first, as --limit does");
        }
        let workload = Workload::new(&settings, end_offsets.len());
        if settings.keys.is_some() {
            check_keys(&mut cluster, &settings, &topic, &workload).await?;
        }
        Ok(Self { settings, topic, first_offsets, end_offsets, workload, brokers: cluster.brokers().clone() })
    }

    /// Through the bootstrap list or any broker that it led to, so that a run outlives any one of them.
    pub async fn connect(&self) -> Result<Cluster<Uring>, Error> {
        let mut addresses = self.settings.bootstrap.clone();
        addresses
            .extend(self.brokers.values().filter(|known| !self.settings.bootstrap.contains(known)).cloned());
        Cluster::connect(&addresses, &self.settings.access).await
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
        let source = settings.workload.filter(|_| flag == "--partitions");
        let source = source.map(|workload| format!(" (in workload {workload})")).unwrap_or_default();
        ensure!(
            asked == found,
            "{flag} {asked}{source} contradicts topic {name}, which has {found}: give {flag} {found}, or name another topic"
        );
    }
    let leaders = topic.by_leader().len();
    if (1..leaders).contains(&settings.producers) {
        note(format!(
            "Some partitions will stay idle: {leaders} brokers lead them, and each needs a producer."
        ));
    } else if leaders > 1 && !settings.producers.is_multiple_of(leaders) {
        note(format!(
            "Brokers will get unequal traffic, as --producers is no multiple of the {leaders} that lead."
        ));
    }
    settings.check_partitions(partitions)
}

async fn check_keys(
    cluster: &mut Cluster<Uring>,
    settings: &Settings,
    topic: &Topic,
    workload: &Workload,
) -> Result<()> {
    let (name, batches) = (topic.name.as_str(), settings.batches_per_request);
    let used = topic.indexes().into_iter().filter(|&partition| workload.writes_to(partition)).count();
    ensure!(
        batches <= used,
        "--batches-per-request {batches} needs as many partitions, and the keys fall on {used}: raise --keys"
    );
    if used < topic.partitions.len() {
        note(format!(
            "Some partitions will stay idle: the keys fall on {used} of {}.",
            topic.partitions.len()
        ));
    }
    if settings.consumers == 0 {
        return Ok(());
    }
    let compacts = |setting: &TopicSetting| {
        setting.name == "cleanup.policy"
            && setting.value.as_ref().is_some_and(|value| value.contains("compact"))
    };
    match cluster.topic_settings(name).await {
        Ok(found) if found.iter().any(compacts) => bail!(
            "topic {name} is compacted, so records that a later one of their key replaces would count as lost: \
             give --consumers 0, or name another topic"
        ),
        Ok(_) => {}
        Err(error) => {
            note(format!("If topic {name} is compacted, replaced records will count as lost: {error}"))
        }
    }
    Ok(())
}
