"""The brokers that are compared, and what is done between measurements to keep them fair."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from bench import machine, offsets
from bench.calm import Calm
from bench.load import Generator, Measurement
from bench.page_cache import PageCache
from bench.workloads import BULK, HEAVY, UNPACED, Workload
from brokers import KAFKA, Broker, Kafka, Weirlog
from commands import say
from processes import ToolError, run, scratch, wait_until

WARMUP_S = 2

WEIRLOG = "weirlog"
DEFAULT_KAFKA = "Kafka"
DURABLE_KAFKA = "Durable Kafka"
# The same broker measured twice shows how far two figures differ by chance.
KAFKA_AGAIN = "Kafka again"
KAFKAS = (DEFAULT_KAFKA, DURABLE_KAFKA, KAFKA_AGAIN)
# As beside another program that fills the page cache.
CROWDED_WEIRLOG = "weirlog with the page cache full"
CACHE_FILLERS = (*KAFKAS, CROWDED_WEIRLOG)
LIMITS = "the limits"

# Neither setting touches the produce path.
KAFKA_SETTINGS = {
    # A deleted topic's files would stay for a minute.
    "log.segment.delete.delay.ms": 100,
    # Kafka is frozen while others are measured, and must not fence itself when it wakes.
    "broker.session.timeout.ms": 3_600_000,
}

T = TypeVar("T")


@dataclass(frozen=True)
class Plan:
    rounds: int
    duration_s: int
    jvm_warmup_s: int
    broker_cpu: int
    generator_cpu: int

    @property
    def both_cpus(self) -> str:
        return f"{self.generator_cpu},{self.broker_cpu}"


@dataclass(frozen=True)
class Side:
    """One column of the comparison. Durable Kafka is the same JVM, with another topic setting."""

    name: str
    brokers: Sequence[Broker]
    # A cluster would take being frozen for a failure.
    awake_throughout: bool = False

    @property
    def topic_settings(self) -> list[str]:
        return ["--config", "flush.messages=1"] if self.name == DURABLE_KAFKA else []


def in_turns(sides: Sequence[T], rounds: int) -> Iterator[T]:
    """Each round starts with another side, so that a drifting machine treats all alike."""
    for number in range(rounds):
        first = number % len(sides)
        yield from (*sides[first:], *sides[:first])


class Site:
    """A lone broker is frozen except during its own turn."""

    def __init__(self, plan: Plan, binary: Path, directory: Path, cleanup: ExitStack) -> None:
        self.plan = plan
        self.binary = binary
        self.directory = directory
        self.generator = Generator(binary, directory, str(plan.generator_cpu))
        self.roaming_generator = replace(self.generator, cpus=plan.both_cpus)
        self.calm = Calm({plan.broker_cpu, plan.generator_cpu})
        # It was not full when it should be. No fill, which is slow, is tried until this is reset.
        self.cache_stays_empty = False
        self._cleanup = cleanup
        self._page_cache = PageCache(directory)
        self._topics = (f"load-{n}" for n in itertools.count())
        self._brokers: dict[str, Broker] = {}

    def side(self, name: str) -> Side:
        """A lone, warm broker on the brokers' CPU, which lasts until the comparison ends."""
        kind = DEFAULT_KAFKA if name in KAFKAS else WEIRLOG
        if kind not in self._brokers:
            fresh = self.weirlog() if kind == WEIRLOG else self.kafka()
            broker = self._brokers[kind] = self._cleanup.enter_context(fresh)
            machine.pin(broker.pid, {self.plan.broker_cpu, self.plan.generator_cpu})
            self.warm_up(Side(kind, [broker]), [*UNPACED, HEAVY])
            machine.pin(broker.pid, {self.plan.broker_cpu})
        return Side(name, [self._brokers[kind]])

    def warm_up(self, side: Side, workloads: Sequence[Workload]) -> None:
        """A JVM needs both CPUs for this: its compiler takes far longer on a saturated one."""
        total_s = self.plan.jvm_warmup_s * len(side.brokers) if side.name != WEIRLOG else 1
        for workload in workloads:
            turn_s = math.ceil(total_s / len(workloads))
            say(f"Warming up {side.name} with {turn_s} s of {workload.name}")
            with self.turn(side), self.topic(side, workload) as topic:
                flags = [*self.flags(side, workload), "--duration", f"{turn_s}s", "--warmup", "0s"]
                self.generator.run(side.brokers, topic, flags)

    def weirlog(self, shards: int = 1) -> Weirlog:
        cpus = self.plan.broker_cpu if shards == 1 else self.plan.both_cpus
        return Weirlog(self._home(), cpus=cpus, binary=self.binary, shards=shards)

    def kafka(self, *, roaming: bool = False) -> Kafka:
        cpus = self.plan.both_cpus if roaming else self.plan.broker_cpu
        return Kafka(self._home(), KAFKA_SETTINGS, cpus)

    def dealt_weirlog(self, node: int) -> Weirlog:
        """A shard is pinned, so a cluster's brokers are dealt round the two CPUs."""
        cpu = (self.plan.broker_cpu, self.plan.generator_cpu)[node % 2]
        return Weirlog(self._home(), cpus=cpu, binary=self.binary, shards=1)

    def _home(self) -> Path:
        return self._cleanup.enter_context(scratch("broker", self.directory))

    def even_out(self, *, fill_cache: bool = True) -> None:
        machine.check_disk_reserve(self.directory)
        machine.settle()
        if fill_cache and not self.cache_stays_empty:
            self._page_cache.fill()
            self.check_cache()
        if not fill_cache or self.cache_stays_empty:
            self._page_cache.empty()

    def check_cache(self) -> None:
        """For when it should be full."""
        if not self.cache_stays_empty and not self._page_cache.is_full():
            self.cache_stays_empty = True
            say("The page cache does not stay full, so no win over Kafka counts in this part")

    def calm_limit(self, measure: Callable[[], T]) -> T:
        return self.calm.take(LIMITS, self.even_out, measure)

    def calm_window(self, measure: Callable[[], T], whose: str) -> T:
        """Latencies, with the page cache as that side would leave it."""
        fills_cache = whose in CACHE_FILLERS

        def attempt() -> T:
            taken = measure()
            # After each attempt, since the next one begins by filling the cache again.
            if fills_cache:
                self.check_cache()
            return taken

        return self.calm.take(whose, partial(self.even_out, fill_cache=fills_cache), attempt)

    @contextmanager
    def turn(self, side: Side) -> Iterator[None]:
        with machine.thawed(broker.pid for broker in side.brokers if not side.awake_throughout):
            try:
                yield
            except ToolError as error:
                # A client's error seldom says what became of the broker.
                logs = (f"\n{each.name}'s log ends:\n{each.log_tail()}" for each in side.brokers)
                raise ToolError(f"{error}{''.join(logs)}") from None

    @contextmanager
    def topic(self, side: Side, workload: Workload) -> Iterator[str]:
        """A new topic on every broker of the side, whose data is gone afterwards."""
        name = next(self._topics)
        bootstrap = ["--bootstrap", side.brokers[0].address]
        shape = ["--partitions", workload.partitions, "--replication-factor", len(side.brokers)]
        run([self.binary, "topic", "create", name, *bootstrap, *shape, *side.topic_settings])
        yield name
        try:
            run([self.binary, "topic", "delete", name, *bootstrap])
        except ToolError as error:
            # A Kafka cluster can answer so for a topic that it had. The wait below is the check.
            if "does not exist" not in str(error):
                raise

        def is_gone() -> bool:
            folders = (f"{name}-*", "deleted.*")
            return not any(any(b.data_dir.glob(each)) for b in side.brokers for each in folders)

        wait_until(is_gone, f"{side.name} to delete {name}", 180, 0.2)

    @contextmanager
    def lasting_topic(self, side: Side, workload: Workload) -> Iterator[str]:
        """As `topic`, for one that outlasts a turn."""
        with ExitStack() as deletion:
            with self.turn(side):
                name = deletion.enter_context(self.topic(side, workload))
            yield name
            with self.turn(side):
                deletion.close()

    def fill(self, side: Side, topic: str, size_bytes: int) -> None:
        flags = [*BULK.flags(), "--limit", size_bytes, "--duration", "9m"]
        self.generator.run(side.brokers, topic, flags)

    def flags(self, side: Side, workload: Workload) -> list[object]:
        return [*workload.flags(), "--replication-factor", len(side.brokers)]

    def measure(self, side: Side, workload: Workload, *, roaming: bool = False) -> Measurement:
        """One unpaced run on a new topic."""
        generator = self.roaming_generator if roaming else self.generator
        flags = self.flags(side, workload)
        with self.turn(side), ExitStack() as deletion:
            topic = ""

            def start_afresh() -> None:
                nonlocal topic
                deletion.close()
                topic = deletion.enter_context(self.topic(side, workload))
                self.even_out()

            def take() -> Measurement:
                run = generator.measure(side.brokers, topic, flags, self.plan.duration_s, WARMUP_S)
                self.check_cache()
                # These workloads have no consumer to verify them.
                partitions, acknowledged = range(workload.partitions), run.report["acknowledged"]
                stored = sum(sum(offsets.ends(each, topic, partitions)) for each in side.brokers)
                if stored < acknowledged:
                    raise ToolError(f"{side.name} holds {stored} of {acknowledged} records")
                return run

            if side.name == DURABLE_KAFKA or len(side.brokers) > 1:
                # The ratios that rest on these are far from their targets.
                start_afresh()
                taken = take()
            else:
                taken = self.calm.take(side.name, start_afresh, take)
        rate, busy = taken.rate(workload), taken.usage.brokers
        say(f"{workload.name}, {side.name}: {rate:,.1f} ({workload.unit}) on {busy:.0%} of a core")
        return taken

    def kafka_version(self) -> str | None:
        """None if no lone Kafka has run."""
        if (kafka := self._brokers.get(DEFAULT_KAFKA)) is None:
            return None
        release = run([KAFKA, "topics", "--version"]).split()[0]
        program = Path(f"/proc/{kafka.pid}/exe")
        if not program.exists():
            return f"Kafka {release}"
        java = run([program.readlink(), "--version"]).splitlines()[0]
        return f"Kafka {release} on {java}"
