"""Time the commands from start to end, with their peak memory. Linux only.

    python benchmarks/commands.py [NAME...] [--seconds 10] [--size 1920x1080] [--scale 3]

The input is a generated flight at 30 Hz with references at 5 Hz, as two videos. The
sharp video starts a second before the low one. For "photographs" it is one pair, at --size.
"""

from __future__ import annotations

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2

from hstr_ros.cli import options
from hstr_ros.evaluation.bench import RATE
from hstr_ros.evaluation.bench_report import markdown
from hstr_ros.recordings.ffmpeg.files import VideoWriter
from hstr_ros.recordings.flight import Flight
from hstr_ros.recordings.rig import SimulatedRig

EVERY = 6
COMMANDS = {
    "fuse-0": "fuse fast.mp4 sharp.mp4 --effort 0 --out {out}.mp4",
    "fuse-1": "fuse fast.mp4 sharp.mp4 --out {out}.mp4",
    "evaluate-0": "evaluate fast.mp4 sharp.mp4 --effort 0 --out {out}",
    "evaluate-1": "evaluate fast.mp4 sharp.mp4 --out {out}",
    "check": "check fast.mp4 sharp.mp4",
    "adapt": "adapt fast.mp4 sharp.mp4 --steps 20 --out {out}",
    "simulate": "simulate --size {size} --scale {scale} --every 6 --frames {frames} --out {out}",
    "demo": "demo --size {size} --scale {scale} --frames {frames} --out {out}",
    "export": "export --size {size} --scale {scale} --out {out}",
    "photographs": "fuse wide.png narrow.png --model geometry --scale {scale} --out {out}.png",
}
COLUMNS = {
    "command": ("command", "`hstr {}`"),
    "seconds": ("seconds", "{:.1f}"),
    "megabytes": ("peak MB", "{:.0f}"),
    "status": ("exit status", "{}"),
}


def record(folder: Path, args: argparse.Namespace, frames: int) -> None:
    rig = SimulatedRig(scale=args.scale, every=EVERY, zoom=1)
    shots = itertools.islice(rig.shots(Flight(args.size), RATE), frames + round(RATE))
    fast = VideoWriter(folder / "fast.mp4", RATE)
    with fast, VideoWriter(folder / "sharp.mp4", RATE / EVERY) as sharp:
        for shot in shots:
            if shot.stamp >= 1:
                fast.write(shot.low)
            if shot.reference is not None:
                sharp.write(shot.reference)
    height, width = shot.truth.shape[:2]
    cv2.imwrite(str(folder / "wide.png"), shot.low)
    middle = shot.truth[height // 4 : -height // 4, width // 4 : -width // 4]
    cv2.imwrite(str(folder / "narrow.png"), cv2.resize(middle, (width, height)))


def run(words: str, folder: Path) -> dict[str, float]:
    start, command = time.perf_counter(), [sys.executable, "-m", "hstr_ros.cli", *words.split()]
    process = subprocess.Popen(command, cwd=folder, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    return {
        "seconds": time.perf_counter() - start,
        "megabytes": usage.ru_maxrss * 1024 / 1e6,
        "status": status >> 8,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", default=list(COMMANDS), help=f"of {', '.join(COMMANDS)} (default: all)")
    add("--seconds", type=float, default=10, help="of the recording")
    add("--size", type=options.size, default=(1920, 1080), help="of the output and the reference")
    add("--scale", type=int, default=3)
    add("--inputs", type=Path, help="a folder that keeps the videos for the next run")
    args = parser.parse_args()
    frames, rows = round(args.seconds * RATE), []
    settings = {"size": "{}x{}".format(*args.size), "scale": args.scale, "frames": frames}
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.inputs or Path(scratch)
        if not (folder / "narrow.png").exists():
            folder.mkdir(parents=True, exist_ok=True)
            record(folder, args, frames)
        for name in args.names:
            figures = run(COMMANDS[name].format(out=Path(scratch, name), **settings), folder)
            rows.append({"command": COMMANDS[name].format(out="out", **settings), **figures})
    print(markdown(rows, COLUMNS))


if __name__ == "__main__":
    main()
