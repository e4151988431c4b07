"""A loopback TCP relay that can lose a broker's replies, which forces clients to send again."""

import socket
import threading
from contextlib import AbstractContextManager, suppress

from brokers import HOST


class Relay(AbstractContextManager["Relay"]):
    def __init__(self) -> None:
        self._listener = socket.create_server((HOST, 0))
        self.address = f"{HOST}:{self._listener.getsockname()[1]}"
        self.loses_replies = False

    def __exit__(self, *_: object) -> None:
        _hang_up(self._listener)
        self._listener.close()

    def forward_to(self, port: int) -> None:
        threading.Thread(target=self._accept, args=(port,), daemon=True).start()

    def _accept(self, port: int) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client, port), daemon=True).start()

    def _serve(self, client: socket.socket, port: int) -> None:
        with client, suppress(OSError), socket.create_connection((HOST, port)) as broker:
            requests = threading.Thread(target=self._copy, args=(client, broker, False))
            requests.daemon = True
            requests.start()
            self._copy(broker, client, True)
            requests.join()

    def _copy(self, source: socket.socket, sink: socket.socket, are_replies: bool) -> None:
        # Once bytes are lost the stream has no frame boundaries, so the loss lasts until it ends.
        losing = False
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                losing = losing or (are_replies and self.loses_replies)
                if not losing:
                    sink.sendall(data)
        _hang_up(sink)


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
