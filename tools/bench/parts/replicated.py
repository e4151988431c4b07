"""Three brokers with three replicas of everything. They and the generator share both CPUs."""

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace

from bench.findings import Findings, Row, at_least
from bench.site import DEFAULT_KAFKA, DURABLE_KAFKA, WEIRLOG, Side, Site, in_turns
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
        sides = [ours, kafka, replace(kafka, name=DURABLE_KAFKA)]
        for workload in WORKLOADS:
            rates = defaultdict(list)
            for side in in_turns(sides, site.plan.rounds):
                rates[side.name].append(site.measure(side, workload, roaming=True).rate(workload))
            row = Row(f"three replicas, {workload.name}, {workload.unit}", rates, in_chart=True)
            verdict = at_least(row.ratio(to=DURABLE_KAFKA), 1, "durable Kafka")
            findings.rows.append(replace(row, target=verdict))
