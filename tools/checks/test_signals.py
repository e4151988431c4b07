"""The long commands clean up when their terminal closes, and go on under nohup."""

import json
import os
import signal
import subprocess
import sys

import pytest

from conftest import Brokers
from processes import ROOT, scratch

PROGRAM = """
import signal
from commands import ending_cleanly

with ending_cleanly("check"):
    try:
        signal.raise_signal(signal.SIGHUP)
        print("went on")
    finally:
        signal.raise_signal(signal.SIGHUP)
        print("cleaned up")
"""


@pytest.mark.parametrize(
    ("hangups", "status", "said"),
    [("default", 130, "cleaned up\n"), ("ignore", 0, "went on\ncleaned up\n")],
)
def test_hangups_never_break_off_the_cleaning_up(hangups: str, status: int, said: str) -> None:
    command = ["env", f"--{hangups}-signal=HUP", sys.executable, "-c", PROGRAM]
    ended = subprocess.run(command, cwd=ROOT / "tools", capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stdout) == (status, said)


def test_a_load_succeeds_although_its_terminal_takes_no_report(brokers: Brokers) -> None:
    if brokers.weirlog is None:
        pytest.skip("needs weirlog's command line")
    window, terminal = os.openpty()
    command = ["env", "--default-signal=HUP", str(brokers.weirlog), "load", "--json", "load.json"]
    command += ["--rate", "1000", "--duration", "60s", "--warmup", "0s"]
    with (
        scratch("hangup") as directory,
        subprocess.Popen(command, cwd=directory, stdout=terminal, stderr=subprocess.PIPE) as load,
    ):
        os.close(terminal)
        assert load.stderr
        assert any(b"consume " in line for line in load.stderr)
        os.close(window)
        load.send_signal(signal.SIGHUP)
        said = load.communicate()[1]
        assert load.returncode == 0, said
        assert b"Finishing early" in said
        assert json.loads((directory / "load.json").read_text())["verified"]
