"""Score the default Fuser on clips: live and looking ahead, and on small objects.

    python benchmarks/quality.py CLIP...

Each clip is a video or a folder of frames. Its first 33 frames, at 672x380, are the truth.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import cv2
import numpy as np

from hstr_ros import Fuser
from hstr_ros.evaluation.metrics import psnr
from hstr_ros.images import bicubic
from hstr_ros.recordings.footage import open_footage
from hstr_ros.recordings.playback import fuse_pictures, rig_pictures
from hstr_ros.recordings.rig import SimulatedRig

SIZE, LOW_SIZE = (672, 380), (168, 95)
CONTRAST = 60
PLACES = [np.s_[y : y + 8, x : x + 12] for y in range(21, 360, 61) for x in range(22, 650, 61)]


def scores(fuser: Fuser, frames: list[np.ndarray], max_delay: float) -> tuple[float, float]:
    """Mean PSNR between references, fused and bicubic."""
    fuser.reset()
    shots = SimulatedRig(scale=fuser.scale, aligned=True, size=SIZE).shots(frames, 30)
    rows = []
    for low, frame in fuse_pictures(rig_pictures(shots), fuser, max_delay):
        if low.origin.reference is None:
            plain = bicubic(low.image, frame.image.shape[1::-1])
            rows.append([psnr(image, low.origin.truth) for image in (frame.image, plain)])
    return tuple(np.mean(rows, 0))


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", nargs="+", type=Path)
    clips = [
        [cv2.resize(f, SIZE, interpolation=cv2.INTER_AREA) for f in open_footage(path, 33).frames]
        for path in parser.parse_args().clips
    ]
    for scale in 2, 3, 4:
        fuser = Fuser(scale=scale)
        (live, plain), (ahead, _) = (
            np.mean([scores(fuser, clip, delay) for clip in clips], 0) for delay in (0, 1)
        )
        print(f"scale {scale}: bicubic {plain:.2f} dB, live {live:.2f}, looking ahead {ahead:.2f}")
    kept, left = np.concatenate([objects(fuser, clip[0], clip[2]) for clip in clips], 1)
    print(f"{len(kept)} objects in the low frame alone: at least {kept.min():.1%} kept")
    print(f"in the reference alone: {left.mean():.1%} left on average, {left.max():.1%} at most")


if __name__ == "__main__":
    main()
