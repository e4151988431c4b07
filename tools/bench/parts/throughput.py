"""The unpaced workloads on one broker, beside the disk and loopback."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from statistics import median
from typing import Self

from bench import disk, loopback
from bench.findings import Bound, Findings, Row
from bench.load import Measurement
from bench.site import DEFAULT_KAFKA, DURABLE_KAFKA, KAFKA_AGAIN, WEIRLOG, Site, in_turns
from bench.workloads import BULK, CHATTY, KEYED, TINY, Workload
from reporting import spread

TIMES_KAFKA = {CHATTY: 2.5, KEYED: 1.5, TINY: 1.5}
BULK_SHARE_OF_FIO = 0.9
BULK_SHARE_OF_KAFKAS_CPU = 0.5
# With more of its core idle, Kafka waited for something.
SATURATED_IDLE = 0.1
LIMIT_S = 3

Runs = dict[str, list[Measurement]]


@dataclass(frozen=True)
class Shape:
    connections: int
    in_flight: int
    request_records: int
    record_bytes: int
    request_bytes: int

    @classmethod
    def of(cls, run: Measurement) -> Self:
        given = run.report["settings"]
        batches, record_bytes = given["batches_per_request"], given["record_size"]
        records = batches * given["batch_size"]
        # With about what the protocol adds to each record and batch.
        request_bytes = records * (record_bytes + 9) + batches * 68
        return cls(given["producers"], given["in_flight"], records, record_bytes, request_bytes)

    def rate(self, workload: Workload, request_bytes_per_second: float) -> float:
        records = request_bytes_per_second / self.request_bytes * self.request_records
        return workload.rate(records, records * self.record_bytes)


def measure(site: Site, findings: Findings, workload: Workload) -> None:
    sides = [site.side(name) for name in (WEIRLOG, DEFAULT_KAFKA, DURABLE_KAFKA, KAFKA_AGAIN)]
    runs: Runs = defaultdict(list)
    network: list[float] = []
    journal: list[float] = []
    patterned: list[float] = []
    fio: dict[str, list[float]] = defaultdict(list)
    for side in in_turns(sides, site.plan.rounds):
        runs[side.name].append(site.measure(side, workload))
        if side.name == WEIRLOG:
            shape = Shape.of(runs[WEIRLOG][-1])
            network.append(_loopback_rate(site, workload, shape))
            if workload in (KEYED, TINY):
                journal.append(_journal_bytes_per_second(site, shape))
            if workload == BULK:
                patterned.append(_patterned_bytes_per_second(site, workload, shape) / 1e6)
            for variant in disk.WRITE_VARIANTS if workload != CHATTY else ():
                fio[variant].append(_new_bytes_per_second(site, variant))

    rates = {name: [each.rate(workload) for each in taken] for name, taken in runs.items()}
    row = Row(f"{workload.name}, {workload.unit}", rates, limit=network, in_chart=True)
    if journal:
        # Each byte goes to the journal, and then to new blocks of its segment.
        both = zip(journal, max(fio.values(), key=median), strict=True)
        row = replace(row, limit=[shape.rate(workload, 1 / (1 / a + 1 / b)) for a, b in both])
        once = [shape.rate(workload, rate) for rate in max(fio.values(), key=median)]
        findings.method.append(
            f"The limit for {workload.name} is worked out from two of fio's rates, as if each byte "
            "went to the journal and then to its segment, with no overlap. Written only once, in "
            f"large pieces, fio's rate comes to {spread(once)} {workload.unit}."
        )
    if workload == BULK:
        findings.rows += _bulk_rows(row, runs, fio, findings)
        findings.method.append(
            "In bulk's own pattern, with a file for each partition and a sync for each one's share "
            f"of the bytes in flight, fio writes {spread(patterned)} MB/s. weirlog reaches "
            f"{row.of(WEIRLOG) / median(patterned):.2f} of that."
        )
    else:
        findings.rows.append(_unless_unsaturated(row.judged(TIMES_KAFKA[workload]), runs))
    _add_usage(findings, workload, runs, network)


def _loopback_rate(site: Site, workload: Workload, shape: Shape) -> float:
    arguments = (shape.connections, shape.in_flight, shape.request_bytes, site.plan.broker_cpu)
    requests = site.calm_limit(partial(loopback.requests_per_second, *arguments, LIMIT_S))
    return shape.rate(workload, requests * shape.request_bytes)


def _journal_bytes_per_second(site: Site, shape: Shape) -> float:
    """With writes of half of what the workload has in flight."""
    blocks = shape.connections * shape.in_flight * shape.request_bytes // 2 // 4096
    arguments = (site.directory, blocks * 4096, site.plan.broker_cpu, LIMIT_S)
    return site.calm_limit(partial(disk.journal_bytes_per_second, *arguments))


def _patterned_bytes_per_second(site: Site, workload: Workload, shape: Shape) -> float:
    """With the largest writes that the workload allows each of its partitions."""
    files = workload.partitions
    blocks = shape.connections * shape.in_flight * shape.request_bytes // files // 4096
    arguments = (site.directory, files, blocks * 4096, site.plan.broker_cpu, LIMIT_S)
    return site.calm_limit(partial(disk.spread_bytes_per_second, *arguments))


def _new_bytes_per_second(site: Site, variant: str) -> float:
    arguments = (site.directory, variant, site.plan.broker_cpu, LIMIT_S)
    return site.calm_limit(partial(disk.write_bytes_per_second, *arguments))


def _bulk_rows(row: Row, runs: Runs, fio: dict[str, list[float]], findings: Findings) -> list[Row]:
    fio = {variant: [rate / 1e6 for rate in rates] for variant, rates in fio.items()}
    best = max(fio.values(), key=median)
    variants = "; ".join(f"{variant}: {spread(rates)}" for variant, rates in fio.items())
    findings.method.append(
        f"The limit for bulk is fio's best rate for {disk.WRITE_METHOD}. In MB/s, {variants}."
    )
    verdict = Bound(BULK_SHARE_OF_FIO, is_upper=False).verdict(
        row.of(WEIRLOG) / median(best), "fio"
    )
    costs = {
        name: [1000 * each.usage.cost / each.rate(BULK) for each in taken]
        for name, taken in runs.items()
    }
    cost = Row("bulk, CPU seconds per GB", costs, ".2f", lower_is_better=True)
    return [
        replace(row, limit=best, target=verdict),
        _unless_unsaturated(cost.judged(BULK_SHARE_OF_KAFKAS_CPU), runs),
    ]


def _unless_unsaturated(row: Row, runs: Runs) -> Row:
    if median(each.usage.idle for each in runs[DEFAULT_KAFKA]) <= SATURATED_IDLE:
        return row
    return row.discounted("Kafka not saturated")


def _add_usage(findings: Findings, workload: Workload, runs: Runs, network: list[float]) -> None:
    def cores(name: str) -> list[str]:
        usages = [each.usage for each in runs[name]]
        broker = median(each.brokers for each in usages)
        kernel = median(each.kernel_threads for each in usages)
        idle = median(each.idle for each in usages)
        client = median(each.client for each in usages)
        return [f"{broker:.0%} + {kernel:.0%}", f"{idle:.0%}", f"{client:.0%}"]

    written = spread(each.usage.disk_bytes_per_second / 1e6 for each in runs[WEIRLOG])
    cells = [workload.name, *cores(WEIRLOG), written, *cores(DEFAULT_KAFKA), spread(network)]
    heading = ["Workload", "weirlog + kernel threads", "Its core idle", "Its generator"]
    heading += ["Its disk writes, MB/s", "Kafka + kernel threads", "Its core idle", "Its generator"]
    heading += ["Loopback, in the row's unit"]
    findings.add_line("What was busy", heading, cells)
