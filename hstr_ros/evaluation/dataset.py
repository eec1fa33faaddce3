"""Score a model on a data set."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Any, Callable, NamedTuple, Sequence

import numpy as np
from tqdm import tqdm

from hstr_ros.core.images import bicubic, size_of
from hstr_ros.errors import HstrError
from hstr_ros.evaluation.flight.gallery import crop
from hstr_ros.evaluation.methods import Method
from hstr_ros.evaluation.metrics import psnr
from hstr_ros.evaluation.protocols import Sampler
from hstr_ros.evaluation.report import write_report
from hstr_ros.evaluation.scores import RunningMeans, measure
from hstr_ros.recordings.datasets import Clip, find_dataset, path_of

_METRICS = {
    "psnr": ("PSNR, dB", ".2f"),
    "psnr_overlap": ("in overlap", ".2f"),
    "ssim": ("SSIM", ".4f"),
    "ms_per_frame": ("ms a frame", ".1f"),
}
_LISTED_CLIPS, _SHOWN = 50, (320, 240)


class Selection(NamedTuple):
    root: Path
    kind: str
    part: str  # "test" where the data set names one, else "all"
    clips: Sequence[Clip]


def select_clips(root: Path, limit: int | None = None) -> Selection:
    """The data set's own test clips, or else all. A limit takes them evenly from the whole."""
    found = find_dataset(root, stills=False)
    clips = found.test or found.clips
    if not clips:
        raise HstrError(
            f"{root} holds only stills, which have no next frame to serve as a reference: "
            "name a video, or a folder of numbered frames"
        )
    if len(found.kinds) > 1:
        raise HstrError(f"{root} holds {' and '.join(sorted(found.kinds))}: name one's own folder")
    count = min(limit or len(clips), len(clips))
    chosen = [clips[n * len(clips) // count] for n in range(count)]
    return Selection(root, found.kinds.pop(), "test" if found.test else "all", chosen)


def score_clips(
    selection: Selection, sampler: Sampler, method: Method
) -> tuple[dict[str, Any], list[np.ndarray]]:
    """The report's figures, and the first frame scored: bicubic, fused and true."""
    protocol, total, rows, example, warm = sampler.protocol, RunningMeans(), [], None, set()
    for clip in tqdm(selection.clips, "scoring", leave=False, unit="clip", disable=None):
        scores = RunningMeans()
        for group in tqdm(sampler.groups(clip), leave=False, unit="group", disable=None, delay=2):
            size = size_of(group[0].truth)
            if size not in warm:  # the first frames of a size compile the model
                warm.add(size)
                method(group, protocol)
            images, milliseconds = _timed(method, group, protocol)
            for index, fused in zip(protocol.scored, images):
                truth, low, plain, narrow = group[index]
                values = measure(fused, plain, truth)
                if narrow:
                    for name, image in ("fused", fused), ("bicubic", plain):
                        values["psnr_overlap", name] = psnr(overlap(image), overlap(truth))
                values["ms_per_frame", "fused"] = milliseconds / len(images)
                values["ms_per_frame", "bicubic"] = _timed(bicubic, low, size)[1]
                scores.add(values)
                total.add(values)
                example = example or [plain, fused, truth]
        if scores.frames:
            name = os.path.relpath(path_of(clip), selection.root)
            name = path_of(clip).name if name == "." else name
            rows.append({"name": name, "frames": scores.frames, **scores.means()})
    if example is None:
        raise HstrError(
            f"no clip of {selection.root} gives the {len(protocol)} frames that {protocol.name} "
            "needs: use longer clips, or another --protocol"
        )
    short = len(selection.clips) - len(rows)
    return {**total.means(), "frames": total.frames, "short_clips": short, "clips": rows}, example


def summary(report: dict[str, Any]) -> list[list[str]]:
    """The main figures as a table, with its heading."""
    metrics = {key: each for key, each in _METRICS.items() if key in report}
    return [["", *(title for title, _ in metrics.values())]] + [
        [name, *(format(report[key][side], form) for key, (_, form) in metrics.items())]
        for side, name in (("fused", report["settings"]["model"]), ("bicubic", "bicubic"))
    ]


def write_dataset_report(folder: Path, report: dict[str, Any], example: list[np.ndarray]) -> None:
    clips = sorted(report["clips"], key=lambda row: row["psnr"]["fused"] - row["psnr"]["bicubic"])
    shown = {"clips": clips[:_LISTED_CLIPS], "example": [crop(image, _SHOWN) for image in example]}
    write_report(folder, report, "dataset.html", summary=summary(report), **shown)


def overlap(image: np.ndarray) -> np.ndarray:
    """What a lens of twice the focal length sees: the same for every model, registered or not."""
    x, y = (side // 4 for side in size_of(image))
    return image[y:-y, x:-x]


def _timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(*arguments), 1000 * (time.perf_counter() - start)
