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


@contextmanager
def ending_cleanly(program: str) -> Iterator[None]:
    """Signals unwind, which is what stops the brokers and removes their data."""
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        yield
    except (ToolError, OSError, subprocess.TimeoutExpired) as error:
        sys.exit("\n".join([*getattr(error, "__notes__", []), f"{program}: {error}"]))
    except KeyboardInterrupt:
        sys.exit(130)


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
