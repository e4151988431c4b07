//! `weirlog cluster`, and our clients through failover, on the clusters that `cluster local` runs.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::harness::{mortal_weirlog, scratch};

/// For tests that count leaders, which a slow machine must not move.
const NO_FENCING: &str = "--override broker.session.timeout.ms=10000";

struct Local {
    parent: Running,
    /// What it printed when it was ready.
    ready: Value,
    bootstrap: String,
    _working_dir: TempDir,
}

impl Local {
    fn start(flags: &str) -> Self {
        let dir = scratch();
        let mut command = mortal_weirlog(&[]);
        command.args(["cluster", "local"]);
        command.args("--port 0 --json --override group.initial.rebalance.delay.ms=0".split(' '));
        command.args(["--override", "offsets.topic.num.partitions=3"]).args(flags.split(' '));
        let mut child = command.current_dir(dir.path()).stdout(Stdio::piped()).spawn().unwrap();
        let mut printed =
            serde_json::Deserializer::from_reader(child.stdout.take().unwrap()).into_iter::<Value>();
        let parent = Running { child, lines: Arc::default() };
        let ready = printed.next().expect("the cluster started").unwrap();
        Self { parent, bootstrap: ready["bootstrap"].as_str().unwrap().into(), ready, _working_dir: dir }
    }

    fn run(&self, line: &str) -> Output {
        command(&self.bootstrap, line).stdin(Stdio::null()).output().unwrap()
    }

