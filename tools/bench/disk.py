"""Measures with fio how fast the disk makes new data durable."""

import json
import shutil
from pathlib import Path

from bench.machine import DISK_RESERVE_BYTES, GIB, MIB, check_disk_reserve
from brokers import pinned, run

METHOD = "1 MiB direct writes to new blocks, synced every 8 MiB"
# Which is fastest depends on the disk and the file system, so all run and the best is the limit.
# io_uring is not enough alone: with a queue, fio 3.33 syncs several times as often as it is asked.
VARIANTS: dict[str, dict[str, object]] = {
    "preallocated, io_uring at depth 8": {
        "fallocate": "native",
        "ioengine": "io_uring",
        "iodepth": 8,
    },
    "preallocated, libaio at depth 8": {"fallocate": "native", "ioengine": "libaio", "iodepth": 8},
    "preallocated, pwrite": {"fallocate": "native", "ioengine": "psync"},
    "not preallocated, libaio at depth 8": {
        "fallocate": "none",
        "ioengine": "libaio",
        "iodepth": 8,
    },
}


def fio_bytes_per_second(directory: Path, variant: str, cpu: int, duration_s: int) -> float:
    check_disk_reserve(directory)
    file = directory / "fio.data"
    # fio stops at the end of the file, because going round again would overwrite.
    size_bytes = min(16 * GIB, shutil.disk_usage(directory).free - DISK_RESERVE_BYTES)
    options = {
        "name": "limit",
        "filename": file.name,
        "rw": "write",
        "bs": MIB,
        "direct": 1,
        "fdatasync": 8,
        "end_fsync": 1,
        "size": size_bytes // MIB * MIB,
        "runtime": duration_s,
        "output-format": "json",
        **VARIANTS[variant],
    }
    command = pinned(cpu, ["fio", *(f"--{name}={value}" for name, value in options.items())])
    try:
        output = run(command, timeout_s=duration_s + 120, cwd=directory)
    finally:
        file.unlink(missing_ok=True)
    # Notes may come before the JSON.
    return float(json.loads(output[output.index("{") :])["jobs"][0]["write"]["bw_bytes"])
