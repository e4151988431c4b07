"""A consumer group on a topic of its own: its members, and what the broker says of it."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

from confluent_kafka import ConsumerGroupState, ConsumerGroupTopicPartitions, KafkaException
from confluent_kafka.admin import AdminClient

from brokers import Broker
from members import DRIVERS, Delivery, Member
from processes import ToolError, wait_until
from records import Record, now_ms
from topics import TIMEOUT_S, Writer, create_topic

PARTITIONS = 4
RECORDS_A_ROUND = 5


class Group(AbstractContextManager["Group"]):
    """Used as a context manager, it leaves no member running."""

    def __init__(self, broker: Broker, client: str, session_ms: int, *mode: str) -> None:
        self.topic = create_topic(broker, PARTITIONS)
        self.name = f"{client}-on-{self.topic.name}"
        self._command = [*DRIVERS[client], broker.address, self.topic.name, self.name]
        self._options = [session_ms, *mode]
        self._members: list[Member] = []
        self._rounds = 0
        self._admins: dict[int, AdminClient] = {}

    def __exit__(self, *_: object) -> None:
        for member in self._members:
            member.kill()

    def start(self, name: str) -> Member:
        command = [*self._command, name, *self._options]
        self._members.append(Member(name, command, self.topic.broker.data_dir.parent))
        return self._members[-1]

    def write_round(self) -> list[Delivery]:
        """Writes a few records to every partition."""
        writer = Writer(self.topic, {"enable.idempotence": True})
        for partition in range(PARTITIONS):
            values = (f"{self._rounds}.{partition}.{n}" for n in range(RECORDS_A_ROUND))
            writer.send((Record(None, value, (), now_ms()) for value in values), partition)
        writer.flush()
        self._rounds += 1
        return [
            Delivery(partition, offset, str(record.value))
            for partition, log in writer.acknowledged.items()
            for offset, record in log
        ]

    def owners(self) -> dict[str, set[int]] | None:
        """Each member's partitions, or None during a rebalance."""
        answers = self._admin.describe_consumer_groups([self.name], request_timeout=TIMEOUT_S)
        group = answers[self.name].result()
        if group.state not in (ConsumerGroupState.STABLE, ConsumerGroupState.EMPTY):
            return None
        owners = {
            member.client_id: {each.partition for each in member.assignment.topic_partitions}
            for member in group.members
        }
        assert len(owners) == len(group.members), f"two members of {self.name} share a name"
        return owners

    def committed(self) -> dict[int, int]:
        request = [ConsumerGroupTopicPartitions(self.name)]
        answers = self._admin.list_consumer_group_offsets(request, request_timeout=TIMEOUT_S)
        return {e.partition: e.offset for e in answers[self.name].result().topic_partitions}

    def wait_for_even_shares(self, *members: Member) -> dict[str, set[int]]:
        """Waits until the group is these members, and each partition has one owner."""
        sizes = {member.name: PARTITIONS // len(members) for member in members}
        owners: dict[str, set[int]] = {}

        def is_even() -> bool:
            nonlocal owners
            owners = self.owners() or {}
            return {name: len(owned) for name, owned in owners.items()} == sizes

        self._wait(is_even, f"shares of {sizes}", members)
        assert set().union(*owners.values()) == set(range(PARTITIONS))
        return owners

    def expect(
        self, member: Member, records: Iterable[Delivery], *, allow_repeats: bool = False
    ) -> None:
        """Since it started, the member has read these records: once, in order, and no others."""
        wanted = sorted(records)
        self._wait(lambda: set(wanted) <= set(member.records()), f"{member.name} to read", [member])
        read = dict.fromkeys(member.records()) if allow_repeats else member.records()
        by_partition = sorted(read, key=lambda record: record.partition)
        assert by_partition == wanted, f"{member.name} read {by_partition}, not {wanted}"

    def wait_for_commits(self) -> None:
        ends = dict.fromkeys(range(PARTITIONS), self._rounds * RECORDS_A_ROUND)
        self._wait(lambda: self.committed() == ends, f"commits at {ends}", [])

    def logs(self) -> str:
        return "\n".join(
            f"-- {member.name} of {self.name} read {len(member.records())} records and logged:\n"
            + member.log()[-3000:]
            for member in self._members
        )

    @property
    def _admin(self) -> AdminClient:
        # One that has seen the broker die may never find the coordinator again, Kafka's included.
        broker = self.topic.broker
        if broker.pid not in self._admins:
            settings: dict[str, Any] = {"bootstrap.servers": broker.address, "log_level": 0}
            self._admins = {broker.pid: AdminClient(settings)}
        return self._admins[broker.pid]

    def _wait(self, condition: Callable[[], bool], what: str, alive: Iterable[Member]) -> None:
        errors: set[str] = set()

        def holds() -> bool:
            self.topic.broker.check_running()
            for member in alive:
                assert member.exit_status() is None, f"{member.name} has exited"
            try:
                return condition()
            except KafkaException as error:
                # The coordinator may still be loading, and the group may not exist yet.
                errors.add(str(error))
                return False

        try:
            wait_until(holds, f"{what} in {self.name}", TIMEOUT_S, interval_s=0.2)
        except ToolError as failure:
            failure.add_note(f"Errors from the broker meanwhile: {sorted(errors)}")
            raise


def within(partitions: set[int], records: Iterable[Delivery]) -> list[Delivery]:
    return [record for record in records if record.partition in partitions]
