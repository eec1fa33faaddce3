"""The demo's five nodes: the rate that they keep, their costs, and the time of `hstr check`.

Run it with `make bench-nodes`, or directly in a shell that has sourced the colcon install.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from hstr_ros.msg import FusionStatus
from live_graph import NODES, PREFIX, START_DEADLINE, STATUS, TRACKS, Bench, run, spread
from vision_msgs.msg import Detection2DArray

from hstr_ros.cli import options


def main(stack: ExitStack) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--size", type=options.size, metavar="WxH", help="the output's (default: the demo's)")
    add("--seconds", type=options.at_least(1), default=10, help="to measure for")
    add("-p", dest="parameters", action="append", default=[], metavar="NAME:=VALUE")
    args = parser.parse_args()
    logs = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    bench = Bench(stack, f"/bench_{os.getpid()}", logs)
    bench.listen(FusionStatus, STATUS)
    bench.listen(Detection2DArray, TRACKS)
    size = [f"{side}:={pixels}" for side, pixels in zip(("width", "height"), args.size or ())]
    start = time.monotonic()
    bench.start([*NODES, "replay_node"], size + args.parameters)
    while not bench.statuses and time.monotonic() < start + START_DEADLINE:
        bench.spin(0.1)
    print(f"{'first frame':22}{time.monotonic() - start:.1f} s after the nodes were started")
    bench.spin(5)
    bench.forget()
    before = bench.cpu_seconds()
    bench.spin(args.seconds)
    print(f"{'output':22}{bench.output()}")
    for topic, stamps in bench.received.items():
        print(f"{topic:22}{len(stamps) / args.seconds:.1f} Hz")
    print(f"{'within fusion_node':22}{spread([each.latency for each in bench.statuses.values()])}")
    bench.print_costs(bench.cpu_seconds() - before, args.seconds)

    start, check = time.monotonic(), [PREFIX / "lib/hstr_ros/hstr", "check"]
    subprocess.run([*check, "--ros-args", "-r", f"__ns:={bench.namespace}"], cwd=logs)
    print(f"{'hstr check':22}{time.monotonic() - start:.1f} s")


if __name__ == "__main__":
    run(main)
