"""Clients carry on across kill -9 of the broker."""

from brokers import Kafka
from conftest import Brokers
from records import sample
from relay import Relay
from segments import wait_for_stored
from topics import Writer, create_topic, take


def test_kill_9_loses_nothing_and_duplicates_nothing(brokers: Brokers) -> None:
    sent = sample(3000)
    before, during, after = sent[:1000], sent[1000:2000], sent[2000:]
    with (
        Relay() as relay,
        brokers.new({"advertised.listeners": f"PLAINTEXT://{relay.address}"}) as broker,
    ):
        relay.forward_to(broker.port)
        topic = create_topic(broker)
        writer = Writer(
            topic,
            {
                "bootstrap.servers": relay.address,
                "enable.idempotence": True,
                "batch.num.messages": 20,
                # After a crash Kafka recognises a retry of only the last batch of five.
                "max.in.flight": 1 if isinstance(broker, Kafka) else 5,
                "reconnect.backoff.max.ms": 500,
            },
        )
        with topic.consumer(dict.fromkeys(range(topic.partitions), 0)) as consumer:
            writer.send(before)
            writer.flush()
            received = take(consumer, len(before))

            # A kill at a random moment seldom falls between a write and its acknowledgement.
            # Losing the replies makes sure that the producer resends batches that are stored.
            relay.loses_replies = True
            writer.send(during)
            wait_for_stored(topic, len(before) + 1)
            broker.kill()
            relay.loses_replies = False
            broker.start()

            writer.send(after)
            writer.flush()
            for partition, log in take(consumer, len(during) + len(after)).items():
                received[partition] += log

        assert sum(topic.end_offsets()) == len(sent)
        assert received == writer.acknowledged
        assert topic.read_all() == received
        assert {record for log in received.values() for _, record in log} == set(sent)
        broker.stop()
