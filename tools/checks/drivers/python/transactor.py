"""Transactions on confluent-kafka, a step at a time. transactors.py has the protocol.

transactor.py BOOTSTRAP
"""

import sys
from contextlib import closing
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

QUIET_S = 0.2


class Transactor:
    def __init__(self, bootstrap: str) -> None:
        self._common: dict[str, Any] = {"bootstrap.servers": bootstrap}
        self._producers: dict[str, Producer] = {}

    def obey(self, words: list[str]) -> list[str]:
        match words:
            case ["init", name, transactional_id, timeout_ms]:
                own = {"transactional.id": transactional_id, "transaction.timeout.ms": timeout_ms}
                self._producers[name] = Producer(self._common | own)
                self._producers[name].init_transactions(60)
            case ["begin", name]:
                self._producers[name].begin_transaction()
            case ["send", name, topic, partition, value]:
                send(self._producers[name], topic, int(partition), value)
            case ["offset", name, topic, partition, offset, group]:
                offsets = [TopicPartition(topic, int(partition), int(offset))]
                with closing(Consumer(self._common | {"group.id": group})) as consumer:
                    metadata = consumer.consumer_group_metadata()
                self._producers[name].send_offsets_to_transaction(offsets, metadata)
            case ["commit", name]:
                self._producers[name].commit_transaction()
            case ["abort", name]:
                self._producers[name].abort_transaction()
            case ["read", isolation, topic, partition, last]:
                return self._read(isolation, TopicPartition(topic, int(partition), 0), last)
            case _:
                sys.exit(f"there is no command like {words}")
        return []

    def _read(self, isolation: str, start: TopicPartition, last: str) -> list[str]:
        own = {"group.id": "unused", "enable.auto.commit": False, "isolation.level": isolation}
        values: list[str] = []
        with closing(Consumer(self._common | own)) as consumer:
            consumer.assign([start])
            while (message := consumer.poll(QUIET_S)) is not None or last not in values:
                if message is not None:
                    if error := message.error():
                        raise KafkaException(error)
                    values.append((message.value() or b"").decode())
        return values


def send(producer: Producer, topic: str, partition: int, value: str) -> None:
    errors: list[KafkaError | None] = []
    # Otherwise it looks up a new topic only at its next scan, which comes once a second.
    producer.list_topics(topic)
    producer.produce(topic, value, partition=partition, on_delivery=lambda e, _: errors.append(e))
    try:
        producer.flush()
    except SystemError as error:
        # After a fatal error the binding may still call back, with that exception pending.
        raise error.__cause__ or error from None
    if errors != [None]:
        raise KafkaException(*errors)


def main() -> None:
    transactor = Transactor(sys.argv[1])
    for line in sys.stdin:
        try:
            print("ok", *transactor.obey(line.split()), flush=True)
        except KafkaException as error:
            print("error", error, flush=True)


if __name__ == "__main__":
    main()
