"""The ways in which clients overload a broker. Each goes on until it is cancelled."""

import asyncio
import gzip
import itertools
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

from bench.machine import MIB
from brokers import HOST
from trials import requests

# One holds a backlog to fetch, and the other keeps little of what it is sent.
BACKLOG, SINK = "backlog", "sink"
PARTITIONS = 8
ARRIVAL_S = 0.0005
RECONNECT_S = 0.2


@cache
def large_batch() -> bytes:
    return requests.batch(requests.record(bytes(1_000_000)))


@cache
def _bomb(size_bytes: int) -> bytes:
    return requests.batch(gzip.compress(requests.record(bytes(size_bytes))), requests.GZIP)


def large_fetch() -> bytes:
    return requests.fetch(BACKLOG, PARTITIONS, 50 * MIB)


def wide_question() -> bytes:
    return requests.metadata(f"{number:x}" for number in range(90_000))


def question_about_offsets() -> bytes:
    return requests.fetch_all_offsets([f"g{number}" for number in range(3000)])


@dataclass
class Floods:
    """Their docstrings go in the report."""

    port: int
    # Requests, or starts of one, that the broker's sockets have taken.
    sent: int = 0
    # Clients that have yet to make their first connection.
    absent: int = 0
    # The size of the first answer on each connection that then reads no more.
    unread: list[int] = field(default_factory=list)

    def by_name(self) -> dict[str, Callable[[], Awaitable[None]]]:
        floods = [self.connections, self.deaf, self.stalled, self.pipelines, self.unacknowledged]
        floods += [self.bombs, self.wide, self.producers, self.transactors]
        floods += [self.members, self.offsets, self.inquiries, self.topics, self.listings]
        return {each.__name__: each for each in floods}

    async def connections(self) -> None:
        """5,000 connections"""
        await self._clients(5000, lambda: [requests.api_versions()])

    async def deaf(self) -> None:
        """200 readers that ask for 50 MiB again and again, and read nothing"""
        request = large_fetch()
        await self._clients(200, lambda: [request] * 20, reads=False)

    async def stalled(self) -> None:
        """1,200 senders that stall in frames of 30 KB to 90 MiB"""
        starts = itertools.cycle(
            size.to_bytes(4) + bytes(min(size // 2, MIB)) for size in (30_000, MIB, 90 * MIB)
        )
        await self._clients(1200, lambda: [next(starts)])

    async def pipelines(self) -> None:
        """100 pipelines without end, whose answers nobody reads"""
        small = requests.produce(SINK, [requests.batch(requests.record(b"x"))] * PARTITIONS)
        both = 50 * small + 50 * requests.metadata([BACKLOG, SINK])
        await self._clients(100, lambda: itertools.repeat(both), reads=False)

    async def unacknowledged(self) -> None:
        """32 producers with `acks=0` and requests of 8 MB"""
        request = requests.produce(SINK, [large_batch()] * PARTITIONS, acks=0)
        await self._clients(32, lambda: itertools.repeat(request))

    async def bombs(self) -> None:
        """32 producers whose batches expand to 12 MiB, 200 MiB and 10 GiB"""
        endless = requests.batch(requests.zstd_zeroes(10 << 30), requests.ZSTD)
        request = requests.produce(SINK, [_bomb(12 * MIB), _bomb(200 * MIB), endless])
        await self._clients(32, lambda: itertools.repeat(request))

    async def wide(self) -> None:
        """200 clients that ask about 90,000 topics at once"""
        request = wide_question()
        await self._clients(200, lambda: itertools.repeat(request), reads=False)

    async def producers(self) -> None:
        """A new producer id for every request"""

        def first_batches(number: int) -> bytes:
            batch = requests.batch(requests.record(b"x"), producer=10**6 + number)
            return requests.produce(SINK, [batch] * PARTITIONS)

        await self._numbered(first_batches)

    async def transactors(self) -> None:
        """A new transactional id of 30 KB for every request"""
        await self._numbered(lambda number: requests.init_producer_id(f"{number:030000}"))

    async def offsets(self) -> None:
        """A new group for every commit, with 32 KB of notes"""
        note = "x" * 4000
        await self._numbered(lambda n: requests.commit_offsets(f"g{n}", SINK, PARTITIONS, note))

    async def members(self) -> None:
        """A new group for every member, with a subscription of 500 KB"""
        await self._numbered(lambda number: requests.join_group(f"m{number}", bytes(500_000)))

    async def inquiries(self) -> None:
        """200 clients that ask about all those groups and transactions, and read nothing"""
        questions = itertools.cycle([question_about_offsets(), requests.list_transactions()])
        await self._clients(200, lambda: [next(questions)] * 20, reads=False)

    async def topics(self) -> None:
        """A new topic of 100 partitions for every request"""
        await self._numbered(lambda number: requests.create_topic(f"flood-{number}", 100))

    async def listings(self) -> None:
        """200 clients that ask for all those topics, and read nothing"""
        await self._clients(200, lambda: itertools.repeat(requests.metadata_of_all()), reads=False)

    async def _numbered(self, request: Callable[[int], bytes]) -> None:
        numbers = itertools.count()
        await self._clients(16, lambda: map(request, numbers))

    async def _clients(
        self, count: int, chunks: Callable[[], Iterable[bytes]], *, reads: bool = True
    ) -> None:
        async def client(number: int) -> None:
            await asyncio.sleep(number * ARRIVAL_S)
            streams = await asyncio.open_connection(HOST, self.port)
            self.absent -= 1
            while True:
                with suppress(OSError, asyncio.IncompleteReadError):
                    await self._use(*streams, chunks(), reads=reads)
                await asyncio.sleep(RECONNECT_S)
                streams = await asyncio.open_connection(HOST, self.port)

        self.absent = count
        await asyncio.gather(*map(client, range(count)))

    async def _use(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        chunks: Iterable[bytes],
        *,
        reads: bool,
    ) -> None:
        """Sends them all, and stays until the broker closes the connection."""

        async def send() -> None:
            for chunk in chunks:
                writer.write(chunk)
                await writer.drain()
                self.sent += 1
                await asyncio.sleep(0)

        async def receive() -> None:
            while reads and await reader.read(MIB):
                pass
            if not reads:
                self.unread.append(int.from_bytes(await reader.readexactly(4)))
                await writer.wait_closed()

        try:
            await asyncio.gather(send(), receive())
        finally:
            writer.transport.abort()
