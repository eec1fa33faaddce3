"""`hstr check` on bags."""

import itertools
import re
import time
from functools import lru_cache
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from gpu_support import stand_in_gpu
from hypothesis import given
from hypothesis import strategies as st

from hstr_ros import Fuser
from hstr_ros.cli import main
from hstr_ros.core.camera_info import pinhole_info
from hstr_ros.evaluation.preflight import speed, streams
from hstr_ros.evaluation.preflight.observation import Observation
from hstr_ros.recordings.bag.library import IMAGE
from hstr_ros.recordings.bag.writer import bag_writer, make_header
from hstr_ros.recordings.flight import Flight
from hstr_ros.recordings.rig import SimulatedRig

pytest.importorskip("rosbags")
pytestmark = pytest.mark.slow

SIZE = 384, 256
RIG = SimulatedRig(every=1)


@lru_cache(maxsize=None)
def shots():
    return list(RIG.shots(itertools.islice(Flight(SIZE), 14), 30))


def record(path, period=1.0, change=lambda frame: None):
    """`change` may alter any frame, or set its image to None to lose it."""
    with bag_writer(path) as bag:
        for index, shot in enumerate(shots()):
            for camera in ("reference", "low")[index % 2 :]:
                arrival = 1000 + index * period
                frame = SimpleNamespace(camera=camera, index=index, stamp=arrival, raw=None)
                frame.image, frame.info = getattr(shot, camera), RIG.camera_infos(SIZE)[camera]
                change(frame)
                header = make_header(round(frame.stamp * 1e9), camera)
                where = f"/{camera}/image_raw", round(arrival * 1e9)
                if frame.raw:
                    layout = {"height": 1, "width": 1, "is_bigendian": 0, "step": 4}
                    data = np.zeros(4, np.uint8)
                    bag.write(*where, IMAGE, header=header, encoding=frame.raw, data=data, **layout)
                elif frame.image is not None:
                    bag.write_camera(*where, header, frame.image, frame.info)
    return path


@pytest.fixture
def untimed(monkeypatch):
    """So that this computer's speed decides nothing."""
    monkeypatch.setattr(speed, "time", SimpleNamespace(perf_counter=lambda: 0))


@pytest.fixture
def check(capsys):
    def run(*arguments):
        """The exit status, each failure's text and fix by its check, and all that was printed."""
        status = main(["check", *map(str, arguments)])
        printed = capsys.readouterr().out
        failures = re.findall(r"FAIL  (.{16})(.*\n +Fix: .+)", printed)
        assert len(failures) == printed.count("FAIL"), printed
        return status, {name.strip(): text for name, text in failures}, printed

    return run


def test_a_good_bag_passes_every_check(tmp_path, check, untimed):
    status, _, printed = check(record(tmp_path / "bag"), "--strict")
    assert status == 0, printed
    assert {line[6:22].strip() for line in printed.splitlines() if line.startswith("ok")} == {
        *("topics", "encoding", "rate", "lost frames", "stamps", "calibration", "backend"),
        *("clock offset", "overlap", "fusion", "time per frame"),
    }
    share, density = re.search(r"sees (\d+)% .* is ([\d.]+) times", printed).groups()
    assert int(share) == pytest.approx(100 / RIG.zoom**2, abs=3) and float(density) == 4


def setting(camera, field, value, when=lambda index: True):
    def change(frame):
        if frame.camera == camera and when(frame.index):
            setattr(frame, field, value(frame) if callable(value) else value)

    return change


