"""The workloads and their targets. To add one, add it to WORKLOADS."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Workload:
    name: str
    partitions: int
    producers: int
    in_flight: int
    record_size: str
    batch_size: int
    batches_per_request: int = 1
    # What weirlog is held against. Beside fio, the rates shown are bytes instead of records.
    baseline: Literal["Kafka", "fio"] = "Kafka"
    # The least acceptable ratio of weirlog's rate to the baseline's.
    target: float | None = None

    def flags(self, consumers: int = 0) -> list[str]:
        """The arguments of `weirlog load` that give this shape."""
        values = {
            "--partitions": self.partitions,
            "--producers": self.producers,
            "--consumers": consumers,
            "--record-size": self.record_size,
            "--batch-size": self.batch_size,
            "--batches-per-request": self.batches_per_request,
            "--in-flight": self.in_flight,
            "--acks": "all",
        }
        return [str(word) for pair in values.items() for word in pair]


WORKLOADS = (
    Workload(
        "chatty",
        partitions=100,
        producers=64,
        in_flight=1,
        record_size="1KiB",
        batch_size=1,
        target=1.0,
    ),
    Workload(
        "keyed",
        partitions=100,
        producers=4,
        in_flight=5,
        record_size="100",
        batch_size=10,
        batches_per_request=100,
        target=1.0,
    ),
    Workload("tiny", partitions=8, producers=4, in_flight=5, record_size="100", batch_size=160),
    Workload(
        "bulk",
        partitions=8,
        producers=4,
        in_flight=5,
        record_size="1KiB",
        batch_size=500,
        baseline="fio",
        target=0.7,
    ),
)
