"""Bags as recorders leave them: split, compressed, cut short and unindexed."""

import hashlib
import re
import shutil
import sqlite3
import struct
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hstr_ros.errors import HstrError
from hstr_ros.recordings.bag.library import COMPRESSED_IMAGE, IMAGE
from hstr_ros.recordings.bag.reader import open_bag
from hstr_ros.recordings.bag.storage import MAX_BYTES, zstd
from hstr_ros.recordings.bag.writer import BagWriter, make_header
from hstr_ros.recordings.decode import decode

rosbag1 = pytest.importorskip("rosbags.rosbag1")
rosbag2 = pytest.importorskip("rosbags.rosbag2")

TOPIC = "/low/image_raw"
FRAMES = 40
PLAIN = ["db3", "mcap", "bag"]
KINDS = [*PLAIN, "db3 message", "db3 file", "mcap message", "mcap file", "mcap storage"]
KINDS += ["bag lz4", "bag bz2"]


@lru_cache(maxsize=None)
def picture(index):
    return np.random.default_rng(index).integers(1, 256, (40, 100, 3), np.uint8)


def open_writer(folder, kind):
    storage, _, compression = kind.partition(" ")
    if storage == "bag":
        folder.mkdir()
        writer = rosbag1.Writer(folder / f"{folder.name}.bag")
        writer.chunk_threshold = 50_000
        if compression:
            writer.set_compression(writer.CompressionFormat[compression.upper()])
        return writer
    plugin = rosbag2.StoragePlugin["MCAP" if storage == "mcap" else "SQLITE3"]
    writer = rosbag2.Writer(folder, version=8, storage_plugin=plugin)
    if compression:
        mode = rosbag2.CompressionMode[compression.upper()]
        writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
    return writer


def add_frame(bag, index):
    layout = {"height": 40, "width": 100, "encoding": "bgr8", "is_bigendian": 0, "step": 300}
    header, data = make_header(index * 10**9, "low"), picture(index).ravel()
    bag.write(TOPIC, (1 + index) * 10**9, IMAGE, header=header, data=data, **layout)


@lru_cache(maxsize=None)
def recorded(kind, indices=range(FRAMES)):
    """The suffix and the bytes of a storage file, as rosbags writes it."""
    with tempfile.TemporaryDirectory() as scratch:
        with open_writer(Path(scratch) / "a", kind) as writer:
            bag = BagWriter(writer, ros1=kind.startswith("bag"))
            for index in indices:
                add_frame(bag, index)
        (file,) = Path(scratch).glob("a/a.*")
        return file.name[1:], file.read_bytes()


def fingerprints(folder):
    return {file: hashlib.md5(file.read_bytes()).digest() for file in folder.iterdir()}


def read(folder):
    """The numbers of the frames that come out, and the losses. Each frame must be exact."""
    before, indices = fingerprints(folder), []
    with open_bag(folder) as bag:
        for record in bag.records([TOPIC]):
            message = bag.message(record)
            indices.append(message.header.stamp.sec)
            assert np.array_equal(decode(message), picture(indices[-1]))
        assert bag.counts[TOPIC] == len(indices)
    assert fingerprints(folder) == before
    return indices, bag.damage


def read_bytes(suffix, data):
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / f"a{suffix}").write_bytes(data)
        try:
            return read(Path(scratch))
        except HstrError as error:
            return [], str(error)


@pytest.mark.parametrize("kind", KINDS)
def test_a_split_bag_needs_no_metadata(tmp_path, kind):
    for number, indices in (2, range(3)), (10, range(3, 7)):
        suffix, data = recorded(kind, indices)
        (tmp_path / f"a_{number}{suffix}").write_bytes(data)
    assert read(tmp_path) == (list(range(7)), "")
    for junk in b"", b"rosbag2_bagfile_information:\n  version: [", bytes(99):
        (tmp_path / "metadata.yaml").write_bytes(junk)
        assert read(tmp_path) == (list(range(7)), "")


@pytest.mark.parametrize("kind", PLAIN)
def test_messages_come_in_order_of_time(kind):
    assert read_bytes(*recorded(kind, range(9, -1, -1))) == (list(range(10)), "")


