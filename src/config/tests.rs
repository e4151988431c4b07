//! Loading from end to end: whole files and command lines in, a configuration or a message out.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::cluster::ClusterConfig;
use super::error::ConfigError;
use super::load::Loaded;
use super::*;

fn fixture(name: &str) -> Sources {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name);
    Sources { file: Some(file), ..Sources::default() }
}

fn overriding(overrides: &[&str]) -> Sources {
    Sources { overrides: overrides.iter().map(|&text| text.to_owned()).collect(), ..Sources::default() }
}

fn load_with(text: &str, sources: Sources) -> Result<Loaded, ConfigError> {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("server.properties");
    fs::write(&file, text).unwrap();
    load(&Sources { file: Some(file), ..sources })
}

#[track_caller]
fn accepted(text: &str) -> Loaded {
    load_with(text, Sources::default()).unwrap()
}

#[track_caller]
fn assert_refused(text: &str, expected: &str) {
    let message = load_with(text, Sources::default()).expect_err(text).to_string();
    assert!(message.contains(expected), "{message}");
}

fn listener(name: &str, bind: &str, advertised: Option<&str>) -> Listener {
    Listener {
        name: name.into(),
        bind: bind.parse().unwrap(),
        advertised: advertised.map(|a| a.parse().unwrap()),
    }
}

fn inherited(fixed: &BrokerConfig) -> TopicConfig {
    Settings { broker: &NO_OVERRIDES, cluster: &NO_OVERRIDES, fixed }.topic_config(&NO_OVERRIDES)
}

#[test]
fn no_sources_give_the_defaults_in_silence() {
    let Loaded { config, notices, warnings } = load(&Sources::default()).unwrap();
    assert_eq!(config, BrokerConfig::default());
    assert_eq!(config.listeners, [listener("PLAINTEXT", "127.0.0.1:9092", None)]);
    assert_eq!((config.node_id, config.data_dir, config.journal_bytes), (None, "data".into(), 256 << 20));
    assert!(notices.is_empty() && warnings.is_empty());
}

#[test]
fn the_file_that_kafka_ships_loads_with_one_notice_and_a_warning_for_each_open_listener() {
    let Loaded { config, notices, warnings } = load(&fixture("kafka-4.properties")).unwrap();
    assert_eq!((config.node_id, &config.data_dir), (Some(1), &"/tmp/kraft-combined-logs".into()));
    assert_eq!(config.listeners, [listener("PLAINTEXT", ":9092", Some("localhost:9092"))]);
    assert_eq!(inherited(&config), TopicConfig::default());
    assert_eq!((notices.len(), warnings.len()), (1, 2));
    assert!(notices[0].contains("num.io.threads") && !notices[0].contains("controller"));
    let controller_listener = Some(listener("CONTROLLER", ":9093", Some("localhost:9093")));
    assert_eq!(config.cluster, ClusterConfig { controller_listener, ..ClusterConfig::default() });
}

#[test]
fn a_zookeeper_era_file_is_told_how_to_make_a_cluster() {
    let Loaded { config, notices, warnings } = load(&fixture("zookeeper.properties")).unwrap();
    assert_eq!((config.node_id, notices.len(), warnings.len()), (Some(0), 1, 1));
    let (said, lines) = warnings[0].split_once('\n').unwrap();
    assert!(said.contains("zookeeper.connect") && said.contains("lone broker"));
    let cluster = accepted(&lines.replacen("ID@", "1@", 1).replacen("ID@", "2@", 1)).config.cluster;
    assert_eq!(cluster.voters.len(), 3);
}

#[test]
fn flags_beat_overrides_which_beat_the_file() {
    let text =
        "weirlog.shards=x\nnum.partitions=x\nlog.dirs=a,b\nlog.retention.ms=1\nbroker.rack=a\nbroker.rack=b";
    let sources = Sources {
        shards: Some(3),
        cpus: Some(vec![2, 0]),
        data_dir: Some("c,d".into()),
        ..overriding(&["weirlog.shards=2", "num.partitions = 2", "log.retention.hours=1"])
    };
    let config = load_with(text, sources).unwrap().config;
    assert_eq!(inherited(&config).retention_ms, Some(3_600_000));
    assert_eq!((config.shards, config.cpus, config.num_partitions), (Some(3), Some(vec![2, 0]), 2));
    assert_eq!((config.data_dir, config.rack), (PathBuf::from("c,d"), Some("b".into())));
}

