"""The long commands clean up when their terminal closes, and go on under nohup."""

import subprocess
import sys

import pytest

from processes import ROOT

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
