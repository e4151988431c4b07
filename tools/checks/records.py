"""The records that the checks send, in a form that every client can carry."""

import time
from dataclasses import dataclass

CODECS = ("gzip", "snappy", "lz4", "zstd")
# The same on every record, because kcat takes headers once, on its command line.
HEADERS = (("origin", "interop"), ("city", "Zurich"))


@dataclass(frozen=True)
class Record:
    key: str | None
    value: str | None
    headers: tuple[tuple[str, str | None], ...] = ()
    timestamp_ms: int = 0


# Records with their offsets, in the order in which they were read.
Log = list[tuple[int, Record]]


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def sample(count: int) -> list[Record]:
    """Distinct records, 10 ms apart, starting an hour ago.

    Each value compresses well by itself: some clients send a batch plain if it would not shrink.
    """
    start_ms = now_ms() - 3_600_000
    return [
        Record(f"key-{n}", f"{n:07} " + "over the weir " * 20 + "end", HEADERS, start_ms + 10 * n)
        for n in range(count)
    ]
