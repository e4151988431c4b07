"""Runs `weirlog load` against a broker, and watches how busy both are meanwhile."""

import json
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from bench.machine import check_disk_reserve, cpu_seconds
from bench.workloads import Workload
from brokers import Broker, ToolError, pinned


@dataclass(frozen=True)
class Measurement:
    # Shares of one core.
    broker_cpu: float
    generator_cpu: float
    # The generator's JSON report, whole.
    report: dict[str, Any]


class _Sample(NamedTuple):
    at_s: float
    broker_cpu_s: float
    generator_cpu_s: float


@dataclass(frozen=True)
class Generator:
    binary: Path
    cpu: int
    directory: Path

    def run(
        self, broker: Broker, topic: str, workload: Workload, duration_s: int, warmup_s: int
    ) -> Measurement:
        report_file, log_file = self.directory / "load.json", self.directory / "load.log"
        report_file.unlink(missing_ok=True)
        command = [self.binary, "load", "--bootstrap", broker.address, "--topic", topic]
        command += [*workload.flags(), "--duration", f"{duration_s}s", "--warmup", f"{warmup_s}s"]
        command += ["--json", report_file]
        with log_file.open("wb") as log:
            process = subprocess.Popen(pinned(self.cpu, command), stdout=log, stderr=log)
        try:
            samples = self._watch(broker, process, timeout_s=warmup_s + duration_s + 120)
        finally:
            process.kill()
            process.wait()

        what = f"{workload.name} against {broker.name}"
        if process.returncode != 0:
            output = log_file.read_text(errors="replace")[-4000:]
            raise ToolError(f"{what}: the generator exited with {process.returncode}:\n{output}")
        report = json.loads(report_file.read_text())
        if faults := {key: report[key] for key in ("lost", "duplicated", "errors") if report[key]}:
            raise ToolError(f"{what}: the generator reports {faults}")
        if not report["produce"]["records"]:
            raise ToolError(f"{what}: no record was acknowledged")
        return Measurement(*_cpu_shares(samples, duration_s), report)

    def _watch(
        self, broker: Broker, process: subprocess.Popen[bytes], timeout_s: int
    ) -> list[_Sample]:
        samples = []
        deadline = time.monotonic() + timeout_s
        while process.poll() is None:
            broker.check_running()
            check_disk_reserve(self.directory)
            if (now := time.monotonic()) > deadline:
                raise ToolError(f"the generator is still running after {timeout_s} s")
            samples.append(_Sample(now, cpu_seconds(broker.pid), cpu_seconds(process.pid)))
            time.sleep(0.1)
        return samples


def _cpu_shares(samples: list[_Sample], duration_s: int) -> tuple[float, float]:
    """The broker's and the generator's shares of a core during the measured window.

    Setting up takes an unknown time, so the window is found by counting back from the generator's
    exit. Its last tenth is left out, since the generator drains and reports then.
    """
    end_s = samples[-1].at_s
    window = [s for s in samples if duration_s / 10 <= end_s - s.at_s <= duration_s]
    if len(window) < 2:
        raise ToolError("the generator ended too soon for its CPU use to be measured")
    first, last = window[0], window[-1]
    elapsed_s = last.at_s - first.at_s
    return (
        (last.broker_cpu_s - first.broker_cpu_s) / elapsed_s,
        (last.generator_cpu_s - first.generator_cpu_s) / elapsed_s,
    )
