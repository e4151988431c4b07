"""The brokers that the checks run against, chosen with --broker."""

import os
import tempfile
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pytest

import programs
from brokers import Broker, Kafka, Weirlog, weirlog_binary
from clusters import Cluster
from commands import unwind_on_signals
from processes import ToolError, scratch
from toolbox import Toolbox
from topics import Topic, create_topic


class KafkaWithoutElr(Kafka):
    """For eligible leader replicas Kafka adds a setting to every topic, and weirlog does not."""

    format_options = ("--feature", "eligible.leader.replicas.version=0")


@dataclass
class Brokers:
    """Makes brokers of the kind under test. Start one by entering it."""

    directory: Path
    weirlog: Path | None
    made: list[Broker] = field(default_factory=list)

    def new(self, settings: Mapping[str, object] | None = None) -> Broker:
        if self.weirlog is None:
            return self.reference(settings)
        # With two shards, a topic of several partitions makes requests cross between them.
        self.made.append(Weirlog(self._home(), settings, binary=self.weirlog, shards=2))
        return self.made[-1]

    def cluster(self, settings: Mapping[str, object] | None = None) -> Cluster:
        """Three brokers, all of them voters."""
        return Cluster([self.new(settings) for _ in range(3)])

    def reference(self, settings: Mapping[str, object] | None = None) -> Broker:
        """A Kafka to compare with, whichever kind is under test."""
        self.made.append(KafkaWithoutElr(self._home(), settings))
        return self.made[-1]

    def _home(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="broker-", dir=self.directory))


_WEIRLOG = pytest.StashKey[Path | None]()
_BROKERS = pytest.StashKey[Brokers]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--broker", choices=("weirlog", "kafka"), default="weirlog")


def pytest_sessionstart(session: pytest.Session) -> None:
    unwind_on_signals()
    # These JVMs live for seconds, so the optimising compiler costs more than it returns.
    os.environ.setdefault("KAFKA_OPTS", "-XX:TieredStopAtLevel=1")
    # Builds happen here, outside any check's time limit and with their output in sight.
    try:
        wanted = session.config.getoption("--broker") == "weirlog"
        session.config.stash[_WEIRLOG] = weirlog_binary() if wanted else None
        programs.build()
    except ToolError as error:
        raise pytest.UsageError(str(error)) from None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Shows the brokers' logs with a failure, since the files go when the run ends."""
    report = yield
    if report.failed and _BROKERS in item.config.stash:
        for broker in item.config.stash[_BROKERS].made:
            report.sections.append((f"{broker.name} at {broker.address}", broker.log_tail()))
    return report


@pytest.fixture(scope="session")
def brokers(pytestconfig: pytest.Config) -> Iterator[Brokers]:
    with scratch("interop") as directory:
        pytestconfig.stash[_BROKERS] = Brokers(directory, pytestconfig.stash[_WEIRLOG])
        yield pytestconfig.stash[_BROKERS]
        del pytestconfig.stash[_BROKERS]


@pytest.fixture(scope="session")
def shared_broker(brokers: Brokers) -> Iterator[Broker]:
    with brokers.new({"num.partitions": 3, "log.cleaner.backoff.ms": 200}) as broker:
        yield broker
        broker.stop()


@pytest.fixture(scope="session")
def toolbox() -> Iterator[Toolbox]:
    with Toolbox() as started:
        yield started


@pytest.fixture
def broker(shared_broker: Broker) -> Broker:
    """A running broker for checks that do not stop it."""
    # If an earlier check brought it down, the rest fail at once instead of timing out.
    shared_broker.check_running()
    return shared_broker


@pytest.fixture
def topic(broker: Broker) -> Topic:
    """A new topic of three partitions."""
    return create_topic(broker)
