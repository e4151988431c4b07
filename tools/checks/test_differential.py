"""Runs tests/differential, which compares the answers of two brokers with the same settings."""

import os
import subprocess
from collections.abc import Mapping
from contextlib import ExitStack

import pytest

from brokers import Broker, Kafka
from conftest import Brokers
from processes import ROOT
from security import AUTHORIZER, add_listener, sasl_settings

SETTINGS = {
    "offsets.topic.num.partitions": 3,
    "transaction.state.log.num.partitions": 3,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 200,
    "group.min.session.timeout.ms": 100,
}
# Every script of the secured run is a user of its own: see tests/differential/login.rs.
USERS = {f"user{number:04}": "secret" for number in range(600)}

# Long enough to build the test as well, if `cargo test` has not.
pytestmark = pytest.mark.timeout(1200)


def both(brokers: Brokers, name: str, settings: Mapping[str, object]) -> dict[str, Broker]:
    subject = brokers.new(settings)
    # With --broker kafka it is compared with itself, which proves the scripts.
    kafka = subject if isinstance(subject, Kafka) else Kafka(brokers.directory / name, settings)
    return {"DIFFERENTIAL_KAFKA": kafka, "DIFFERENTIAL_SUBJECT": subject}


def compare(test: str, pair: Mapping[str, Broker], listeners: Mapping[str, str]) -> None:
    with ExitStack() as running:
        for broker in set(pair.values()):
            running.enter_context(broker)
        addresses = {name: broker.address for name, broker in pair.items()} | dict(listeners)
        command = f"cargo test --test differential -- --ignored --nocapture {test}".split()
        done = subprocess.run(
            command, cwd=ROOT, env=os.environ | addresses, stdout=subprocess.PIPE, text=True
        )
        print(done.stdout)
        assert done.returncode == 0
        assert " 1 passed" in done.stdout
        pair["DIFFERENTIAL_SUBJECT"].check_running()


def test_answers_are_kafkas_but_for_the_listed_differences(brokers: Brokers) -> None:
    compare("open_weirlog", both(brokers, "differential", SETTINGS), {})


def test_every_request_needs_the_acls_that_kafka_asks_for(brokers: Brokers) -> None:
    settings = SETTINGS | AUTHORIZER | sasl_settings("SASL_PLAINTEXT", USERS)
    pair = both(brokers, "differential-secured", settings)
    sasl = {broker: add_listener(broker, "SASL_PLAINTEXT") for broker in set(pair.values())}
    compare("secured_weirlog", pair, {f"{name}_SASL": sasl[it] for name, it in pair.items()})
