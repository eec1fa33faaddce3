"""Score pictures against the truth, for each model and effort, beside bicubic and no reference.

    python benchmarks/quality.py protocols CLIP...   aligned, uncalibrated, narrow and unrelated
    python benchmarks/quality.py conditions CLIP...  each condition of real flight
    python benchmarks/quality.py tiles CLIP...       four tiles against one covering camera
    python benchmarks/quality.py objects CLIP...     small objects that only one camera sees
    python benchmarks/quality.py pairs PAIR...       video from two physical cameras
    python benchmarks/quality.py photographs PAIR... stills from a wide and a narrow lens

A CLIP is a video or a folder of frames, and is the truth. With none, a generated flight is used.
A video PAIR has left/ with every frame, right/ with some of the same numbers, and rate.txt. A PAIR
of stills has wide.jpg and narrow.jpg. Left or wide is the truth, and the low frame is made from it.

Frames between references are scored. "Worst frame" is against the better of bicubic and no
reference. "Flicker" is how much more the error changes when a reference arrives than otherwise.
"""

from __future__ import annotations

import argparse
import itertools
import time
from collections import defaultdict
from pathlib import Path
from typing import Any, Iterator

import cv2
import numpy as np

from hstr_ros import Fuser, register
from hstr_ros.cli import options
from hstr_ros.core.homography import scale_of
from hstr_ros.core.images import bicubic, size_of
from hstr_ros.evaluation.bench import RATE
from hstr_ros.evaluation.bench_report import markdown
from hstr_ros.evaluation.metrics import psnr
from hstr_ros.fusion.pipeline import fuse_pictures
from hstr_ros.recordings.flight import Flight
from hstr_ros.recordings.footage import open_footage
from hstr_ros.recordings.photographs import read_image
from hstr_ros.recordings.rig import Delivery, Shot, SimulatedRig, rig_pictures
from hstr_ros.recordings.video import open_videos
from hstr_ros.simulation.sensor import Sensor, resize

RIGS: dict[str, dict[str, dict[str, Any]]] = {
    "protocols": {
        "every 4th frame": {"aligned": True},
        "every 16th frame": {"aligned": True, "every": 16},
        "uncalibrated": {},
        "narrow": {"zoom": 2},
        "unrelated": {"aligned": True},
    },
    "conditions": {
        "none": {},
        "50 ms late": {"late": 0.05},
        "200 ms late": {"late": 0.2},
        "unsynchronised shutters": {"phase": 0.5},
        "rolling shutter": {"rolling_shutter": 0.025},
        "vibration": {"vibration": 1.5},
        "vibration with rolling shutter": {"vibration": 1.5, "rolling_shutter": 0.025},
        "motion blur": {"exposure": 0.02},
        "vibration with motion blur": {"vibration": 1.5, "exposure": 0.008},
        "distortion": {"distortion": -0.3},
        "parallax": {"parallax": 8},
        "clock 400 ms ahead": {"clock_offset": 0.4},
        "narrow camera, fixed": {"zoom": 2},
        "narrow camera, sweeping": {"zoom": 2, "sweep": 0.5},
    },
    "tiles": {"one covering camera": {"zoom": 0.94}, "four tiles": {"layout": "tiles"}},
}
LOW_CAMERA = Sensor(blur=1.1, noise=1, grey_noise=True)  # made from a real pair's left camera
OBJECT_SIZE, OBJECT_CONTRAST, OBJECT_SPACING = (12, 8), 60, 61
COLUMNS = {
    "scene": ("references", "{}"),
    "model": ("model", "{}"),
    "bicubic": ("bicubic, dB", "{:.2f}"),
    "alone": ("no reference", "{:.2f}"),
    "fused": ("fused", "{:.2f}"),
    "worst": ("worst frame", "{:+.2f}"),
    "flicker": ("flicker", "{:.2f}"),
    "ms": ("ms a frame", "{:.1f}"),
}


def clips(args: argparse.Namespace) -> Iterator[list[np.ndarray]]:
    size = tuple(side - side % args.scale for side in args.size)
    for path in args.paths or [None]:
        yield [resize(frame, size) for frame in open_footage(path, args.frames, size).frames]


