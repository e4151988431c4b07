"""A broker whose disk is full refuses produce, serves reads, and resumes by itself."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from confluent_kafka import KafkaError, Producer

import disks
from conftest import Brokers
from processes import run, wait_until
from records import sample
from topics import Topic, create_topic

MIB = 1 << 20
DISK_BYTES = 256 * MIB
RESERVE_BYTES = 64 * MIB

pytestmark = pytest.mark.skipif(disks.obstacle() is not None, reason=str(disks.obstacle()))


@pytest.fixture(autouse=True)
def _only_weirlog(brokers: Brokers) -> None:
    if brokers.weirlog is None:
        pytest.skip("Kafka stops when its disk is full")


def error_of_one_send(topic: Topic) -> int | None:
    errors: list[KafkaError | None] = []
    producer = Producer({"bootstrap.servers": topic.broker.address, "retries": 0, "linger.ms": 0})
    producer.produce(topic.name, b"x", on_delivery=lambda error, _: errors.append(error))
    producer.flush(30)
    return None if errors[0] is None else errors[0].code()


def fill(file: Path, free_bytes: int) -> None:
    with file.open("xb") as filler:
        size_bytes = shutil.disk_usage(file.parent).free - free_bytes
        # Asked for everything, it takes what there is and then fails.
        with suppress(OSError):
            os.posix_fallocate(filler.fileno(), 0, size_bytes if free_bytes else DISK_BYTES)
    assert shutil.disk_usage(file.parent).free <= free_bytes + RESERVE_BYTES // 4


@pytest.mark.parametrize("when", ["at run time", "at the start", "after a crash"])
@pytest.mark.parametrize("free_bytes", [RESERVE_BYTES // 2, 0])
def test_produce_waits_for_room_and_reads_go_on(
    brokers: Brokers, when: str, free_bytes: int
) -> None:
    broker = brokers.new({"weirlog.disk.reserve.bytes": RESERVE_BYTES})
    with disks.under(broker, DISK_BYTES) as disk, broker:
        topic, filler = create_topic(broker), disk.path / "filler"
        topic.write(sample(2000))
        written = topic.read_all()
        if when == "at the start":
            broker.stop()
        elif when == "after a crash":
            broker.kill()
        fill(filler, free_bytes)
        if not broker.is_running:
            broker.start()

        refused = KafkaError.KAFKA_STORAGE_ERROR
        wait_until(lambda: error_of_one_send(topic) == refused, "produce to be refused", 30)
        assert all(topic.read_all()[number][: len(log)] == log for number, log in written.items())

        filler.unlink()
        wait_until(lambda: error_of_one_send(topic) is None, "produce to resume", 30)
        broker.stop()


def test_writes_under_way_wait_when_the_last_block_goes(brokers: Brokers) -> None:
    # With no reserve, nothing is refused and there is no ballast.
    broker = brokers.new({"weirlog.disk.reserve.bytes": 0})
    with disks.under(broker, DISK_BYTES) as disk, broker:
        topic, filler = create_topic(broker), disk.path / "filler"
        topic.write(sample(2000))
        written = topic.read_all()
        fill(filler, 0)
        errors: list[KafkaError | None] = []
        producer = Producer({"bootstrap.servers": broker.address, "retries": 0})
        for _ in range(20):
            producer.produce(topic.name, bytes(900_000), on_delivery=lambda e, _: errors.append(e))
        wait_until(lambda: "waiting for space" in broker.log_tail(), "a write to wait", 30)
        assert all(topic.read_all()[number][: len(log)] == log for number, log in written.items())

        filler.unlink()
        assert (producer.flush(60), errors) == (0, [None] * 20)
        broker.kill()
        broker.start()
        assert sum(map(len, topic.read_all().values())) == 2020


def test_a_producer_cannot_fill_the_disk_and_deleting_its_topic_makes_room(
    brokers: Brokers,
) -> None:
    broker = brokers.new({"weirlog.disk.reserve.bytes": RESERVE_BYTES})
    with disks.under(broker, DISK_BYTES), broker:
        hog, other = create_topic(broker), create_topic(broker)
        errors: list[KafkaError | None] = []
        producer = Producer({"bootstrap.servers": broker.address, "retries": 0})
        for _ in range(DISK_BYTES // 500_000):
            producer.produce(hog.name, bytes(500_000), on_delivery=lambda e, _: errors.append(e))
        assert producer.flush(120) == 0
        assert {error.code() for error in errors if error} == {KafkaError.KAFKA_STORAGE_ERROR}
        assert sum(hog.end_offsets()) == sum(error is None for error in errors) > 100

        run([brokers.weirlog, "topic", "delete", hog.name, "--bootstrap", broker.address])
        wait_until(lambda: error_of_one_send(other) is None, "produce to resume", 30)
        broker.stop()
