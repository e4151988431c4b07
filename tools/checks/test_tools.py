"""Kafka's administration tools print the same against the broker under test as against Kafka."""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import pytest
from confluent_kafka import Consumer, TopicPartition

from conftest import Brokers
from records import sample
from toolbox import Toolbox
from topics import Topic, take, wait_until_served
from transcript import Pair

RECORDS = sample(30)
# How many of them each partition of a filled topic holds.
ENDS = (30, 12, 0)
# Broker settings for which docs/configuration.md gives weirlog a default of its own.
OWN_DEFAULTS = {
    "broker.heartbeat.interval.ms",
    "broker.id",
    "broker.session.timeout.ms",
    "controller.quorum.bootstrap.servers",
    "controller.quorum.voters",
    "group.max.size",
    "leader.imbalance.check.interval.seconds",
    "listener.security.protocol.map",
    "listeners",
    "log.dir",
    "max.connections",
    "min.insync.replicas",
    "replica.lag.time.max.ms",
    "sasl.enabled.mechanisms",
    "sasl.mechanism.controller.protocol",
    "sasl.mechanism.inter.broker.protocol",
    "sasl.server.max.receive.size",
    "security.inter.broker.protocol",
    "socket.listen.backlog.size",
    "ssl.keystore.type",
    "ssl.truststore.type",
    "transaction.state.log.min.isr",
}
# Kafka describes these only once they are set.
THROTTLES = {
    "follower.replication.throttled.rate",
    "leader.replication.throttled.rate",
    "replica.alter.log.dirs.io.max.bytes.per.second",
}
# In Kafka these belong to the authorizer, and the broker does not describe them.
AUTHORIZERS = {"allow.everyone.if.no.acl.found", "super.users"}


@pytest.fixture(scope="module")
def pair(brokers: Brokers, toolbox: Toolbox) -> Iterator[Pair]:
    settings = {"log.retention.hours": 100}
    with brokers.reference(settings) as reference, brokers.new(settings) as subject:
        yield Pair(reference, subject, toolbox)
        subject.stop()


@pytest.fixture(scope="module")
def taken(pair: Pair) -> None:
    create(pair, "taken")


def create(pair: Pair, name: str, options: str = "") -> None:
    pair.do(f"topics --create --topic {name} --partitions 3 {options}", says="Created topic")
    for broker in pair:
        wait_until_served(Topic(broker, name, 3))


def fill(pair: Pair, name: str) -> None:
    create(pair, name)
    for broker in pair:
        for partition, end in enumerate(ENDS):
            # With one record a batch, both brokers get the same bytes.
            Topic(broker, name, 3).write(RECORDS[:end], partition, {"batch.num.messages": 1})


def join(pair: Pair, group: str, topic: str, members: ExitStack) -> None:
    """On each broker, a member that has read a filled topic and committed part of it."""
    for broker in pair:
        consumer = Consumer(
            {
                "bootstrap.servers": broker.address,
                "group.id": group,
                "client.id": "reader",
                "auto.offset.reset": "earliest",
                "enable.auto.commit": False,
                "session.timeout.ms": 240_000,
            }
        )
        members.callback(consumer.close)
        consumer.subscribe([topic])
        take(consumer, sum(ENDS))
        offsets = [TopicPartition(topic, 0, 20), TopicPartition(topic, 1, 12)]
        consumer.commit(offsets=offsets, asynchronous=False)


def only_our_settings(kafkas: str, ours: str) -> tuple[str, str]:
    """Keeps the settings that both brokers have, except those with a default of our own."""
    setting = re.compile(r"^  ([\w.]+)=.*\n", re.MULTILINE)
    kept = {key for key in setting.findall(ours) if not key.startswith("weirlog.")} - OWN_DEFAULTS
    kept -= THROTTLES | AUTHORIZERS

    def narrowed(text: str) -> str:
        return setting.sub(lambda line: line[0] if line[1] in kept else "", text)

    return narrowed(kafkas), narrowed(ours)


def test_topics_creates_describes_grows_and_deletes(pair: Pair) -> None:
    create(pair, "rivers", "--config retention.ms=86400000 --config cleanup.policy=compact,delete")
    pair.do("topics --create --topic rivers.wide", says="period.*Created topic")
    pair.ask("topics --list --topic rivers.*", says="rivers\nrivers.wide\n")
    pair.ask("topics --describe --topic rivers", says="retention.ms=86400000.*Partition: 2")
    pair.ask("topics --describe --topic rivers.* --topics-with-overrides", says="Count: 3")
    for trouble in ("under-replicated", "unavailable", "under-min-isr"):
        pair.ask(f"topics --describe --{trouble}-partitions", says=r"^\[stderr\]\n\[exit 0")
    pair.ask("topics --describe --topic rivers --at-min-isr-partitions", says="Partition: 2")

    pair.do("topics --alter --topic rivers --partitions 5", says="exit 0")
    pair.ask("topics --describe --topic rivers", says="Count: 5.*Partition: 4")
    pair.do("topics --delete --topic rivers", says="exit 0")
    pair.ask("topics --list --topic rivers.*", says="^rivers.wide\n")
    pair.ask("topics --describe --topic rivers", says="does not exist.*exit 1")


