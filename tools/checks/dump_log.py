"""Runs Kafka's dump-log tool and says what it objects to.

The tool exits 0 after most of its complaints, and words them in many ways. So every line that is
not known to be healthy, on either stream, counts as a complaint.
"""

import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from brokers import KAFKA

_HEALTHY = re.compile(
    r"""Dumping\ \S.*
      | Log\ starting\ offset:\ \d+
      | baseOffset:\ \d+\ .*\ isvalid:\ true
      | \|\ offset:\ \d+\ .*
      | offset:\ \d+\ position:\ \d+
      | timestamp:\ \d+\ offset:\ \d+
      | version:\ 0\ producerId:\ \d+\ firstOffset:\ \d+\ lastOffset:\ \d+\ lastStableOffset:\ \d+
      | .*\.index\ is\ empty\.
      | .*\ passed\ sanity\ check\.
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Dump:
    lines: list[str]
    complaints: list[str]

    def count(self, pattern: str) -> int:
        return sum(1 for line in self.lines if re.search(pattern, line))

    def complaints_besides_padding(self) -> list[str]:
        """Direct I/O writes whole blocks, so an open segment may end in padding."""
        padding = re.compile(r"Found \d+ invalid bytes at the end of \d+\.log")
        return [line for line in self.complaints if not padding.fullmatch(line)]

    def record_offsets(self) -> list[int]:
        return [int(line.split()[2]) for line in self.lines if line.startswith("| offset: ")]


def dump_log(files: Sequence[Path], *options: str, compacted: bool = False) -> Dump:
    command = [str(KAFKA), "dump-log", *options, "--files", ",".join(map(str, files))]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    lines = done.stdout.splitlines()
    complaints = [line for line in lines if not _HEALTHY.fullmatch(line)]
    complaints += done.stderr.splitlines()
    # The tool sees a gap before the first record of any segment that starts above 0, Kafka's own
    # too. A real gap has a line of its own under the same heading, and that line is kept.
    false_gaps = {f"  -1 is followed by {int(file.stem)}" for file in files}
    false_gaps |= {f"Non-consecutive offsets in {file}" for file in files}
    complaints = [line for line in complaints if line not in false_gaps]
    if compacted:
        complaints = [line for line in complaints if not _skips_forward(line)]
    if done.returncode != 0:
        complaints.append(f"exit status {done.returncode}")
    return Dump(lines, complaints)


def _skips_forward(line: str) -> bool:
    gap = re.fullmatch(r"  (-?\d+) is followed by (\d+)", line)
    return gap is not None and int(gap[1]) < int(gap[2])
