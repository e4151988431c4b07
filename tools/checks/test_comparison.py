"""The comparison claims no more than it has measured."""

import os
import socket
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from bench import chart, cli, floor, machine
from bench.findings import Findings, Row
from bench.site import DEFAULT_KAFKA, DURABLE_KAFKA, KAFKA_AGAIN, WEIRLOG, Plan, Site
from processes import ROOT, ToolError, scratch


def latency(kafka: float, again: float) -> Row:
    values = {WEIRLOG: [1.0], DEFAULT_KAFKA: [kafka], KAFKA_AGAIN: [again]}
    return Row("p99", values, lower_is_better=True, in_chart=True)


@pytest.mark.parametrize(
    ("kafka", "again", "verdict", "is_drawn"),
    [
        (2, 4, "met", True),
        (1, 1.9, "**missed**", True),
        (4, 1, "**not shown** (1.00 of Kafka again)", False),
        (1, 4, "**not shown** (0.25 of Kafka again)", False),
    ],
)
def test_a_verdict_must_hold_against_both_measurements_of_kafka(
    kafka: float, again: float, verdict: str, is_drawn: bool
) -> None:
    row = latency(kafka, again).judged(0.5)
    assert row.target == f"at most 0.5: {verdict}"
    assert ("p99" in chart.svg([row])) == is_drawn


def test_a_rate_is_judged_from_below_against_the_named_side() -> None:
    row = Row("rate", {WEIRLOG: [3], DEFAULT_KAFKA: [4], KAFKA_AGAIN: [2], DURABLE_KAFKA: [2]})
    assert row.judged(1, to=DURABLE_KAFKA).target == "at least 1 of Durable Kafka: met (1.50)"
    assert row.judged(2).target == "at least 2: **missed**"


def test_a_slowed_kafka_voids_only_the_wins_over_it() -> None:
    voided = latency(4, 4).judged(0.5).discounted("slowed")
    assert (voided.target, voided.in_chart) == ("**does not count**: slowed", False)
    assert latency(1, 1).judged(0.5).discounted("slowed").target == "at most 0.5: **missed**"
    assert latency(4, 1).judged(0.5).discounted("slowed").target.startswith("at most 0.5: **not")
    assert latency(0.9, 0.9).discounted("slowed").in_chart
    by_fio = Row("bulk", {WEIRLOG: [2], DEFAULT_KAFKA: [1]}, target="met", in_chart=True)
    assert (by_fio.discounted("slowed").target, by_fio.discounted("").in_chart) == ("met", False)


@pytest.mark.parametrize(
    ("free_before_mib", "free_after_mib", "counts"), [(0, 0, True), (32, 0, False), (0, 32, False)]
)
def test_no_win_counts_unless_the_page_cache_stays_full_even_if_the_part_then_fails(
    monkeypatch: pytest.MonkeyPatch,
    tmp_path: Path,
    free_before_mib: int,
    free_after_mib: int,
    counts: bool,
) -> None:
    memory_mib = {"MemTotal": 64, "MemFree": free_before_mib}

    def part(site: Site, findings: Findings) -> None:
        site.calm_window(lambda: memory_mib.update(MemFree=free_after_mib), DEFAULT_KAFKA)
        findings.rows.append(latency(4, 4).judged(0.5))
        raise ToolError("a later row fails")

    monkeypatch.setitem(cli.PARTS, "part", part)
    monkeypatch.setattr(machine, "memory_bytes", lambda field: memory_mib[field] * machine.MIB)
    monkeypatch.setattr(machine, "free_page_reports", lambda: 0)
    monkeypatch.setattr(machine, "settle", lambda: None)
    monkeypatch.setattr(machine, "DISK_RESERVE_BYTES", 0)
    site, findings = Site(Plan(1, 1, 1, 0, 0), Path("weirlog"), tmp_path, ExitStack()), Findings()
    with pytest.raises(ToolError):
        cli.measure_part("part", site, findings)
    [row] = findings.rows
    assert (row.target.endswith("met"), "†" not in row.name, not findings.method) == (counts,) * 3


def test_a_stall_of_the_relay_counts_for_every_request_that_falls_due_meanwhile(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    write = os.pwrite

    def slow_write(descriptor: int, data: memoryview, position: int) -> int:
        if len(data) < floor.MESSAGE_MAX_BYTES:
            time.sleep(0.2)
        return write(descriptor, data, position)

    monkeypatch.setattr(os, "pwrite", slow_write)
    slack = floor.TIMER_SLACK.read_text()
    with scratch("floor", ROOT / "target") as directory:
        taken_ms = floor.latency_ms(directory, 1000, 100, min(os.sched_getaffinity(0)), 1)
    # A request waits for the rest of one write, and then for its own.
    assert taken_ms["p50"] > 250
    assert floor.TIMER_SLACK.read_text() == slack


def test_a_relay_that_ends_is_an_error_and_no_latency(monkeypatch: pytest.MonkeyPatch) -> None:
    def take_one(_: int, streams: list[socket.socket]) -> None:
        streams[0].recv(1000, socket.MSG_WAITALL)

    monkeypatch.setattr(floor, "_relay", take_one)
    with scratch("floor", ROOT / "target") as directory, pytest.raises(ToolError, match="relay"):
        floor.latency_ms(directory, 1000, 1, min(os.sched_getaffinity(0)), 1)
