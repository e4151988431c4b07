"""Small ext4 file systems on loop devices, which can be filled or lose their power.

They are mounted in a private namespace, so they go with this process however it ends. It takes
root.
"""

import ctypes
import fcntl
import os
import shutil
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from brokers import Broker
from processes import ToolError, run, wait_until

_CLONE_NEWNS = 0x2_0000
_EXT4_SHUT_DOWN, _WITHOUT_FLUSHING_THE_JOURNAL = 0x8004587D, 2
_FLUSHES_FIELD = 15


def obstacle() -> str | None:
    """Why there can be no such disk here, if there is a reason."""
    if os.geteuid() != 0:
        return "mounting a loop device takes root"
    if not Path("/dev/loop-control").exists():
        return "this machine has no loop devices"
    return None if shutil.which("mkfs.ext4") else "not on PATH: mkfs.ext4, from e2fsprogs"


@cache
def _isolate() -> None:
    if reason := obstacle():
        raise ToolError(reason)
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNS) != 0:
        raise ToolError(f"cannot make a mount namespace: {os.strerror(ctypes.get_errno())}")
    run(["mount", "--make-rprivate", "/"])


class Disk:
    def __init__(self, image: Path, mount_point: Path) -> None:
        self.path = mount_point
        self._image = image.resolve()

    def mount(self) -> None:
        run(["mount", "--options", "loop", self._image, self.path])

    def unmount(self) -> None:
        def is_unmounted() -> bool:
            # io_uring lets go of a dead process's files a moment after it has ended.
            with suppress(ToolError):
                run(["umount", self.path])
            return not self.path.is_mount()

        wait_until(is_unmounted, f"{self.path} to be unmounted", 30)

    def flushes(self) -> int:
        """How often the device has been told to empty its cache."""
        stat = self._device(self.path.stat().st_dev) / "stat"
        return int(stat.read_text().split()[_FLUSHES_FIELD])

    def cut_power(self) -> None:
        """Whatever the file system has not yet written is lost. It must then be mounted anew."""
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            self._device(os.fstat(descriptor).st_dev)
            fcntl.ioctl(
                descriptor, _EXT4_SHUT_DOWN, struct.pack("I", _WITHOUT_FLUSHING_THE_JOURNAL)
            )
        finally:
            os.close(descriptor)

    def _device(self, number: int) -> Path:
        """Its folder in /sys. Any device but the loop over our own image is refused."""
        device = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}")
        backing = device / "loop" / "backing_file"
        if not backing.exists() or backing.read_text().rstrip("\n") != str(self._image):
            raise ToolError(f"{self.path} is not mounted from {self._image}")
        return device


@contextmanager
def under(broker: Broker, size_bytes: int) -> Iterator[Disk]:
    """Moves the data of a broker that has not run yet to a new disk. It is killed at the end."""
    _isolate()
    home = broker.data_dir.parent
    image, disk = home / "disk.img", Disk(home / "disk.img", home / "disk")
    with image.open("xb") as file:
        file.truncate(size_bytes)
    disk.path.mkdir()
    # With no blocks kept for root, the disk is as full for the broker as it looks.
    run(["mkfs.ext4", "-q", "-b", 4096, "-m", 0, "-E", "lazy_itable_init=0", image])
    disk.mount()
    try:
        broker.data_dir = broker.settings["log.dirs"] = disk.path / "data"
        yield disk
    finally:
        broker.kill()
        disk.unmount()
        image.unlink()