#[test]
fn listen_replaces_the_files_listeners_but_not_an_advertised_override() {
    let mut sources = Sources { listen: Some("0.0.0.0:0".parse().unwrap()), ..fixture("kafka-4.properties") };
    assert_eq!(load(&sources).unwrap().config.listeners, [listener("PLAINTEXT", "0.0.0.0:0", None)]);
    sources.overrides =
        vec!["advertised.listeners=PLAINTEXT://b:1".into(), "listeners=PLAINTEXT://:2".into()];
    assert_eq!(load(&sources).unwrap().config.listeners, [listener("PLAINTEXT", "0.0.0.0:0", Some("b:1"))]);
    sources.overrides = vec!["listeners=SSL://:2".into()];
    assert!(load(&sources).unwrap_err().to_string().contains("--listen would replace listener SSL"));
}

#[test]
fn a_bad_value_is_named_with_its_place_and_what_is_accepted() {
    assert_refused(
        "\nnum.partitions=0",
        "server.properties:2: num.partitions=0: expected an integer from 1 to",
    );
    assert_refused("weirlog.journal.bytes=1MiB", "expected a size from 16MiB to 16GiB");
    assert_refused("log.roll.hours=3 # short", "a comment needs a line of its own");
    assert_refused("num.partitions='3'", "without quotes");
    assert_refused("log.retention.hours=0", "-1 for no limit");
    assert_refused(
        "log.cleaner.min.compaction.lag.ms=6\nlog.cleaner.max.compaction.lag.ms=5",
        "no more than",
    );
    assert_refused("group.max.session.timeout.ms=5000", "no session timeout");
    assert_refused("group.min.session.timeout.ms=1800001", "no session timeout");
    assert_refused(
        "inter.broker.listener.name=INTERNAL\nsecurity.inter.broker.protocol=PLAINTEXT",
        "says otherwise",
    );
    assert_refused("log.dirs=", "1 to 64 directories");
    assert_refused("config.providers=env\nlog.dirs=${env:DATA}", "config providers");
    let error = load(&Sources { shards: Some(0), ..Sources::default() }).unwrap_err();
    assert_eq!(error.to_string(), "--shards: weirlog.shards=0: expected an integer from 1 to 1024");
}

#[test]
fn missing_and_oversized_files_are_refused() {
    assert!(load(&fixture("absent.properties")).unwrap_err().to_string().starts_with("cannot read "));
    assert_refused(&"#".repeat((1 << 20) + 1), "too large");
}

#[test]
fn the_two_names_for_the_id_must_agree() {
    assert_refused("node.id=1\nbroker.id=2", "broker.id=2: node.id is 1");
    for (text, id) in
        [("node.id=1\nbroker.id=-1", Some(1)), ("node.id=-1\nbroker.id=2", Some(2)), ("broker.id=-1", None)]
    {
        assert_eq!(accepted(text).config.node_id, id, "{text}");
    }
}

#[test]
fn endless_durations_are_safe_to_add_to_an_instant() {
    let config =
        accepted("connections.max.idle.ms=-1\nlog.retention.check.interval.ms=9223372036854775807").config;
    assert_eq!(config.connection_idle, config.retention_check_interval);
    assert!(config.connection_idle > Duration::from_secs(1 << 30));
    assert!(Instant::now().checked_add(config.connection_idle).is_some());
}

#[test]
fn a_misspelt_key_gets_the_nearest_name() {
    let warnings = accepted("log.retension.hours=1").warnings;
    assert!(warnings[0].ends_with(
        ":1: unknown setting \"log.retension.hours\" is ignored; did you mean log.retention.hours?"
    ));
}

#[test]
fn the_lines_of_a_pasted_key_are_not_repeated() {
    let warnings =
        accepted("ssl.keystore.key=-----BEGIN PRIVATE KEY-----\nMC4CAQhunter2==\nhunter.2\n").warnings;
    assert!(warnings.len() == 2 && !warnings.concat().contains("hunter"), "{warnings:?}");
}

#[test]
fn security_settings_that_protect_less_than_they_seem_to_are_warned_of() {
    for (text, warning) in [
        ("super.users=User:ann", "ACLs are off"),
        ("authorizer.class.name=kafka.security.authorizer.AclAuthorizer", "there are no super.users"),
        ("listeners=SASL_SSL://:1\nssl.keystore.location=a\nssl.client.auth=required", "no listener asks"),
    ] {
        assert!(accepted(text).warnings.concat().contains(warning), "{text}");
    }
}

