"""Run all four nodes: how many fused frames get tracks, how soon, and at what cost.

Give a detector as in -p detector:=detr/model.onnx -p tiles:=false.
"""

from __future__ import annotations

import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from live_graph import DRAIN, IMAGE, NODES, TRACKS, Bench, make_parser, run, spread
from vision_msgs.msg import Detection2DArray

DETECTIONS = "hstr/detections"


def main(stack: ExitStack) -> None:
    args = make_parser(__doc__, 20).parse_args()
    logs = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    bench = Bench(stack, f"/tracks_{os.getpid()}", logs)
    bench.start(NODES, args.parameters)
    bench.start_cameras(args)
    for topic in DETECTIONS, TRACKS:
        bench.listen(Detection2DArray, topic)
    bench.warm_up()
    before, start = bench.cpu_seconds(), time.monotonic()
    bench.play(args.seconds)
    used, seconds = bench.cpu_seconds() - before, time.monotonic() - start
    bench.spin(DRAIN)
    print(f"{'output':22}{bench.output()}")
    print(f"{'low frames':22}{len(bench.sent)}, of which {bench.fused()} fused")
    for topic in IMAGE, TRACKS, DETECTIONS:
        latencies = bench.latencies(topic)
        print(f"{topic:22}{len(latencies)}; after the low frame, {spread(latencies)}")
    bench.print_costs(used, seconds)


if __name__ == "__main__":
    run(main)
