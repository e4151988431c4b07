"""Grows, reshapes, wipes, restarts and kills a cluster under load, and loses nothing.

The Java producer and a Java group member run from first to last, at their default timeouts. No
record may fail, be lost or be repeated, and the replicas' files must end up identical.
"""

import itertools
import json
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from admin import Admin, has_preferred_leaders
from bench import machine
from brokers import LOOPBACK
from clusters import SETTLE_TIMEOUT_S, Cluster
from members import Member
from processes import run as run_command
from processes import wait_until
from reporting import bullets, table
from traffic import Traffic
from trials.replicas import compare_replicas
from trials.site import Report, Site, progress

TOPIC = "ledger"
PARTITIONS = 6
PERIOD_MS = 5
THROTTLE_BYTES = 2 * machine.MIB


@dataclass(frozen=True)
class Life:
    """The steps, each of which builds on those before it. Their docstrings go in the report."""

    binary: Path
    admin: Admin
    cluster: Cluster
    # Those of node 0 as one of a cluster.
    joined_settings: dict[str, object]

    def serve_alone(self) -> None:
        """One broker, with no cluster settings, takes data"""
        time.sleep(5)

    def grow(self) -> None:
        """It restarts with a controller listener, and two empty brokers join"""
        self.cluster[0].stop()
        self.cluster[0].settings = self.joined_settings
        self.cluster.start(0, 1, 2)
        self._wait_for_voters(0, 1, 2)

    def reassign(self) -> None:
        """kafka-reassign-partitions takes the topic to three replicas, throttled"""
        replicas = {n: [(n + step) % 3 for step in range(3)] for n in range(PARTITIONS)}
        self.admin.finish_moves(self.admin.start_moves(TOPIC, replicas, THROTTLE_BYTES))
        self.cluster.wait_for(
            "three replicas of every partition, the internal ones too",
            lambda view: all(len(each.replicas) == 3 for each in view.partitions),
        )

    def add_a_fourth(self) -> None:
        """A fourth joins: `weirlog cluster rebalance`, `voter add 3`"""
        self.cluster.start(3)
        self._command("rebalance", "--throttle", THROTTLE_BYTES)
        self.cluster.wait_for(
            "broker 3 to have its share",
            lambda view: sum(3 in each.replicas for each in view.of(TOPIC)) in (4, 5),
        )
        self._command("voter", "add", 3)
        self._wait_for_voters(0, 1, 2, 3)

    def drain(self) -> None:
        """The first goes: `drain 0`, `voter remove 0`, SIGTERM, `remove 0`"""
        self._command("drain", 0, "--throttle", THROTTLE_BYTES)
        self.cluster.wait_for(
            "broker 0 to be empty", lambda view: all(0 not in e.replicas for e in view.partitions)
        )
        self._command("voter", "remove", 0)
        self.cluster[0].stop()
        self.cluster.wait_until_in_sync()
        self._command("remove", 0)
        self.cluster.list_voters([1, 2, 3])
        self._wait_for_voters(1, 2, 3)

    def replace_a_voter(self) -> None:
        """The controller gets `kill -9` and an empty disk, and returns"""
        before = self.admin.quorum()
        node = before.leader
        self.cluster[node].kill()
        shutil.rmtree(self.cluster[node].data_dir)
        self.cluster.start(node)
        wait_until(
            lambda: self.admin.quorum().voters.get(node) not in (None, before.voters[node]),
            f"node {node} to vote with its new directory",
            SETTLE_TIMEOUT_S,
        )
        self._wait_for_voters(1, 2, 3)

    def roll(self) -> None:
        """Each in turn gets SIGTERM and returns"""
        for node in self.cluster.running:
            self.cluster[node].stop()
            self.cluster.wait_until_unused(node)
            self.cluster.start(node)
            self.cluster.wait_until_in_sync()
        self.cluster.wait_for("the preferred leaders to return", has_preferred_leaders)

    def crash(self) -> None:
        """All three get `kill -9` at once, and return"""
        nodes = self.cluster.running
        self.cluster.kill()
        self.cluster.start(*nodes)

    def _command(self, *words: object) -> str:
        command = [self.binary, "cluster", *words, "--bootstrap", self.cluster.bootstrap]
        return run_command(command, timeout_s=2 * SETTLE_TIMEOUT_S)

    def _wait_for_voters(self, *nodes: int) -> None:
        def are_voters() -> bool:
            self.cluster.check_running()
            return bool(json.loads(self._command("describe", "--json"))["voters"] == list(nodes))

        wait_until(are_voters, f"the voters to be {nodes}", SETTLE_TIMEOUT_S, interval_s=0.2)


def run(site: Site) -> Report:
    assert site.binary is not None
    with site.cluster("weirlog", places=[LOOPBACK] * 4) as admin:
        cluster, first = admin.cluster, admin.cluster[0]
        life = Life(site.binary, admin, cluster, first.settings)
        first.settings = {"node.id": 0, "listeners": f"PLAINTEXT://{first.address}"}
        first.settings["log.dirs"] = first.data_dir
        cluster.start(0)
        admin.create_topic(TOPIC, PARTITIONS, "--config", f"segment.bytes={machine.MIB}")
        steps = [life.serve_alone, life.grow, life.reassign, life.add_a_fourth, life.drain]
        steps += [life.replace_a_voter, life.roll, life.crash]
        with Traffic(cluster, TOPIC, PERIOD_MS) as traffic:
            reader = traffic.join("java")
            traffic.wait_for_progress(reader)
            rows = [_take(step, cluster, traffic, reader) for step in steps]
            records = traffic.finish()
            traffic.check_readers()
            reader.close()
        partitions = compare_replicas(cluster)
    heading = ["Step", "Seconds", "Slowest acknowledgement, ms", "Batches sent again, by error"]
    notes = [
        f"Passed. All {records:,} records were acknowledged; no send failed. They were read back, "
        "and read by the group as they came: none lost, repeated or out of order.",
        f"The replicas of all {partitions} partitions, the internal ones too, hold the same bytes.",
        f"Kafka's Java producer, at its defaults, sends a record to each of {PARTITIONS} "
        f"partitions every {PERIOD_MS} ms. NOT_LEADER_OR_FOLLOWER is how it learns of a new "
        "leader; NETWORK_EXCEPTION is a request that a broker left unanswered.",
        f"{machine.describe(site.directory)}.",
    ]
    return Report(f"{table(heading, rows)}\n\n{bullets(notes)}")


def _take(
    step: Callable[[], None], cluster: Cluster, traffic: Traffic, reader: Member
) -> list[str]:
    progress(str(step.__doc__))
    began_ns, retries = time.monotonic_ns(), traffic.retries()
    step()
    cluster.wait_until_in_sync()
    traffic.wait_for_progress(reader)
    acks = [ack for ack in itertools.chain(*traffic.acks) if ack.acknowledged_ns > began_ns]
    again = sorted((traffic.retries() - retries).items())
    return [
        str(step.__doc__),
        f"{(time.monotonic_ns() - began_ns) / 1e9:.1f}",
        f"{max(ack.acknowledged_ns - ack.sent_ns for ack in acks) / 1e6:,.0f}",
        ", ".join(f"{count} {error}" for error, count in again) or "none",
    ]
