"""The first hour of a Kafka course, with Kafka's own tools and a new broker."""

import re

import pytest

from brokers import Broker
from clients import kafka_tool
from conftest import Brokers
from processes import run, wait_until
from toolbox import Toolbox
from topics import TIMEOUT_S, Topic

CITIES = ["Oslo", "Lima", "Zürich", "Perth"]
# Kafka's partitioner sends these keys to partitions 0, 1 and 2 of three.
ANIMALS = {"1": "otter", "4": "heron", "2": "newt"}


def create(toolbox: Toolbox, topic: Topic, *options: object) -> None:
    said = toolbox.output(topic.broker, "topics", "--create", "--topic", topic.name, *options)
    assert said == f"Created topic {topic.name}.\n"
    # Kafka makes the files after it has answered. Asking with a consumer would look for a group.
    last = topic.folder(topic.partitions - 1) / f"{0:020}.timeindex"
    wait_until(last.exists, str(last), TIMEOUT_S)


def consume(topic: Topic, *options: object) -> list[str]:
    command = kafka_tool("console-consumer", topic, "--timeout-ms", 60_000, *options)
    return run(command).splitlines()


def offsets_folders(broker: Broker) -> set[str]:
    return {folder.name for folder in broker.data_dir.glob("__consumer_offsets*")}


@pytest.mark.timeout(400)
def test_course_works_with_kafkas_tools(brokers: Brokers, toolbox: Toolbox) -> None:
    with brokers.new() as broker:
        cities = Topic(broker, "cities", partitions=1)
        create(toolbox, cities)
        assert list(broker.data_dir.glob("cities-*")) == [cities.folder(0)]
        log = cities.folder(0) / f"{0:020}.log"
        assert log.stat().st_size == 0
        assert log.with_suffix(".index").is_file()
        assert log.with_suffix(".timeindex").is_file()

        run(kafka_tool("console-producer", cities), "".join(f"{city}\n" for city in CITIES))
        assert offsets_folders(broker) == set()
        assert toolbox.output(broker, "topics", "--list").split() == ["cities"]

        for _ in range(2):
            assert consume(cities, "--from-beginning", "--max-messages", len(CITIES)) == CITIES
        groups = toolbox.output(broker, "consumer-groups", "--list").split()
        assert len(set(groups)) == 2
        assert all(re.fullmatch(r"console-consumer-\d+", group) for group in groups)
        assert offsets_folders(broker) == {f"__consumer_offsets-{n}" for n in range(50)}
        assert toolbox.output(broker, "topics", "--list") == "__consumer_offsets\ncities\n"

        animals = Topic(broker, "animals", partitions=3)
        create(toolbox, animals, "--partitions", 3)
        lines = "".join(f"{key}\t{animal}\n" for key, animal in ANIMALS.items())
        run(kafka_tool("console-producer", animals, "--reader-property", "parse.key=true"), lines)

        places = [f"--formatter-property=print.{field}=true" for field in ("partition", "offset")]
        assert sorted(consume(animals, "--from-beginning", "--max-messages", 3, *places)) == [
            f"Partition:{n}\tOffset:0\t{animal}" for n, animal in enumerate(ANIMALS.values())
        ]
        alone = consume(animals, "--partition", 1, "--offset", "earliest", "--max-messages", 1)
        assert alone == ["heron"]
        ends = toolbox.output(broker, "get-offsets", "--topic", "animals").split()
        assert ends == ["animals:0:1", "animals:1:1", "animals:2:1"]
        broker.stop()
