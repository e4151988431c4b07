"""What a part of the comparison reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median

from bench.site import DEFAULT_KAFKA, KAFKA_AGAIN, WEIRLOG
from reporting import met, table


@dataclass(frozen=True)
class Bound:
    """A target for a ratio."""

    value: float
    is_upper: bool

    def __str__(self) -> str:
        return f"{'at most' if self.is_upper else 'at least'} {self.value:.2g}"

    def holds(self, ratio: float) -> bool:
        return ratio <= self.value if self.is_upper else ratio >= self.value

    def verdict(self, ratio: float, of: str) -> str:
        return f"{self} of {of}: {met(self.holds(ratio))} ({ratio:.2f})"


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
        target = Bound(bound, is_upper=self.lower_is_better)
        is_met = target.holds(self.ratio(to=to))
        if to != DEFAULT_KAFKA:
            return replace(self, target=target.verdict(self.ratio(to=to), to), beats_kafka=is_met)
        if (
            KAFKA_AGAIN in self.values
            and target.holds(again := self.ratio(to=KAFKA_AGAIN)) != is_met
        ):
            verdict = f"{target}: **not shown** ({again:.2f} of {KAFKA_AGAIN})"
            return replace(self, target=verdict, in_chart=False)
        return replace(self, target=f"{target}: {met(is_met)}", beats_kafka=is_met)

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

    def add_line(self, title: str, heading: Sequence[str], cells: Sequence[str]) -> None:
        """To the table of a section that several parts fill."""
        self.sections.setdefault(title, table(heading, []))
        self.sections[title] += f"\n| {' | '.join(cells)} |"