def simulated_rigs(args: argparse.Namespace) -> Iterator[tuple[str, list[Shot]]]:
    for frames in clips(args):
        for name, settings in RIGS[args.suite].items():
            if args.only and name not in args.only:
                continue
            shots = list(SimulatedRig(scale=args.scale, **settings).shots(frames, RATE))
            if name == "unrelated":
                other = Flight(size_of(frames[0]), seed=1)
                for index, shot in enumerate(shots):
                    swapped = [d._replace(image=other.frame(20 + d.stamp)) for d in shot.arrived]
                    shots[index] = shot._replace(arrived=tuple(swapped))
            yield name, shots


def real_shot(
    stamp: float, truth: np.ndarray, reference: np.ndarray | None, scale: int, camera: Any
) -> Shot:
    width, height = (side // scale for side in size_of(truth))
    truth = truth[: scale * height, : scale * width].copy()
    arrived = () if reference is None else (Delivery("reference", stamp, stamp, reference),)
    return Shot(stamp, truth, camera(truth, (width, height)), reference, arrived)


def real_pairs(args: argparse.Namespace) -> Iterator[tuple[str, list[Shot]]]:
    rng = np.random.default_rng(0)
    for folder in args.paths:
        left, right = open_videos([folder / "left", folder / "right"])
        lead = right.start_time - left.start_time
        references = {round((lead + stamp) * left.rate): image for stamp, image in right.read()}
        shots = [
            real_shot(stamp, image, references.get(n), args.scale, lambda *x: LOW_CAMERA(*x, rng))
            for n, (stamp, image) in enumerate(left.read())
        ]
        yield folder.name, shots


def photographs(args: argparse.Namespace) -> Iterator[tuple[str, list[Shot]]]:
    """The narrow picture is reduced to the truth's pixels per degree."""
    for folder in args.paths:
        wide, narrow = (read_image(folder / name) for name in ("wide.jpg", "narrow.jpg"))
        found = register(narrow, wide)
        if found is None:
            raise SystemExit(f"the two pictures in {folder} could not be registered")
        factor = scale_of(found.homography, size_of(narrow))
        narrow = cv2.resize(narrow, None, None, factor, factor, cv2.INTER_AREA)
        yield folder.name, [real_shot(0, wide, narrow, args.scale, bicubic)]


def play(
    fuser: Fuser, shots: list[Shot], max_delay: float, references: bool = True
) -> tuple[list[np.ndarray], float]:
    """Each fused picture, and the milliseconds a frame in the second half."""
    fuser.reset()
    pictures = (each for each in rig_pictures(shots) if references or each.camera is None)
    images, times = [], [time.perf_counter()]
    for _, frame in fuse_pictures(pictures, fuser, max_delay):
        images.append(frame.image)
        times.append(time.perf_counter())
    return images, 1000 * np.diff(times)[len(images) // 2 :].mean()


def score(fuser: Fuser, shots: list[Shot], args: argparse.Namespace) -> dict[str, float]:
    (images, ms), (alone, _) = play(fuser, shots, args.max_delay), play(fuser, shots, 0, False)
    scored = [n for n, shot in enumerate(shots) if shot.reference is None and n >= args.skip] or [0]
    plain = {n: bicubic(shots[n].low, size_of(images[n])) for n in scored}
    rows = np.array([[psnr(x[n], shots[n].truth) for x in (plain, alone, images)] for n in scored])
    errors = [cv2.subtract(x, shot.truth, dtype=cv2.CV_16S) for x, shot in zip(images, shots)]
    changes = np.array([cv2.norm(a, b, cv2.NORM_L1) for a, b in zip(errors, errors[1:])])
    arrives = np.array([bool(shot.arrived) for shot in shots[1:]])
    return {
        **dict(zip(("bicubic", "alone", "fused"), rows.mean(0))),
        "worst": (rows[:, 2] - rows[:, :2].max(1)).min(),
        "flicker": changes[arrives].mean() / changes[~arrives].mean() if arrives.any() else np.nan,
        "ms": ms,
    }


def small_objects(fuser: Fuser, reference: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """At each place, the share kept of an object in the low frame, and of one in the reference."""
    size, (width, height) = size_of(truth), OBJECT_SIZE
    low_size = size[0] // fuser.scale, size[1] // fuser.scale
    corners = itertools.product(*(range(21, side - 21, OBJECT_SPACING) for side in size))
    boxes = [np.s_[y : y + height, x : x + width] for x, y in corners]

    def marked(image: np.ndarray) -> np.ndarray:
        image = image.astype(int)
        for box in boxes:
            image[box] += OBJECT_CONTRAST * (1 if reference[box].mean() < 128 else -1)
        return image.clip(0, 255).astype(np.uint8)

    def levels(image: np.ndarray) -> np.ndarray:
        return np.array([image[box].mean() for box in boxes])

    def fused(reference: np.ndarray, truth: np.ndarray) -> np.ndarray:
        fuser.reset()
        fuser.add_reference(reference, 0)
        fuser.fuse(bicubic(reference, low_size), 0)
        return levels(fuser.fuse(bicubic(truth, low_size), 2 / RATE).image)

    def plain(truth: np.ndarray) -> np.ndarray:
        return levels(bicubic(bicubic(truth, low_size), size))

    without = fused(reference, truth)
    kept = (fused(reference, marked(truth)) - without) / (plain(marked(truth)) - plain(truth))
    return np.array([kept, np.abs(fused(marked(reference), truth) - without) / OBJECT_CONTRAST])


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    """Quality against time, for the first kind of references."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure((7.5, 4.4), layout="constrained")
    axes = figure.subplots()
    for row in (row for row in rows if row["scene"] == rows[0]["scene"]):
        axes.plot(row["ms"], row["fused"], "o")
        axes.annotate(row["model"], (row["ms"], row["fused"]), (6, 4), textcoords="offset points")
    axes.axhline(rows[0]["bicubic"], color="grey", linestyle=":", label="bicubic")
    axes.set(xscale="log", xlabel="ms a frame", ylabel="PSNR, dB")
    axes.margins(0.2, 0.1)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.legend()
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("suite", choices=[*RIGS, "objects", "pairs", "photographs"])
    add("paths", nargs="*", type=Path, metavar="CLIP or PAIR")
    add("--model", nargs="+", default=["lite"])
    add("--weights", help="for a single model")
    add("--effort", nargs="+", type=options.share, default=[0, 1], help="of lite (default: 0 1)")
    add("--size", type=options.size, default=(1920, 1080), help="of the truth (default: 1920x1080)")
    add("--scale", type=int, default=3, help="default: 3, for a low camera of 640x360")
    add("--max-delay", type=float, default=0, help="seconds to look ahead")
    add("--frames", type=int, default=33, help="the most to use of each clip")
    add("--skip", type=int, default=0, help="frames to leave unscored while the Fuser settles")
    add("--only", nargs="+", metavar="ROW", help="such as narrow")
    add("--plot", type=Path, help="an .svg or .png file")
    return parser.parse_args()


def main() -> None:
    args = parse()
    fusers = {
        f"{model}, effort {effort:g}": Fuser(model, args.weights, scale=args.scale, effort=effort)
        for model in args.model
        for effort in (args.effort if model == "lite" else [1])
    }
    if args.suite == "objects":
        for name, fuser in fusers.items():
            kept, left = np.hstack([small_objects(fuser, c[0], c[2]) for c in clips(args)])
            print(
                f"{name}: of {len(kept)} objects in the low frame, {kept.min():.1%} or more kept;"
            )
            print(f"  in the reference alone, {left.mean():.1%} left, and {left.max():.1%} at most")
        return
    scenes = {"pairs": real_pairs, "photographs": photographs}.get(args.suite, simulated_rigs)
    results, overall = defaultdict(list), defaultdict(list)
    for scene, shots in scenes(args):
        for name, fuser in fusers.items():
            results[scene, name].append(score(fuser, shots, args))
            if args.suite not in RIGS:
                overall["all", name].append(results[scene, name][-1])
    rows = []
    for (scene, name), each in {**results, **overall}.items():
        means = {key: np.mean([row[key] for row in each]) for key in each[0]}
        rows.append(
            {**means, "scene": scene, "model": name, "worst": min(r["worst"] for r in each)}
        )
    print(markdown(rows, COLUMNS))
    if args.plot:
        plot(rows, args.plot)


if __name__ == "__main__":
    main()
