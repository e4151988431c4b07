"""Real Kafka clients behind one interface. To check another, add it here and to CLIENTS.

`write` leaves every setting but the codec at the client's default, the partitioner included.
`read` takes one partition from an explicit offset, with no group and no commits.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict

import programs
from brokers import KAFKA
from processes import run
from records import HEADERS, Log, Record
from topics import Topic


class Client(ABC):
    name: str
    default_codec = "none"
    # Whether it can send a chosen timestamp. One that cannot sends the time of day.
    sets_timestamps = False

    @abstractmethod
    def write(self, topic: Topic, records: Sequence[Record], codec: str | None) -> None: ...

    @abstractmethod
    def read(self, topic: Topic, partition: int, offset: int, count: int) -> Log: ...


def kcat(topic: Topic, *arguments: object) -> list[str]:
    return ["kcat", "-b", topic.broker.address, "-t", topic.name, *map(str, arguments)]


def kafka_tool(tool: str, topic: Topic, *arguments: object) -> list[str]:
    target = ["--bootstrap-server", topic.broker.address, "--topic", topic.name]
    return [str(KAFKA), tool, *target, *map(str, arguments)]


class Kcat(Client):
    name = "kcat"

    def write(self, topic: Topic, records: Sequence[Record], codec: str | None) -> None:
        command = kcat(topic, "-P", "-K", "\t", *(f"-H{name}={value}" for name, value in HEADERS))
        if codec:
            command += ["-z", codec]
        run(command, "".join(f"{record.key}\t{record.value}\n" for record in records))

    def read(self, topic: Topic, partition: int, offset: int, count: int) -> Log:
        output = run(kcat(topic, "-C", "-J", "-p", partition, "-o", offset, "-c", count))
        log = []
        for row in map(json.loads, output.splitlines()):
            flat = row.get("headers", [])
            headers = tuple(zip(flat[::2], flat[1::2], strict=True))
            log.append((row["offset"], Record(row["key"], row["payload"], headers, row["ts"])))
        return log


class ConfluentKafka(Client):
    name = "confluent-kafka"
    sets_timestamps = True

    def write(self, topic: Topic, records: Sequence[Record], codec: str | None) -> None:
        topic.write(records, settings={"compression.type": codec} if codec else None)

    def read(self, topic: Topic, partition: int, offset: int, count: int) -> Log:
        return topic.read(partition, offset, count)


class FranzGo(Client):
    name = "franz-go"
    default_codec = "snappy"
    sets_timestamps = True

    def write(self, topic: Topic, records: Sequence[Record], codec: str | None) -> None:
        lines = "".join(json.dumps(asdict(record)) + "\n" for record in records)
        run(self._command("produce", topic, codec=codec or ""), lines)

    def read(self, topic: Topic, partition: int, offset: int, count: int) -> Log:
        command = self._command("consume", topic, partition=partition, offset=offset, count=count)
        log = []
        for row in map(json.loads, run(command).splitlines()):
            headers = tuple((name, value) for name, value in row["headers"])
            record = Record(row["key"], row["value"], headers, row["timestamp_ms"])
            log.append((row["offset"], record))
        return log

    def _command(self, verb: str, topic: Topic, **flags: object) -> list[object]:
        flags |= {"bootstrap": topic.broker.address, "topic": topic.name}
        return [*programs.go("franz"), verb, *(f"-{name}={value}" for name, value in flags.items())]


class JavaConsole(Client):
    name = "java-console"

    def write(self, topic: Topic, records: Sequence[Record], codec: str | None) -> None:
        command = kafka_tool("console-producer", topic)
        for field in ("key", "headers"):
            command += ["--reader-property", f"parse.{field}=true"]
        if codec:
            command += ["--compression-codec", codec]
        headers = ",".join(f"{name}:{value}" for name, value in HEADERS)
        run(command, "".join(f"{headers}\t{record.key}\t{record.value}\n" for record in records))

    def read(self, topic: Topic, partition: int, offset: int, count: int) -> Log:
        command = kafka_tool("console-consumer", topic, "--partition", partition)
        command += ["--offset", str(offset), "--max-messages", str(count), "--timeout-ms", "30000"]
        for field in ("timestamp", "offset", "headers", "key"):
            command += ["--formatter-property", f"print.{field}=true"]
        log = []
        for line in run(command).splitlines():
            assert line.startswith("CreateTime:"), f"the console consumer printed: {line}"
            timestamp, position, pairs, key, value = line.split("\t")
            headers = tuple(pair.partition(":")[::2] for pair in pairs.split(","))
            record = Record(key, value, headers, int(timestamp.removeprefix("CreateTime:")))
            log.append((int(position.removeprefix("Offset:")), record))
        return log


CLIENTS = (Kcat(), ConfluentKafka(), FranzGo(), JavaConsole())
