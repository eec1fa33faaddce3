"""A simulated rig of cameras, made from any sharp video."""

from __future__ import annotations

import itertools
from typing import Any, Iterable, Iterator, Mapping, NamedTuple

import numpy as np

from hstr_ros.core.images import Size, check_image, check_size, resize_matrix, size_of
from hstr_ros.errors import HstrError
from hstr_ros.fusion.pipeline import Picture
from hstr_ros.registration.lens import Lens, raw_homography
from hstr_ros.simulation.cameras import SimulatedCamera, reference_cameras
from hstr_ros.simulation.filming import crop_to_shape, film_low, film_reference
from hstr_ros.simulation.motion import MovingView, with_velocity
from hstr_ros.simulation.settings import RigSettings


class Delivery(NamedTuple):
    """A reference as it reaches the computer."""

    camera: str
    stamp: float  # by its own clock
    arrival: float  # by the low camera's
    image: np.ndarray


class Shot(NamedTuple):
    """One moment. The truth has the low camera's view and colours, at the output's size."""

    stamp: float
    truth: np.ndarray
    low: np.ndarray
    reference: np.ndarray | None  # what the first reference camera took, whenever that arrives
    arrived: tuple[Delivery, ...] = ()  # from any reference camera, since the last shot
    lenses: Mapping[str, Lens | None] = {}  # as `SimulatedRig.lenses` gives them


class SimulatedRig(RigSettings):
    """A low camera and its reference cameras, bolted together and never registered."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size:
            check_size(self.size, "the size")

    def shots(self, frames: Iterable[np.ndarray], rate: float) -> Iterator[Shot]:
        """What the cameras see of each frame. Stamps count from zero."""
        rng, link = np.random.default_rng(self.seed), np.random.default_rng([self.seed, 1])
        frames = iter(frames)
        first = next(frames, None)
        if first is None:
            return
        check_image(first, "frame 0")
        size = self._truth_size(size_of(first))
        moments = self._moments(itertools.chain([first], frames), rate, size)
        if self.phase or self.rolling_shutter or self.exposure:
            moments = with_velocity(moments)
        cameras, lenses = reference_cameras(self, size), self.lenses(size)
        lag = self.phase / rate
        under_way: list[Delivery] = []
        last_arrival = dict.fromkeys(cameras, 0.0)
        for index, moment in enumerate(moments):
            taken = {}
            if index // self.every != (index - 1) // self.every:
                for name, camera in cameras.items():
                    taken[name] = image = film_reference(self, moment, camera, lag, rng)
                    time = moment.time + lag
                    arrival = time + self.late + link.uniform(0, self.jitter)
                    last_arrival[name] = arrival = max(arrival, last_arrival[name])
                    under_way.append(Delivery(name, time + self.clock_offset, arrival, image))
            under_way.sort(key=lambda each: each.arrival)
            arrived = tuple(each for each in under_way if each.arrival <= moment.time + 1e-9)
            del under_way[: len(arrived)]
            truth, low = film_low(self, moment, self._cameras(size)["truth"], rng)
            yield Shot(moment.time, truth, low, taken.get("reference"), arrived, lenses)

    def homography(self, size: Size, camera: str = "reference", time: float = 0) -> np.ndarray:
        """The true map from reference pixels to low pixels, for a truth of this size."""
        cameras = self._cameras(size)
        reference, low = cameras[camera], cameras["low"]
        ideal = resize_matrix(size, low.size) @ reference.pose(time)
        lenses = reference.lens, low.lens
        return raw_homography(ideal, reference.size, lenses) if any(lenses) else ideal

    def camera_infos(self, size: Size) -> dict[str, dict[str, Any]]:
        """CameraInfo fields for the "truth" of this size, the "low" camera and each reference."""
        return {name: camera.info for name, camera in self._cameras(size).items()}

    def lenses(self, size: Size) -> dict[str, Lens | None]:
        """The lenses that `camera_infos` describes."""
        return {name: camera.lens for name, camera in self._cameras(size).items()}

    def _cameras(self, size: Size) -> dict[str, SimulatedCamera]:
        low_size = size[0] // self.scale, size[1] // self.scale
        return {
            "truth": SimulatedCamera(size, size, 1, self.distortion),
            "low": SimulatedCamera(size, low_size, 1 / self.scale, self.distortion),
            **reference_cameras(self, size),
        }

    def _moments(
        self, frames: Iterable[np.ndarray], rate: float, size: Size
    ) -> Iterator[MovingView]:
        for index, frame in enumerate(frames):
            check_image(frame, f"frame {index}")
            yield MovingView(index / rate, crop_to_shape(frame, size, self.scale))

    def _truth_size(self, frame_size: Size) -> Size:
        width, height = self.size or frame_size
        if min(width, height) < self.scale:
            raise HstrError(
                f"{width}x{height} is too small for scale {self.scale}: use more pixels"
            )
        return width - width % self.scale, height - height % self.scale


def rig_pictures(shots: Iterable[Shot]) -> Iterator[Picture]:
    for shot in shots:
        for camera, stamp, arrival, image in shot.arrived:
            yield Picture(camera, stamp, image, shot, arrival, shot.lenses.get(camera))
        yield Picture(None, shot.stamp, shot.low, shot, shot.stamp, shot.lenses.get("low"))
