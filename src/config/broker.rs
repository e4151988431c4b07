//! The broker's own settings as typed fields, fixed at the start.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::cluster::ClusterConfig;
use super::endpoint::Endpoint;
use super::groups::GroupConfig;
use super::layers::{Layers, Source};
use super::listeners::{self, Listener};
use super::security::SecurityConfig;
use super::table;
use super::transactions::TransactionConfig;
use super::units::parse_cpu_list;
use super::value::items;

/// Stands for "never", and can still be added to an instant or counted in 64-bit nanoseconds.
pub(super) const DURATION_MAX: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// The most partitions that one request may create.
pub const PARTITIONS_PER_REQUEST_MAX: usize = 10_000;
const PARTITIONS_USUAL_MAX: usize = 100_000;

/// `table.rs` explains each field, and what it means when unset.
#[derive(Clone, Debug, PartialEq)]
pub struct BrokerConfig {
    pub node_id: Option<i32>,
    pub rack: Option<String>,
    /// For clients. Empty only on a node that is no broker.
    pub listeners: Vec<Listener>,
    /// The first of `log.dirs`, and the others.
    pub data_dir: PathBuf,
    pub more_dirs: Vec<PathBuf>,
    pub admin_listen: Option<Endpoint>,
    pub shards: Option<usize>,
    pub cpus: Option<Vec<usize>>,
    pub memory_bytes: Option<u64>,
    pub journal_bytes: u64,
    pub journal_threshold_bytes: usize,
    pub disk_reserve_bytes: u64,
    pub max_partitions: usize,
    pub num_partitions: i32,
    pub default_replication_factor: i16,
    pub auto_create_topics: bool,
    pub delete_topics: bool,
    pub request_max_bytes: usize,
    pub fetch_max_bytes: usize,
    pub max_connections: Option<usize>,
    pub connection_idle: Duration,
    pub listen_backlog: i32,
    pub retention_check_interval: Duration,
    pub producer_id_expiration: Duration,
    pub cleaner_backoff: Duration,
    pub cleaner_keys_bytes: usize,
    pub fetch_sessions: usize,
    pub groups: GroupConfig,
    pub transactions: TransactionConfig,
    pub cluster: ClusterConfig,
    pub security: SecurityConfig,
    /// The keys that were set and have a row in the table. Passwords are kept empty, so `Debug` shows no secret.
    pub(super) values: BTreeMap<String, String>,
}

impl BrokerConfig {
    pub(super) fn resolve(values: BTreeMap<String, String>, listeners: Vec<Listener>) -> Self {
        let layers = Layers(&[(Source::StaticBroker, &values)]);
        let duration = |setting| {
            layers.optional(setting).map_or(DURATION_MAX, |ms| Duration::from_millis(ms).min(DURATION_MAX))
        };
        let dirs: String = layers.get(&table::DATA_DIRS);
        let mut dirs = items(&dirs).map(PathBuf::from);
        Self {
            node_id: layers.optional(&table::NODE_ID).filter(|id| *id >= 0),
            rack: layers.optional(&table::RACK).filter(|rack: &String| !rack.is_empty()),
            listeners,
            data_dir: dirs.next().unwrap_or_default(),
            more_dirs: dirs.collect(),
            admin_listen: layers.optional(&table::ADMIN_LISTEN).and_then(|text: String| text.parse().ok()),
            shards: layers.optional(&table::SHARDS),
            cpus: layers.optional(&table::CPUS).and_then(|list: String| parse_cpu_list(&list).ok()),
            memory_bytes: layers.optional(&table::MEMORY_BYTES),
            journal_bytes: layers.get(&table::JOURNAL_BYTES),
            journal_threshold_bytes: layers.get(&table::JOURNAL_THRESHOLD_BYTES),
            disk_reserve_bytes: layers.get(&table::DISK_RESERVE_BYTES),
            max_partitions: layers.optional(&table::MAX_PARTITIONS).unwrap_or(PARTITIONS_USUAL_MAX),
            num_partitions: layers.get(&table::NUM_PARTITIONS),
            default_replication_factor: layers.get(&table::REPLICATION_FACTOR),
            auto_create_topics: layers.get(&table::AUTO_CREATE_TOPICS),
            delete_topics: layers.get(&table::DELETE_TOPICS),
            request_max_bytes: layers.get(&table::REQUEST_MAX_BYTES),
            fetch_max_bytes: layers.get(&table::FETCH_MAX_BYTES),
            max_connections: layers.optional(&table::MAX_CONNECTIONS),
            connection_idle: duration(&table::CONNECTION_IDLE_MS),
            listen_backlog: layers.get(&table::LISTEN_BACKLOG),
            retention_check_interval: duration(&table::RETENTION_CHECK_MS),
            producer_id_expiration: duration(&table::PRODUCER_ID_EXPIRATION_MS),
            cleaner_backoff: duration(&table::CLEANER_BACKOFF_MS),
            cleaner_keys_bytes: layers.get(&table::CLEANER_KEYS_BYTES),
            fetch_sessions: layers.get(&table::FETCH_SESSIONS),
            groups: GroupConfig::resolve(&layers),
            transactions: TransactionConfig::resolve(&layers),
            cluster: ClusterConfig::alone(&layers),
            security: SecurityConfig::open(&layers),
            values,
        }
    }

    /// Lowers the default of `weirlog.max.partitions`. A value that was set stands.
    pub fn limit_partitions_to(&mut self, most: usize) {
        if Layers(&[(Source::StaticBroker, &self.values)]).optional::<usize>(&table::MAX_PARTITIONS).is_none()
        {
            self.max_partitions = self.max_partitions.min(most);
        }
    }

    pub fn data_dirs(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.data_dir).chain(&self.more_dirs)
    }
}

impl Default for BrokerConfig {
    fn default() -> Self {
        Self::resolve(BTreeMap::new(), listeners::defaults())
    }
}
