"""Read an MCAP, sqlite3 or ROS 1 bag, whole or not, one message at a time."""

from __future__ import annotations

import math
import sqlite3
from abc import ABC, abstractmethod
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, Collection, Iterator, NamedTuple, Tuple

from hstr_ros.errors import HstrError
from hstr_ros.recordings.bag.files import ZSTD_MAGIC, declared_size, find_files, open_storage
from hstr_ros.recordings.bag.library import typestore
from hstr_ros.recordings.bag.storage import MAX_BYTES, TOO_LARGE, IndexEntry, Storage, expand

MAX_TIME = 2**63 - 1  # SQLite's
Span = Tuple[int, int]  # nanoseconds of recording time: the first, and the one after the last
ALL_TIME = 0, MAX_TIME


class BagRecord(NamedTuple):
    topic: str
    time: int  # of recording, in nanoseconds
    type: str
    data: Any  # for `Bag.message`
    ros1: bool = False


class Bag(ABC):
    """The messages of a recording. `counts` and `records` cover only the chosen `span`."""

    path: Path
    types: dict[str, str]
    counts: Counter[str]
    span: Span

    @abstractmethod
    def records(self, topics: Collection[str], span: Span | None = None) -> Iterator[BagRecord]:
        """The topics' messages in the order of recording."""

    @abstractmethod
    def message(self, record: BagRecord) -> Any: ...

    @property
    @abstractmethod
    def losses(self) -> list[str]:
        """What could not be read, each with its file's name."""

    @property
    def damage(self) -> str:
        return "; ".join(self.losses)

    def warnings(self) -> list[str]:
        return [f"the bag is damaged: {loss}" for loss in self.losses]

    def name_of(self, topic: str) -> str:
        """What the user calls it."""
        return topic


class RosBag(Bag):
    """ROS 1 messages come out in their ROS 2 form. `start` and `end` are seconds into the bag."""

    def __init__(self, path: Path, stack: ExitStack, start: float, end: float) -> None:
        self.path, self.types, self.counts, self.span = path, {}, Counter(), ALL_TIME
        self._storages: list[Storage] = []
        # With no name it lives in a temporary file, so a long bag's index takes no memory.
        self._index = stack.enter_context(closing(sqlite3.connect("", check_same_thread=False)))
        self._index.execute(
            "CREATE TABLE entries (file, channel, time, sequence, block, start, size, "
            "PRIMARY KEY (file, time, sequence)) WITHOUT ROWID"
        )
        files, missing = find_files(path)
        self._lost_files = [f"{name}: it is missing, with all its messages" for name in missing]
        cache: dict[Any, bytes] = {}
        for file in files:
            try:
                self._add(stack.enter_context(closing(open_storage(file, stack, cache))))
            except HstrError as error:
                self._lost_files.append(f"{file.name}: {error}")
        if self.losses and not sum(self.counts.values()):
            raise HstrError(f"{path} holds no whole message ({self.damage}): give another bag")
        if start or end < math.inf:
            self._choose_span(start, end)

    @property
    def losses(self) -> list[str]:
        return self._lost_files + [
            f"{storage.path.name}: {what}" + f" ({count} times)" * (count > 1)
            for storage in self._storages
            for what, count in storage.losses.items()
        ]

    def records(self, topics: Collection[str], span: Span | None = None) -> Iterator[BagRecord]:
        for number, storage in enumerate(self._storages):
            wanted = [key for key, channel in storage.channels.items() if channel.topic in topics]
            for row in self._index.execute(
                "SELECT channel, time, sequence, block, start, size FROM entries WHERE file = ? "
                f"AND channel IN ({','.join('?' * len(wanted))}) AND time >= ? AND time < ? "
                "ORDER BY time, sequence",
                [number, *wanted, *(span or self.span)],
            ):
                entry = IndexEntry(*row)
                topic, kind, ros1 = storage.channels[entry.channel]
                try:
                    data = storage.read(entry)
                except HstrError:
                    data = b""  # to be counted as a bad message
                yield BagRecord(topic, entry.time, _ros2_name(kind), data, ros1)

    def message(self, record: BagRecord) -> Any:
        store, data = typestore(), record.data
        if not record.ros1 and data.startswith(ZSTD_MAGIC):
            if declared_size(data) > MAX_BYTES:
                raise HstrError(f"the compressed message {TOO_LARGE}")
            data = expand(data, "zstd", MAX_BYTES + 1)
            if len(data) > MAX_BYTES:
                raise HstrError(f"the compressed message {TOO_LARGE}")
        try:
            data = store.ros1_to_cdr(data, record.type) if record.ros1 else data
            return store.deserialize_cdr(data, record.type)
        except Exception as error:  # rosbags lets struct's, NumPy's and its own errors through
            raise HstrError(f"the message is not a whole {record.type}") from error

    def _choose_span(self, start: float, end: float) -> None:
        first, last = self._index.execute("SELECT min(time), max(time) FROM entries").fetchone()
        first, length = first or 0, ((last or 0) - (first or 0)) / 1e9
        if start > length:
            raise HstrError(f"{self.path} ends after {length:.1f} s: give an earlier --start")
        # A microsecond of slack, since a frame's time is rounded.
        self.span = first + round(start * 1e9) - 1000, first + round(min(end, 1e9) * 1e9) - 1000
        query = "SELECT file, channel, count(*) FROM entries WHERE time >= ? AND time < ?"
        self.counts.clear()
        for file, key, count in self._index.execute(f"{query} GROUP BY file, channel", self.span):
            if channel := self._storages[file].channels.get(key):
                self.counts[channel.topic] += count

    def _add(self, storage: Storage) -> None:
        number = len(self._storages)
        self._storages.append(storage)
        self._index.executemany(
            "INSERT OR IGNORE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)", _rows(storage, number)
        )
        for channel in storage.channels.values():
            self.types[channel.topic] = _ros2_name(channel.type)
        query = "SELECT channel, count(*) FROM entries WHERE file = ? GROUP BY channel"
        for key, count in self._index.execute(query, [number]):
            if key in storage.channels:
                self.counts[storage.channels[key].topic] += count
            else:
                storage.losses["a message whose topic is not recorded is left out"] += count


@contextmanager
def open_bag(path: str | Path, start: float = 0, end: float = math.inf) -> Iterator[Bag]:
    typestore()  # says so if this Python cannot read bags
    with ExitStack() as stack:
        yield RosBag(Path(path), stack, start, end)


def is_bag(path: Path) -> bool:
    try:
        return bool(find_files(path))
    except HstrError:
        return False


def _rows(storage: Storage, number: int) -> Iterator[tuple[int, ...]]:
    for entry in storage.scan():
        if entry.size > MAX_BYTES:
            storage.lose(f"a message is left out, since it {TOO_LARGE}")
        else:
            yield (number, *entry._replace(time=min(max(entry.time, 0), MAX_TIME - 1)))


def _ros2_name(kind: str) -> str:
    return kind.replace("/", "/msg/") if kind.count("/") == 1 else kind
