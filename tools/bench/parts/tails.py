"""End-to-end latency of the paced workloads.

A window is long enough to hold several of a JVM's collections. Otherwise a median of windows flips
between those with a pause and those without.
"""

from bisect import bisect_left
from collections import defaultdict
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

from bench import floor, machine
from bench.findings import Findings, Row
from bench.site import (
    CROWDED_WEIRLOG,
    DEFAULT_KAFKA,
    DURABLE_KAFKA,
    KAFKA_AGAIN,
    LIMITS,
    WEIRLOG,
    Side,
    Site,
    in_turns,
)
from bench.workloads import HEAVY, LIGHT, Workload
from commands import say

WINDOWS_PER_ROUND = 2
# No target rests on these, so they have one window a round.
FOR_SCALE = (DURABLE_KAFKA, CROWDED_WEIRLOG)
WARMUP_S = 1
PERCENTILES = {"p50": "p50", "p99": "p99", "p999": "p99.9"}
SHARES_OF_KAFKA = {(LIGHT, "p99"): 2 / 3, (LIGHT, "p999"): 1 / 3, (HEAVY, "p99"): 1 / 5}


def window_s(site: Site) -> int:
    return 5 * site.plan.duration_s // 2


def window(site: Site, side: Side, topic: str, workload: Workload) -> dict[str, Any]:
    flags = [*workload.flags(), "--duration", f"{window_s(site)}s", "--warmup", f"{WARMUP_S}s"]
    before = machine.free_page_reports()
    report = site.generator.run(side.brokers, topic, flags)
    reports = machine.free_page_reports() - before
    taken = (f"{label} {latency_ms(report, name):.2f}" for name, label in PERCENTILES.items())
    stalls = f"; the host took back free pages {reports} time(s)" if reports else ""
    say(f"{workload.name}, {side.name}: {', '.join(taken)} ms{stalls}")
    return report


def latency_ms(report: dict[str, Any], percentile: str) -> float:
    """A window in which no record arrived counts as its whole length."""
    micros = report["end_to_end"]["latency_us"][percentile]
    return float(report["measured_seconds"] * 1000 if micros is None else micros / 1000)


def measure(site: Site, findings: Findings, workload: Workload) -> None:
    sides = [site.side(name) for name in (WEIRLOG, DEFAULT_KAFKA, KAFKA_AGAIN, *FOR_SCALE)]
    reports: dict[str, list[dict[str, Any]]] = defaultdict(list)
    limits = []
    for side in sides[:2]:
        # Unmeasured, so that the JVM has compiled this workload's paths.
        with site.turn(side), site.topic(side, workload) as topic:
            window(site, side, topic, workload)
    for side in in_turns(sides, site.plan.rounds):
        if side.name == CROWDED_WEIRLOG and site.cache_stays_empty:
            continue
        with site.turn(side), site.topic(side, workload) as topic:
            for _ in range(1 if side.name in FOR_SCALE else WINDOWS_PER_ROUND):
                take = partial(window, site, side, topic, workload)
                reports[side.name].append(site.calm_window(take, side.name))
        if side.name == WEIRLOG:
            limits.append(_floor_ms(site, reports[WEIRLOG][0]["settings"]))
    if site.cache_stays_empty:
        reports.pop(CROWDED_WEIRLOG, None)

    for percentile, label in PERCENTILES.items():
        values = {
            name: [latency_ms(each, percentile) for each in reports[name]] for name in reports
        }
        limit = [each[percentile] for each in limits]
        row = Row(
            f"{workload.name}, {label}, ms",
            values,
            ",.2f",
            limit,
            lower_is_better=True,
            in_chart=percentile != "p999",
        )
        share = SHARES_OF_KAFKA.get((workload, percentile))
        findings.rows.append(row.judged(share) if share else row)
    _add_pooled(findings, workload, reports)
    for name, taken in reports.items():
        if behind := sum(each["saturated"] for each in taken):
            findings.method.append(
                f"{name} fell behind in {behind} of {len(taken)} windows of {workload.name}."
            )


def _add_pooled(
    findings: Findings, workload: Workload, reports: dict[str, list[dict[str, Any]]]
) -> None:
    """A median of windows hides a rare stall, and these figures do not."""
    names = (WEIRLOG, DEFAULT_KAFKA, KAFKA_AGAIN, CROWDED_WEIRLOG)
    cells = (
        f"{_pooled_ms(taken, 99):.1f} and {_pooled_ms(taken, 99.9):.1f}" if taken else ""
        for taken in map(reports.get, names)
    )
    heading = ["p99 and p99.9, ms", *names]
    findings.add_line("The tails of all windows together", heading, [workload.name, *cells])


def _pooled_ms(reports: list[dict[str, Any]], percent: float) -> float:
    """The percentile of all windows together, to the nearest step of their curves."""
    steps = []
    for report in reports:
        curve = report["end_to_end"]["latency_us"]["curve"]
        steps += [(micros, upto - since) for (since, _), (upto, micros) in pairwise(curve)]
    steps.sort()
    passed = accumulate(share / len(reports) for _, share in steps)
    return float(steps[min(bisect_left(list(passed), percent), len(steps) - 1)][0] / 1000)


def _floor_ms(site: Site, shape: dict[str, Any]) -> dict[str, float]:
    request_bytes = shape["batch_size"] * shape["record_size"]
    per_second = round(shape["rate"] / shape["batch_size"])
    arguments = (request_bytes, per_second, site.plan.broker_cpu, window_s(site))
    return site.calm_window(partial(floor.latency_ms, site.directory, *arguments), LIMITS)
