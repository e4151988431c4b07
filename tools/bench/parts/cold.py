"""A consumer of data that is in no cache: alone, and beside a light load."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from statistics import median

from bench import disk, machine
from bench.findings import Findings, Row, at_least, at_most
from bench.parts import tails
from bench.site import DEFAULT_KAFKA, KAFKA_AGAIN, WEIRLOG, Side, Site, in_turns, say
from bench.workloads import BULK, LIGHT
from reporting import spread

DATA_BYTES = 4 * 10**9
P99_GROWTH_MAX = 2


def measure(site: Site, findings: Findings) -> None:
    ours, kafka, again = (site.side(name) for name in (WEIRLOG, DEFAULT_KAFKA, KAFKA_AGAIN))
    with ExitStack() as cleanup:
        topics = {}
        for side in (ours, kafka):
            topics[side.name] = cleanup.enter_context(site.lasting_topic(side, BULK))
            with site.turn(side):
                site.fill(side, topics[side.name], DATA_BYTES)
        topics[again.name] = topics[kafka.name]
        _alone(site, findings, [ours, kafka, again], topics)
        _beside_light(site, findings, [ours, kafka], topics)


def _read(site: Site, side: Side, topic: str) -> float:
    """In MB/s. At most the last few percent are in weirlog's tail cache."""
    machine.drop_from_cache(side.brokers[0].data_dir.glob(f"{topic}-*/*"))
    report = site.generator.run(side.brokers, topic, ["--workload", "cold", "--duration", "5m"])
    return float(report["consume"]["bytes_per_second"] / 1e6)


def _alone(site: Site, findings: Findings, sides: list[Side], topics: dict[str, str]) -> None:
    rates = defaultdict(list)
    limit = []
    for side in in_turns(sides, site.plan.rounds):
        with site.turn(side):
            site.even_out()
            rates[side.name].append(_read(site, side, topics[side.name]))
        say(f"cold, {side.name}: {rates[side.name][-1]:,.0f} MB/s")
    for _ in range(site.plan.rounds):
        site.even_out()
        limit.append(
            disk.read_bytes_per_second(site.directory, DATA_BYTES, site.plan.broker_cpu) / 1e6
        )
    row = Row("cold, MB/s", rates, limit=limit, in_chart=True)
    findings.rows.append(replace(row, target=at_least(row.ratio(), 1)))


def _beside_light(
    site: Site, findings: Findings, sides: list[Side], topics: dict[str, str]
) -> None:
    alone, beside = defaultdict(list), defaultdict(list)
    read_rates: dict[str, list[float]] = defaultdict(list)
    with ExitStack() as cleanup:
        light = {
            side.name: cleanup.enter_context(site.lasting_topic(side, LIGHT)) for side in sides
        }

        def p99_ms(side: Side) -> float:
            return tails.latency_ms(tails.window(site, side, light[side.name], LIGHT), "p99")

        for side in in_turns(sides, site.plan.rounds):
            with site.turn(side):
                site.even_out()
                alone[side.name].append(p99_ms(side))
                with _reading(site, side, topics[side.name], read_rates[side.name]):
                    beside[side.name].append(p99_ms(side))

    row = Row("light beside a cold reader, p99, ms", beside, ",.2f", lower_is_better=True)
    growth = row.of(WEIRLOG) / median(alone[WEIRLOG])
    findings.rows.append(replace(row, target=at_most(growth, P99_GROWTH_MAX, "its p99 alone")))
    findings.rows.append(Row("that cold reader, MB/s", read_rates))
    each_side = (f"{spread(taken, ',.2f')} ms for {name}" for name, taken in alone.items())
    findings.method.append(
        "The cold reader beside light shares the generator's CPU, at idle priority. "
        f"In the same rounds, light's p99 alone was {' and '.join(each_side)}."
    )


@contextmanager
def _reading(site: Site, side: Side, topic: str, rates: list[float]) -> Iterator[None]:
    """Reads the topic again and again until the block ends."""
    ended = threading.Event()

    def read_on() -> None:
        machine.yield_to_all()
        while not ended.is_set():
            rates.append(_read(site, side, topic))

    with ThreadPoolExecutor() as pool:
        reader = pool.submit(read_on)
        try:
            yield
        finally:
            ended.set()
        reader.result()
