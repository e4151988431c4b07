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
    measure: Callable[[Broker, floods.Floods], int]
    least: int = 1
    # Whether only the rise during the flood counts.
    is_rise: bool = False


def _records(broker: Broker, _: floods.Floods) -> int:
    return sum(offsets.ends(broker, floods.SINK, range(floods.PARTITIONS)))


def _groups_of_members(broker: Broker, _: floods.Floods) -> int:
    return broker.ask_frame(requests.list_groups(), PATIENCE_S).count(b"flood")


def _listed(what: str, request: Callable[[], bytes], least_bytes: int) -> Effect:
    def size(broker: Broker, _: floods.Floods) -> int:
        return len(broker.ask_frame(request(), PATIENCE_S))

    return Effect(f"bytes of {what}", size, least_bytes)


def _unread(least_bytes: int) -> Effect:
    def count(_: Broker, clients: floods.Floods) -> int:
        return sum(size >= least_bytes for size in clients.unread)

    return Effect(f"unread answers of {least_bytes:,} bytes or more", count, least=5)


_STORED = Effect("records stored", _records, is_rise=True)
# `connections` and `stalled` ask for nothing.
BY_FLOOD = {
    "deaf": _unread(MIB // 2),
    "pipelines": _STORED,
    "unacknowledged": _STORED,
    "bombs": _STORED,
    "wide": _unread(MIB),
    "producers": _STORED,
    "transactors": _listed("ids", requests.list_transactions, MIB),
    "members": Effect("groups", _groups_of_members, least=20),
    "offsets": _listed("offsets", floods.question_about_offsets, MIB),
    "inquiries": _unread(MIB),
    "topics": _listed("topics", requests.metadata_of_all, 100_000),
    "listings": _unread(100_000),
}
