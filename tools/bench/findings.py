"""What a part of the comparison reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median

from bench.site import DEFAULT_KAFKA, WEIRLOG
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
    # What a reader of the chart must know about how the figure was chosen.
    caveat: str = ""

    def __post_init__(self) -> None:
        # dataclasses.asdict cannot copy a defaultdict.
        object.__setattr__(self, "values", dict(self.values))

    def of(self, side: str) -> float:
        return median(self.values[side])

    def ratio(self, side: str = WEIRLOG, to: str = DEFAULT_KAFKA) -> float:
        return self.of(side) / self.of(to)


@dataclass
class Findings:
    # For the main table.
    rows: list[Row] = field(default_factory=list)
    # Markdown that follows it, by heading.
    sections: dict[str, str] = field(default_factory=dict)
    method: list[str] = field(default_factory=list)


def at_least(ratio: float, target: float, of: str = DEFAULT_KAFKA) -> str:
    return _verdict(f"at least {target:.2g}", ratio, of, ratio >= target)


def at_most(ratio: float, target: float, of: str = DEFAULT_KAFKA) -> str:
    return _verdict(f"at most {target:.2g}", ratio, of, ratio <= target)


def _verdict(bound: str, ratio: float, of: str, is_met: bool) -> str:
    if of == DEFAULT_KAFKA:
        return f"{bound}: {met(is_met)}"
    return f"{bound} of {of}: {met(is_met)} ({ratio:.2f})"
