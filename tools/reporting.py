"""The pieces of a Markdown report."""

from collections.abc import Iterable, Sequence
from statistics import median


def spread(values: Iterable[float], style: str = ",.0f") -> str:
    ordered = sorted(values)
    if len(ordered) == 1:
        return f"{ordered[0]:{style}}"
    return f"{median(ordered):{style}} ({ordered[0]:{style}}-{ordered[-1]:{style}})"


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def met(is_met: bool) -> str:
    return "met" if is_met else "**missed**"


def bullets(notes: Iterable[str]) -> str:
    return "\n".join(f"- {note}" for note in notes)
