"""A consumer group member on one of three Python clients. members.py has the protocol.

member.py confluent-kafka|kafka-python|aiokafka BOOTSTRAP TOPIC GROUP NAME SESSION_MS [MODE]
"""

import asyncio
import logging
import sys
import threading
from dataclasses import dataclass
from typing import Any

import aiokafka
import confluent_kafka
import kafka

HEARTBEAT_MS = 500
COMMIT_MS = 200
POLL_MS = 200


@dataclass(frozen=True)
class Options:
    bootstrap: str
    topic: str
    group: str
    name: str
    session_ms: str
    mode: str = "default"

    def keywords(self) -> dict[str, Any]:
        """The settings, as kafka-python and aiokafka name them."""
        return {
            "bootstrap_servers": self.bootstrap,
            "group_id": self.group,
            "client_id": self.name,
            "auto_offset_reset": "earliest",
            "session_timeout_ms": int(self.session_ms),
            "heartbeat_interval_ms": HEARTBEAT_MS,
            "auto_commit_interval_ms": COMMIT_MS,
        }


def report(partition: int | None, offset: int | None, value: bytes | None) -> None:
    print("record", partition, offset, (value or b"").decode(), flush=True)


def consume_with_confluent(options: Options, reading: threading.Thread) -> None:
    def on_revoke(_: object, partitions: list[confluent_kafka.TopicPartition]) -> None:
        for each in partitions:
            print("revoked", each.partition, flush=True)

    modes: dict[str, dict[str, Any]] = {
        "default": {},
        "cooperative": {"partition.assignment.strategy": "cooperative-sticky"},
        "static": {"group.instance.id": options.name},
    }
    settings = {key.replace("_", "."): value for key, value in options.keywords().items()}
    consumer = confluent_kafka.Consumer(settings | modes[options.mode])
    consumer.subscribe([options.topic], on_revoke=on_revoke)
    while reading.is_alive():
        if (message := consumer.poll(POLL_MS / 1000)) is None:
            continue
        if (error := message.error()) is None:
            report(message.partition(), message.offset(), message.value())
        elif error.fatal() or error.code() == confluent_kafka.KafkaError._FATAL:
            sys.exit(str(error))
        else:
            logging.warning(error)
    consumer.close()


def consume_with_kafka_python(options: Options, reading: threading.Thread) -> None:
    consumer = kafka.KafkaConsumer(options.topic, **options.keywords())
    # If it joins before it knows the topic it joins again, and if a poll times out during that
    # second join, it never sends another heartbeat.
    consumer.partitions_for_topic(options.topic)
    while reading.is_alive():
        for records in consumer.poll(10 * POLL_MS).values():
            for record in records:
                report(record.partition, record.offset, record.value)
    consumer.close()


def consume_with_aiokafka(options: Options, reading: threading.Thread) -> None:
    async def consume() -> None:
        async with aiokafka.AIOKafkaConsumer(options.topic, **options.keywords()) as consumer:
            while reading.is_alive():
                for records in (await consumer.getmany(timeout_ms=POLL_MS)).values():
                    for record in records:
                        report(record.partition, record.offset, record.value)

    asyncio.run(consume())


def main() -> None:
    clients = {
        "confluent-kafka": consume_with_confluent,
        "kafka-python": consume_with_kafka_python,
        "aiokafka": consume_with_aiokafka,
    }
    logging.basicConfig(format="%(asctime)s %(name)s %(message)s")
    reading = threading.Thread(target=sys.stdin.read, daemon=True)
    reading.start()
    clients[sys.argv[1]](Options(*sys.argv[2:]), reading)


if __name__ == "__main__":
    main()
