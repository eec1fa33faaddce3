"""Score models on real pairs of photographs from a wide and a narrow lens.

    python benchmarks/dual.py PAIR... [--model M ...] [--pictures FOLDER]

Each pair is a folder with wide.jpg and narrow.jpg. The wide one is the truth, and reduced four
times it is the low frame. The narrow one is reduced to the truth's pixels per degree.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import cv2
import numpy as np

from hstr_ros import Fuser, register
from hstr_ros.core.coverage import magnification
from hstr_ros.core.images import bicubic, size_of
from hstr_ros.evaluation.dataset import overlap
from hstr_ros.evaluation.metrics import psnr
from hstr_ros.recordings.video import read_image


def read_pair(folder: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The truth, the low frame and the reference."""
    wide, narrow = (read_image(folder / name) for name in ("wide.jpg", "narrow.jpg"))
    width, height = (side // 4 for side in size_of(wide))
    truth = wide[: 4 * height, : 4 * width]
    found = register(narrow, truth)
    if found is None:
        raise SystemExit(f"the two pictures in {folder} could not be registered")
    factor = magnification(found.homography, size_of(narrow))
    reference = cv2.resize(narrow, None, None, factor, factor, cv2.INTER_AREA)
    return truth, bicubic(truth, (width, height)), reference


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="+", type=Path)
    parser.add_argument("--model", nargs="+", default=["lite", "geometry"])
    parser.add_argument("--weights", help="for a single model")
    parser.add_argument("--pictures", type=Path, help="a folder for the outputs, as PNG")
    args = parser.parse_args()
    fusers = {model: Fuser(model, args.weights) for model in args.model}
    table, overlaps = {}, []
    for folder in args.pairs:
        truth, low, reference = read_pair(folder)
        pictures = {"bicubic": bicubic(low, size_of(truth))}
        for model, fuser in fusers.items():
            fuser.reset()
            pictures[f"{model} alone"] = fuser.fuse(low, 0).image
            fuser.reset()
            fuser.add_reference(reference, 0)
            pictures[model] = fuser.fuse(low, 0).image
        table[folder.name] = [psnr(picture, truth) for picture in pictures.values()]
        overlaps.append([psnr(overlap(picture), overlap(truth)) for picture in pictures.values()])
        if args.pictures:
            args.pictures.mkdir(parents=True, exist_ok=True)
            for name, picture in {**pictures, "truth": truth}.items():
                cv2.imwrite(str(args.pictures / f"{folder.name} {name}.png"), picture)
    print(" " * 24, *(f"{name:>15}" for name in pictures))
    means = {"mean": np.mean(list(table.values()), 0), "central quarter": np.mean(overlaps, 0)}
    for name, row in {**table, **means}.items():
        print(f"{name:24}", *(f"{score:15.2f}" for score in row))


if __name__ == "__main__":
    main()