#[test]
fn a_flood_of_unknown_keys_is_summed_up() {
    let text: String = (0..1000).map(|n| format!("key{n}=1\n")).collect();
    assert_eq!(accepted(&text).warnings.last().unwrap(), "980 more unknown settings are ignored");
}

#[test]
fn valid_but_doubtful_values_get_a_warning() {
    for text in [
        "log.dirs=\"a\"",
        "log.dirs=~/a",
        "num.partitions=20000",
        "default.replication.factor=3",
        "advertised.listeners=PLAINTEXT://b.example:9092",
    ] {
        assert_eq!(accepted(text).warnings.len(), 1, "{text}");
    }
}

#[test]
fn secrets_appear_in_no_output() {
    let loaded = accepted("ssl.key.password=hunter2\nssl.key.pasword=hunter2");
    let joined = load_with("num.partitions=1\\\nssl.key.password=hunter2", Sources::default()).unwrap_err();
    let mistyped = load(&overriding(&["ssl.key.password:hunter2"])).unwrap_err();
    assert!(!format!("{loaded:?} {joined} {mistyped}").contains("hunter2"));
}

#[test]
fn security_that_cannot_be_honoured_stops_the_start() {
    assert_refused("listeners=PLAINTEXT://:1,sasl_ssl://:2", "listener SASL_SSL uses SASL_SSL");
    assert_refused(
        "listeners=OUT://:1\nlistener.security.protocol.map=out:ssl",
        "map=out:ssl: listener OUT uses SSL",
    );
    assert_refused("listener.security.protocol.map=PLAINTEXT:SSL", "uses SSL");
    assert_refused("listeners=A://:1\nlistener.security.protocol.map=A:SSL,A:PLAINTEXT", "mapped twice");
    for text in [
        "authorizer.class.name=Acl",
        "security.inter.broker.protocol=SSL",
        "create.topic.policy.class.name=P",
        "alter.config.policy.class.name=P",
        "max.connections.per.ip=0",
        "max.connections.per.ip.overrides=a:5,b:0",
        "listener.name.plaintext.max.connections=0",
    ] {
        assert_refused(text, text);
    }
}

#[test]
fn a_listeners_own_keys_beat_the_common_ones() {
    let loaded = accepted(
        "listeners=SSL://:1,SASL_SSL://:2\nssl.keystore.location=all.pem\nssl.truststore.location=ca.pem\n\
         ssl.client.auth=required\nlistener.name.sasl_ssl.ssl.keystore.location=own.pem",
    );
    let tls =
        |name: &str| loaded.config.security.listeners[name].tls.clone().map(|it| (it.chain, it.client_auth));
    assert_eq!(tls("SSL"), Some((Some(Pem::File("all.pem".into())), ClientAuth::Required)));
    assert_eq!(tls("SASL_SSL"), Some((Some(Pem::File("own.pem".into())), ClientAuth::None)));
    assert_eq!((loaded.notices, loaded.warnings), (vec![], vec![]));
}

#[test]
fn a_listener_beyond_loopback_that_lets_anybody_in_is_warned_of() {
    for (listener, warning) in [
        ("PLAINTEXT://:1", Some("has no authentication")),
        ("SSL://:1", Some("has no authentication")),
        ("SASL_PLAINTEXT://:1", Some("PLAIN without TLS")),
        ("SASL_SSL://:1", None),
        ("PLAINTEXT://localhost:1", None),
    ] {
        let warnings = accepted(&format!("listeners={listener}\nssl.keystore.location=a.pem")).warnings;
        assert!(
            warning.map_or(warnings.is_empty(), |text| warnings[0].contains(text)),
            "{listener}: {warnings:?}"
        );
    }
}

#[test]
fn unused_security_keys_are_only_noted() {
    let loaded = accepted(
        "listeners=in://:1,C://:2\ncontroller.listener.names=C\nauthorizer.class.name=\n\
         ssl.client.auth=required\n\
         listener.security.protocol.map=IN:PLAINTEXT,OUT:SASL_SSL",
    );
    assert_eq!(loaded.config.listeners, [listener("IN", ":1", None)]);
    assert!(loaded.notices[0].contains("ssl.client.auth") && besides_openness(loaded.warnings).is_empty());
}