    #[track_caller]
    fn ok(&self, line: &str) -> String {
        let output = self.run(line);
        assert!(output.status.success(), "{line}: {}", utf8(&output.stderr));
        utf8(&output.stdout)
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    fn fails(&self, line: &str, complaint: &str) {
        let output = self.run(line);
        assert!(
            output.status.code() == Some(1) && utf8(&output.stderr).contains(complaint),
            "{line}: {output:?}"
        );
    }

    fn brokers(&self, field: &str) -> Value {
        column(&self.json("cluster describe")["brokers"], field)
    }

    fn pid(&self, node: usize) -> String {
        self.ready["nodes"][node]["pid"].to_string()
    }

    fn signal(&self, node: usize, name: &str) {
        assert!(Command::new("kill").args([format!("-{name}"), self.pid(node)]).status().unwrap().success());
    }

    fn spawn(&self, line: &str) -> Running {
        let mut running = Running::unheard(&self.bootstrap, line);
        running.listen();
        running
    }

    fn produce(&self, topic: &str, lines: &str) {
        let mut producer = self.spawn(&format!("produce {topic}"));
        producer.write(lines);
        drop(producer.child.stdin.take());
        assert_eq!(producer.status(), Some(0));
    }

    /// The numbers in the topic, in order of value.
    fn contents(&self, topic: &str) -> String {
        sorted(self.ok(&format!("consume {topic} --from-beginning --exit-at-end")).lines())
    }
}

fn sorted(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut numbers: Vec<usize> = lines.into_iter().map(|line| line.as_ref().parse().unwrap()).collect();
    numbers.sort_unstable();
    numbers.iter().map(|number| format!("{number}\n")).collect()
}

#[test]
fn a_broker_is_drained_refilled_drained_again_and_removed() {
    let mut cluster = Local::start(&format!("--nodes 3 {NO_FENCING}"));
    cluster.ok("topic create t --partitions 6 --replication-factor 2");
    cluster.produce("t", &numbered(0..600));
    cluster.ok("topic create wide");
    cluster.fails("cluster drain 2", "cannot keep their replication factor: wide.");
    cluster.ok("topic delete wide");
    assert_eq!(cluster.json("cluster drain 2 --dry-run")["copies"], 4);
    assert_eq!(cluster.brokers("state"), json!(["active", "active", "active"]));

    assert!(cluster.ok("cluster drain 2").contains("weirlog cluster voter remove 2"));
    assert_eq!(cluster.brokers("replicas"), json!([6, 6, 0]));
    assert_eq!(cluster.brokers("state"), json!(["active", "active", "cordoned"]));
    cluster.ok("cluster uncordon 2");
    assert_eq!(cluster.json("cluster rebalance")["copies"], 4);
    assert_eq!(
        [cluster.brokers("replicas"), cluster.brokers("leaders")],
        [json!([4, 4, 4]), json!([2, 2, 2])]
    );
    assert!(!cluster.ok("topic describe t").contains("throttled"));
    assert_eq!(cluster.contents("t"), numbered(0..600));

    cluster.fails("cluster remove 2", "drain 2");
    cluster.ok("cluster drain 2 --throttle none");
    cluster.fails("cluster remove 2", "Stop it first");
    cluster.fails("cluster voter add 7", "there is no node 7");
    for (verb, voters) in [("remove", json!([0, 1])), ("add", json!([0, 1, 2]))] {
        cluster.ok(&format!("cluster voter {verb} 2"));
        assert_eq!(cluster.json("cluster describe")["voters"], voters);
    }
    cluster.signal(2, "TERM");
    eventually("broker 2 is down", || (cluster.brokers("state")[2] == "down").then_some(()));
    cluster.fails("cluster remove 2", "voter remove 2");
    cluster.ok("cluster voter remove 2");
    cluster.ok("cluster remove 2");
    assert_eq!(cluster.brokers("id"), json!([0, 1]));

    assert_eq!(cluster.parent.interrupt(), Some(0));
    assert!(!Path::new(cluster.ready["data_dir"].as_str().unwrap()).exists());
    assert!((0..3).all(|node| !PathBuf::from(format!("/proc/{}", cluster.pid(node))).exists()));
}

#[test]
fn clients_go_on_past_a_frozen_broker_and_a_killed_one() {
    let cluster = Local::start("--nodes 3");
    cluster.ok("topic create t --partitions 3");
    let load =
        "load --topic l --replication-factor 3 --rate 1000 --duration 10m --warmup 0s --json - --bootstrap";
    let mut load = Running::unheard(&cluster.bootstrap, &format!("{load} {}", cluster.bootstrap));
    let report = load.listen();
    let ends = || {
        let described =
            serde_json::from_slice::<Value>(&cluster.run("topic describe l --json").stdout).ok()?;
        column(&described[0]["partitions"], "end_offset")
            .as_array()?
            .iter()
            .map(Value::as_u64)
            .collect::<Option<Vec<_>>>()
    };
    let (mut producer, consumer) =
        (cluster.spawn("produce t"), cluster.spawn("consume t --group g --from-beginning"));
    let mut sent = 0;
    let mut all_go_on = || {
        producer.write(&numbered(sent..sent + 9));
        sent += 9;
        assert_eq!(sorted(consumer.wait_for_lines(sent)), numbered(0..sent));
        let before = eventually("the load's topic is there", ends);
        eventually("the load reaches every partition", || {
            ends()?.iter().zip(&before).all(|(a, b)| a > b).then_some(())
        });
        eventually("the group has committed", || (cluster.json("group list")[0]["lag"] == 0).then_some(()));
    };
    all_go_on();
    cluster.signal(0, "STOP");
    all_go_on();
    assert_eq!(cluster.brokers("state")[0], "down");
    assert!(cluster.ok("cluster describe").contains("\nt-0 "));
    cluster.signal(0, "CONT");
    // Broker 0 would at first answer with what it knew before it froze.
    let describe = format!("cluster describe --bootstrap {}", cluster.bootstrap.rsplit(',').next().unwrap());
    eventually("all are in sync", || {
        (cluster.json(&describe)["under_replicated"] == json!([])).then_some(())
    });
    cluster.signal(1, "KILL");
    cluster.ok("topic create late --replication-factor 2");
    all_go_on();

    assert_eq!(load.interrupt(), Some(0));
    report.join().unwrap();
    let report: Value = serde_json::from_str(&load.lines().concat()).unwrap();
    assert!(report["verified"] == true && report["lost"] == 0 && report["duplicated"] == 0, "{report}");
}

#[test]
fn a_kept_cluster_comes_back_with_its_data_and_is_described_without_a_majority() {
    let dir = scratch();
    let flags = format!("--nodes 2 --data-dir {}", dir.path().display());
    let mut cluster = Local::start(&flags);
    cluster.produce("t", &numbered(0..3));
    let port = cluster.bootstrap.rsplit(':').next().unwrap();
    let other = dir.path().join("other");
    cluster.fails(
        &format!("cluster local --port {port} --data-dir {}", other.display()),
        "other ports with --port",
    );
    assert_eq!(cluster.parent.interrupt(), Some(0));
    cluster.fails(&format!("cluster local --nodes 1 --data-dir {}", dir.path().display()), "raise --nodes");
    let cluster = Local::start(&flags);
    assert_eq!(cluster.contents("t"), numbered(0..3));

    cluster.signal(1, "KILL");
    let described = cluster.json("cluster describe");
    assert_eq!(column(&described["brokers"], "state"), json!(["active", "silent"]));
}
