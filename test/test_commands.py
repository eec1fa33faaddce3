import re
import signal
import subprocess
import sys
import time

import cv2
import pytest

from hstr_ros.cli import COMMANDS, main
from hstr_ros.recordings.flight import Flight
from hstr_ros.recordings.video import Video


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_help_imports_nothing_heavy():
    script = "import sys, hstr_ros.cli as c; c.make_parser().format_help(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "cv2", "torch", "openvino", "rosbags", "tqdm"} & set(modules)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"hstr {command}" in capsys.readouterr().out


@pytest.mark.parametrize(
    "line",
    [
        "demo missing.mp4",
        "demo --zoom 0",
        "demo --size 90000x90000",
        "demo --out " + "long" * 100,
        "simulate missing.mp4 --out bag",
        "simulate --out bag.mp4",
        "fuse missing --out bag",
        "fuse missing --out video.avi",
    ],
)
def test_an_error_is_one_line_and_leaves_nothing(line, tmp_path, capsys):
    assert main(line.split()) == 1
    assert re.fullmatch(rf"hstr {line.split()[0]}: .+\n", capsys.readouterr().err)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_demo_beats_bicubic_and_runs_twice(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "rosbags", None)  # as on Python 3.8
    for name in ("hstr_demo", "hstr_demo_2"):
        assert main(["demo", "--frames", "8", "--size", "384x256"]) == 0
        printed = capsys.readouterr().out
        plain, fused = map(float, re.findall(r"([\d.]+) dB", printed))
        assert fused > plain + 1
        assert f"{name}/comparison.mp4" in printed
        assert Video(tmp_path / name / "comparison.mp4").count == 8
        assert cv2.imread(f"{name}/comparison.png").shape[1] > 2 * 384


@pytest.mark.slow
def test_the_demo_takes_frames_of_an_odd_size(tmp_path):
    flight = Flight((333, 251))
    for index in range(3):
        cv2.imwrite(f"{index}.png", flight.frame(index / 30))
    assert main(["demo", ".", "--scale", "3", "--out", "out"]) == 0
    assert Video(tmp_path / "out/comparison.mp4").count == 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_an_interrupted_command_leaves_nothing(number, tmp_path):
    pytest.importorskip("rosbags")
    arguments = ["simulate", "--frames", "100000", "--size", "64x48", "--out", "bag"]
    with subprocess.Popen(
        [sys.executable, "-m", "hstr_ros.cli", *arguments],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs lack it
    ) as process:
        while not list(tmp_path.glob(".hstr-*/bag/*")) and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(number)
        process.send_signal(number)  # as from a terminal and `ros2 run` both
        errors = process.communicate(timeout=60)[1]
    # Python itself dies of a SIGINT that struck inside generated code, once all is cleaned up.
    assert process.returncode in (128 + number, -signal.SIGINT) and "Traceback" not in errors
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_inside_a_library_still_ends_in_one_line(number, monkeypatch, capsys):
    def run(_):
        try:
            signal.raise_signal(number)
        except BaseException:
            signal.raise_signal(number)  # the second must not break off the cleaning up
            raise ImportError("initialization failed") from None

    monkeypatch.setattr("hstr_ros.cli.fuse.run", run)
    before = signal.signal(number, signal.SIG_DFL)
    try:
        assert main(["fuse", "bag", "--out", "out"]) == 128 + number
    finally:
        signal.signal(number, before)
    assert capsys.readouterr().err == "hstr fuse: interrupted\n"
