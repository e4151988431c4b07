"""Requests that are costly to answer wait in line, and nobody can keep a line shut."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from brokers import HOST, Weirlog
from conftest import Brokers
from trials import requests

CROWDED_S = 6
# Half the time after which the broker closes a connection that reads nothing.
PATIENCE_S = 30


def test_a_client_that_stops_reading_keeps_no_place_in_line(brokers: Brokers) -> None:
    if brokers.weirlog is None:
        pytest.skip("Kafka has no such lines")
    settings = {"auto.create.topics.enable": "false"}
    with (
        Weirlog(brokers.directory / "turns", settings, binary=brokers.weirlog, shards=1) as broker,
        socket.socket() as deaf,
        ThreadPoolExecutor() as pool,
    ):
        broker.ask_frame(requests.create_topic("t", 1), PATIENCE_S)
        end_s = time.monotonic() + CROWDED_S

        def crowd() -> None:
            costly = requests.metadata(f"{number:x}" for number in range(5000))
            while time.monotonic() < end_s:
                broker.ask_frame(costly, PATIENCE_S)

        others = [pool.submit(crowd) for _ in range(3)]
        # Each large answer to a produce is being sent when the request behind it comes up.
        batches = [requests.batch(requests.record(b"x"))] * 1100
        pair = requests.produce("t", batches) + requests.metadata(["t"])
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        deaf.connect((HOST, broker.port))
        deaf.settimeout(CROWDED_S)
        with pytest.raises(TimeoutError):
            deaf.sendall(pair * 1000)
        for other in others:
            other.result()
        assert HOST.encode() in broker.ask_frame(requests.metadata(["t"]), PATIENCE_S)
