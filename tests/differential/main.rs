//! Sends the same requests to Kafka and to weirlog, and compares whole answers.
//!
//! `tools/interop -k differential` starts both brokers from the same settings and runs this. It reads:
//!
//! - `DIFFERENTIAL_KAFKA` and `DIFFERENTIAL_SUBJECT`, the two addresses. Given Kafka's twice, it proves the
//!   scripts: then nothing at all may differ.
//! - `DIFFERENTIAL_KAFKA_SASL` and `DIFFERENTIAL_SUBJECT_SASL`, for the secured run: the same brokers'
//!   SASL_PLAINTEXT listeners. There the first two addresses must serve a super user.
//! - `DIFFERENTIAL_ONLY`, to run only the scripts whose names contain it and print Kafka's answers.

#[path = "../broker/harness.rs"]
pub mod harness;
#[path = "../broker/transactor.rs"]
pub mod transactor;
#[path = "../broker/wire.rs"]
pub mod wire;

mod answer;
mod batches;
mod deliberate;
mod login;
mod probe;
mod scripts;
mod verdict;

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::{env, thread};

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};

use probe::{Probe, Target};
use scripts::Script;
use verdict::Verdict;
use wire::Client;

/// Scripts mostly wait for Kafka's controller, so more of them run at once than there are cores.
const THREADS: usize = 8;

fn advertised(address: &str) -> BTreeSet<(i16, i16)> {
    let apis = Client::connect(address).call(0, &ApiVersionsRequest::default()).api_keys;
    apis.iter().flat_map(|api| (api.min_version..=api.max_version).map(|at| (api.api_key, at))).collect()
}

#[test]
#[ignore = "needs a running Kafka: use tools/interop -k differential"]
fn open_weirlog_answers_as_kafka_does() {
    compare_brokers(scripts::all(), false);
}

#[test]
#[ignore = "needs a running Kafka: use tools/interop -k differential"]
fn secured_weirlog_answers_as_kafka_does() {
    compare_brokers(scripts::secured::all(), true);
}

fn compare_brokers(all: Vec<Script>, secured: bool) {
    let address =
        |name: &str| env::var(name).unwrap_or_else(|_| panic!("set {name} to a broker's host:port"));
    let [kafka, subject] = ["DIFFERENTIAL_KAFKA", "DIFFERENTIAL_SUBJECT"].map(|name| Target {
        address: address(name),
        sasl_address: secured.then(|| address(&format!("{name}_SASL"))),
    });
    let only = env::var("DIFFERENTIAL_ONLY").ok();
    let offered = advertised(&subject.address);
    let mut allowances = if kafka == subject { Vec::new() } else { deliberate::listed() };
    allowances.retain(|allowance| allowance.line.starts_with("secured ") == secured);
    let verdict = Mutex::new(Verdict::new(allowances));
    let disputed = Mutex::new(Vec::new());
    let compare = |(index, version): (usize, i16)| {
        let script = &all[index];
        let [theirs, ours] = [&kafka, &subject].map(|target| Probe::run(target, version, script.run));
        if only.is_some() {
            theirs.iter().for_each(|step| println!("{} v{version}: {step}", script.name));
        }
        let mut verdict = verdict.lock().unwrap();
        if verdict.would_pass(script.name, &theirs, &ours) {
            verdict.compare(script.name, version, &theirs, &ours);
        } else {
            disputed.lock().unwrap().push((script, version, ours));
        }
    };

    // Every script may then list all topics and find the same internal ones.
    if offered.contains(&(ApiKey::JoinGroup as i16, 0)) {
        for target in [&kafka, &subject] {
            scripts::await_coordinators(&mut Client::connect(&target.address));
            scripts::await_transaction_coordinators(&mut Client::connect(&target.address));
        }
    }
    let (alone, together): (Vec<_>, Vec<_>) = all
        .iter()
        .enumerate()
        .filter(|(_, script)| only.as_ref().is_none_or(|part| script.name.contains(part)))
        .flat_map(|(index, script)| script.versions.clone().map(move |version| (index, version)))
        .filter(|&(index, version)| offered.contains(&(all[index].key, version)))
        .partition(|&(index, _)| all[index].alone);
    assert!(alone.len() + together.len() > 0, "no script was chosen");
    let queue = Mutex::new(together);
    let next = || queue.lock().unwrap().pop();
    thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| std::iter::from_fn(next).for_each(compare));
        }
    });
    alone.into_iter().for_each(compare);

    // Kafka's answer can depend on what other clients ask at the same moment, so it is asked again with nobody
    // else about. The subject is not: its first answers stand.
    let mut verdict = verdict.into_inner().unwrap();
    for (script, version, ours) in disputed.into_inner().unwrap() {
        println!("asking Kafka again: {} v{version}", script.name);
        verdict.compare(script.name, version, &Probe::run(&kafka, version, script.run), &ours);
    }
    if only.is_none() && kafka != subject {
        verdict.require_complete(&offered);
    }
    println!("{verdict}");
    assert!(verdict.is_clean(), "the brokers do not agree: see above");
}
