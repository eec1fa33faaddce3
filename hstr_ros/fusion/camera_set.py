"""All the reference cameras of one Fuser, by name."""

from __future__ import annotations

from typing import Dict, Mapping

from hstr_ros.core.frames import CameraFrame
from hstr_ros.core.images import Size
from hstr_ros.errors import HstrError
from hstr_ros.fusion.calibration import Calibration
from hstr_ros.fusion.camera import ReferenceCamera
from hstr_ros.fusion.rig import Rig
from hstr_ros.registration.lens import Lens

MAX_CAMERAS = 16
# Without a limit from the user, a reference serves for this many seconds. That of a slow camera
# serves for this many of its periods, up to the longest.
USUAL_AGE, PERIODS, LONGEST_AGE = 2.5, 1.5, 30.0


class CameraSet(Dict[str, ReferenceCamera]):
    """A camera is made when it is first named. The low camera's lens is `lenses[None]`."""

    def __init__(self, lenses: Mapping[str | None, Lens | None], rig: Rig | None) -> None:
        self._lenses = lenses
        if rig:
            for name, camera in rig.cameras.items():
                self[name] = ReferenceCamera(Calibration.from_rig(camera, rig.blur))
        self.fit_lenses()

    def __missing__(self, name: str) -> ReferenceCamera:
        if len(self) == MAX_CAMERAS:
            raise HstrError(f"{name!r} is one camera too many: use at most {MAX_CAMERAS} names")
        self[name] = ReferenceCamera()
        self.fit_lenses()
        return self[name]

    @property
    def blur(self) -> float:
        """The low camera's. A poor match makes it seem more, so the least is taken."""
        blurs = (each.calibration.blur for each in self.values())
        return min((blur for blur in blurs if blur is not None), default=0.0)

    @property
    def overshoot(self) -> float:
        """The low camera's. A soft reference makes it seem more, so the least is taken."""
        return min(
            filter(None, (each.calibration.overshoot for each in self.values())), default=1.0
        )

    @property
    def density(self) -> float:
        """The most pixels that any has across a low pixel, or 0 while none is registered."""
        return max((each.calibration.density for each in self.values()), default=0)

    @property
    def natural_age(self) -> float:
        period = max((each.cache.period for each in self.values()), default=0)
        return min(max(USUAL_AGE, PERIODS * period), LONGEST_AGE)

    def rig(self, low_size: Size) -> Rig | None:
        known = {name: rig for name, each in self.items() if (rig := each.calibration.to_rig())}
        return Rig(low_size, self.blur, known) if known else None

    def fit_lenses(self) -> None:
        for name, each in self.items():
            each.set_lenses((self._lenses.get(name), self._lenses.get(None)))

    def why_unfused(
        self, low: CameraFrame, max_age: float, in_view: bool, low_is_frozen: bool
    ) -> str:
        cached = [(camera, each) for camera in self.values() for each in camera.cache.references]
        if not cached:
            return "no reference has arrived"
        camera, nearest = min(cached, key=lambda pair: abs(pair[0].time(pair[1]) - low.stamp))
        age = low.stamp - camera.time(nearest)
        if camera.cache.frozen:
            return "the reference camera is frozen"
        if abs(age) > max_age:
            return f"the nearest reference is {abs(age):.1f} s {'old' if age > 0 else 'ahead'}"
        frozen = ", and the low camera is frozen" * low_is_frozen
        if not camera.is_registered(nearest):
            return "the reference could not be registered" + frozen
        if not in_view:
            return "the reference lies outside the view"
        return "the reference does not match the low frame" + frozen
