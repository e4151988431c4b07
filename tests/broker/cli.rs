//! The command line, run as a user runs it: a first course from start to end, and what all subcommands share.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Output, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

use crate::harness::{Broker, eventually, signal, weirlog};

#[path = "cli_cluster.rs"]
mod cluster;
#[path = "cli_consume.rs"]
mod consume;
#[path = "cli_group.rs"]
mod group;
#[path = "cli_produce.rs"]
mod produce;
#[path = "cli_topic.rs"]
mod topic;

/// A broker whose groups form without delay.
fn broker() -> Broker {
    Broker::with(&["group.initial.rebalance.delay.ms=0"])
}

/// `line` is split at spaces.
fn command(address: &str, line: &str) -> Command {
    let mut command = weirlog();
    command.env("WEIRLOG_BOOTSTRAP", address).args(line.split(' '));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn run(broker: &Broker, line: &str, input: &[u8]) -> Output {
    let mut child = command(&broker.address, line).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input).ok());
        child.wait_with_output().unwrap()
    })
}

fn utf8(bytes: &[u8]) -> String {
    String::from_utf8(bytes.to_vec()).unwrap()
}

/// Runs a command that must succeed, and returns its stdout.
#[track_caller]
fn feed(broker: &Broker, line: &str, input: impl AsRef<[u8]>) -> String {
    let output = run(broker, line, input.as_ref());
    assert!(output.status.success(), "{line}: {}", utf8(&output.stderr));
    utf8(&output.stdout)
}

#[track_caller]
fn ok(broker: &Broker, line: &str) -> String {
    feed(broker, line, "")
}

#[track_caller]
fn ok_json(broker: &Broker, line: &str) -> Value {
    serde_json::from_str(&ok(broker, &format!("{line} --json"))).unwrap()
}

#[track_caller]
fn fails(broker: &Broker, line: &str, status: i32, complaint: &str) {
    let output = run(broker, line, b"");
    let stderr = utf8(&output.stderr);
    assert!(
        output.status.code() == Some(status) && stderr.contains(complaint),
        "{line}: {}: {stderr}",
        output.status
    );
    assert_eq!(utf8(&output.stdout), "");
}

/// One field of each object in an array.
fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

fn numbered(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

/// A command that runs beside the test, and no longer.
struct Running {
    child: Child,
    lines: Arc<Mutex<Vec<String>>>,
}

impl Running {
    /// Nothing reads its output until [`listen`](Self::listen).
    fn unheard(address: &str, line: &str) -> Self {
        Self {
            child: command(address, line).stderr(Stdio::inherit()).spawn().unwrap(),
            lines: Arc::default(),
        }
    }

    fn start(broker: &Broker, line: &str) -> Self {
        let mut running = Self::unheard(&broker.address, line);
        running.listen();
        running
    }

    fn listen(&mut self) -> thread::JoinHandle<()> {
        let (stdout, lines) = (BufReader::new(self.child.stdout.take().unwrap()), self.lines.clone());
        thread::spawn(move || stdout.lines().for_each(|line| lines.lock().unwrap().push(line.unwrap())))
    }

    fn lines(&self) -> Vec<String> {
        self.lines.lock().unwrap().clone()
    }

    fn wait_for_lines(&self, count: usize) -> Vec<String> {
        eventually("the lines have come", || Some(self.lines()).filter(|lines| lines.len() >= count))
    }

    fn write(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    fn status(&mut self) -> Option<i32> {
        eventually("the command has ended", || self.child.try_wait().unwrap()).code()
    }

    fn interrupt(&mut self) -> Option<i32> {
        signal(&self.child, "INT");
        self.status()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

#[test]
fn every_step_of_a_first_course_works() {
    let broker = broker();
    ok(&broker, "topic create cities");
    for kind in ["log", "index", "timeindex"] {
        assert_eq!(broker.path(&format!("cities-0/{:020}.{kind}", 0)).metadata().unwrap().len(), 0);
    }
    assert!(!broker.path("cities-1").exists());
    feed(&broker, "produce cities", "Lisbon\nOslo\nQuito\n");

    let offset_folders = || (0..=50).filter(|n| broker.path(&format!("__consumer_offsets-{n}")).is_dir());
    assert_eq!(offset_folders().count(), 0);
    let consumers = [(); 2].map(|()| Running::start(&broker, "consume cities --from-beginning"));
    for consumer in &consumers {
        assert_eq!(consumer.wait_for_lines(3), ["Lisbon", "Oslo", "Quito"]);
    }
    assert_eq!(column(&ok_json(&broker, "group list"), "members"), json!([1, 1]));
    assert!(offset_folders().eq(0..50));
    assert_eq!(consumers.map(|mut consumer| consumer.interrupt()), [Some(0); 2]);

    ok(&broker, "topic create animals --partitions 3");
    for (partition, animal) in ["cat", "dog", "eel"].into_iter().enumerate() {
        feed(&broker, &format!("produce animals --partition {partition}"), animal);
    }
    let all = ok(&broker, "consume animals --from-beginning --max-messages 3 --print partition,offset");
    let mut all: Vec<_> = all.lines().collect();
    all.sort();
    assert_eq!(
        all,
        ["partition:0\toffset:0\tcat", "partition:1\toffset:0\tdog", "partition:2\toffset:0\teel"]
    );
    assert_eq!(ok(&broker, "consume animals --partition 1 --from-beginning --exit-at-end"), "dog\n");
}

#[test]
fn an_unreachable_broker_is_named_and_the_flag_outranks_the_environment() {
    // Bound but not listening, so connections are refused and no other test can take the port.
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.bind(&"127.0.0.1:0".parse::<std::net::SocketAddr>().unwrap().into()).unwrap();
    let (broker, dead) = (broker(), socket.local_addr().unwrap().as_socket().unwrap());
    for line in ["topic list", "produce t", "consume t", "group list"] {
        fails(&broker, &format!("{line} --bootstrap-server {dead}"), 1, &format!("cannot connect to {dead}"));
    }
    assert_eq!(ok_json(&broker, &format!("topic --bootstrap {dead},{} list", broker.address)), json!([]));
}

#[test]
fn a_closed_pipe_is_no_error_but_a_full_disk_is() {
    let broker = broker();
    feed(&broker, "produce t", "a\n");
    for line in ["topic list", "topic describe t --json", "consume t -p 0 -o 0", "completions bash"] {
        let closed = std::io::pipe().unwrap().1;
        let output = command(&broker.address, line).stdout(closed).output().unwrap();
        assert_eq!((output.status.code(), utf8(&output.stderr).as_str()), (Some(0), ""), "{line}");

        let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
        let output = command(&broker.address, line).stdout(full).output().unwrap();
        assert!(output.status.code() == Some(1) && utf8(&output.stderr).contains("stdout"), "{line}");
    }
}

#[test]
fn completions_know_the_flags_of_nested_subcommands() {
    for shell in ["bash", "zsh", "fish"] {
        let output = weirlog().args(["completions", shell]).output().unwrap();
        assert!(output.status.success() && utf8(&output.stdout).contains("to-earliest"), "{shell}");
    }
}
