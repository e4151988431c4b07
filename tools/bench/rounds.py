"""Takes the measurements, interleaved so that a drifting machine treats every side alike."""

import itertools
import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from bench import disk, machine
from bench.load import Generator, Measurement
from bench.workloads import Workload
from brokers import KAFKA, Broker, Kafka, Weirlog, run, scratch, wait_until

WARMUP_S = 3
IDLE_S = 3
# Short turns bound the disk space that warming the JVM takes.
JVM_WARMUP_TURN_S = 10

# Neither setting touches the produce path.
KAFKA_SETTINGS = {
    # A deleted topic's files would stay for a minute.
    "log.segment.delete.delay.ms": 1000,
    # Kafka is frozen while others are measured, and must not fence itself when it wakes.
    "broker.session.timeout.ms": 3_600_000,
}


@dataclass(frozen=True)
class Plan:
    workloads: list[Workload]
    rounds: int
    duration_s: int
    jvm_warmup_s: int
    broker_cpu: int
    generator_cpu: int


@dataclass(frozen=True)
class Start:
    first_answer_s: float
    idle_resident_bytes: int


@dataclass
class Results:
    """Every list has one entry for each round."""

    plan: Plan
    machine: str
    kafka: str = ""
    # By broker.
    starts: dict[str, list[Start]] = field(default_factory=dict)
    # By workload, then by broker.
    loads: dict[str, dict[str, list[Measurement]]] = field(default_factory=dict)
    # By variant.
    fio_bytes_per_second: dict[str, list[float]] = field(default_factory=dict)


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class Comparison:
    def __init__(self, plan: Plan, binary: Path, directory: Path) -> None:
        self._plan = plan
        self._binary = binary
        self._directory = directory
        self._generator = Generator(binary, plan.generator_cpu, directory)
        self._page_cache = machine.PageCache(directory)
        self._topics = (f"load-{n}" for n in itertools.count())
        self._results = Results(plan, machine.describe(directory))

    def run(self) -> Results:
        # This process and its helpers stay off the broker's core.
        os.sched_setaffinity(0, {self._plan.generator_cpu})
        _say("Filling the page cache, then timing each start")
        for _ in range(self._plan.rounds):
            for fresh in (self._fresh_kafka, self._fresh_weirlog):
                self._even_out()
                with fresh() as broker:
                    self._measure_start(broker)

        with self._fresh_kafka() as kafka:
            self._results.kafka = _kafka_version(kafka)
            self._warm_up(kafka)
            for number in range(self._plan.rounds):
                _say(f"Round {number + 1} of {self._plan.rounds}")
                self._round(kafka, kafka_first=number % 2 == 0)
        return self._results

    def _round(self, kafka: Broker, kafka_first: bool) -> None:
        for workload in self._plan.workloads:
            turns = [self._kafka_turn, self._weirlog_turn]
            for turn in turns if kafka_first else reversed(turns):
                turn(kafka, workload)
            if workload.baseline == "fio":
                with machine.frozen(kafka.pid):
                    self._measure_disk()

    def _kafka_turn(self, kafka: Broker, workload: Workload) -> None:
        self._even_out()
        with self._kafka_topic(kafka) as topic:
            self._measure_load(kafka, topic, workload)

    def _weirlog_turn(self, kafka: Broker, workload: Workload) -> None:
        with machine.frozen(kafka.pid):
            self._even_out()
            with self._fresh_weirlog() as weirlog:
                self._measure_load(weirlog, next(self._topics), workload)

    def _warm_up(self, kafka: Broker) -> None:
        """Lends the JVM both cores, since its compiler needs far longer on a saturated one."""
        plan = self._plan
        turns = math.ceil(plan.jvm_warmup_s / JVM_WARMUP_TURN_S / len(plan.workloads))
        machine.pin(kafka.pid, {plan.broker_cpu, plan.generator_cpu})
        for workload in plan.workloads * turns:
            turn_s = math.ceil(plan.jvm_warmup_s / turns / len(plan.workloads))
            _say(f"Warming up Kafka with {turn_s} s of {workload.name}")
            with self._kafka_topic(kafka) as topic:
                self._generator.run(kafka, topic, workload, turn_s, warmup_s=0)
        machine.pin(kafka.pid, {plan.broker_cpu})

    def _measure_start(self, broker: Broker) -> None:
        time.sleep(IDLE_S)
        start = Start(broker.first_answer_s, machine.resident_bytes(broker.pid))
        self._results.starts.setdefault(broker.name, []).append(start)
        _say(f"{broker.name} answered after {start.first_answer_s:.3f} s")

    def _measure_load(self, broker: Broker, topic: str, workload: Workload) -> None:
        measured = self._generator.run(broker, topic, workload, self._plan.duration_s, WARMUP_S)
        by_broker = self._results.loads.setdefault(workload.name, {})
        by_broker.setdefault(broker.name, []).append(measured)
        rate, cpu = measured.report["produce"]["records_per_second"], measured.broker_cpu
        _say(f"  {workload.name}, {broker.name}: {rate:,.0f} records/s on {cpu:.0%} of a core")

    def _measure_disk(self) -> None:
        for variant in disk.VARIANTS:
            machine.settle()
            rate = disk.fio_bytes_per_second(
                self._directory, variant, self._plan.broker_cpu, self._plan.duration_s
            )
            self._results.fio_bytes_per_second.setdefault(variant, []).append(rate)
            _say(f"  fio, {variant}: {rate / 1e6:,.0f} MB/s")

    def _even_out(self) -> None:
        machine.settle()
        self._page_cache.fill()

    @contextmanager
    def _fresh_kafka(self) -> Iterator[Broker]:
        with (
            scratch("kafka", self._directory) as home,
            Kafka(home, KAFKA_SETTINGS, self._plan.broker_cpu) as kafka,
        ):
            yield kafka

    @contextmanager
    def _fresh_weirlog(self) -> Iterator[Broker]:
        with (
            scratch("weirlog", self._directory) as home,
            Weirlog(home, cpu=self._plan.broker_cpu, binary=self._binary, shards=1) as weirlog,
        ):
            yield weirlog
            weirlog.stop()

    @contextmanager
    def _kafka_topic(self, kafka: Broker) -> Iterator[str]:
        """A new topic name. Kafka must stay up to stay warm, so its data goes with the topic."""
        topic = next(self._topics)
        yield topic
        run([KAFKA, "topics", "--bootstrap-server", kafka.address, "--delete", "--topic", topic])
        wait_until(
            lambda: not any(kafka.data_dir.glob(f"{topic}-*")), f"Kafka to delete {topic}", 180, 0.5
        )


def _kafka_version(kafka: Broker) -> str:
    release = run([KAFKA, "topics", "--version"]).split()[0]
    java = run([Path(f"/proc/{kafka.pid}/exe").readlink(), "--version"]).splitlines()[0]
    return f"Kafka {release} on {java}"
