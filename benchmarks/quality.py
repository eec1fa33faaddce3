"""Score a model on clips, which are the truth at 672x380.

    python benchmarks/quality.py CLIP...               live, looking ahead, and small objects
    python benchmarks/quality.py --conditions CLIP...  the gain under each condition of real flight
    python benchmarks/quality.py --tiles CLIP...       four tiles against one covering camera
    python benchmarks/quality.py --objects CLIP...     the small objects alone
    python benchmarks/quality.py --flicker CLIP...     how the error changes at a new reference

Each clip is a video or a folder of frames. With none, a generated flight is used.
"""

from __future__ import annotations

import argparse
import time
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from hstr_ros import Fuser
from hstr_ros.core.images import bicubic, size_of
from hstr_ros.evaluation.metrics import psnr
from hstr_ros.fusion.pipeline import fuse_pictures
from hstr_ros.recordings.footage import open_footage
from hstr_ros.recordings.rig import SimulatedRig, rig_pictures

SIZE, LOW_SIZE = (672, 380), (168, 95)
CONTRAST = 60
PLACES = [np.s_[y : y + 8, x : x + 12] for y in range(21, 360, 61) for x in range(22, 650, 61)]
CONDITIONS = {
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
}
FLICKER_RIGS = {
    "every 4th frame": {"aligned": True},
    "every 16th frame": {"aligned": True, "every": 16},
    "uncalibrated": {},
    "narrow": {"zoom": 2},
}
LAYOUTS = {"one covering camera": {"zoom": 0.94}, "four tiles": {"layout": "tiles"}}


def read_clips(paths: list[Path], frames: int) -> list[list[np.ndarray]]:
    footage = [open_footage(path, frames).frames for path in paths or [None]]
    return [[cv2.resize(f, SIZE, interpolation=cv2.INTER_AREA) for f in each] for each in footage]


def scores(
    fuser: Fuser,
    frames: list[np.ndarray],
    max_delay: float = 0,
    skip: int = 0,
    references: bool = True,
    **rig: Any,
) -> np.ndarray:
    """After `skip` frames: PSNR between references, fused and bicubic; ms a frame; flicker."""
    fuser.reset()
    shots = list(SimulatedRig(scale=fuser.scale, size=SIZE, **rig).shots(frames, 30))
    pictures = (each for each in rig_pictures(shots) if references or each.camera is None)
    timed = [
        (low.origin, frame.image, time.perf_counter())
        for low, frame in fuse_pictures(pictures, fuser, max_delay)
    ][skip:]
    rows = [
        [psnr(image, shot.truth) for image in (fused, bicubic(shot.low, size_of(fused)))]
        for shot, fused, _ in timed
        if shot.reference is None
    ]
    errors = [cv2.subtract(fused, shot.truth, dtype=cv2.CV_16S) for shot, fused, _ in timed]
    changes = np.array([cv2.norm(a, b, cv2.NORM_L1) for a, b in zip(errors, errors[1:])])
    arrivals = np.array([shot.reference is not None for shot, *_ in timed[1:]])
    flicker = changes[arrivals].mean() / changes[~arrivals].mean()
    return np.array([*np.mean(rows, 0), 1000 * np.diff([end for *_, end in timed]).mean(), flicker])


def flickers(fuser: Fuser, clips: list[list[np.ndarray]]) -> None:
    """The mean change of the error from frame to frame, at a new reference against elsewhere."""
    for name, rig in FLICKER_RIGS.items():
        ratios = [scores(fuser, clip, **rig)[-1] for clip in clips]
        print(f"{name}: {np.mean(ratios):.2f} times, and {max(ratios):.2f} in the worst clip")


def compare(fuser: Fuser, clips: list[list[np.ndarray]], rigs: dict[str, dict[str, Any]]) -> None:
    """Each rig live, over the second half of each clip, so that the Fuser has settled."""
    print("| rig | options | bicubic, dB | fused, dB | gain | least gain | ms a frame |")
    print("|---" * 7 + "|")
    for name, rig in rigs.items():
        rows = np.array([scores(fuser, clip, skip=len(clip) // 2, **rig) for clip in clips])
        (fused, plain, ms, _), gains = rows.mean(0), rows[:, 0] - rows[:, 1]
        options = " ".join(f"--{key.replace('_', '-')} {value}" for key, value in rig.items())
        figures = f"{plain:.2f} | {fused:.2f} | {gains.mean():+.2f} | {gains.min():+.2f} | {ms:.1f}"
        print(f"| {name} | {options and f'`{options}`'} | {figures} |", flush=True)


def objects(fuser: Fuser, reference: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, ...]:
    """At each place, the share kept of an object in the low frame, and of one in the reference."""

    def marked(image: np.ndarray) -> np.ndarray:
        image = image.astype(int)
        for place in PLACES:
            image[place] += CONTRAST if reference[place].mean() < 128 else -CONTRAST
        return image.clip(0, 255).astype(np.uint8)

    def levels(image: np.ndarray) -> np.ndarray:
        return np.array([image[place].mean() for place in PLACES])

    def fused(reference: np.ndarray, truth: np.ndarray) -> np.ndarray:
        fuser.reset()
        fuser.add_reference(reference, 0)
        fuser.fuse(bicubic(reference, LOW_SIZE), 0)
        return levels(fuser.fuse(bicubic(truth, LOW_SIZE), 2 / 30).image)

    def plain(truth: np.ndarray) -> np.ndarray:
        return levels(bicubic(bicubic(truth, LOW_SIZE), SIZE))

    without = fused(reference, truth)
    kept = (fused(reference, marked(truth)) - without) / (plain(marked(truth)) - plain(truth))
    return kept, np.abs(fused(marked(reference), truth) - without) / CONTRAST


def small_objects(fuser: Fuser, clips: list[list[np.ndarray]]) -> None:
    kept, left = np.concatenate([objects(fuser, clip[0], clip[2]) for clip in clips], 1)
    print(f"{len(kept)} objects in the low frame alone: at least {kept.min():.1%} kept")
    print(f"in the reference alone: {left.mean():.1%} left on average, {left.max():.1%} at most")


def each_scale(model: str, clips: list[list[np.ndarray]]) -> None:
    for scale in 2, 3, 4:
        fuser = Fuser(model, scale=scale)
        (live, plain, *_), (ahead, *_) = (
            np.mean([scores(fuser, clip, delay, aligned=True) for clip in clips], 0)
            for delay in (0, 1)
        )
        print(f"scale {scale}: bicubic {plain:.2f} dB, live {live:.2f}, looking ahead {ahead:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("clips", nargs="*", type=Path)
    parser.add_argument("--frames", type=int, default=33, help="most to use of each clip")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--conditions", dest="rigs", action="store_const", const=CONDITIONS)
    mode.add_argument("--tiles", dest="rigs", action="store_const", const=LAYOUTS)
    mode.add_argument("--flicker", action="store_true")
    mode.add_argument("--objects", action="store_true")
    parser.add_argument("--model", default="lite")
    args = parser.parse_args()
    clips, fuser = read_clips(args.clips, args.frames), Fuser(args.model)
    if args.rigs:
        compare(fuser, clips, args.rigs)
    elif args.flicker:
        flickers(fuser, clips)
    else:
        if not args.objects:
            each_scale(args.model, clips)
        small_objects(fuser, clips)


if __name__ == "__main__":
    main()
