"""Getting one engine without holding up the frames: from the cache, or from another process."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress

from hstr_ros.backends.tensorrt.cache import EngineSpec
from hstr_ros.backends.tensorrt.engine import Engine
from hstr_ros.errors import HstrError

_ONE_AT_A_TIME = threading.Lock()  # a builder takes gigabytes, and times its kernels
# Before 3.10, Python forks if it is to close a child's files or give it a session. A fork stops
# OpenBLAS's threads, and a frame that waits for them then waits for ever. So the child does both.
_START = """
import os, runpy
os.setsid()  # Ctrl-C is for the parent to act on
os.closerange(3, 2**16)
runpy.run_module("hstr_ros.fusion.engine_builder", run_name="__main__")
"""


class BuildJob:
    """In the end it has either an `engine` or a `failure`."""

    def __init__(self, spec: EngineSpec) -> None:
        self.spec, self.failure = spec, ""
        self.engine: Engine | None = None
        self._cancelled = False
        self._process: subprocess.Popen[bytes] | None = None
        self._thread = threading.Thread(target=self._fulfil, daemon=True)
        with suppress(HstrError):
            self._load()
        if not self.engine:
            self._thread.start()

    def wait(self) -> None:
        if self._thread.is_alive():
            self._thread.join()

    def cancel(self) -> None:
        self._cancelled = True
        if self._process:
            self._process.kill()

    def _load(self) -> None:
        plan = self.spec.read()
        if plan is None:
            raise HstrError(f"{self.spec.path} is missing or damaged")
        self.engine = Engine(plan)

    def _fulfil(self) -> None:
        try:
            with _ONE_AT_A_TIME:
                if not self._cancelled:
                    self._build()
                    self._load()
        except OSError as error:
            self.failure = f"{self.spec} failed ({error}; XDG_CACHE_HOME moves the cache)"
        except Exception as error:  # or the note would say "building" for ever
            self.failure = f"{self.spec} failed ({error})"

    def _build(self) -> None:
        """A thread could not be stopped, and would take the node with it if TensorRT crashed."""
        log = self.spec.path.with_suffix(".log")
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-c", _START, str(os.getpid())],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
                close_fds=False,
            )
        if self._cancelled:
            self._process.kill()
        self._process.communicate(pickle.dumps(self.spec))
        status = self._process.returncode
        if status < 0:
            raise HstrError(
                f"the builder died of signal {-status}, as for lack of memory; see {log}"
            )
        if status:
            last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise HstrError(f"{last_line}; see {log}")
