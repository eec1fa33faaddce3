"""The messages of a ROS 1 bag of format 2.0, found without its index."""

from __future__ import annotations

import struct
from typing import Iterator

from hstr_ros.errors import HstrError
from hstr_ros.recordings.bag.storage import (
    MAX_BYTES,
    Bytes,
    Channel,
    Chunk,
    ChunkedStorage,
    IndexEntry,
    is_whole,
)

MAGIC = b"#ROSBAG V2.0\n"
MESSAGE, BAG_HEADER, CHUNK, CONNECTION = b"\2", b"\3", b"\5", b"\7"
MAX_HEADER = 1 << 20  # a connection's holds the message's definition


class Ros1(ChunkedStorage):
    def scan(self) -> Iterator[IndexEntry]:
        self._reached = self._index = 0
        yield from self._walk(self.data, 0, len(MAGIC))
        if not 0 < self._index <= self._reached == len(self.data):
            self.lose_end(self._reached)

    def _walk(self, data: Bytes, block: int, position: int) -> Iterator[IndexEntry]:
        while position < len(data):
            try:
                start = position + 8 + _number(data[position : position + 4])
                fields = _fields(data, position + 4, start - 4)
                kind, position = fields["op"], start + _number(data[start - 4 : start])
                if kind == CHUNK and fields["compression"] == b"none":
                    position = start  # its records follow as if there were no chunk
                elif kind == CHUNK and not block:
                    # The recorder fills in both sizes only when it closes the chunk.
                    position = len(data) if position == start else position
                    yield from self._chunk(fields, start, position)
                elif is_whole(data, position):
                    yield from self._record(data, block, fields, start, position)
            except (KeyError, struct.error):
                if block and self._chunks[block].whole:
                    self.lose("the rest of a damaged chunk is left out")
                return
            if not block and is_whole(data, position):
                self._reached = position

    def _chunk(self, fields: dict[str, bytes], start: int, end: int) -> Iterator[IndexEntry]:
        size, codec = _number(fields["size"]), fields["compression"].decode(errors="replace")
        whole = bool(size) and is_whole(self.data, end)
        try:
            inner = self.open_chunk(Chunk(codec, start, end, size or MAX_BYTES, whole))
        except HstrError as error:
            self.lose(str(error))
            return
        if whole and len(inner) != size:
            self.lose("a damaged chunk is left out")
        else:
            yield from self._walk(inner, start, 0)

    def _record(
        self, data: Bytes, block: int, fields: dict[str, bytes], start: int, end: int
    ) -> Iterator[IndexEntry]:
        if fields["op"] == MESSAGE:
            seconds, nanoseconds = struct.unpack("<II", fields["time"])
            time = seconds * 10**9 + nanoseconds
            yield IndexEntry(
                _number(fields["conn"]), time, next(self._sequence), block, start, end - start
            )
        elif fields["op"] == CONNECTION:
            names = fields["topic"], _fields(data, start, end)["type"]
            topic, kind = (name.decode(errors="replace") for name in names)
            self.channels[_number(fields["conn"])] = Channel(topic, kind, ros1=True)
        elif fields["op"] == BAG_HEADER:
            (self._index,) = struct.unpack("<Q", fields["index_pos"])


def _number(data: bytes) -> int:
    return struct.unpack("<I", data)[0]


def _fields(data: Bytes, start: int, end: int) -> dict[str, bytes]:
    header, position, fields = data[start : min(end, start + MAX_HEADER)], 0, {}
    while position < len(header):
        after = position + 4 + _number(header[position : position + 4])
        name, _, value = header[position + 4 : after].partition(b"=")
        fields[name.decode(errors="replace")], position = value, after
    return fields
