"""The two papers' protocols: which frames of a clip are scored, and from which references."""

from __future__ import annotations

import itertools
from collections import deque
from dataclasses import dataclass, field
from typing import Iterator, NamedTuple, Sequence

import cv2
import numpy as np

from hstr_ros.core.images import Size, bicubic, size_of
from hstr_ros.errors import HstrError
from hstr_ros.evaluation.metrics import SSIM_WINDOW
from hstr_ros.recordings.datasets import PAIRS, SEPTUPLET, TRIPLET, Clip, Frames, path_of
from hstr_ros.recordings.video import Video

PAIR_CROP = 512
DUAL = "dual", "dual-full"  # the references are other cameras', not other moments'


class ClipFrame(NamedTuple):
    truth: np.ndarray
    low: np.ndarray
    enlarged: np.ndarray  # the low frame at the truth's size: the bicubic baseline
    narrow: Sequence[np.ndarray] = ()  # narrower cameras' pictures of the same moment


@dataclass(frozen=True)
class Protocol:
    """A group of consecutive frames, of which some are scored and the rest are references."""

    name: str
    scored: tuple[int, ...]
    references: tuple[int, ...]
    stride: int  # frames from one group to the next

    def __len__(self) -> int:
        return len(self.scored) + len(self.references)


PROTOCOLS = {
    each.name: each
    for each in (
        Protocol("single", (0,), (1,), 1),
        Protocol("four-times", (1, 2, 3), (0, 4), 5),
        Protocol("interp", (1,), (0, 2), 1),
        Protocol("dual", (0,), (), 1),
        Protocol("dual-full", (0,), (), 1),
    )
}


@dataclass(frozen=True)
class Sampler:
    protocol: Protocol
    kind: str  # of data set
    scale: int
    size: Size | None = None  # to resize the true frames to
    frames: int | None = None  # the most to read of each clip
    warnings: list[str] = field(default_factory=list)  # about the videos that have been read

    def groups(self, clip: Clip) -> Iterator[Sequence[ClipFrame]]:
        length = len(self.protocol)
        group: deque[ClipFrame] = deque(maxlen=length)
        for count, (truth, low) in enumerate(itertools.islice(self._read(clip), self.frames), 1):
            frame = self._frame(truth, low, clip)
            if isinstance(clip, Frames) and self.protocol.name in DUAL:
                frame = frame._replace(narrow=self._narrow(clip, count - 1))
            group.append(frame)
            if group[-1].truth.shape != group[0].truth.shape:
                raise HstrError(f"the frames of {path_of(clip)} differ in size: give --size")
            if count >= length and (count - length) % self.protocol.stride == 0:
                yield from self._crops(list(group)) if self.kind == PAIRS else [list(group)]

    def _read(self, clip: Clip) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        if not isinstance(clip, Frames):
            video = Video(clip)
            yield from ((frame, None) for _, frame in video.read())
            self.warnings.extend(video.warnings())
            return
        indices = range(len(clip))
        if self.kind in (TRIPLET, SEPTUPLET):  # one group, about the middle frame
            first = max(0, len(clip) // 2 - (len(self.protocol) - 1) // 2)
            indices = indices[first : first + len(self.protocol)]
        yield from ((clip[index], clip.low[index] if clip.low else None) for index in indices)

    def _narrow(self, clip: Frames, index: int) -> list[np.ndarray]:
        if self.protocol.name == "dual-full":
            return [camera[index] for camera in clip.narrow]
        image = clip.narrow[0][index]
        width, height = self.size or size_of(image)
        return [bicubic(image, (max(1, width // self.scale), max(1, height // self.scale)))]

    def _frame(self, truth: np.ndarray, real_low: np.ndarray | None, clip: Clip) -> ClipFrame:
        if self.size:
            truth = cv2.resize(truth, self.size, interpolation=cv2.INTER_AREA)
        whole = size_of(truth)
        small = whole[0] // self.scale, whole[1] // self.scale
        width, height = size = small[0] * self.scale, small[1] * self.scale
        if min(size) < SSIM_WINDOW:
            raise HstrError(f"{path_of(clip)} is too small to score: use 16 pixels a side or more")
        truth = truth[:height, :width]
        if real_low is None or size_of(real_low) == small:
            low = bicubic(truth, small) if real_low is None else real_low
            return ClipFrame(truth, low, bicubic(low, size))
        enlarged = bicubic(real_low, whole)[:height, :width]
        return ClipFrame(truth, bicubic(enlarged, small), enlarged)

    def _crops(self, group: Sequence[ClipFrame]) -> Iterator[Sequence[ClipFrame]]:
        """As many whole crops as fit, about the centre."""
        side, scale = PAIR_CROP // self.scale, self.scale
        spans = [
            [(at, at + side) for at in range(n % side // 2, n - side + 1, side)] or [(0, n)]
            for n in group[0].low.shape[:2]
        ]
        for (top, bottom), (left, right) in itertools.product(*spans):
            large = np.s_[scale * top : scale * bottom, scale * left : scale * right]
            yield [
                ClipFrame(truth[large], low[top:bottom, left:right], enlarged[large])
                for truth, low, enlarged, _ in group
            ]