#[test]
fn listener_mistakes_are_refused() {
    assert_refused("listeners=localhost:9092", "NAME://HOST:PORT");
    assert_refused("listeners=", "no listener is for clients");
    assert_refused("listeners=A://:1", "A:PLAINTEXT, in listener.security.protocol.map");
    assert_refused("listeners=PLAINTEXT://:1,plaintext://:2", "two listeners are named PLAINTEXT");
    assert_refused("listeners=A://:1,B://b:1", "two listeners use port 1");
    assert_refused("advertised.listeners=PLAINTEXT://0.0.0.0:1", "cannot connect to 0.0.0.0");
    assert_refused("advertised.listeners=OUT://b:1", "no listener is named OUT");
}

#[test]
fn port_zero_and_the_two_address_families_may_repeat_a_port() {
    let map = "listener.security.protocol.map=A:PLAINTEXT,B:PLAINTEXT";
    for listeners in ["A://:0,B://:0", "A://127.0.0.1:1,B://[::1]:1"] {
        assert_eq!(accepted(&format!("{map}\nlisteners={listeners}")).config.listeners.len(), 2);
    }
}

const NODE: &str = "node.id=1\nlisteners=PLAINTEXT://:9092,C://:9093\ncontroller.listener.names=C\n";
const VOTERS: &str = "controller.quorum.voters=1@a:9093,2@b:9093,3@c:9093\n";

fn besides_openness(warnings: Vec<String>) -> Vec<String> {
    warnings.into_iter().filter(|warning| !warning.contains("has no authentication")).collect()
}

fn listening(text: &str) -> Loaded {
    load_with(text, Sources { listen: Some(":1".parse().unwrap()), ..Sources::default() }).unwrap()
}

#[test]
fn a_voter_is_reached_at_its_listed_address_unless_it_advertises_another() {
    let Loaded { config, notices, warnings } = accepted(&format!("{NODE}{VOTERS}"));
    assert!(notices.is_empty() && besides_openness(warnings).is_empty(), "{notices:?}");
    assert_eq!(config.cluster.voters[2], (crate::types::NodeId(3), "c:9093".parse().unwrap()));
    assert_eq!(config.cluster.controller_listener, Some(listener("C", ":9093", Some("a:9093"))));
    let config = accepted(&format!("{NODE}{VOTERS}advertised.listeners=C://z:1")).config;
    assert_eq!(config.cluster.controller_listener, Some(listener("C", ":9093", Some("z:1"))));
}

#[test]
fn roles_decide_which_listeners_a_node_has() {
    let controller = format!("{NODE}{VOTERS}process.roles=controller\nlisteners=C://:9093");
    let config = accepted(&controller).config;
    assert!(!config.cluster.is_broker && config.listeners.is_empty());
    let broker = format!("{NODE}{VOTERS}process.roles=broker\nnode.id=4\nlisteners=PLAINTEXT://:9092");
    let cluster = accepted(&broker).config.cluster;
    assert!(cluster.is_broker && cluster.controller_listener.is_none() && cluster.has_peers());
}

#[test]
fn only_addresses_that_are_surely_this_nodes_leave_the_bootstrap_servers() {
    for (more, servers, kept) in [
        ("", "localhost:9093,localhost:9094", "localhost:9094"),
        ("", "a:9093", "a:9093"),
        ("advertised.listeners=C://a:9093", "A:9093,b:9093", "b:9093"),
        ("listeners=PLAINTEXT://:1,C://127.0.0.1:9093", "localhost:9093,127.0.0.2:9093", "127.0.0.2:9093"),
    ] {
        let config = accepted(&format!("{NODE}{more}\ncontroller.quorum.bootstrap.servers={servers}")).config;
        assert_eq!(config.cluster.bootstrap_servers, [kept.parse().unwrap()], "{servers}");
    }
}

#[test]
fn listen_drops_the_controller_listener_unless_other_nodes_need_it() {
    for quorum in ["voters=1@a:9093", "bootstrap.servers=localhost:9093"] {
        let loaded = listening(&format!("{NODE}controller.quorum.{quorum}"));
        assert_eq!(loaded.config.cluster, ClusterConfig::default());
        assert!(loaded.notices[0].contains("no other node can join"));
    }
    let more = "advertised.listeners=PLAINTEXT://y:1,C://z:1\ninter.broker.listener.name=IN";
    let config = listening(&format!("{NODE}{VOTERS}{more}")).config;
    assert_eq!(config.cluster.controller_listener, Some(listener("C", ":9093", Some("z:1"))));
    assert_eq!(config.listeners, [listener("PLAINTEXT", ":1", None)]);
    assert_eq!(config.cluster.inter_broker_listener, "PLAINTEXT");
}

