"""Three brokers with three replicas of everything. They and the generator share both CPUs."""

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from statistics import median

from bench.findings import Findings, Row
from bench.site import DEFAULT_KAFKA, DURABLE_KAFKA, KAFKA_AGAIN, WEIRLOG, Side, Site, in_turns
from bench.workloads import BULK, KEYED
from brokers import Broker
from clusters import Cluster

BROKERS = 3
WORKLOADS = (KEYED, BULK)


def measure(site: Site, findings: Findings) -> None:
    with ExitStack() as cleanup:

        def warm_cluster(name: str, brokers: list[Broker]) -> Side:
            cleanup.enter_context(Cluster(brokers))
            side = Side(name, brokers, awake_throughout=True)
            site.warm_up(side, WORKLOADS)
            return side

        kafka = warm_cluster(DEFAULT_KAFKA, [site.kafka(roaming=True) for _ in range(BROKERS)])
        ours = warm_cluster(WEIRLOG, [site.dealt_weirlog(node) for node in range(BROKERS)])
        sides = [ours, kafka, *(replace(kafka, name=name) for name in (DURABLE_KAFKA, KAFKA_AGAIN))]
        for workload in WORKLOADS:
            rates, cores = defaultdict(list), defaultdict(list)
            for side in in_turns(sides, site.plan.rounds):
                taken = site.measure(side, workload, roaming=True)
                rates[side.name].append(taken.rate(workload))
                cores[side.name].append(taken.usage.cost + taken.usage.client)
            findings.method.append(
                f"With three replicas and {workload.name}, brokers, kernel and generator use "
                f"{median(cores[WEIRLOG]):.2f} of two cores for weirlog, and "
                f"{median(cores[DEFAULT_KAFKA]):.2f} for Kafka."
            )
            row = Row(f"three replicas, {workload.name}, {workload.unit}", rates, in_chart=True)
            findings.rows.append(row.judged(1, to=DURABLE_KAFKA))
