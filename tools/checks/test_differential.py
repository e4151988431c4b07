"""Runs tests/differential, which compares the answers of two brokers with the same settings."""

import os
import subprocess
from contextlib import ExitStack

import pytest

from brokers import ROOT, Kafka
from conftest import Brokers

SETTINGS = {
    "offsets.topic.num.partitions": 3,
    "group.min.session.timeout.ms": 100,
}


# Long enough to build the test as well, if `cargo test` has not.
@pytest.mark.timeout(1200)
def test_answers_are_kafkas_but_for_the_listed_differences(brokers: Brokers) -> None:
    with ExitStack() as running:
        subject = kafka = running.enter_context(brokers.new(SETTINGS))
        # With --broker kafka it is compared with itself, which proves the scripts.
        if not isinstance(subject, Kafka):
            kafka = running.enter_context(Kafka(brokers.directory / "differential", SETTINGS))
        addresses = {"DIFFERENTIAL_KAFKA": kafka.address, "DIFFERENTIAL_SUBJECT": subject.address}
        command = ["cargo", "test", "--test", "differential", "--", "--ignored", "--nocapture"]
        done = subprocess.run(
            command, cwd=ROOT, env=os.environ | addresses, stdout=subprocess.PIPE, text=True
        )
        print(done.stdout)
        assert done.returncode == 0
        assert " 1 passed" in done.stdout
        subject.check_running()
