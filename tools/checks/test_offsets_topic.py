"""Kafka's decoder reads __consumer_offsets, and finds a group where Kafka would put it."""

import json
import re
from collections.abc import Iterator
from typing import Any

from confluent_kafka import Consumer, TopicPartition

from dump_log import dump_log
from processes import wait_until
from records import sample
from segments import SEGMENT_DELAY_MAX_S, batches, log_files
from toolbox import Toolbox
from topics import Topic, take

GROUP = "decoded"
OFFSETS_PARTITIONS = 50


def partition_of(group: str) -> int:
    """Java's String.hashCode, without its sign, modulo the partition count."""
    code = 0
    for character in group:
        code = (31 * code + ord(character)) % 2**32
    return abs(code - 2**32 if code >= 2**31 else code) % OFFSETS_PARTITIONS


def decoded(lines: list[str]) -> Iterator[tuple[dict[str, Any], dict[str, Any] | None]]:
    """The key and value of each record that is about GROUP."""
    for line in lines:
        if line.startswith("| offset: "):
            found = re.search(r" key: (\{.*\}) payload: (\{.*\}|<DELETE>)$", line)
            assert found, f"not decoded: {line}"
            key = json.loads(found[1])["data"]
            if key["group"] == GROUP:
                yield key, None if found[2] == "<DELETE>" else json.loads(found[2])["data"]


def test_offsets_decoder_reads_a_groups_whole_life(topic: Topic, toolbox: Toolbox) -> None:
    broker = topic.broker
    topic.write(sample(7), partition=1)
    consumer = Consumer(
        {
            "bootstrap.servers": broker.address,
            "group.id": GROUP,
            "client.id": "reader",
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
        }
    )
    try:
        consumer.subscribe([topic.name])
        take(consumer, 7)
        consumer.commit(offsets=[TopicPartition(topic.name, 1, 7, "a note")], asynchronous=False)
    finally:
        consumer.close()
    said = toolbox.output(broker, "consumer-groups", "--delete", "--group", GROUP)
    assert "was successful" in said

    offsets = Topic(broker, "__consumer_offsets", OFFSETS_PARTITIONS)
    partition = partition_of(GROUP)
    end = offsets.end_offsets()[partition]
    [log] = log_files(offsets.folder(partition))
    wait_until(
        lambda: sum(batch.records for batch in batches(log)) >= end,
        f"{end} records to reach {log}",
        SEGMENT_DELAY_MAX_S,
    )
    dump = dump_log([log], "--offsets-decoder")
    assert dump.complaints_besides_padding() == []
    records = list(decoded(dump.lines))

    offset_key = {"group": GROUP, "topic": topic.name, "partition": 1}
    commit, tombstone = (value for key, value in records if key == offset_key)
    assert commit is not None
    # confluent-kafka sends the C string's terminator too.
    assert (commit["offset"], commit["metadata"].rstrip("\0"), tombstone) == (7, "a note", None)

    *_, stable, empty, tombstone = (value for key, value in records if key == {"group": GROUP})
    assert stable is not None
    assert empty is not None
    assert (stable["protocolType"], stable["protocol"]) == ("consumer", "range")
    [member] = stable["members"]
    assert (member["clientId"], member["memberId"]) == ("reader", stable["leader"])
    assert member["subscription"]["topics"] == [topic.name]
    assert member["assignment"]["assignedPartitions"] == [
        {"topic": topic.name, "partitions": [0, 1, 2]}
    ]
    assert (empty["members"], empty["generation"]) == ([], stable["generation"] + 1)
    assert tombstone is None
