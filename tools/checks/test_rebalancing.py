"""Cooperative rebalancing and static membership leave the other members undisturbed."""

from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from brokers import Broker
from groups import Group, within
from members import WITH_MODES
from processes import wait_until
from topics import TIMEOUT_S

# Longer than any wait here, so nothing passes because a session ran out.
SESSION_MS = 240_000

pytestmark = pytest.mark.parametrize("client", WITH_MODES)


@contextmanager
def group_in_mode(broker: Broker, client: str, mode: str) -> Iterator[Group]:
    with Group(broker, client, SESSION_MS, mode) as group:
        try:
            yield group
        finally:
            print(group.logs())


def test_cooperative_member_gives_up_only_what_moves(broker: Broker, client: str) -> None:
    with group_in_mode(broker, client, "cooperative") as group:
        first = group.start("first")
        read_by_first = group.write_round()
        group.expect(first, read_by_first)
        group.wait_for_commits()

        second = group.start("second")
        owners = group.wait_for_even_shares(first, second)
        written = group.write_round()
        read_by_first += within(owners["first"], written)
        group.expect(first, read_by_first)
        group.expect(second, within(owners["second"], written))
        group.wait_for_commits()

        second.close()
        group.wait_for_even_shares(first)
        group.expect(first, read_by_first + group.write_round())
        assert first.revoked() == sorted(owners["second"])


def test_static_member_is_replaced_without_a_rebalance(broker: Broker, client: str) -> None:
    with group_in_mode(broker, client, "static") as group:
        leader = group.start("leader")
        group.wait_for_even_shares(leader)
        follower = group.start("follower")
        owners = group.wait_for_even_shares(leader, follower)
        first = group.write_round()
        group.expect(leader, within(owners["leader"], first))
        group.expect(follower, within(owners["follower"], first))
        group.wait_for_commits()

        revoked_before = leader.revoked()
        follower.kill()
        follower = group.start("follower")
        second = group.write_round()
        group.expect(follower, within(owners["follower"], second))
        group.expect(leader, within(owners["leader"], first + second))
        group.wait_for_commits()
        assert leader.revoked() == revoked_before

        successor = group.start("leader")
        wait_until(leader.exit_status, "the replaced leader to fail", TIMEOUT_S)
        assert "fenced" in leader.log().lower()
        third = group.write_round()
        group.expect(successor, within(owners["leader"], third))
        group.expect(follower, within(owners["follower"], second + third))
        assert follower.revoked() == []
        assert group.owners() == owners
