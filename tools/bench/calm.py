"""Takes a measurement again if a virtual machine's host disturbed it, whatever it showed."""

import time
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from bench import machine
from commands import say

STOLEN_MAX = 0.08

T = TypeVar("T")


@dataclass(frozen=True)
class Rule:
    subject: str
    attempts_max: int
    # A host that is taking back free pages may serve no disk request for tens of milliseconds.
    minds_page_reports: bool


RATE = Rule("a lone broker's throughput, or a limit on it,", 3, minds_page_reports=False)
LATENCY = Rule("a window of latencies", 6, minds_page_reports=True)


class Disturbance(NamedTuple):
    """Sorts calmest first."""

    page_reports: int
    stolen: float

    @property
    def disturbed(self) -> bool:
        return self.page_reports > 0 or self.stolen > STOLEN_MAX


class Calm:
    def __init__(self, rule: Rule, cpus: Collection[int]) -> None:
        self._rule = rule
        self._cpus = cpus
        # By whose measurement it was.
        self._taken: Counter[str] = Counter()
        self._repeats: Counter[str] = Counter()
        self._disturbed: Counter[str] = Counter()

    def take(self, whose: str, prepare: Callable[[], None], measure: Callable[[], T]) -> T:
        """The first calm attempt, or else the calmest."""
        attempts: list[tuple[Disturbance, T]] = []
        while len(attempts) < self._rule.attempts_max and all(it.disturbed for it, _ in attempts):
            prepare()
            attempts.append(self._attempt(measure))
            if (last := attempts[-1][0]).disturbed:
                say(
                    f"  attempt {len(attempts)} for {whose} was disturbed: "
                    f"{last.stolen:.0%} of the CPUs taken, {last.page_reports} page reports counted"
                )
        calmest, result = min(attempts, key=lambda attempt: attempt[0])
        self._taken[whose] += 1
        self._repeats[whose] += len(attempts) - 1
        self._disturbed[whose] += calmest.disturbed
        return result

    def _attempt(self, measure: Callable[[], T]) -> tuple[Disturbance, T]:
        began_s, before_s = time.monotonic(), machine.core_times(self._cpus).stolen_s
        reports_before = machine.free_page_reports()
        result = measure()
        reports = machine.free_page_reports() - reports_before
        reports = reports if self._rule.minds_page_reports else 0
        stolen = (machine.core_times(self._cpus).stolen_s - before_s) / (time.monotonic() - began_s)
        return Disturbance(reports, stolen), result

    def notes(self) -> list[str]:
        if not self._repeats.total():
            return []
        pages = ", or took back free pages" if self._rule.minds_page_reports else ""
        each = (
            f"{name}: {count}, {self._repeats[name]}, {self._disturbed[name]}"
            for name, count in self._taken.items()
        )
        return [
            f"Where the host took over {STOLEN_MAX:.0%} of the CPUs{pages}, {self._rule.subject} "
            f"was measured up to {self._rule.attempts_max} times, and the calmest attempt stands. "
            f"Measurements, repeats, and those that stayed disturbed: {'; '.join(each)}."
        ]
