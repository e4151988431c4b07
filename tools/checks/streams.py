"""An exactly-once Kafka Streams application, the faults that it must outlive, and its audit.

Two instances of Tally repartition a steady input, count it by key in RocksDB, and write every new
count. So a read_committed consumer must see 1, 2, 3 and so on for each key, whatever dies.
"""

import json
import re
import shutil
import signal
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaError

import programs
from admin import Admin
from clusters import SETTLE_TIMEOUT_S
from isolation import (
    COMMITTED,
    UNCOMMITTED,
    coordinates_open,
    freeze_while,
    has_open_transaction,
    reader,
    to_the_end,
)
from members import Member
from processes import ToolError, wait_until
from topics import Topic
from traffic import Traffic

BROKER_SETTINGS = {
    "group.min.session.timeout.ms": 1000,
    "min.insync.replicas": 2,
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
}
INSTANCES = (0, 1)

_APPLICATION, _INPUT, _OUTPUT = "tally", "numbers", "counts"
_PARTITIONS = 3
_KEYS = 24
_PERIOD_MS = 20
_SETTINGS = {
    "application.id": _APPLICATION,
    "processing.guarantee": "exactly_once_v2",
    "replication.factor": 3,
    # A cache would merge a key's counts.
    "statestore.cache.max.bytes": 0,
    # Otherwise an instance that is far behind gets no store for ten minutes.
    "acceptable.recovery.lag": 2**62,
    # The rest shorten the waits for commits, and for a dead instance to be forgotten.
    "commit.interval.ms": 200,
    "producer.linger.ms": 5,
    "producer.transaction.timeout.ms": 6000,
    "consumer.session.timeout.ms": 4000,
    "consumer.heartbeat.interval.ms": 300,
}


class Audit(NamedTuple):
    counted: int
    # Counts that are in the output topic, but that read_committed hides.
    aborted: int