@pytest.mark.parametrize(
    ("command", "says"),
    [
        ("topics --create --topic taken", "already exists.*exit 1"),
        ("topics --create --topic taken --if-not-exists", "exit 0"),
        ("topics --create --topic odd --config colour=red", "colour.*exit 1"),
        ("topics --alter --topic taken --partitions 2", "3 partition.*exit 1"),
        ("topics --alter --topic taken --partitions 3", "3 partition.*exit 1"),
        ("topics --delete --topic absent", "does not exist.*exit 1"),
        ("configs --alter --topic taken --add-config colour=red", "colour.*exit 1"),
        ("configs --alter --topic taken --add-config retention.ms=soon", "soon.*exit 1"),
        ("configs --alter --topic taken --add-config segment.bytes=10", "1048576.*exit 1"),
        ("configs --alter --topic absent --add-config retention.ms=1", "absent.*exit 1"),
        ("configs --alter --broker 0 --add-config log.dirs=elsewhere", "dynamically.*exit 1"),
        ("configs --describe --topic absent", "absent"),
        ("consumer-groups --describe --group absent", "absent"),
        ("consumer-groups --delete --group absent", "GroupIdNotFound"),
        ("get-offsets --topic absent", "Could not match.*exit 1"),
        ("log-dirs --describe --broker-list 7", "do not exist.*exit 1"),
    ],
)
@pytest.mark.usefixtures("taken")
def test_mistake_gets_the_same_answer(pair: Pair, command: str, says: str) -> None:
    pair.do(command, says=says)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ("--topic wide --replication-factor 2", "replication factor (of )?2 .*broker"),
        ("--topic a/b", "name is invalid.*ASCII"),
    ],
)
def test_mistake_is_refused_in_each_brokers_own_words(pair: Pair, options: str, says: str) -> None:
    for broker in pair:
        outcome = pair.toolbox.call(broker, "topics", "--create", *options.split())
        assert (outcome.status, outcome.stderr) == (1, "")
        assert re.search(says, outcome.stdout, re.IGNORECASE)


def test_configs_alters_and_describes_a_topic(pair: Pair) -> None:
    create(pair, "tuned")
    describe, alter = "configs --describe --topic tuned", "configs --alter --topic tuned"
    pair.ask(describe, says=r"are:\n\[stderr")
    pair.do(f"{alter} --add-config retention.ms=5000,cleanup.policy=[compact,delete]", says="Compl")
    pair.ask(describe, says="cleanup.policy=compact,delete.*retention.ms=5000")
    pair.ask("configs --describe --entity-type topics", says="tuned.*retention.ms=5000")
    pair.do(f"{alter} --delete-config retention.ms --add-config segment.ms=60000", says="Completed")
    pair.ask(describe, says="segment.ms=60000")
    pair.ask(
        f"{describe} --all",
        says="delete.retention.ms=.* retention.bytes=-1.* retention.ms=360000000.* segment.ms=6",
        narrow=only_our_settings,
    )


def test_configs_describes_every_broker_setting(pair: Pair) -> None:
    pair.ask(
        "configs --describe --broker 0 --all",
        says="log.retention.hours=100.*log.retention.ms=null.*num.partitions=1",
        narrow=only_our_settings,
    )


def test_configs_alters_and_describes_the_broker(pair: Pair) -> None:
    create(pair, "heir")
    heir = "configs --describe --topic heir --all"
    pair.do("configs --alter --broker-defaults --add-config log.retention.ms=7000000", says="Compl")
    pair.ask("configs --describe --broker-defaults", says="log.retention.ms=7000000")
    pair.ask(heir, says=" retention.ms=7000000", narrow=only_our_settings)

    pair.do("configs --alter --broker 0 --add-config log.retention.ms=8000000", says="Completed")
    pair.ask("configs --describe --broker 0", says="log.retention.ms=8000000")
    pair.ask("configs --describe --entity-type brokers", says="=8000000.*=7000000")
    pair.ask(heir, says=" retention.ms=8000000", narrow=only_our_settings)

    for entity in ("--broker 0", "--broker-defaults"):
        pair.do(f"configs --alter {entity} --delete-config log.retention.ms", says="Completed")
    pair.ask(heir, says=" retention.ms=360000000", narrow=only_our_settings)


