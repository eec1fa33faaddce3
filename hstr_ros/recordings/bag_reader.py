"""Read an MCAP, sqlite3 or ROS 1 bag, one message at a time."""

from __future__ import annotations

from collections import Counter
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Collection, Iterator, NamedTuple

from hstr_ros.errors import HstrError
from hstr_ros.recordings.rosbag_support import BagPath, typestore
from hstr_ros.recordings.video import natural_key

STORAGE_SUFFIXES = (".mcap", ".db3")
KINDS = "give a ROS 2 bag's folder, or an .mcap, .db3 or .bag file"


class Record(NamedTuple):
    topic: str
    time: int  # of recording, in nanoseconds
    type: str
    data: bytes


class Bag:
    """An open bag. ROS 1 messages come out in their ROS 2 form."""

    def __init__(self, path: Path, readers: list[Any]) -> None:
        self.path = path
        self._readers = readers
        self._ros1 = _is_ros1(path)
        self.types: dict[str, str] = {}
        self.counts: Counter[str] = Counter()
        for reader in readers:
            for connection in reader.connections:
                self.types[connection.topic] = connection.msgtype
                self.counts[connection.topic] += connection.msgcount
        self.damage = ""  # why reading a file stopped early

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        """The topics' messages in the order of recording, up to any damage in a file."""
        for reader in self._readers:
            connections = [each for each in reader.connections if each.topic in topics]
            if not connections:  # which rosbags would take to mean all
                continue
            try:
                for connection, time, data in reader.messages(connections):
                    yield Record(connection.topic, time, connection.msgtype, data)
            except Exception as error:  # each storage and codec has errors of its own
                self.damage = str(error) or type(error).__name__

    def message(self, record: Record) -> Any:
        store = typestore()
        try:
            data = store.ros1_to_cdr(record.data, record.type) if self._ros1 else record.data
            return store.deserialize_cdr(data, record.type)
        except Exception as error:  # rosbags lets struct's, NumPy's and its own errors through
            raise HstrError(f"the message is not a whole {record.type}") from error


@contextmanager
def open_bag(path: str | Path) -> Iterator[Bag]:
    typestore()  # says so if this Python cannot read bags
    from rosbags import rosbag1, rosbag2

    path = Path(path)
    reader = rosbag1.Reader if _is_ros1(path) else rosbag2.Reader
    with ExitStack() as stack:
        readers = []
        for part in _parts(path):
            try:
                readers.append(stack.enter_context(reader(BagPath(part.absolute()))))
            except Exception as error:
                raise HstrError(
                    f"cannot read {part} ({str(error).rstrip('.')}): if it was cut short, repair "
                    "it with `ros2 bag reindex`, `mcap recover` or `rosbag reindex`"
                ) from error
        yield Bag(path, readers)


def is_bag(path: Path) -> bool:
    try:
        return bool(_parts(path))
    except HstrError:
        return False


def _is_ros1(path: Path) -> bool:
    return path.suffix == ".bag" and path.is_file()


def _parts(path: Path) -> list[Path]:
    """What to open: the bag itself, or the files of a folder that has lost its metadata."""
    if not path.exists():
        raise HstrError(f"{path} does not exist: {KINDS}")
    if path.name == "metadata.yaml":
        return [path.parent]
    if path.is_dir():
        if (path / "metadata.yaml").exists():
            return [path]
        files = [file for file in path.iterdir() if file.suffix in STORAGE_SUFFIXES]
        if files:
            return sorted(files, key=natural_key)
    elif path.suffix in (*STORAGE_SUFFIXES, ".bag"):
        return [path]
    raise HstrError(f"{path} is not a bag: {KINDS}")
