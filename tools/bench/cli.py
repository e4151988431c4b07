"""Measures weirlog beside Kafka and the machine's own limits, and prints a Markdown report.

The broker gets one CPU and the client another. weirlog is built with `cargo build --release`
unless WEIRLOG_BIN names a binary. A full run takes about an hour, and wants the machine to
itself. A missed target is reported in the table and does not change the exit status.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TypeVar

from bench import chart, machine, report
from bench.findings import Findings
from bench.parts import cold, foreign, replicated, shards, starts, tails, throughput
from bench.site import WARMUP_S, Plan, Site
from bench.workloads import HEAVY, LIGHT, UNPACED, Workload
from brokers import ROOT, ToolError, scratch, weirlog_binary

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
}

T = TypeVar("T")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def seconds(text: str) -> int:
    return positive(text.removesuffix("s"))


def _chosen(known: Mapping[str, T], text: str) -> list[T]:
    try:
        return [known[name] for name in dict.fromkeys(text.split(","))]
    except KeyError as unknown:
        raise argparse.ArgumentTypeError(f"{unknown} is none of {', '.join(known)}") from None


def workloads(text: str) -> list[Workload]:
    return _chosen({workload.name: workload for workload in UNPACED}, text)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tools/compare",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )

    def option(
        flag: str, parse: Callable[[str], object], default: str, name: str, text: str
    ) -> None:
        parser.add_argument(
            flag, type=parse, default=default, metavar=name, help=f"{text} (default: %(default)s)"
        )

    option("--workloads", partial(_chosen, PARTS), ",".join(PARTS), "LIST", "what to measure")
    option("--rounds", positive, "3", "N", "how often to measure each")
    option("--duration", seconds, "10", "SECONDS", "the length of a measurement")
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
        if machine.file_system(directory) == "tmpfs":
            raise ToolError(f"{arguments.dir} is in memory: choose a --dir on a disk")
        site = Site(plan, binary, directory, cleanup)
        try:
            for part in arguments.workloads:
                part(site, findings)
        finally:
            # What has been measured is worth having even if a later part fails.
            findings.method[:0] = _method(site)
            _publish(arguments, findings)


def _method(site: Site) -> list[str]:
    plan = site.plan
    notes = [
        f"{machine.describe(site.directory)}. Broker on CPU {plan.broker_cpu}, "
        f"client on CPU {plan.generator_cpu}.",
        f"Median (range) of {plan.rounds} interleaved round(s) of {plan.duration_s} s, each after "
        f"{WARMUP_S} s of warm-up. Latencies are from {plan.rounds * tails.WINDOWS_PER_ROUND} "
        f"windows of {tails.window_s(site)} s.",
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
    # Unwinding is what stops the brokers and removes their data.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        _compare(_arguments())
    except (ToolError, OSError, subprocess.TimeoutExpired) as error:
        sys.exit(f"tools/compare: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
