"""End-to-end latency of the paced workloads.

Tails are noisy, so the sides take many short turns, each on a topic that lasts throughout.
"""

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from bench import disk, machine
from bench.findings import Findings, Row, at_most
from bench.site import DEFAULT_KAFKA, DURABLE_KAFKA, KAFKA_AGAIN, WEIRLOG, Side, Site, in_turns, say
from bench.workloads import HEAVY, LIGHT, Workload

WINDOWS_PER_ROUND = 3
# A virtual machine may hand idle page cache back to its host, and its disk stalls meanwhile.
FREED_MAX_BYTES = 256 * machine.MIB
ATTEMPTS_MAX = 4
PERCENTILES = {"p50": "p50", "p99": "p99", "p999": "p99.9"}
SHARES_OF_KAFKA = {(LIGHT, "p99"): 2 / 3, (LIGHT, "p999"): 1 / 3, (HEAVY, "p99"): 1 / 5}


def window_s(site: Site) -> int:
    return max(1, site.plan.duration_s // 2)


def window(site: Site, side: Side, topic: str, workload: Workload) -> dict[str, Any]:
    flags = [*workload.flags(), "--duration", f"{window_s(site)}s", "--warmup", "1s"]
    report = site.generator.run(side.brokers, topic, flags)
    taken = (f"{label} {latency_ms(report, name):.2f}" for name, label in PERCENTILES.items())
    say(f"{workload.name}, {side.name}: {', '.join(taken)} ms")
    return report


def calm_window(site: Site, side: Side, topic: str, workload: Workload) -> dict[str, Any]:
    """Repeats a window in which the machine emptied its page cache, whatever the window showed."""
    for attempt in range(1, ATTEMPTS_MAX + 1):
        site.even_out()
        free_bytes = machine.memory_bytes("MemFree")
        report = window(site, side, topic, workload) | {"attempts": attempt}
        if machine.memory_bytes("MemFree") - free_bytes < FREED_MAX_BYTES:
            break
    return report


def latency_ms(report: dict[str, Any], percentile: str) -> float:
    """A window in which no record arrived counts as its whole length."""
    micros = report["end_to_end"]["latency_us"][percentile]
    return float(report["measured_seconds"] * 1000 if micros is None else micros / 1000)


def measure(site: Site, findings: Findings, workload: Workload) -> None:
    sides = [site.side(name) for name in (WEIRLOG, DEFAULT_KAFKA, KAFKA_AGAIN, DURABLE_KAFKA)]
    reports: dict[str, list[dict[str, Any]]] = defaultdict(list)
    limits = []
    with ExitStack() as cleanup:
        topics = {
            side.name: cleanup.enter_context(site.lasting_topic(side, workload)) for side in sides
        }
        for side in sides[:2]:
            # Unmeasured, so that the JVM has compiled this workload's paths.
            with site.turn(side):
                window(site, side, topics[side.name], workload)
        for side in in_turns(sides, site.plan.rounds * WINDOWS_PER_ROUND):
            # Durable Kafka is there for scale, and has no target that rests on it.
            if side.name == DURABLE_KAFKA and len(reports[side.name]) == site.plan.rounds:
                continue
            with site.turn(side):
                reports[side.name].append(calm_window(site, side, topics[side.name], workload))
    for _ in range(site.plan.rounds):
        site.even_out()
        limits.append(_disk_latency(site, reports[WEIRLOG][0]["settings"]))

    for percentile, label in PERCENTILES.items():
        values = {
            name: [latency_ms(each, percentile) for each in reports[name]] for name in reports
        }
        limit = [each[percentile] for each in limits]
        row = Row(f"{workload.name}, {label}, ms", values, ",.2f", limit, lower_is_better=True)
        share = SHARES_OF_KAFKA.get((workload, percentile))
        verdict = at_most(row.ratio(), share) if share else ""
        findings.rows.append(replace(row, target=verdict, in_chart=percentile != "p999"))
    for name, taken in reports.items():
        if repeats := sum(each["attempts"] - 1 for each in taken):
            findings.method.append(
                f"{repeats} windows of {workload.name} were repeated for {name}, because the "
                "machine emptied its page cache meanwhile."
            )
        if behind := sum(each["saturated"] for each in taken):
            findings.method.append(
                f"{name} fell behind in {behind} of {len(taken)} windows of {workload.name}."
            )


def _disk_latency(site: Site, shape: dict[str, Any]) -> dict[str, float]:
    write_bytes = (shape["batch_size"] * shape["record_size"] // 4096 + 1) * 4096
    per_second = round(shape["rate"] / shape["batch_size"])
    cpu = site.plan.broker_cpu
    return disk.synced_write_ms(site.directory, write_bytes, per_second, cpu, window_s(site))
