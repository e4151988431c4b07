"""Fills and empties the page cache.

Kafka fills it. On a virtual machine the first touch of a free page can cost far more than
reclaiming a cached one, so spare memory would slow Kafka's writes and flatter weirlog.

weirlog leaves it empty. A full cache makes a virtio balloon report the pages that the kernel
reclaims, and the host may serve no disk request meanwhile.
"""

import os
import time
from pathlib import Path

from bench import machine

# Longer than the kernel waits before it reports freed pages.
QUIET_S = 2.5
QUIET_WAIT_MAX_S = 60
# The share of memory that a fill leaves free, and the most that still counts as full.
FILLED_FREE = 1 / 40
FULL_FREE_MAX = 1 / 8


class PageCache:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        # Reading a hole fills the cache without using the disk.
        self._file = directory / "sparse"
        self._size = 2 * machine.memory_bytes("MemTotal")
        self._position = 0
        with self._file.open("wb") as file:
            file.truncate(self._size)

    def fill(self) -> None:
        buffer = bytearray(16 * machine.MIB)
        with self._file.open("rb", buffering=0) as file:
            # Memory stays free under a cgroup's limit, or a host that trims the cache.
            for _ in range(machine.memory_bytes("MemTotal") // len(buffer)):
                if _free_share() < FILLED_FREE:
                    break
                os.preadv(file.fileno(), [buffer], self._position)
                self._position = (self._position + len(buffer)) % self._size

    def is_full(self) -> bool:
        return _free_share() <= FULL_FREE_MAX

    def empty(self) -> None:
        """Drops the comparison's own files, and waits until the host has taken their pages."""
        machine.drop_from_cache(self._directory.rglob("*"))
        deadline_s, before = time.monotonic() + QUIET_WAIT_MAX_S, 0
        while (reports := machine.free_page_reports()) != before and time.monotonic() < deadline_s:
            before = reports
            time.sleep(QUIET_S)


def _free_share() -> float:
    return machine.memory_bytes("MemFree") / machine.memory_bytes("MemTotal")
