"""Cuts the power of brokers under load, as far as a loop device can, and judges the history.

A cut shuts the ext4 file system down without its journal, kills the broker and mounts the disk
again. That loses what was not synced, except direct overwrites, so the trial also counts flushes:
N acknowledgements in a row must take N or more on every disk. It takes root.
"""

import random
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from confluent_kafka import Producer

import disks
from admin import Admin
from bench import machine
from brokers import LOOPBACK
from clusters import Cluster
from processes import ToolError
from trials.ordeal import Fault, Ordeal
from trials.site import Report, Site

DISK_BYTES = 4 * machine.GIB
SIZES = {1: "a lone broker", 3: "all three brokers at once"}
# This share of cuts is followed by another, while the brokers recover.
REPEATED_SHARE = 0.25
RECOVERY_S = 0.15
SENDS = 100
# One goes through weirlog's journal, and the other straight to its segment.
RECORD_SIZES = (100, 300_000)


@contextmanager
def _cluster(site: Site, kind: str, size: int) -> Iterator[tuple[Admin, list[disks.Disk]]]:
    with site.cluster(kind, places=[LOOPBACK] * size) as admin, ExitStack() as mounts:
        brokers = admin.cluster.brokers
        yield admin, [mounts.enter_context(disks.under(each, DISK_BYTES)) for each in brokers]


def _cut(cluster: Cluster, drives: Sequence[disks.Disk]) -> None:
    # Frozen first, so that none outlives its power by even a moment.
    for broker in cluster.brokers:
        broker.send_signal(signal.SIGSTOP)
    for drive in drives:
        drive.cut_power()
    cluster.kill()
    for drive in drives:
        drive.unmount()
        drive.mount()


def _cuts(
    cluster: Cluster, drives: Sequence[disks.Disk], count: int, dice: random.Random
) -> Iterator[Fault]:
    def outage(*, is_repeated: bool) -> None:
        _cut(cluster, drives)
        if is_repeated:
            for broker in cluster.brokers:
                broker.launch()
            time.sleep(RECOVERY_S * dice.random())
            _cut(cluster, drives)
        cluster.start(*range(len(drives)))

    for _ in range(count):
        # Up to past the first checkpoint.
        time.sleep(2 * dice.random() ** 2)
        is_repeated = dice.random() < REPEATED_SHARE
        name = f"Power cut of {SIZES[len(drives)]}{', and again in recovery' * is_repeated}"
        yield name, partial(outage, is_repeated=is_repeated)


def _flushes(admin: Admin, drives: Sequence[disks.Disk], record_bytes: int) -> int:
    """The fewest on any disk, while records are sent one at a time."""
    topic = f"flushes-{record_bytes}"
    admin.create_topic(topic, 1, "--replication-factor", len(drives))
    admin.cluster.wait_until_in_sync()
    settings = {"bootstrap.servers": admin.cluster.bootstrap, "acks": "all", "linger.ms": 0}
    producer, errors = Producer(settings), []
    before = [drive.flushes() for drive in drives]
    for _ in range(SENDS):
        producer.produce(
            topic, bytes(record_bytes), on_delivery=lambda error, _: errors.append(error)
        )
        if producer.flush(30) or any(errors):
            raise ToolError(f"a record was not acknowledged: {errors[-1:]}")
    return min(drive.flushes() - earlier for drive, earlier in zip(drives, before, strict=True))


def run(site: Site, kind: str, cuts: int, seed: int) -> Report:
    ordeal, dice, notes = Ordeal(site), random.Random(seed), []
    for size in SIZES:
        with _cluster(site, kind, size) as (admin, drives):
            admin.cluster.start(*range(size))
            for record_bytes in RECORD_SIZES:
                flushes = _flushes(admin, drives, record_bytes)
                notes.append(
                    f"{SENDS} records of {record_bytes:,} bytes, one at a time, took {flushes} "
                    f"flushes{' or more on each of three disks' * (size > 1)}."
                )
                if flushes < SENDS:
                    ordeal.failures.append(notes[-1])
        try:
            with _cluster(site, kind, size) as (admin, drives):
                ordeal.undergo(admin, _cuts(admin.cluster, drives, cuts, dice))
        except ToolError as error:
            # A broker that has lost data may never serve again. The flush counts still stand.
            ordeal.failures.append(f"{SIZES[size]}: {error}")
    return ordeal.report([*notes, f"Seed {seed}. {machine.describe(site.directory)}."])
