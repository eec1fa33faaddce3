"""Read an MCAP, sqlite3 or ROS 1 bag, whole or not, one message at a time."""

from __future__ import annotations

import sqlite3
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, Collection, Iterator, NamedTuple

from hstr_ros.errors import HstrError
from hstr_ros.recordings.bag.files import ZSTD_MAGIC, declared_size, find_files, open_storage
from hstr_ros.recordings.bag.library import typestore
from hstr_ros.recordings.bag.storage import MAX_BYTES, TOO_LARGE, Entry, Storage, expand

MAX_TIME = 2**63 - 1  # SQLite's


class Record(NamedTuple):
    topic: str
    time: int  # of recording, in nanoseconds
    type: str
    data: bytes
    ros1: bool = False


class Bag:
    """An open bag. ROS 1 messages come out in their ROS 2 form."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        self.path = path
        self.types: dict[str, str] = {}
        self.counts: Counter[str] = Counter()
        self._storages: list[Storage] = []
        # With no name it lives in a temporary file, so a long bag's index takes no memory.
        self._index = stack.enter_context(closing(sqlite3.connect("", check_same_thread=False)))
        self._index.execute(
            "CREATE TABLE entries (file, channel, time, place, block, start, size, "
            "PRIMARY KEY (file, time, place)) WITHOUT ROWID"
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

    @property
    def losses(self) -> list[str]:
        """What could not be read, each with its file's name."""
        return self._lost_files + [
            f"{storage.path.name}: {what}" + f" ({count} times)" * (count > 1)
            for storage in self._storages
            for what, count in storage.losses.items()
        ]

    @property
    def damage(self) -> str:
        return "; ".join(self.losses)

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        """The topics' messages in the order of recording."""
        for number, storage in enumerate(self._storages):
            wanted = [key for key, channel in storage.channels.items() if channel.topic in topics]
            for row in self._index.execute(
                "SELECT channel, time, place, block, start, size FROM entries WHERE file = ? "
                f"AND channel IN ({','.join('?' * len(wanted))}) ORDER BY time, place",
                [number, *wanted],
            ):
                entry = Entry(*row)
                topic, kind, ros1 = storage.channels[entry.channel]
                try:
                    data = storage.read(entry)
                except HstrError:
                    data = b""  # to be counted as a bad message
                yield Record(topic, entry.time, _ros2_name(kind), data, ros1)

    def message(self, record: Record) -> Any:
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
def open_bag(path: str | Path) -> Iterator[Bag]:
    typestore()  # says so if this Python cannot read bags
    with ExitStack() as stack:
        yield Bag(Path(path), stack)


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
            yield (number, *entry._replace(time=min(entry.time, MAX_TIME)))


def _ros2_name(kind: str) -> str:
    return kind.replace("/", "/msg/") if kind.count("/") == 1 else kind
