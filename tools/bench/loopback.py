"""Measures loopback TCP with a server that only replies.

Both ends go round the connections in a fixed order, so neither pays for finding out which is ready.
"""

import os
import socket
import time
from contextlib import ExitStack, suppress
from multiprocessing import get_context

from brokers import HOST

REPLY_BYTES = 64


def requests_per_second(
    connections: int, in_flight: int, request_bytes: int, cpu: int, duration_s: float
) -> float:
    """The server runs on `cpu`, and the client wherever this process does."""
    with ExitStack() as cleanup:
        listener = cleanup.enter_context(socket.create_server((HOST, 0), backlog=connections))
        arguments = (listener, connections, request_bytes, cpu)
        server = get_context("fork").Process(target=_serve, args=arguments)
        server.start()
        cleanup.callback(server.join)
        cleanup.callback(server.kill)
        address = listener.getsockname()
        streams = [
            _undelayed(cleanup.enter_context(socket.create_connection(address)))
            for _ in range(connections)
        ]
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


def _undelayed(stream: socket.socket) -> socket.socket:
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return stream


def _serve(listener: socket.socket, connections: int, request_bytes: int, cpu: int) -> None:
    os.sched_setaffinity(0, {cpu})
    streams = [_undelayed(listener.accept()[0]) for _ in range(connections)]
    request, reply = bytearray(request_bytes), bytes(REPLY_BYTES)
    with suppress(OSError):
        while True:
            for stream in streams:
                stream.recv_into(request, 0, socket.MSG_WAITALL)
                stream.sendall(reply)
