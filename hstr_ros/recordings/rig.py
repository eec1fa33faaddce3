"""A simulated rig of cameras, made from any sharp video."""

from __future__ import annotations

import itertools
import math
from typing import Any, Iterable, Iterator, Mapping, NamedTuple

import cv2
import numpy as np

from hstr_ros.core.homography import centre, corners, placement
from hstr_ros.core.images import Size, check_image, check_size, resize_matrix, size_of
from hstr_ros.errors import HstrError
from hstr_ros.fusion.pipeline import Picture
from hstr_ros.registration.lens import Lens, raw_homography, undistorted
from hstr_ros.simulation.cameras import Camera, reference_cameras
from hstr_ros.simulation.motion import Moment, with_velocity
from hstr_ros.simulation.sensor import low_picture, reference_picture, resize
from hstr_ros.simulation.settings import RigSettings

HILLS = 1.3, 0.9  # across and down the view, for parallax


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
                    light = self._film(moment, camera, lag, self.rolling_shutter, self.parallax)
                    taken[name] = image = reference_picture(self, light, camera, rng)
                    time = moment.time + lag
                    arrival = time + self.late + link.uniform(0, self.jitter)
                    last_arrival[name] = arrival = max(arrival, last_arrival[name])
                    under_way.append(Delivery(name, time + self.clock_offset, arrival, image))
            under_way.sort(key=lambda each: each.arrival)
            arrived = tuple(each for each in under_way if each.arrival <= moment.time + 1e-9)
            del under_way[: len(arrived)]
            truth, low = self._low(moment, size, rng)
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

    def _cameras(self, size: Size) -> dict[str, Camera]:
        low_size = size[0] // self.scale, size[1] // self.scale
        return {
            "truth": Camera(size, size, 1, self.distortion),
            "low": Camera(size, low_size, 1 / self.scale, self.distortion),
            **reference_cameras(self, size),
        }

    def _moments(self, frames: Iterable[np.ndarray], rate: float, size: Size) -> Iterator[Moment]:
        for index, frame in enumerate(frames):
            check_image(frame, f"frame {index}")
            yield Moment(index / rate, self._crop(frame, size))

    def _truth_size(self, frame_size: Size) -> Size:
        width, height = self.size or frame_size
        if min(width, height) < self.scale:
            raise HstrError(
                f"{width}x{height} is too small for scale {self.scale}: use more pixels"
            )
        return width - width % self.scale, height - height % self.scale

    def _crop(self, frame: np.ndarray, size: Size) -> np.ndarray:
        """The frame's middle, in the truth's shape. A few spare pixels are cut, not resampled."""
        width, height = size_of(frame)
        factor = min(width / size[0], height / size[1])
        if 0 <= width - size[0] < self.scale and 0 <= height - size[1] < self.scale:
            factor = 1
        across, down = (max(round(side * factor), 1) for side in size)
        left, top = (width - across) // 2, (height - down) // 2
        return frame[top : top + down, left : left + across]

    def _low(
        self, moment: Moment, size: Size, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The truth, which is bent and shaken with the low camera but sharp, and the low frame."""
        cameras = self._cameras(size)
        readout = self.rolling_shutter / self.scale  # it has fewer rows to read
        truth = light = resize(self._film(moment, cameras["truth"], 0, readout, sharp=True), size)
        if self.exposure:
            light = resize(self._film(moment, cameras["truth"], 0, readout), size)
        return truth, low_picture(self, light, cameras["low"].size, rng)

    def _film(
        self,
        moment: Moment,
        camera: Camera,
        lag: float,
        readout: float,
        parallax: float = 0,
        sharp: bool = False,
    ) -> np.ndarray:
        """The light on a camera's sensor, at the source's resolution so that it stays sharp."""
        size, view = camera.view, moment.view
        factor = max(view.shape[1] / size[0], 1) / camera.density
        fine = round(camera.size[0] * factor), round(camera.size[1] * factor)
        to_view = (
            resize_matrix(size, size_of(view)) @ self._fit(size) @ camera.pose(moment.time + lag)
        )
        exposure = 0 if sharp else self.exposure
        if not (lag or readout or parallax or exposure or self.vibration or camera.distortion):
            if np.allclose(to_view, resize_matrix(camera.size, size_of(view)), 0, 1e-6):
                return view
            matrix = (to_view @ resize_matrix(fine, camera.size))[:2]
            flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
            return cv2.warpAffine(view, matrix, fine, flags=flags, borderMode=cv2.BORDER_REFLECT)
        places = cv2.transform(camera.grid(fine), to_view[:2])
        pixel = view.shape[1] / size[0]  # of the output, in the view's
        if parallax:
            hills = np.cos(2 * np.pi * (places / size_of(view) - 0.5) * HILLS).prod(-1)
            places[..., 0] += parallax * pixel / 2 * hills
        delays = lag + readout * np.linspace(-0.5, 0.5, fine[1])
        return moment.film(places, delays, exposure, self.vibration * pixel)

    def _fit(self, size: Size) -> np.ndarray:
        """A barrel sees more than an ideal lens: shrink its view to what the footage shows."""
        corner = corners(size)[0]
        ideal = undistorted(corner, Camera(size, size, 1, self.distortion).lens)
        ratio = math.dist(corner, centre(size)) / math.dist(ideal, centre(size))
        return placement(size, min(ratio, 1), 0, centre(size))


def rig_pictures(shots: Iterable[Shot]) -> Iterator[Picture]:
    for shot in shots:
        for camera, stamp, arrival, image in shot.arrived:
            yield Picture(camera, stamp, image, shot, arrival, shot.lenses.get(camera))
        yield Picture(None, shot.stamp, shot.low, shot, shot.stamp, shot.lenses.get("low"))
