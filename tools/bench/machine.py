"""Reads the state of the machine and its processes, and evens it out between measurements."""

import os
import platform
import re
import resource
import shutil
import signal
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from processes import ToolError, run, wait_until

MIB = 1 << 20
GIB = 1 << 30
DISK_RESERVE_BYTES = 5 * GIB


def _bytes_of(file: str, field: str) -> int:
    found = re.search(rf"^{field}:\s+(\d+) kB", Path(file).read_text(), re.MULTILINE)
    if found is None:
        raise ToolError(f"{file} has no {field}")
    return int(found[1]) * 1024


def memory_bytes(field: str) -> int:
    return _bytes_of("/proc/meminfo", field)


def resident_bytes(pid: int, *, peak: bool = False) -> int:
    return _bytes_of(f"/proc/{pid}/status", "VmHWM" if peak else "VmRSS")


def _stat(pid: int) -> list[str]:
    """The fields after the name."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def cpu_seconds(pid: int) -> float:
    """User and system time of all of a process's threads, io_uring's workers among them."""
    return sum(map(int, _stat(pid)[11:13])) / os.sysconf("SC_CLK_TCK")


# Kernel workers come and go, and the time of one that has gone must stay in the total.
_kernel_threads_s: dict[str, float] = {}


def kernel_threads_cpu_seconds() -> float:
    """Write-back, reclaim, I/O completion and the rest. A container sees none of them."""
    with suppress(OSError):
        if Path("/proc/2/comm").read_text() == "kthreadd\n":
            for pid in Path("/proc/2/task/2/children").read_text().split():
                with suppress(OSError):
                    _kernel_threads_s[pid] = cpu_seconds(int(pid))
    return sum(_kernel_threads_s.values())


class CoreTimes(NamedTuple):
    idle_s: float
    # The CPU had work, and a virtual machine's host ran something else.
    stolen_s: float


def core_times(cpus: Collection[int]) -> CoreTimes:
    """The mean over these CPUs."""
    names = {f"cpu{cpu}" for cpu in cpus}
    lines = (line.split() for line in Path("/proc/stat").read_text().splitlines())
    ticks = [(int(line[4]) + int(line[5]), int(line[8])) for line in lines if line[0] in names]
    return CoreTimes(*(mean(each) / os.sysconf("SC_CLK_TCK") for each in zip(*ticks, strict=True)))


def free_page_reports() -> int:
    """How often a virtio balloon has handed free pages to the host. Zero where there is none."""
    lines = (line.split() for line in Path("/proc/interrupts").read_text().splitlines())
    queues = (line for line in lines if line[-1].endswith("-reporting_vq"))
    return sum(int(count) for line in queues for count in takewhile(str.isdigit, line[1:]))


def written_bytes(pid: int) -> int:
    """What a process has sent to the disk, or left in the page cache to be sent."""
    return int(Path(f"/proc/{pid}/io").read_text().split("write_bytes:")[1].split()[0])


def raise_open_file_limit() -> None:
    """For this process, and those that it starts."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))


def yield_to_all() -> None:
    """Makes this thread, and what it starts, run only while its CPU has nothing else to do."""
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


def pin(pid: int, cpus: Iterable[int]) -> None:
    """Moves every thread. Passes repeat because a thread may start another meanwhile."""
    wanted = set(cpus)
    moved: set[int] = set()
    while threads := {int(task.name) for task in Path(f"/proc/{pid}/task").iterdir()} - moved:
        for thread in threads:
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread, wanted)
        moved |= threads


@contextmanager
def frozen(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextmanager
def thawed(pids: Iterable[int]) -> Iterator[None]:
    """Lets processes run during the block, and keeps them off the CPU and the disk after it."""
    with ExitStack() as afterwards:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)
            afterwards.callback(os.kill, pid, signal.SIGSTOP)
        yield


def drop_from_cache(paths: Iterable[Path]) -> None:
    """They must have been synced."""
    for path in filter(Path.is_file, paths):
        with suppress(FileNotFoundError), path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def check_disk_reserve(directory: Path) -> None:
    if shutil.disk_usage(directory).free < DISK_RESERVE_BYTES:
        raise ToolError(
            f"under {DISK_RESERVE_BYTES // GIB} GiB is free in {directory}: "
            "make room, shorten --duration or choose another --dir"
        )


def settle() -> None:
    """Waits until the disk has finished with the last measurement's writes and deletions."""

    def is_quiet() -> bool:
        os.sync()
        return memory_bytes("Dirty") + memory_bytes("Writeback") < 16 * MIB

    wait_until(is_quiet, "write-back to settle (is something else writing?)", 120, 0.5)


def file_system(directory: Path) -> str:
    return run(["findmnt", "--noheadings", "--output=FSTYPE", "--target", directory]).split()[-1]


def describe(directory: Path) -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} CPUs, "
        f"{memory_bytes('MemTotal') / GIB:.0f} GiB, Linux {platform.release()}, "
        f"{file_system(directory)}"
    )


def check_is_on_disk(scratch: Path) -> None:
    if file_system(scratch) == "tmpfs":
        raise ToolError(f"{scratch.parent} is in memory: choose a --dir on a disk")
