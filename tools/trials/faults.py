"""Kills, freezes, cuts off, wipes and restarts three brokers, and judges the clients' history.

Each broker has a network namespace of its own. franz-go's idempotent, grouped and transactional
clients run throughout, and every one of them must get on after each fault.
"""

import itertools
import random
import shutil
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass

from bench import machine
from clusters import Cluster
from trials import network
from trials.ordeal import Fault, Ordeal
from trials.site import Report, Site

NODES = (0, 1, 2)
# A round has a new cluster, which bounds the data and the history.
ROUND_S = 300
# From well below the time in which a broker is given up for dead to well above it.
FAULT_S = (0.05, 4.0)


@dataclass(frozen=True)
class Nemesis:
    """The faults. Their docstrings go in the report."""

    cluster: Cluster
    dice: random.Random

    def faults(self, duration_s: float) -> Iterator[Fault]:
        """All kinds in a random order, again and again, and each at least once."""
        kinds = [self.kill_one, self.kill_two, self.kill_all, self.freeze, self.cut_off]
        kinds += [self.split, self.sever, self.deafen, self.wipe, self.roll, self.compound]
        end_s = time.monotonic() + duration_s
        for turn in itertools.count():
            for kind in self.dice.sample(kinds, len(kinds)):
                if turn > 0 and time.monotonic() > end_s:
                    return
                time.sleep(self.dice.random())
                yield str(kind.__doc__), kind

    def kill_one(self) -> None:
        """`kill -9` of one broker"""
        self._kill(*self._victims(1))

    def kill_two(self) -> None:
        """`kill -9` of two, one after the other"""
        self._kill(*self._victims(2))

    def kill_all(self) -> None:
        """`kill -9` of all three at once"""
        self.cluster.kill()
        self.cluster.start(*self._victims(3))

    def freeze(self) -> None:
        """One broker freezes"""
        self._last(machine.frozen(self.cluster[self.dice.choice(NODES)].pid))

    def cut_off(self) -> None:
        """One broker is cut off from everybody"""
        self._last(network.cut_off(self.dice.choice(NODES)))

    def split(self) -> None:
        """One broker is cut off from the others, but not from clients"""
        victim, *others = self._victims(3)
        pairs = [pair for other in others for pair in ((victim, other), (other, victim))]
        self._last(
            *(network.dropping(self.cluster[a].place, self.cluster[b].place) for a, b in pairs)
        )

    def sever(self) -> None:
        """Two brokers are cut off from each other, but not from the third"""
        one, other = (self.cluster[node].place for node in self._victims(2))
        self._last(network.dropping(one, other), network.dropping(other, one))

    def deafen(self) -> None:
        """One broker hears nothing from the others, who hear it"""
        victim, *others = (self.cluster[node].place for node in self._victims(3))
        self._last(*(network.dropping(other, victim) for other in others))

    def wipe(self) -> None:
        """One broker is killed, and returns with an empty disk"""
        victim = self.dice.choice(NODES)
        self.cluster[victim].kill()
        shutil.rmtree(self.cluster[victim].data_dir)
        self._pause()
        self.cluster.start(victim)

    def roll(self) -> None:
        """A rolling restart"""
        for node in self._victims(3):
            self.cluster[node].stop()
            self.cluster.start(node)
            self.cluster.wait_until_in_sync()

    def compound(self) -> None:
        """One broker is cut off, and then another is killed"""
        first, second = self._victims(2)
        with network.cut_off(first):
            self._pause()
            self.cluster[second].kill()
            self._pause()
        self._pause()
        self.cluster.start(second)

    def _victims(self, count: int) -> list[int]:
        return self.dice.sample(NODES, count)

    def _pause(self) -> None:
        shortest, longest = FAULT_S
        time.sleep(shortest + (longest - shortest) * self.dice.random() ** 2)

    def _kill(self, *nodes: int) -> None:
        for node in nodes:
            self.cluster[node].kill()
            self._pause()
        self.cluster.start(*nodes)

    def _last(self, *conditions: AbstractContextManager[None]) -> None:
        with ExitStack() as healing:
            for condition in conditions:
                healing.enter_context(condition)
            self._pause()


def run(site: Site, kind: str, duration_s: int, seed: int) -> Report:
    network.isolate()
    ordeal, dice, began_s = Ordeal(site), random.Random(seed), time.monotonic()
    rounds = -(-duration_s // ROUND_S)
    with ExitStack() as cleanup:
        places = [cleanup.enter_context(network.place(node)) for node in NODES]
        for _ in range(rounds):
            with site.cluster(kind, places=places) as admin:
                ordeal.undergo(admin, Nemesis(admin.cluster, dice).faults(duration_s / rounds))
            if ordeal.failures:
                break
    minutes = (time.monotonic() - began_s) / 60
    return ordeal.report(
        [f"{minutes:.1f} minutes, seed {seed}. {machine.describe(site.directory)}."]
    )
