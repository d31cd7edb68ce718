"""Following the log for chosen keys."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from schemas.config import Kafka
from schemas.log import LogEvent, decode_event
from streams.client.connection import KAFKA_ERRORS, explained
from streams.client.reader import Offsets, Reader, places

_LINGER = 30.0
_START_TIMEOUT = 5


class LogWatch:
    """Passes log events to those who await their key. One reader serves all, while any wait."""

    def __init__(self, kafka: Kafka, topic: str) -> None:
        self._kafka, self._topic = kafka, topic
        self._queues: dict[bytes, list[asyncio.Queue[LogEvent]]] = {}
        self._task: asyncio.Task[None] | None = None
        self._positioned = asyncio.Event()
        self._wanted_at = 0.0

    @asynccontextmanager
    async def following(self, key: str) -> AsyncIterator[asyncio.Queue[LogEvent]]:
        """Every event with this key that commits from now on, and perhaps a few just before."""
        queue: asyncio.Queue[LogEvent] = asyncio.Queue()
        queues = self._queues.setdefault(key.encode(), [])
        queues.append(queue)
        try:
            if self._task is None:
                self._positioned.clear()
                self._task = asyncio.create_task(self._follow())
            with explained(self._kafka):
                await asyncio.wait_for(self._positioned.wait(), _START_TIMEOUT)
            yield queue
        finally:
            self._wanted_at = time.monotonic()
            queues.remove(queue)
            if not queues:
                del self._queues[key.encode()]

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _follow(self) -> None:
        reached: Offsets = {}
        while self._wanted():
            try:
                starts = reached or dict.fromkeys(places(self._kafka, [self._topic]), 0)
                async with Reader(self._kafka, starts, wait_ms=100) as reader:
                    if not reached:
                        reached = await reader.ends()
                        reader.seek(reached)
                        self._positioned.set()
                    while self._wanted():
                        await self._dispatch(reader, reached)
                    return
            except KAFKA_ERRORS:
                await asyncio.sleep(0.2)

    def _wanted(self) -> bool:
        wanted = bool(self._queues) or time.monotonic() - self._wanted_at < _LINGER
        if not wanted:
            self._task = None
        return wanted

    async def _dispatch(self, reader: Reader, reached: Offsets) -> None:
        for records in await reader.poll(1):
            reached[self._topic, records[-1].partition] = records[-1].offset + 1
            for record in records:
                for queue in self._queues.get(record.key or b"", ()):
                    queue.put_nowait(decode_event(record.value or b""))
