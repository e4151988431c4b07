"""The unpaced workloads on one broker, beside the disk and loopback."""

from collections import defaultdict
from dataclasses import replace
from statistics import median

from bench import disk, loopback, machine
from bench.findings import Findings, Row, at_least, at_most
from bench.load import Measurement
from bench.site import DEFAULT_KAFKA, DURABLE_KAFKA, KAFKA_AGAIN, WEIRLOG, Site, in_turns
from bench.workloads import BULK, CHATTY, KEYED, TINY, Workload
from reporting import spread, table

TIMES_KAFKA = {CHATTY: 2.5, KEYED: 1.5, TINY: 1.5}
BULK_SHARE_OF_FIO = 0.9
BULK_SHARE_OF_KAFKAS_CPU = 0.5
# Below this share of its core, Kafka waited for something.
SATURATED_CPU = 0.9
# Below this share of its own, that was not the generator.
UNHURRIED_CPU = 0.5
LIMIT_S = 3

Runs = dict[str, list[Measurement]]


def measure(site: Site, findings: Findings, workload: Workload) -> None:
    sides = [site.side(name) for name in (WEIRLOG, DEFAULT_KAFKA, DURABLE_KAFKA, KAFKA_AGAIN)]
    runs: Runs = defaultdict(list)
    network: list[float] = []
    fio: dict[str, list[float]] = defaultdict(list)
    for side in in_turns(sides, site.plan.rounds):
        runs[side.name].append(site.measure(side, workload))
        if side.name == WEIRLOG:
            network.append(_loopback_rate(site, workload, runs[WEIRLOG][-1]))
            for variant in disk.WRITE_VARIANTS if workload == BULK else ():
                fio[variant].append(_fio_rate(site, variant))

    rates = {name: [each.rate(workload) for each in taken] for name, taken in runs.items()}
    row = Row(f"{workload.name}, {workload.unit}", rates, limit=network, in_chart=True)
    if workload == BULK:
        findings.rows += _bulk_rows(row, runs, fio, findings)
    else:
        verdict = at_least(row.ratio(), TIMES_KAFKA[workload])
        findings.rows.append(replace(row, target=_unless_unsaturated(verdict, runs)))
    _add_usage(findings, workload, runs, network)


def _loopback_rate(site: Site, workload: Workload, ours: Measurement) -> float:
    shape = ours.report["settings"]
    records = shape["batch_size"] * shape["batches_per_request"]
    # With about what the protocol adds to each record, batch and request.
    size = records * (shape["record_size"] + 9) + shape["batches_per_request"] * 68 + 50
    requests = loopback.requests_per_second(
        shape["producers"], shape["in_flight"], size, site.plan.broker_cpu, LIMIT_S
    )
    return workload.rate(requests * records, requests * records * shape["record_size"])


def _fio_rate(site: Site, variant: str) -> float:
    machine.settle()
    plan = site.plan
    return disk.write_bytes_per_second(site.directory, variant, plan.broker_cpu, LIMIT_S) / 1e6


def _bulk_rows(row: Row, runs: Runs, fio: dict[str, list[float]], findings: Findings) -> list[Row]:
    best = max(fio.values(), key=median)
    variants = "; ".join(f"{variant}: {spread(rates)}" for variant, rates in fio.items())
    findings.method.append(
        f"The limit for bulk is fio's best rate for {disk.WRITE_METHOD}. In MB/s, {variants}."
    )
    verdict = at_least(row.of(WEIRLOG) / median(best), BULK_SHARE_OF_FIO, "fio")
    costs = {
        name: [1000 * each.usage.cost / each.rate(BULK) for each in taken]
        for name, taken in runs.items()
    }
    cost = Row("bulk, CPU seconds per GB", costs, ".2f", lower_is_better=True)
    return [
        replace(row, limit=best, target=_unless_unsaturated(verdict, runs)),
        replace(cost, target=at_most(cost.ratio(), BULK_SHARE_OF_KAFKAS_CPU)),
    ]


def _unless_unsaturated(verdict: str, runs: Runs) -> str:
    usages = [each.usage for each in runs[DEFAULT_KAFKA]]
    if all(each.brokers >= SATURATED_CPU or each.client < UNHURRIED_CPU for each in usages):
        return verdict
    return "**does not count**: Kafka not saturated"


def _add_usage(findings: Findings, workload: Workload, runs: Runs, network: list[float]) -> None:
    def cores(name: str) -> list[str]:
        usages = [each.usage for each in runs[name]]
        broker = median(each.brokers for each in usages)
        kernel = median(each.kernel_threads for each in usages)
        return [f"{broker:.0%} + {kernel:.0%}", f"{median(each.client for each in usages):.0%}"]

    written = spread(each.usage.disk_bytes_per_second / 1e6 for each in runs[WEIRLOG])
    cells = [workload.name, *cores(WEIRLOG), written, *cores(DEFAULT_KAFKA), spread(network)]
    heading = ["Workload", "weirlog + kernel threads", "Its generator", "Its disk writes, MB/s"]
    heading += ["Kafka + kernel threads", "Its generator", "Loopback, in the row's unit"]
    title = "What was busy"
    findings.sections.setdefault(title, table(heading, []))
    findings.sections[title] += f"\n| {' | '.join(cells)} |"
