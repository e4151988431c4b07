"""Measures the disk itself, with fio."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bench.machine import DISK_RESERVE_BYTES, GIB, MIB, check_disk_reserve
from brokers import pinned, run

FILE = "fio.data"
WRITE_METHOD = "1 MiB direct writes to new blocks, synced every 8 MiB"
# Which is fastest depends on the disk and the file system, so all run and the best is the limit.
# io_uring is not enough alone: with a queue, fio 3.33 syncs several times as often as it is asked.
WRITE_VARIANTS: dict[str, dict[str, object]] = {
    "io_uring at depth 8": {"fallocate": "native", "ioengine": "io_uring", "iodepth": 8},
    "libaio at depth 8": {"fallocate": "native", "ioengine": "libaio", "iodepth": 8},
    "pwrite": {"fallocate": "native", "ioengine": "psync"},
    "libaio at depth 8, not preallocated": {
        "fallocate": "none",
        "ioengine": "libaio",
        "iodepth": 8,
    },
}


def write_bytes_per_second(directory: Path, variant: str, cpu: int, duration_s: int) -> float:
    check_disk_reserve(directory)
    # fio stops at the end of the file, because going round again would overwrite.
    size_bytes = min(16 * GIB, shutil.disk_usage(directory).free - DISK_RESERVE_BYTES)
    options = {"rw": "write", "bs": MIB, "size": size_bytes // MIB * MIB, "runtime": duration_s}
    options |= {"fdatasync": 8, "end_fsync": 1, **WRITE_VARIANTS[variant]}
    return float(_fio(directory, cpu, options)["write"]["bw_bytes"])


def journal_bytes_per_second(directory: Path, write_bytes: int, cpu: int, duration_s: int) -> float:
    """O_DSYNC writes over existing blocks, two at a time."""
    options = {"rw": "write", "bs": write_bytes, "size": 64 * MIB, "overwrite": 1, "sync": "dsync"}
    options |= {"time_based": 1, "runtime": duration_s, "ioengine": "libaio", "iodepth": 2}
    return float(_fio(directory, cpu, options)["write"]["bw_bytes"])


def read_bytes_per_second(directory: Path, size_bytes: int, cpu: int) -> float:
    """Direct reads of 1 MiB, eight at a time, of a file that has just been written."""
    options = {"rw": "read", "bs": MIB, "size": size_bytes, "ioengine": "libaio", "iodepth": 8}
    return float(_fio(directory, cpu, options)["read"]["bw_bytes"])


def _fio(directory: Path, cpu: int, options: Mapping[str, object]) -> dict[str, Any]:
    options = {"name": "limit", "filename": FILE, "direct": 1, "output-format": "json", **options}
    command = pinned(cpu, ["fio", *(f"--{name}={value}" for name, value in options.items())])
    try:
        output = run(command, timeout_s=600, cwd=directory)
    finally:
        (directory / FILE).unlink(missing_ok=True)
    # Notes may come before the JSON.
    return dict(json.loads(output[output.index("{") :])["jobs"][0])
