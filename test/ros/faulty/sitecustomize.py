"""With this folder on a node's path, its backend does what the file `fault` says."""

import time
from pathlib import Path

import numpy as np

from hstr_ros import Fuser, HstrError
from hstr_ros.backends.openvino import OpenVino

run, start, fuse = OpenVino.run, OpenVino.__init__, Fuser.fuse


def fault():
    return Path("fault").read_text()


def slow_start(self, weights):
    while fault() == "load":
        time.sleep(0.01)
    if fault() == "refuse":
        raise HstrError("there is no such device: choose another")
    start(self, weights)


def faulty_run(self, graph, inputs, keep=False):
    kind = fault()
    if kind == "throw":
        raise RuntimeError("the device is lost")
    time.sleep({"slow": 0.1, "hang": 3600}.get(kind, 0))
    if kind == "stall":  # this one call waits until it is woken, and the others work
        Path("fault").write_text("")
        while fault() != "wake":
            time.sleep(0.01)
        Path("fault").write_text("")
    outputs = run(self, graph, inputs, keep)
    if kind == "nan":
        return {n: x * np.nan if x.dtype.kind == "f" else x for n, x in outputs.items()}
    return outputs


def buggy_fuse(self, *arguments):
    self.backend.live = False  # or frames would bypass the network while it compiles
    return {}["a bug"] if fault() == "bug" else fuse(self, *arguments)


OpenVino.run, OpenVino.__init__, Fuser.fuse = faulty_run, slow_start, buggy_fuse
