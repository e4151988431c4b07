"""Measures the disk itself, with fio."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bench.machine import DISK_RESERVE_BYTES, GIB, MIB, check_disk_reserve
from processes import pinned, run

JOB = "fio-limit"
WRITE_METHOD = "1 MiB direct writes to new blocks, synced every 8 MiB"
# Puts fio's buffers on huge pages, as weirlog's are. Small ones that lie scattered can cost a third
# of the rate. It takes glibc 2.35.
HUGE_PAGES = ["env", "GLIBC_TUNABLES=glibc.malloc.hugetlb=1"]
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
    options = {"rw": "write", "bs": MIB, "size": _room_bytes(directory, 1), "runtime": duration_s}
    options |= {"fdatasync": 8, "end_fsync": 1, **WRITE_VARIANTS[variant]}
    return float(_fio(directory, cpu, options)["write"]["bw_bytes"])


def spread_bytes_per_second(
    directory: Path, files: int, write_bytes: int, cpu: int, duration_s: int
) -> float:
    """Direct writes to the new blocks of several files at once, with a sync after each."""
    options = {"rw": "write", "bs": write_bytes, "size": _room_bytes(directory, files)}
    options |= {"runtime": duration_s, "fdatasync": 1, "ioengine": "psync", "fallocate": "native"}
    options |= {"numjobs": files, "thread": 1, "group_reporting": 1}
    return float(_fio(directory, cpu, options)["write"]["bw_bytes"])


def _room_bytes(directory: Path, files: int) -> int:
    """For each. fio stops at the end of a file, because going round again would overwrite."""
    check_disk_reserve(directory)
    size_bytes = min(16 * GIB, shutil.disk_usage(directory).free - DISK_RESERVE_BYTES)
    return size_bytes // files // MIB * MIB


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
    options = {"name": JOB, "direct": 1, "output-format": "json", **options}
    flags = (f"--{name}={value}" for name, value in options.items())
    command = pinned(cpu, [*HUGE_PAGES, "fio", *flags])
    try:
        output = run(command, timeout_s=600, cwd=directory)
    finally:
        for file in directory.glob(f"{JOB}.*"):
            file.unlink()
    # Notes may come before the JSON.
    return dict(json.loads(output[output.index("{") :])["jobs"][0])
