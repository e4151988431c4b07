"""Takes a measurement again if a virtual machine's host took the CPUs, whatever it showed."""

import time
from collections import Counter
from collections.abc import Callable, Collection
from typing import TypeVar

from bench import machine
from commands import say

STOLEN_MAX = 0.08
ATTEMPTS_MAX = 3

T = TypeVar("T")


class Calm:
    def __init__(self, cpus: Collection[int]) -> None:
        self._cpus = cpus
        # By whose measurement it was.
        self._taken: Counter[str] = Counter()
        self._repeats: Counter[str] = Counter()
        self._disturbed: Counter[str] = Counter()

    def take(self, whose: str, prepare: Callable[[], None], measure: Callable[[], T]) -> T:
        """The first calm attempt, or else the calmest."""
        attempts: list[tuple[float, T]] = []
        while len(attempts) < ATTEMPTS_MAX and all(share > STOLEN_MAX for share, _ in attempts):
            prepare()
            attempts.append(self._attempt(measure))
            if (share := attempts[-1][0]) > STOLEN_MAX:
                say(f"  {whose}: the host took {share:.0%} of the CPUs")
        least, result = min(attempts, key=lambda attempt: attempt[0])
        self._taken[whose] += 1
        self._repeats[whose] += len(attempts) - 1
        self._disturbed[whose] += least > STOLEN_MAX
        return result

    def _attempt(self, measure: Callable[[], T]) -> tuple[float, T]:
        """With the share of the CPUs that the host took."""
        began_s, before_s = time.monotonic(), machine.core_times(self._cpus).stolen_s
        result = measure()
        stolen_s = machine.core_times(self._cpus).stolen_s - before_s
        return stolen_s / (time.monotonic() - began_s), result

    def notes(self) -> list[str]:
        if not self._repeats.total():
            return []
        each = (
            f"{name}: {count}, {self._repeats[name]}, {self._disturbed[name]}"
            for name, count in self._taken.items()
        )
        return [
            f"Where the host took over {STOLEN_MAX:.0%} of the CPUs, a lone broker's produce rate "
            f"or latency, or a limit, was measured up to {ATTEMPTS_MAX} times, and the calmest "
            "attempt stands. Measurements, repeats, and those that stayed disturbed: "
            f"{'; '.join(each)}."
        ]
