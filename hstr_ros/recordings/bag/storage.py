"""What the readers of bag files share: reading by position, and expanding within limits.

rosbags and mcap refuse a file without its index or a chunk that is cut short, and expand whatever
they are given. So the containers are read here, and only the messages by rosbags.
"""

from __future__ import annotations

import bz2
import io
import itertools
import os
import sys
from collections import Counter
from pathlib import Path
from typing import IO, Any, Iterator, NamedTuple, Union

from hstr_ros.errors import HstrError

MAX_BYTES = 300 * 10**6  # of a message or a chunk; 8K in four channels of 16 bits is 265 MB
PIECE = 4 << 20
CACHE_BYTES = 32 << 20  # of expanded chunks, besides the one in use
TOO_LARGE = f"exceeds the limit of {MAX_BYTES // 10**6} MB: record smaller images or chunks"


class Channel(NamedTuple):
    topic: str
    type: str
    ros1: bool = False


class IndexEntry(NamedTuple):
    """Where a message lies. Only its Storage knows what `block` and `start` count."""

    channel: int
    time: int
    sequence: int  # orders messages of one time; two with the same number are copies
    block: int
    start: int
    size: int


class Chunk(NamedTuple):
    codec: str
    start: int
    end: int
    size: int  # once expanded
    whole: bool


class FileBytes:
    """An open file that is sliced like bytes. Mapping it would count as memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._descriptor = file.fileno()
        self._size = os.fstat(self._descriptor).st_size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(self._size)
        return os.pread(self._descriptor, max(stop - start, 0), start)


Bytes = Union[bytes, FileBytes]


class Storage:
    """One file of a bag. `channels` and `losses` are complete once `scan` has ended."""

    def __init__(self, path: Path, data: FileBytes) -> None:
        self.path, self.data = path, data
        self.channels: dict[int, Channel] = {}
        self.losses: Counter[str] = Counter()  # what went wrong, and how often

    def scan(self) -> Iterator[IndexEntry]:
        raise NotImplementedError

    def read(self, entry: IndexEntry) -> bytes:
        raise NotImplementedError

    def close(self) -> None:
        """Let go of what reading holds."""

    def lose(self, what: str) -> None:
        self.losses[what] += 1


class ChunkedStorage(Storage):
    """A file of records. A block is a compressed chunk's offset, or 0 for the file itself."""

    def __init__(self, path: Path, data: FileBytes, cache: dict[Any, bytes]) -> None:
        super().__init__(path, data)
        self._chunks: dict[int, Chunk] = {}
        self._sequence = itertools.count()
        self._cache = cache  # one for all of a bag's files

    def read(self, entry: IndexEntry) -> bytes:
        data = self._expanded(entry.block) if entry.block else self.data
        return data[entry.start : entry.start + entry.size]

    def open_chunk(self, chunk: Chunk) -> bytes:
        """As much as is there. Its messages' block is `chunk.start`."""
        if chunk.size > MAX_BYTES:
            raise HstrError(f"a chunk is left out, since it {TOO_LARGE}")
        self._chunks[chunk.start] = chunk
        return self._expanded(chunk.start)

    def lose_end(self, position: int) -> None:
        rest = len(self.data) - position
        self.lose(
            "it was not closed, as after a power loss: every whole message is read, but "
            + (f"the last {rest} bytes hold none" if rest > 0 else "what came later is lost")
        )

    def _expanded(self, block: int) -> bytes:
        data = self._cache.pop((self.path, block), None)
        if data is None:
            while sum(map(len, self._cache.values())) > CACHE_BYTES:
                del self._cache[next(iter(self._cache))]
            codec, start, end, size, whole = self._chunks[block]
            data = self.data[start : min(end, start + MAX_BYTES)]
            data = expand(data if whole else data.rstrip(b"\0"), codec, size)  # see is_whole
        self._cache[self.path, block] = data
        return data


def is_whole(data: Bytes, end: int) -> bool:
    """Whether a record reaches `end`. After a power loss, zeros may stand for what was unwritten.

    No record begins with zeros, so those that run over the boundary are not the record's own.
    """
    return end == len(data) or (end < len(data) and any(data[end - 1 : end + 4]))


def zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


def expand_pieces(source: IO[bytes], codec: str) -> Iterator[bytes]:
    """What a compressed stream holds, up to where it is cut or damaged."""
    import lz4.frame

    codecs = {"zstd": zstd(), "lz4": lz4.frame, "bz2": bz2}
    if codec not in codecs:
        raise HstrError("a chunk is left out, since its compression is not zstd, lz4 or bz2")
    with codecs[codec].open(source, "rb") as stream:
        try:
            yield from iter(lambda: stream.read1(PIECE), b"")
        except (EOFError, OSError, RuntimeError, zstd().ZstdError):
            return


def expand(data: bytes, codec: str, limit: int) -> bytes:
    """At most `limit` bytes of what `data` holds."""
    expanded = io.BytesIO()
    for piece in expand_pieces(io.BytesIO(data), codec):
        expanded.write(piece[: limit - expanded.tell()])
        if expanded.tell() == limit:
            break
    return expanded.getvalue()
