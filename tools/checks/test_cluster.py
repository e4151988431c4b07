"""Kafka's tools and real clients work against three brokers, also while one of them is down."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

import pytest

import kgo
from admin import Admin, has_preferred_leaders
from conftest import Brokers
from processes import wait_until
from records import sample
from toolbox import Toolbox
from topics import TIMEOUT_S, Topic, Writer
from traffic import Traffic

NODES = {0, 1, 2}
PERIOD_MS = 20
STILL = {"auto.leader.rebalance.enable": "false", "offsets.topic.num.partitions": 3}

pytestmark = pytest.mark.timeout(400)


class Row(NamedTuple):
    leader: int
    replicas: list[int]
    in_sync: set[int]


@pytest.fixture
def balancing(brokers: Brokers, toolbox: Toolbox) -> Iterator[Admin]:
    """A cluster that soon gives leadership back, which Kafka does every five minutes by default."""
    with brokers.cluster({"leader.imbalance.check.interval.seconds": 1}) as cluster:
        yield Admin(cluster, toolbox)


@pytest.fixture
def admin(brokers: Brokers, toolbox: Toolbox) -> Iterator[Admin]:
    """A cluster whose leaders stay where they are."""
    with brokers.cluster(STILL) as cluster:
        yield Admin(cluster, toolbox)


def describe(admin: Admin, topic: str) -> list[Row]:
    """Each partition's leader, replicas and in-sync replicas, as kafka-topics prints them."""
    said = admin.run("topics", "--describe", "--topic", topic)
    rows = re.findall(r"\tLeader: (\d+)\tReplicas: ([\d,]+)\tIsr: ([\d,]+)", said)
    return [Row(int(leader), ids(replicas), set(ids(isr))) for leader, replicas, isr in rows]


def ids(text: str) -> list[int]:
    return [int(word) for word in text.split(",")]


def test_leaders_and_in_sync_lists_follow_a_broker_that_stops_and_returns(balancing: Admin) -> None:
    cluster = balancing.cluster
    balancing.create_topic("months", 7, "--replication-factor", 3)
    wanted = [{f"months-{n}" for n in range(7)}] * 3
    wait_until(
        lambda: [{f.name for f in b.data_dir.glob("months-*")} for b in cluster.brokers] == wanted,
        "every broker to have the folders months-0 to months-6",
        TIMEOUT_S,
    )
    before = describe(balancing, "months")
    assert len(before) == 7
    for leader, replicas, in_sync in before:
        assert (leader, sorted(replicas), in_sync) == (replicas[0], [0, 1, 2], NODES)
    assert {leader for leader, _, _ in before} == NODES

    with Traffic(cluster, "months", PERIOD_MS) as traffic:
        reader = traffic.join("confluent-kafka")
        traffic.wait_for_progress(reader)

        cluster[1].stop()
        cluster.wait_until_unused(1)
        for old, (leader, replicas, in_sync) in zip(
            before, describe(balancing, "months"), strict=True
        ):
            assert leader in ({0, 2} if old.leader == 1 else {old.leader})
            assert (replicas, in_sync) == (old.replicas, {0, 2})
        traffic.wait_for_progress(reader)

        cluster.start(1)
        cluster.wait_until_in_sync()
        cluster.wait_for("the preferred leaders to return", has_preferred_leaders)
        assert describe(balancing, "months") == before
        traffic.wait_for_progress(reader)
        traffic.finish()
        traffic.check_readers()


def test_group_and_idempotent_producer_outlive_kill_9_of_their_brokers(admin: Admin) -> None:
    cluster = admin.cluster
    # Each broker leads a partition, so the coordinator does too.
    admin.create_topic("orders", 3, "--replication-factor", 3, "--config", "min.insync.replicas=2")
    with Traffic(cluster, "orders", PERIOD_MS) as traffic:

        def kill_coordinator() -> int:
            said = admin.run("consumer-groups", "--describe", "--group", traffic.group, "--state")
            (node,) = map(int, re.findall(r":\d+ +\((\d+)\)", said))
            assert node in {each.leader for each in cluster.view().of("orders")}
            cluster[node].kill()
            return node

        first = traffic.join("java")
        traffic.wait_for_progress(first)
        killed = kill_coordinator()
        traffic.wait_for_progress(first)
        cluster.start(killed)
        cluster.wait_until_in_sync()
        admin.elect_preferred()
        traffic.wait_for_progress(first)

        # The next member has only the commits, which a coordinator that is now dead took.
        first.close()
        kill_coordinator()
        traffic.wait_for_progress(traffic.join("franz-go"))
        traffic.finish()
        traffic.check_readers()


