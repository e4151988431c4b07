"""Reads batch headers straight from a partition's files, sharing no code with any broker."""

import struct
from dataclasses import dataclass
from pathlib import Path

from processes import wait_until
from topics import Topic

# weirlog acknowledges small writes from its journal, and moves them to the segment soon after.
SEGMENT_DELAY_MAX_S = 5

# Of a batch's 61-byte header: its length, magic, attributes and record count.
_HEADER = struct.Struct(">8xi4xb4xh34xi")
_BYTES_BEFORE_LENGTH_COUNTS = 12
_CODEC_NAMES = ("none", "gzip", "snappy", "lz4", "zstd")


@dataclass(frozen=True)
class Batch:
    codec: str
    records: int


def log_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.log"))


def batches(log_file: Path) -> list[Batch]:
    """The whole batches in a file, up to the padding that an open segment may end with."""
    data = log_file.read_bytes()
    found = []
    position = 0
    while position + _HEADER.size <= len(data):
        length, magic, attributes, records = _HEADER.unpack_from(data, position)
        position += _BYTES_BEFORE_LENGTH_COUNTS + length
        if magic != 2 or length <= 0 or position > len(data):
            break
        found.append(Batch(_CODEC_NAMES[attributes & 7], records))
    return found


def stored_batches(topic: Topic) -> list[Batch]:
    return [
        batch
        for partition in range(topic.partitions)
        for log_file in log_files(topic.folder(partition))
        for batch in batches(log_file)
    ]


def wait_for_stored(topic: Topic, records: int) -> list[Batch]:
    """The topic's batches, once its files hold at least this many records."""
    wait_until(
        lambda: sum(batch.records for batch in stored_batches(topic)) >= records,
        f"{records} records to reach the .log files of {topic.name}",
        SEGMENT_DELAY_MAX_S,
    )
    return stored_batches(topic)
