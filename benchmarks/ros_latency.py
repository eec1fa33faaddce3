"""Play footage as two cameras through both nodes, and measure frames out, latency and memory.

Run it with `make bench-ros`, or directly in a shell that has sourced the colcon install.
"""

from __future__ import annotations

import argparse
import math
import os
import tempfile
import time
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from statistics import fmean

from live_graph import DRAIN, IMAGE, Bench, machine, make_parser, run, spread

from hstr_ros import Fuser
from hstr_ros.errors import HstrError

NODES = "fusion_node", "registration_node"


def alone(bench: Bench, args: argparse.Namespace) -> list[float]:
    """Seconds that a default Fuser takes here for each frame of the same cameras, at their rate."""
    fuser = Fuser(scale=args.scale)

    def step(stamp: int) -> float:
        start = time.monotonic()
        for name, image in bench.cameras.take():
            (fuser.fuse if name == "low" else fuser.add_reference)(image, stamp / 1e9)
        return time.monotonic() - start

    for stamp in islice(bench.moments(math.inf), round(3 * args.rate)):  # as the node's warm-up
        step(stamp)
    return [step(stamp) for stamp in bench.moments(args.seconds)]


def main(stack: ExitStack) -> None:
    args = make_parser(__doc__, seconds=30).parse_args()
    logs = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    bench = Bench(stack, f"/bench_{os.getpid()}", logs)
    bench.start_cameras(args)
    bench.start(NODES, [f"scale:={args.scale}", *args.parameters])
    bench.warm_up()
    before = {name: node.cpu_seconds() for name, node in bench.nodes.items()}
    bench.play(args.seconds)
    busy = {name: node.cpu_seconds() - before[name] for name, node in bench.nodes.items()}
    bench.spin(DRAIN)

    sent, latencies = len(bench.sent), bench.latencies(IMAGE)
    inside = [bench.statuses[stamp].latency for stamp in bench.sent if stamp in bench.statuses]
    if not latencies or not inside:
        raise HstrError(f"no frame came out:\n{bench.nodes['fusion_node'].log}")
    print(f"frames in            {sent} ({sent / args.seconds:.1f} Hz)")
    print(f"frames out           {len(latencies)} ({len(latencies) / sent:.1%})")
    print(f"of those, fused      {bench.fused() / len(inside):.1%}")
    print(f"publish to receipt   {spread(latencies)}")
    print(f"within fusion_node   {spread(inside)}")
    if not args.parameters:
        ours, own = 1000 * fmean(latencies), 1000 * fmean(alone(bench, args))
        print(
            f"mean                 {ours:.1f} ms, the Fuser alone {own:.1f}: {ours / own - 1:+.0%}"
        )
    for name, node in bench.nodes.items():
        cores = busy[name] / args.seconds
        print(f"{name:20} {node.megabytes('VmHWM'):.0f} MB at most, {cores:.2f} cores")
    for name, rate in ("low", args.rate), ("reference", args.rate / args.every):
        print("{:20} {}x{} at {:g} Hz".format(f"{name} camera", *bench.cameras.sizes[name], rate))
    print(f"machine              {machine()}")


if __name__ == "__main__":
    run(main)
