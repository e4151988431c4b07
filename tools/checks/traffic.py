"""A steady stream of numbered records from the Java producer, and the proof that all were kept.

The producer is idempotent and asks for acks=all, as it does by default. Each period it sends the
next sequence number to every partition. It stops when its input ends, and prints only

    ack PARTITION SEQUENCE OFFSET SENT_NS ACKNOWLEDGED_NS
    failed PARTITION SEQUENCE EXCEPTION
    sent COUNT

Its times are those of `time.monotonic_ns`.
"""

import re
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

import programs
from clusters import SETTLE_TIMEOUT_S, Cluster
from members import DRIVERS, Delivery, Member
from processes import ToolError, wait_until
from topics import Topic

# Long enough that no member is taken for dead while its coordinator moves.
SESSION_MS = 45_000


class Ack(NamedTuple):
    sequence: int
    offset: int
    sent_ns: int
    acknowledged_ns: int


class Traffic(AbstractContextManager["Traffic"]):
    """Used as a context manager, it leaves no client running."""

    def __init__(
        self,
        cluster: Cluster,
        topic: str,
        period_ms: int,
        settings: Mapping[str, object] | None = None,
    ) -> None:
        self._cluster, self._topic = cluster, topic
        self.acks: list[list[Ack]] = [[] for _ in cluster.view().of(topic)]
        self.group = f"readers-of-{topic}"
        self._members: list[Member] = []
        self._sent: int | None = None
        self._home = Path(tempfile.mkdtemp(prefix="traffic-", dir=cluster[0].data_dir.parent))
        command = [*programs.java("Steady"), cluster.bootstrap, topic, period_ms]
        command += [f"{key}={value}" for key, value in (settings or {}).items()]
        with (self._home / "out").open("w") as out, (self._home / "err").open("w") as err:
            words = [str(word) for word in command]
            self._process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=out, stderr=err)
        self._out, self._unfinished_line = (self._home / "out").open(), ""

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self._process.kill()
        self._process.communicate()
        self._out.close()
        for member in self._members:
            member.kill()
        if isinstance(error, Exception):
            error.add_note(f"-- the producer logged:\n{self._log()[-2000:]}")
            for member in self._members:
                error.add_note(f"-- {member.name} logged:\n{member.log()[-2000:]}")

    def join(self, client: str) -> Member:
        """Starts a member of the group that reads the topic."""
        name = f"reader-{len(self._members)}"
        command = [*DRIVERS[client], self._cluster.bootstrap, self._topic, self.group]
        self._members.append(Member(name, [*command, name, SESSION_MS], self._home))
        return self._members[-1]

    def first_ack(self, partition: int, sent_after_ns: int) -> Ack:
        """Waits for the first acknowledgement of a record that was sent after that time."""
        acks = self.acks[partition]

        def has_come() -> bool:
            self._cluster.check_running()
            self._take_output()
            if (status := self._process.poll()) is not None:
                raise ToolError(f"the producer exited with {status}")
            return bool(acks) and acks[-1].sent_ns > sent_after_ns

        wait_until(has_come, f"a write to {self._topic}-{partition}", SETTLE_TIMEOUT_S)
        return next(ack for ack in acks if ack.sent_ns > sent_after_ns)

    def wait_for_progress(self, reader: Member | None = None) -> None:
        """Waits until every partition has taken a new record, and the reader has got it."""
        now_ns = time.monotonic_ns()
        fresh = {n: self.first_ack(n, now_ns).offset for n in range(len(self.acks))}
        if reader is not None:
            self._wait_for_reading(reader, fresh)

    def retries(self) -> Counter[str]:
        """How many batches the producer has had to send again, by error."""
        return Counter(re.findall(r"retrying \(\d+ attempts left\)\. Error: (\w+)", self._log()))

    def finish(self) -> int:
        """Stops writing, and reads everything back. Returns the number of records.

        Each partition must hold exactly what was sent, in order, at the acknowledged offsets.
        """
        self._process.communicate(timeout=SETTLE_TIMEOUT_S)
        self._take_output()
        if self._sent is None:
            raise ToolError(f"the producer exited with {self._process.returncode}")
        logs = Topic(self._cluster.contact, self._topic, len(self.acks)).read_all()
        wanted = [(n, n) for n in range(self._sent)]
        for partition, acks in enumerate(self.acks):
            stored = [(at, _sequence(record.value)) for at, record in logs.get(partition, [])]
            acknowledged = sorted((ack.offset, ack.sequence) for ack in acks)
            _compare(f"the log of {self._topic}-{partition}", stored, wanted)
            _compare(f"the acknowledgements of {self._topic}-{partition}", acknowledged, wanted)
        return self._sent * len(self.acks)

    def check_readers(self) -> None:
        """After `finish`: the members, one after another, have read each record once, in order."""
        assert self._sent is not None
        last = dict.fromkeys(range(len(self.acks)), self._sent - 1)
        self._wait_for_reading(self._members[-1], last)
        read: list[Delivery] = [each for member in self._members for each in member.records()]
        for partition in last:
            got = [(e.offset, _sequence(e.value)) for e in read if e.partition == partition]
            what = f"what the group read of {self._topic}-{partition}"
            _compare(what, got, [(n, n) for n in range(self._sent)])

    def _wait_for_reading(self, reader: Member, offsets: Mapping[int, int]) -> None:
        def has_read() -> bool:
            self._cluster.check_running()
            if (status := reader.exit_status()) is not None:
                raise ToolError(f"{reader.name} exited with {status}")
            reached = {each.partition: each.offset for each in reader.records()}
            return all(reached.get(partition, -1) >= at for partition, at in offsets.items())

        wait_until(has_read, f"{reader.name} to reach {offsets}", SETTLE_TIMEOUT_S, interval_s=0.2)

    def _take_output(self) -> None:
        *lines, self._unfinished_line = (self._unfinished_line + self._out.read()).split("\n")
        for verb, *words in map(str.split, lines):
            if verb == "ack":
                self.acks[int(words[0])].append(Ack(*map(int, words[1:])))
            elif verb == "sent":
                self._sent = int(words[0])
            else:
                raise ToolError(f"record {words[1]} of {self._topic}-{words[0]} failed: {words[2]}")

    def _log(self) -> str:
        return (self._home / "err").read_text(errors="replace")


def _sequence(value: str | None) -> int:
    return int(str(value).partition("-")[0])


def _compare(what: str, found: list[tuple[int, int]], wanted: list[tuple[int, int]]) -> None:
    """Both are pairs of an offset and a sequence number."""
    if found == wanted:
        return
    counts = Counter(sequence for _, sequence in found)
    lost = [sequence for _, sequence in wanted if sequence not in counts]
    repeated = [sequence for sequence, count in counts.items() if count > 1]
    first = next((pair for pair in zip(found, wanted, strict=False) if pair[0] != pair[1]), None)
    raise ToolError(
        f"{what} is wrong: of {len(wanted)} records {len(lost)} are lost {lost[:5]} and "
        f"{len(repeated)} repeated {repeated[:5]}. The first (offset, sequence) that differs, "
        f"as found and as expected: {first}"
    )