class Application:
    """Each fault falls while a transaction is open, and returns once counting has caught up."""

    def __init__(self, admin: Admin, traffic: Traffic, watcher: Consumer) -> None:
        self._admin, self._cluster = admin, admin.cluster
        self._traffic, self._watcher = traffic, watcher
        self._home = Path(tempfile.mkdtemp(prefix="streams-", dir=admin.cluster[0].data_dir.parent))
        self._instances: dict[int, Member] = {}
        self._counts: Counter[str] = Counter()

    def start(self, *numbers: int) -> None:
        """Returns once every instance has work."""
        for number in numbers:
            own = {"bootstrap.servers": self._cluster.bootstrap, "state.dir": self._state(number)}
            # RocksDB unpacks its library there, and after a kill nothing removes it.
            command = ["env", f"ROCKSDB_SHAREDLIB_DIR={tempfile.mkdtemp(dir=self._home)}"]
            words = [*command, *programs.java("Tally"), _INPUT, _OUTPUT, _KEYS]
            words += [f"{key}={value}" for key, value in (_SETTINGS | own).items()]
            self._instances[number] = Member(f"instance {number}", words, self._home)
        self._wait_for_work(*numbers)

    def replace_instance(self, number: int) -> None:
        """The other takes over once the victim's transaction times out. It returns empty."""
        self._kill_instance(number)
        self._catch_up()
        shutil.rmtree(self._state(number))
        self.start(number)

    def restart_instance(self, number: int) -> None:
        """It returns at once with its state, and with its old transactional id."""
        self._kill_instance(number)
        self.start(number)

    def stall_instance(self, number: int) -> None:
        """It wakes once the other has taken over, and must not commit what it had begun."""
        self._freeze(number)
        self._catch_up()
        self._instances[number].send_signal(signal.SIGCONT)
        self._wait_for_work(number)

    def restart_broker(self, node: int) -> None:
        """Counting must go on without it, and again once it has its partitions back."""
        cluster = self._cluster

        def leads_an_open_transaction() -> bool:
            led = (each for each in cluster.view().of(_OUTPUT) if each.leader == node)
            return any(has_open_transaction(cluster[node], _OUTPUT, each.number) for each in led)

        self._wait(f"an open transaction on broker {node}", leads_an_open_transaction)
        cluster[node].kill()
        self._catch_up()
        cluster.start(node)
        self._restore_leaders()

    def restart_cluster(self) -> None:
        """Every broker dies at once."""
        cluster = self._cluster
        self._wait("an open transaction", lambda: any(map(self._is_in_transaction, INSTANCES)))
        cluster.kill()
        cluster.start(0, 1, 2)
        self._restore_leaders()

    def finish(self) -> Audit:
        """Ends the input, and checks the output as it was watched and as it reads afresh."""
        total = self._traffic.finish()
        self._wait(f"{total} counts", lambda: self._counts.total() >= total)
        for instance in self._instances.values():
            instance.close()
        sequences = Counter(str(n % _KEYS) for n in range(total // _PARTITIONS))
        wanted = Counter({key: count * _PARTITIONS for key, count in sequences.items()})

        output = Topic(self._cluster.contact, _OUTPUT, _PARTITIONS)
        reread: Counter[str] = Counter()
        for _, key, count in to_the_end(output, COMMITTED):
            _advance(reread, key, count)
        if not self._counts == reread == wanted:
            raise ToolError(f"the counts end at {self._counts} and {reread}, not at {wanted}")
        return Audit(total, sum(1 for _ in to_the_end(output, UNCOMMITTED)) - total)

    def kill(self) -> None:
        for instance in self._instances.values():
            instance.kill()

    def logs(self) -> str:
        instances = self._instances.values()
        return "\n".join(f"-- {each.name} logged:\n{each.log()[-5000:]}" for each in instances)

    def _state(self, number: int) -> Path:
        return self._home / f"state-{number}"

    def _restore_leaders(self) -> None:
        self._cluster.wait_until_in_sync()
        self._admin.elect_preferred()
        self._catch_up()

    def _wait_for_work(self, *numbers: int) -> None:
        for number in numbers:
            self._wait(f"instance {number} to work", partial(self._is_in_transaction, number))
        self._catch_up()

    def _freeze(self, number: int) -> None:
        freeze_while(self._instances[number].send_signal, partial(self._is_in_transaction, number))

    def _kill_instance(self, number: int) -> None:
        self._freeze(number)
        self._instances.pop(number).kill()

    def _is_in_transaction(self, number: int) -> bool:
        """An instance's transactional id holds the process id that it keeps with its state."""
        file = self._state(number) / _APPLICATION / "kafka-streams-process-metadata"
        if not (file.exists() and (text := file.read_text())):
            return False
        process = json.loads(text)["processId"]
        return any(coordinates_open(self._cluster[n], process) for n in self._cluster.running)

    def _catch_up(self) -> None:
        """Waits until there are as many counts as the input had records after this call began."""
        now_ns = time.monotonic_ns()
        sent = sum(self._traffic.first_ack(n, now_ns).sequence + 1 for n in range(_PARTITIONS))
        self._wait(f"{sent} counts", lambda: self._counts.total() >= sent)

    def _wait(self, what: str, condition: Callable[[], bool]) -> None:
        def holds() -> bool:
            self._cluster.check_running()
            for instance in self._instances.values():
                if (status := instance.exit_status()) is not None:
                    causes = re.findall(r"^Caused by: (.*)", instance.log(), re.MULTILINE)
                    raise ToolError(f"{instance.name} exited with {status}, after {causes[-1:]}")
            self._watch()
            return condition()

        wait_until(holds, what, SETTLE_TIMEOUT_S, interval_s=0.1)

    def _watch(self) -> None:
        while (message := self._watcher.poll(0)) is not None:
            if (error := message.error()) is None:
                key, count = message.key() or b"", message.value() or b""
                _advance(self._counts, key.decode(), count.decode())
            elif error.code() != KafkaError._PARTITION_EOF:
                raise ToolError(f"reading {_OUTPUT} failed: {error}")


@contextmanager
def counting(admin: Admin) -> Iterator[Application]:
    """Runs the input and both instances on a started cluster. An error carries their logs."""
    for topic in (_INPUT, _OUTPUT):
        # Each broker leads one partition.
        admin.place_topic(topic, "0:1:2,1:2:0,2:0:1")
    bootstrap = admin.cluster.bootstrap
    with (
        Traffic(admin.cluster, _INPUT, _PERIOD_MS) as traffic,
        closing(reader(bootstrap, _OUTPUT, _PARTITIONS, COMMITTED)) as watcher,
    ):
        application = Application(admin, traffic, watcher)
        try:
            application.start(*INSTANCES)
            yield application
        except Exception as error:
            error.add_note(application.logs())
            raise
        finally:
            application.kill()


def _advance(counts: Counter[str], key: str, count: str) -> None:
    if int(count) != counts[key] + 1:
        raise ToolError(f"the count of key {key} went from {counts[key]} to {count}")
    counts[key] += 1
