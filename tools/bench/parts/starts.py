"""How soon a broker serves: when it is empty, and after a crash with much retained."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from bench import machine, offsets
from bench.findings import Findings, Row
from bench.site import WEIRLOG, Side, Site, in_turns
from bench.workloads import BULK, TINY
from brokers import Broker
from commands import say
from processes import ToolError, run, wait_until
from reporting import met

IDLE_S = 3
START_SHARE_OF_KAFKA = 1 / 25
MEMORY_SHARE_OF_KAFKA = 1 / 10
RETAINED_BYTES = 10 * 10**9
RESTART_MAX_MS = 1000
KILL_AFTER_S = 2
LOAD_MIN_BYTES = 10**7


def empty(site: Site, findings: Findings) -> None:
    times_ms, sizes_mib = defaultdict(list), defaultdict(list)
    kinds: list[Callable[[], Broker]] = [site.weirlog, site.kafka]
    for fresh in in_turns(kinds, site.plan.rounds):
        site.even_out()
        with fresh() as broker:
            site.check_cache()
            time.sleep(IDLE_S)
            times_ms[broker.name].append(broker.first_answer_s * 1000)
            sizes_mib[broker.name].append(machine.resident_bytes(broker.pid) / machine.MIB)
        say(f"{broker.name} answered after {broker.first_answer_s:.3f} s")
    start = Row("start to first answer, ms", times_ms, lower_is_better=True)
    memory = Row("idle memory, MiB", sizes_mib, lower_is_better=True)
    findings.rows.append(start.judged(START_SHARE_OF_KAFKA))
    # A slowed Kafka is no larger.
    findings.rows.append(replace(memory.judged(MEMORY_SHARE_OF_KAFKA), beats_kafka=False))


def after_kill(site: Site, findings: Findings) -> None:
    times_ms = []
    with site.weirlog() as broker:
        side = Side(WEIRLOG, [broker])
        with site.topic(side, BULK) as topic:
            site.fill(side, topic, RETAINED_BYTES)
            for _ in range(site.plan.rounds):
                site.even_out()
                times_ms.append(_crash_and_restart(site, broker, topic) * 1000)
                say(f"{broker.name} served {times_ms[-1]:,.0f} ms after a restart")
    verdict = f"under {RESTART_MAX_MS:,} each time: {met(max(times_ms) < RESTART_MAX_MS)}"
    name = "restart after `kill -9` with 10 GB, ms"
    findings.rows.append(Row(name, {WEIRLOG: times_ms}, target=verdict, lower_is_better=True))


def _crash_and_restart(site: Site, broker: Broker, topic: str) -> float:
    """The kill comes under load that fills the journal, which leaves the most to recover."""
    with site.generator.started([broker], topic, TINY.flags()):
        before = machine.written_bytes(broker.pid)
        time.sleep(KILL_AFTER_S)
        if machine.written_bytes(broker.pid) - before < LOAD_MIN_BYTES:
            raise ToolError("the load that weirlog was to be killed under did not run")
        broker.kill()
    machine.drop_from_cache(broker.data_dir.rglob("*"))
    started_s = time.monotonic()
    broker.start()
    partitions = range(BULK.partitions)
    wait_until(lambda: offsets.all_served(broker, topic, partitions), "its partitions", 60, 0.002)
    # Serving is taking a record and giving the oldest back, with the time to start both clients.
    place = [topic, "--bootstrap", broker.address]
    run([site.binary, "produce", *place], stdin="after the crash\n")
    run([site.binary, "consume", *place, "--from-beginning", "--partition", 0, "-n", 1, "--json"])
    return time.monotonic() - started_s
