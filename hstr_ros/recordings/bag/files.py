"""Which files make up a bag, and opening each as what its first bytes say it is."""

from __future__ import annotations

import re
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import yaml

from hstr_ros.errors import HstrError
from hstr_ros.recordings.bag import mcap as bag_mcap
from hstr_ros.recordings.bag import ros1 as bag_ros1
from hstr_ros.recordings.bag import sqlite as bag_sqlite
from hstr_ros.recordings.bag.storage import MAX_BYTES, FileBytes, Storage, expand_pieces, zstd
from hstr_ros.recordings.video import natural_key

ROS2_SUFFIXES = (".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
ROS1_SUFFIXES = (".bag", ".bag.active")
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
MAX_RATIO = 1000  # by which a compressed file may grow, beyond MAX_BYTES
KINDS = "give a ROS 2 bag's folder, or an .mcap, .db3 or .bag file"


def find_files(path: Path) -> tuple[list[Path], list[str]]:
    """A bag's files in order, and the names of those that its metadata lists in vain."""
    if not path.exists():
        raise HstrError(f"{path} does not exist: {KINDS}")
    if path.is_file() and path.name.endswith(ROS2_SUFFIXES + ROS1_SUFFIXES):
        return [path], []
    folder = path.parent if path.name == "metadata.yaml" else path
    names = {file.name for file in folder.iterdir() if file.is_file()} if folder.is_dir() else set()
    names = {name for name in names if not name.startswith(".")}
    found = {name for name in names if name.endswith(ROS2_SUFFIXES)}
    found = found or {name for name in names if name.endswith(ROS1_SUFFIXES)}
    if not found:
        raise HstrError(f"{path} is not a bag: {KINDS}")
    # A recorder removes a file only when it has compressed all of it.
    found -= {f"{name}.zstd" for name in found}
    listed = _listed(folder)
    # Metadata that was written before the end lacks the later files of the same series.
    series = {_series(name) for name in listed}
    ours = {name for name in found if _series(name) in series}
    missing = [name for name in listed if _plain(name) not in map(_plain, ours)] if ours else []
    return sorted((folder / name for name in ours or found), key=natural_key), missing


def open_storage(path: Path, stack: ExitStack, cache: dict[Any, bytes]) -> Storage:
    data = FileBytes(stack.enter_context(path.open("rb")))
    if data[0:4] == ZSTD_MAGIC:
        path = _expand_file(path, data, stack)
        data = FileBytes(stack.enter_context(path.open("rb")))
    start = data[0:16]
    if start.startswith(bag_mcap.MAGIC):
        return bag_mcap.Mcap(path, data, cache)
    if start.startswith(bag_ros1.MAGIC):
        return bag_ros1.Ros1(path, data, cache)
    if start == bag_sqlite.MAGIC:
        return bag_sqlite.open_sqlite(path, data)
    raise HstrError("it is empty, or not MCAP, sqlite3 or a ROS 1 bag")


def _expand_file(path: Path, data: FileBytes, stack: ExitStack) -> Path:
    limit = MAX_BYTES + MAX_RATIO * len(data)
    refusal = HstrError(f"it would grow over {MAX_RATIO} times: if it is sound, use `unzstd` first")
    if declared_size(data[0:32]) > limit:
        raise refusal
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hstr-"))) / path.stem
    try:
        with path.open("rb") as source, copy.open("wb") as target:
            for piece in expand_pieces(source, "zstd"):
                if target.tell() + len(piece) > limit:
                    copy.unlink()
                    raise refusal
                target.write(piece)
    except OSError as error:
        raise OSError(
            f"cannot expand {path} ({error.strerror}): set TMPDIR to a folder with room for it"
        ) from None
    return copy


def declared_size(data: bytes) -> int:
    """What a zstd frame says it expands to, or 0."""
    try:
        return zstd().get_frame_info(data).decompressed_size or 0
    except zstd().ZstdError:
        return 0


def _listed(folder: Path) -> list[str]:
    try:
        metadata = yaml.safe_load((folder / "metadata.yaml").read_bytes())
        paths = metadata["rosbag2_bagfile_information"]["relative_file_paths"]
        return [Path(each).name for each in paths]
    except (OSError, yaml.YAMLError, LookupError, TypeError, ValueError):
        return []  # the files themselves say all that is needed


def _plain(name: str) -> str:
    return re.sub(r"\.zstd$", "", name)


def _series(name: str) -> str:
    return re.sub(r"\d*\.\w+$", "", _plain(name))
