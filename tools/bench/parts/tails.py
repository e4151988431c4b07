"""End-to-end latency of the paced workloads.

Tails are noisy, so the sides take many short turns, each on a topic that lasts throughout.
"""

from bisect import bisect_left
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

from bench import floor
from bench.findings import Findings, Row, at_most
from bench.site import DEFAULT_KAFKA, DURABLE_KAFKA, KAFKA_AGAIN, WEIRLOG, Side, Site, in_turns
from bench.workloads import HEAVY, LIGHT, Workload
from commands import say
from reporting import met

WINDOWS_PER_ROUND = 3
WARMUP_S = 1
CAVEAT = "the host's calmest windows only"
PERCENTILES = {"p50": "p50", "p99": "p99", "p999": "p99.9"}
SHARES_OF_KAFKA = {(LIGHT, "p99"): 2 / 3, (LIGHT, "p999"): 1 / 3, (HEAVY, "p99"): 1 / 5}


def window_s(site: Site) -> int:
    return max(1, site.plan.duration_s // 2)


def window(site: Site, side: Side, topic: str, workload: Workload) -> dict[str, Any]:
    flags = [*workload.flags(), "--duration", f"{window_s(site)}s", "--warmup", f"{WARMUP_S}s"]
    report = site.generator.run(side.brokers, topic, flags)
    taken = (f"{label} {latency_ms(report, name):.2f}" for name, label in PERCENTILES.items())
    say(f"{workload.name}, {side.name}: {', '.join(taken)} ms")
    return report


def latency_ms(report: dict[str, Any], percentile: str) -> float:
    """A window in which no record arrived counts as its whole length."""
    micros = report["end_to_end"]["latency_us"][percentile]
    return float(report["measured_seconds"] * 1000 if micros is None else micros / 1000)


def measure(site: Site, findings: Findings, workload: Workload) -> None:
    sides = [site.side(name) for name in (WEIRLOG, DEFAULT_KAFKA, KAFKA_AGAIN, DURABLE_KAFKA)]
    reports: dict[str, list[dict[str, Any]]] = defaultdict(list)
    attempts: dict[str, list[dict[str, Any]]] = defaultdict(list)
    limits = []
    with ExitStack() as cleanup:
        topics = {
            side.name: cleanup.enter_context(site.lasting_topic(side, workload)) for side in sides
        }

        def attempt(side: Side) -> dict[str, Any]:
            attempts[side.name].append(window(site, side, topics[side.name], workload))
            return attempts[side.name][-1]

        for side in sides[:2]:
            # Unmeasured, so that the JVM has compiled this workload's paths.
            with site.turn(side):
                window(site, side, topics[side.name], workload)
        for side in in_turns(sides, site.plan.rounds * WINDOWS_PER_ROUND):
            # Durable Kafka is there for scale, and has no target that rests on it.
            if side.name == DURABLE_KAFKA and len(reports[side.name]) == site.plan.rounds:
                continue
            with site.turn(side):
                reports[side.name].append(site.calm_window(partial(attempt, side), side.name))
            if side.name == WEIRLOG:
                limits.append(_floor_ms(site, reports[WEIRLOG][0]["settings"]))

    for percentile, label in PERCENTILES.items():
        values = {
            name: [latency_ms(each, percentile) for each in reports[name]] for name in reports
        }
        limit = [each[percentile] for each in limits]
        row = Row(f"{workload.name}, {label}, ms", values, ",.2f", limit, lower_is_better=True)
        share = SHARES_OF_KAFKA.get((workload, percentile))
        verdict = ""
        if share:
            ours, kafkas = (
                _pooled_ms(reports[name], float(label[1:])) for name in (WEIRLOG, DEFAULT_KAFKA)
            )
            together = (
                f"in the kept windows together {met(ours <= share * kafkas)} ({ours / kafkas:.2f})"
            )
            verdict = f"{at_most(row.ratio(), share)}; {together}"
        findings.rows.append(
            replace(row, target=verdict, in_chart=percentile != "p999", caveat=CAVEAT)
        )
    findings.method.append(_pooled_note(f"the kept windows of {workload.name}", reports))
    findings.method.append(_pooled_note(f"all attempts at {workload.name}", attempts))
    for name, taken in reports.items():
        if behind := sum(each["saturated"] for each in taken):
            findings.method.append(
                f"{name} fell behind in {behind} of {len(taken)} windows of {workload.name}."
            )


def _pooled_note(which: str, reports: dict[str, list[dict[str, Any]]]) -> str:
    pooled = (
        f"{_pooled_ms(reports[name], 99):.1f} and {_pooled_ms(reports[name], 99.9):.1f} for {name}"
        for name in (WEIRLOG, DEFAULT_KAFKA, KAFKA_AGAIN)
    )
    return f"In {which} together, p99 and p99.9 in ms are {'; '.join(pooled)}."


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
    return site.calm_window(partial(floor.latency_ms, site.directory, *arguments), "the disk alone")
