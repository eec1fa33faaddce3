"""All the reference cameras of one Fuser, by name."""

from __future__ import annotations

from typing import Dict, Mapping

from hstr_ros.core.flow import Flow
from hstr_ros.core.frames import History
from hstr_ros.core.images import Size
from hstr_ros.errors import HstrError
from hstr_ros.fusion.camera import ReferenceCamera
from hstr_ros.fusion.reference import Reference
from hstr_ros.fusion.rig import Rig
from hstr_ros.fusion.view import View
from hstr_ros.registration.lens import Lens

MAX_CAMERAS = 16


class CameraSet(Dict[str, ReferenceCamera]):
    """A camera is made when it is first named. The low camera's lens is `lenses[None]`."""

    def __init__(self, lenses: Mapping[str | None, Lens | None], rig: Rig | None) -> None:
        self._lenses, self._flow = lenses, Flow()
        if rig:
            for name, camera in rig.cameras.items():
                self[name].start_from(camera, rig.blur)

    def __missing__(self, name: str) -> ReferenceCamera:
        if len(self) == MAX_CAMERAS:
            raise HstrError(f"{name!r} is one camera too many: use at most {MAX_CAMERAS} names")
        self[name] = ReferenceCamera(self._flow)
        self.fit_lenses()
        return self[name]

    @property
    def blur(self) -> float:
        """The low camera's. A poor match makes it seem more, so the least is taken."""
        return min((each.blur for each in self.values() if each.blur is not None), default=0.0)

    @property
    def overshoot(self) -> float:
        """The low camera's. A soft reference makes it seem more, so the least is taken."""
        return min((each.overshoot for each in self.values() if each.overshoot), default=1.0)

    @property
    def density(self) -> float:
        """The most pixels that any has across a low pixel, or 0 while none is registered."""
        return max((each.density or 0 for each in self.values()), default=0)

    def rig(self, low_size: Size) -> Rig | None:
        known = {name: rig for name, each in self.items() if (rig := each.rig)}
        return Rig(low_size, self.blur, known) if known else None

    def fit_lenses(self) -> None:
        for name, each in self.items():
            each.set_lenses((self._lenses.get(name), self._lenses.get(None)))

    def choose(self, history: History, view: View, stamp: float, max_age: float) -> list[Reference]:
        return [r for each in self.values() for r in each.choose(history, view, stamp, max_age)]

    def why_unfused(self, stamp: float, max_age: float, low_is_frozen: bool) -> str:
        cached = [(camera, each) for camera in self.values() for each in camera.references]
        if not cached:
            return "no reference has arrived"
        camera, nearest = min(cached, key=lambda pair: abs(pair[0].time(pair[1]) - stamp))
        age = stamp - camera.time(nearest)
        if camera.frozen:
            return "the reference camera is frozen"
        if abs(age) > max_age:
            return f"the nearest reference is {abs(age):.1f} s {'old' if age > 0 else 'ahead'}"
        frozen = ", and the low camera is frozen" * low_is_frozen
        if nearest.homography is None:
            return "the reference could not be registered" + frozen
        if nearest.view and not nearest.prepared:
            return "the reference lies outside the view"
        return "the reference does not match the low frame" + frozen
