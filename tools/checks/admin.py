"""Administers a cluster with Kafka's own tools."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from clusters import SETTLE_TIMEOUT_S, Cluster, View
from processes import ToolError, wait_until
from toolbox import Toolbox


class Quorum(NamedTuple):
    leader: int
    epoch: int
    # Each one's directory id, where it is known.
    voters: dict[int, str | None]
    observers: set[int]


@dataclass(frozen=True)
class Admin:
    cluster: Cluster
    toolbox: Toolbox

    def run(self, tool: str, *arguments: object) -> str:
        outcome = self.toolbox.call(self.cluster.contact, tool, *arguments)
        if outcome.status != 0:
            words = " ".join(map(str, arguments))
            raise ToolError(f"kafka-{tool} {words} failed:\n{outcome.stdout}{outcome.stderr}")
        return outcome.stdout

    def create_topic(self, name: str, partitions: int, *options: object) -> None:
        self.run("topics", "--create", "--topic", name, "--partitions", partitions, *options)
        self._wait_for_leaders(name, partitions)

    def place_topic(self, name: str, replicas: str, *options: object) -> None:
        """Creates a topic on chosen brokers: "0:1,1:2" is two partitions of two replicas."""
        self.run("topics", "--create", "--topic", name, "--replica-assignment", replicas, *options)
        self._wait_for_leaders(name, len(replicas.split(",")))

    def quorum(self) -> Quorum:
        status = self.run("metadata-quorum", "describe", "--status")
        fields = dict(re.findall(r"^(\w+):\s+(.*)$", status, re.MULTILINE))
        voters, observers = (
            {member["id"]: member.get("directoryId") for member in json.loads(fields[name])}
            for name in ("CurrentVoters", "CurrentObservers")
        )
        return Quorum(int(fields["LeaderId"]), int(fields["LeaderEpoch"]), voters, set(observers))

    def elect_preferred(self) -> str:
        """Returns what the tool said, once every broker names the preferred leaders."""
        said = self.run("leader-election", "--election-type", "preferred", "--all-topic-partitions")
        self.cluster.wait_for("the preferred leaders", has_preferred_leaders)
        return said

    def write_json(self, name: str, content: object) -> Path:
        file = self.cluster[0].data_dir.with_name(name)
        file.write_text(json.dumps(content))
        return file

    def start_moves(self, topic: str, replicas: Mapping[int, Sequence[int]], throttle: int) -> Path:
        """Returns the file with the plan. The throttle is in bytes a second."""
        moves = [{"topic": topic, "partition": n, "replicas": to} for n, to in replicas.items()]
        plan = self.write_json("plan.json", {"version": 1, "partitions": moves})
        said = self.reassign(plan, "--execute", "--throttle", throttle)
        if "Successfully started partition reassignment" not in said:
            raise ToolError(f"kafka-reassign-partitions said: {said}")
        return plan

    def finish_moves(self, plan: Path) -> str:
        """Verifies until the tool clears the throttle, and returns what it said then."""
        said = ""

        def is_done() -> bool:
            nonlocal said
            said = self.reassign(plan, "--verify")
            return "Clearing" in said

        wait_until(is_done, "the reassignment to complete", SETTLE_TIMEOUT_S, interval_s=0.3)
        return said

    def reassign(self, plan: Path, *options: object) -> str:
        return self.run("reassign-partitions", "--reassignment-json-file", plan, *options)

    def _wait_for_leaders(self, topic: str, partitions: int) -> None:
        self.cluster.wait_for(
            f"{topic} to have leaders",
            lambda view: sum(each.leader >= 0 for each in view.of(topic)) == partitions,
        )


def has_preferred_leaders(view: View) -> bool:
    return all(each.leader == each.replicas[0] for each in view.partitions)
