"""The messages of a sqlite3 bag: through SQLite if it was closed, and otherwise page by page.

SQLite refuses a file that is cut short, and replays a journal by writing to the user's files.
The pages are as its "Database File Format" describes them.
"""

from __future__ import annotations

import itertools
import sqlite3
import struct
from contextlib import suppress
from pathlib import Path
from typing import Iterator

from hstr_ros.errors import HstrError
from hstr_ros.recordings.bag.storage import MAX_BYTES, Channel, FileBytes, IndexEntry, Storage

MAGIC = b"SQLite format 3\0"
TABLE_LEAF = b"\x0d"
INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8, 8: 0, 9: 0}  # by serial type; 8 is 0, 9 is 1


def open_sqlite(path: Path, data: FileBytes) -> Storage:
    journals = [path.with_name(path.name + suffix) for suffix in ("-wal", "-journal")]
    unfinished = any(each.exists() and each.stat().st_size for each in journals)
    if not unfinished and len(data) == _page_size(data) * int.from_bytes(data[28:32], "big"):
        with suppress(sqlite3.Error, UnicodeDecodeError):
            return Database(path, data)
    return Pages(path, data)


class Database(Storage):
    """The sequence number is a row's id."""

    def __init__(self, path: Path, data: FileBytes) -> None:
        super().__init__(path, data)
        address = f"{path.absolute().as_uri()}?immutable=1"
        self._database = sqlite3.connect(address, uri=True, check_same_thread=False)
        for number, topic, kind in self._database.execute("SELECT id, name, type FROM topics"):
            self.channels[number] = Channel(str(topic), str(kind))
        self._database.execute("SELECT sum(length(data)) FROM messages").fetchone()  # all there?

    def scan(self) -> Iterator[IndexEntry]:
        query = (
            "SELECT topic_id, timestamp, id, 0, 0, length(data) FROM messages "
            "WHERE typeof(timestamp) = 'integer' AND typeof(data) = 'blob'"
        )
        try:
            yield from map(IndexEntry._make, self._database.execute(query))
        except (sqlite3.Error, UnicodeDecodeError) as error:
            self.lose(f"the rest of it is left out ({error})")

    def read(self, entry: IndexEntry) -> bytes:
        try:
            query = "SELECT data FROM messages WHERE id = ?"
            ((data,),) = self._database.execute(query, [entry.sequence])
        except (sqlite3.Error, ValueError):
            raise HstrError("a damaged message is left out") from None
        return data

    def close(self) -> None:
        self._database.close()


class Pages(Storage):
    """Rows are told by their columns, since the tree that leads to them may be lost.

    The sequence number is a row's id, a block its page, and `start` its cell on that page.
    """

    def __init__(self, path: Path, data: FileBytes) -> None:
        super().__init__(path, data)
        self._size = _page_size(data)
        self._usable = self._size - int.from_bytes(data[20:21], "big")
        self._logged: dict[int, int] = {}  # where the log has a page's last version
        log = path.with_name(f"{path.name}-wal")
        self._file = log.open("rb") if log.exists() else None
        self._log = FileBytes(self._file) if self._file else b""
        for at in range(32, len(self._log) - self._size - 23, self._size + 24):
            number, salt = struct.unpack(">I4x8s", self._log[at : at + 16])
            if number and salt in (self._log[16:24], bytes(8)):  # any other is an older log's
                self._logged[number] = at + 24

    def scan(self) -> Iterator[IndexEntry]:
        self.lose("it was not closed, as after a power loss: every whole message is read")
        stored = range(1, len(self.data) // self._size + 2)
        for number in itertools.chain(stored, (n for n in self._logged if n not in stored)):
            yield from self._rows(number)

    def read(self, entry: IndexEntry) -> bytes:
        payload = b"".join(self._payload(self._page(entry.block), entry.start))
        return payload[len(payload) - entry.size :]

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _page(self, number: int) -> bytes:
        if number in self._logged:
            return self._log[self._logged[number] : self._logged[number] + self._size]
        return self.data[(number - 1) * self._size : number * self._size] if number else b""

    def _rows(self, number: int) -> Iterator[IndexEntry]:
        page = self._page(number)
        if page[:1] != TABLE_LEAF:
            return
        for at in range(8, min(8 + 2 * int.from_bytes(page[3:5], "big"), len(page) - 1), 2):
            try:
                yield from self._row(number, page, struct.unpack_from(">H", page, at)[0])
            except (IndexError, ValueError):
                self.lose("a message that is cut off is left out")

    def _row(self, number: int, page: bytes, cell: int) -> Iterator[IndexEntry]:
        size, after = _varint(page, cell)
        row, _ = _varint(page, after)
        pieces = self._payload(page, cell)
        head = next(pieces)
        length, at = _varint(head, 0)
        kinds = []
        while at < length:
            kind, at = _varint(head, at)
            kinds.append(kind)
        if len(kinds) < 4 or kinds[0]:  # both tables begin with the id, which is stored as null
            return
        values = []
        for kind in kinds[1:4]:
            width = INTEGER_BYTES.get(kind, max(kind - 12, 0) // 2)
            values.append(b"\1" if kind == 9 else head[at : at + width])
            at += width
        if values[2] == b"cdr":
            self.channels[row] = Channel(values[0].decode(), values[1].decode())
        elif kinds[1] in INTEGER_BYTES and kinds[2] in INTEGER_BYTES and at == size:
            if width <= MAX_BYTES:
                sum(map(len, pieces))  # raises unless all are there
            topic, time = (int.from_bytes(value, "big", signed=True) for value in values[:2])
            yield IndexEntry(topic, time, row, number, cell, width)

    def _payload(self, page: bytes, cell: int) -> Iterator[bytes]:
        """A cell's bytes: those on its own page, then those on each overflow page."""
        left, at = _varint(page, cell)
        _, at = _varint(page, at)
        count, most, least = left, self._usable - 35, (self._usable - 12) * 32 // 255 - 23
        if left > most:
            count = least + (left - least) % (self._usable - 4)
            count = count if count <= most else least
        link = page[at + count : at + count + 4]
        while at + count <= len(page) and left <= len(self.data) + len(self._log):
            yield page[at : at + count]
            left -= count
            if not left:
                return
            page = self._page(int.from_bytes(link, "big") if len(link) == 4 else 0)
            at, count, link = 4, min(left, self._usable - 4), page[:4]
        raise ValueError("the row is cut off")


def _page_size(data: FileBytes) -> int:
    size = int.from_bytes(data[16:18], "big")
    return size if size >= 512 else 65536


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """SQLite's integer of one to nine bytes, and where it ends."""
    value = 0
    for end in range(at, at + 8):
        value = value << 7 | data[end] & 127
        if data[end] < 128:
            return value, end + 1
    return (value << 8 | data[at + 8]) % 2**63, at + 9
