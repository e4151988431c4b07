"""The cross-check: kafka-producer-perf-test in place of our generator."""

import re
import subprocess
import time
from collections import defaultdict
from dataclasses import dataclass
from statistics import median

from bench.findings import Findings
from bench.load import Usage, sample, usage_between
from bench.site import DEFAULT_KAFKA, WEIRLOG, Side, Site, in_turns
from bench.workloads import BULK, TINY, Workload
from brokers import KAFKA
from commands import say
from processes import ToolError, pinned
from reporting import met, spread, table

# The record size, and the batch size that gives the workload's batches.
SHAPES = {TINY: (100, 16 << 10), BULK: (1024, 512 << 10)}
CLIENT_WARMUP_S = 20
GENERATOR_TIMES_JAVA = 2


@dataclass(frozen=True)
class Run:
    records_per_second: float
    usage: Usage


def measure(site: Site, findings: Findings) -> None:
    sides = [site.side(WEIRLOG), site.side(DEFAULT_KAFKA)]
    rows = []
    for workload in SHAPES:
        runs = defaultdict(list)
        for side in in_turns(sides, site.plan.rounds):
            with site.turn(side), site.topic(side, workload) as topic:
                site.even_out()
                runs[side.name].append(_perf_test(site, side, topic, workload))
                site.check_cache()
            rate = runs[side.name][-1].records_per_second
            say(f"Java's {workload.name}, {side.name}: {rate:,.0f} records/s")
        own = site.measure(sides[0], workload).report["generator"]["records_per_cpu_second"]
        rows.append(_row(workload, runs[WEIRLOG], runs[DEFAULT_KAFKA], own))
    heading = ["Shape", "weirlog", "Kafka", "weirlog's CPU", "Kafka's CPU"]
    heading.append("`weirlog load`'s records per CPU second, to Java's")
    findings.sections["With kafka-producer-perf-test"] = table(heading, rows)


def _row(workload: Workload, ours: list[Run], kafka: list[Run], own_per_cpu_s: float) -> list[str]:
    def rate(run: Run) -> float:
        return workload.rate(run.records_per_second, run.records_per_second * SHAPES[workload][0])

    times = own_per_cpu_s / max(run.records_per_second / run.usage.client for run in ours + kafka)
    return [
        f"{workload.name}, {workload.unit}",
        *(spread(map(rate, runs)) for runs in (ours, kafka)),
        *(f"{median(run.usage.cost for run in runs):.0%}" for runs in (ours, kafka)),
        f"{times:.1f}; at least {GENERATOR_TIMES_JAVA}: {met(times >= GENERATOR_TIMES_JAVA)}",
    ]


def _perf_test(site: Site, side: Side, topic: str, workload: Workload) -> Run:
    """Counts from one of its progress lines to a later one, once its JVM is warm."""
    record_bytes, batch_bytes = SHAPES[workload]
    # Otherwise it spends its time on drawing a random number for each byte.
    payloads = site.directory / "payloads"
    payloads.write_text("x" * record_bytes + "\n")
    command = [KAFKA, "producer-perf-test", "--topic", topic, "--payload-file", payloads]
    command += ["--num-records", 10**11, "--throughput", -1, "--reporting-interval", 1000]
    command += ["--bootstrap-server", side.brokers[0].address]
    command += ["--command-property", "acks=all", f"batch.size={batch_bytes}"]
    words = pinned(site.plan.generator_cpu, command)
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            return _follow(site, side, process)
        finally:
            process.kill()


def _follow(site: Site, side: Side, process: subprocess.Popen[str]) -> Run:
    assert process.stdout is not None
    warm_s, first, records = time.monotonic() + CLIENT_WARMUP_S, None, 0
    for line in process.stdout:
        if "Exception" in line:
            raise ToolError(f"kafka-producer-perf-test, against {side.name}, says: {line}")
        if (sent := re.match(r"(\d+) records sent", line)) is None:
            continue
        now = sample(side.brokers, process.pid)
        if first is None:
            first = now if now.at_s >= warm_s else None
            continue
        records += int(sent[1])
        if (elapsed_s := now.at_s - first.at_s) >= site.plan.duration_s / 2:
            return Run(records / elapsed_s, usage_between(first, now))
    raise ToolError("kafka-producer-perf-test ended too soon")
