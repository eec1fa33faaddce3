"""Footage with labelled objects, for the benchmarks."""

from __future__ import annotations

import configparser
import re
from pathlib import Path
from typing import Callable, Iterable, NamedTuple

import cv2
import numpy as np

from hstr_ros.core.images import Size, size_of
from hstr_ros.errors import HstrError
from hstr_ros.evaluation.mot import Labels
from hstr_ros.perception import Detections
from hstr_ros.recordings import video
from hstr_ros.recordings.flight import Flight

CAR_PIXELS = 6, 16
VIDEOS = ".mp4", ".avi", ".mkv", ".mov", ".webm"


class Clip(NamedTuple):
    name: str
    frames: Callable[[], Iterable[np.ndarray]]
    labels: Callable[[int], Detections]  # of a frame, counted from 0
    size: Size
    rate: float
    length: int


def generated_flight(length: int) -> Clip:
    flight = Flight(car_pixels=CAR_PIXELS)

    def labels(index: int) -> Detections:
        cars = flight.cars(index / flight.rate)
        return Detections.of(list(cars.values()), ids=list(cars))

    name = "generated flight, cars of {} to {} pixels".format(*CAR_PIXELS)
    return Clip(name, lambda: flight, labels, flight.size, flight.rate, length)


def tracking_clips(folder: Path, limit: int) -> list[Clip]:
    """Each gt.txt with the video or the frames beside it, or in MOTChallenge's layout."""
    return [_tracking_clip(file, limit) for file in _find(folder, "gt.txt")]


def object_clips(folder: Path, size: Size | None, limit: int) -> list[Clip]:
    """Each boxes.txt, which has one object's x,y,w,h in each frame, with the footage beside it."""
    return [_object_clip(file, size, limit) for file in _find(folder, "boxes.txt")]


def _find(folder: Path, name: str) -> list[Path]:
    files = sorted(folder.rglob(name))
    if not files:
        raise HstrError(f"there is no {name} under {folder}: name a folder of labelled clips")
    return files


def _footage(home: Path) -> Path:
    """A video in that folder, or MOTChallenge's frames, or else the folder itself."""
    found = (x for x in sorted(home.iterdir()) if x.suffix.lower() in VIDEOS or x.name == "img1")
    return next(found, home)


def _tracking_clip(file: Path, limit: int) -> Clip:
    home = file.parent.parent if file.parent.name == "gt" else file.parent
    source, labels = _footage(home), Labels(file)
    about = configparser.ConfigParser()
    about.read(home / "seqinfo.ini", encoding="utf-8-sig")
    return Clip(
        home.name,
        lambda: video.read_frames(source),
        lambda index: labels.frame(index + 1),
        size_of(next(video.read_frames(source))),
        about.getfloat("Sequence", "frameRate", fallback=video.frame_rate(source)),
        min(labels.last_frame, limit),
    )


def _object_clip(file: Path, size: Size | None, limit: int) -> Clip:
    rows = re.sub(r"[,;]", " ", file.read_text("utf-8-sig", "replace")).splitlines()
    try:
        boxes = Detections.of([row.split() for row in rows if row.strip()])
    except HstrError:
        raise HstrError(f"{file} is not a list of boxes: write x,y,w,h for each frame") from None
    footage = video.Video(_footage(file.parent))
    own = size_of(next(footage.read())[1])
    shown = size or own
    boxes = boxes.moved(np.divide(shown, own))
    return Clip(
        file.parent.name,
        lambda: (cv2.resize(x, shown, interpolation=cv2.INTER_AREA) for _, x in footage.read()),
        lambda index: boxes[boxes.usable & (np.arange(len(boxes)) == index)],  # NaN is hidden
        shown,
        footage.rate,
        min(len(boxes), footage.count or limit, limit),
    )
