"""Runs a client against brokers, and watches how busy each is meanwhile."""

import json
import os
import select
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from bench import machine
from bench.workloads import Workload
from brokers import Broker
from processes import ToolError, pinned, scratch

WATCH_INTERVAL_S = 0.25
TIMEOUT_S = 600


@dataclass(frozen=True)
class Usage:
    """All but the last are in cores."""

    brokers: float
    kernel_threads: float
    client: float
    # What the first broker's CPU had to spare, after interrupts and the host's share too.
    idle: float
    disk_bytes_per_second: float

    @property
    def cost(self) -> float:
        return self.brokers + self.kernel_threads


class Sample(NamedTuple):
    at_s: float
    brokers_s: float
    kernel_threads_s: float
    client_s: float
    idle_s: float
    written_bytes: int


def sample(brokers: Sequence[Broker], client_pid: int) -> Sample:
    brokers_s = sum(machine.cpu_seconds(broker.pid) for broker in brokers)
    kernel_s = machine.kernel_threads_cpu_seconds()
    written = sum(machine.written_bytes(broker.pid) for broker in brokers)
    client_s = machine.cpu_seconds(client_pid)
    idle_s = machine.core_times(os.sched_getaffinity(brokers[0].pid)).idle_s
    return Sample(time.monotonic(), brokers_s, kernel_s, client_s, idle_s, written)


def usage_between(first: Sample, last: Sample) -> Usage:
    elapsed_s, *used_s = (after - before for before, after in zip(first, last, strict=True))
    return Usage(*(max(0, each) / elapsed_s for each in used_s))


@dataclass(frozen=True)
class Measurement:
    # The generator's JSON report, whole.
    report: dict[str, Any]
    usage: Usage

    def rate(self, workload: Workload) -> float:
        produced = self.report["produce"]
        return workload.rate(produced["records_per_second"], produced["bytes_per_second"])


@dataclass(frozen=True)
class Generator:
    """`weirlog load`. A run that loses, repeats or fails anything is an error."""

    binary: Path
    directory: Path
    cpus: str | None

    def run(self, brokers: Sequence[Broker], topic: str, flags: Sequence[object]) -> dict[str, Any]:
        """Returns the report. Nothing else runs on its CPU meanwhile, which suits latency."""
        with self.started(brokers, topic, flags) as (_, finish):
            return finish()

    def measure(
        self,
        brokers: Sequence[Broker],
        topic: str,
        flags: Sequence[object],
        duration_s: int,
        warmup_s: int,
    ) -> Measurement:
        flags = [*flags, "--duration", f"{duration_s}s", "--warmup", f"{warmup_s}s"]
        with self.started(brokers, topic, flags) as (process, finish):
            samples = []
            deadline = time.monotonic() + TIMEOUT_S
            while process.poll() is None and time.monotonic() < deadline:
                machine.check_disk_reserve(self.directory)
                samples.append(sample(brokers, process.pid))
                time.sleep(WATCH_INTERVAL_S)
            report = finish()
        # Setting up takes an unknown time, so the window is found by counting back from the exit.
        # Its last tenth is left out, since the generator drains and reports then.
        end_s = samples[-1].at_s
        window = [each for each in samples if duration_s / 10 <= end_s - each.at_s <= duration_s]
        if len(window) < 2:
            raise ToolError("the generator ended too soon for its CPU use to be measured")
        return Measurement(report, usage_between(window[0], window[-1]))

    @contextmanager
    def started(
        self, brokers: Sequence[Broker], topic: str, flags: Sequence[object]
    ) -> Iterator[tuple[subprocess.Popen[bytes], Callable[[], dict[str, Any]]]]:
        """Gives the process, and a function that waits for its report."""
        bootstrap = ",".join(broker.address for broker in brokers)
        with scratch("load", self.directory) as home, (home / "log").open("wb") as log:
            command = [self.binary, "load", "--bootstrap", bootstrap, "--topic", topic]
            command += [*flags, "--json", home / "report.json"]
            process = subprocess.Popen(pinned(self.cpus, command), stdout=log, stderr=log)

            def finish() -> dict[str, Any]:
                # A wait with a timeout would poll, and take the generator's CPU each time.
                descriptor = os.pidfd_open(process.pid) if process.poll() is None else None
                if descriptor is not None:
                    select.select([descriptor], [], [], TIMEOUT_S)
                    os.close(descriptor)
                status = process.wait(1)
                for broker in brokers:
                    broker.check_running()
                what = f"weirlog load {' '.join(map(str, flags))}, against {brokers[0].name},"
                if status != 0:
                    output = (home / "log").read_text(errors="replace")[-4000:]
                    raise ToolError(f"{what} exited with {status}:\n{output}")
                report: dict[str, Any] = json.loads((home / "report.json").read_text())
                if report["errors"]:
                    raise ToolError(f"{what} met {report['errors']} errors")
                return report

            try:
                yield process, finish
            finally:
                process.kill()
                process.wait()
