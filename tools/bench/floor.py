"""Measures a bare durable relay under a paced load, as a reference for a durable broker.

There is no protocol, checksum or segment. A client sends all the requests that are due over
loopback. A server commits them with one direct, synced overwrite, and sends them back. As in
`weirlog load`, a request's latency counts from when it was due, so a stall counts for every request
that waits for it. fio would count it once.
"""

import mmap
import os
import socket
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from bench import loopback
from bench.machine import MIB
from processes import ToolError

FILE_BYTES = 64 * MIB
MESSAGE_MAX_BYTES = 4 * MIB
BLOCK_BYTES = 4096
# Starts each message, and counts itself.
SIZE = struct.Struct("I")
TIMER_SLACK = Path("/proc/self/timerslack_ns")
PERCENTILES = {"p50": 0.5, "p99": 0.99, "p999": 0.999}


def latency_ms(
    directory: Path, request_bytes: int, per_second: int, cpu: int, duration_s: int
) -> dict[str, float]:
    """The percentiles, named as the generator does. The server runs on `cpu`."""
    path = directory / "floor.data"
    descriptor = os.open(path, os.O_CREAT | os.O_WRONLY | os.O_DIRECT | os.O_DSYNC)
    try:
        path.unlink()
        filler = _aligned_buffer()
        for position in range(0, FILE_BYTES, len(filler)):
            os.pwrite(descriptor, filler, position)
        with loopback.served(partial(_relay, descriptor), 1, cpu) as (stream,), _exact_timers():
            taken_s = sorted(_send(stream, request_bytes, per_second, duration_s))
    finally:
        os.close(descriptor)
    return {name: 1000 * taken_s[int(part * len(taken_s))] for name, part in PERCENTILES.items()}


def _aligned_buffer() -> memoryview:
    """On huge pages where there are any, like weirlog's."""
    pages = mmap.mmap(-1, MESSAGE_MAX_BYTES, mmap.MAP_PRIVATE)
    with suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    buffer = memoryview(pages)
    buffer[:] = os.urandom(MESSAGE_MAX_BYTES)
    return buffer


@contextmanager
def _exact_timers() -> Iterator[None]:
    """A sleep would end up to 50 µs late, and the generator's io_uring timers do not."""
    before = TIMER_SLACK.read_text()
    TIMER_SLACK.write_text("1")
    try:
        yield
    finally:
        TIMER_SLACK.write_text(before)


def _relay(descriptor: int, streams: list[socket.socket]) -> None:
    (stream,), buffer, position = streams, _aligned_buffer(), 0
    while stream.recv_into(buffer, SIZE.size, socket.MSG_WAITALL):
        (size,) = SIZE.unpack_from(buffer)
        stream.recv_into(buffer[SIZE.size : size], 0, socket.MSG_WAITALL)
        padded = -(-size // BLOCK_BYTES) * BLOCK_BYTES
        position = position if position + padded <= FILE_BYTES else 0
        position += os.pwrite(descriptor, buffer[:padded], position)
        stream.sendall(buffer[:size])


def _send(
    stream: socket.socket, request_bytes: int, per_second: int, duration_s: int
) -> list[float]:
    """Each request's latency, after a second of warm-up."""
    taken_s: list[float] = []
    buffer, started_s = _aligned_buffer(), time.monotonic()
    while (done := len(taken_s)) < (1 + duration_s) * per_second:
        time.sleep(max(0, started_s + done / per_second - time.monotonic()))
        due = int((time.monotonic() - started_s) * per_second) + 1
        count = min(max(1, due - done), MESSAGE_MAX_BYTES // request_bytes)
        message = buffer[: count * request_bytes]
        SIZE.pack_into(message, 0, len(message))
        stream.sendall(message)
        if stream.recv_into(message, 0, socket.MSG_WAITALL) < len(message):
            raise ToolError("the relay that measures the machine's latency has ended")
        elapsed_s = time.monotonic() - started_s
        taken_s += (elapsed_s - number / per_second for number in range(done, done + count))
    return taken_s[per_second:]
