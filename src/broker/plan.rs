//! Shares out the host's CPUs, memory and descriptors among the shards.

use anyhow::bail;

use crate::config::BrokerConfig;
use crate::platform::uring::host;
use crate::storage::{Limits, RECOVERY_READ_BYTES};

const SHARD_MEMORY_BYTES: std::ops::RangeInclusive<u64> = (8 << 20)..=(512 << 20);
/// A busy partition takes over half of this, and an idle one far less.
const MEMORY_PER_PARTITION_BYTES: u64 = 32 << 10;
const JOURNAL_FILE_BYTES: usize = 8 << 20;
/// For less, a commit of its own costs more in flushes and CPU than the overlap gains.
const JOURNAL_OVERLAP_BYTES: u64 = 128 << 10;
/// For its rings, its journal, and the files that commits and reads hold beyond the cache of open ones.
const DESCRIPTORS_PER_SHARD: usize = 76;
const DESCRIPTORS_BESIDES: usize = 64;
const DESCRIPTORS_FOR_ADMIN: usize = 20;

/// What the host offers.
pub struct Host {
    pub allowed_cpus: Vec<usize>,
    /// Those of them that the cgroup's quota can keep busy.
    pub usable_cpus: Vec<usize>,
    pub memory_bytes: u64,
    pub descriptors: usize,
}

impl Host {
    pub fn measure() -> Self {
        Self {
            allowed_cpus: host::allowed_cpus(),
            usable_cpus: host::usable_cpus(),
            memory_bytes: host::memory_bytes(),
            descriptors: host::open_file_limit(),
        }
    }

    /// How many partitions its memory is enough for.
    pub fn partitions(&self) -> usize {
        (self.memory_bytes / MEMORY_PER_PARTITION_BYTES) as usize
    }
}

/// Every amount is for one shard, except the connections. Those of `storage` are for one of its directories.
#[derive(Clone, Debug)]
pub struct Plan {
    /// Each shard's CPU.
    pub cpus: Vec<usize>,
    /// How many of the shards share recovery: one for each CPU, as far as all budgets together have room.
    pub recovering_shards: usize,
    pub connections: usize,
    /// Beyond those, for an inter-broker listener that clients have no need of.
    pub peer_connections: usize,
    /// And for a controller listener.
    pub controller_connections: usize,
    pub request_bytes: usize,
    pub slow_response_bytes: usize,
    /// For what followers have received and not yet synced.
    pub replication_bytes: usize,
    /// For the keys of the log being compacted. It is beside the budgets, and at most a quarter of them.
    pub compaction_bytes: usize,
    /// Also beside the budgets: this much for each of groups, transactional ids, producers, and an expanded batch.
    pub state_bytes: usize,
    pub storage: Limits,
}

