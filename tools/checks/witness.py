"""Runs the clients of drivers/go/witness against a cluster, and has their history judged."""

import select
import subprocess
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from confluent_kafka import KafkaError, TopicPartition

import history
import programs
from admin import Admin
from clusters import Cluster
from processes import ToolError
from topics import assigned

# Small, so that faults also meet segments as they roll.
SEGMENT_BYTES = 4 << 20
ANSWER_TIMEOUT_S = 400
READ_TIMEOUT_S = 300


class Witness:
    def __init__(self, cluster: Cluster, process: subprocess.Popen[str], file: Path) -> None:
        self._cluster = cluster
        self._process = process
        self._file = file

    def check(self) -> None:
        """Once the cluster has healed: waits until every client has got on."""
        self._cluster.wait_until_in_sync()
        self._ask("check")

    def finish(self) -> history.Verdict:
        """Clients that cannot finish are a violation, and the history is judged all the same."""
        self._cluster.wait_until_in_sync()
        stuck = []
        try:
            self._ask("finish")
        except ToolError as error:
            stuck.append(str(error))
        with self._file.open(errors="replace") as lines:
            verdict = history.judge(lines, _final_logs(self._cluster))
        for reason in stuck:
            verdict.add("The clients could not finish", reason)
        return verdict

    def _ask(self, command: str) -> None:
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        print(command, file=self._process.stdin, flush=True)
        if not select.select([self._process.stdout], [], [], ANSWER_TIMEOUT_S)[0]:
            raise ToolError(f"the clients took over {ANSWER_TIMEOUT_S} s to {command}")
        if (answer := self._process.stdout.readline().strip()) != "ok":
            raise ToolError(f"the clients could not {command}: {answer or 'they have died'}")


@contextmanager
def witnessing(admin: Admin, file: Path) -> Iterator[Witness]:
    """The topics have a replica on every broker, and a majority must be in sync."""
    cluster, replicas = admin.cluster, len(admin.cluster.brokers)
    options = ["--replication-factor", replicas, f"--config=segment.bytes={SEGMENT_BYTES}"]
    options.append(f"--config=min.insync.replicas={replicas // 2 + 1}")
    for topic in history.TOPICS:
        admin.create_topic(topic, history.PARTITIONS, *options)
    command = [str(word) for word in (*programs.go("witness"), cluster.bootstrap, file)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as go:
        try:
            witness = Witness(cluster, go, file)
            witness.check()
            yield witness
        finally:
            go.kill()


def _final_logs(cluster: Cluster) -> history.Logs:
    """Read by librdkafka, so that the last word is another client's."""
    logs: dict[history.Place, list[history.Entry]] = {
        (topic, partition): []
        for topic in history.TOPICS
        for partition in range(history.PARTITIONS)
    }
    starts = [TopicPartition(*place, 0) for place in logs]
    settings = {"isolation.level": "read_committed", "enable.partition.eof": True}
    with closing(assigned(cluster.bootstrap, starts, settings)) as consumer:
        unread, deadline = set(logs), time.monotonic() + READ_TIMEOUT_S
        while unread:
            if (message := consumer.poll(max(0, deadline - time.monotonic()))) is None:
                raise ToolError(f"the last reading did not reach the end of {sorted(unread)}")
            place = (str(message.topic()), message.partition() or 0)
            if (error := message.error()) is None:
                value = message.value() or b""
                name = value.partition(b" ")[0].decode(errors="replace")
                logs[place].append(history.Entry(message.offset() or 0, name, zlib.crc32(value)))
            elif error.code() == KafkaError._PARTITION_EOF:
                unread.discard(place)
            else:
                raise ToolError(f"the last reading of {place} failed: {error}")
    return logs