def test_lost_files_are_named_and_the_others_read(tmp_path):
    listing = "rosbag2_bagfile_information: {relative_file_paths: [a_0.mcap, x/a_1.mcap]}"
    (tmp_path / "metadata.yaml").write_text(listing)
    for name, first in ("a_0", 0), ("a_2", 4), ("another", 8):
        (tmp_path / f"{name}.mcap").write_bytes(recorded("mcap", range(first, first + 2))[1])
    (tmp_path / "a_2.mcap.zstd").write_bytes(recorded("mcap file")[1][:999])
    (tmp_path / "a_3.mcap").touch()
    indices, damage = read(tmp_path)
    assert indices == [0, 1, 4, 5]
    assert re.fullmatch(r"a_1.mcap: it is missing.*; a_3.mcap: it is empty[^;]*", damage)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=25)
@given(share=st.floats(0, 1), zeros=st.sampled_from([0, 0, 70_000]))
@pytest.mark.slow
def test_a_cut_at_any_byte_leaves_every_whole_frame(kind, share, zeros):
    suffix, whole = recorded(kind)
    cut = min(int(share * len(whole)), len(whole) - 50)
    if zeros:  # a file system that had noted the file's size, but not written its last blocks
        cut -= cut % 4096
    indices, damage = read_bytes(suffix, whole[:cut] + bytes(zeros))
    assert indices == list(range(len(indices)))
    assert damage or len(indices) == FRAMES
    # Noise does not compress, so a frame's last bytes show where it ends.
    present = sum(picture(index).tobytes()[-12:] in whole[:cut] for index in range(FRAMES))
    # A row's first page follows its others, and a codec gives whole blocks only.
    slack = {"mcap": 0, "bag": 0, "db3": 2, "db3 message": 2, "mcap message": 0}.get(kind, 12)
    assert len(indices) >= present - slack
    if kind == "bag bz2":
        assert len(indices) >= FRAMES * cut / len(whole) - 6


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=15)
@given(changes=st.dictionaries(st.integers(0, 30_000), st.integers(0, 255), max_size=60))
def test_any_damage_is_read_around_or_refused(kind, changes):
    suffix, whole = recorded(kind, range(3))
    data = bytearray(whole)
    for at, value in changes.items():
        data[at % len(data)] = value
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / f"a{suffix}").write_bytes(data)
        try:
            with open_bag(scratch) as bag:
                assert len(list(bag.records(bag.types))) == sum(bag.counts.values())
        except HstrError as error:
            assert f"a{suffix[:4]}" in str(error)


@pytest.mark.parametrize("kind", ["bag lz4", "bag bz2", "mcap storage"])
def test_a_damaged_chunk_costs_only_its_own_frames(kind):
    suffix, whole = recorded(kind, range(200 if kind.startswith("mcap") else FRAMES))
    marks = {
        "bag lz4": b"\x04\x22\x4d\x18",
        "bag bz2": b"BZh9",
        "mcap storage": b"\x28\xb5\x2f\xfd",
    }
    at = whole.index(marks[kind], whole.index(marks[kind]) + 1)
    indices, damage = read_bytes(suffix, whole[:at] + b"junk" + whole[at + 4 :])
    total = len(read_bytes(suffix, whole)[0])
    assert indices[0] == 0 and indices[-1] == total - 1 and total / 2 < len(indices) < total
    assert damage == f"a{suffix}: a damaged chunk is left out"


@pytest.mark.parametrize("kind", ["bag", "bag lz4"])
def test_the_open_chunk_of_an_active_ros1_bag(kind):
    data = bytearray(recorded(kind, range(3))[1])
    index_at = data.index(b"index_pos=") + 10
    data[index_at : index_at + 8] = bytes(8)
    start = data.rindex(b"op=\5") - 8
    length_at = start + 4 + struct.unpack_from("<I", data, start)[0]
    end = length_at + 4 + struct.unpack_from("<I", data, length_at)[0]
    for at in length_at, data.index(b"size=", start) + 5:
        data[at : at + 4] = bytes(4)
    indices, damage = read_bytes(".bag.active", data[:end])
    assert indices == [0, 1, 2] and "not closed" in damage