impl Plan {
    pub fn new(config: &BrokerConfig, host: &Host) -> anyhow::Result<Self> {
        let cpus = match (&config.cpus, config.shards) {
            (Some(chosen), _) => chosen,
            (None, Some(_)) => &host.allowed_cpus,
            (None, None) => &host.usable_cpus,
        };
        if let Some(cpu) = cpus.iter().find(|cpu| !host.allowed_cpus.contains(cpu)) {
            bail!(
                "--cpus (weirlog.cpus) names CPU {cpu}, and this process may run only on {:?}",
                host.allowed_cpus
            );
        }
        let shards = config.shards.unwrap_or(cpus.len());
        if shards > cpus.len() {
            tracing::warn!("{shards} shards share {} CPUs; more shards than CPUs is slower", cpus.len());
        }

        let default_memory = (host.memory_bytes / 4 / shards as u64).min(*SHARD_MEMORY_BYTES.end());
        let memory = config.memory_bytes.map_or(default_memory, |total| total / shards as u64);
        let sixteenth =
            memory.max(*SHARD_MEMORY_BYTES.start() * config.data_dirs().count() as u64) as usize / 16;

        // Running out of descriptors in the middle of a write would stop the broker, so all are counted.
        let drives = config.data_dirs().count();
        let (stores, for_admin) =
            (shards * drives, config.admin_listen.as_ref().map_or(0, |_| DESCRIPTORS_FOR_ADMIN));
        let fixed = DESCRIPTORS_BESIDES + for_admin + stores * DESCRIPTORS_PER_SHARD;
        let spare = host.descriptors.saturating_sub(fixed);
        let open_files = (spare / 4 / stores).min(4096);
        if open_files < 4 {
            let (limit, needed) = (host.descriptors, fixed + 16 * stores);
            bail!(
                "{shards} shards need {needed} open files, and the limit is {limit}: raise `ulimit -n`, or use fewer --shards"
            );
        }
        let room = spare - open_files * stores;
        let peer_connections =
            if config.cluster.has_peers() && config.listeners.len() > 1 { room / 8 } else { 0 };
        let controller_connections = config.cluster.controller_listener.as_ref().map_or(0, |_| room / 8);
        let room = room - peer_connections - controller_connections;
        let recovery_bytes = (config.journal_bytes + RECOVERY_READ_BYTES as u64) * drives as u64;
        Ok(Self {
            cpus: cpus.iter().copied().cycle().take(shards).collect(),
            recovering_shards: ((memory * shards as u64 / recovery_bytes) as usize)
                .clamp(1, shards.min(cpus.len())),
            connections: config.max_connections.unwrap_or(host.descriptors / 2).min(room),
            peer_connections,
            controller_connections,
            request_bytes: 3 * sixteenth,
            slow_response_bytes: 2 * sixteenth,
            replication_bytes: sixteenth,
            compaction_bytes: (config.cleaner_keys_bytes / shards).min(4 * sixteenth),
            state_bytes: 4 * sixteenth,
            storage: Limits {
                journal_file_bytes: JOURNAL_FILE_BYTES,
                journal_files: config.journal_bytes as usize / JOURNAL_FILE_BYTES,
                journal_threshold_bytes: config.journal_threshold_bytes,
                journal_overlap_bytes: JOURNAL_OVERLAP_BYTES,
                unwritten_bytes: 4 * sixteenth / drives,
                cache_bytes: 3 * sixteenth / drives,
                cold_read_bytes: 3 * sixteenth / drives,
                open_files,
                disk_reserve_bytes: config.disk_reserve_bytes,
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Listener;

    fn plan(descriptors: usize, edit: impl FnOnce(&mut BrokerConfig)) -> anyhow::Result<Plan> {
        let host = Host {
            allowed_cpus: vec![2, 3, 5],
            usable_cpus: vec![2, 3],
            memory_bytes: 512 << 20,
            descriptors,
        };
        let mut config = BrokerConfig::default();
        edit(&mut config);
        Plan::new(&config, &host)
    }

    #[test]
    fn shards_follow_the_quota_unless_told_otherwise() {
        assert_eq!(plan(1024, |_| {}).unwrap().cpus, [2, 3]);
        assert_eq!(plan(1024, |config| config.shards = Some(4)).unwrap().cpus, [2, 3, 5, 2]);
        assert_eq!(plan(1024, |config| config.cpus = Some(vec![5])).unwrap().cpus, [5]);
        assert!(plan(1024, |config| config.cpus = Some(vec![4])).unwrap_err().to_string().contains("CPU 4"));
    }

    #[test]
    fn as_many_shards_recover_as_there_are_cpus_and_memory_for() {
        let recovering = |memory_mib: u64, more_dirs: usize| {
            let plan = plan(4096, |config| {
                (config.shards, config.memory_bytes) = (Some(8), Some(memory_mib << 20));
                config.more_dirs = vec!["more".into(); more_dirs];
            });
            plan.unwrap().recovering_shards
        };
        assert_eq!([64, 767, 768, 1152, 100_000].map(|memory| recovering(memory, 0)), [1, 1, 2, 3, 3]);
        assert_eq!(recovering(1536, 1), 2);
    }

    #[test]
    fn budgets_add_up_to_a_quarter_of_memory_and_descriptors_are_never_overdrawn() {
        let Plan { request_bytes, slow_response_bytes, replication_bytes, storage, connections, .. } =
            plan(1024, |config| config.max_connections = Some(1 << 30)).unwrap();
        let storage_bytes = storage.unwritten_bytes + storage.cache_bytes + storage.cold_read_bytes;
        assert_eq!(2 * (request_bytes + slow_response_bytes + replication_bytes + storage_bytes), 128 << 20);
        assert_eq!(
            connections + 2 * (storage.open_files + DESCRIPTORS_PER_SHARD) + DESCRIPTORS_BESIDES,
            1024
        );
        let with_controller = plan(1024, |config| {
            let bind = "127.0.0.1:9093".parse().unwrap();
            config.cluster.controller_listener =
                Some(Listener { name: "CONTROLLER".into(), bind, advertised: None });
            config.max_connections = Some(1 << 30);
        });
        let Plan { connections: fewer, controller_connections, .. } = with_controller.unwrap();
        assert!(controller_connections > 0 && fewer + controller_connections == connections);
        assert!(plan(200, |_| {}).unwrap_err().to_string().contains("ulimit -n"));
    }
}
