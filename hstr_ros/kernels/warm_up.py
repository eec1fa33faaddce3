"""Compile the kernels before the first frame needs them."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from hstr_ros.kernels import align, composite, filters
from hstr_ros.kernels.compare import Comparison, Tolerance
from hstr_ros.kernels.warp import Warper


@lru_cache(maxsize=None)
def warm_up() -> None:
    """It takes seconds once on each computer. After that, Numba loads them from its cache."""
    # Once glibc has freed a block this large, it keeps smaller ones for reuse. Else it maps each
    # frame's buffers anew, and their page faults take a sixth of the time.
    np.empty(31 * 2**20, np.uint8)
    low, mask, taps = np.zeros((2, 2, 3), np.uint8), np.ones((2, 2), np.float32), np.ones(1)
    grey = filters.blur(low[..., 0], taps)
    flow = align.refine_flow(grey, align.with_next_row(grey), np.eye(3), np.stack([mask, mask]))
    sharp = Warper(low)(align.sampling_grid(flow, np.eye(3)), 3)
    seen = filters.blur(filters.reduce(sharp, np.ones(3), 3), taps)
    Comparison(low, seen).weigh(Tolerance((1, 1), (1, 1), (1, 1), 1, 1, 1, 1, 1), flow, mask)
    composite.blend(composite.enlarge(seen, 3), composite.add_detail(seen, sharp, seen, mask), mask)