def test_reassign_partitions_moves_replicas_under_a_throttle(admin: Admin) -> None:
    cluster = admin.cluster
    admin.place_topic("moved", "0:1,1:0")
    topic = Topic(cluster[1], "moved", 2)
    writer = Writer(topic, {"enable.idempotence": True, "batch.num.messages": 100})
    for partition in range(topic.partitions):
        # More than the one fetch that a throttle lets through before it can act.
        writer.send(sample(8000), partition)
    writer.flush()

    topics = admin.write_json("topics.json", {"version": 1, "topics": [{"topic": "moved"}]})
    options = ["--generate", "--topics-to-move-json-file", topics, "--broker-list", "1,2"]
    proposal = json.loads(admin.run("reassign-partitions", *options).splitlines()[-1])
    replicas = {each["partition"]: each["replicas"] for each in proposal["partitions"]}
    assert [sorted(replicas[n]) for n in range(2)] == [[1, 2], [1, 2]]

    # At this rate the move would take minutes.
    plan = admin.start_moves("moved", replicas, throttle=20_000)
    cluster.wait_for("the move", lambda view: all(2 in e.replicas for e in view.of("moved")))
    assert admin.run("reassign-partitions", "--list").count("adding: 2. removing: 0.") == 2
    assert admin.reassign(plan, "--verify").count("is still in progress") == 2
    assert "follower.replication.throttled.rate=20000 " in broker_settings(admin, 2)

    admin.reassign(plan, "--execute", "--additional", "--throttle", 100_000_000)
    assert admin.finish_moves(plan).count("is completed") == 2
    cluster.wait_for(
        "the new replicas", lambda v: {e.number: e.replicas for e in v.of("moved")} == replicas
    )
    wait_until(lambda: "throttled" not in broker_settings(admin, 2), "no throttle", TIMEOUT_S)
    old = Topic(cluster[0], "moved", 2)
    wait_until(lambda: not any(old.folder(n).exists() for n in range(2)), "removal", TIMEOUT_S)

    cluster[1].stop()
    cluster.wait_until_unused(1)
    assert Topic(cluster[2], "moved", 2).read_all() == writer.acknowledged


def broker_settings(admin: Admin, node: int) -> str:
    return admin.run("configs", "--describe", "--entity-type", "brokers", "--entity-name", node)


def test_leader_election_gives_a_partition_back_to_its_first_replica(admin: Admin) -> None:
    cluster = admin.cluster
    admin.place_topic("led", "2:1:0,0:1:2")
    election = ["--election-type", "preferred", "--topic", "led", "--partition"]

    cluster[2].stop()
    cluster.wait_until_unused(2)
    refusal = admin.toolbox.call(cluster.contact, "leader-election", *election, 0)
    assert refusal.status == 1
    assert "PreferredLeaderNotAvailableException" in refusal.stdout + refusal.stderr

    cluster.start(2)
    cluster.wait_until_in_sync()
    assert [leader for leader, _, _ in describe(admin, "led")] == [1, 0]
    said = admin.run("leader-election", *election, 1)
    assert said == "Valid replica already elected for partitions led-1\n"
    said = admin.elect_preferred()
    assert said == "Successfully completed leader election (PREFERRED) for partitions led-0\n"
    assert [leader for leader, _, _ in describe(admin, "led")] == [2, 0]


def test_metadata_quorum_shows_the_voters_and_a_new_leader(admin: Admin) -> None:
    before = admin.quorum()
    assert (set(before.voters), before.observers) == (NODES, set())
    said = admin.run("metadata-quorum", "describe", "--replication")
    roles = {int(words[0]): words[-1] for words in map(str.split, said.splitlines()[1:])}
    assert roles == dict.fromkeys(NODES, "Follower") | {before.leader: "Leader"}

    admin.cluster[before.leader].kill()
    admin.cluster.wait_until_unused(before.leader)
    after = admin.quorum()
    assert after.leader in NODES - {before.leader}
    assert after.epoch > before.epoch
    assert after.voters == before.voters


def test_franz_go_passes_its_own_quick_tests(brokers: Brokers, toolbox: Toolbox) -> None:
    """`tools/cluster franz` adds the slow ones, and lists those that skip themselves."""
    slow = {"TestGroupETL", "TestClient_Produce", "TestIssue523", "TestIssue865"}
    names = sorted(set(kgo.integration_tests()) - slow)
    cluster = brokers.cluster(STILL | {"transaction.state.log.num.partitions": 3})
    scram_seeds = kgo.add_scram_listeners(cluster)
    with cluster:
        results = kgo.run_tests(names, Admin(cluster, toolbox), scram_seeds, 1000, limit_s=300)
        failed = {name: result for name, result in results.items() if result.is_failure}
        assert not failed, "\n".join(result.output[-3000:] for result in failed.values())
        for name in ("TestGroupSimple/classic", "TestTxnEtl/range", "TestSCRAMAuth"):
            assert results[name].verdict == "pass"
        cluster.check_running()
