"""A real Prometheus scrapes the broker, and the alert rules fit what it finds."""

import json
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
from confluent_kafka import Consumer, TopicPartition

from brokers import HOST, free_port
from certificates import authority, issue
from conftest import Brokers
from processes import ROOT, run, scratch, wait_until
from records import sample
from topics import Topic, create_topic

RULES = ROOT / "packaging/alerts.yml"
RECORDS, COMMITTED = 100, 40
GROUPS = [
    "plain",
    'quote" and \\ backslash\\',
    'x",topic="t"} 1\nweirlog_injected 1\n# ',
    "{{ .Labels }} <b>東京\t\r\x1b[2J",
]


def get(address: str, path: str) -> str:
    # A proxy in the environment is not for loopback.
    with build_opener(ProxyHandler({})).open(f"http://{address}{path}", timeout=10) as answer:
        return str(answer.read().decode())


@dataclass(frozen=True)
class Watched:
    topic: Topic
    admin_address: str
    prometheus_address: str

    def api(self, path: str) -> Any:
        return json.loads(get(self.prometheus_address, f"/api/v1/{path}"))["data"]

    def query(self, expression: str) -> list[tuple[dict[str, str], float]]:
        found = self.api(f"query?{urlencode({'query': expression})}")["result"]
        return [(series["metric"], float(series["value"][1])) for series in found]

    def rules(self) -> list[dict[str, Any]]:
        return [rule for group in self.api("rules")["groups"] for rule in group["rules"]]

    def has_seen_every_group(self) -> bool:
        try:
            return len(self.query("weirlog_group_lag_records")) >= len(GROUPS)
        except OSError:
            return False


def commit(topic: Topic, group: str) -> None:
    consumer = Consumer({"bootstrap.servers": topic.broker.address, "group.id": group})
    try:
        consumer.commit(offsets=[TopicPartition(topic.name, 0, COMMITTED)], asynchronous=False)
    finally:
        consumer.close()


def start_prometheus(directory: Path, address: str, target: str) -> subprocess.Popen[bytes]:
    settings = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "weirlog", "static_configs": [{"targets": [target]}]}],
    }
    # JSON is YAML.
    (directory / "prometheus.yml").write_text(json.dumps(settings))
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--log.level=warn"]
    command = ["prometheus", *flags, f"--web.listen-address={address}"]
    return subprocess.Popen(command, cwd=directory)


@pytest.fixture(scope="module")
def watched(brokers: Brokers) -> Iterator[Watched]:
    """A broker with records, lagging groups and a certificate, which Prometheus has scraped."""
    if brokers.weirlog is None:
        pytest.skip("Kafka has no /metrics")
    admin_address, prometheus_address = f"{HOST}:{free_port()}", f"{HOST}:{free_port()}"
    with scratch("metrics") as directory:
        broker = brokers.new({"weirlog.admin.listen": admin_address})
        # It lasts two days, so that one alert has cause to fire.
        identity = issue(directory / "broker", "/CN=broker", authority(directory / "authority"))
        broker.settings |= {
            "listeners": f"{broker.settings['listeners']},SSL://{HOST}:{free_port()}",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": identity.store,
        }
        with broker, start_prometheus(directory, prometheus_address, admin_address) as prometheus:
            try:
                topic = create_topic(broker, partitions=1)
                topic.write(sample(RECORDS))
                topic.read(0, 0, RECORDS)
                for group in GROUPS:
                    commit(topic, group)
                started = Watched(topic, admin_address, prometheus_address)
                wait_until(started.has_seen_every_group, "Prometheus to see every group", 60)
                yield started
            finally:
                prometheus.kill()


def test_promtool_accepts_the_rules_and_their_tests_pass() -> None:
    tests = RULES.with_name("alerts.test.yml")
    run(["promtool", "check", "rules", "--lint-fatal", RULES])
    run(["promtool", "test", "rules", tests])
    alerts = set(re.findall(r"- alert: (\w+)", RULES.read_text()))
    assert alerts == set(re.findall(r"alertname=\"(\w+)\"", tests.read_text()))


def test_promtool_accepts_the_metrics(watched: Watched) -> None:
    run(["promtool", "check", "metrics"], get(watched.admin_address, "/metrics"))


def test_prometheus_counts_what_was_produced(watched: Watched) -> None:
    name = watched.topic.name
    [(_, records)] = watched.query(f'weirlog_topic_produced_records_total{{topic="{name}"}}')
    assert records == RECORDS
    assert watched.query('weirlog_request_duration_seconds_count{request="Produce"} > 0')
    assert watched.query("weirlog_sync_duration_seconds_count > 0")


def test_every_metric_that_a_rule_names_exists(watched: Watched) -> None:
    expressions = " ".join(rule["query"] for rule in watched.rules())
    named = set(re.findall(r"\b(?:weirlog|process)_\w+", expressions))
    assert len(named) > 10
    assert named - set(watched.api("label/__name__/values")) == set()


def test_the_rules_evaluate_and_notice_the_certificate(watched: Watched) -> None:
    def active() -> set[str]:
        return {rule["name"] for rule in watched.rules() if rule["state"] == "firing"}

    wait_until(active, "an alert to fire", 30)
    assert active() == {"WeirlogCertificateExpiring"}
    assert {rule["health"] for rule in watched.rules()} == {"ok"}


@pytest.mark.parametrize(
    "expression",
    [
        "weirlog_disk_free_bytes < ignoring (dir) group_left () weirlog_disk_reserve_bytes",
        "weirlog_disk_free_bytes / weirlog_disk_total_bytes",
        "sum without (shard) (weirlog_shard_connections) > 0.4 * process_max_fds",
    ],
)
def test_metrics_that_a_rule_joins_have_matching_labels(watched: Watched, expression: str) -> None:
    """A join that matches nothing is no error, and its alert would never fire."""
    assert expression in RULES.read_text()
    assert watched.query(re.sub("[<>]", "-", expression))


def test_any_group_name_stays_text(watched: Watched) -> None:
    lags = {labels["group"]: lag for labels, lag in watched.query("weirlog_group_lag_records")}
    assert lags == dict.fromkeys(GROUPS, RECORDS - COMMITTED)
    assert watched.query("weirlog_injected") == []
