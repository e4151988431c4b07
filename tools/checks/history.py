"""Judges what clients were told under faults against what the topics hold afterwards.

The lines are in the order of events. Only `acked` and `committed` promise anything: whatever met
an error may or may not have happened.

    send NAME TRANSACTION TOPIC PARTITION CRC     before the send; a transaction of - is none
    acked NAME OFFSET
    committing TRANSACTION                        before the commit; without it, it never commits
    committed TRANSACTION
    read CLIENT TOPIC PARTITION OFFSET NAME CRC   always under read_committed
    stored PARTITION OFFSET                       the group of the members has committed this
    asking                                        the cluster has healed, and is asked for these:
    latest TOPIC PARTITION OFFSET
    resumes PARTITION OFFSET
    kept OFFSET FOUND                             a commit that nothing overwrites soon, read back
    loss CLIENT ...                               a client found that records had gone
    error WHO ...

A name starts with its writer and a dot. A copy's name ends with a slash and its input's name.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

PLAIN, COPIES = "plain", "copies"
TOPICS = (PLAIN, "atomic", COPIES)
PARTITIONS = 3
# The one client that is assigned every partition.
READER = "reader"
MEMBER = "member"
NO_TRANSACTION = "-"
EXAMPLES = 3

Place = tuple[str, int]


class Entry(NamedTuple):
    offset: int
    name: str
    crc: int


class Send(NamedTuple):
    order: int
    transaction: str
    place: Place
    crc: int


# What a read_committed consumer finds in each partition at the end.
Logs = Mapping[Place, Sequence[Entry]]


@dataclass
class Verdict:
    # By the rule that is broken.
    violations: dict[str, list[str]] = field(default_factory=dict)
    # How often each kind of line occurs.
    counts: Counter[str] = field(default_factory=Counter)

    def add(self, rule: str, example: str) -> None:
        self.violations.setdefault(rule, []).append(example)

    def failures(self) -> list[str]:
        return [
            f"{rule}, {len(examples)} times: {'; '.join(examples[:EXAMPLES])}"
            for rule, examples in self.violations.items()
        ]


def judge(lines: Iterable[str], logs: Logs) -> Verdict:
    judge = _Judge(logs)
    for line in lines:
        judge.hear(*line.split())
    return judge.conclude()


class _Judge:
    def __init__(self, logs: Logs) -> None:
        self._logs = logs
        self._at = {(place, each.offset): each for place, log in logs.items() for each in log}
        self._verdict = Verdict()
        self._sends: dict[str, Send] = {}
        self._acked: dict[str, int] = {}
        self._committing: set[str] = set()
        self._committed: set[str] = set()
        self._read_in_order: dict[Place, list[int]] = defaultdict(list)
        self._read_by_group: set[str] = set()
        # The least that the brokers may answer now, and what they had promised when last asked.
        self._ends: dict[Place, int] = defaultdict(int)
        self._ends_asked: dict[Place, int] = {}
        self._stored: dict[int, int] = {}
        self._stored_asked: list[dict[int, int]] = [{}, {}]

    def hear(self, *words: str) -> None:
        self._verdict.counts[words[0]] += 1
        match words:
            case ("send", name, transaction, topic, partition, crc):
                place = (topic, int(partition))
                self._sends[name] = Send(len(self._sends), transaction, place, int(crc))
            case ("acked", name, offset):
                self._acked[name] = int(offset)
                place = self._sends[name].place
                self._ends[place] = max(self._ends[place], int(offset) + 1)
            case ("committing", transaction):
                self._committing.add(transaction)
            case ("committed", transaction):
                self._committed.add(transaction)
            case ("read", client, topic, partition, offset, name, crc):
                self._read(client, (topic, int(partition)), Entry(int(offset), name, int(crc)))
            case ("stored", partition, offset):
                self._stored[int(partition)] = max(self._stored.get(int(partition), 0), int(offset))
            case ("asking",):
                self._ends_asked = dict(self._ends)
                self._stored_asked = [self._stored_asked[1], dict(self._stored)]
            case ("latest", topic, partition, offset):
                if int(offset) < self._ends_asked.get((topic, int(partition)), 0):
                    self._verdict.add("An end offset went back", " ".join(words))
            case ("resumes", partition, offset):
                # A commit that a fault delayed may land after a newer one, but not a fault later.
                if int(offset) < self._stored_asked[0].get(int(partition), -1):
                    self._verdict.add("A committed offset went back", " ".join(words))
            case ("kept", offset, found):
                if int(found) < int(offset):
                    self._verdict.add("A committed offset is lost", " ".join(words))
            case ("loss", *_):
                self._verdict.add("A client saw a log shrink", " ".join(words))
            case ("error", *_):
                pass
            case _:
                raise ValueError(f"no such line of a history: {' '.join(words)}")

    def _read(self, client: str, place: Place, entry: Entry) -> None:
        if (final := self._at.get((place, entry.offset))) != entry:
            self._verdict.add("A record that was read changed", f"{place}: {entry}, then {final}")
        send = self._sends.get(entry.name)
        if send and send.transaction != NO_TRANSACTION and send.transaction not in self._committing:
            self._verdict.add("A record was read before its commit", f"{entry.name} by {client}")
        if client == READER:
            self._read_in_order[place].append(entry.offset)
        elif client.startswith(MEMBER):
            self._read_by_group.add(entry.name)

    def conclude(self) -> Verdict:
        kept = Counter(entry.name for entry in self._at.values())
        for name, count in kept.items():
            if count > 1:
                self._verdict.add("A record is there twice", name)
        for place, log in self._logs.items():
            self._check_log(place, log)
        self._check_promises(kept)
        self._check_transactions(kept)
        self._check_copies()
        return self._verdict

    def _check_log(self, place: Place, log: Sequence[Entry]) -> None:
        last_sent: dict[str, int] = {}
        for offset, name, crc in log:
            send = self._sends.get(name)
            if send is None or (send.place, send.crc) != (place, crc):
                self._verdict.add("A record was never sent so", f"{name} at {offset} of {place}")
                continue
            writer = name.partition(".")[0]
            if send.order < last_sent.get(writer, 0):
                self._verdict.add("A writer's records are out of order", f"{name} in {place}")
            last_sent[writer] = send.order
            if place[0] == PLAIN and name not in self._read_by_group:
                self._verdict.add("The group skipped a record", name)
        if self._read_in_order[place] != [entry.offset for entry in log]:
            self._verdict.add("The reader skipped or repeated records", str(place))

    def _check_promises(self, kept: Mapping[str, int]) -> None:
        for name, offset in self._acked.items():
            _, transaction, place, _ = self._sends[name]
            there = self._at.get((place, offset))
            if name not in kept and (
                transaction == NO_TRANSACTION or transaction in self._committed
            ):
                self._verdict.add("An acknowledged record is lost", f"{name} at {offset}")
            elif (name in kept or there) and (there is None or there.name != name):
                self._verdict.add("An acknowledged offset is wrong", f"{name} at {offset}: {there}")

    def _check_transactions(self, kept: Mapping[str, int]) -> None:
        shown: dict[str, set[bool]] = defaultdict(set)
        for name, send in self._sends.items():
            if send.transaction != NO_TRANSACTION:
                shown[send.transaction].add(name in kept)
        for transaction, outcomes in shown.items():
            if len(outcomes) > 1:
                self._verdict.add("Only part of a transaction shows", transaction)
            if True in outcomes and transaction not in self._committing:
                self._verdict.add("An aborted transaction shows", transaction)

    def _check_copies(self) -> None:
        names: dict[str, Counter[str]] = defaultdict(Counter)
        for (topic, _), log in self._logs.items():
            names[topic].update(entry.name.rpartition("/")[2] for entry in log)
        for name in (names[PLAIN] - names[COPIES]) + (names[COPIES] - names[PLAIN]):
            self._verdict.add("An input has not exactly one copy", name)
