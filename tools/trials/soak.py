"""Saturates three brokers on the same two cores, and fails on any election or fencing.

`weirlog load` writes with acks=all and replication factor 3, and verifies what it reads back. It
shares those cores. Retention keeps the data under about 15 GB.
"""

import json
import os
import re
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from admin import Admin
from bench import machine
from bench.workloads import Workload
from clusters import Cluster
from processes import ToolError
from reporting import bullets, spread, table
from trials.site import SHARDS, Report, Site, progress

# For one replica of a whole topic. A consumer that falls further behind reports a loss.
RETAINED_BYTES = 2 * machine.GIB
CONSUMERS = 3
FAULTS = ("errors", "lost", "duplicated", "reordered")
# What the brokers log, and whether it fails the trial.
EVENTS = {
    "Controller elections": (r"is the controller", True),
    "Fencings": (r"fenced broker", True),
    "Leader changes": (r"elected leaders of|no leader for", True),
    "In-sync sets shrunk": (r"shrank the in-sync replicas", False),
    "In-sync sets grown": (r"grew the in-sync replicas", False),
}


def run(site: Site, workloads: Sequence[Workload], duration_s: int) -> Report:
    cpus = sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, cpus)
    with site.cluster("weirlog", {"log.retention.check.interval.ms": 1000}) as admin:
        cluster = admin.cluster
        cluster.start(0, 1, 2)
        for workload in workloads:
            _create_topic(admin, workload)
        cluster.wait_until_in_sync()
        quorum, partitions = admin.quorum(), cluster.view().partitions
        skipped = [len(broker.log()) for broker in cluster.brokers]

        reports, cores = _load(site, cluster, workloads, duration_s)

        logs = [broker.log()[n:] for broker, n in zip(cluster.brokers, skipped, strict=True)]
        cluster.wait_until_in_sync()
        # The epochs show the same as the logs, whatever words those come to use.
        pairs = zip(partitions, cluster.view().partitions, strict=True)
        moved = sum(old.leader_epoch != new.leader_epoch for old, new in pairs)
        rows = [
            ("Rise in the quorum's epoch", admin.quorum().epoch - quorum.epoch, True),
            ("Partitions with a new leader epoch", moved, True),
        ]
    for event, (pattern, is_fatal) in EVENTS.items():
        lines = max(([line for line in log if re.search(pattern, line)] for log in logs), key=len)
        rows.append((f"{event}, as logged", len(lines), is_fatal))
        for line in lines[:5]:
            progress(line)

    failures = [f"{what}: {count}" for what, count, is_fatal in rows if count and is_fatal]
    for name, report in reports.items():
        faults = {key: report[key] for key in FAULTS if report[key]}
        if faults or not report["verified"] or not report["produce"]["records"]:
            failures.append(f"{name} did not pass verification: {faults}")
    events = [[what, str(n), "0" if is_fatal else "any"] for what, n, is_fatal in rows]
    notes = [
        f"{'**Failed**' if failures else 'Passed'}. {duration_s} s of these workloads at once, "
        f"unpaced, with acks=all, replication factor 3 and {CONSUMERS} verifying consumers each.",
        f"Three brokers of {SHARDS} shards and the generators share CPUs {cpus}. Cores used: "
        f"{spread(cores[:3], '.2f')} by a broker, {sum(cores):.2f} by all processes.",
        f"{machine.describe(site.directory)}.",
    ]
    parts = [table(["Event", "Count", "Allowed"], events), _throughput(reports), bullets(notes)]
    return Report("\n\n".join(parts), failures)


def _create_topic(admin: Admin, workload: Workload) -> None:
    retained = RETAINED_BYTES // workload.partitions
    configs = [f"--config=retention.bytes={retained}", f"--config=segment.bytes={retained // 4}"]
    admin.create_topic(workload.name, workload.partitions, "--replication-factor", 3, *configs)


def _load(
    site: Site, cluster: Cluster, workloads: Sequence[Workload], duration_s: int
) -> tuple[dict[str, Any], list[float]]:
    """Each generator's report, and the cores used by each broker and then by each generator."""
    with ExitStack() as cleanup:
        generators = [
            cleanup.enter_context(_generator(site, cluster, workload, duration_s))
            for workload in workloads
        ]
        pids = [*(broker.pid for broker in cluster.brokers), *(each.pid for each in generators)]
        began_s, first = time.monotonic(), [machine.cpu_seconds(pid) for pid in pids]
        cores = [0.0] * len(pids)
        progress(f"loading for {duration_s} s")
        while None in (statuses := [each.poll() for each in generators]):
            cluster.check_running()
            machine.check_disk_reserve(site.directory)
            if (elapsed_s := time.monotonic() - began_s) > duration_s + 180:
                raise ToolError(f"a generator is still running after {elapsed_s:.0f} s")
            if elapsed_s <= duration_s and set(statuses) == {None}:
                used = zip(first, map(machine.cpu_seconds, pids), strict=True)
                cores = [(now - then) / elapsed_s for then, now in used]
            time.sleep(0.5)
    return {each.name: _report(site.directory / each.name) for each in workloads}, cores


@contextmanager
def _generator(
    site: Site, cluster: Cluster, workload: Workload, duration_s: int
) -> Iterator[subprocess.Popen[bytes]]:
    stem = site.directory / workload.name
    command = [site.binary, "load", "--bootstrap", cluster.bootstrap, "--topic", workload.name]
    command += [*workload.flags(), "--consumers", str(CONSUMERS), "--replication-factor", "3"]
    command += ["--duration", f"{duration_s}s", "--json", stem.with_suffix(".json")]
    with stem.with_suffix(".log").open("wb") as log:
        process = subprocess.Popen([str(word) for word in command], stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def _report(stem: Path) -> Any:
    try:
        return json.loads(stem.with_suffix(".json").read_text())
    except (OSError, ValueError):
        output = stem.with_suffix(".log").read_text(errors="replace")[-4000:]
        raise ToolError(f"the generator of {stem.name} gave no report:\n{output}") from None


def _throughput(reports: dict[str, Any]) -> str:
    heading = ["Workload", "records/s", "MB/s", "Produce p50, p99, max, ms"]

    def row(name: str, report: Any) -> list[str]:
        produced = report["produce"]
        latencies = ((produced["latency_us"][key] or 0) / 1000 for key in ("p50", "p99", "max"))
        return [
            name,
            f"{produced['records_per_second']:,.0f}",
            f"{produced['bytes_per_second'] / 1e6:,.1f}",
            ", ".join(f"{latency:.0f}" for latency in latencies),
            *(f"{report[key]:,}" for key in FAULTS),
        ]

    return table([*heading, *map(str.capitalize, FAULTS)], (row(*each) for each in reports.items()))
