"""What the command lines of tools/compare and tools/cluster share."""

import argparse
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from processes import ToolError

T = TypeVar("T")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def seconds(text: str) -> int:
    return positive(text.removesuffix("s"))


def chosen(known: Mapping[str, T], text: str) -> list[T]:
    try:
        return [known[name] for name in dict.fromkeys(text.split(","))]
    except KeyError as unknown:
        raise argparse.ArgumentTypeError(f"{unknown} is none of {', '.join(known)}") from None


def add_option(
    parser: argparse.ArgumentParser,
    flag: str,
    parse: Callable[[str], object],
    default: str,
    name: str,
    text: str,
) -> None:
    parser.add_argument(
        flag, type=parse, default=default, metavar=name, help=f"{text} (default: %(default)s)"
    )


def unwind_on_signals() -> None:
    """Unwinding is what stops the brokers and removes their data. `nohup` is respected."""

    def unwind(_signal: int, _frame: object) -> None:
        # A closing terminal sends SIGHUP twice, and the second must not break off the cleaning up.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        raise KeyboardInterrupt

    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, unwind)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, unwind)


@contextmanager
def ending_cleanly(program: str) -> Iterator[None]:
    """Turns a signal or a failure into an exit status, once all is cleaned up."""
    unwind_on_signals()
    try:
        yield
    except (ToolError, OSError, subprocess.TimeoutExpired) as error:
        sys.exit("\n".join([*getattr(error, "__notes__", []), f"{program}: {error}"]))
    except KeyboardInterrupt:
        sys.exit(130)


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
