"""A topic on a running broker, with the writer and reader that checks compare others against.

Both are confluent-kafka, which runs in this process and exposes every field of a record.
"""

import itertools
import time
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from brokers import Broker
from processes import wait_until
from records import Log, Record

TIMEOUT_S = 60
_numbers = itertools.count()


@dataclass(frozen=True)
class Topic:
    broker: Broker
    name: str
    partitions: int

    def folder(self, partition: int) -> Path:
        return self.broker.data_dir / f"{self.name}-{partition}"

    def write(
        self,
        records: Iterable[Record],
        partition: int | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        writer = Writer(self, settings)
        writer.send(records, partition)
        writer.flush()

    def read(self, partition: int, offset: int, count: int) -> Log:
        with self.consumer({partition: offset}) as consumer:
            return take(consumer, count)[partition]

    def read_all(self) -> dict[int, Log]:
        """Every partition that holds records, up to the end offset that the broker reports."""
        with self.consumer(dict.fromkeys(range(self.partitions), 0)) as consumer:
            return take(consumer, sum(self.end_offsets()))

    def end_offsets(self) -> list[int]:
        with self.consumer({}) as consumer:
            return [
                consumer.get_watermark_offsets(TopicPartition(self.name, n), TIMEOUT_S)[1]
                for n in range(self.partitions)
            ]

    def consumer(self, offsets: Mapping[int, int]) -> closing[Consumer]:
        """A consumer assigned these partitions at these offsets."""
        starts = [TopicPartition(self.name, n, at) for n, at in offsets.items()]
        return closing(assigned(self.broker.address, starts, {"fetch.wait.max.ms": 100}))


def assigned(bootstrap: str, starts: list[TopicPartition], settings: Mapping[str, Any]) -> Consumer:
    """A consumer that checks checksums, commits nothing, and fails at an offset outside the log."""
    consumer = Consumer(
        {
            "bootstrap.servers": bootstrap,
            # The library demands a group even of a consumer that never joins one.
            "group.id": "unused",
            "enable.auto.commit": False,
            "auto.offset.reset": "error",
            "check.crcs": True,
            **settings,
        }
    )
    consumer.assign(starts)
    return consumer


def create_topic(
    broker: Broker, partitions: int = 3, config: Mapping[str, str] | None = None
) -> Topic:
    name = f"topic-{next(_numbers)}"
    admin = AdminClient({"bootstrap.servers": broker.address})
    request = NewTopic(name, partitions, replication_factor=1, config=dict(config or {}))
    admin.create_topics([request])[name].result(TIMEOUT_S)
    topic = Topic(broker, name, partitions)
    wait_until_served(topic)
    return topic


def wait_until_served(topic: Topic) -> None:
    # Kafka acknowledges a topic before it leads the partitions, and a producer that is not
    # idempotent reorders its batches when it retries.
    def is_served() -> bool:
        try:
            return topic.end_offsets() == [0] * topic.partitions
        except KafkaException:
            return False

    wait_until(is_served, f"{topic.name} to be served, empty", TIMEOUT_S)


class Writer:
    """A producer that insists on an acknowledgement for every record."""

    def __init__(self, topic: Topic, settings: Mapping[str, Any] | None = None) -> None:
        self._topic = topic
        self._producer = Producer({"bootstrap.servers": topic.broker.address, **(settings or {})})
        self._errors: list[KafkaError] = []
        self.acknowledged: dict[int, Log] = {}

    def send(self, records: Iterable[Record], partition: int | None = None) -> None:
        for record in records:
            self._send_one(record, -1 if partition is None else partition)

    def flush(self) -> None:
        unanswered = self._producer.flush(TIMEOUT_S)
        assert not self._errors, f"{len(self._errors)} records failed: {self._errors[0]}"
        assert not unanswered, f"{unanswered} records were never acknowledged"

    def _send_one(self, record: Record, partition: int) -> None:
        def on_delivery(error: KafkaError | None, message: Message) -> None:
            if error is None:
                _append(self.acknowledged, message, record)
            else:
                self._errors.append(error)

        self._producer.produce(
            self._topic.name,
            key=record.key,
            value=record.value,
            headers=list(record.headers),
            timestamp=record.timestamp_ms,
            partition=partition,
            on_delivery=on_delivery,
        )


def take(consumer: Consumer, count: int) -> dict[int, Log]:
    """The next `count` records, by partition."""
    logs: dict[int, Log] = {}
    deadline = time.monotonic() + TIMEOUT_S
    for taken in range(count):
        message = consumer.poll(max(0, deadline - time.monotonic()))
        assert message is not None, f"only {taken} of {count} records arrived"
        assert message.error() is None, message.error()
        headers = message.headers() or []
        assert isinstance(headers, list)
        record = Record(
            _text(message.key()),
            _text(message.value()),
            tuple((name, _text(value)) for name, value in headers),
            message.timestamp()[1],
        )
        _append(logs, message, record)
    return logs


def _append(logs: dict[int, Log], message: Message, record: Record) -> None:
    partition, offset = message.partition(), message.offset()
    assert partition is not None
    assert offset is not None
    logs.setdefault(partition, []).append((offset, record))


def _text(data: bytes | str | None) -> str | None:
    return data.decode() if isinstance(data, bytes) else data
