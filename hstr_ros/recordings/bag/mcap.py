"""The messages of an MCAP file, found without its index."""

from __future__ import annotations

import struct
import zlib
from typing import Iterator

from hstr_ros.errors import HstrError
from hstr_ros.recordings.bag.storage import (
    PIECE,
    Bytes,
    Channel,
    Chunk,
    ChunkedStorage,
    IndexEntry,
    is_whole,
)

MAGIC = b"\x89MCAP0\r\n"
FOOTER, SCHEMA, CHANNEL, MESSAGE, CHUNK = 2, 3, 4, 5, 6
NAMES = 4096  # bytes at a record's start that hold all the names we need


class Mcap(ChunkedStorage):
    def scan(self) -> Iterator[IndexEntry]:
        self._schemas: dict[int, str] = {}
        self._reached = 0
        for kind, start, end in _records(self.data, len(MAGIC), len(self.data)):
            if kind == FOOTER:
                return
            try:
                if kind == CHUNK:
                    yield from self._chunk(start, end)
                else:
                    yield from self._record(self.data, 0, kind, start, end)
            except HstrError as error:
                self.lose(str(error))
            except struct.error:
                if is_whole(self.data, end):
                    self.lose("a damaged record is left out")
            if is_whole(self.data, end):
                self._reached = end
        self.lose_end(self._reached)

    def _chunk(self, start: int, end: int) -> Iterator[IndexEntry]:
        head = self.data[start : start + 64]
        size, checksum = struct.unpack_from("<QI", head, 16)
        codec, after = _text(head, 28)
        whole, block = is_whole(self.data, end), 0
        start += after + 8
        end = min(end, start + struct.unpack_from("<Q", head, after)[0])
        inner: Bytes = self.data
        if codec:
            inner, block = self.open_chunk(Chunk(codec, start, end, size, whole)), start
            start, end = 0, len(inner)
        if whole and (end - start != size or (checksum and checksum != _crc(inner, start, end))):
            raise HstrError("a damaged chunk is left out")
        for record in _records(inner, start, end):
            if record[2] <= end:
                yield from self._record(inner, block, *record)

    def _record(
        self, data: Bytes, block: int, kind: int, start: int, end: int
    ) -> Iterator[IndexEntry]:
        if not is_whole(data, end):
            return
        if kind == MESSAGE:
            channel, time = struct.unpack("<H4xQ8x", data[start : min(end, start + 22)])
            self._reached = self._reached if block else end
            yield IndexEntry(
                channel, time, next(self._sequence), block, start + 22, end - start - 22
            )
        elif kind == SCHEMA:
            head = data[start : start + NAMES]
            self._schemas[struct.unpack_from("<H", head)[0]] = _text(head, 2)[0]
        elif kind == CHANNEL:
            head = data[start : start + NAMES]
            number, schema = struct.unpack_from("<HH", head)
            topic, after = _text(head, 4)
            ros1 = _text(head, after)[0] == "ros1"
            self.channels[number] = Channel(topic, self._schemas.get(schema, ""), ros1)


def _records(data: Bytes, position: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Each record's kind, and where its content starts and ends. The last may end past `stop`."""
    while position + 9 <= min(stop, len(data)):
        kind, size = struct.unpack("<BQ", data[position : position + 9])
        if not kind:
            return
        yield kind, position + 9, position + 9 + size
        position += 9 + size


def _text(data: bytes, position: int) -> tuple[str, int]:
    end = position + 4 + struct.unpack_from("<I", data, position)[0]
    return data[position + 4 : end].decode(errors="replace"), end


def _crc(data: Bytes, start: int, end: int) -> int:
    checksum = 0
    for position in range(start, end, PIECE):
        checksum = zlib.crc32(data[position : min(position + PIECE, end)], checksum)
    return checksum