#[test]
fn kafkas_file_with_overrides_joins_the_node_that_runs_it_unchanged() {
    let sources = overriding(&["node.id=2", "process.roles=broker"]);
    let sources =
        Sources { listen: Some(":1".parse().unwrap()), file: fixture("kafka-4.properties").file, ..sources };
    assert_eq!(load(&sources).unwrap().config.cluster.bootstrap_servers, ["localhost:9093".parse().unwrap()]);
}

#[test]
fn followers_use_plaintext_or_else_the_first_listener() {
    let map = "listener.security.protocol.map=A:PLAINTEXT,B:PLAINTEXT\n";
    for (more, name) in [
        ("listeners=A://:1,PLAINTEXT://:2", "PLAINTEXT"),
        ("listeners=A://:1,B://:2", "A"),
        ("listeners=A://:1,B://:2\ninter.broker.listener.name=b", "B"),
    ] {
        assert_eq!(accepted(&format!("{map}{more}")).config.cluster.inter_broker_listener, name);
    }
}

#[test]
fn cluster_timings_are_read() {
    let cluster =
        accepted("broker.session.timeout.ms=9000\nauto.leader.rebalance.enable=false").config.cluster;
    assert_eq!((cluster.session_timeout, cluster.leader_balance_interval), (Duration::from_secs(9), None));
}

#[test]
fn cluster_mistakes_are_refused_by_key() {
    let many: Vec<_> = (1..=10).map(|id| format!("{id}@h{id}:1")).collect();
    for (more, expected) in [
        ("node.id=-1", "needs its own node.id"),
        ("listeners=PLAINTEXT://:1", "node 1 is listed, and has no controller listener"),
        ("process.roles=broker", "process.roles=broker: node 1 is in controller.quorum.voters"),
        ("process.roles=broker\nnode.id=4", "process.roles=broker: listeners has the controller listener C"),
        ("process.roles=controller", "process.roles=controller: such a node serves no clients"),
        (
            "process.roles=controller\nnode.id=4\nlisteners=",
            "process.roles=controller: this node has no controller",
        ),
        ("process.roles=boss", "process.roles=boss: expected any of broker, controller"),
        ("listener.security.protocol.map=C:SSL", "map=C:SSL: listener C uses SSL"),
        ("node.id=4\nlisteners=PLAINTEXT://:1\nlistener.security.protocol.map=C:SSL", "listener C uses SSL"),
        ("inter.broker.listener.name=C", "name=C: expected a listener for clients: PLAINTEXT"),
        ("controller.quorum.voters=a:1", "voters=a:1: expected a list of ID@HOST:PORT"),
        ("controller.quorum.voters=1@a:1,1@b:1", "voter 1 is listed twice"),
        ("controller.quorum.voters=1@a:1,2@a:1", "a:1 is listed twice"),
        ("controller.quorum.voters=1@0.0.0.0:1", "cannot connect to 0.0.0.0:1"),
        ("controller.quorum.voters=2@localhost:9093", "voter 2 has this node's address, but node.id is 1"),
        (&format!("controller.quorum.voters={}", many.join(",")), "at most 9 voters"),
        ("controller.quorum.bootstrap.servers=a:0", "servers=a:0: nodes cannot connect to a:0"),
        ("broker.heartbeat.interval.ms=2000", "ms=2000: broker.session.timeout.ms is 600"),
    ] {
        assert_refused(&format!("{NODE}{VOTERS}{more}"), expected);
    }
}

#[test]
fn doubtful_cluster_settings_get_a_warning() {
    for (more, count) in [
        ("offsets.topic.replication.factor=1", 1),
        ("advertised.listeners=PLAINTEXT://localhost:9092", 1),
        ("default.replication.factor=3\nzookeeper.connect=a:1", 0),
    ] {
        assert_eq!(
            besides_openness(accepted(&format!("{NODE}{VOTERS}{more}")).warnings).len(),
            count,
            "{more}"
        );
    }
}
