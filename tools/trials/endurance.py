"""Keeps three brokers busy while retention and compaction run, and fails unless they stay flat.

Each minute new clients write to a topic that retention trims and to a compacted one, and read
back another that is created and deleted, all with three replicas. The peaks of memory, open files
and disk in the last third must not be above those in the middle third by more than a margin.
"""

import os
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from bench import machine
from bench.load import Generator
from brokers import Broker
from processes import run as run_program
from reporting import bullets, table
from trials.site import Report, Site, progress

ROUND_S = 60
SAMPLE_INTERVAL_S = 1
# By how much each peak may grow. Files and disk go up and down with every segment.
MARGINS = {"Resident memory, MiB": 0.05, "Open files": 0.15, "Disk, MiB": 0.15}
PARTITIONS = 8
SEGMENT = f"--config=segment.bytes={4 * machine.MIB}"
SETTINGS = {"log.retention.check.interval.ms": 1000, "log.cleaner.backoff.ms": 1000}
TRIMMED, COMPACTED, PASSING = "trimmed", "compacted", "passing"
LOADS: dict[str, list[object]] = {
    TRIMMED: ["--rate", 4000, "--record-size", 1000, "--batch-size", 20],
    COMPACTED: ["--rate", 4000, "--record-size", 250, "--keys", 20_000, "--consumers", 0],
    PASSING: ["--rate", 200, "--partitions", 30, "--batch-size", 1],
}


class Use(NamedTuple):
    memory_mib: float
    open_files: float
    disk_mib: float


def _use(broker: Broker) -> Use:
    blocks = 0
    # Files come and go meanwhile.
    for folder, _, names in os.walk(broker.data_dir):
        for name in names:
            with suppress(FileNotFoundError):
                blocks += Path(folder, name).stat().st_blocks
    files = len(list(Path(f"/proc/{broker.pid}/fd").iterdir()))
    return Use(machine.resident_bytes(broker.pid) / machine.MIB, files, blocks * 512 / machine.MIB)


def run(site: Site, duration_s: int) -> Report:
    assert site.binary is not None
    generator, rounds = Generator(site.binary, site.directory, None), max(3, duration_s // ROUND_S)
    round_s, samples, written_bytes = duration_s // rounds, [], 0.0
    with site.cluster("weirlog", SETTINGS) as admin:
        cluster, replicas = admin.cluster, ["--replication-factor", 3]
        cluster.start(0, 1, 2)
        retention = f"--config=retention.bytes={16 * machine.MIB}"
        admin.create_topic(TRIMMED, PARTITIONS, *replicas, SEGMENT, retention)
        compaction = "--config=cleanup.policy=compact"
        admin.create_topic(COMPACTED, PARTITIONS, *replicas, SEGMENT, compaction)
        for number in range(rounds):
            progress(f"round {number + 1} of {rounds}")
            common = [*replicas, "--producers", 3, "--duration", f"{round_s}s", "--warmup", "0s"]
            with ExitStack() as loads:
                started = [
                    loads.enter_context(generator.started(cluster.brokers, topic, flags + common))
                    for topic, flags in LOADS.items()
                ]
                while any(process.poll() is None for process, _ in started):
                    cluster.check_running()
                    samples.append([_use(broker) for broker in cluster.brokers])
                    time.sleep(SAMPLE_INTERVAL_S)
                rates = [finish()["produce"]["bytes_per_second"] for _, finish in started]
            written_bytes += sum(rates) * round_s
            run_program([site.binary, "topic", "delete", PASSING, "--bootstrap", cluster.bootstrap])

    third, rows, failures = len(samples) // 3, [], []
    parts = [samples[:third], samples[third:-third], samples[-third:]]
    for index, (what, margin) in enumerate(MARGINS.items()):
        peaks = [max(use[index] for sample in part for use in sample) for part in parts]
        rows.append([what, *(f"{peak:,.0f}" for peak in peaks)])
        if peaks[2] > (1 + margin) * peaks[1]:
            failures.append(f"{what}: from {peaks[1]:,.0f} to {peaks[2]:,.0f}")
    notes = [
        f"{'**Failed**' if failures else 'Passed'}. {rounds * round_s / 60:.0f} minutes, in which "
        f"each broker took {written_bytes / 1e9:.1f} GB.",
        f"{machine.describe(site.directory)}.",
    ]
    heading = ["Peak on any broker", "First third", "Middle third", "Last third"]
    return Report(f"{table(heading, rows)}\n\n{bullets(notes)}", failures)