def test_consumer_groups_describes_a_live_group_and_then_an_empty_one(pair: Pair) -> None:
    fill(pair, "orders")
    describe = "consumer-groups --describe --group billing"
    with ExitStack() as members:
        join(pair, "billing", "orders", members)
        pair.ask(describe, says=r"orders +0 +20 +30 +10 +reader-<uuid> +/127.0.0.1")
        pair.ask(f"{describe} --verbose", says="LEADER-EPOCH.*reader")
        pair.ask(f"{describe} --members", says="reader +3")
        pair.ask(f"{describe} --members --verbose", says="orders:0,1,2")
        pair.ask(f"{describe} --state", says="range +Stable +1")
        pair.ask("consumer-groups --list --state stable", says="billing +Stable")
        pair.ask("consumer-groups --list --type classic", says="billing +Classic")
        reset = "consumer-groups --reset-offsets --group billing --topic orders --to-earliest"
        pair.do(f"{reset} --execute", says="inactive")
        pair.do("consumer-groups --delete --group billing", says="GroupNotEmpty")
        forget = "consumer-groups --delete-offsets --group billing --topic orders:0"
        pair.do(forget, says="actively subscribed")

    pair.ask(describe, says="orders +1 +12 +12 +0 +- .*no active members")
    pair.ask(f"{describe} --state", says="Empty +0")
    pair.do(forget, says="Successful")
    pair.ask(describe, says="orders +1 +12")
    pair.do("consumer-groups --delete --group billing", says="was successful")
    pair.ask("consumer-groups --list", says="^(?!.*billing)")
    pair.ask("topics --describe --topic __consumer_offsets", says="Count: 50.*Partition: 49")


def test_consumer_groups_resets_offsets(pair: Pair) -> None:
    fill(pair, "parcels")
    with ExitStack() as members:
        join(pair, "couriers", "parcels", members)
    reset = "consumer-groups --reset-offsets --group couriers"
    describe = "consumer-groups --describe --group couriers"
    pair.do(f"{reset} --all-topics --to-earliest --dry-run", says=r"parcels +0 +0\b")
    pair.ask(describe, says="parcels +0 +20 +30 +10")

    time = datetime.fromtimestamp(RECORDS[9].timestamp_ms / 1000, UTC)
    for target, offset in (
        ("--topic parcels:0,1 --shift-by -5", 15),
        ("--topic parcels --to-latest", 30),
        ("--topic parcels:0 --to-offset 7", 7),
        ("--topic parcels:0 --to-offset 1000", 30),
        (f"--topic parcels --to-datetime {time.isoformat(timespec='milliseconds')}", 9),
        ("--all-topics --by-duration P1D", 0),
    ):
        pair.do(f"{reset} {target} --execute", says=rf"parcels +0 +{offset}\b")
        pair.ask(describe, says=f"parcels +0 +{offset} +30 +{30 - offset} ")
    pair.do(f"{reset} --all-topics --to-current --dry-run --export", says="parcels,0,0")

    fresh = "consumer-groups --group newcomers"
    pair.do(f"{fresh} --reset-offsets --topic parcels --to-latest --execute", says="0 +30")
    pair.ask(f"{fresh} --describe", says="parcels +0 +30 +30 +0")


def test_get_offsets_finds_ends_and_times(pair: Pair) -> None:
    fill(pair, "ticks")
    for time, says in (
        ("latest", "ticks:0:30\nticks:1:12\nticks:2:0\n"),
        ("earliest", "ticks:0:0\nticks:1:0\nticks:2:0\n"),
        ("earliest-local", "ticks:0:0\nticks:1:0\nticks:2:0\n"),
        ("max-timestamp", r"ticks:0:29\nticks:1:11\n\["),
        (RECORDS[20].timestamp_ms - 1, r"ticks:0:20\n\["),
    ):
        pair.ask(f"get-offsets --topic ticks --time {time}", says=says)
    pair.ask("get-offsets --topic-partitions ticks:1-3", says="^ticks:1:12\nticks:2:0\n")


def test_delete_records_moves_the_start(pair: Pair, tmp_path: Path) -> None:
    fill(pair, "drafts")
    plan = tmp_path / "offsets.json"

    def delete(offsets: dict[int, int], says: str) -> None:
        rows = [{"topic": "drafts", "partition": n, "offset": at} for n, at in offsets.items()]
        plan.write_text(json.dumps({"version": 1, "partitions": rows}))
        pair.do("delete-records --offset-json-file", plan, says=says)

    delete({0: 7, 1: -1, 2: 0}, says="drafts-0\tlow_watermark: 7")
    delete({0: 3}, says="drafts-0\tlow_watermark: 7")
    delete({0: 31}, says="OffsetOutOfRange")
    pair.ask("get-offsets --topic drafts --time earliest", says="drafts:0:7\ndrafts:1:12\n")
    pair.ask("get-offsets --topic drafts --time latest", says="drafts:0:30\ndrafts:1:12\n")
    pair.ask(f"get-offsets --topic drafts --time {RECORDS[0].timestamp_ms}", says="drafts:0:7\n")


def test_log_dirs_gives_each_partitions_size(pair: Pair) -> None:
    fill(pair, "weights")
    sized = r'"partition":"weights-0","size":[1-9]'
    pair.ask("log-dirs --describe --topic-list weights", says=sized)
    pair.ask("log-dirs --describe --topic-list weights,absent --broker-list 0", says=sized)
