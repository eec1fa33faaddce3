"""Each node's processor time for a low frame, and its memory, at a rate that all keep up with.

Run it with `make bench-nodes`, or directly in a shell that has sourced the colcon install.
"""

from __future__ import annotations

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from live_graph import DRAIN, TRACKS, Bench, machine, make_parser, run
from vision_msgs.msg import Detection2DArray

NODES = "fusion_node", "registration_node", "detection_node", "tracking_node"


def main(stack: ExitStack) -> None:
    parser = make_parser(__doc__, seconds=10)
    parser.set_defaults(rate=5)
    args = parser.parse_args()
    logs = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    bench = Bench(stack, f"/bench_{os.getpid()}", logs)
    bench.start_cameras(args)
    bench.listen(Detection2DArray, TRACKS)
    bench.start(NODES, [f"scale:={args.scale}", *args.parameters])
    flight = [f"width:={args.size[0]}", f"height:={args.size[1]}", f"rate:={args.rate}"]
    bench.start(["replay_node"], flight, below="/unheard")
    bench.warm_up()
    before = {name: node.cpu_seconds() for name, node in bench.nodes.items()}
    bench.play(args.seconds)
    busy = {name: node.cpu_seconds() - before[name] for name, node in bench.nodes.items()}
    bench.spin(DRAIN)

    sent = len(bench.sent)
    print(f"{len(bench.latencies(TRACKS))} of {sent} frames were tracked, on {machine()}")
    for name, node in bench.nodes.items():
        print(f"{name:20} {1000 * busy[name] / sent:6.1f} ms {node.megabytes('VmHWM'):6.0f} MB")


if __name__ == "__main__":
    run(main)
