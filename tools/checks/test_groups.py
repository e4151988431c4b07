"""Group consumers on eight clients share partitions and outlive each other and the broker.

Most of the time goes in waiting for sessions to expire, so the clients go through the story side by
side, each in a thread, and the tests report how each stage ended.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from brokers import Broker
from conftest import Brokers
from groups import Group, within
from members import DRIVERS

# Long enough that a live member on a busy machine is not taken for dead.
SESSION_MS = 12_000

pytestmark = [pytest.mark.parametrize("client", DRIVERS), pytest.mark.timeout(600)]


class Story:
    """One client's two groups. Each stage builds on those before it."""

    def __init__(self, broker: Broker, client: str, cleanup: ExitStack) -> None:
        # A member of the first runs through the broker's death. The second has only its commits.
        self.running = cleanup.enter_context(Group(broker, client, SESSION_MS))
        self.resuming = cleanup.enter_context(Group(broker, client, SESSION_MS))
        self._passed: list[str] = []
        self._failure: Exception | None = None

    def share(self) -> None:
        group = self.running
        self.survivor, self.victim = group.start("survivor"), group.start("victim")
        owners = group.wait_for_even_shares(self.survivor, self.victim)
        written = group.write_round()
        self.survivor_read = within(owners["survivor"], written)
        group.expect(self.survivor, self.survivor_read)
        group.expect(self.victim, within(owners["victim"], written))
        group.wait_for_commits()

    def lose_a_member(self) -> None:
        self.victim.kill()
        self.survivor_read += self.running.write_round()
        # Started here to use the wait for the victim's session.
        early = self.resuming.start("early")
        self.resuming.expect(early, self.resuming.write_round())
        self.resuming.wait_for_commits()

        self.running.wait_for_even_shares(self.survivor)
        # A client may read its own last records again if the rebalance overtakes their commit.
        self.running.expect(self.survivor, self.survivor_read, allow_repeats=True)
        self.running.wait_for_commits()
        early.kill()

    def resume(self) -> None:
        self.late = self.resuming.start("late")
        self.resuming.expect(self.late, self.resuming.write_round())
        self.resuming.wait_for_commits()

    def carry_on(self) -> None:
        self.survivor_read += self.running.write_round()
        self.running.expect(self.survivor, self.survivor_read, allow_repeats=True)
        self.running.wait_for_commits()

    def leave(self) -> None:
        self.resuming.wait_for_even_shares(self.late)
        self.late.close()
        assert self.resuming.owners() == {}

    def play(self, *stages: Callable[["Story"], None]) -> None:
        for stage in stages:
            if self._failure is None:
                try:
                    stage(self)
                    self._passed.append(stage.__name__)
                except Exception as failure:
                    self._failure = failure

    def check(self, stage: Callable[["Story"], None]) -> None:
        """Raises what stopped the story, if that was in this stage or before it."""
        if stage.__name__ not in self._passed:
            print(self.running.logs(), self.resuming.logs(), sep="\n")
            assert self._failure is not None
            raise self._failure


def play_together(stories: dict[str, Story], *stages: Callable[[Story], None]) -> None:
    pool = ThreadPoolExecutor(len(stories))
    try:
        list(pool.map(lambda story: story.play(*stages), stories.values()))
    finally:
        # After an interrupt the threads end when they find the broker gone.
        pool.shutdown(wait=False)


@pytest.fixture(scope="module")
def stories(brokers: Brokers, request: pytest.FixtureRequest) -> Iterator[dict[str, Story]]:
    selected = {
        str(item.callspec.params["client"])
        for item in request.session.items
        if isinstance(item, pytest.Function) and item.module is request.module
    }
    with brokers.new() as broker, ExitStack() as cleanup:
        stories = {client: Story(broker, client, cleanup) for client in selected}
        play_together(stories, Story.share, Story.lose_a_member)
        broker.kill()
        broker.start()
        play_together(stories, Story.resume, Story.carry_on, Story.leave)
        yield stories
        broker.stop()


def test_members_share_the_partitions(stories: dict[str, Story], client: str) -> None:
    stories[client].check(Story.share)


def test_survivor_takes_over_where_a_killed_member_committed(
    stories: dict[str, Story], client: str
) -> None:
    stories[client].check(Story.lose_a_member)


def test_new_member_resumes_from_commits_after_kill_9_of_the_broker(
    stories: dict[str, Story], client: str
) -> None:
    stories[client].check(Story.resume)


def test_running_member_carries_on_after_kill_9_of_the_broker(
    stories: dict[str, Story], client: str
) -> None:
    stories[client].check(Story.carry_on)


def test_closed_member_has_left_its_group(stories: dict[str, Story], client: str) -> None:
    stories[client].check(Story.leave)
