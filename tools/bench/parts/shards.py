"""One shard against two, and what a hop between them costs."""

import socket
import time
from collections import defaultdict
from contextlib import ExitStack
from statistics import median

from bench import offsets
from bench.findings import Findings
from bench.load import Measurement
from bench.site import WEIRLOG, Side, Site, in_turns
from bench.workloads import BULK, CHATTY, Workload
from brokers import HOST, Broker, frame
from reporting import spread, table

PAIR = Workload("pair", partitions=2)
ROUND_TRIPS = 5000


def measure(site: Site, findings: Findings) -> None:
    rows = []
    with site.weirlog(shards=2) as broker:
        one, two = site.side(WEIRLOG), Side("two shards", [broker])
        for workload in (CHATTY, BULK):
            runs = defaultdict(list)
            for side in in_turns([one, two], site.plan.rounds):
                runs[side.name].append(site.measure(side, workload, roaming=side is two))
            rows += _rows(workload, [runs[one.name], runs[two.name]])
        with site.turn(two), site.topic(two, PAIR) as topic:
            hops_us = [_hop_us(broker, topic) for _ in range(site.plan.rounds)]
    findings.sections["One shard against two"] = (
        f"{table(['', 'One shard', 'Two shards'], rows)}\n\n"
        "Two shards share their CPUs with the generator, so their rate says little, and their CPU "
        "cost says more: half of their requests go to the other shard and back. On an idle broker "
        f"that hop, which has to wake a shard each way, adds {spread(hops_us)} µs to a request."
    )


def _rows(workload: Workload, columns: list[list[Measurement]]) -> list[list[str]]:
    def request_us(run: Measurement) -> float:
        records = run.report["produce"]["records_per_second"]
        return float(1e6 * run.usage.cost * run.report["settings"]["batch_size"] / records)

    rates = (spread(run.rate(workload) for run in runs) for runs in columns)
    costs = (spread(map(request_us, runs), ",.1f") for runs in columns)
    return [
        [f"{workload.name}, {workload.unit}", *rates],
        [f"{workload.name}, CPU µs a request", *costs],
    ]


def _hop_us(broker: Broker, topic: str) -> float:
    """Connections and partitions are each dealt round the shards, so of two connections that ask
    about two partitions, two pairs meet on one shard and two must hop."""
    with ExitStack() as cleanup:
        address = (HOST, broker.port)
        streams = [cleanup.enter_context(socket.create_connection(address)) for _ in range(2)]
        times_us = [[_round_trip_us(each, topic, index) for index in (0, 1)] for each in streams]
    return abs(times_us[0][0] + times_us[1][1] - times_us[0][1] - times_us[1][0]) / 2


def _round_trip_us(stream: socket.socket, topic: str, partition: int) -> float:
    request = frame(offsets.KEY, offsets.VERSION, offsets.request(topic, [partition]))
    times_ns = []
    for _ in range(ROUND_TRIPS):
        sent_ns = time.perf_counter_ns()
        stream.sendall(request)
        stream.recv(4096)
        times_ns.append(time.perf_counter_ns() - sent_ns)
    return median(times_ns) / 1000
