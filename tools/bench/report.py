"""Turns findings into Markdown."""

from bench.findings import Findings, Row
from bench.site import DEFAULT_KAFKA, DURABLE_KAFKA, KAFKA_AGAIN, WEIRLOG
from reporting import bullets, spread, table

SIDES = (WEIRLOG, DEFAULT_KAFKA, DURABLE_KAFKA)


def markdown(findings: Findings) -> str:
    heading = ["", *SIDES, "The machine", "weirlog to Kafka", "Kafka to itself", "Target"]
    blocks = [table(heading, map(_cells, findings.rows))] if findings.rows else []
    blocks.append(bullets(findings.method))
    blocks += (f"### {title}\n\n{text}" for title, text in findings.sections.items())
    return "\n\n".join(blocks)


def _cells(row: Row) -> list[str]:
    def ratio(side: str) -> str:
        return f"{row.ratio(side):.2f}" if {side, DEFAULT_KAFKA} <= row.values.keys() else ""

    columns = [*(row.values.get(side, ()) for side in SIDES), row.limit]
    figures = (spread(values, row.style) if values else "" for values in columns)
    return [row.name, *figures, ratio(WEIRLOG), ratio(KAFKA_AGAIN), row.target]
