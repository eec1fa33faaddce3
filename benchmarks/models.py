"""Score and time each model and baseline in one run, and plot quality against time.

    python benchmarks/models.py CLIP... --plot docs/quality_against_time.svg

Each clip is a video or a folder of frames. With none, a generated flight is used.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from quality import SIZE, read_clips, scores

from hstr_ros import Fuser
from hstr_ros.core.images import bicubic
from hstr_ros.evaluation.bench import BASELINE, film, measure, time_fuser
from hstr_ros.evaluation.bench_baseline import time_hstrnet

MODES = {"": {}, ", looking ahead": {"max_delay": 1}, ", no reference": {"references": False}}
MODELS = {"lite": MODES, "lite-large": MODES, "geometry": {"": {}}}


def plot(points: dict[str, tuple[float, float]], times: dict[str, float], path: Path) -> None:
    """`points` have milliseconds and decibels. `times` have no score, so each is a line."""
    figure = Figure((7.5, 4.4), layout="constrained")
    axes = figure.subplots()
    families = list(dict.fromkeys(name.partition(",")[0] for name in points))
    for name, point in points.items():
        colour = f"C{families.index(name.partition(',')[0])}"
        axes.plot(*point, "o", color=colour, fillstyle="none" if "," in name else "full")
        axes.annotate(name, point, (-6, 4), textcoords="offset points", ha="right", color=colour)
    for name, milliseconds in times.items():
        axes.axvline(milliseconds, color="grey", linestyle=":", zorder=0)
        axes.text(milliseconds, 0.3, name, transform=axes.get_xaxis_transform(), rotation=90)
    least = min(milliseconds for milliseconds, _ in points.values())
    axes.set(xscale="log", xlabel="ms a frame at {}×{}".format(*SIZE), ylabel="PSNR, dB")
    axes.set_xlim(least / 2, 1.4 * max(times.values()))
    axes.margins(y=0.08)
    axes.xaxis.set_major_formatter("{x:g}")
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("clips", nargs="*", type=Path)
    parser.add_argument("--seconds", type=float, default=3, help="how long to time each row")
    parser.add_argument("--plot", type=Path, help="an .svg or .png file")
    args = parser.parse_args()
    clips, shots = read_clips(args.clips, 33), film(None, SIZE, 4)
    points = {}
    for model, modes in MODELS.items():
        fuser = Fuser(model)
        for name, mode in modes.items():
            fused, plain, *_ = np.mean([scores(fuser, c, aligned=True, **mode) for c in clips], 0)
            fuser.reset()
            timing = time_fuser(model, fuser, shots, args.seconds, **mode).timing
            points[model + name] = timing.mean_ms, fused
    points["bicubic"] = measure(lambda: bicubic(shots[0].low, SIZE), 1, warm_up=4).mean_ms, plain
    rows = time_hstrnet(None, "auto", 4, shots, args.seconds)
    times = {row.name: row.timing.mean_ms for row in rows}

    print("| what | PSNR, dB | ms a frame | frames/s | speed-up |\n" + "|---" * 5 + "|")
    for name, (ms, psnr) in {**points, **{n: (ms, None) for n, ms in times.items()}}.items():
        score = "" if psnr is None else f"{psnr:.2f}"
        print(f"| {name} | {score} | {ms:.1f} | {1000 / ms:.1f} | {times[BASELINE] / ms:.1f}× |")
    if args.plot:
        plot(points, times, args.plot)


if __name__ == "__main__":
    main()
