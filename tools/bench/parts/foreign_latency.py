"""The cross-check of latency: kafka-e2e-latency in place of our generator.

The tool sends one record and waits to read it. Its percentiles are in whole milliseconds and its
mean includes its JVM's warm-up, so the figure is the median of the samples that it prints.
"""

import re
from collections import defaultdict
from functools import partial
from statistics import median

from bench.findings import Findings
from bench.site import DEFAULT_KAFKA, DURABLE_KAFKA, KAFKA_AGAIN, WEIRLOG, Side, Site, in_turns
from bench.workloads import LIGHT
from brokers import KAFKA
from commands import say
from processes import ToolError, pinned, run
from reporting import spread, table

# As much as one of light's requests.
RECORD_BYTES = 10 << 10
WARMUP_RECORDS = 20_000
# It prints one sample for each thousand.
RECORDS_PER_PLANNED_S = 5000


def measure(site: Site, findings: Findings) -> None:
    names = (WEIRLOG, DEFAULT_KAFKA, KAFKA_AGAIN, DURABLE_KAFKA)
    medians = defaultdict(list)
    for side in in_turns([site.side(name) for name in names], site.plan.rounds):
        with site.turn(side), site.topic(side, LIGHT) as topic:
            taken = site.calm_window(partial(_median_ms, site, side, topic), side.name)
        medians[side.name].append(taken)
        say(f"Java's latency, {side.name}: {taken:.2f} ms")
    row = ["End to end, p50, ms", *(spread(medians[name], ",.2f") for name in names)]
    findings.sections["With kafka-e2e-latency"] = table(["", *names], [row])


def command(address: str, topic: str, records: int) -> list[object]:
    words: list[object] = [KAFKA, "e2e-latency", "--bootstrap-server", address, "--topic", topic]
    words += ["--num-records", records, "--record-size", RECORD_BYTES]
    return [*words, "--producer-acks", "all"]


def samples_ms(output: str) -> dict[int, float]:
    """By the record's number."""
    if not (samples := re.findall(r"(?m)^(\d+)\t(\S+)$", output)):
        raise ToolError(f"kafka-e2e-latency printed no sample. Its output ends:\n{output[-1000:]}")
    return {int(record): float(ms) for record, ms in samples}


def _median_ms(site: Site, side: Side, topic: str) -> float:
    records = WARMUP_RECORDS + RECORDS_PER_PLANNED_S * site.plan.duration_s
    words = pinned(site.plan.generator_cpu, command(side.brokers[0].address, topic, records))
    samples = samples_ms(run(words, timeout_s=60 + records / 100))
    return median(ms for record, ms in samples.items() if record >= WARMUP_RECORDS)
