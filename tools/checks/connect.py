"""A Kafka Connect worker in distributed mode, with exactly-once sources, and its REST interface."""

import json
import subprocess
from contextlib import AbstractContextManager, closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import programs
from brokers import HOST, Broker, free_port
from processes import ToolError, wait_until
from topics import TIMEOUT_S

_SETTINGS = {
    "group.id": "connect",
    "exactly.once.source.support": "enabled",
    "consumer.isolation.level": "read_committed",
    "key.converter": "org.apache.kafka.connect.storage.StringConverter",
    "value.converter": "org.apache.kafka.connect.storage.StringConverter",
    **{f"{kind}.storage.topic": f"connect-{kind}" for kind in ("config", "offset", "status")},
    **{f"{kind}.storage.replication.factor": 1 for kind in ("config", "offset", "status")},
    # The default also scans every class in every jar.
    "plugin.discovery": "service_load",
    # The rest shorten the waits for commits, and for a dead worker to be forgotten.
    "offset.flush.interval.ms": 300,
    "scheduled.rebalance.max.delay.ms": 0,
    "session.timeout.ms": 4000,
    "heartbeat.interval.ms": 500,
    "consumer.session.timeout.ms": 4000,
    "consumer.heartbeat.interval.ms": 500,
    "producer.transaction.timeout.ms": 30_000,
}


class Worker(AbstractContextManager["Worker"]):
    """Used as a context manager, it never outlives the block, and an error carries its log."""

    def __init__(self, broker: Broker, directory: Path) -> None:
        self._port = free_port()
        self._log, self._properties = directory / "worker.log", directory / "worker.properties"
        own = {"bootstrap.servers": broker.address, "listeners": f"http://{HOST}:{self._port}"}
        self._properties.write_text("".join(f"{k}={v}\n" for k, v in (_SETTINGS | own).items()))
        self._process: subprocess.Popen[bytes] | None = None

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self.kill()
        if error is not None and self._log.exists():
            error.add_note(
                f"-- the worker logged:\n{self._log.read_text(errors='replace')[-5000:]}"
            )

    def start(self) -> None:
        """Returns once it has joined its group."""
        main = programs.java("org.apache.kafka.connect.cli.ConnectDistributed")
        command = [str(word) for word in (*main, self._properties)]
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        wait_until(self._is_healthy, "the worker to start", 2 * TIMEOUT_S, interval_s=0.2)

    def send_signal(self, number: int) -> None:
        assert self._process is not None
        self._process.send_signal(number)

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()

    def call(self, method: str, path: str, body: object = None) -> Any:
        with closing(HTTPConnection(HOST, self._port, timeout=TIMEOUT_S)) as connection:
            text = None if body is None else json.dumps(body)
            connection.request(method, path, text, {"Content-Type": "application/json"})
            response = connection.getresponse()
            answer = response.read().decode()
        if response.status >= 300:
            raise ToolError(f"{method} {path} was answered with {response.status}: {answer}")
        return json.loads(answer) if answer else None

    def task_states(self) -> dict[str, list[str]]:
        """By connector. Raises the error of a task that has failed."""
        states = {}
        for name, connector in self.call("GET", "/connectors?expand=status").items():
            tasks = connector["status"]["tasks"]
            for task in tasks:
                if task["state"] == "FAILED":
                    raise ToolError(f"task {task['id']} of {name} failed: {task['trace']}")
            states[name] = [task["state"] for task in tasks]
        return states

    def _is_healthy(self) -> bool:
        assert self._process is not None
        if (status := self._process.poll()) is not None:
            raise ToolError(f"the worker exited with {status}")
        try:
            self.call("GET", "/health")
        except (OSError, ToolError):
            return False
        return True
