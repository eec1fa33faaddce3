"""`record FILE` fuses a small scene on x86. `compare FILE` does so on Arm, and checks for NEON."""

from __future__ import annotations

import platform
import re
import sys

import numpy as np
from numba.core.dispatcher import Dispatcher

from hstr_ros import Fuser
from hstr_ros.fusion.rehearsal import pan
from hstr_ros.kernels import align, compare, composite, filters, warp

# Grey levels, RMS, by effort. On x86, the network may run in 8 bits.
TOLERANCE = {0: 0.5, 1: 1.5}
FLOAT_LANES = re.compile(r"\bf(?:add|sub|mul|mla)\s+v\d+\.4s")  # arithmetic on four floats


def fuse(low: np.ndarray, reference: np.ndarray, later: np.ndarray) -> dict[int, np.ndarray]:
    """By effort. The Fuser must find for itself where the narrower reference looks."""
    fuser, pictures = Fuser(), {}
    print(platform.machine(), fuser.backend_note, flush=True)
    for effort in TOLERANCE:
        fuser.reset()
        fuser.effort = effort
        fuser.add_reference(reference, 0)
        fuser.fuse(low, 0)
        frame = fuser.fuse(later, 1 / 30)
        assert frame.fused, frame.reason
        pictures[effort] = frame.image
    assert not np.array_equal(pictures[0], pictures[1]), "the network did not run"
    return pictures


def record(path: str) -> None:
    lows, references, _ = pan((64, 48), 4, 0.75, False, seed=1)
    scene = lows[0], references[0], lows[1]
    pictures = fuse(*scene)
    np.savez(path, *scene, *pictures.values())


def check_pictures(path: str) -> None:
    low, reference, later, *wanted = np.load(path).values()
    for effort, picture in fuse(low, reference, later).items():
        error = picture.astype(float) - wanted[effort]
        rms = np.sqrt(np.mean(error**2))
        print(
            f"effort {effort}: {rms:.3f} grey levels RMS from x86, {abs(error).max():.0f} at most"
        )
        assert rms <= TOLERANCE[effort]


def check_neon() -> None:
    """Numba keeps the assembly only of what it has just compiled, so its cache must be empty."""
    kernels = {
        f"{module.__name__}.{name}": kernel
        for module in (align, compare, composite, filters, warp)
        for name, kernel in vars(module).items()
        if isinstance(kernel, Dispatcher) and not kernel.targetoptions.get("no_cpython_wrapper")
        if kernel.__module__ == module.__name__
    }
    counts = {
        name: min((len(FLOAT_LANES.findall(x)) for x in kernel.inspect_asm().values()), default=0)
        for name, kernel in kernels.items()
    }
    print("NEON instructions:", counts)
    assert counts and all(counts.values())


if __name__ == "__main__":
    if sys.argv[1] == "record":
        record(sys.argv[2])
    else:
        assert platform.machine() == "aarch64"
        try:
            check_pictures(sys.argv[2])
        finally:
            check_neon()
