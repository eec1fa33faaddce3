"""A generated drone flight, as a source of frames for demos and tests that have no camera."""

from __future__ import annotations

import itertools
from typing import Iterator

import numpy as np

from hstr_ros.simulation.road import RoadScene


class Flight(RoadScene):
    """An endless iterable of BGR frames at `rate`. A seed always gives the same flight."""

    rate = 30.0

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.frame(index / self.rate) for index in itertools.count())
