//! What a seed makes of a run: the nodes, their settings, the topics, and which troubles there are.

use std::time::Duration;

use super::dice::{millis, one_in, pick, within};
use crate::broker::plan::{Host, Plan};
use crate::cluster::is_internal;
use crate::config::{BrokerConfig, Sources, load};
use crate::platform::BLOCK_BYTES;
use crate::types::NodeId;

pub const CLIENT_PORT: u16 = 9092;
pub const CONTROLLER_PORT: u16 = 9093;
pub const DISK_RESERVE_BYTES: u64 = 1000;

/// Never deleted, and keeps all its records.
pub const PLAIN: &str = "plain";
pub const COMPACTED: &str = "compacted";
/// Loses its oldest records, to retention or to DeleteRecords.
pub const TRIMMED: &str = "trimmed";
/// Deleted and created again.
pub const PHOENIX: &str = "phoenix";
/// Allows unclean elections, so it may lose anything. Its replicas must still come to agree.
pub const RECKLESS: &str = "reckless";
/// Only transactions write to these, and their readers read what is committed.
pub const TRANSACTED: [&str; 3] = ["txn-plain", "txn-compacted", "txn-trimmed"];

pub fn is_compacted(topic: &str) -> bool {
    topic.ends_with(COMPACTED) || is_internal(topic)
}

pub fn is_trimmed(topic: &str) -> bool {
    topic.ends_with(TRIMMED)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    Kill,
    PowerCut,
    Sigterm,
    Freeze,
    Blackout,
    Isolate,
    CutRoute,
    SlowNetwork,
    Depose,
    SlowDisk,
    FailDisk,
    FillDisk,
    Wipe,
    WipeJoiner,
    Tamper,
    Reassign,
    Elect,
    DeleteRecords,
    DeleteTopic,
    Grow,
    ChangeMinIsr,
}

impl Trouble {
    pub const ALL: [Self; 21] = {
        use Trouble::*;
        [
            Kill,
            PowerCut,
            Sigterm,
            Freeze,
            Blackout,
            Isolate,
            CutRoute,
            SlowNetwork,
            Depose,
            SlowDisk,
            FailDisk,
            FillDisk,
            Wipe,
            WipeJoiner,
            Tamper,
            Reassign,
            Elect,
            DeleteRecords,
            DeleteTopic,
            Grow,
            ChangeMinIsr,
        ]
    };

    fn destroys(self) -> bool {
        matches!(self, Self::Wipe | Self::WipeJoiner | Self::Tamper)
    }
}

#[derive(Clone, Debug)]
pub struct TopicPlan {
    pub name: &'static str,
    pub partitions: usize,
    pub replicas: usize,
    pub configs: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub struct Scenario {
    pub nodes: usize,
    /// The first so many nodes.
    pub voters: usize,
    /// Node 0 is no broker.
    pub has_pure_controller: bool,
    pub settings: Vec<String>,
    pub topics: Vec<TopicPlan>,
    /// A few kinds to a seed, some more than once, since the same trouble again and again finds the most.
    pub troubles: Vec<Trouble>,
    pub duration: Duration,
    pub calm_max_ms: usize,
    pub rest_max_ms: usize,
    pub hiccup_odds: Option<u32>,
}

impl Scenario {
    pub fn draw() -> Self {
        let nodes = pick(&[3, 3, 3, 4, 4, 5]);
        let has_pure_controller = nodes > 3 && one_in(4);
        let mut troubles: Vec<_> = (0..within(2..10)).map(|_| pick(&Trouble::ALL)).collect();
        troubles.push(pick(&[Trouble::Kill, Trouble::PowerCut, Trouble::Isolate, Trouble::Freeze]));
        let mut topics = vec![topic(PLAIN, within(1..3))];
        if troubles.contains(&Trouble::DeleteTopic) {
            topics.push(topic(PHOENIX, 1));
        }
        if troubles.contains(&Trouble::DeleteRecords) || one_in(4) {
            let mut trimmed = topic(TRIMMED, 1);
            trimmed.configs.extend(one_in(2).then(|| ("retention.ms", within(500..3000).to_string())));
            topics.push(trimmed);
        }
        if one_in(2) {
            let mut compacted = topic(COMPACTED, 1);
            compacted.configs.push(("cleanup.policy", "compact".into()));
            topics.push(compacted);
        }
        if one_in(6) {
            let mut reckless = topic(RECKLESS, 1);
            reckless.configs.push(("unclean.leader.election.enable", true.to_string()));
            topics.push(reckless);
        }
        if one_in(3) {
            let [mut plain, mut compacted, mut trimmed] = TRANSACTED.map(|name| topic(name, 1));
            plain.partitions = 2;
            compacted.configs.push(("cleanup.policy", "compact".into()));
            // Markers then go within the run.
            compacted.configs.push(("delete.retention.ms", pick(&[0, 500]).to_string()));
            trimmed.configs.push(("retention.ms", within(500..3000).to_string()));
            topics.extend(
                [Some(plain), one_in(2).then_some(compacted), one_in(3).then_some(trimmed)]
                    .into_iter()
                    .flatten(),
            );
        }
        Self {
            nodes,
            voters: pick(&[1, 3, 3, 3, 3, 3, if nodes == 5 { 5 } else { 3 }]),
            has_pure_controller,
            settings: settings(),
            topics,
            troubles,
            duration: millis(4000..12_000),
            calm_max_ms: pick(&[500, 1500, 3000]),
            rest_max_ms: pick(&[60, 150, 300]),
            hiccup_odds: pick(&[None, Some(2000), Some(100)]),
        }
    }

