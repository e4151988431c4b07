"""Measures weirlog beside default Kafka and the disk itself, and prints a Markdown report.

The broker gets one CPU and `weirlog load` another. weirlog is built with `cargo build --release`
unless WEIRLOG_BIN names a binary. A full run takes about twenty minutes, and wants the
machine to itself. A missed target is reported in the table and does not change the exit status.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from bench import machine, report
from bench.rounds import Comparison, Plan
from bench.workloads import WORKLOADS, Workload
from brokers import ROOT, ToolError, scratch, weirlog_binary


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def seconds(text: str) -> int:
    return positive(text.removesuffix("s"))


def workloads(text: str) -> list[Workload]:
    known = {workload.name: workload for workload in WORKLOADS}
    try:
        return [known[name] for name in dict.fromkeys(text.split(","))]
    except KeyError as unknown:
        raise argparse.ArgumentTypeError(f"{unknown} is none of {', '.join(known)}") from None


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

    names = ",".join(workload.name for workload in WORKLOADS)
    option("--workloads", workloads, names, "LIST", "what to measure")
    option("--rounds", positive, "3", "N", "how often to measure each")
    option("--duration", seconds, "15", "SECONDS", "the length of a measurement")
    option("--jvm-warmup", seconds, "40", "SECONDS", "the load on Kafka before the first round")
    option("--dir", Path, os.path.relpath(ROOT / "target"), "DIR", "where to put scratch data")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every measurement")
    return parser.parse_args()


def _compare(arguments: argparse.Namespace) -> None:
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        raise ToolError("needs two CPUs: one for the broker and one for the generator")
    plan = Plan(
        arguments.workloads,
        arguments.rounds,
        arguments.duration,
        arguments.jvm_warmup,
        broker_cpu=cpus[-1],
        generator_cpu=cpus[0],
    )
    if any(workload.baseline == "fio" for workload in plan.workloads) and not shutil.which("fio"):
        raise ToolError("not on PATH: fio. On Debian or Ubuntu: apt-get install fio")
    if arguments.json and not arguments.json.parent.is_dir():
        raise ToolError(f"cannot write {arguments.json}: its directory does not exist")

    binary = weirlog_binary()
    with scratch("compare", arguments.dir) as directory:
        if machine.file_system(directory) == "tmpfs":
            raise ToolError(f"{arguments.dir} is in memory: choose a --dir on a disk")
        results = Comparison(plan, binary, directory).run()
    print(report.markdown(results))
    if arguments.json:
        arguments.json.write_text(json.dumps(asdict(results), indent=2) + "\n")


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
