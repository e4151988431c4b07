"""Clients read a compacted topic to its end, and Kafka's dump-log reads what compaction wrote."""

from dataclasses import dataclass, replace

import pytest

from brokers import Broker
from clients import kafka_tool, kcat
from dump_log import dump_log
from processes import run, wait_until
from records import CODECS, HEADERS, Log, Record, now_ms, sample
from segments import log_files, stored_batches
from topics import TIMEOUT_S, Topic, Writer, create_topic

SEGMENT_BYTES = 1_048_576
SHARED_KEYS = 50


@dataclass(frozen=True)
class Compacted:
    topic: Topic
    survivors: Log

    def lines(self) -> list[str]:
        return [f"{at} {record.key} {record.value or 'NULL'}" for at, record in self.survivors]


def mostly_overwritten(count: int) -> list[Record]:
    """Every seventh record keeps a key of its own, so batches lose some records and not all."""
    return [
        record if n % 7 == 3 else replace(record, key=f"shared-{n % SHARED_KEYS}")
        for n, record in enumerate(sample(count))
    ]


@pytest.fixture(scope="module")
def compacted(shared_broker: Broker) -> Compacted:
    config = {
        "cleanup.policy": "compact",
        "segment.bytes": str(SEGMENT_BYTES),
        "min.cleanable.dirty.ratio": "0",
    }
    topic = create_topic(shared_broker, partitions=1, config=config)
    written: Log = []

    def write(records: list[Record], codec: str = "none") -> None:
        settings = {"compression.type": codec, "batch.num.messages": 40, "enable.idempotence": True}
        writer = Writer(topic, settings)
        writer.send(records, 0)
        writer.flush()
        written.extend(writer.acknowledged[0])

    records = mostly_overwritten(9000)
    # Nothing of this producer's survives, and its batch leaves a gap at the start of the log.
    write([replace(records[0], key="shared-1")] * 3)
    for n, codec in enumerate(CODECS):
        write(records[200 * n : 200 * (n + 1)], codec)
    write(records[200 * len(CODECS) :])
    write([Record(f"shared-{n}", None, HEADERS, now_ms()) for n in range(0, SHARED_KEYS, 5)])
    # The second cannot share a segment with the first, so all before it may be compacted.
    large = "x" * (SEGMENT_BYTES * 2 // 3)
    for key in ("last-but-one", "last"):
        write([Record(key, large, HEADERS, now_ms())])

    survivors = sorted({record.key: (at, record) for at, record in written}.values())
    assert len(survivors) < len(written) / 5

    def stored() -> int | None:
        try:
            return sum(batch.records for batch in stored_batches(topic))
        except FileNotFoundError:
            # The cleaner has just replaced it.
            return None

    wait_until(lambda: stored() == len(survivors), f"{topic.name} to be compacted", TIMEOUT_S, 0.2)
    return Compacted(topic, survivors)


def test_confluent_kafka_reads_the_last_record_of_each_key(compacted: Compacted) -> None:
    assert compacted.topic.read(0, 0, len(compacted.survivors)) == compacted.survivors


def test_kcat_reads_a_compacted_topic_to_its_end(compacted: Compacted) -> None:
    command = kcat(compacted.topic, "-C", "-e", "-Z", "-f", "%o %k %s\n", "-X", "check.crcs=true")
    assert run(command).splitlines() == compacted.lines()


def test_java_consumer_reads_a_compacted_topic_to_its_end(compacted: Compacted) -> None:
    command = kafka_tool("console-consumer", compacted.topic, "--from-beginning")
    command += ["--max-messages", str(len(compacted.survivors)), "--timeout-ms", "60000"]
    for setting in ("print.offset=true", "print.key=true", "null.literal=NULL"):
        command += ["--formatter-property", setting]
    lines = [line.removeprefix("Offset:").replace("\t", " ") for line in run(command).splitlines()]
    assert lines == compacted.lines()


def test_reading_from_a_gap_starts_at_the_next_survivor(compacted: Compacted) -> None:
    # The middle of each segment, and its end, from where a fetch must go on to the next.
    bases = [int(log.stem) for log in log_files(compacted.topic.folder(0))]
    for asked in {1, 1000, 4321, *(base - 1 for base in bases[1:])}:
        wanted = next(entry for entry in compacted.survivors if entry[0] >= asked)
        assert compacted.topic.read(0, asked, 1) == [wanted]


def test_dump_log_reads_compacted_segments(compacted: Compacted) -> None:
    *sealed, _ = log_files(compacted.topic.folder(0))
    indexes = [log.with_suffix(suffix) for log in sealed for suffix in (".index", ".timeindex")]
    dump = dump_log(sealed + indexes, "--deep-iteration", compacted=True)
    assert dump.complaints == []
    assert dump.record_offsets() == [at for at, _ in compacted.survivors[:-1]]
    for codec in CODECS:
        assert dump.count(f"compresscodec: {codec} ") > 0
    assert dump_log(indexes, "--index-sanity-check").complaints == []
