import subprocess
import sys

SCRIPT = """
import gc, signal
from hstr_ros import Fuser

signal.signal(signal.SIGTERM, lambda *_: print("handled"))
fusers = [Fuser(backend="openvino") for _ in range(2)]
while fusers:
    del fusers[0]
    gc.collect()
signal.raise_signal(signal.SIGTERM)
"""


def test_signals_are_handled_after_fusers_are_freed():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True) == "handled\n"
