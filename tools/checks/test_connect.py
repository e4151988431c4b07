"""Kafka Connect runs a source and a sink across kill -9 of the broker and of its worker.

The source writes 0, 1, 2 and so on to each partition of a topic, and the sink copies it to a file.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest

from conftest import Brokers
from connect import Worker
from isolation import (
    COMMITTED,
    UNCOMMITTED,
    end_offset,
    freeze_while,
    has_open_transaction,
    visible,
)
from processes import wait_until
from topics import TIMEOUT_S, Topic, create_topic

PARTITIONS = range(2)

pytestmark = pytest.mark.timeout(400)


@dataclass(frozen=True)
class Pipeline:
    worker: Worker
    topic: Topic
    file: Path

    def create(self) -> None:
        self.file.touch()
        source = {
            "connector.class": "NumberSource",
            "topic": self.topic.name,
            "tasks.max": len(PARTITIONS),
            "exactly.once.support": "required",
            "transaction.boundary": "interval",
        }
        sink = {"connector.class": "LineSink", "topics": self.topic.name, "file": str(self.file)}
        self.worker.call("PUT", "/connectors/source/config", source)
        self.worker.call("PUT", "/connectors/sink/config", sink)

    def sunk(self, partition: int) -> list[tuple[int, int]]:
        """The offsets and values in the file, repeats included."""
        *whole_lines, _ = self.file.read_text().split("\n")
        rows = (map(int, line.split()) for line in whole_lines)
        return [(offset, value) for n, offset, value in rows if n == partition]

    def offsets(self, connector: str, key: str, value: str) -> dict[int, int]:
        stored = self.worker.call("GET", f"/connectors/{connector}/offsets")["offsets"]
        return {each["partition"][key]: each["offset"][value] for each in stored}

    def wait_for(self, what: str, holds: Callable[[int], object]) -> None:
        """Until it holds of every partition."""

        def all_hold() -> bool:
            self.topic.broker.check_running()
            self.worker.task_states()
            return all(holds(n) for n in PARTITIONS)

        wait_until(all_hold, what, 2 * TIMEOUT_S, interval_s=0.2)

    def wait_for_progress(self) -> None:
        """Until the sink has a record that the source has yet to write."""
        ends = dict.fromkeys(PARTITIONS, 0)

        def find_end(n: int) -> bool:
            end = end_offset(self.topic.broker, self.topic.name, n, UNCOMMITTED)
            ends[n] = end or 0
            return end is not None

        self.wait_for("the topic to be served", find_end)
        self.wait_for("new records", lambda n: any(at >= ends[n] for at, _ in self.sunk(n)))

    def is_in_transaction(self) -> bool:
        return any(has_open_transaction(self.topic.broker, self.topic.name, n) for n in PARTITIONS)


def test_source_writes_once_and_sink_loses_nothing_across_kill_9(
    brokers: Brokers, tmp_path: Path
) -> None:
    settings = {"group.min.session.timeout.ms": 1000}
    with brokers.new(settings) as broker, Worker(broker, tmp_path) as worker:
        worker.start()
        pipeline = Pipeline(worker, create_topic(broker, len(PARTITIONS)), tmp_path / "sunk")
        pipeline.create()
        pipeline.wait_for_progress()
        pipeline.wait_for(
            "the sink to commit",
            lambda n: pipeline.offsets("sink", "kafka_partition", "kafka_offset").get(n),
        )

        wait_until(pipeline.is_in_transaction, "an open transaction", TIMEOUT_S)
        broker.kill()
        broker.start()
        pipeline.wait_for_progress()

        freeze_while(worker.send_signal, pipeline.is_in_transaction)
        worker.kill()
        worker.start()
        pipeline.wait_for_progress()
        assert worker.task_states() == {"source": ["RUNNING"] * 2, "sink": ["RUNNING"]}

        worker.call("PUT", "/connectors/source/stop")
        pipeline.wait_for(
            "the source to stop",
            lambda _: not worker.task_states()["source"] and not pipeline.is_in_transaction(),
        )
        counts = pipeline.offsets("source", "partition", "next")
        written = visible(pipeline.topic, COMMITTED)
        assert written == [[str(value) for value in range(counts[n])] for n in PARTITIONS]
        assert visible(pipeline.topic, UNCOMMITTED) != written, "the kill aborted nothing"

        pipeline.wait_for("the sink to end", lambda n: pipeline.sunk(n)[-1][1] == counts[n] - 1)
        for n in PARTITIONS:
            # A sink may repeat what followed its last commit, but it does not start again.
            sunk = Counter(value for _, value in pipeline.sunk(n))
            assert (list(sunk), sunk[0]) == (list(range(counts[n])), 1)
        broker.check_running()
