"""What a part of the comparison reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median

from bench.site import DEFAULT_KAFKA, KAFKA_AGAIN, WEIRLOG
from reporting import met


@dataclass(frozen=True)
class Row:
    """One figure, with a value for each round of each side that was measured."""

    name: str
    values: Mapping[str, Sequence[float]]
    style: str = ",.0f"
    # What the machine itself can do, in the same unit.
    limit: Sequence[float] = ()
    target: str = ""
    lower_is_better: bool = False
    in_chart: bool = False
    # It reaches a target that Kafka's figure sets, so a slowed Kafka may be the reason.
    beats_kafka: bool = False

    def __post_init__(self) -> None:
        # dataclasses.asdict cannot copy a defaultdict.
        object.__setattr__(self, "values", dict(self.values))

    def of(self, side: str) -> float:
        return median(self.values[side])

    def ratio(self, side: str = WEIRLOG, to: str = DEFAULT_KAFKA) -> float:
        return self.of(side) / self.of(to)

    def judged(self, bound: float, to: str = DEFAULT_KAFKA) -> "Row":
        """With the verdict on a bound for `ratio`, unless Kafka's own noise decides it."""

        def holds(kafka: str) -> bool:
            ratio = self.ratio(to=kafka)
            return ratio <= bound if self.lower_is_better else ratio >= bound

        row = replace(self, beats_kafka=holds(to))
        target = f"{'at most' if self.lower_is_better else 'at least'} {bound:.2g}"
        if to != DEFAULT_KAFKA:
            return replace(row, target=_verdict(target, self.ratio(to=to), to, holds(to)))
        if KAFKA_AGAIN in self.values and holds(KAFKA_AGAIN) != holds(to):
            again = f"{self.ratio(to=KAFKA_AGAIN):.2f} of {KAFKA_AGAIN}"
            return replace(
                row, target=f"{target}: **not shown** ({again})", in_chart=False, beats_kafka=False
            )
        return replace(row, target=f"{target}: {met(holds(to))}")

    def discounted(self, reason: str) -> "Row":
        """For when Kafka was not at its best: a win is void, and a loss stands."""
        if self.beats_kafka:
            return replace(self, target=f"**does not count**: {reason}", in_chart=False)
        is_ahead = DEFAULT_KAFKA in self.values and (self.ratio() < 1) == self.lower_is_better
        return replace(self, in_chart=self.in_chart and not is_ahead)


@dataclass
class Findings:
    # For the main table.
    rows: list[Row] = field(default_factory=list)
    # Markdown that follows it, by heading.
    sections: dict[str, str] = field(default_factory=dict)
    method: list[str] = field(default_factory=list)


def at_least(ratio: float, target: float, of: str) -> str:
    return _verdict(f"at least {target:.2g}", ratio, of, ratio >= target)


def at_most(ratio: float, target: float, of: str) -> str:
    return _verdict(f"at most {target:.2g}", ratio, of, ratio <= target)


def _verdict(bound: str, ratio: float, of: str, is_met: bool) -> str:
    return f"{bound} of {of}: {met(is_met)} ({ratio:.2f})"
