"""Real clients log in over TLS in every way, and are refused with Kafka's errors."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pytest
from kafka import KafkaProducer

from certificates import authority, issue
from conftest import Brokers
from processes import run, wait_until
from secure_clients import Driver, FranzGo, Java, Kcat, SecureClient, attempt
from secured import CERTIFICATE, PASSWORD, USER, Secured, secured
from security import MECHANISMS
from toolbox import Outcome, Toolbox
from topics import TIMEOUT_S, Topic, wait_until_served

COUNT = 20


@pytest.fixture(scope="module")
def site(
    brokers: Brokers, toolbox: Toolbox, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Secured]:
    with secured(brokers.new(), toolbox, tmp_path_factory.mktemp("site")) as started:
        yield started


@pytest.fixture(params=["java", "kcat", "franz-go"])
def client(request: pytest.FixtureRequest, toolbox: Toolbox) -> SecureClient:
    return {"java": Java(toolbox), "kcat": Kcat(), "franz-go": FranzGo()}[request.param]


@pytest.fixture
def name(request: pytest.FixtureRequest) -> str:
    """For a topic and a group of this check alone. ana may use those that start with `open-`."""
    return re.sub(r"\W|_", "-", request.node.name)


def create(site: Secured, name: str) -> Topic:
    site.toolbox.output(site.broker, "topics", "--create", "--topic", name, "--partitions", 1)
    topic = Topic(site.broker, name, 1)
    wait_until_served(topic)
    return topic


def succeeded(outcome: Outcome) -> str:
    assert outcome.status == 0, outcome.stderr
    return outcome.stdout


def assert_refused(outcome: Outcome, says: str) -> None:
    assert outcome.status != 0
    assert re.search(says, outcome.stdout + outcome.stderr), outcome.stdout + outcome.stderr


@pytest.mark.parametrize("way", [*MECHANISMS, CERTIFICATE])
def test_client_writes_and_reads_in_a_group(
    site: Secured, client: SecureClient, way: str, name: str
) -> None:
    topic, login = create(site, f"open-{name}").name, site.login(way)
    succeeded(client.write(login, topic, COUNT))
    values = succeeded(client.read(login, topic, topic, COUNT)).split()
    assert values == [str(number) for number in range(COUNT)]
    offsets = site.toolbox.output(site.broker, "consumer-groups", "--describe", "--group", topic)
    assert re.search(rf" 0 +{COUNT} +{COUNT} +0 ", offsets), offsets


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_wrong_password_is_refused(site: Secured, client: SecureClient, mechanism: str) -> None:
    login = replace(site.login(mechanism), password="wrong")
    assert_refused(client.write(login, "open-unused", 1), client.refusals["password"])


def test_unknown_certificate_is_refused(
    site: Secured, client: SecureClient, tmp_path: Path
) -> None:
    stranger = issue(tmp_path / "ana", "/O=Atlas/OU=Rivers/CN=ana", authority(tmp_path / "other"))
    login = replace(site.login(CERTIFICATE), identity=stranger)
    assert_refused(client.write(login, "open-unused", 1), client.refusals["certificate"])


def test_missing_acl_is_refused_until_it_is_added(
    site: Secured, client: SecureClient, name: str
) -> None:
    topic, login = create(site, name), site.login("SCRAM-SHA-512")
    assert_refused(client.write(login, name, 1), client.refusals["topic"])
    site.allow("--operation=read", "--topic", name)
    assert_refused(client.write(login, name, 1), client.refusals["topic"])
    assert topic.end_offsets() == [0]
    site.allow("--operation=write", "--topic", name)
    succeeded(client.write(login, name, 1))

    assert_refused(client.read(login, name, name, 1), client.refusals["group"])
    site.allow("--operation=read", "--group", name)
    assert succeeded(client.read(login, name, name, 1)) == "0\n"


@pytest.mark.parametrize(("kind", "mechanism"), [("java", "SCRAM-SHA-512"), ("franz-go", "PLAIN")])
def test_producer_outlasts_several_sessions(
    site: Secured, kind: str, mechanism: str, name: str
) -> None:
    driver: Driver = Java(site.toolbox) if kind == "java" else FranzGo()
    topic = create(site, f"open-{name}")
    succeeded(driver.outlast(site.login(mechanism, "SHORT"), topic.name, 3))
    assert topic.end_offsets()[0] > 3


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256"])
def test_old_client_logs_in_with_the_first_handshake(
    site: Secured, mechanism: str, name: str
) -> None:
    topic, login = create(site, f"open-{name}"), site.login(mechanism)
    producer = KafkaProducer(
        bootstrap_servers=login.address,
        security_protocol=login.protocol,
        ssl_cafile=str(login.trusted),
        sasl_mechanism=mechanism,
        sasl_plain_username=USER,
        sasl_plain_password=PASSWORD,
        # Kafka 0.11 is the last without SaslAuthenticate.
        api_version=(0, 11),
    )
    try:
        assert producer.send(topic.name, b"value").get(TIMEOUT_S).offset == 0
    finally:
        producer.close()


def await_output(site: Secured, command: str, says: str) -> None:
    def shows() -> object:
        return re.search(says, site.toolbox.output(site.broker, *command.split()), re.DOTALL)

    wait_until(shows, f"{command} to say {says!r}", TIMEOUT_S / 3)


def test_kafka_acls_adds_lists_and_removes(site: Secured) -> None:
    site.allow("--operation=alter", "--cluster")
    config = ["--command-config", site.login("SCRAM-SHA-256").properties()]

    def as_ana(options: str) -> Outcome:
        return site.toolbox.call(site.login("SCRAM-SHA-256"), "acls", *config, *options.split())

    denial = "--deny-principal User:bo --deny-host 192.0.2.1 --operation write --topic lakes"
    succeeded(as_ana("--add --allow-principal User:bo --consumer --topic lakes --group boats"))
    succeeded(as_ana(f"--add {denial}"))
    await_output(site, "acls --list --topic lakes", "DENY")
    listed = succeeded(as_ana("--list --principal User:bo"))
    assert sorted(re.findall(r"host=(\S+), operation=(\w+), permissionType=(\w+)", listed)) == [
        ("*", "DESCRIBE", "ALLOW"),
        ("*", "READ", "ALLOW"),
        ("*", "READ", "ALLOW"),
        ("192.0.2.1", "WRITE", "DENY"),
    ]
    await_output(site, "acls --list --topic open-x --resource-pattern-type match", "=open-, ")

    succeeded(as_ana(f"--remove --force {denial}"))
    await_output(site, "acls --list --topic lakes", "^(?!.*DENY).*READ")
    succeeded(as_ana("--remove --force --cluster"))
    await_output(site, "acls --list --cluster", r"^\s*$")
    assert_refused(as_ana(f"--add {denial}"), "ClusterAuthorizationException")


def test_kafka_configs_adds_changes_and_deletes_a_user(site: Secured) -> None:
    def alter(option: str) -> None:
        site.toolbox.output(site.broker, "configs", "--alter", "--user", "bo", option)

    def is_let_in(password: str) -> bool:
        login = replace(site.login("SCRAM-SHA-512"), user="bo", password=password)
        outcome = site.toolbox.call(
            login, "topics", "--list", "--command-config", login.properties()
        )
        if outcome.status != 0:
            assert_refused(outcome, "Authentication failed")
        return outcome.status == 0

    alter("--add-config=SCRAM-SHA-512=[iterations=8192,password=first]")
    await_output(site, "configs --describe --user bo", "'bo' are SCRAM-SHA-512=iterations=8192")
    await_output(site, "configs --describe --entity-type users", "(?=.*'ana').*'bo'")
    wait_until(lambda: is_let_in("first"), "the password to work", TIMEOUT_S)
    alter("--add-config=SCRAM-SHA-512=[password=second]")
    wait_until(lambda: is_let_in("second"), "the new password to work", TIMEOUT_S)
    assert not is_let_in("first")
    alter("--delete-config=SCRAM-SHA-512")
    wait_until(lambda: not is_let_in("second"), "the user to be refused", TIMEOUT_S)
    await_output(site, "configs --describe --entity-type users", "^(?!.*'bo').*'ana'")


def test_our_command_line_logs_in_to_kafka(
    brokers: Brokers, toolbox: Toolbox, tmp_path: Path
) -> None:
    if (weirlog := brokers.weirlog) is None:
        pytest.skip("needs weirlog's command line")
    with secured(brokers.reference(), toolbox, tmp_path) as kafka:

        def reaching(way: str, **changes: str) -> list[object]:
            login = replace(kafka.login(way), password=changes.get("password", PASSWORD))
            return ["--bootstrap", login.address, "--command-config", login.properties()]

        for way in (*MECHANISMS, CERTIFICATE):
            run([weirlog, "topic", "create", f"open-{way}", *reaching(way)])
            assert f"open-{way}" in run([weirlog, "topic", "list", *reaching(way)])
        wrong = attempt([weirlog, "topic", "list", *reaching("SCRAM-SHA-512", password="wrong")])
        assert_refused(wrong, "(?i)authentication failed")
        closed = attempt([weirlog, "topic", "create", "closed", *reaching("PLAIN")])
        assert_refused(closed, "(?i)authoriz")

        load = ["--topic=open-PLAIN", "--rate=1000", "--warmup=100ms", "--duration=1s"]
        run([weirlog, "load", *load, *reaching("SCRAM-SHA-512")])
        assert Topic(kafka.broker, "open-PLAIN", 1).end_offsets()[0] >= 1000
