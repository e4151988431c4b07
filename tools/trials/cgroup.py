"""A memory cgroup beneath this process's own, whose limits therefore still hold. It takes root."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from brokers import Place
from processes import ToolError

_ROOT = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class Cgroup:
    folder: Path

    @property
    def place(self) -> Place:
        join = 'echo $$ >"$0" && exec "$@"'
        return Place(prefix=("sh", "-c", join, self.folder / "cgroup.procs"))


@contextmanager
def limited_to(size_bytes: int) -> Iterator[Cgroup]:
    """Its processes must have ended by the end of the block."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = {controllers: path.lstrip("/") for _, controllers, path in lines}
    parent, limit = _ROOT / own.get("", ""), "memory.max"
    no_swap = ("memory.swap.max", 0)
    if "memory" in own:
        parent, limit = _ROOT / "memory" / own["memory"], "memory.limit_in_bytes"
        no_swap = ("memory.memsw.limit_in_bytes", size_bytes)
    folder = parent / f"weirlog-{os.getpid()}"
    try:
        folder.mkdir()
    except OSError as error:
        raise ToolError(f"cannot make a cgroup in {parent}: {error.strerror}") from None
    try:
        if not (folder / limit).exists():
            raise ToolError(f"{parent} does not pass the memory controller on to its children")
        (folder / limit).write_text(str(size_bytes))
        if (swap := folder / no_swap[0]).exists():
            swap.write_text(str(no_swap[1]))
        yield Cgroup(folder)
    finally:
        folder.rmdir()
