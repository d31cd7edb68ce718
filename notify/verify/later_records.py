"""The second reading: the rejections, and whatever has come since each partition's first."""

from contextlib import suppress

import msgspec

from agents.tables import AUXILIARY
from notify.verify.checks import Checks
from notify.verify.inputs import FETCH_WAIT_MS
from schemas.answers import Rejection
from schemas.commands import decode_command
from schemas.config import Config
from schemas.log import decode_event
from schemas.public_events import as_json
from streams.client.connection import KafkaRecord
from streams.client.reader import Offsets, Reader, places
from streams.topics import Topics

_decode_rejection = msgspec.json.Decoder(Rejection).decode


class LaterRecords:
    """Finds what explains the first reading, since any partition may account for another's work."""

    def __init__(self, config: Config, checks: Checks, first_reading: Offsets) -> None:
        self._kafka, self._topics, self._checks = config.kafka, Topics(config), checks
        self._auxiliary = self._topics.changelog(AUXILIARY.name)
        followed = places(self._kafka, [self._topics.log, self._auxiliary])
        self._read_to = {place: first_reading[place] for place in followed}
        self._begun = False

    async def read(self) -> None:
        topics = self._topics
        others = places(self._kafka, [topics.rejected, *topics.commands])
        starts = dict.fromkeys(others) | self._read_to
        async with Reader(self._kafka, starts, wait_ms=FETCH_WAIT_MS) as reader:
            ends = await reader.ends()
            if not self._begun:  # Applied commands explain nothing.
                commands = {place: ends[place] for place in places(self._kafka, topics.commands)}
                reader.seek(self._checks.positions.valid(await reader.identities(), commands))
            async for records in reader.until(ends):
                self._note(records)
        self._read_to, self._begun = ends, True

    def _note(self, records: list[KafkaRecord]) -> None:
        checks, topic = self._checks, records[0].topic
        if topic == self._auxiliary:
            checks.auxiliary.note_later_rows(records)
            return
        read = []
        for record in records:
            with suppress(ValueError):  # What cannot be read accounts for nothing.
                read.append((record, self._decode(topic, record.value or b"")))
        checks.auxiliary.note_later(value for _, value in read)
        if topic == self._topics.log:
            checks.note_events(read, judged=False)
        else:
            checks.inputs.note(value for _, value in read)

    def _decode(self, topic: str, value: bytes) -> object:
        if topic == self._topics.rejected:
            return _decode_rejection(as_json(topic, value))
        return (decode_event if topic == self._topics.log else decode_command)(value)
