"""What every trial is given, and what it gives back."""

import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from admin import Admin
from brokers import LOOPBACK, Broker, Kafka, Place, Weirlog
from clusters import Cluster
from toolbox import Toolbox

KINDS = ("weirlog", "kafka")
SHARDS = 2


class Report(NamedTuple):
    markdown: str
    failures: Sequence[str] = ()


def progress(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Site:
    binary: Path | None
    directory: Path
    kept_logs: Path | None

    @contextmanager
    def cluster(
        self,
        kind: str,
        settings: Mapping[str, object] | None = None,
        places: Sequence[Place] = (LOOPBACK,) * 3,
    ) -> Iterator[Admin]:
        """A broker in each place, none of them started. An error carries the ends of their logs."""
        cluster = Cluster([self._broker(kind, settings, place) for place in places])
        try:
            with Toolbox() as toolbox:
                yield Admin(cluster, toolbox)
        except Exception as error:
            error.add_note(cluster.log_tails())
            raise
        finally:
            cluster.kill()
            if self.kept_logs:
                self.kept_logs.mkdir(parents=True, exist_ok=True)
                for node, broker in enumerate(cluster.brokers):
                    (self.kept_logs / f"{kind}-{node}.log").write_text("\n".join(broker.log()))
            for broker in cluster.brokers:
                shutil.rmtree(broker.data_dir, ignore_errors=True)

    def _broker(self, kind: str, settings: Mapping[str, object] | None, place: Place) -> Broker:
        home = Path(tempfile.mkdtemp(prefix="broker-", dir=self.directory))
        if kind == "kafka":
            return Kafka(home, settings, place=place)
        assert self.binary is not None
        return Weirlog(home, settings, binary=self.binary, shards=SHARDS, place=place)
