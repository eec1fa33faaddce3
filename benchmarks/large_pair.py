"""Measure the memory and the time for one large pair, in which the reference sees a quarter.

    python benchmarks/large_pair.py [WIDTH HEIGHT]

The size is the output's and the reference's. The ground is generated.
"""

from __future__ import annotations

import resource
import sys
import time

from hstr_ros import Fuser
from hstr_ros.core.images import bicubic
from hstr_ros.evaluation.metrics import psnr
from hstr_ros.recordings.flight import Flight

width, height = size = tuple(map(int, sys.argv[1:])) or (4032, 3024)
truth = bicubic(next(iter(Flight((width // 2, height // 2), 0))), size)
low = bicubic(truth, (width // 4, height // 4))
fuser, start = Fuser("geometry"), time.process_time()
fuser.add_reference(bicubic(truth[height // 4 : -height // 4, width // 4 : -width // 4], size), 0)
frame = fuser.fuse(low, 0)
seconds = time.process_time() - start
gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
gain = psnr(frame.image, truth) - psnr(bicubic(low, size), truth)
print(f"{gigabytes:.2f} GB, {seconds:.0f} s of CPU time")
print(f"coverage {frame.coverage:.0%}, {gain:+.2f} dB over bicubic")
