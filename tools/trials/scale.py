"""Measures what ten times the partitions, retained data and connections cost a lone broker.

Each size gets a new broker. With partitions it may open 1,024 files. The trial fails if a record is
lost, or if memory grows more than tenfold, or with retained data by half. It holds about 10 GB.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import median

from admin import Admin
from bench import machine
from bench.load import Generator
from brokers import HOST, LOOPBACK, Broker, Place
from processes import ToolError
from reporting import bullets, table
from trials import requests
from trials.site import Report, Site, progress

FACTOR = 10
ROUNDS = 3
FEW_FILES = Place(prefix=("prlimit", "--nofile=1024"))
TOPIC = "scaled"
RECORD_BYTES, RECORDS_PER_PARTITION = 100, 100
MEMORY = "Most resident, MiB"

Costs = dict[str, float]


@contextmanager
def _timed(costs: Costs, what: str) -> Iterator[None]:
    began_s = time.monotonic()
    yield
    costs[f"{what}, s"] = time.monotonic() - began_s


@contextmanager
def _lone(site: Site, place: Place = LOOPBACK) -> Iterator[tuple[Admin, Broker, Generator]]:
    assert site.binary is not None
    with site.cluster("weirlog", places=[place]) as admin:
        admin.cluster.start(0)
        yield admin, admin.cluster[0], Generator(site.binary, site.directory, None)


def _peak_mib(broker: Broker) -> float:
    return machine.resident_bytes(broker.pid, peak=True) / machine.MIB


def _write_crash_and_read(
    broker: Broker, generator: Generator, flags: list[object], costs: Costs
) -> Costs:
    with _timed(costs, "Write"):
        written = generator.run([broker], TOPIC, [*flags, "--consumers", 0])["produce"]["records"]
    peak_mib = _peak_mib(broker)
    broker.kill()
    with _timed(costs, "Restart after `kill -9`"):
        broker.start()
    with _timed(costs, "Read from disk"):
        read = generator.run([broker], TOPIC, ["--producers", 0])["consume"]["records"]
    if read != written:
        raise ToolError(f"{written:,} records were written, and {read:,} read")
    return costs | {MEMORY: max(peak_mib, _peak_mib(broker))}


def _partitions(site: Site, count: int) -> Costs:
    costs: Costs = {}
    with _lone(site, FEW_FILES) as (admin, broker, generator):
        with _timed(costs, "Create"):
            broker.ask_frame(requests.create_topic(TOPIC, count), timeout_s=120)
            admin.cluster.wait_for("the topic", lambda view: len(view.of(TOPIC)) == count)
        flags: list[object] = ["--record-size", RECORD_BYTES, "--batches-per-request", 50]
        flags += ["--limit", count * RECORDS_PER_PARTITION * RECORD_BYTES]
        costs = _write_crash_and_read(broker, generator, flags, costs)
        # The first restart also had to make each new partition's folder durable.
        generator.run([broker], TOPIC, [*flags, "--consumers", 0])
        broker.kill()
        with _timed(costs, "The next such restart"):
            broker.start()
        return costs


def _data(site: Site, gigabytes: int) -> Costs:
    with _lone(site) as (_, broker, generator):
        flags: list[object] = ["--workload", "bulk", "--limit", f"{gigabytes}GB"]
        return _write_crash_and_read(broker, generator, flags, {})


def _connections(site: Site, count: int) -> Costs:
    async def connect_all(port: int) -> None:
        writers = []
        with _timed(costs, "Connect and ask"):
            for _ in range(count):
                reader, writer = await asyncio.open_connection(HOST, port)
                writers.append(writer)
                writer.write(requests.api_versions())
                await reader.readexactly(4)
        for writer in writers:
            writer.close()

    costs: Costs = {}
    with _lone(site) as (_, broker, _):
        asyncio.run(connect_all(broker.port))
        return costs | {MEMORY: _peak_mib(broker)}


# How to measure each, its smaller size, and by how much memory may grow.
AXES: dict[str, tuple[Callable[[Site, int], Costs], int, float]] = {
    "partitions": (_partitions, 1000, FACTOR),
    "GB": (_data, 1, 1.5),
    "connections": (_connections, 500, FACTOR),
}


def run(site: Site) -> Report:
    machine.raise_open_file_limit()
    rows, failures = [], []
    for unit, (measure, small, growth_max) in AXES.items():
        name = f"{small:,} and {FACTOR * small:,} {unit}"
        progress(name)
        rounds = [[measure(site, size) for size in (small, FACTOR * small)] for _ in range(ROUNDS)]
        for what in rounds[0][0]:
            few, many = (median(pair[side][what] for pair in rounds) for side in (0, 1))
            rows.append([name, what, f"{few:,.3g}", f"{many:,.3g}", f"{many / few:.1f}"])
            if what == MEMORY and many > growth_max * few:
                failures.append(f"memory grows {many / few:.1f} times between {name}")
    notes = [
        f"{'**Failed**' if failures else 'Passed'}. Medians of {ROUNDS}.",
        f"{machine.describe(site.directory)}.",
    ]
    heading = ["Sizes", "Cost", "Small", "Large", "Ratio"]
    return Report(f"{table(heading, rows)}\n\n{bullets(notes)}", failures)
