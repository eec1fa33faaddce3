"""With this folder on a node's path, its backend does what the file `fault` says."""

import time
from pathlib import Path

import numpy as np

from hstr_ros.backends.openvino import OpenVino

run, start = OpenVino.run, OpenVino.__init__


def fault():
    return Path("fault").read_text()


def slow_start(self, weights):
    while fault() == "load":
        time.sleep(0.01)
    start(self, weights)


def faulty_run(self, graph, inputs, keep=False):
    kind = fault()
    if kind == "throw":
        raise RuntimeError("the device is lost")
    time.sleep({"slow": 0.1, "hang": 3600}.get(kind, 0))
    outputs = run(self, graph, inputs, keep)
    if kind == "nan":
        return {n: x * np.nan if x.dtype.kind == "f" else x for n, x in outputs.items()}
    return outputs


OpenVino.run, OpenVino.__init__ = faulty_run, slow_start
