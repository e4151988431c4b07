"""Four clients commit, abort, send offsets, fence their older selves and run out of time."""

import time
from collections.abc import Iterator

import pytest
from confluent_kafka import OFFSET_INVALID, ConsumerGroupTopicPartitions, KafkaError, TopicPartition
from confluent_kafka.admin import AdminClient

from brokers import Broker, Kafka
from conftest import Brokers
from isolation import COMMITTED, UNCOMMITTED, end_offset, visible, wait_until_decided
from processes import wait_until
from records import Record, now_ms
from topics import TIMEOUT_S, Topic, create_topic
from transactors import DRIVERS, RefusedError, Transactor

TIMEOUT_MAX_MS = 300_000
SHORT_TIMEOUT_MS = 2000

# How each client words what Kafka answers to a write, or to a commit, that comes too late.
FENCED_AT_SEND = "old epoch"
FENCED_AT_COMMIT = {
    "java": "ProducerFencedException",
    "confluent-kafka": "FATAL,code=_FENCED",
    "sarama": "newer producer with the same transactionalId which fences",
    "kafkajs": "INVALID_PRODUCER_EPOCH",
}
TIMED_OUT = FENCED_AT_COMMIT | {"java": "InvalidTxnStateException"}


@pytest.fixture(scope="module")
def shared_broker(brokers: Brokers) -> Iterator[Broker]:
    broker = brokers.new(
        {
            "offsets.topic.num.partitions": 3,
            "transaction.state.log.num.partitions": 3,
            "transaction.max.timeout.ms": TIMEOUT_MAX_MS,
        }
    )
    if isinstance(broker, Kafka):
        # By default it looks for late transactions every ten seconds.
        broker.settings["transaction.abort.timed.out.transaction.cleanup.interval.ms"] = 200
    with broker:
        yield broker
        broker.stop()


@pytest.fixture(scope="module", params=DRIVERS)
def client(shared_broker: Broker, request: pytest.FixtureRequest) -> Iterator[Transactor]:
    with Transactor(request.param, shared_broker) as started:
        yield started


def committed_offset(topic: Topic, group: str, *, stable: bool) -> int | None:
    """That of partition 0, or None if it must be stable and a transaction may yet change it."""
    admin = AdminClient({"bootstrap.servers": topic.broker.address})
    request = [ConsumerGroupTopicPartitions(group, [TopicPartition(topic.name, 0)])]
    answer = admin.list_consumer_group_offsets(request, require_stable=stable)[group]
    [partition] = answer.result(TIMEOUT_S).topic_partitions
    if partition.error is None:
        return int(partition.offset)
    assert partition.error.code() == KafkaError.UNSTABLE_OFFSET_COMMIT
    return None


def test_commit_shows_records_in_every_partition(client: Transactor, topic: Topic) -> None:
    other = create_topic(topic.broker, 1)
    producer = client.producer()
    producer.begin()
    producer.send(topic, 0, "a", "b")
    producer.send(topic, 1, "c")
    producer.send(other, 0, "d")
    assert visible(topic, UNCOMMITTED) == [["a", "b"], ["c"], []]
    assert visible(topic, COMMITTED) + visible(other, COMMITTED) == [[], [], [], []]

    producer.commit()
    for each in (topic, other):
        wait_until_decided(each)
    assert visible(topic, COMMITTED) + visible(other, COMMITTED) == [["a", "b"], ["c"], [], ["d"]]
    # A marker takes an offset, in the partitions that were written to.
    ends = [end_offset(topic.broker, topic.name, n, COMMITTED) for n in range(3)]
    assert ends == [3, 2, 0]


