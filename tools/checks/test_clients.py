"""Real clients write with every codec, and read back what was written."""

import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from confluent_kafka import OFFSET_END, TopicPartition

from bench.parts import foreign_latency
from brokers import Broker
from clients import CLIENTS, Client, Kcat, kafka_tool, kcat
from processes import run, wait_until
from records import CODECS, Log, Record, now_ms, sample
from segments import wait_for_stored
from topics import TIMEOUT_S, Topic

every_codec = pytest.mark.parametrize("codec", [pytest.param(None, id="default"), *CODECS])


def in_sending_order(logs: dict[int, Log]) -> list[Record]:
    """Merges partitions of sample records, each of which must be gapless and in order."""
    for log in logs.values():
        assert [offset for offset, _ in log] == list(range(len(log)))
        values = [str(record.value) for _, record in log]
        assert values == sorted(values)
    records = (record for log in logs.values() for _, record in log)
    return sorted(records, key=lambda record: str(record.value))


def stored_codecs(topic: Topic, records: int) -> set[str]:
    return {batch.codec for batch in wait_for_stored(topic, records)}


@every_codec
@pytest.mark.parametrize("client", CLIENTS, ids=lambda client: client.name)
def test_client_reads_back_what_it_wrote(topic: Topic, client: Client, codec: str | None) -> None:
    sent = sample(600)
    began_ms = now_ms()
    client.write(topic, sent, codec)
    ended_ms = now_ms()

    logs = topic.read_all()
    assert len(logs) == topic.partitions
    received = in_sending_order(logs)
    assert len(received) == len(sent)
    for got, wanted in zip(received, sent, strict=True):
        if client.sets_timestamps:
            assert got == wanted
        else:
            assert began_ms <= got.timestamp_ms <= ended_ms
            assert got == replace(wanted, timestamp_ms=got.timestamp_ms)
    assert stored_codecs(topic, len(sent)) == {codec or client.default_codec}

    partition, offset = 1, 17
    rest = logs[partition][offset:]
    assert client.read(topic, partition, offset, len(rest)) == rest


@every_codec
def test_producer_perf_test_delivers_every_record(
    topic: Topic, codec: str | None, tmp_path: Path
) -> None:
    count = 5000
    values = {str(record.value) for record in sample(20)}
    payloads = tmp_path / "payloads"
    payloads.write_text("\n".join(values))
    command = kafka_tool("producer-perf-test", topic, "--payload-file", payloads)
    command += ["--num-records", str(count), "--throughput", "-1"]
    if codec:
        command += ["--command-property", f"compression.type={codec}"]
    assert f"{count} records sent" in run(command)

    received = [record.value for log in topic.read_all().values() for _, record in log]
    assert len(received) == count
    assert set(received) == values
    assert stored_codecs(topic, count) == {codec or "none"}


def test_e2e_latency_reads_each_record_before_it_sends_the_next(topic: Topic) -> None:
    output = run(foreign_latency.command(topic.broker.address, topic.name, 1001))
    assert list(foreign_latency.samples_ms(output)) == [0, 1000]
    assert sum(map(len, topic.read_all().values())) == 1001


def test_null_and_empty_fields_stay_distinct(topic: Topic) -> None:
    sent = [
        Record(key, value, (("null", None), ("empty", "")), now_ms())
        for key in (None, "")
        for value in (None, "")
    ]
    topic.write(sent, partition=2)
    assert topic.read_all() == {2: list(enumerate(sent))}


def test_writing_to_a_missing_topic_creates_it(broker: Broker) -> None:
    topic = Topic(broker, "created-by-writing", partitions=3)
    sent = sample(100)
    Kcat().write(topic, sent, None)
    logs = topic.read_all()
    assert len(logs) == topic.partitions
    # kcat is not idempotent, so its retries while the topic appears may change the order.
    received = sorted(str(record.value) for log in logs.values() for _, record in log)
    assert received == [record.value for record in sent]


@pytest.mark.parametrize("codec", ["none", *CODECS])
def test_lookup_by_time_finds_the_first_record_at_or_after(topic: Topic, codec: str) -> None:
    sent = sample(1000)
    # Clocks step back, and the answer is still the lowest offset that is late enough.
    sent[300], sent[420] = sent[420], sent[300]
    topic.write(sent, partition=1, settings={"compression.type": codec, "batch.num.messages": 50})

    times_ms = [record.timestamp_ms for record in sent]
    with topic.consumer({}) as consumer:
        for index in (0, 49, 50, 123, 300, 350, 420, 421, 999):
            for asked_ms in (times_ms[index] - 1, times_ms[index], times_ms[index] + 1):
                expected = next((n for n, t in enumerate(times_ms) if t >= asked_ms), OFFSET_END)
                query = TopicPartition(topic.name, 1, asked_ms)
                [found] = consumer.offsets_for_times([query], TIMEOUT_S)
                assert (found.error, found.offset) == (None, expected)

    from_time = kcat(topic, "-C", "-p", 1, "-o", f"s@{times_ms[777]}", "-c", 1, "-f", "%o")
    assert run(from_time) == "777"


def test_kcat_tails_while_another_kcat_writes(topic: Topic, tmp_path: Path) -> None:
    out, err = tmp_path / "out", tmp_path / "err"
    with out.open("w") as stdout, err.open("w") as stderr:
        command = kcat(topic, "-C", "-u", "-p", 1, "-o", "end")
        tail = subprocess.Popen(command, stdout=stdout, stderr=stderr)

    def wait_for_end_at(offset: int) -> None:
        notice = f"Reached end of topic {topic.name} [1] at offset {offset}\n"
        wait_until(lambda: notice in err.read_text(), f"kcat to say: {notice}", 20)

    sent: list[str] = []
    try:
        for burst in (1, 1, 500, 1, 20):
            wait_for_end_at(len(sent))
            lines = [f"line {len(sent) + n}" for n in range(burst)]
            run(kcat(topic, "-P", "-p", 1), "\n".join(lines) + "\n")
            sent += lines
        wait_for_end_at(len(sent))
    finally:
        tail.kill()
        tail.wait()
        print(err.read_text())
    assert out.read_text().splitlines() == sent
    assert [line for line in err.read_text().splitlines() if "Reached end" not in line] == []
