"""A private network in which a broker can be cut off.

This process moves into a new network namespace with a bridge, and each broker gets a namespace on
a port of it. None has a name or a link to the machine's own network, so they go when their last
process does, however the run ends.
"""

import ctypes
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from brokers import Place
from processes import ToolError, run

_CLONE_NEWUSER, _CLONE_NEWNET = 0x1000_0000, 0x4000_0000
_SUBNET = "192.168.77"


def isolate() -> None:
    """Leaves the machine's network for good, so anything to be downloaded must come first."""
    if missing := [name for name in ("ip", "unshare", "nsenter") if not shutil.which(name)]:
        raise ToolError(f"not on PATH: {', '.join(missing)}, from iproute2 and util-linux")
    user, group = os.geteuid(), os.getegid()
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.unshare(_CLONE_NEWNET | (_CLONE_NEWUSER if user else 0)) != 0:
        raise ToolError(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
    if user:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"0 {user} 1")
        Path("/proc/self/gid_map").write_text(f"0 {group} 1")
    _ip("link set lo up")
    # Left to itself, a bridge takes the address of a port, and changes it as ports come and go.
    _ip("link add name hub address 02:00:00:00:00:01 up type bridge")
    _ip(f"address add {_SUBNET}.1/24 dev hub")
    # A bridge that is down passes nothing on.
    _ip("link add name void type bridge")


@contextmanager
def place(node: int) -> Iterator[Place]:
    """A namespace on the bridge. A process that waits for its input to end keeps it in being."""
    holding = ["unshare", "--net", "sh", "-c", "echo && exec cat"]
    with ExitStack() as cleanup:
        holder = cleanup.enter_context(
            subprocess.Popen(holding, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        assert holder.stdout is not None
        if not holder.stdout.readline():
            raise ToolError(f"cannot make a network namespace for broker {node}")
        inside = ("nsenter", f"--net=/proc/{holder.pid}/ns/net")
        host = f"{_SUBNET}.{10 + node}"
        _ip(f"link add name port{node} up master hub type veth peer name eth0 netns {holder.pid}")
        for words in ("link set lo up", f"address add {host}/24 dev eth0", "link set eth0 up"):
            run([*inside, "ip", *words.split()])
        yield Place(host, inside)


@contextmanager
def cut_off(node: int) -> Iterator[None]:
    """The node's packets are dropped, both ways. Its link stays up, so nobody is told."""
    _ip(f"link set dev port{node} master void")
    try:
        yield
    finally:
        _ip(f"link set dev port{node} master hub")


@contextmanager
def dropping(source: Place, target: Place) -> Iterator[None]:
    """What one broker sends to another goes to a hardware address that nobody has."""
    neighbour = [target.host, "dev", "eth0"]
    run([*source.prefix, "ip", "neighbour", "replace", *neighbour, "lladdr", "02:00:00:00:00:ff"])
    try:
        yield
    finally:
        run([*source.prefix, "ip", "neighbour", "delete", *neighbour])


def _ip(words: str) -> None:
    run(["ip", *words.split()])
