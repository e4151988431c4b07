"""Transactional producers on real clients, which a check leads a step at a time.

Every driver takes `BOOTSTRAP`, and reads commands until its input ends. NAME tells its producers
apart, since two may share a transactional id.

    init NAME TRANSACTIONAL_ID TIMEOUT_MS
    begin NAME
    send NAME TOPIC PARTITION VALUE             waits for the acknowledgement
    offset NAME TOPIC PARTITION OFFSET GROUP    adds a group's offset to the transaction
    commit NAME
    abort NAME
    read ISOLATION TOPIC PARTITION LAST         from the start to the value LAST, and 200 ms more

It logs to standard error, and answers each command with `ok [VALUE]...` or `error TEXT`.
"""

import itertools
import select
import subprocess
from contextlib import AbstractContextManager
from dataclasses import dataclass

import programs
from brokers import Broker
from processes import ToolError
from topics import TIMEOUT_S, Topic

# The Java client uses the second transaction protocol (KIP-890), and the others the first.
DRIVERS = {
    "java": programs.java("Transactor"),
    "confluent-kafka": programs.python("transactor"),
    "sarama": programs.go("transactor"),
    "kafkajs": programs.node("transactor"),
}
_numbers = itertools.count()


class RefusedError(Exception):
    """The client reported an error, in these words."""


class Transactor(AbstractContextManager["Transactor"]):
    """A running driver. Used as a context manager, it never outlives the block."""

    def __init__(self, client: str, broker: Broker) -> None:
        self.client = client
        command = [str(word) for word in (*DRIVERS[client], broker.address)]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.communicate()

    def producer(self, transactional_id: str = "", timeout_ms: int = 120_000) -> "Producer":
        """One that is ready to begin. By default its id is new."""
        name = f"{self.client}-{next(_numbers)}"
        made = Producer(self, name, transactional_id or name)
        self.ask("init", name, made.transactional_id, timeout_ms)
        return made

    def read(self, isolation: str, topic: Topic, partition: int, last: str) -> list[str]:
        return self.ask("read", isolation, topic.name, partition, last)

    def ask(self, *words: object) -> list[str]:
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        print(*words, file=self._process.stdin, flush=True)
        is_ready = select.select([self._process.stdout], [], [], TIMEOUT_S)[0]
        if not (is_ready and (answer := self._process.stdout.readline().split())):
            # The next check must not take a late answer for its own.
            self._process.kill()
            raise ToolError(f"{self.client} did not answer {words}")
        if answer[0] != "ok":
            raise RefusedError(" ".join(answer[1:]))
        return answer[1:]


@dataclass(frozen=True)
class Producer:
    transactor: Transactor
    name: str
    transactional_id: str

    def begin(self) -> None:
        self.transactor.ask("begin", self.name)

    def send(self, topic: Topic, partition: int, *values: str) -> None:
        """Each value in a batch of its own."""
        for value in values:
            self.transactor.ask("send", self.name, topic.name, partition, value)

    def send_offset(self, topic: Topic, partition: int, offset: int, group: str) -> None:
        self.transactor.ask("offset", self.name, topic.name, partition, offset, group)

    def commit(self) -> None:
        self.transactor.ask("commit", self.name)

    def abort(self) -> None:
        self.transactor.ask("abort", self.name)
