"""The life of a node's process. Heavy imports wait until the signals are in hand."""

from __future__ import annotations

import ctypes
import importlib
import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any

from hstr_ros.errors import HstrError

REFUSED = 1  # the exit status for a bad setting, which a restart would not mend
STARTING = 30  # seconds within which that ends the launch
LAUNCH_PID = "HSTR_LAUNCH_PID"  # the variable that names the process with which a node ends
SIGNALS = signal.SIGINT, signal.SIGTERM
POLL = 0.2  # seconds for which an idle node may overlook a signal
TRIM_EVERY = 5.0  # seconds
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h


def main(module: str, class_name: str) -> int:
    """Run a node until it finishes or is told to stop, and return the exit status."""
    # rclpy's own handlers would take the context away from a worker that is publishing.
    signals: list[int] = []
    for number in SIGNALS:
        signal.signal(number, lambda number, _: signals.append(number))
    _reuse_image_buffers()
    # OpenVINO has a cache of its own. This one would keep megabytes for each size ever compiled.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "0")

    import rclpy
    from rclpy.exceptions import ParameterException
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.logging import get_logger

    from hstr_ros.nodes.arguments import start_ros
    from hstr_ros.nodes.worker import BUSY

    node: Any = None
    code = 0
    try:
        start_ros()
        kind = getattr(importlib.import_module(module), class_name)
        if signals:  # a model that has begun to load cannot be interrupted
            rclpy.try_shutdown()
            return 0
        node = kind()
        executor = SingleThreadedExecutor()
        executor.add_node(node)
        trimmed = time.monotonic()
        while not signals and not node.finished and _launch_lives():
            executor.spin_once(timeout_sec=POLL)
            if sys.platform == "linux" and time.monotonic() > trimmed + TRIM_EVERY:
                ctypes.CDLL(None).malloc_trim(0)  # what compiling a model left free in the heap
                trimmed = time.monotonic()
    except (HstrError, OSError, ParameterException) as error:
        logger = node.get_logger() if node else get_logger(Path(sys.argv[0]).name)
        logger.fatal(" ".join(str(error).split()))
        code = REFUSED
    except Exception:
        traceback.print_exc()
        code = os.EX_SOFTWARE
    for number in SIGNALS:  # a terminal and launch may each send one
        signal.signal(number, signal.SIG_IGN)
    if node:
        node.destroy_node()
    rclpy.try_shutdown()
    if any(thread.name == BUSY for thread in threading.enumerate()):
        os._exit(code)  # Python would abort if a thread in native code woke while it was ending
    return code


def _launch_lives() -> bool:
    """A launch that is killed cannot stop its nodes. With a launch prefix, it is no parent."""
    try:
        os.kill(int(os.environ.get(LAUNCH_PID) or os.getpid()), 0)  # signal 0 only asks
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def _reuse_image_buffers() -> None:
    """By default glibc hands each large buffer back to the kernel, and faults it in again."""
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 128 << 20)
        libc.mallopt(M_ARENA_MAX, 1)  # or each thread keeps spare buffers of its own
