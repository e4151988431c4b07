"""Short rounds of the trials that `tools/cluster` runs at length, each in a process of its own."""

import os
import re
import subprocess

import pytest

import disks
from conftest import Brokers
from processes import ROOT

pytestmark = pytest.mark.timeout(900)


def trial(brokers: Brokers, *words: object) -> str:
    if brokers.weirlog is None:
        pytest.skip("for Kafka, run tools/cluster with --broker kafka")
    command = [str(word) for word in (ROOT / "tools" / "cluster", *words)]
    environment = os.environ | {"WEIRLOG_BIN": str(brokers.weirlog)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            report, _ = process.communicate()
        finally:
            # Unlike a kill, this lets it stop its brokers.
            process.terminate()
    assert process.returncode == 0, report
    return report


def test_every_kind_of_fault_leaves_a_sound_history(brokers: Brokers) -> None:
    assert re.search(r"Passed: 11 faults, [1-9]", trial(brokers, "faults", "--duration", 1))


@pytest.mark.skipif(disks.obstacle() is not None, reason=str(disks.obstacle()))
def test_power_cuts_leave_a_sound_history(brokers: Brokers) -> None:
    assert re.search(r"Passed: 6 faults, [1-9]", trial(brokers, "power", "--cuts", 3))
