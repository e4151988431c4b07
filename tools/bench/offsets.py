"""ListOffsets by hand: the cheapest request that a partition's own shard must answer."""

import struct
from collections.abc import Sequence

from brokers import Broker

KEY, VERSION = 2, 1
LATEST = -1
# A partition's index, error, timestamp and offset.
ANSWER = struct.Struct(">ihqq")


def request(topic: str, partitions: Sequence[int]) -> bytes:
    consumer, topics = -1, 1
    head = struct.pack(">iih", consumer, topics, len(topic)) + topic.encode()
    asked = (struct.pack(">iq", partition, LATEST) for partition in partitions)
    return head + len(partitions).to_bytes(4) + b"".join(asked)


def all_served(broker: Broker, topic: str, partitions: Sequence[int]) -> bool:
    """Whether each partition answers, and holds records."""
    try:
        answer = broker.ask(KEY, VERSION, request(topic, partitions))
    except OSError:
        return False
    answers = ANSWER.iter_unpack(answer[-ANSWER.size * len(partitions) :])
    return all(error == 0 and offset > 0 for _, error, _, offset in answers)
