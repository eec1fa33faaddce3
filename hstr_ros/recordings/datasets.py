"""Find the clips and stills in a folder: a known data set, registered pairs or any footage.

Only names are held in memory. A frame is read when it is asked for.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Iterator, Sequence, Union

import cv2
import numpy as np

from hstr_ros.core.images import Size, size_of
from hstr_ros.errors import HstrError
from hstr_ros.recordings.photographs import FRAME_SUFFIXES, read_image
from hstr_ros.recordings.video import frame_files, natural_key

TRIPLET, SEPTUPLET = "Vimeo90K triplet", "Vimeo90K septuplet"
VISDRONE, PAIRS, FOOTAGE = "VisDrone", "registered pairs", "footage"
REALMCVSR, CAMERAFUSION = DUAL_CAMERA = "RealMCVSR", "CameraFusion"
VISDRONE_SIZE = 672, 380
VIDEO_SUFFIXES = (".mp4", ".mov", ".avi", ".mkv", ".webm", ".m4v", ".ts", ".mts")
_VIMEO = {"tri": (TRIPLET, 3), "sep": (SEPTUPLET, 7)}
_TEST_FOLDERS = {"test", "val"}


@dataclass(frozen=True, eq=False)
class Frames(Sequence[np.ndarray]):
    """A clip that is a folder of images."""

    folder: Path
    names: Sequence[str]
    size: Size | None = None  # to resize the frames to
    low: Frames | None = None  # the same moments from a real low camera
    narrow: Sequence[Frames] = ()  # the same moments from narrower cameras, the widest first

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> np.ndarray:  # type: ignore[override]
        path = self.folder / self.names[index]
        if not path.is_file():
            raise HstrError(f"{path} is missing: unpack the data set again, in full")
        image = read_image(path)
        if self.size and self.size != size_of(image):
            return cv2.resize(image, self.size, interpolation=cv2.INTER_AREA)
        return image


Clip = Union[Path, Frames]  # a path is a video's


@dataclass
class Dataset:
    kinds: set[str] = field(default_factory=set)
    stills: list[Path] = field(default_factory=list)
    clips: list[Clip] = field(default_factory=list)
    test: list[Clip] = field(default_factory=list)  # what the data set itself keeps for testing

    def add(self, kind: str, clips: Sequence[Clip], test: bool = False) -> None:
        if clips:
            self.kinds.add(kind)
            (self.test if test else self.clips).extend(clips)


def path_of(clip: Clip) -> Path:
    if not isinstance(clip, Frames):
        return clip
    return clip.folder / clip.names[0] if clip.narrow and len(clip) == 1 else clip.folder


def find_dataset(root: Path, stills: bool = True) -> Dataset:
    """All that lies under `root`. Without `stills`, any numbered images count as a clip."""
    if not root.exists():
        raise HstrError(f"{root} does not exist: name a data set's folder, or one of videos")
    found, visdrone = Dataset(), []
    spare = Dataset()  # validation parts, which stand in for a missing test part
    for folder, folders, files in _walk(root):
        test = not _TEST_FOLDERS.isdisjoint(folder.relative_to(_top(root)).parts)
        lists = [name for name in files if re.fullmatch(r"(tri|sep)_(train|test)list\.txt", name)]
        if lists:
            for name in lists:
                kind, length = _VIMEO[name[:3]]
                found.add(kind, _vimeo(folder / name, length), "test" in name)
        elif "sequences" in folders and _is_visdrone(folder):
            visdrone.append(folder)
        elif dual := _dual_camera(folder, folders):
            path = folder.resolve()
            part = (path.parent if path.name == "HR" else path).name.lower()
            (spare if part.startswith("val") else found).add(*dual, part == "test")
        elif {"low", "reference"} <= set(folders):
            found.add(PAIRS, [_pairs(folder)], test)
        else:
            _add_footage(found, [folder / name for name in files], test, stills)
            continue
        folders.clear()
    _add_visdrone(found, visdrone)
    found.kinds |= spare.kinds
    found.test = found.test or spare.clips
    found.stills.sort()
    found.clips.sort(key=path_of)
    if not (found.stills or found.clips or found.test):
        raise HstrError(
            f"{root} holds no videos or images to use: name a folder that does, unpacked"
        )
    return found


def _top(root: Path) -> Path:
    return root if root.is_dir() else root.parent


def _walk(root: Path) -> Iterator[tuple[Path, list[str], list[str]]]:
    """As os.walk, in order, through links but not round them, and without hidden files."""
    if not root.is_dir():
        yield root.parent, [], [root.name]
    seen = set()
    for folder, folders, files in os.walk(root, followlinks=True):
        real = Path(folder).resolve()
        if real in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield Path(folder), folders, sorted(name for name in files if not name.startswith("."))


def _vimeo(listing: Path, length: int) -> list[Frames]:
    # The downloads for testing alone keep their true frames in target/.
    homes = [listing.parent / name for name in ("sequences", "target")]
    home = next((each for each in homes if each.is_dir()), None)
    if home is None:
        raise HstrError(f"{homes[0]} is missing: unpack the data set beside {listing.name}")
    names = [f"im{number + 1}.png" for number in range(length)]
    entries = listing.read_text("utf-8-sig", "replace").split()
    for entry in entries:
        if not (home / entry).is_dir():
            raise HstrError(
                f"{listing} lists {entry[:40]!r}, which is not in {home}: "
                "unpack the data set in full, or take that line out"
            )
    return [Frames(home / entry, names) for entry in entries]


def _is_visdrone(folder: Path) -> bool:
    return "visdrone" in folder.resolve().name.lower() or any(folder.glob("sequences/uav*"))


def _add_visdrone(found: Dataset, parts: Sequence[Path]) -> None:
    """VID and MOT hold the same sequences, which count once. Val comes before the test parts."""
    groups: dict[str, dict[str, Frames]] = {"train": {}, "val": {}, "test": {}}
    for part in parts:
        label = re.search(r"(?:^|[-_])(val|test)", part.resolve().name.lower())
        for folder in sorted(part.glob("sequences/[!.]*")):
            if folder.is_dir():
                frames = Frames(folder, _names(folder), VISDRONE_SIZE)
                groups[label[1] if label else "train"].setdefault(folder.name, frames)
    found.add(VISDRONE, list(groups["train"].values()))
    found.add(VISDRONE, list((groups["val"] or groups["test"]).values()), test=True)


def _names(folder: Path) -> list[str]:
    return [file.name for file in frame_files(folder)]


def _pairs(folder: Path) -> Frames:
    low, sharp = (Frames(folder / side, _names(folder / side)) for side in ("low", "reference"))
    lone = {Path(name).stem for name in low.names} ^ {Path(name).stem for name in sharp.names}
    if lone or len(low) != len(sharp):
        raise HstrError(
            f"low/ and reference/ in {folder} differ ({min(lone, default='in their counts')}): "
            "give each moment one image in each, under the same name"
        )
    return Frames(sharp.folder, sharp.names, size_of(sharp[0]), low)


def _dual_camera(folder: Path, folders: Sequence[str]) -> tuple[str, list[Frames]] | None:
    """RealMCVSR's clips, or CameraFusion's pairs as clips of one frame. Reduced copies are left."""
    named = {name.lower(): folder / name for name in folders}
    home = named.get("hr", folder)
    if (home / "UW").is_dir() and (home / "W").is_dir():
        cameras = [home / name for name in ("W", "T") if (home / name).is_dir()]
        clips = []
        for clip in sorted(filter(Path.is_dir, home.glob("UW/[!.]*"))):
            names = _names(clip)
            narrow = [Frames(each / clip.name, _like(names, each / clip.name)) for each in cameras]
            clips.append(Frames(clip, names, narrow=narrow))
        return REALMCVSR, clips
    if "hr" in named and "ref" in named:
        tele, names = named["ref"], _names(home)
        tele = tele / "x1" if (tele / "x1").is_dir() else tele
        pairs = zip(names, _like(names, tele))
        return CAMERAFUSION, [Frames(home, [a], narrow=[Frames(tele, [b])]) for a, b in pairs]
    return None


def _like(names: Sequence[str], folder: Path) -> list[str]:
    """Another camera's files for the same moments, whatever their format."""
    files = {Path(name).stem: name for name in _names(folder)} if folder.is_dir() else {}
    try:
        return [files[Path(name).stem] for name in names]
    except KeyError as error:
        raise HstrError(
            f"{folder} has no image {error}: unpack the data set again, in full"
        ) from None


def _add_footage(found: Dataset, files: Sequence[Path], test: bool, stills: bool) -> None:
    found.add(FOOTAGE, [file for file in files if file.suffix.lower() in VIDEO_SUFFIXES], test)
    images = sorted((f for f in files if f.suffix.lower() in FRAME_SUFFIXES), key=natural_key)
    if len(images) > 1 and len({re.sub(r"\d+", "0", image.name) for image in images}) == 1:
        first, second = (read_image(images[len(images) // 2 + n]) for n in (-1, 0))
        if not stills or _follows(first, second):
            frames = Frames(images[0].parent, [image.name for image in images], size_of(first))
            found.add(FOOTAGE, [frames], test)
            return
    if not test:
        found.stills += images


def _follows(first: np.ndarray, second: np.ndarray) -> bool:
    """Cameras number their stills too, but only a clip's neighbours look alike."""
    a, b = (cv2.resize(x, (16, 16), interpolation=cv2.INTER_AREA) / 1.0 for x in (first, second))
    return first.shape == second.shape and (a - b).var() <= 0.25 * a.var((0, 1)).mean()
