"""Runs programs, waits for things, and makes scratch directories."""

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


class ToolError(Exception):
    """Something failed, and the message says what."""


def wait_until(
    condition: Callable[[], object], what: str, timeout_s: float, interval_s: float = 0.05
) -> None:
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            raise ToolError(f"waited {timeout_s:g} s for {what}")
        time.sleep(interval_s)


def run(
    command: Sequence[object], stdin: str = "", timeout_s: float = 90, cwd: Path | None = None
) -> str:
    """Returns the standard output of a command that must succeed."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words, input=stdin, capture_output=True, text=True, timeout=timeout_s, cwd=cwd
    )
    if done.returncode != 0:
        output = done.stdout[-2000:] + done.stderr[-4000:]
        raise ToolError(f"{' '.join(words)} exited with {done.returncode}:\n{output}")
    return done.stdout


def pinned(cpus: int | str | None, command: Sequence[object]) -> list[str]:
    prefix = [] if cpus is None else ["taskset", "--cpu-list", cpus]
    return [str(word) for word in (*prefix, *command)]


@contextmanager
def scratch(prefix: str, parent: Path = ROOT / "target") -> Iterator[Path]:
    """A directory that is removed afterwards. Not in /tmp, which may be memory, not disk."""
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f"{prefix}-", dir=parent.resolve()) as directory:
        yield Path(directory)
