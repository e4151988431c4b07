"""kafka-transactions finds an open transaction, describes it and aborts it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import pytest

from brokers import Broker
from isolation import COMMITTED, visible
from processes import wait_until
from records import Record, now_ms
from toolbox import Toolbox
from topics import TIMEOUT_S, Topic
from transactors import Producer, Transactor

TIMEOUT_MS = 150_000
# Where the transaction starts, after one plain record.
START = 1

Row = dict[str, str]


@dataclass(frozen=True)
class Open:
    """A transaction with two records in partition 0, between plain ones, and one in partition 1."""

    topic: Topic
    producer: Producer
    began_ms: int
    toolbox: Toolbox

    def table(self, command: str, *more: object) -> list[Row]:
        said = self.toolbox.output(self.topic.broker, "transactions", *command.split(), *more)
        # Every cell ends with a tab.
        heading, *rows = (re.findall(r"(\S*) *\t", line) for line in said.splitlines())
        return [dict(zip(heading, row, strict=True)) for row in rows]

    def listed(self, *options: object) -> list[Row]:
        rows = self.table("list", *options)
        return [row for row in rows if row["TransactionalId"] == self.producer.transactional_id]

    def described(self) -> Row:
        [row] = self.table("describe --transactional-id", self.producer.transactional_id)
        return row

    def producers(self, partition: int) -> list[Row]:
        return self.table(f"describe-producers --topic {self.topic.name} --partition {partition}")


@pytest.fixture(scope="module")
def toolbox() -> Iterator[Toolbox]:
    """One that ends with these checks, since kafka-transactions leaves its clients running."""
    with Toolbox() as started:
        yield started


@pytest.fixture(scope="module", params=["java", "confluent-kafka"])
def client(shared_broker: Broker, request: pytest.FixtureRequest) -> Iterator[Transactor]:
    """One for each transaction protocol."""
    with Transactor(request.param, shared_broker) as started:
        yield started


@pytest.fixture
def opened(client: Transactor, topic: Topic, toolbox: Toolbox) -> Iterator[Open]:
    topic.write([Record(None, "before", (), now_ms())], partition=0)
    producer = client.producer(timeout_ms=TIMEOUT_MS)
    began_ms = now_ms()
    producer.begin()
    producer.send(topic, 0, "a", "b")
    producer.send(topic, 1, "c")
    topic.write([Record(None, "after", (), now_ms())], partition=0)
    yield Open(topic, producer, began_ms, toolbox)
    client.producer(producer.transactional_id)


def test_list_and_describe_follow_a_transaction_to_its_commit(opened: Open) -> None:
    name = opened.producer.transactional_id
    [listed] = opened.listed()
    assert (listed["Coordinator"], listed["TransactionState"]) == ("0", "Ongoing")
    assert opened.listed("--duration-filter", 0) == [listed]
    assert opened.listed("--duration-filter", TIMEOUT_MS) == []
    assert opened.table("list --transactional-id-pattern", f"{name}|absent.*") == [listed]

    row = opened.described()
    assert opened.began_ms <= int(row.pop("CurrentTransactionStartTimeMs")) <= now_ms()
    assert 0 <= int(row.pop("TransactionDurationMs")) <= now_ms() - opened.began_ms
    assert set(row.pop("TopicPartitions").split(",")) == {f"{opened.topic.name}-{n}" for n in "01"}
    assert row == {
        "CoordinatorId": "0",
        "TransactionalId": name,
        "ProducerId": listed["ProducerId"],
        "ProducerEpoch": "0",
        "TransactionState": "Ongoing",
        "TransactionTimeoutMs": str(TIMEOUT_MS),
    }

    opened.producer.commit()
    completed = [listed | {"TransactionState": "CompleteCommit"}]
    wait_until(lambda: opened.listed() == completed, "the commit to be listed", TIMEOUT_S)
    row = opened.described()
    assert (row["TransactionState"], row["TopicPartitions"]) == ("CompleteCommit", "")


def test_describe_producers_gives_the_start_of_an_open_transaction(opened: Open) -> None:
    [row] = opened.producers(0)
    assert opened.began_ms <= int(row.pop("LastTimestamp")) <= now_ms()
    assert row == {
        "ProducerId": opened.described()["ProducerId"],
        "ProducerEpoch": "0",
        "LatestCoordinatorEpoch": "-1",
        "LastSequence": "1",
        "CurrentTransactionStartOffset": str(START),
    }
    assert opened.producers(2) == []


def test_find_hanging_passes_over_a_transaction_that_its_coordinator_knows(opened: Open) -> None:
    # With no allowance every open transaction is a suspect, and the coordinator is asked about it.
    search = "find-hanging --max-transaction-timeout 0"
    assert opened.table(f"{search} --topic {opened.topic.name}") == []
    assert opened.table(f"{search} --topic {opened.topic.name} --broker-id 0") == []


def test_abort_lets_a_read_committed_consumer_move_on(opened: Open) -> None:
    topic = opened.topic
    abort = ["abort", "--topic", topic.name, "--partition", 0, "--start-offset"]
    missed = opened.toolbox.call(topic.broker, "transactions", *abort, START + 1)
    assert missed.status == 1
    assert "Could not find any open transactions" in missed.stderr
    assert visible(topic, COMMITTED) == [["before"], [], []]

    opened.toolbox.output(topic.broker, "transactions", *abort, START)
    assert visible(topic, COMMITTED) == [["before", "after"], [], []]
    starts = [row["CurrentTransactionStartOffset"] for n in (0, 1) for row in opened.producers(n)]
    assert starts == ["None", "0"]


def test_describe_refuses_an_unknown_id(broker: Broker, toolbox: Toolbox) -> None:
    outcome = toolbox.call(broker, "transactions", "describe", "--transactional-id", "absent")
    assert outcome.status == 1
    assert "could not be found" in outcome.stderr
