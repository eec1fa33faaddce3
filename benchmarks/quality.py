"""Score the default Fuser on clips, which are the truth at 672x380.

    python benchmarks/quality.py CLIP...               live, looking ahead, and small objects
    python benchmarks/quality.py --conditions CLIP...  the gain under each condition of real flight
    python benchmarks/quality.py --tiles CLIP...       four tiles against one covering camera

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
from hstr_ros.evaluation.metrics import psnr
from hstr_ros.images import bicubic, size_of
from hstr_ros.recordings.footage import open_footage
from hstr_ros.recordings.playback import fuse_pictures, rig_pictures
from hstr_ros.recordings.rig import SimulatedRig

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
LAYOUTS = {"one covering camera": {"zoom": 0.94}, "four tiles": {"layout": "tiles"}}


def scores(
    fuser: Fuser, frames: list[np.ndarray], max_delay: float = 0, skip: int = 0, **rig: Any
) -> np.ndarray:
    """After `skip` frames: mean PSNR between references, fused and bicubic, and ms a frame."""
    fuser.reset()
    shots = list(SimulatedRig(scale=fuser.scale, size=SIZE, **rig).shots(frames, 30))
    timed = [
        (low.origin, frame.image, time.perf_counter())
        for low, frame in fuse_pictures(rig_pictures(shots), fuser, max_delay)
    ][skip:]
    rows = [
        [psnr(image, shot.truth) for image in (fused, bicubic(shot.low, size_of(fused)))]
        for shot, fused, _ in timed
        if shot.reference is None
    ]
    return np.append(np.mean(rows, 0), 1000 * np.diff([end for *_, end in timed]).mean())


def compare(clips: list[list[np.ndarray]], rigs: dict[str, dict[str, Any]]) -> None:
    """Each rig live, over the second half of each clip, so that the Fuser has settled."""
    print("| rig | options | bicubic, dB | fused, dB | gain | least gain | ms a frame |")
    print("|---" * 7 + "|")
    fuser = Fuser()
    for name, rig in rigs.items():
        rows = np.array([scores(fuser, clip, skip=len(clip) // 2, **rig) for clip in clips])
        (fused, plain, ms), gains = rows.mean(0), rows[:, 0] - rows[:, 1]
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


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("clips", nargs="*", type=Path)
    parser.add_argument("--frames", type=int, default=33, help="most to use of each clip")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--conditions", dest="rigs", action="store_const", const=CONDITIONS)
    mode.add_argument("--tiles", dest="rigs", action="store_const", const=LAYOUTS)
    args = parser.parse_args()
    footage = [open_footage(path, args.frames).frames for path in args.clips or [None]]
    clips = [[cv2.resize(f, SIZE, interpolation=cv2.INTER_AREA) for f in each] for each in footage]
    if args.rigs:
        compare(clips, args.rigs)
        return
    for scale in 2, 3, 4:
        fuser = Fuser(scale=scale)
        (live, plain, _), (ahead, *_) = (
            np.mean([scores(fuser, clip, delay, aligned=True) for clip in clips], 0)
            for delay in (0, 1)
        )
        print(f"scale {scale}: bicubic {plain:.2f} dB, live {live:.2f}, looking ahead {ahead:.2f}")
    kept, left = np.concatenate([objects(fuser, clip[0], clip[2]) for clip in clips], 1)
    print(f"{len(kept)} objects in the low frame alone: at least {kept.min():.1%} kept")
    print(f"in the reference alone: {left.mean():.1%} left on average, {left.max():.1%} at most")


if __name__ == "__main__":
    main()
