"""Measures what the disk alone makes of a paced load, as a reference for a durable broker.

There is no network and no protocol: requests fall due on a schedule, and one direct, synced
overwrite commits all that are due. As in `weirlog load`, a request's latency counts from when it
was due, so a stall counts for every request that waits for it. fio would count it once.
"""

import mmap
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.machine import MIB

FILE_BYTES = 64 * MIB
WRITE_MAX_BYTES = 4 * MIB
BLOCK_BYTES = 4096
PERCENTILES = {"p50": 0.5, "p99": 0.99, "p999": 0.999}


def latency_ms(
    directory: Path, request_bytes: int, per_second: int, cpu: int, duration_s: int
) -> dict[str, float]:
    """The percentiles, named as the generator does."""
    path = directory / "floor.data"
    descriptor = os.open(path, os.O_CREAT | os.O_WRONLY | os.O_DIRECT | os.O_DSYNC)
    try:
        # A thread of its own, so that the caller stays on its CPU.
        with ThreadPoolExecutor(1, initializer=os.sched_setaffinity, initargs=(0, {cpu})) as pool:
            work = pool.submit(_commit, descriptor, request_bytes, per_second, duration_s)
            taken_s = sorted(work.result())
    finally:
        os.close(descriptor)
        path.unlink()
    return {name: 1000 * taken_s[int(part * len(taken_s))] for name, part in PERCENTILES.items()}


def _commit(descriptor: int, request_bytes: int, per_second: int, duration_s: int) -> list[float]:
    """Each request's latency, after a second of warm-up."""
    buffer = memoryview(mmap.mmap(-1, WRITE_MAX_BYTES))
    buffer[:] = os.urandom(WRITE_MAX_BYTES)
    for position in range(0, FILE_BYTES, WRITE_MAX_BYTES):
        os.pwrite(descriptor, buffer, position)

    taken_s: list[float] = []
    position, started_s = 0, time.monotonic()
    while (done := len(taken_s)) < (1 + duration_s) * per_second:
        time.sleep(max(0, started_s + done / per_second - time.monotonic()))
        due = int((time.monotonic() - started_s) * per_second) + 1
        count = min(max(1, due - done), WRITE_MAX_BYTES // request_bytes)
        size = -(-count * request_bytes // BLOCK_BYTES) * BLOCK_BYTES
        position = position if position + size <= FILE_BYTES else 0
        position += os.pwrite(descriptor, buffer[:size], position)
        elapsed_s = time.monotonic() - started_s
        taken_s += (elapsed_s - number / per_second for number in range(done, done + count))
    return taken_s[per_second:]
