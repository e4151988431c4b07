"""Kafka's requests as bytes, in early versions, for clients that misbehave."""

import struct
from collections.abc import Iterable

from kafka.record.util import calc_crc32c, encode_varint

from brokers import frame

GZIP, ZSTD = 1, 4
# The shortest that a broker allows a member by default.
SESSION_S = 6
NO_TAGS = b"\0"


def _text(text: str) -> bytes:
    return len(text).to_bytes(2) + text.encode()


def _blob(data: bytes) -> bytes:
    return len(data).to_bytes(4) + data


def _list(items: Iterable[bytes]) -> bytes:
    listed = list(items)
    return len(listed).to_bytes(4) + b"".join(listed)


def _compact_size(size: int) -> bytes:
    out, rest = bytearray(), size + 1
    while rest >= 0x80:
        out.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*out, rest])


def _varint(value: int) -> bytes:
    out = bytearray()
    encode_varint(value, out.append)
    return bytes(out)


def record(value: bytes) -> bytes:
    fields = b"\0\0\0" + _varint(-1) + _varint(len(value)) + value + b"\0"
    return _varint(len(fields)) + fields


def batch(body: bytes, codec: int = 0, producer: int = -1) -> bytes:
    """Of one record without a timestamp. A producer's is its first."""
    first = min(producer, 0)
    checked = struct.pack(">hiqqqhii", codec, 0, -1, -1, producer, first, first, 1) + body
    return struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, calc_crc32c(checked)) + checked


def zstd_zeroes(size_bytes: int) -> bytes:
    """A frame that asks for a window of 128 MiB, and has a run of zeroes in each block."""
    block_bytes, is_run, is_last = 128 << 10, 2, 1
    block, last = ((block_bytes << 3 | is_run | end).to_bytes(3, "little") for end in (0, is_last))
    blocks = [block] * (size_bytes // block_bytes - 1) + [last]
    return bytes.fromhex("28b52ffd0088") + b"".join(each + b"\0" for each in blocks)


def produce(topic: str, batches: Iterable[bytes], acks: int = -1) -> bytes:
    """A batch for each partition in turn."""
    partitions = _list(number.to_bytes(4) + _blob(each) for number, each in enumerate(batches))
    return frame(0, 7, struct.pack(">hhi", -1, acks, 30_000), _list([_text(topic) + partitions]))


def fetch(topic: str, partitions: int, max_bytes: int) -> bytes:
    """From each partition's start."""
    asked = _list(struct.pack(">iqi", number, 0, max_bytes) for number in range(partitions))
    limits = struct.pack(">iiiib", -1, 500, 1, max_bytes, 0)
    return frame(1, 4, limits, _list([_text(topic) + asked]))


def metadata(topics: Iterable[str]) -> bytes:
    return frame(3, 4, _list(map(_text, topics)), b"\0")


def metadata_of_all() -> bytes:
    return frame(3, 4, (-1).to_bytes(4, signed=True), b"\0")


def commit_offsets(group: str, topic: str, partitions: int, note: str) -> bytes:
    offsets = _list(struct.pack(">iq", number, 0) + _text(note) for number in range(partitions))
    outsider = struct.pack(">ihq", -1, 0, -1)
    return frame(8, 2, _text(group), outsider, _list([_text(topic) + offsets]))


def fetch_all_offsets(groups: list[str]) -> bytes:
    asked = (_compact_size(len(name)) + name.encode() + b"\0" + NO_TAGS for name in groups)
    return frame(9, 8, NO_TAGS, _compact_size(len(groups)), *asked, b"\0", NO_TAGS)


def list_groups() -> bytes:
    return frame(16, 0)


def list_transactions() -> bytes:
    return frame(66, 0, NO_TAGS, 2 * _compact_size(0), NO_TAGS)


def join_group(group: str, subscription: bytes) -> bytes:
    timeouts = 2 * (1000 * SESSION_S).to_bytes(4)
    protocols = _list([_text("range") + _blob(subscription)])
    return frame(11, 2, _text(group), timeouts, _text(""), _text("flood"), protocols)


def api_versions() -> bytes:
    return frame(18, 0)


def create_topic(name: str, partitions: int) -> bytes:
    topic = _text(name) + struct.pack(">ihii", partitions, 1, 0, 0)
    return frame(19, 2, _list([topic]), struct.pack(">ib", 30_000, 0))


def init_producer_id(transactional_id: str) -> bytes:
    return frame(22, 0, _text(transactional_id), (60_000).to_bytes(4))
