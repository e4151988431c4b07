"""A consumer of data that is in no cache: alone, and beside a light load."""

import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from statistics import median

from bench import disk, machine
from bench.findings import Bound, Findings, Row
from bench.parts import tails
from bench.site import DEFAULT_KAFKA, KAFKA_AGAIN, WEIRLOG, Side, Site, in_turns
from bench.workloads import BULK, LIGHT
from commands import say
from reporting import spread

DATA_BYTES = 4 * 10**9
P99_GROWTH_MAX = 2
READ_MIN_S = 0.5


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


def _read(site: Site, side: Side, topic: str, limit_s: float = 300) -> float:
    """In MB/s. At most the last few percent are in weirlog's tail cache."""
    machine.drop_from_cache(side.brokers[0].data_dir.glob(f"{topic}-*/*"))
    flags = ["--workload", "cold", "--duration", f"{round(1000 * limit_s)}ms"]
    report = site.generator.run(side.brokers, topic, flags)
    return float(report["consume"]["bytes_per_second"] / 1e6)


def _alone(site: Site, findings: Findings, sides: list[Side], topics: dict[str, str]) -> None:
    rates = defaultdict(list)
    limit = []
    for side in in_turns(sides, site.plan.rounds):
        with site.turn(side):
            site.even_out()
            rates[side.name].append(_read(site, side, topics[side.name]))
            site.check_cache()
        say(f"cold, {side.name}: {rates[side.name][-1]:,.0f} MB/s")
    for _ in range(site.plan.rounds):
        site.even_out()
        limit.append(
            disk.read_bytes_per_second(site.directory, DATA_BYTES, site.plan.broker_cpu) / 1e6
        )
    row = Row("cold, MB/s", rates, limit=limit, in_chart=True)
    findings.rows.append(row.judged(1))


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

        def beside_reader(side: Side) -> tuple[float, list[float]]:
            with ThreadPoolExecutor() as pool:
                rates = pool.submit(_read_throughout_window, site, side, topics[side.name])
                return p99_ms(side), rates.result()

        for side in in_turns(sides, site.plan.rounds):
            with site.turn(side):
                alone[side.name].append(site.calm_window(partial(p99_ms, side), side.name))
                disturbed_ms, rates = site.calm_window(partial(beside_reader, side), side.name)
                beside[side.name].append(disturbed_ms)
                read_rates[side.name] += rates

    row = Row("light beside a cold reader, p99, ms", beside, ",.2f", lower_is_better=True)
    growth = row.of(WEIRLOG) / median(alone[WEIRLOG])
    verdict = Bound(P99_GROWTH_MAX, is_upper=True).verdict(growth, "its p99 alone")
    findings.rows.append(replace(row, target=verdict))
    findings.rows.append(Row("that cold reader, MB/s", read_rates))
    each_side = (f"{spread(taken, ',.2f')} ms for {name}" for name, taken in alone.items())
    findings.method.append(
        "The cold reader beside light shares the generator's CPU, at idle priority. "
        f"In the same rounds, light's p99 alone was {' and '.join(each_side)}."
    )


def _read_throughout_window(site: Site, side: Side, topic: str) -> list[float]:
    """Reads the topic again and again for as long as a window of light takes."""
    machine.yield_to_all()
    rates, end_s = [], time.monotonic() + tails.WARMUP_S + tails.window_s(site)
    while (left_s := end_s - time.monotonic()) > 0:
        rates.append(_read(site, side, topic, max(left_s, READ_MIN_S)))
    return rates
