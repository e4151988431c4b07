"""After a clean stop, Kafka's dump-log reads markers, .txnindex files and __transaction_state."""

import json
import re
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import pytest

from brokers import KAFKA
from conftest import Brokers
from dump_log import dump_log
from isolation import wait_until_decided
from processes import run
from segments import log_files
from topics import Topic, create_topic
from transactors import Transactor

# The first is on the second transaction protocol, which takes a new epoch for every transaction.
NEW, OLD = "java", "confluent-kafka"
TIMEOUT_MS = 77_000


@dataclass(frozen=True)
class Stopped:
    topic: Topic
    # By transactional id, which is the name of the client.
    producer_ids: dict[str, int]


@pytest.fixture(scope="module")
def stopped(brokers: Brokers) -> Stopped:
    """The comments give the offsets in the topic's one partition."""
    with (
        brokers.new({"transaction.state.log.num.partitions": 1}) as broker,
        Transactor(NEW, broker) as new_client,
        Transactor(OLD, broker) as old_client,
    ):
        topic = create_topic(broker, 1)
        new, old = new_client.producer(NEW, TIMEOUT_MS), old_client.producer(OLD, TIMEOUT_MS)
        new.begin()
        new.send(topic, 0, "a", "b")  # 0, 1
        new.commit()  # 2
        wait_until_decided(topic)
        old.begin()
        old.send(topic, 0, "c")  # 3
        new.begin()
        new.send(topic, 0, "d", "e")  # 4, 5
        new.abort()  # 6
        # Its next transaction cannot start until the last has its marker.
        new.begin()
        new.send(topic, 0, "f")  # 7
        old.abort()  # 8
        old.begin()
        old.send(topic, 0, "g")  # 9
        old.commit()  # 10
        old.begin()
        old.send(topic, 0, "h")  # 11
        listed = run([KAFKA, "transactions", "--bootstrap-server", broker.address, "list"])
        broker.stop()
    _heading, *rows = map(str.split, listed.splitlines())
    return Stopped(topic, {words[0]: int(words[2]) for words in rows})


def fields(line: str) -> dict[str, str]:
    return dict(re.findall(r"(\w+): (\S+)", line))


def test_log_holds_commit_and_abort_markers(stopped: Stopped) -> None:
    dump = dump_log(log_files(stopped.topic.folder(0)), "--deep-iteration")
    assert dump.complaints == []
    assert dump.record_offsets() == list(range(12))
    batches = [fields(line) for line in dump.lines if line.startswith("baseOffset: ")]
    records = [fields(line) for line in dump.lines if line.startswith("| offset: ")]
    assert {batch["isTransactional"] for batch in batches} == {"true"}
    markers = [
        (int(it["offset"]), it["endTxnMarker"], int(of["producerId"]), int(of["producerEpoch"]))
        for of, it in zip(batches, records, strict=True)
        if of["isControl"] == "true"
    ]
    new, old = stopped.producer_ids[NEW], stopped.producer_ids[OLD]
    assert markers == [
        (2, "COMMIT", new, 1),
        (6, "ABORT", new, 2),
        (8, "ABORT", old, 0),
        (10, "COMMIT", old, 0),
    ]


def test_txnindex_lists_the_aborted_transactions(stopped: Stopped) -> None:
    dump = dump_log(sorted(stopped.topic.folder(0).glob("*.txnindex")))
    assert dump.complaints == []
    names = ("producerId", "firstOffset", "lastOffset", "lastStableOffset")
    entries = [fields(line) for line in dump.lines if line.startswith("version: ")]
    assert [tuple(int(entry[name]) for name in names) for entry in entries] == [
        (stopped.producer_ids[NEW], 4, 6, 3),
        (stopped.producer_ids[OLD], 3, 8, 7),
    ]


def test_transaction_log_decoder_reads_every_change_of_state(stopped: Stopped) -> None:
    state = Topic(stopped.topic.broker, "__transaction_state", 1)
    dump = dump_log(log_files(state.folder(0)), "--transaction-log-decoder")
    assert dump.complaints == []
    changes: dict[str, list[dict[str, Any]]] = {NEW: [], OLD: []}
    for line in dump.lines:
        if line.startswith("| offset: "):
            found = re.search(r" key: (\{.*\}) payload: (\{.*\})$", line)
            assert found, f"not decoded: {line}"
            key, value = (json.loads(text)["data"] for text in found.groups())
            changes[key["transactionalId"]].append(value)

    commit, abort = (["Ongoing", f"Prepare{end}", f"Complete{end}"] for end in ("Commit", "Abort"))
    wanted = {
        NEW: ["Empty", *commit, *abort, "Ongoing"],
        OLD: ["Empty", *abort, *commit, "Ongoing"],
    }
    for name, values in changes.items():
        states = groupby(value["transactionStatus"] for value in values)
        assert [state for state, _ in states] == wanted[name]
        assert {v["producerId"] for v in values} == {stopped.producer_ids[name]}
        assert {v["transactionTimeoutMs"] for v in values} == {TIMEOUT_MS}
        partitions = [{"topic": stopped.topic.name, "partitionIds": [0]}]
        assert values[-1]["transactionPartitions"] == partitions
    assert [changes[name][-1]["producerEpoch"] for name in (NEW, OLD)] == [2, 0]
