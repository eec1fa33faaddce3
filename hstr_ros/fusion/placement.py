"""Where one camera's references lie in the low frame: as given, as before, or registered anew."""

from __future__ import annotations

from collections import deque

import numpy as np

from hstr_ros.core.frames import SAME_TIME, CameraFrame
from hstr_ros.core.images import Size, resize_matrix, size_of
from hstr_ros.fusion.reference import Reference
from hstr_ros.registration import Registrar
from hstr_ros.registration.lens import Lenses

_MAX_GIVEN = 16


class Placement:
    def __init__(self) -> None:
        self.last: tuple[Size, np.ndarray] | None = None  # a reference's size and homography
        self._given: deque[tuple[float, np.ndarray]] = deque(maxlen=_MAX_GIVEN)
        self._registrar = Registrar()
        self._seeded = False  # `last` comes from a rig, and the registrar has not had it yet

    def start_from(self, size: Size, homography: np.ndarray) -> None:
        self.last, self._seeded = (size, homography), True

    def give(self, matrix: np.ndarray, stamp: float) -> None:
        self._given.append((stamp, matrix))

    def forget_given(self, until: float) -> None:
        self._given = deque((given for given in self._given if given[0] > until), _MAX_GIVEN)

    def restart(self) -> None:
        self._registrar.reset()
        self.last = None

    def resize_low(self, matrix: np.ndarray) -> None:
        self._given = deque(((stamp, matrix @ h) for stamp, h in self._given), _MAX_GIVEN)
        self.last = self.last and (self.last[0], matrix @ self.last[1])

    def known(self, reference: Reference, borrow: bool) -> tuple[np.ndarray | None, bool]:
        """A homography that needs no registration, and whether it is this reference's own."""
        if self._given:
            stamp, matrix = min(reversed(self._given), key=lambda g: abs(g[0] - reference.stamp))
            return matrix, abs(stamp - reference.stamp) <= SAME_TIME
        if borrow and self.last and self.last[0] == size_of(reference.image):
            return self.last[1], False
        return None, False

    def register(
        self, reference: Reference, low: CameraFrame, guess: np.ndarray | None, lenses: Lenses
    ) -> np.ndarray | None:
        if guess is None and self._seeded and self.last:
            size, homography = self.last
            guess = homography @ resize_matrix(size_of(reference.image), size)
        found = self._registrar.update(reference.image, low.image, guess, lenses)
        self._seeded &= not found or found.stale
        return found.homography if found else None
