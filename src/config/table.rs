//! Every setting that weirlog reads or describes. Kafka's keys keep Kafka's names, types and defaults,
//! unless their help says otherwise; ours start with `weirlog.`.

use super::setting::{Alias, Setting};
use super::value::Kind::{
    self, AnyOf, Bool, Cpus, GzipLevel, Int, List, Long, OneOf, Password, Ratio, Short, Size, Text,
    ThrottledReplicas,
};

/// Declares each row and lists it in `ALL`, so that none can be left out. A row that code reads has a name.
macro_rules! settings {
    (read { $($name:ident = $named:expr;)* } unread { $($unnamed:expr;)* }) => {
        $(pub(super) static $name: Setting = $named;)*
        pub(super) static ALL: &[&Setting] = &[$(&$name,)* $(&$unnamed,)*];
    };
}

const MIB: i64 = 1 << 20;
const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;
const LONG_MAX: &str = "9223372036854775807";
const CODECS: &[&str] = &["uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"];
const POSITIVE: Kind = Int(1, i32::MAX);

const DURABLE: &str = "every acknowledgement is already durable";
const AS_SENT: &str = "batches are stored as sent";
const OWN_INDEXES: &str = "weirlog sizes its own indexes";

pub(super) const JAAS_KEY: &str = "sasl.jaas.config";

const NO_TIERS: &str = "weirlog has no tiered storage";

