"""Consumer group members on real clients, each a process that a check can kill.

Every driver takes `BOOTSTRAP TOPIC GROUP NAME SESSION_MS`, where the name is its client id. It
starts at the earliest offset if the group has none, commits as its client does by default, and
leaves the group when its input ends. It logs to standard error, and prints only

    record PARTITION OFFSET VALUE

Those in WITH_MODES also take `cooperative` or `static` (with the name as instance id), and print

    revoked PARTITION
"""

import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import programs
from topics import TIMEOUT_S

DRIVERS = {
    "java": programs.java("Member"),
    "confluent-kafka": [*programs.python("member"), "confluent-kafka"],
    "kafka-python": [*programs.python("member"), "kafka-python"],
    "aiokafka": [*programs.python("member"), "aiokafka"],
    "franz-go": [*programs.go("member"), "franz-go"],
    "sarama": [*programs.go("member"), "sarama"],
    "kafka-go": [*programs.go("member"), "kafka-go"],
    "kafkajs": programs.node("member"),
}
WITH_MODES = ("java", "confluent-kafka")


class Delivery(NamedTuple):
    partition: int
    offset: int
    value: str


class Member:
    def __init__(self, name: str, command: list[object], directory: Path) -> None:
        self.name = name
        home = Path(tempfile.mkdtemp(prefix="member-", dir=directory))
        self._out, self._err = home / "out", home / "err"
        with self._out.open("w") as out, self._err.open("w") as err:
            words = [str(word) for word in command]
            self._process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=out, stderr=err)

    def records(self) -> list[Delivery]:
        return [Delivery(int(p), int(offset), value) for p, offset, value in self._said("record")]

    def revoked(self) -> list[int]:
        return sorted(int(partition) for (partition,) in self._said("revoked"))

    def log(self) -> str:
        return self._err.read_text(errors="replace")

    def exit_status(self) -> int | None:
        return self._process.poll()

    def send_signal(self, number: int) -> None:
        self._process.send_signal(number)

    def close(self) -> None:
        self._process.communicate(timeout=TIMEOUT_S)
        assert self.exit_status() == 0, f"{self.name} exited with {self.exit_status()}"

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        assert self._process.stdin is not None
        self._process.stdin.close()

    def _said(self, verb: str) -> list[list[str]]:
        *whole_lines, _ = self._out.read_text().split("\n")
        return [words[1:] for words in map(str.split, whole_lines) if words[0] == verb]
