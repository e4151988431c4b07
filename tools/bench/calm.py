"""Takes a measurement again if a virtual machine's host took its CPUs, whatever it showed."""

import time
from collections import Counter
from collections.abc import Callable, Collection
from typing import TypeVar

from bench import machine

ATTEMPTS_MAX = 3
STOLEN_MAX = 0.08

T = TypeVar("T")


class Calm:
    def __init__(self, cpus: Collection[int]) -> None:
        self._cpus = cpus
        # By whose measurement it was.
        self._taken: Counter[str] = Counter()
        self._repeats: Counter[str] = Counter()
        self._disturbed = 0

    def take(self, whose: str, prepare: Callable[[], None], measure: Callable[[], T]) -> T:
        """The first calm attempt, or else the calmest."""
        attempts: list[tuple[float, T]] = []
        while len(attempts) < ATTEMPTS_MAX and all(each > STOLEN_MAX for each, _ in attempts):
            prepare()
            began_s, before_s = time.monotonic(), machine.core_times(self._cpus).stolen_s
            result = measure()
            stolen_s = machine.core_times(self._cpus).stolen_s - before_s
            attempts.append((stolen_s / (time.monotonic() - began_s), result))
        stolen, result = min(attempts, key=lambda attempt: attempt[0])
        self._taken[whose] += 1
        self._repeats[whose] += len(attempts) - 1
        self._disturbed += stolen > STOLEN_MAX
        return result

    def notes(self) -> list[str]:
        if not self._repeats.total():
            return []
        each = (f"{name}: {self._repeats[name]} for {count}" for name, count in self._taken.items())
        return [
            f"Where the host took over {STOLEN_MAX:.0%} of the CPUs, a lone broker's throughput or "
            f"latency, or a limit, was measured up to {ATTEMPTS_MAX} times. Repeats for so many "
            f"measurements: {'; '.join(each)}. {self._disturbed} stayed above that share."
        ]
