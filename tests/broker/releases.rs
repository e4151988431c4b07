//! Data that a release wrote opens in every later one. `tests/fixtures/releases` has an archive for each format.

use std::path::Path;
use std::process::Command;

use kafka_protocol::messages::*;
use kafka_protocol::records::{Compression, Record};

use crate::harness::{Broker, eventually, weirlog};
use crate::transactor::Transactor;
use crate::wire::*;

const RELEASES: &str = "tests/fixtures/releases";
const SETTINGS: [&str; 6] = [
    "offsets.topic.num.partitions=2",
    "transaction.state.log.num.partitions=2",
    "group.initial.rebalance.delay.ms=0",
    "log.cleaner.backoff.ms=50",
    "log.retention.ms=-1",
    // The records are as old as the fixture.
    "offsets.retention.minutes=2147483647",
];
const SECURED: [&str; 2] = [
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users=User:ANONYMOUS",
];

fn start() -> Broker {
    Broker::with(&[&SETTINGS[..], &SECURED].concat())
}

fn tar(flags: &str, archive: &Path, dir: &Path, rest: &[&str]) {
    assert!(
        Command::new("tar").arg(flags).arg(archive).arg("-C").arg(dir).args(rest).status().unwrap().success()
    );
}

/// Run it once for a new format, with `--ignored`, and rename the file. Those of older formats never change.
#[test]
#[ignore = "it writes a fixture"]
fn write_a_fixture() {
    let mut broker = start();
    let mut client = broker.client();
    for n in 0..35 {
        client.create("gone", 1, &[]);
        client.produce("gone", 0, batch(&[&[n]]));
        broker.run("topic delete gone");
    }
    client.create("plain", 2, &[("segment.bytes", "1048576")]);
    (0..25).for_each(|n| _ = client.produce("plain", 0, batch(&[&[n; 100_000]])));
    for codec in [Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd] {
        client.produce("plain", 1, encode(&records(&[b"packed"]), codec));
    }
    client.create("keyed", 1, &[("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1")]);
    for (key, value) in [("a", "old"), ("b", "kept"), ("a", "new")] {
        let record = Record { key: Some(key.into()), ..records(&[value.as_bytes()]).remove(0) };
        client.produce("keyed", 0, encode(&[record], Compression::None));
    }
    eventually("it is compacted", || (client.read("keyed", 0, 0).len() == 2).then_some(()));
    client.create("transacted", 1, &[]);
    let mut transactor = Transactor::new(&mut client, "x");
    for (value, commits) in [("aborted", false), ("committed", true)] {
        transactor.write(&mut client, "transacted", 0, 0, value);
        transactor.end(&mut client, commits);
    }
    broker.run("consume transacted --group g --from-beginning --exit-at-end");
    let password = broker.path("password");
    std::fs::write(&password, "a password for a test").unwrap();
    broker.run(&format!("user set ada --new-password-file {}", password.display()));
    broker.run("acl allow ada --topic plain --operation read");
    assert!(broker.end("TERM").success());
    broker.restart();
    broker.client().create("journaled", 1, &[]);
    assert_eq!(broker.client().produce("journaled", 0, sequenced(7, 0, 0)), (0, 0));
    broker.end("KILL");
    assert_eq!(broker.path("journaled-0/00000000000000000000.log").metadata().unwrap().len(), 0);
    let anonymous =
        ["--owner=0", "--group=0", "--exclude=.ballast", "--exclude=.lock", "--exclude=password", "."];
    std::fs::create_dir_all(RELEASES).unwrap();
    tar("-czf", &Path::new(RELEASES).join("new.tar.gz"), broker.dir.path(), &anonymous);
}

#[test]
fn the_directory_of_each_release_opens_whole() {
    let archives: Vec<_> = Path::new(RELEASES).read_dir().unwrap().map(|file| file.unwrap().path()).collect();
    assert!(!archives.is_empty());
    for archive in archives {
        let mut broker = start();
        broker.end("KILL");
        std::fs::remove_dir_all(broker.dir.path()).unwrap();
        std::fs::create_dir(broker.dir.path()).unwrap();
        tar("-xzf", &archive, broker.dir.path(), &["--no-same-owner"]);
        assert!(weirlog().arg("inspect").arg(broker.dir.path()).output().unwrap().status.success());
        broker.restart();

        let mut client = broker.client();
        assert!(values(&client.read("plain", 0, 0)).into_iter().eq((0..25).map(|n| [n; 100_000])));
        assert_eq!(values(&client.read("plain", 1, 0)), [b"packed"; 4]);
        assert_eq!(values(&client.read("keyed", 0, 0)), [&b"kept"[..], b"new"]);
        assert_eq!(client.read("journaled", 0, 0).len(), 2);
        assert_eq!(client.produce("journaled", 0, sequenced(7, 0, 0)), (0, 0), "a retry is recognised");
        assert_eq!(
            broker.run("consume transacted --from-beginning --exit-at-end --read-committed"),
            "committed\n"
        );
        assert_eq!(broker.run("consume transacted --group g --from-beginning --exit-at-end"), "");
        assert!(broker.run("topic describe plain").contains("1048576"));
        assert!(!broker.run("topic list").contains("gone"));
        assert!(broker.run("user list").contains("ada") && broker.run("acl list").contains("ada"));
        let initialize = InitProducerIdRequest::default().with_transactional_id(None);
        assert!(client.call(4, &initialize).producer_id.0 >= 1000);
    }
}
