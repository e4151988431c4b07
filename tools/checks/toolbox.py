"""Runs Kafka's administration tools in one JVM, so that a command costs milliseconds."""

import json
import subprocess
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

import programs
from brokers import KAFKA
from processes import run


class Addressed(Protocol):
    """A broker, or one of its listeners."""

    @property
    def address(self) -> str: ...


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: str
    stderr: str


class Toolbox(AbstractContextManager["Toolbox"]):
    def __init__(self) -> None:
        self._classes = dict(map(str.split, run([KAFKA, "classes"]).splitlines()))
        self._classes |= {"acls": "org.apache.kafka.tools.AclCommand", "round-trip": "RoundTrip"}
        command = [str(word) for word in programs.java("Toolbox")]
        self._jvm = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def __exit__(self, *_: object) -> None:
        self._jvm.kill()
        self._jvm.communicate()

    def call(self, broker: Addressed, tool: str, *arguments: object) -> Outcome:
        assert self._jvm.stdin is not None
        assert self._jvm.stdout is not None
        words = [self._classes[tool], "--bootstrap-server", broker.address, *map(str, arguments)]
        try:
            print(json.dumps(words), file=self._jvm.stdin, flush=True)
            answer = self._jvm.stdout.readline()
        except BaseException:
            # A check has timed out, and the next must not take this answer for its own.
            self._jvm.kill()
            raise
        assert answer, f"the JVM ended while it ran {tool}"
        return Outcome(**json.loads(answer))

    def output(self, broker: Addressed, tool: str, *arguments: object) -> str:
        """The standard output of a command that must succeed."""
        outcome = self.call(broker, tool, *arguments)
        assert outcome.status == 0, outcome
        return outcome.stdout
