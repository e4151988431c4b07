"""Measures loopback TCP with a server that only replies.

Both ends go round the connections in a fixed order, so neither pays for finding out which is ready.
"""

import os
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing import get_context

from brokers import HOST

REPLY_BYTES = 64

Server = Callable[[list[socket.socket]], None]


def requests_per_second(
    connections: int, in_flight: int, request_bytes: int, cpu: int, duration_s: float
) -> float:
    """The server runs on `cpu`, and the client wherever this process does."""
    with served(partial(_reply, request_bytes), connections, cpu) as streams:
        request, reply = os.urandom(request_bytes), bytearray(REPLY_BYTES)
        for stream in streams * in_flight:
            stream.sendall(request)
        started_s, rounds = time.monotonic(), 0
        while (elapsed_s := time.monotonic() - started_s) < duration_s:
            for stream in streams:
                stream.recv_into(reply, 0, socket.MSG_WAITALL)
                stream.sendall(request)
            rounds += 1
        return rounds * connections / elapsed_s


@contextmanager
def served(serve: Server, connections: int, cpu: int) -> Iterator[list[socket.socket]]:
    """Connections to a process of its own on `cpu`, which passes their other ends to `serve`."""
    with ExitStack() as cleanup:
        with socket.create_server((HOST, 0), backlog=connections) as listener:
            arguments = (serve, listener, connections, cpu)
            server = get_context("fork").Process(target=_accept, args=arguments)
            server.start()
            cleanup.callback(server.join)
            cleanup.callback(server.kill)
            address = listener.getsockname()
        yield [
            _undelayed(cleanup.enter_context(socket.create_connection(address)))
            for _ in range(connections)
        ]


def _undelayed(stream: socket.socket) -> socket.socket:
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return stream


def _accept(serve: Server, listener: socket.socket, connections: int, cpu: int) -> None:
    os.sched_setaffinity(0, {cpu})
    with suppress(ConnectionError):
        serve([_undelayed(listener.accept()[0]) for _ in range(connections)])


def _reply(request_bytes: int, streams: list[socket.socket]) -> None:
    request, reply = bytearray(request_bytes), bytes(REPLY_BYTES)
    while True:
        for stream in streams:
            stream.recv_into(request, 0, socket.MSG_WAITALL)
            stream.sendall(reply)
