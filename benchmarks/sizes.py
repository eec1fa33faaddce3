"""Time and memory of the Fuser at several sizes, each in a new process. Linux only.

    python benchmarks/sizes.py [--model M] [WxH ...]

Memory is the peak beyond what the process held once it had its frames.
"""

from __future__ import annotations

import argparse
import re
from multiprocessing import get_context
from pathlib import Path

from hstr_ros import Fuser
from hstr_ros.cli import options
from hstr_ros.evaluation.bench import film, time_fuser

SIZES = (320, 180), (672, 380), (1280, 720), (1920, 1080), (3840, 2160)


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 976.6


def run(model: str, size: tuple[int, int], seconds: float) -> tuple[float, float]:
    shots, fuser = film(None, size, 4), Fuser(model)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = megabytes("VmRSS")
    timing = time_fuser(model, fuser, shots, seconds).timing
    return timing.mean_ms, megabytes("VmHWM") - before


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("sizes", nargs="*", type=options.size, default=SIZES)
    parser.add_argument("--model", default="lite")
    parser.add_argument("--seconds", type=float, default=3, help="how long to time each size")
    args = parser.parse_args()
    print(
        "| output | ms a frame | frames/s | ns a pixel | MB | bytes a pixel |\n" + "|---" * 6 + "|"
    )
    for width, height in args.sizes:
        with get_context("spawn").Pool(1) as pool:
            ms, memory = pool.apply(run, (args.model, (width, height), args.seconds))
        each = 1e6 / (width * height)
        figures = (
            f"{ms:.1f} | {1000 / ms:.1f} | {ms * each:.0f} | {memory:.0f} | {memory * each:.0f}"
        )
        print(f"| {width}×{height} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
