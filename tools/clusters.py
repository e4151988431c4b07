"""Makes a cluster of brokers of either kind, from Kafka's own cluster settings."""

import io
import signal
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

from brokers import Broker, Weirlog
from processes import ToolError, wait_until

SETTLE_TIMEOUT_S = 120


class Partition(NamedTuple):
    topic: str
    number: int
    # -1 if it has none.
    leader: int
    leader_epoch: int
    replicas: list[int]
    in_sync: list[int]


class View(NamedTuple):
    """What one broker says of the cluster."""

    brokers: set[int]
    partitions: list[Partition]

    def of(self, topic: str) -> list[Partition]:
        return [partition for partition in self.partitions if partition.topic == topic]


def view_from(broker: Broker) -> View:
    """Asks for Metadata directly: a client library would choose the broker, and cache."""
    all_topics, never_create = b"\xff\xff\xff\xff", b"\0"
    answer = io.BytesIO(broker.ask(api_key=3, version=7, body=all_topics + never_create))

    def number(code: str = "i") -> int:
        return int(struct.unpack(f">{code}", answer.read(struct.calcsize(code)))[0])

    def text() -> str:
        return answer.read(max(0, number("h"))).decode()

    def nodes() -> list[int]:
        return [number() for _ in range(number())]

    _throttle_ms = number()
    brokers = {(number(), text(), number(), text())[0] for _ in range(number())}
    _cluster_id, _controller = text(), number()
    partitions = []
    for _ in range(number()):
        _error, topic, _is_internal = number("h"), text(), number("b")
        for _ in range(number()):
            _error = number("h")
            partitions.append(Partition(topic, number(), number(), number(), nodes(), nodes()))
            _offline = nodes()
    return View(brokers, sorted(partitions))


class Cluster:
    """A broker's node id is its position. Entering starts the voters; leaving kills them all."""

    def __init__(self, brokers: Sequence[Broker], voters: Sequence[int] = (0, 1, 2)) -> None:
        self.brokers = brokers
        self.bootstrap = ",".join(broker.address for broker in brokers)
        self._voters = voters = voters[: len(brokers)]
        replicas = min(3, len(brokers))
        for node, broker in enumerate(brokers):
            broker.settings |= {
                "node.id": node,
                "offsets.topic.replication.factor": replicas,
                "transaction.state.log.replication.factor": replicas,
                "transaction.state.log.min.isr": replicas // 2 + 1,
            }
            if isinstance(broker, Weirlog):
                # Unset, it follows the size of the cluster.
                del broker.settings["offsets.topic.replication.factor"]
        self.list_voters(voters)

    def __enter__(self) -> Self:
        try:
            self.start(*self._voters)
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def __getitem__(self, node: int) -> Broker:
        return self.brokers[node]

    @property
    def running(self) -> list[int]:
        return [node for node, broker in enumerate(self.brokers) if broker.is_running]

    @property
    def contact(self) -> Broker:
        """A running broker, for a client that takes one address."""
        return self[self.running[0]]

    def list_voters(self, voters: Iterable[int]) -> None:
        """Changes every broker's file, which counts from its next start."""
        listed = ",".join(f"{node}@{self[node].controller_address}" for node in voters)
        for broker in self.brokers:
            broker.settings["controller.quorum.voters"] = listed

    def start(self, *nodes: int) -> None:
        """Returns once every running broker knows all the others."""
        for node in nodes:
            self[node].launch()
        for node in nodes:
            self[node].wait_for_answer()
        self.wait_for("every broker to be listed", lambda view: view.brokers == set(self.running))

    def kill(self) -> None:
        """All at once: none lives to see another die."""
        for node in self.running:
            self[node].send_signal(signal.SIGKILL)
        for broker in self.brokers:
            broker.kill()

    def check_running(self) -> None:
        for node in self.running:
            self[node].check_running()

    def view(self) -> View:
        return view_from(self.contact)

    def wait_for(self, what: str, holds: Callable[[View], object]) -> None:
        """Waits until it holds in the view of every running broker."""
        doubter = ""

        def all_agree() -> bool:
            nonlocal doubter
            self.check_running()
            for node in self.running:
                try:
                    view = view_from(self[node])
                except OSError as error:
                    doubter = f"Broker {node} does not answer: {error}"
                    return False
                if not holds(view):
                    doubter = f"Broker {node} says: {view}"
                    return False
            return True

        try:
            wait_until(all_agree, what, SETTLE_TIMEOUT_S, interval_s=0.1)
        except ToolError as error:
            raise ToolError(f"{error}. {doubter}") from None

    def wait_until_in_sync(self) -> None:
        def is_whole(view: View) -> bool:
            return view.brokers == set(self.running) and all(
                each.leader >= 0 and set(each.in_sync) == set(each.replicas)
                for each in view.partitions
            )

        self.wait_for("every replica to be in sync", is_whole)

    def wait_until_unused(self, node: int) -> None:
        def is_unused(view: View) -> bool:
            return node not in view.brokers and all(node not in e.in_sync for e in view.partitions)

        self.wait_for(f"broker {node} to leave every in-sync list", is_unused)

    def log_tails(self) -> str:
        tails = (f"-- broker {n} logged:\n{each.log_tail()}" for n, each in enumerate(self.brokers))
        return "\n".join(tails)