settings! {
    read {
        NODE_ID = Setting::broker("node.id", Int(-1, i32::MAX)).or(&[Alias { key: "broker.id", scale: 1 }])
            .help("This broker's id. Unset or -1: the id in the data directory, else 0.");
        RACK = Setting::broker("broker.rack", Text).help("The rack reported to clients.");
        LISTENERS = Setting::broker("listeners", List).default("PLAINTEXT://127.0.0.1:9092")
            .help("Where to listen, each as `NAME://HOST:PORT`. An empty host is every interface, as in \
                   Kafka's default; port 0 is any free port.");
        ADVERTISED_LISTENERS = Setting::broker("advertised.listeners", List)
            .help("The address that each listener tells clients to use, if not its own.");
        PROTOCOL_MAP = Setting::broker("listener.security.protocol.map", List)
            .help("`NAME:PROTOCOL` for each listener that is not named after its protocol.");
        DATA_DIRS = Setting::broker("log.dirs", List).or(&[Alias { key: "log.dir", scale: 1 }])
            .default("data")
            .help("The data directories, one for each drive; at most 64. A relative path starts at the working \
                   directory.");
        NUM_PARTITIONS = Setting::broker("num.partitions", POSITIVE).default("1")
            .help("Partitions of a topic created without a count.");
        REPLICATION_FACTOR = Setting::broker("default.replication.factor", Int(1, i16::MAX as i32))
            .default("1").help("Replicas of a topic created without a count.");
        AUTO_CREATE_TOPICS = Setting::broker("auto.create.topics.enable", Bool).default("true")
            .help("Whether asking for an unknown topic creates it.");
        DELETE_TOPICS = Setting::broker("delete.topic.enable", Bool).default("true")
            .help("Whether clients may delete topics.");
        REQUEST_MAX_BYTES = Setting::broker("socket.request.max.bytes", POSITIVE).default("104857600")
            .help("The largest request.");
        FETCH_MAX_BYTES = Setting::broker("fetch.max.bytes", Int(1024, i32::MAX)).default("57671680")
            .help("The most record bytes that one fetch returns.");
        MAX_CONNECTIONS = Setting::broker("max.connections", POSITIVE)
            .help("The most open connections. Unset: half the open-file limit.");
        CONNECTION_IDLE_MS = Setting::broker("connections.max.idle.ms", Long(-1)).default("600000")
            .help("A connection idle for this long is closed. -1: never.");
        LISTEN_BACKLOG = Setting::broker("socket.listen.backlog.size", POSITIVE).default("1024")
            .help("Connections that may wait to be accepted. Kafka's default is 50.");
        RETENTION_CHECK_MS = Setting::broker("log.retention.check.interval.ms", Long(1)).default("300000")
            .help("How often retention is checked.");
        PRODUCER_ID_EXPIRATION_MS = Setting::broker("producer.id.expiration.ms", POSITIVE).default("86400000")
            .help("How long a silent idempotent producer is remembered.");
        CLEANER_BACKOFF_MS = Setting::broker("log.cleaner.backoff.ms", Long(0)).default("15000")
            .help("How often logs are checked for compaction.");
        CLEANER_KEYS_BYTES = Setting::broker("log.cleaner.dedupe.buffer.size", Long(1)).default("134217728")
            .help("Memory for the keys being compacted, over all shards. With less, a log takes more passes.");
        FETCH_SESSIONS = Setting::broker("max.incremental.fetch.session.cache.slots", Int(0, i32::MAX))
            .default("1000").help("The most fetch sessions, over all shards.");

        ROLES = Setting::broker("process.roles", AnyOf(&["broker", "controller"]))
            .help("`controller` alone holds no partitions and serves no clients; `broker` alone never votes. \
                   Unset: a broker, which can vote if it has a controller listener.");
        CONTROLLER_LISTENER_NAMES = Setting::broker("controller.listener.names", List)
            .help("The listener on which the quorum reaches this node. Of several, the first is opened.");
        INTER_BROKER_LISTENER = Setting::broker("inter.broker.listener.name", Text)
            .help("The listener that other brokers replicate from. Unset: `PLAINTEXT`, else the first for \
                   clients.");
        VOTERS = Setting::broker("controller.quorum.voters", List)
            .help("The nodes that found the cluster and vote on its metadata, each as `ID@HOST:PORT`; at \
                   most 9. A node that is not listed joins them without a vote.");
        BOOTSTRAP_SERVERS = Setting::broker("controller.quorum.bootstrap.servers", List)
            .help("Controller listeners of a cluster to join, each as `HOST:PORT`. A node that finds only \
                   itself here founds one.");
        HEARTBEAT_INTERVAL_MS = Setting::broker("broker.heartbeat.interval.ms", POSITIVE).default("100")
            .help("How often a broker tells the voters that it lives. Kafka's default is 2000.");
        BROKER_SESSION_TIMEOUT_MS = Setting::broker("broker.session.timeout.ms", POSITIVE).default("600")
            .help("A node that is silent for this long loses what it leads. At least two heartbeats. Kafka's \
                   default is 9000.");
        REPLICA_LAG_MAX_MS = Setting::broker("replica.lag.time.max.ms", Long(1)).default("3000")
            .help("A follower that has not caught up for this long leaves the in-sync set. Kafka's default \
                   is 30000.");
        LEADER_BALANCE = Setting::broker("auto.leader.rebalance.enable", Bool).default("true")
            .help("Whether leadership returns to each partition's first replica unaided.");
        LEADER_BALANCE_SECONDS = Setting::broker("leader.imbalance.check.interval.seconds", Long(1))
            .default("5").help("How often it does. Kafka's default is 300.");
        LEADER_THROTTLE = Setting::broker("leader.replication.throttled.rate", Long(0)).dynamic()
            .default(LONG_MAX).help("Bytes a second that this broker sends to throttled replicas.");
        FOLLOWER_THROTTLE = Setting::broker("follower.replication.throttled.rate", Long(0)).dynamic()
            .default(LONG_MAX).help("Bytes a second that this broker's throttled replicas fetch.");
        CORDONED_DIRS = Setting::broker("cordoned.log.dirs", List).only_on_a_running_broker().default("")
            .help("With `*` or any directory, the broker gets no new replicas. Set it on the running broker: \
                   it has no effect in a file.");

        INITIAL_REBALANCE_DELAY_MS = Setting::broker("group.initial.rebalance.delay.ms", Int(0, i32::MAX))
            .default("3000").help("How long an empty group waits for more members before it rebalances.");
        SESSION_TIMEOUT_MIN_MS = Setting::broker("group.min.session.timeout.ms", Int(0, i32::MAX))
            .default("6000").help("The shortest session timeout that a member may ask for.");
        SESSION_TIMEOUT_MAX_MS = Setting::broker("group.max.session.timeout.ms", POSITIVE)
            .default("1800000").help("The longest session timeout that a member may ask for.");
        GROUP_MAX_SIZE = Setting::broker("group.max.size", POSITIVE).default("10000")
            .help("The most members of a group. Kafka's default is no limit.");
        OFFSET_METADATA_MAX_BYTES = Setting::broker("offset.metadata.max.bytes", Int(0, i32::MAX))
            .default("4096").help("The most metadata that a committed offset may carry.");
        OFFSETS_RETENTION_MINUTES = Setting::broker("offsets.retention.minutes", POSITIVE).default("10080")
            .help("How long offsets stay once no member uses them.");
        OFFSETS_RETENTION_CHECK_MS = Setting::broker("offsets.retention.check.interval.ms", Long(1))
            .default("600000").help("How often offsets are checked for expiry.");
        OFFSETS_PARTITIONS = Setting::broker("offsets.topic.num.partitions", Int(1, 10_000)).default("50")
            .help("Partitions of `__consumer_offsets`, when it is created.");
        OFFSETS_REPLICATION_FACTOR = Setting::broker("offsets.topic.replication.factor", Short(1))
            .default("3")
            .help("Replicas of `__consumer_offsets`. With fewer brokers it has one on each, and widens as more \
                   join.");
        OFFSETS_SEGMENT_BYTES = Setting::broker("offsets.topic.segment.bytes", Int(MIB as i32, i32::MAX))
            .default("104857600").help("The segment size of `__consumer_offsets`, when it is created.");

        TRANSACTION_TIMEOUT_MAX_MS = Setting::broker("transaction.max.timeout.ms", POSITIVE).default("900000")
            .help("The longest transaction timeout that a producer may ask for.");
        TRANSACTIONAL_ID_EXPIRATION_MS = Setting::broker("transactional.id.expiration.ms", POSITIVE)
            .default("604800000").help("How long an unused transactional id is remembered.");
        TRANSACTIONAL_ID_CHECK_MS =
            Setting::broker("transaction.remove.expired.transaction.cleanup.interval.ms", POSITIVE)
            .default("3600000").help("How often transactional ids are checked for expiry.");
        TRANSACTIONS_PARTITIONS = Setting::broker("transaction.state.log.num.partitions", Int(1, 10_000))
            .default("50").help("Partitions of `__transaction_state`, when it is created.");
        TRANSACTIONS_REPLICATION_FACTOR = Setting::broker("transaction.state.log.replication.factor", Short(1))
            .default("3")
            .help("Replicas of `__transaction_state`. With fewer brokers it has one on each, and widens as more \
                   join.");
        TRANSACTIONS_MIN_ISR = Setting::broker("transaction.state.log.min.isr", POSITIVE)
            .help("`min.insync.replicas` of `__transaction_state`, when it is created. Unset: as for any topic. \
                   Kafka's default is 2.");
        TRANSACTIONS_SEGMENT_BYTES =
            Setting::broker("transaction.state.log.segment.bytes", Int(MIB as i32, i32::MAX))
            .default("104857600").help("The segment size of `__transaction_state`, when it is created.");

        INTER_BROKER_PROTOCOL = Setting::broker("security.inter.broker.protocol", Text)
            .help("Another way to choose the listener that brokers replicate from, if it is named after its \
                   protocol.");
        LOGIN_FRAME_MAX_BYTES = Setting::broker("sasl.server.max.receive.size", Int(1024, MIB as i32))
            .default("16384").help("The largest request before a login. Kafka's default is 524288.");
        FAILURE_DELAY_MS = Setting::broker("connection.failed.authentication.delay.ms", Int(0, 60_000))
            .default("100").help("How long a failed authentication waits before it is closed.");
        LOGIN_LIMIT_MS = Setting::broker("weirlog.authentication.timeout.ms", POSITIVE).default("10000")
            .help("The time that a connection has for TLS and its login together.");

        KEYSTORE_TYPE = Setting::security("ssl.keystore.type", Text).default("PEM")
            .help("Only `PEM`. Kafka's default is `JKS`.");
        KEYSTORE = Setting::security("ssl.keystore.location", Text)
            .help("A file with the certificate, those of intermediate authorities, and the key.");
        KEY_FILE = Setting::security("weirlog.ssl.key.location", Text)
            .help("The key, if it has a file of its own.");
        KEYSTORE_CHAIN = Setting::security("ssl.keystore.certificate.chain", Password)
            .help("The certificates themselves, in place of a file.");
        KEYSTORE_KEY = Setting::security("ssl.keystore.key", Password)
            .help("The key itself, in place of a file.");
        TRUSTSTORE_TYPE = Setting::security("ssl.truststore.type", Text).default("PEM")
            .help("Only `PEM`. Kafka's default is `JKS`.");
        TRUSTSTORE = Setting::security("ssl.truststore.location", Text)
            .help("A file with the authorities that sign the certificates of clients and other nodes. Unset: \
                   the system's, for nodes only.");
        TRUSTSTORE_CERTIFICATES = Setting::security("ssl.truststore.certificates", Password)
            .help("The authorities themselves, in place of a file.");
        CLIENT_AUTH = Setting::security("ssl.client.auth", Text).default("none")
            .help("`none`, `requested` or `required`. A `SASL_SSL` listener reads only its own form of the key.");
        TLS_VERSIONS = Setting::security("ssl.enabled.protocols", List).default("TLSv1.2,TLSv1.3")
            .help("Versions before 1.2 are never offered.");
        TLS_CIPHERS = Setting::security("ssl.cipher.suites", List).default("")
            .help("The suites to offer, by their IANA names. Empty: those with ECDHE, and AES-GCM or ChaCha20.");
        HOST_CHECK = Setting::security("ssl.endpoint.identification.algorithm", Text).default("https")
            .help("Empty accepts another node's certificate whatever hosts it names.");
        NAME_RULES = Setting::security("ssl.principal.mapping.rules", Text).default("DEFAULT")
            .help("Turns a certificate's subject into a user's name.");
        MECHANISMS = Setting::security("sasl.enabled.mechanisms", List)
            .default("SCRAM-SHA-512,SCRAM-SHA-256,PLAIN").help("Any of these. Kafka's default is `GSSAPI`.");
        JAAS = Setting::security(JAAS_KEY, Password)
            .help("Only as `listener.name.LISTENER.MECHANISM.sasl.jaas.config`: this node's `username` and \
                   `password`, and `user_NAME` for PLAIN.");
        BROKER_MECHANISM = Setting::security("sasl.mechanism.inter.broker.protocol", Text)
            .help("Whose JAAS setting has the login for replication. Unset: whichever has one.");
        CONTROLLER_MECHANISM = Setting::security("sasl.mechanism.controller.protocol", Text)
            .help("The same for the quorum.");
        SESSION_MS = Setting::security("connections.max.reauth.ms", Long(0)).default("0")
            .help("A client must log in again within this time. 0: never.");
        FIRST_USER = Setting::security("weirlog.first.user", Text)
            .help("A user to create at the start, if the cluster has none.");
        FIRST_PASSWORD = Setting::security("weirlog.first.user.password.file", Text)
            .help("The file with that user's password. It is read only then.");
        AUTHORIZER = Setting::security("authorizer.class.name", Text).default("")
            .help("`org.apache.kafka.metadata.authorizer.StandardAuthorizer` turns ACLs on.");
        SUPER_USERS = Setting::security("super.users", Text)
            .help("Principals that may do everything, with semicolons between.");
        ALLOW_UNNAMED = Setting::security("allow.everyone.if.no.acl.found", Bool).default("false")
            .help("Whether a resource that no ACL names is open to all.");

        ADMIN_LISTEN = Setting::broker("weirlog.admin.listen", Text)
            .help("`HOST:PORT` for `/metrics`, `/health` and `/ready`. Unset: none.");
        SHARDS = Setting::broker("weirlog.shards", Int(1, 1024))
            .help("Shards, each a thread pinned to a CPU. Unset: one for each CPU.");
        CPUS = Setting::broker("weirlog.cpus", Cpus)
            .help("The CPUs to run on. Unset: those that affinity and the cgroup allow.");
        MEMORY_BYTES = Setting::broker("weirlog.memory.bytes", Size(16 * MIB, i64::MAX))
            .help("The buffer budgets of all shards together. Unset: a quarter of the cgroup's or machine's \
                   memory, at most 512MiB a shard.");
        JOURNAL_BYTES = Setting::broker("weirlog.journal.bytes", Size(16 * MIB, 16 * 1024 * MIB))
            .default("256MiB").help("The size of each shard's journal.");
        JOURNAL_THRESHOLD_BYTES = Setting::broker("weirlog.journal.threshold.bytes", Size(0, MIB))
            .default("256KiB").help("A partition with at least this much in one commit skips the journal.");
        DISK_RESERVE_BYTES = Setting::broker("weirlog.disk.reserve.bytes", Size(0, i64::MAX))
            .default("256MiB").help("Produce is refused when less disk space than this is free.");
        MAX_PARTITIONS = Setting::broker("weirlog.max.partitions", POSITIVE)
            .help("The most partitions in the cluster. Unset: one for each 32KiB of the controller's memory, at \
                   most 100000.");
        MAX_GROUPS = Setting::broker("weirlog.max.groups", POSITIVE).default("100000")
            .help("The most consumer groups on this broker.");
        MAX_TRANSACTIONAL_IDS = Setting::broker("weirlog.max.transactional.ids", POSITIVE).default("100000")
            .help("The most transactional ids on this broker.");

        SEGMENT_BYTES = Setting::topic("segment.bytes", Int(MIB as i32, i32::MAX))
            .inherits("log.segment.bytes")
            .default("1073741824").help("A segment rolls at this size.");
        SEGMENT_MS = Setting::topic("segment.ms", Long(1)).inherits("log.roll.ms")
            .or(&[Alias { key: "log.roll.hours", scale: HOUR_MS }])
            .default("604800000").help("A segment rolls at this age.");
        RETENTION_MS = Setting::topic("retention.ms", Long(-1)).inherits("log.retention.ms")
            .or(&[
                Alias { key: "log.retention.minutes", scale: MINUTE_MS },
                Alias { key: "log.retention.hours", scale: HOUR_MS },
            ])
            .default("604800000").help("Segments older than this are deleted. -1: no limit.");
        RETENTION_BYTES = Setting::topic("retention.bytes", Long(i64::MIN)).inherits("log.retention.bytes")
            .default("-1")
            .help("A partition's oldest segments are deleted beyond this size. Negative: no limit.");
        MAX_MESSAGE_BYTES = Setting::topic("max.message.bytes", Int(0, i32::MAX))
            .inherits("message.max.bytes")
            .default("1048588").help("The largest batch, as sent.");
        TIMESTAMP_TYPE = Setting::topic("message.timestamp.type", OneOf(&["CreateTime", "LogAppendTime"]))
            .inherits("log.message.timestamp.type")
            .default("CreateTime").help("Whether records carry the producer's time or the broker's.");
        TIMESTAMP_BEFORE_MAX_MS = Setting::topic("message.timestamp.before.max.ms", Long(0))
            .inherits("log.message.timestamp.before.max.ms")
            .default(LONG_MAX).help("How far a producer's timestamp may be behind the broker's clock.");
        TIMESTAMP_AFTER_MAX_MS = Setting::topic("message.timestamp.after.max.ms", Long(0))
            .inherits("log.message.timestamp.after.max.ms")
            .default("3600000").help("How far a producer's timestamp may be ahead of the broker's clock.");
        CLEANUP_POLICY = Setting::topic("cleanup.policy", AnyOf(&["compact", "delete"]))
            .inherits("log.cleanup.policy")
            .default("delete").help("How old records go. Empty: they stay.");
        DELETE_RETENTION_MS = Setting::topic("delete.retention.ms", Long(0))
            .inherits("log.cleaner.delete.retention.ms")
            .default("86400000").help("How long a tombstone stays after its first compaction.");
        COMPACTION_LAG_MIN_MS = Setting::topic("min.compaction.lag.ms", Long(0))
            .inherits("log.cleaner.min.compaction.lag.ms")
            .default("0").help("Younger records are not compacted.");
        COMPACTION_LAG_MAX_MS = Setting::topic("max.compaction.lag.ms", Long(1))
            .inherits("log.cleaner.max.compaction.lag.ms")
            .default(LONG_MAX).help("A record of this age is compacted however little is new.");
        DIRTY_RATIO_MIN = Setting::topic("min.cleanable.dirty.ratio", Ratio)
            .inherits("log.cleaner.min.cleanable.ratio")
            .default("0.5").help("A log is compacted once this share of it is new.");
        MIN_ISR = Setting::topic("min.insync.replicas", POSITIVE).inherits("min.insync.replicas")
            .help("With fewer replicas in sync, `acks=all` is refused and nothing new can be read. Unset: half \
                   the replicas, rounded up. Kafka's default is 1.");
        UNCLEAN_ELECTION = Setting::topic("unclean.leader.election.enable", Bool)
            .inherits("unclean.leader.election.enable").default("false")
            .help("Whether a replica that may lack acknowledged records leads when no other can.");
        LEADER_THROTTLED = Setting::topic("leader.replication.throttled.replicas", ThrottledReplicas)
            .default("").help("Leaders that keep to their broker's rate when sending to replicas out of sync.");
        FOLLOWER_THROTTLED = Setting::topic("follower.replication.throttled.replicas", ThrottledReplicas)
            .default("").help("Followers that keep to their broker's rate while they are out of sync.");
    }
    unread {
        Setting::broker("replica.alter.log.dirs.io.max.bytes.per.second", Long(0)).dynamic()
            .default(LONG_MAX).ignored("replicas do not move between a broker's directories");

        Setting::topic("compression.type", OneOf(CODECS))
            .inherits("compression.type").default("producer").others_ignored(AS_SENT);
        Setting::topic("remote.storage.enable", Bool).default("false").others_refused(NO_TIERS);

        Setting::topic("compression.gzip.level", GzipLevel).inherits("compression.gzip.level")
            .default("-1").ignored(AS_SENT);
        Setting::topic("compression.lz4.level", Int(1, 17)).inherits("compression.lz4.level")
            .default("9").ignored(AS_SENT);
        Setting::topic("compression.zstd.level", Int(-131_072, 22)).inherits("compression.zstd.level")
            .default("3").ignored(AS_SENT);
        Setting::topic("max.decompressed.message.bytes", Int(1, 2_147_483_639))
            .inherits("max.decompressed.message.bytes")
            .default("2147483639").ignored("weirlog sets its own bound on decompression");
        Setting::topic("flush.messages", Long(1)).inherits("log.flush.interval.messages")
            .default(LONG_MAX).ignored(DURABLE);
        Setting::topic("flush.ms", Long(0)).inherits("log.flush.interval.ms")
            .or(&[Alias { key: "log.flush.scheduler.interval.ms", scale: 1 }])
            .default(LONG_MAX).ignored(DURABLE);
        Setting::topic("index.interval.bytes", Int(0, i32::MAX)).inherits("log.index.interval.bytes")
            .default("4096").ignored(OWN_INDEXES);
        Setting::topic("segment.index.bytes", Int(4, i32::MAX)).inherits("log.index.size.max.bytes")
            .default("10485760").ignored(OWN_INDEXES);
        Setting::topic("segment.jitter.ms", Long(0)).inherits("log.roll.jitter.ms")
            .or(&[Alias { key: "log.roll.jitter.hours", scale: HOUR_MS }])
            .default("0").ignored("segments roll without jitter");
        Setting::topic("preallocate", Bool).inherits("log.preallocate")
            .default("false").ignored("weirlog decides when to allocate disk space");
        Setting::topic("file.delete.delay.ms", Long(0)).inherits("log.segment.delete.delay.ms")
            .default("60000").ignored("deletion needs no delay");
        Setting::topic("local.retention.bytes", Long(-2)).inherits("log.local.retention.bytes")
            .default("-2").ignored(NO_TIERS);
        Setting::topic("local.retention.ms", Long(-2)).inherits("log.local.retention.ms")
            .default("-2").ignored(NO_TIERS);
        Setting::topic("remote.copy.lag.bytes", Long(-1)).inherits("log.remote.copy.lag.bytes")
            .default("-1").ignored(NO_TIERS);
        Setting::topic("remote.copy.lag.ms", Long(-1)).inherits("log.remote.copy.lag.ms")
            .default("0").ignored(NO_TIERS);
        Setting::topic("remote.log.copy.disable", Bool).default("false").ignored(NO_TIERS);
        Setting::topic("remote.log.delete.on.disable", Bool).default("false").ignored(NO_TIERS);
        Setting::topic("errors.deadletterqueue.group.enable", Bool)
            .default("false").ignored("weirlog has no share groups");
    }
}

pub(super) fn by_broker_key(key: &str) -> Option<&'static Setting> {
    ALL.iter().copied().find(|setting| setting.broker_keys().any(|alias| alias.key == key))
}

pub(super) fn by_topic_key(key: &str) -> Option<&'static Setting> {
    ALL.iter().copied().find(|setting| setting.topic_key == Some(key))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::value::Value;

    #[test]
    fn every_default_is_valid_and_every_row_is_documented() {
        for setting in ALL {
            assert!(setting.default.is_none_or(|text| setting.check(text).is_ok()), "{setting:?}");
            if let Some(Value::Number(default)) = setting.default_value() {
                assert!(setting.broker_keys().all(|alias| default % alias.scale == 0), "{setting:?}");
            }
            assert!(!setting.documentation().is_empty(), "{setting:?}");
        }
    }

    #[test]
    fn every_key_leads_to_its_own_row() {
        for &setting in ALL {
            let by_broker = setting.broker_keys().map(|alias| by_broker_key(alias.key));
            for found in by_broker.chain(setting.topic_key.map(by_topic_key)) {
                assert!(std::ptr::eq(found.unwrap(), setting), "{setting:?}");
            }
        }
    }
}
