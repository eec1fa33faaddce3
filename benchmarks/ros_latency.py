"""Play footage as two cameras through all four nodes: frames out, latency, processor and memory.

Run it with `make bench-ros`, or directly in a shell that has sourced the colcon install.
"""

from __future__ import annotations

import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from diagnostic_msgs.msg import DiagnosticArray
from live_graph import DRAIN, IMAGE, NODES, START_DEADLINE, TRACKS, Bench, make_parser, run, spread
from vision_msgs.msg import Detection2DArray

from hstr_ros.errors import HstrError
from hstr_ros.nodes.topics import message_type
from hstr_ros.recordings.bag.library import COMPRESSED_IMAGE, COMPRESSED_VIDEO

VIEWERS = {"h264": COMPRESSED_VIDEO, "compressed": COMPRESSED_IMAGE}


def main(stack: ExitStack) -> None:
    parser = make_parser(__doc__, seconds=30)
    parser.add_argument("--viewer", choices=VIEWERS, help="also listen to this form of the output")
    args = parser.parse_args()
    logs = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    bench, efforts = Bench(stack, f"/bench_{os.getpid()}", logs), []

    def note_effort(report: DiagnosticArray) -> None:
        outputs = (each for each in report.status if each.name.endswith(": output"))
        efforts.extend(float(x.value) for each in outputs for x in each.values if x.key == "effort")

    bench.node.create_subscription(DiagnosticArray, "/diagnostics", note_effort, 10)
    bench.start_cameras(args)
    bench.listen(Detection2DArray, TRACKS)
    if args.viewer:
        bench.listen(message_type(VIEWERS[args.viewer]), f"{IMAGE}/{args.viewer}")
    start = time.monotonic()
    bench.start(NODES, args.parameters)
    bench.play(START_DEADLINE, until=bench.fused)
    first = time.monotonic() - start
    bench.warm_up()
    before, efforts[:] = bench.cpu_seconds(), []
    bench.play(args.seconds)
    busy, effort = bench.cpu_seconds() - before, sum(efforts) / max(len(efforts), 1)
    bench.spin(DRAIN)

    sent = len(bench.sent)
    inside = [bench.statuses[stamp].latency for stamp in bench.sent if stamp in bench.statuses]
    if not inside:
        raise HstrError(f"no frame came out:\n{bench.nodes['fusion_node'].log}")
    for name, rate in ("low", args.rate), ("reference", args.rate / args.every):
        print("{:22}{}x{} at {:g} Hz".format(f"{name} camera", *bench.cameras.sizes[name], rate))
    print(f"{'output':22}{bench.output()}")
    print(f"{'mean effort':22}{effort:.2f}")
    print(f"{'first fused frame':22}{first:.1f} s after the nodes were started")
    print(f"{'frames in':22}{sent}, and {bench.fused() / sent:.1%} of them came out fused")
    for topic in bench.received:
        latencies = bench.latencies(topic)
        print(f"{topic:22}{len(latencies) / sent:.1%}; {spread(latencies)}")
    print(f"{'within fusion_node':22}{spread(inside)}")
    bench.print_costs(busy, args.seconds)


if __name__ == "__main__":
    run(main)
