"""Where one camera's references lie in the low frame: as given, as before, or registered anew."""

from __future__ import annotations

from collections import deque

import numpy as np

from hstr_ros.core.frames import SAME_TIME, CameraFrame
from hstr_ros.core.images import resize_matrix, size_of
from hstr_ros.fusion.cache import Reference
from hstr_ros.fusion.calibration import Calibration
from hstr_ros.fusion.pair import Pair
from hstr_ros.registration import Registrar
from hstr_ros.registration.lens import Lenses

_MAX_GIVEN = 16
# A homography from another moment serves while it fits this well, and this nearly as well as the
# last one that was registered. The flow takes up the rest.
_FITS, _AS_WELL = 0.75, 0.96


class Locator:
    def __init__(self) -> None:
        self._given: deque[tuple[float, np.ndarray]] = deque(maxlen=_MAX_GIVEN)
        self.restart()

    def restart(self) -> None:
        self._registrar, self._has_registered = Registrar(), False
        self._fit = 0.0

    def give(self, matrix: np.ndarray, stamp: float) -> None:
        self._given.append((stamp, matrix))

    def forget_given(self, until: float) -> None:
        self._given = deque((given for given in self._given if given[0] > until), _MAX_GIVEN)

    def resize_low(self, matrix: np.ndarray) -> None:
        self._given = deque(((stamp, matrix @ h) for stamp, h in self._given), _MAX_GIVEN)

    def locate(
        self,
        reference: Reference,
        low: CameraFrame,
        known: Calibration,
        lenses: Lenses,
        own_frame: bool,
    ) -> Pair | None:
        """None if it cannot be registered. `own_frame` says that `low` is of its moment."""
        size, guess, sure = size_of(reference.image), None, not own_frame
        if self._given:
            stamp, guess = min(reversed(self._given), key=lambda g: abs(g[0] - reference.stamp))
            # With the clocks apart, even its own may have been found against the wrong frame.
            sure |= abs(stamp - reference.stamp) <= SAME_TIME and not known.clock_offset
        elif known.size == size and not (own_frame and known.wants_registration):
            guess = known.homography
        if guess is not None:
            pair = Pair(reference.image, low, guess, lenses)
            if sure or pair.fit >= max(_FITS, _AS_WELL * self._fit):
                return pair
        elif known.homography is not None and not self._has_registered:  # it is from a rig
            guess = known.homography @ resize_matrix(size, known.size)
        found = self._registrar.update(reference.image, low.image, guess, lenses)
        self._has_registered |= bool(found and not found.stale)
        if not found:
            return None
        pair = Pair(reference.image, low, found.homography, lenses)
        self._fit = pair.fit
        return pair