    /// Whether copies of data get destroyed. Then no operator makes do with fewer of them.
    pub fn destroys(&self) -> bool {
        self.troubles.iter().any(|trouble| trouble.destroys())
    }

    pub fn brokers(&self) -> Vec<NodeId> {
        (i32::from(self.has_pure_controller)..self.nodes as i32).map(NodeId).collect()
    }

    pub fn config(&self, node: NodeId) -> BrokerConfig {
        let (is_voter, is_broker) = ((node.0 as usize) < self.voters, self.brokers().contains(&node));
        let host = host_name(node);
        let parts = [
            is_broker.then(|| ("broker", format!("PLAINTEXT://{host}:{CLIENT_PORT}"))),
            is_voter.then(|| ("controller", format!("CONTROLLER://{host}:{CONTROLLER_PORT}"))),
        ];
        let (roles, listeners): (Vec<_>, Vec<_>) = parts.into_iter().flatten().unzip();
        let voter = |id| format!("{id}@{}:{CONTROLLER_PORT}", host_name(NodeId(id)));
        let voters: Vec<_> = (0..self.voters as i32).map(voter).collect();
        let own = [
            format!("node.id={node}"),
            format!("process.roles={}", roles.join(",")),
            format!("listeners={}", listeners.join(",")),
            format!("controller.quorum.voters={}", voters.join(",")),
        ];
        let overrides = self.settings.iter().cloned().chain(own).collect();
        let sources = Sources { overrides, data_dir: Some("/".into()), ..Sources::default() };
        load(&sources).expect("the settings are valid").config
    }
}

pub fn host_name(node: NodeId) -> String {
    format!("node{node}")
}

fn topic(name: &'static str, partitions: usize) -> TopicPlan {
    let replicas = pick(&[1, 2, 2, 3, 3, 3, 3]);
    let min_isr = one_in(2).then(|| ("min.insync.replicas", within(1..replicas + 1).to_string()));
    TopicPlan { name, partitions, replicas, configs: min_isr.into_iter().collect() }
}

/// Segments are kept small by their age, since the least size allowed is more than a run writes.
fn settings() -> Vec<String> {
    [
        ("controller.listener.names", "CONTROLLER".to_owned()),
        ("auto.create.topics.enable", false.to_string()),
        ("offsets.topic.num.partitions", "1".to_owned()),
        ("transaction.state.log.num.partitions", "1".to_owned()),
        ("log.roll.ms", pick(&[300, 1000, 3000, 60_000]).to_string()),
        ("log.retention.check.interval.ms", "700".to_owned()),
        ("log.cleaner.backoff.ms", pick(&[300, 1500]).to_string()),
        ("log.cleaner.min.cleanable.ratio", "0.1".to_owned()),
        ("replica.lag.time.max.ms", pick(&[300, 1000, 3000]).to_string()),
        ("leader.imbalance.check.interval.seconds", pick(&[1, 2]).to_string()),
    ]
    .map(|(key, value)| format!("{key}={value}"))
    .into()
}

/// Drawn anew for each start, with limits so small that a run meets them all.
pub fn plan(config: &BrokerConfig) -> Plan {
    let cpus: Vec<_> = (0..within(1..3)).collect();
    let host = Host { allowed_cpus: cpus.clone(), usable_cpus: cpus, memory_bytes: 0, descriptors: 1024 };
    let mut plan = Plan::new(config, &host).expect("the host is large enough");
    plan.recovering_shards = plan.cpus.len();
    plan.state_bytes = 64 << 20;
    plan.compaction_bytes = 64 << 10;
    plan.replication_bytes = pick(&[8 << 10, 256 << 10]);
    plan.storage.journal_file_bytes = 16 * BLOCK_BYTES;
    plan.storage.journal_files = 4;
    plan.storage.journal_threshold_bytes = 3000;
    plan.storage.cache_bytes = pick(&[32 << 10, 256 << 10]);
    plan.storage.open_files = pick(&[2, 16]);
    plan.storage.disk_reserve_bytes = DISK_RESERVE_BYTES;
    plan
}
