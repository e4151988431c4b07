"""ListOffsets by hand: the cheapest request that a partition's own shard must answer."""

import struct
from collections.abc import Sequence

from brokers import Broker, frame

KEY, VERSION = 2, 1
LATEST = -1
PATIENCE_S = 30
# A partition's index, error, timestamp and offset.
ANSWER = struct.Struct(">ihqq")


def request(topic: str, partitions: Sequence[int]) -> bytes:
    consumer, topics = -1, 1
    head = struct.pack(">iih", consumer, topics, len(topic)) + topic.encode()
    asked = (struct.pack(">iq", partition, LATEST) for partition in partitions)
    return head + len(partitions).to_bytes(4) + b"".join(asked)


def ends(broker: Broker, topic: str, partitions: Sequence[int]) -> list[int]:
    """Of those that the broker serves."""
    answer = broker.ask_frame(frame(KEY, VERSION, request(topic, partitions)), PATIENCE_S)
    answers = ANSWER.iter_unpack(answer[-ANSWER.size * len(partitions) :])
    return [offset for _, error, _, offset in answers if error == 0]


def all_served(broker: Broker, topic: str, partitions: Sequence[int]) -> bool:
    """Whether each partition answers, and holds records."""
    try:
        return sum(end > 0 for end in ends(broker, topic, partitions)) == len(partitions)
    except OSError:
        return False
