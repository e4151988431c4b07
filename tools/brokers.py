"""Starts and stops weirlog or the reference Kafka, from the same properties file.

Every broker listens on a free port, on loopback unless it is given a place, and keeps its files in
a directory of its own. Used as a context manager, it never outlives the block.
"""

import json
import os
import random
import signal
import socket
import struct
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Self

from processes import ROOT, ToolError, pinned, run, wait_until

KAFKA = ROOT / "tools" / "kafka"
HOST = "127.0.0.1"


def frame(key: int, version: int, *parts: bytes) -> bytes:
    """A request. In a version with tagged fields, the first part is the header's."""
    body = struct.pack(">hhih", key, version, 1, 0) + b"".join(parts)
    return len(body).to_bytes(4) + body


def weirlog_binary() -> Path:
    """The binary that WEIRLOG_BIN names, or else a fresh release build."""
    if named := os.environ.get("WEIRLOG_BIN"):
        if not (Path(named).is_file() and os.access(named, os.X_OK)):
            raise ToolError(f"WEIRLOG_BIN is {named}, which is not an executable file")
        return Path(named).resolve()
    try:
        build = subprocess.run(["cargo", "build", "--release"], cwd=ROOT)
    except FileNotFoundError:
        raise ToolError("cargo is not on PATH: install Rust, or set WEIRLOG_BIN") from None
    if build.returncode != 0:
        raise ToolError("cargo build --release failed")
    metadata = json.loads(run(["cargo", "metadata", "--no-deps", "--format-version=1"], cwd=ROOT))
    return Path(metadata["target_directory"]) / "release" / "weirlog"


# Below the ephemeral range, so that no outgoing connection takes a port while its broker is down.
_unused_ports = random.sample(range(20000, 32000), 2000)


def free_port() -> int:
    while _unused_ports:
        port = _unused_ports.pop()
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        return port
    raise ToolError(f"found no free port on {HOST}")


@dataclass(frozen=True)
class Place:
    """Where a broker runs: its address, and the words that run a command there."""

    host: str = HOST
    prefix: tuple[object, ...] = ()


LOOPBACK = Place()


class Broker(ABC):
    name: ClassVar[str]
    clean_exit_status: ClassVar[int]

    def __init__(
        self,
        directory: Path,
        settings: Mapping[str, object] | None = None,
        cpus: int | str | None = None,
        *,
        place: Place = LOOPBACK,
    ) -> None:
        self.port = free_port()
        self.address = f"{place.host}:{self.port}"
        self.controller_address = f"{place.host}:{free_port()}"
        self.data_dir = directory / "data"
        self.first_answer_s = 0.0
        self._launched_s = 0.0
        self._cpus = cpus
        self.place = place
        self._log = directory / "broker.log"
        self._properties = directory / "server.properties"
        self._process: subprocess.Popen[bytes] | None = None

        # Each start writes them anew.
        self.settings: dict[str, object] = {
            "process.roles": "broker,controller",
            "node.id": 0,
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{self.controller_address}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"0@{self.controller_address}",
            "log.dirs": self.data_dir,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
            **(settings or {}),
        }
        directory.mkdir(parents=True, exist_ok=True)
        self._log.touch()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @abstractmethod
    def _command(self) -> list[object]: ...

    @property
    def pid(self) -> int:
        assert self._process is not None
        return self._process.pid

    @property
    def is_running(self) -> bool:
        """Whether it has been started and not ended by us, even if it has died since."""
        return self._process is not None

    def start(self) -> None:
        """Returns once the broker answers a request."""
        self.launch()
        self.wait_for_answer()

    def launch(self) -> None:
        """Starts it without waiting, since one of a cluster may not answer until others run."""
        assert self._process is None
        self._prepare()
        command = pinned(self._cpus, [*self.place.prefix, *self._command()])
        with self._log.open("ab") as log:
            self._launched_s = time.monotonic()
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def wait_for_answer(self) -> None:
        wait_until(self._answers, f"{self.name} to answer on {self.address}", 120, 0.002)
        self.first_answer_s = time.monotonic() - self._launched_s

    def stop(self) -> None:
        """Sends SIGTERM and insists on a clean exit."""
        self.check_running()
        assert self._process is not None
        self._process.terminate()
        try:
            status = self._process.wait(60)
        except subprocess.TimeoutExpired:
            raise self._error("is still running 60 s after SIGTERM") from None
        if status != self.clean_exit_status:
            raise self._error(f"exited with {status} on SIGTERM")
        self._process = None

    def send_signal(self, number: int) -> None:
        assert self._process is not None
        self._process.send_signal(number)

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None

    def check_running(self) -> None:
        assert self._process is not None
        if (status := self._process.poll()) is not None:
            raise self._error(f"exited with {status}")

    def log(self) -> list[str]:
        return self._log.read_text(errors="replace").splitlines()

    def log_tail(self) -> str:
        return "\n".join(self.log()[-40:])

    def ask(self, api_key: int, version: int, body: bytes = b"") -> bytes:
        """Sends a request of a version without tagged fields, and returns the answer's body."""
        return self.ask_frame(frame(api_key, version, body))

    def ask_frame(self, request: bytes, timeout_s: float = 5) -> bytes:
        with socket.create_connection((self.place.host, self.port), timeout_s) as connection:
            connection.sendall(request)
            with connection.makefile("rb") as stream:
                size = int.from_bytes(stream.read(4))
                reply = stream.read(size)
        if size == 0 or len(reply) < size:
            raise ConnectionError(f"{self.address} closed the connection without an answer")
        return reply[4:]

    def _prepare(self) -> None:
        self._properties.write_text("".join(f"{k}={v}\n" for k, v in self.settings.items()))

    def _error(self, what: str) -> ToolError:
        return ToolError(f"{self.name} {what}. Its log ends:\n{self.log_tail()}")

    def _answers(self) -> bool:
        self.check_running()
        try:
            return self.ask(api_key=18, version=0).startswith(b"\0\0")
        except OSError:
            return False


class Weirlog(Broker):
    name = "weirlog"
    clean_exit_status = 0

    def __init__(
        self,
        directory: Path,
        settings: Mapping[str, object] | None = None,
        cpus: int | str | None = None,
        *,
        binary: Path,
        shards: int,
        place: Place = LOOPBACK,
    ) -> None:
        super().__init__(directory, settings, cpus, place=place)
        self._binary = binary
        self._shards = shards

    def _command(self) -> list[object]:
        return [self._binary, "serve", self._properties, "--shards", self._shards]


class Kafka(Broker):
    name = "Kafka"
    # The JVM reports the signal even though its shutdown hooks ran.
    clean_exit_status = 128 + signal.SIGTERM
    format_options: ClassVar[Sequence[str]] = ()

    def _prepare(self) -> None:
        super()._prepare()
        if not self.data_dir.exists():
            # The first use of tools/kafka also downloads Kafka.
            run([KAFKA, "format", self._properties, *self.format_options], timeout_s=900)

    def _command(self) -> list[object]:
        return [KAFKA, "server", self._properties]
