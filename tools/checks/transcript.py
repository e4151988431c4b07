"""Gives one command to Kafka and to the broker under test, and insists on the same answer."""

import difflib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from brokers import Broker, Kafka
from processes import ToolError, wait_until
from toolbox import Outcome, Toolbox
from topics import TIMEOUT_S

# What differs between any two clusters, and the columns for eligible leader replicas.
_MASKS = (
    (re.compile(r"TopicId: [\w-]{22}"), "TopicId: <id>"),
    (re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"), "<uuid>"),
    (re.compile(r"@127\.0\.0\.1:\d+"), "@<controller>"),
    (re.compile(r"\tElr: .*\tLastKnownElr: .*"), ""),
    # weirlog derives a topic's minimum from its replicas, so no broker default stands behind it.
    (re.compile(r"DEFAULT_CONFIG:min\.insync\.replicas=1"), ""),
)

# Takes the two answers, Kafka's first, and returns the parts to compare.
Narrowing = Callable[[str, str], tuple[str, str]]


@dataclass(frozen=True)
class Pair:
    reference: Broker
    subject: Broker
    toolbox: Toolbox

    def __iter__(self) -> Iterator[Broker]:
        return iter((self.reference, self.subject))

    def do(self, command: str, *more: object, says: str) -> None:
        """Runs a command once on each. Both must match `says`, lest two failures pass as equal."""
        words = [*command.split(), *more]
        self._compare(command, says, *(self._answer(broker, words) for broker in self))

    def ask(self, command: str, *more: object, says: str, narrow: Narrowing | None = None) -> None:
        """The same for a command that changes nothing.

        Kafka acknowledges a change before it shows it, so it is asked until it says what it should.
        weirlog must be right the first time.
        """
        words = [*command.split(), *more]
        answers = [self._settled_answer(broker, words, says) for broker in self]
        self._compare(command, says, *(narrow(*answers) if narrow else answers))

    def _settled_answer(self, broker: Broker, words: list[object], says: str) -> str:
        answer = ""

        def is_settled() -> bool:
            nonlocal answer
            answer = self._answer(broker, words)
            return not isinstance(broker, Kafka) or _says(says, answer)

        try:
            wait_until(is_settled, f"Kafka to say {says!r}", TIMEOUT_S / 3, interval_s=0.2)
        except ToolError as failure:
            failure.add_note(f"It last said:\n{answer}")
            raise
        return answer

    def _answer(self, broker: Broker, words: list[object]) -> str:
        return _normalised(self.toolbox.call(broker, str(words[0]), *words[1:]), broker)

    def _compare(self, command: str, says: str, wanted: str, got: str) -> None:
        print(f"$ {command}\n{wanted}")
        assert _says(says, wanted), f"Kafka did not say {says!r}"
        lines = wanted.splitlines(), got.splitlines()
        difference = difflib.unified_diff(*lines, "Kafka", self.subject.name, lineterm="")
        if wanted != got:
            raise AssertionError("\n".join([f"{command} differs:", *difference]))


def _says(pattern: str, answer: str) -> bool:
    return re.search(pattern, answer, re.DOTALL) is not None


def _normalised(outcome: Outcome, broker: Broker) -> str:
    text = f"{outcome.stdout}[stderr]\n{outcome.stderr}[exit {outcome.status}]\n"
    text = text.replace(str(broker.data_dir), "<data>").replace(broker.address, "<address>")
    for pattern, mask in _MASKS:
        text = pattern.sub(mask, text)
    return text
