"""Time the commands from start to end, at a small and a large size.

    python benchmarks/commands.py [--frames N] [WxH ...]

The last rows set `hstr fuse`'s time for a frame against the Fuser's own, on the same pictures.
"""

from __future__ import annotations

import argparse
import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Iterator
from unittest.mock import patch

import numpy as np

from hstr_ros import Fuser, cli
from hstr_ros.cli import options
from hstr_ros.fusion import pipeline as playback
from hstr_ros.recordings.bag.reader import open_bag
from hstr_ros.recordings.recording import Recording

SIZES = (672, 380), (1920, 1080)
WARM_UP = 12  # frames
COMMANDS = {
    "simulate": "simulate --out bag --size {size} --frames {frames}",
    "fuse, to a bag": "fuse bag --out fused",
    "fuse, to a video": "fuse bag --out fused.mp4",
    "evaluate": "evaluate bag --out report",
    "check": "check bag",
    "demo": "demo --out demo --size {size} --frames {frames}",
    "export": "export --out export --size {size}",
    "adapt, 20 steps": "adapt bag --out adapted --steps 20",
    "train, 20 steps": "train --data . --out run --steps 20",
}


def seconds(words: str, folder: str) -> float:
    start = time.perf_counter()
    command = [Path(sys.executable).with_name("hstr"), *words.split()]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode and not words.startswith("check"):  # which fails a size that is too slow
        sys.exit(done.stderr)
    return time.perf_counter() - start


def frame_times(bag: Path, max_delay: float) -> tuple[float, float]:
    """Milliseconds a frame after the warm-up: of the command, and of the Fuser alone."""
    fuse_pictures, ends = playback.fuse_pictures, []

    def timed(*arguments: Any) -> Iterator[Any]:
        ends.clear()
        for result in fuse_pictures(*arguments):
            yield result
            ends.append(time.perf_counter())

    def mean() -> float:
        return 1000 * float(np.diff(ends[WARM_UP:]).mean())

    out = bag.with_name(f"delay{max_delay}.out")
    quiet = patch.multiple(sys, stdout=io.StringIO(), stderr=io.StringIO())
    with patch.object(playback, "fuse_pictures", timed), quiet:
        cli.main(["fuse", str(bag), "--out", str(out), "--max-delay", str(max_delay)])
    command = mean()
    with open_bag(bag) as opened:
        pictures = list(Recording(opened, None, []).pictures())
    for _ in timed(pictures, Fuser(), max_delay):
        pass
    return command, mean()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("sizes", nargs="*", type=options.size, default=SIZES)
    parser.add_argument("--frames", type=options.at_least(2 * WARM_UP, int), default=90)
    args = parser.parse_args()
    sizes, rows = ["{}x{}".format(*size) for size in args.sizes], {}
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            for name, words in COMMANDS.items():
                took = seconds(words.format(size=size, frames=args.frames), folder)
                rows.setdefault(name, []).append(f"{took:.1f} s")
            for name, delay in ("live", 0), ("looking ahead", 2):
                command, alone = frame_times(Path(folder, "bag"), delay)
                text = f"{command:.1f} against {alone:.1f} ms: {command / alone - 1:+.0%}"
                rows.setdefault(f"a frame of fuse, {name}", []).append(text)
    print(f"| command | {' | '.join(sizes)} |\n" + "|---" * (1 + len(sizes)) + "|")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
