"""Shows that a flood did what it says. One whose requests were all refused would prove nothing."""

from collections.abc import Callable
from typing import NamedTuple

from bench import offsets
from bench.machine import MIB
from brokers import Broker
from trials import floods, requests

PATIENCE_S = 60


class Effect(NamedTuple):
    what: str
    measure: Callable[[Broker], int]
    least: int = 1
    # Whether only the rise during the flood counts.
    is_rise: bool = False


def _records(broker: Broker) -> int:
    return sum(offsets.ends(broker, floods.SINK, range(floods.PARTITIONS)))


def _groups_of_members(broker: Broker) -> int:
    return broker.ask_frame(requests.list_groups(), PATIENCE_S).count(b"flood")


def _answer(what: str, request: Callable[[], bytes], least_bytes: int) -> Effect:
    def size(broker: Broker) -> int:
        return len(broker.ask_frame(request(), PATIENCE_S))

    return Effect(f"bytes of {what}", size, least_bytes)


_STORED = Effect("records stored", _records, is_rise=True)
_OFFSETS = _answer("offsets", floods.question_about_offsets, MIB)
_TOPICS = _answer("topics", requests.metadata_of_all, 100_000)
# `connections` and `stalled` ask for nothing.
BY_FLOOD = {
    "deaf": _answer("records", floods.large_fetch, MIB // 2),
    "pipelines": _STORED,
    "unacknowledged": _STORED,
    "bombs": _STORED,
    "wide": _answer("topics", floods.wide_question, MIB),
    "producers": _STORED,
    "transactors": _answer("ids", requests.list_transactions, MIB),
    "members": Effect("groups", _groups_of_members),
    "offsets": _OFFSETS,
    "inquiries": _OFFSETS,
    "topics": _TOPICS,
    "listings": _TOPICS,
}
