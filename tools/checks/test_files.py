"""Kafka's dump-log tool, and grep, can read the broker's files."""

import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

from brokers import Broker
from conftest import Brokers
from dump_log import dump_log
from processes import wait_until
from records import CODECS, Record, now_ms, sample
from segments import SEGMENT_DELAY_MAX_S, log_files, wait_for_stored
from topics import Topic, create_topic

FILLED, EMPTY = 1, 0
RECORDS = 10_000
SEGMENT_BYTES = 1_048_576


def filled_topic(broker: Broker) -> Topic:
    """One partition stays empty. The other gets several segments, with batches of every codec."""
    topic = create_topic(broker, partitions=2, config={"segment.bytes": str(SEGMENT_BYTES)})
    records = sample(RECORDS)
    settings = {"batch.num.messages": 40, "enable.idempotence": True}
    for n, codec in enumerate(CODECS):
        topic.write(records[100 * n : 100 * (n + 1)], FILLED, {"compression.type": codec})
    topic.write(records[100 * len(CODECS) :], FILLED, settings)
    wait_for_stored(topic, RECORDS)
    return topic


@pytest.fixture(scope="module")
def stopped(brokers: Brokers) -> Topic:
    """A filled topic whose broker has stopped cleanly."""
    with brokers.new() as broker:
        topic = filled_topic(broker)
        broker.stop()
    return topic


def indexes_of(logs: list[Path]) -> list[Path]:
    return [log.with_suffix(suffix) for log in logs for suffix in (".index", ".timeindex")]


def assert_dumps_cleanly(logs: list[Path], records: int) -> None:
    indexes = indexes_of(logs)
    dump = dump_log(logs + indexes, "--deep-iteration")
    assert dump.complaints == []
    assert dump.record_offsets() == list(range(records))
    # An index with no entries gives the tool nothing to object to.
    assert dump.count(r"^offset: \d+ position: [1-9]") > len(logs)
    assert dump.count(r"^timestamp: [1-9]") > len(logs)

    sanity = dump_log(indexes, "--index-sanity-check")
    assert sanity.complaints == []
    assert sanity.count("passed sanity check|is empty") == len(indexes)


def test_dump_log_reads_sealed_segments_of_a_running_broker(broker: Broker) -> None:
    *sealed, active = log_files(filled_topic(broker).folder(FILLED))
    assert len(sealed) >= 2
    assert_dumps_cleanly(sealed, records=int(active.stem))
    assert max(log.stat().st_size for log in sealed) <= SEGMENT_BYTES


def test_dump_log_reads_every_segment_after_a_clean_stop(stopped: Topic) -> None:
    assert_dumps_cleanly(log_files(stopped.folder(FILLED)), RECORDS)


def test_dump_log_reads_an_empty_partition(stopped: Topic) -> None:
    logs = log_files(stopped.folder(EMPTY))
    assert [(log.name, log.stat().st_size) for log in logs] == [(f"{0:020}.log", 0)]
    dump = dump_log(logs + indexes_of(logs), "--deep-iteration")
    assert dump.complaints == []
    assert dump.count("^Dumping ") == 3
    assert dump_log(indexes_of(logs), "--index-sanity-check").complaints == []


def test_dump_log_reads_a_live_segment(topic: Topic) -> None:
    topic.write(sample(100), FILLED)
    wait_for_stored(topic, 100)
    dump = dump_log(log_files(topic.folder(FILLED)), "--deep-iteration")
    assert dump.record_offsets() == list(range(100))
    assert dump.complaints_besides_padding() == []


def test_grep_finds_a_message_in_the_log(topic: Topic) -> None:
    message = "Hello from the weir"
    topic.write([Record(None, message, (), now_ms())], FILLED)
    grep = ["grep", "-q", message, str(topic.folder(FILLED) / f"{0:020}.log")]
    wait_until(lambda: subprocess.run(grep).returncode == 0, " ".join(grep), SEGMENT_DELAY_MAX_S)


def flip(position: int) -> Callable[[bytes], bytes]:
    return lambda data: data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


@pytest.mark.parametrize(
    ("suffix", "damage", "option", "complaint"),
    [
        pytest.param(".log", flip(17), "--deep-iteration", "isvalid: false", id="checksum"),
        pytest.param(".log", lambda d: d[:-9], "--deep-iteration", "invalid bytes", id="torn"),
        pytest.param(".index", flip(3), "--deep-iteration", "Mismatches in", id="index"),
        pytest.param(".timeindex", flip(7), "--deep-iteration", "mismatch", id="timeindex"),
        pytest.param(".index", lambda d: d + b"\0", "--index-sanity-check", "corrupt", id="sanity"),
    ],
)
def test_damage_to_a_copy_is_noticed(
    stopped: Topic,
    tmp_path: Path,
    suffix: str,
    damage: Callable[[bytes], bytes],
    option: str,
    complaint: str,
) -> None:
    """Proves that the checks above can fail."""
    copy = shutil.copytree(stopped.folder(FILLED), tmp_path / "copy-0")
    victim = log_files(copy)[1].with_suffix(suffix)
    victim.write_bytes(damage(victim.read_bytes()))
    assert complaint in "\n".join(dump_log([victim], option).complaints)