@pytest.mark.parametrize("journal", ["wal", "delete", "memory"])
def test_a_database_whose_recorder_was_killed(tmp_path, journal):
    """So many rows that the tree has three levels, and half of them never committed."""
    (tmp_path / "live").mkdir()
    file = tmp_path / "live/a.db3"
    file.write_bytes(recorded("db3", range(1))[1])
    with closing(sqlite3.connect(file)) as database:
        database.executescript(f"PRAGMA journal_mode = {journal}; PRAGMA cache_size = 10")
        for row in range(1200):
            database.execute(
                "INSERT INTO messages SELECT NULL, topic_id, timestamp, data FROM messages LIMIT 1"
            )
            if row == 600:
                database.commit()
        shutil.copytree(tmp_path / "live", tmp_path / "left")
    indices, damage = read(tmp_path / "left")
    assert 1190 < len(indices) <= 1201 and "not closed" in damage


def zeros(declare):
    """A small zstd stream of five times the limit."""
    count, piece = 5 * MAX_BYTES // 10**7, zstd().compress(bytes(10**7))
    if not declare:
        return piece * count
    return b"\x28\xb5\x2f\xfd\xc0\x58" + struct.pack("<Q", 5 * MAX_BYTES) + piece


def mcap_with_chunk(data, size):
    chunk = struct.pack("<QQQII4sQ", 0, 0, size, 0, 4, b"zstd", len(data)) + data
    return b"\x89MCAP0\r\n" + struct.pack("<BQ", 6, len(chunk)) + chunk


def write_bombs(folder):
    """The path of each, and what its refusal says."""
    files = {
        "honest.mcap": (mcap_with_chunk(zeros(False), 5 * MAX_BYTES), "limit of 300 MB"),
        "lying.mcap": (mcap_with_chunk(zeros(False), 1000), "no whole message"),
        "file.db3.zstd": (zeros(True), "1000 times"),
        "length.bag": (b"#ROSBAG V2.0\n" + b"\xff" * 99, "no whole message"),
    }
    for name, (data, words) in files.items():
        (folder / name).write_bytes(data)
        yield folder / name, words
    for declare in True, False:
        path = folder / f"message_{declare}.db3"
        path.write_bytes(recorded("db3", range(1))[1])
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("UPDATE messages SET data = ?", [zeros(declare)])
        yield path, "limit of 300 MB"
    png = cv2.imencode(".png", np.zeros((8200, 8200), np.uint8))[1].ravel()
    with open_writer(folder / "png", "mcap") as writer:
        fields = {"header": make_header(1, "low"), "format": "png", "data": png}
        BagWriter(writer, ros1=False).write(TOPIC, 1, COMPRESSED_IMAGE, **fields)
    yield folder / "png", "66 megapixels"


CAPPED = """
import re, resource, sys
from hstr_ros.errors import HstrError
from hstr_ros.recordings.bag.reader import open_bag
from hstr_ros.recordings.recording import Recording
from hstr_ros.recordings.bag.library import typestore

typestore()
used = 1024 * int(re.search(r"VmSize:\\s*(\\d+)", open("/proc/self/status").read())[1])
resource.setrlimit(resource.RLIMIT_AS, (used + int(sys.argv[1]),) * 2)
for path in sys.argv[2:]:
    try:
        with open_bag(path) as bag:
            print(sum(1 for _ in Recording(bag).pictures()))
    except HstrError as error:
        print(error)
"""


def under_cap(spare_bytes, paths):
    command = [sys.executable, "-c", CAPPED, str(spare_bytes), *paths]
    return subprocess.check_output(command, text=True, cwd=paths[0].parent).splitlines()


@pytest.mark.slow
def test_what_would_expand_past_the_limits_is_refused_under_a_cap_on_memory(tmp_path):
    paths, words = zip(*write_bombs(tmp_path))
    refusals = under_cap(500 * 10**6, paths)
    assert len(refusals) == len(words)
    for refusal, expected in zip(refusals, words):
        assert expected in refusal


@pytest.mark.slow
def test_a_bag_may_be_larger_than_memory_and_hold_8k(tmp_path):
    with open_writer(tmp_path / "a", "mcap storage") as writer:
        bag, layout = BagWriter(writer, ros1=False), {"encoding": "mono8", "is_bigendian": 0}
        layout.update(width=7680, height=4320, step=7680, data=np.ones(7680 * 4320, np.uint8))
        for index in range(16):
            bag.write(TOPIC, index, IMAGE, header=make_header(index, "low"), **layout)
    assert under_cap(500 * 10**6, [tmp_path / "a"]) == ["16"]
