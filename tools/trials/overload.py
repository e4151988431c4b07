"""Floods a lone broker in a 512 MiB memory cgroup, beside a client that must stay served.

The floods follow each other on one process, so what each leaves behind counts against the next.
The well-behaved client is `weirlog load`, which verifies what it reads back. It takes root.
"""

import asyncio
import subprocess
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from bench import machine
from bench.load import Generator
from brokers import Broker
from processes import ToolError
from reporting import bullets, table
from trials import cgroup, effects, floods, requests
from trials.site import Report, Site, progress

MEMORY_BYTES = 512 * machine.MIB
BACKLOG_BYTES = 400 * machine.MIB
NAMES = list(floods.Floods(0).by_name())
SETTINGS = {"log.retention.check.interval.ms": 500}
POLITE = "polite"
POLITE_LOAD = ["--rate", 200, "--batch-size", 1, "--producers", 1, "--warmup", "0s"]
# Well within the 30 s after which Kafka's clients give a request up.
LATENCY_MAX_S = 10


async def _for_a_while(flood: Callable[[], Awaitable[None]], duration_s: int) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(flood(), duration_s)


def _endure(broker: Broker, generator: Generator, name: str, duration_s: int) -> list[str]:
    """The flood's row of the report."""
    clients = floods.Floods(broker.port)
    flood = clients.by_name()[name]
    progress(str(flood.__doc__))
    effect = effects.BY_FLOOD.get(name)
    before = effect.measure(broker, clients) if effect and effect.is_rise else 0
    flags = [*POLITE_LOAD, "--duration", f"{duration_s + 1}s"]
    with generator.started([broker], POLITE, flags) as (_, finish):
        try:
            asyncio.run(_for_a_while(flood, duration_s))
        finally:
            # Its death explains a refused connection.
            time.sleep(0.1)
            broker.check_running()
        report = finish()
    latency_us = report["end_to_end"]["latency_us"]
    if clients.absent or not clients.sent:
        raise ToolError(f"it sent {clients.sent} requests, and {clients.absent} clients never came")
    if report["produce"]["unsent"] or latency_us["max"] > LATENCY_MAX_S * 1e6:
        raise ToolError(f"the well-behaved client waited {latency_us['max'] / 1e6:.1f} s or more")
    shown = ""
    if effect:
        amount = effect.measure(broker, clients) - before
        shown = f"{amount:,} {effect.what}"
        if amount < effect.least:
            raise ToolError(f"it had too little effect: {shown}. Does it need an earlier flood?")
    if name == "members":
        # Until they expire, they have the memory that offsets are to fill.
        time.sleep(2 * requests.SESSION_S)
    return [
        str(flood.__doc__),
        f"{clients.sent:,}",
        shown,
        f"{machine.resident_bytes(broker.pid, peak=True) / machine.MIB:.0f}",
        *(f"{latency_us[key] / 1000:,.0f}" for key in ("p50", "max")),
    ]


def run(site: Site, names: Sequence[str], duration_s: int) -> Report:
    assert site.binary is not None
    machine.raise_open_file_limit()
    generator, rows, failures = Generator(site.binary, site.directory, None), [], []
    with (
        cgroup.limited_to(MEMORY_BYTES) as group,
        site.cluster("weirlog", SETTINGS, [group.place]) as admin,
    ):
        admin.cluster.start(0)
        broker, kept = admin.cluster[0], 32 * machine.MIB
        admin.create_topic(POLITE, 4)
        admin.create_topic(floods.BACKLOG, floods.PARTITIONS)
        limits = [f"--config={key}.bytes={kept}" for key in ("retention", "segment")]
        admin.create_topic(floods.SINK, floods.PARTITIONS, *limits)
        generator.run([broker], floods.BACKLOG, ["--workload", "bulk", "--limit", BACKLOG_BYTES])
        # A broker makes its internal topics when a coordinator is first looked for.
        for kind in (0, 1):
            broker.ask(api_key=10, version=1, body=b"\0\1x" + bytes([kind]))
        for name in names:
            try:
                rows.append(_endure(broker, generator, name, duration_s))
            except (ToolError, OSError, subprocess.TimeoutExpired) as error:
                failures.append(f"{name}: {error}")
                break
    heading = [
        "Flood",
        "Sent",
        "Effect",
        "Most resident so far, MiB",
        "The other client's p50, ms",
        "Its max",
    ]
    notes = [
        f"{'**Failed**' if failures else 'Passed'}. Each flood lasts {duration_s} s. The other "
        "client's latency is end to end, at 200 records a second.",
        f"{machine.describe(site.directory)}.",
    ]
    return Report(f"{table(heading, rows)}\n\n{bullets(notes)}", failures)
