"""Measures how soon writes resume after a leader is killed, frozen or cut off, beside Kafka.

The Java producer writes steadily to three partitions on three brokers. Everything is read back at
the end, and a record that failed, is lost or is repeated fails the trial. A cut needs network
namespaces, so root or unprivileged user namespaces. A full run takes about 20 minutes.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from statistics import median
from typing import NamedTuple

from admin import Admin
from bench import machine
from brokers import LOOPBACK, Broker
from clusters import SETTLE_TIMEOUT_S, Cluster, view_from
from processes import ToolError, wait_until
from reporting import bullets, met, spread, table
from traffic import Traffic
from trials import network
from trials.site import SHARDS, Report, Site, progress

FAULTS = ("kill", "freeze", "cut")
VICTIMS = ("leader", "controller")
PERIOD_MS = 5
WARMUP_S = 2
POLL_MS = 10
TARGET_MS = 1000


@dataclass(frozen=True)
class Plan:
    kinds: Sequence[str]
    faults: Sequence[str]
    victims: Sequence[str]
    rounds: int
    kafka_silent_rounds: int
    request_timeout_ms: int

    def rounds_of(self, kind: str, fault: str) -> int:
        is_slow = kind == "kafka" and fault != "kill"
        return min(self.rounds, self.kafka_silent_rounds) if is_slow else self.rounds

    def producer_settings(self, fault: str) -> dict[str, int]:
        """A silent broker closes no connection, so only a timeout makes the client look further."""
        timeouts = ("request.timeout.ms", "socket.connection.setup.timeout.ms")
        return {} if fault == "kill" else dict.fromkeys(timeouts, self.request_timeout_ms)


class Round(NamedTuple):
    resumed_ms: float
    new_leader_ms: float


@dataclass
class Results:
    # By kind of broker, fault and victim.
    rounds: dict[tuple[str, str, str], list[Round]] = field(default_factory=dict)
    records: int = 0


def run(site: Site, plan: Plan) -> Report:
    failures, results = [], Results()
    with ExitStack() as cleanup:
        places = [LOOPBACK] * 3
        if "cut" in plan.faults:
            try:
                network.isolate()
                places = [cleanup.enter_context(network.place(node)) for node in range(3)]
            except (ToolError, OSError) as error:
                failures.append(f"the network cut was not measured: {error}")
                progress(failures[-1])
                plan = replace(plan, faults=[fault for fault in plan.faults if fault != "cut"])
        for kind in plan.kinds if plan.faults else ():
            with site.cluster(kind, places=places) as admin:
                admin.cluster.start(0, 1, 2)
                for fault in plan.faults:
                    _measure(admin, plan, kind, fault, results)
    notes = [*(f"**{failure}**" for failure in failures), *_method(site, plan, results)]
    return Report(f"{_table(plan, results)}\n\n{bullets(notes)}", failures)


def _measure(admin: Admin, plan: Plan, kind: str, fault: str, results: Results) -> None:
    topic = f"through-{fault}"
    # Partition N is led by broker N.
    admin.place_topic(topic, "0:1:2,1:2:0,2:0:1", "--config", "min.insync.replicas=2")
    with Traffic(admin.cluster, topic, PERIOD_MS, plan.producer_settings(fault)) as traffic:
        traffic.wait_for_progress()
        time.sleep(WARMUP_S)
        for victim in plan.victims:
            rounds = results.rounds[kind, fault, victim] = []
            for number in range(1, plan.rounds_of(kind, fault) + 1):
                admin.elect_preferred()
                _wait_for_steady_writes(traffic)
                controller = admin.quorum().leader
                node = controller if victim == "controller" else (controller + 1 + number % 2) % 3
                rounds.append(_round(admin.cluster, traffic, topic, fault, node))
                progress(
                    f"{kind}, {fault} of {victim} {node}, round {number}: writes resumed after "
                    f"{rounds[-1].resumed_ms:.0f} ms, "
                    f"new leader after {rounds[-1].new_leader_ms:.0f} ms"
                )
                admin.cluster.wait_until_in_sync()
        results.records += traffic.finish()


def _wait_for_steady_writes(traffic: Traffic) -> None:
    # Long enough for the client to be past its backoffs, and to have found the leaders.
    for _ in range(5):
        traffic.wait_for_progress()
        time.sleep(0.05)


def _round(cluster: Cluster, traffic: Traffic, topic: str, fault: str, node: int) -> Round:
    if (leader := cluster.view().of(topic)[node].leader) != node:
        raise ToolError(f"{topic}-{node} has passed to broker {leader} with no fault")
    witnesses = [cluster[other] for other in cluster.running if other != node]

    def has_new_leader() -> bool:
        return any(view_from(each).of(topic)[node].leader not in (node, -1) for each in witnesses)

    began_ns = time.monotonic_ns()
    with _inflict(fault, cluster, node):
        # The victim may have answered an earlier record just before the fault.
        in_force_ns = time.monotonic_ns()
        wait_until(has_new_leader, "a new leader", SETTLE_TIMEOUT_S, POLL_MS / 1000)
        elected_ns = time.monotonic_ns()
        resumed_ns = traffic.first_ack(node, sent_after_ns=in_force_ns).acknowledged_ns
    if fault == "kill":
        cluster.start(node)
    return Round((resumed_ns - began_ns) / 1e6, (elected_ns - began_ns) / 1e6)


def _inflict(fault: str, cluster: Cluster, node: int) -> AbstractContextManager[None]:
    if fault == "kill":
        return _killed(cluster[node])
    return machine.frozen(cluster[node].pid) if fault == "freeze" else network.cut_off(node)


@contextmanager
def _killed(broker: Broker) -> Iterator[None]:
    broker.kill()
    yield


def _table(plan: Plan, results: Results) -> str:
    heading = ["Fault", "Victim"]
    for kind in plan.kinds:
        name = kind.replace("kafka", "Kafka")
        heading += [f"{name}: writes resume, ms", "new leader, ms", "rounds"]
    rows = []
    for fault in plan.faults:
        for victim in plan.victims:
            row = [fault.replace("kill", "kill -9"), victim.replace("con", "leader and con", 1)]
            for kind in plan.kinds:
                rounds = results.rounds[kind, fault, victim]
                resumed, elected = zip(*rounds, strict=True)
                # The broker was ready before the client gave up on the old leader.
                is_clients = fault != "kill" and median(elected) < plan.request_timeout_ms
                mark = ", set by the client's timeout" if is_clients else ""
                row += [spread(resumed) + mark, spread(elected), str(len(rounds))]
            ours = results.rounds.get(("weirlog", fault, victim))
            if ours and fault == "kill":
                is_met = median(each.resumed_ms for each in ours) < TARGET_MS
                rows.append([*row, f"weirlog under {TARGET_MS:,}: {met(is_met)}"])
            else:
                rows.append([*row, "none"])
    return table([*heading, "Target"], rows)


def _method(site: Site, plan: Plan, results: Results) -> list[str]:
    where = "in network namespaces on one bridge" if "cut" in plan.faults else "on loopback"
    return [
        "Median (range). Writes resume: from the fault to the first acknowledgement, on the "
        "victim's partition, of a record sent after it. New leader: until another broker names "
        f"one, asked every {POLL_MS} ms.",
        f"All {results.records:,} records were acknowledged and read back: none lost, repeated or "
        "out of order.",
        f"Kafka's Java producer sends a record to each of three partitions every {PERIOD_MS} ms. "
        "For a kill it has its defaults: idempotent, acks=all, linger.ms=5, retry.backoff.ms=100, "
        "reconnect.backoff.ms=50, request.timeout.ms=30000.",
        "A freeze (SIGSTOP) or a cut (every packet dropped, the client's too) closes no "
        "connection, so the producer waits out its request timeout whatever the cluster does. For "
        "those, request.timeout.ms and socket.connection.setup.timeout.ms are "
        f"{plan.request_timeout_ms}.",
        f"Three brokers {where}, all voters, at their default timings; weirlog with {SHARDS} "
        "shards each. Replication factor 3, min.insync.replicas=2.",
        f"{machine.describe(site.directory)}.",
    ]
