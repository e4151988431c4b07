"""What a partition shows at each isolation level."""

import signal
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import closing

from confluent_kafka import Consumer, KafkaError, TopicPartition

from brokers import Broker
from processes import ToolError, wait_until
from topics import TIMEOUT_S, Topic, assigned

COMMITTED, UNCOMMITTED = "read_committed", "read_uncommitted"
# Time for the broker to finish a commit that a client has already sent.
COMMIT_IN_FLIGHT_S = 0.3


def end_offset(leader: Broker, topic: str, partition: int, isolation: str) -> int | None:
    """Asks for ListOffsets directly, which is quick enough to catch a transaction while it is open.

    The answer is None if the broker refuses, as one does that has just gained or lost the lead.
    """
    consumer, latest = -1, -1
    body = struct.pack(">ibih", consumer, isolation == COMMITTED, 1, len(topic)) + topic.encode()
    answer = leader.ask(api_key=2, version=2, body=body + struct.pack(">iiq", 1, partition, latest))
    error, _timestamp, offset = struct.unpack(">hqq", answer[-18:])
    return None if error else int(offset)


def has_open_transaction(leader: Broker, topic: str, partition: int) -> bool:
    # In this order, a write between the two questions cannot look like a transaction.
    end = end_offset(leader, topic, partition, UNCOMMITTED)
    stable = end_offset(leader, topic, partition, COMMITTED)
    return end is not None and stable is not None and stable < end


def coordinates_open(broker: Broker, part_of_id: str) -> bool:
    """Whether ListTransactions names an ongoing transaction with this in its transactional id."""
    no_tags, only_ongoing, any_producer = b"\0", b"\x02\x08Ongoing", b"\x01"
    body = no_tags + only_ongoing + any_producer + no_tags
    return part_of_id.encode() in broker.ask(api_key=66, version=0, body=body)


def wait_until_decided(topic: Topic) -> None:
    """Kafka answers a commit or an abort before it writes the markers."""
    wait_until(
        lambda: (
            not any(
                has_open_transaction(topic.broker, topic.name, n) for n in range(topic.partitions)
            )
        ),
        f"every transaction in {topic.name} to end",
        TIMEOUT_S,
    )


def freeze_while(send_signal: Callable[[int], None], is_open: Callable[[], bool]) -> None:
    """Leaves a process stopped in the middle of a transaction, so that a kill cannot miss it."""

    def is_caught() -> bool:
        if not is_open():
            return False
        send_signal(signal.SIGSTOP)
        time.sleep(COMMIT_IN_FLIGHT_S)
        if is_open():
            return True
        send_signal(signal.SIGCONT)
        return False

    wait_until(is_caught, "a transaction to stay open", 2 * TIMEOUT_S)


def reader(bootstrap: str, topic: str, partitions: int, isolation: str) -> Consumer:
    """A consumer at the start of every partition, which reports each end that it reaches."""
    settings = {
        "isolation.level": isolation,
        "enable.partition.eof": True,
        "fetch.wait.max.ms": 50,
        "reconnect.backoff.max.ms": 500,
        "log_level": 2,
    }
    return assigned(bootstrap, [TopicPartition(topic, n, 0) for n in range(partitions)], settings)


def to_the_end(topic: Topic, isolation: str) -> Iterator[tuple[int, str, str]]:
    """The partition, key and value of everything that a new consumer can read now."""
    unfinished = set(range(topic.partitions))
    with closing(reader(topic.broker.address, topic.name, topic.partitions, isolation)) as consumer:
        while unfinished:
            if (message := consumer.poll(TIMEOUT_S)) is None:
                raise ToolError(f"a consumer never reached the end of {topic.name} {unfinished}")
            partition, error = message.partition(), message.error()
            if error is not None and error.code() != KafkaError._PARTITION_EOF:
                raise ToolError(f"reading {topic.name} failed: {error}")
            assert partition is not None
            if error is None:
                yield partition, (message.key() or b"").decode(), (message.value() or b"").decode()
            else:
                unfinished.discard(partition)


def visible(topic: Topic, isolation: str) -> list[list[str]]:
    """The values that a new consumer can read now, by partition."""
    values: list[list[str]] = [[] for _ in range(topic.partitions)]
    for partition, _, value in to_the_end(topic, isolation):
        values[partition].append(value)
    return values