def test_consumer_skips_what_was_aborted_and_waits_for_what_is_open(
    client: Transactor, topic: Topic
) -> None:
    one, two = client.producer(), client.producer()
    one.begin()
    two.begin()
    one.send(topic, 1, "aborted-1")
    two.send(topic, 1, "committed-1")
    one.send(topic, 1, "aborted-2")
    one.abort()
    one.begin()
    one.send(topic, 1, "committed-2")
    one.commit()
    two.commit()
    wait_until_decided(topic)
    two.begin()
    two.send(topic, 1, "open")
    topic.write([Record(None, "plain", (), now_ms())], partition=1)

    decided = ["committed-1", "committed-2"]
    everything = ["aborted-1", "committed-1", "aborted-2", "committed-2", "open", "plain"]
    assert client.read(COMMITTED, topic, 1, "committed-2") == decided
    assert client.read(UNCOMMITTED, topic, 1, "plain") == everything
    two.abort()
    assert client.read(COMMITTED, topic, 1, "plain") == [*decided, "plain"]


def test_offsets_count_only_once_their_transaction_commits(
    client: Transactor, topic: Topic
) -> None:
    group = f"readers-of-{topic.name}"
    producer = client.producer()

    def begin_with(offset: int) -> None:
        producer.begin()
        producer.send(topic, 1, f"up-to-{offset}")
        producer.send_offset(topic, 0, offset, group)
        # sarama keeps the offsets until it commits.
        if client.client != "sarama":
            assert committed_offset(topic, group, stable=True) is None

    def wait_for_stable(offset: int) -> None:
        wait_until(
            lambda: committed_offset(topic, group, stable=True) == offset,
            f"{group} to be at {offset}",
            TIMEOUT_S,
        )

    begin_with(5)
    assert committed_offset(topic, group, stable=False) == OFFSET_INVALID
    producer.commit()
    wait_for_stable(5)

    begin_with(9)
    assert committed_offset(topic, group, stable=False) == 5
    producer.abort()
    wait_for_stable(5)

    begin_with(7)
    producer.commit()
    wait_for_stable(7)
    wait_until_decided(topic)
    assert visible(topic, COMMITTED)[1] == ["up-to-5", "up-to-7"]


@pytest.mark.parametrize("step", ["send", "commit"])
def test_new_instance_fences_the_old_and_aborts_its_work(
    client: Transactor, topic: Topic, step: str
) -> None:
    old = client.producer()
    old.begin()
    old.send(topic, 0, "old")
    new = client.producer(old.transactional_id)
    wait_until_decided(topic)

    if step == "send":
        with pytest.raises(RefusedError, match=FENCED_AT_SEND):
            old.send(topic, 0, "late")
    else:
        with pytest.raises(RefusedError, match=FENCED_AT_COMMIT[client.client]):
            old.commit()

    new.begin()
    new.send(topic, 0, "new")
    new.commit()
    wait_until_decided(topic)
    assert visible(topic, COMMITTED)[0] == ["new"]
    assert visible(topic, UNCOMMITTED)[0] == ["old", "new"]


def test_transaction_that_outlasts_its_timeout_is_aborted(client: Transactor, topic: Topic) -> None:
    producer = client.producer(timeout_ms=SHORT_TIMEOUT_MS)
    began_s = time.monotonic()
    producer.begin()
    producer.send(topic, 0, "slow")
    topic.write([Record(None, "plain", (), now_ms())], partition=0)
    wait_until_decided(topic)
    assert time.monotonic() - began_s > SHORT_TIMEOUT_MS / 1000

    with pytest.raises(RefusedError, match=TIMED_OUT[client.client]):
        producer.commit()
    assert visible(topic, COMMITTED)[0] == ["plain"]

    successor = client.producer(producer.transactional_id)
    successor.begin()
    successor.send(topic, 0, "quick")
    successor.commit()
    wait_until_decided(topic)
    assert visible(topic, COMMITTED)[0] == ["plain", "quick"]


def test_timeout_above_the_brokers_limit_is_refused(client: Transactor) -> None:
    with pytest.raises(RefusedError, match=r"(?i)timeout is larger than the maximum"):
        client.producer(timeout_ms=TIMEOUT_MAX_MS + 1)
