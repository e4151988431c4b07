"""Measures weirlog beside Kafka and the machine's own limits, and prints a Markdown report.

The broker gets one CPU and the client another. weirlog is built with `cargo build --release`
unless WEIRLOG_BIN names a binary. A full run takes about 95 minutes, and wants the machine to
itself. A missed target is reported in the table and does not change the exit status.
"""

import argparse
import json
import os
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from bench import chart, machine, report
from bench.findings import Findings
from bench.parts import (
    cold,
    foreign,
    foreign_latency,
    replicated,
    shards,
    starts,
    tails,
    throughput,
)
from bench.site import WARMUP_S, Plan, Site
from bench.workloads import HEAVY, LIGHT, UNPACED
from brokers import weirlog_binary
from commands import add_option, chosen, ending_cleanly, positive, seconds
from processes import ROOT, ToolError, scratch

Part = Callable[[Site, Findings], None]
PARTS: dict[str, Part] = {
    **{each.name: partial(throughput.measure, workload=each) for each in UNPACED},
    **{each.name: partial(tails.measure, workload=each) for each in (LIGHT, HEAVY)},
    "cold": cold.measure,
    "start": starts.empty,
    "restart": starts.after_kill,
    "replicated": replicated.measure,
    "shards": shards.measure,
    "java": foreign.measure,
    "java-latency": foreign_latency.measure,
}
UNFILLED_NOTE = (
    "† The page cache did not stay full for `{}`, which slows Kafka, in every table. "
    "Look for a cgroup's memory limit, or a program that trims the cache."
)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tools/compare",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )

    option = partial(add_option, parser)
    option(
        "--workloads",
        partial(chosen, {name: name for name in PARTS}),
        ",".join(PARTS),
        "LIST",
        "what to measure",
    )
    option("--rounds", positive, "3", "N", "how often to measure each")
    option("--duration", seconds, "6", "SECONDS", "the length of a measurement")
    option("--jvm-warmup", seconds, "40", "SECONDS", "the load on Kafka before the first round")
    option("--dir", Path, os.path.relpath(ROOT / "target"), "DIR", "where to put scratch data")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write each round's figures")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw an SVG chart")
    return parser.parse_args()


def _compare(arguments: argparse.Namespace) -> None:
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        raise ToolError("needs two CPUs: one for the broker and one for the generator")
    plan = Plan(arguments.rounds, arguments.duration, arguments.jvm_warmup, cpus[-1], cpus[0])
    if not shutil.which("fio"):
        raise ToolError("not on PATH: fio. On Debian or Ubuntu: apt-get install fio")
    for output in filter(None, (arguments.json, arguments.chart)):
        if not output.parent.is_dir():
            raise ToolError(f"cannot write {output}: its directory does not exist")

    binary = weirlog_binary()
    # This process and its helpers stay off the broker's CPU.
    os.sched_setaffinity(0, {plan.generator_cpu})
    findings = Findings()
    with scratch("compare", arguments.dir) as directory, ExitStack() as cleanup:
        machine.check_is_on_disk(directory)
        site = Site(plan, binary, directory, cleanup)
        try:
            for name in arguments.workloads:
                measure_part(name, site, findings)
        finally:
            # What has been measured is worth having even if a later part fails.
            findings.method[:0] = _method(site)
            _publish(arguments, findings)


def measure_part(name: str, site: Site, findings: Findings) -> None:
    first, site.cache_stays_empty = len(findings.rows), False
    try:
        PARTS[name](site, findings)
    finally:
        if site.cache_stays_empty:
            findings.rows[first:] = (
                replace(row.discounted("page cache not full"), name=f"{row.name} †")
                for row in findings.rows[first:]
            )
            findings.method.append(UNFILLED_NOTE.format(name))


def _method(site: Site) -> list[str]:
    plan = site.plan
    notes = [
        f"{machine.describe(site.directory)}. Broker on CPU {plan.broker_cpu}, "
        f"client on CPU {plan.generator_cpu}.",
        f"Median (range) of {plan.rounds} interleaved round(s) of {plan.duration_s} s, each after "
        f"{WARMUP_S} s of warm-up. Latencies are from {plan.rounds * tails.WINDOWS_PER_ROUND} "
        f"windows of {tails.window_s(site)} s.",
        "The page cache is filled before each measurement, but emptied for the latencies of "
        "weirlog and of the bare relay.",
        "With acks=all, weirlog and durable Kafka (flush.messages=1) acknowledge from stable "
        "storage. Kafka at its defaults acknowledges from the page cache.",
    ]
    if version := site.kafka_version():
        notes.append(f"{version}, warmed up for {plan.jvm_warmup_s} s on both CPUs.")
    return notes + site.calm.notes()


def _publish(arguments: argparse.Namespace, findings: Findings) -> None:
    print(report.markdown(findings))
    if not findings.rows and not findings.sections:
        return
    if arguments.json:
        arguments.json.write_text(json.dumps(asdict(findings), indent=2) + "\n")
    if arguments.chart:
        arguments.chart.write_text(chart.svg(findings.rows))


def main() -> None:
    with ending_cleanly("tools/compare"):
        _compare(_arguments())
