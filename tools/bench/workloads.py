"""What the comparison must know of the workloads that `weirlog load --workload` defines."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Workload:
    name: str
    partitions: int
    # Its rate is shown in MB/s instead of records a second.
    in_bytes: bool = False

    def flags(self) -> list[str]:
        return ["--workload", self.name]

    @property
    def unit(self) -> str:
        return "MB/s" if self.in_bytes else "1000 records/s"

    def rate(self, records_per_second: float, bytes_per_second: float) -> float:
        return bytes_per_second / 1e6 if self.in_bytes else records_per_second / 1e3


CHATTY = Workload("chatty", 100)
KEYED = Workload("keyed", 100)
TINY = Workload("tiny", 8)
BULK = Workload("bulk", 8, in_bytes=True)
LIGHT = Workload("light", 16)
HEAVY = Workload("heavy", 16)

UNPACED = (CHATTY, KEYED, TINY, BULK)
