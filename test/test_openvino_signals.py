"""What OpenVINO does to a whole process. Each test needs a new one."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

SIGNALS = """
import gc, signal
from hstr_ros import Fuser

signal.signal(signal.SIGTERM, lambda *_: print("handled"))
fusers = [Fuser(backend="openvino") for _ in range(2)]
while fusers:
    del fusers[0]
    gc.collect()
signal.raise_signal(signal.SIGTERM)
"""

# OpenVINO's one-time set-up imports NumPy. A slow import lets the other thread catch up with it.
FIRST_RUN = """
import builtins, threading, time
import numpy as np
from hstr_ros.backends import openvino
from hstr_ros.core.weights import SHIPPED, Weights

openvino.CORES = 2
backend, together = openvino.OpenVino(Weights.load(SHIPPED / "lite.npz")), threading.Barrier(2)
backend.warm("fuse0_x2", concurrent=True)
inputs = {"low": np.zeros((1, 8, 8, 3), np.uint8), "blur": np.zeros(1, np.float32)}
program, done = backend._program_for("fuse0_x2", inputs), []

def run():
    together.wait()
    done.append(program.run(inputs))

plain_import = builtins.__import__
builtins.__import__ = lambda *x, **y: time.sleep(0.05) or plain_import(*x, **y)
other = threading.Thread(target=run)
other.start()
run()
other.join()
builtins.__import__ = plain_import
assert len(done) == 2
"""


def test_the_first_run_may_be_on_two_threads_at_once():
    subprocess.run([sys.executable, "-c", FIRST_RUN], check=True, timeout=120)


def test_signals_are_handled_after_fusers_are_freed():
    assert subprocess.check_output([sys.executable, "-c", SIGNALS], text=True) == "handled\n"