FAULTS = {
    "no reference": (setting("reference", "image", None), "topics", "--reference"),
    "unknown encoding": (setting("reference", "raw", "32FC1"), "encoding", "32FC1.*set the camera"),
    "losses": (setting("low", "image", None, lambda i: i in (3, 8)), "lost frames", "2 of 14"),
    "a stop": (setting("low", "image", None, lambda i: i > 6), "lost frames", "silent for 6.0 s"),
    "zero stamps": (setting("low", "stamp", 0), "stamps", "zero"),
    "repeats": (setting("low", "stamp", lambda f: f.stamp // 2 * 2), "stamps", "repeated"),
    "a loop": (setting("low", "stamp", lambda f: 1000 + f.index % 7), "stamps", "out of order"),
    "a leap": (
        setting("low", "stamp", lambda f: f.stamp + 99, lambda i: i > 11),
        "stamps",
        "ahead",
    ),
    "an hour off": (
        setting("reference", "stamp", lambda f: f.stamp + 3600),
        "clock offset",
        "3600",
    ),
    "a little off": (
        setting("reference", "stamp", lambda f: f.stamp + 0.4),
        "clock offset",
        "adapt",
    ),
    "other info": (setting("low", "info", pinhole_info((64, 48), 50)), "calibration", "at 96x64"),
    "lens cap": (setting("reference", "image", lambda f: 0 * f.image), "overlap", "lens"),
    "mirror": (setting("reference", "image", lambda f: cv2.flip(f.image, 1)), "overlap", "mirror"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_fails_its_check_and_names_the_fix(tmp_path, check, untimed, fault):
    change, name, words = FAULTS[fault]
    status, failures, printed = check(record(tmp_path / "bag", change=change))
    assert status == 1 and re.search(words, failures.get(name, ""), re.S), printed
    if name in ("calibration", "clock offset"):
        assert list(failures) == [name]


def test_a_warning_fails_only_a_strict_check(tmp_path, check, untimed):
    blank = {**pinhole_info((96, 64), 1), "k": [0.0] * 9}
    bag = record(tmp_path / "a.mcap", change=setting("low", "info", blank))
    bag.write_bytes(bag.read_bytes()[:-99])
    status, _, printed = check(bag)
    assert status == 0 and re.search(r"WARN  bag .*not closed.*WARN  calibration", printed, re.S)
    assert check(bag, "--strict")[0] == 1


def test_options_that_the_rig_cannot_meet(tmp_path, check, untimed):
    bag = record(tmp_path / "bag")
    _, failures, _ = check(bag, "--backend", "abacus", "--min-rate", "30")
    assert "use auto" in failures["backend"] and "30 Hz" in failures["rate"]
    swapped = check(bag, "--low", "/reference/image_raw", "--reference", "/low/image_raw")
    assert swapped[0] == 1 and "swap the two topics" in swapped[2]
    assert "among: /low/image_raw" in check(bag, "--low", "/absent")[1]["topics"]


def test_a_slow_reference_fails_only_if_max_age_is_shorter(tmp_path, check, untimed):
    bag = record(tmp_path / "bag", change=setting("reference", "image", None, lambda i: i % 4))
    assert re.search(r"WARN  rate .*\n.*1 Hz or more", check(bag)[2])
    assert "switches fusion off" in check(bag, "--max-age", "2")[1]["rate"]


@pytest.mark.parametrize(
    "period, options, line",
    [
        (1, [], r"ok .* 384x256 at effort 1.00: a frame takes 393.2 ms"),
        (0.25, [], r"ok .* 384x256 at effort 0.26: a frame takes 175.0 ms"),
        (0.05, [], r"WARN .* reduced to 192x128, with the whole view at effort 0.14.*\n.*larger"),
        (0.005, [], r"FAIL .* reduced to 120x80, .* effort 0.00.*\n.*faster"),
        (0.25, ["--effort", 1], r"FAIL .* 384x256 at effort 1.00.*\n.*set effort to auto"),
        (0.05, ["--scale", 4], r"FAIL .* 384x256 at effort 0.00.*\n.*set scale to auto"),
        (1, ["--max-output", "96x64"], r"FAIL  fusion .* max_output 96x64 switches fusion off"),
    ],
)
def test_the_advice_is_the_size_and_effort_that_fit(
    tmp_path, check, monkeypatch, period, options, line
):
    """On a computer that takes 1 to 4 microseconds an output pixel, whatever this one does."""
    clock, fuse = [0.0], Fuser.fuse

    def slow(fuser, *arguments):
        frame = fuse(fuser, *arguments)
        clock[0] += frame.image.size / 3e6 * (1 + 3 * fuser.effort)
        return frame

    monkeypatch.setattr(Fuser, "fuse", slow)
    monkeypatch.setattr(speed, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    monkeypatch.setattr(speed, "BUDGET", 6)
    monkeypatch.setattr(time, "thread_time", lambda: 0)
    status, _, printed = check(record(tmp_path / "bag", period), *options)
    assert re.search(line, printed) and status == line.startswith("FAIL"), printed


def test_a_missing_engine_names_the_command_that_builds_it(tmp_path, check, untimed, monkeypatch):
    with stand_in_gpu(tmp_path, in_process=True):
        status, failures, _ = check(record(tmp_path / "bag"), "--backend", "tensorrt")
    assert status == 1
    assert "hstr export --engine --model lite --scale 4 --size 384x256" in failures["backend"]


def test_the_pictures_show_an_offset_that_the_arrivals_hide(tmp_path, check, untimed):
    path = tmp_path / "bag"
    rig = ["--clock-offset", "0.2", "--late", "0.2", "--size", "384x256", "--frames", "75"]
    assert main(["simulate", *rig, "--out", str(path)]) == 0
    offset = re.search(r"([-+.\d]+) s .* by the pictures", check(path)[1]["clock offset"])[1]
    assert float(offset) == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize("in_transport", [False, True])
def test_the_middleware_is_blamed_only_for_frames_that_were_sent(in_transport):
    seen = Observation()
    seen.name("/low", [])
    times = [n / 30 for n in range(60) if n % 5 != 2]
    seen.low.arrivals.extend(times)
    seen.low.stamps.extend(times)
    seen.low.info_stamps.extend([n / 30 for n in range(60)] if in_transport else times)
    (finding,) = streams.lost_frames(seen.low, seen)
    assert finding.level == "FAIL" and (finding.fix == seen.loss_remedy) == in_transport


@given(
    period=st.floats(0.005, 0.2),
    jitter=st.floats(0, 0.1),
    lost=st.sets(st.integers(1, 48), max_size=20),
)
def test_lost_frames_are_counted_through_jitter(period, jitter, lost):
    seen = Observation()
    seen.name("/low", [])
    numbers = np.array([n for n in range(100) if n % 2 == 0 or n // 2 not in lost])
    seen.low.arrivals.extend(period * numbers)
    seen.low.stamps.extend(period * (numbers + jitter * np.sin(numbers**2)))
    (finding,) = streams.lost_frames(seen.low, seen)
    counted = int(re.search(r"lost (\d+)", finding.text)[1])
    assert counted == pytest.approx(len(lost), abs=bool(lost and jitter))
    assert (finding.level == "FAIL") == (counted > 5)
