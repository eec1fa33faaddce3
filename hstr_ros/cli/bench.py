"""Time fusion and tracking on this computer, and score what fusion gains in tracking.

The reference camera gives every fourth frame. With PyTorch installed, it also times hstrnet and
the baseline, the published network in eager float32, at no more than 672x380.
"""

from __future__ import annotations

import argparse
import itertools
import json
import math
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterator

from hstr_ros.cli import options, terminal
from hstr_ros.errors import HstrError

if TYPE_CHECKING:
    from hstr_ros.evaluation.bench import Row

SIZE = options.REAL_SIZE
LABELLED_SIZE = 672, 380  # of the clips on which recall is scored
PARTS = "fusion", "ros", "perception", "tracking", "recall"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    options.add_video_argument(parser)
    add(
        "--size",
        type=options.size,
        action="append",
        metavar="WxH",
        help="the output's size; repeat it for several (default: 1920x1080)",
    )
    add(
        "--seconds",
        type=options.at_least(0),
        default=3.0,
        metavar="S",
        help="how long to time each row (default: %(default)s)",
    )
    add("--no-baseline", action="store_true", help="time the chosen model alone")
    add("--out", type=Path, metavar="FILE", help="also write the figures to a new JSON file")
    add(
        "--only",
        choices=PARTS,
        action="append",
        help="the times of fusion, ros or perception, or tracking or recall scores; repeatable",
    )
    add = parser.add_argument_group("scores on bicubic, fused video and the truth").add_argument
    count = options.at_least(1, int)
    add("--tracking", type=Path, metavar="DIR", help="clips with a gt.txt in MOT format, for IDF1")
    add("--objects", type=Path, metavar="DIR", help="folders of frames with boxes.txt, for recall")
    add("--detector", type=Path, metavar="ONNX", help="the detector whose recall is scored")
    add("--frames", type=count, default=300, metavar="N", help="of a clip (default: %(default)s)")
    add("--samples", type=count, default=4, metavar="N", help="for recall (default: %(default)s)")
    options.add_model_options(parser, scale=options.SCALE_FOR_GENERATED)


def run(args: argparse.Namespace) -> None:
    from hstr_ros.evaluation import bench_report
    from hstr_ros.outputs import new_output

    if args.effort == "auto":
        raise HstrError("a benchmark needs a fixed effort: give --effort a number from 0 to 1")
    if bool(args.detector) != bool(args.objects):
        raise HstrError("recall needs a detector and labelled clips: give --detector and --objects")
    with ExitStack() as stack:
        out = stack.enter_context(new_output(args.out)) if args.out else None
        parts = {"fusion": _rows, "ros": _ros_rows, "perception": _perception_rows}
        steps = [part(args) for name, part in parts.items() if name in (args.only or parts)]
        tracking, recall = _comparisons(args)
        rows = list(terminal.progress(itertools.chain(*steps), "timing"))
        about = {**bench_report.computer(), "footage": str(args.video or "a generated flight")}
        print(*(f"{key}: {value}" for key, value in about.items()), sep="\n")
        if rows:
            print(f"\n{bench_report.table(rows)}")
        if tracking:
            print(f"\n{bench_report.tracking_table(tracking)}")
        if recall:
            print(f"\n{bench_report.recall_table(recall)}")
        if "fusion" in (args.only or parts) and not (args.no_baseline or find_spec("torch")):
            print("\nThe published network's time needs PyTorch: pip install torch")
        if out:
            report = {"format": 1, **about, "rows": bench_report.records(rows)}
            report.update(tracking=tracking, recall=recall)
            out.write_text(json.dumps(report, indent=2) + "\n")


def _ros_rows(args: argparse.Namespace) -> Iterator[Row]:
    if find_spec("rclpy") and find_spec("cv_bridge"):
        from hstr_ros.cli.bench_ros import time_messages, time_overload

        sizes = args.size or [SIZE]
        for size in sizes:
            yield from time_messages(size, args.seconds)
        yield from time_overload(sizes[0], args.seconds)
    elif args.only:
        raise HstrError("timing messages needs rclpy and cv_bridge: source your ROS installation")


def _perception_rows(args: argparse.Namespace) -> Iterator[Row]:
    from hstr_ros.evaluation.bench_perception import time_crowd, time_pipeline

    sizes = args.size or [SIZE]
    yield from (time_pipeline(size, args.seconds) for size in sizes)
    yield time_crowd(sizes[0], args.seconds)


def _comparisons(args: argparse.Namespace) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """IDF1 for each clip and pair of cameras, and recall for each clip."""
    from hstr_ros.evaluation import bench_perception as bench
    from hstr_ros.evaluation import bench_perception_clips as clips
    from hstr_ros.perception import open_detector

    tracked, boxed = [], []
    if "tracking" in (args.only or PARTS):
        tracked = clips.tracking_clips(args.tracking, args.frames) if args.tracking else []
        tracked.append(clips.generated_flight(args.frames))
    if args.objects and "recall" in (args.only or PARTS):
        boxed = clips.object_clips(args.objects, (args.size or [LABELLED_SIZE])[0], args.frames)
    if not (tracked or boxed):
        return [], []
    fuser = options.make_fuser(args, scale=args.scale or 4)
    detector = open_detector(args.detector)
    runs = terminal.progress(list(itertools.product(tracked, (True, False))), "tracking")
    tracking = [bench.compare_tracking(clip, fuser, aligned) for clip, aligned in runs]
    recall = [
        bench.compare_recall(clip, fuser, detector, args.samples)
        for clip in terminal.progress(boxed, "detecting")
    ]
    return tracking, bench.with_total(recall)


def _rows(args: argparse.Namespace) -> Iterator[Row]:
    from hstr_ros.evaluation.bench import BASELINE_SIZE, film, time_fuser
    from hstr_ros.fusion.models import find_weights

    sizes, scale = args.size or [SIZE], args.scale or (4 if args.size else options.REAL_SCALE)
    weights = find_weights(args.model, args.weights)
    baseline = not args.no_baseline and find_spec("torch")
    own = weights if args.model == "hstrnet" else None
    # Beside the baseline, both models get a row: the one not chosen has its default weights.
    chosen = find_weights("lite", None) if baseline and own else weights
    for size in sizes:
        fuser, name = (
            options.make_fuser(args, model=chosen.model, weights=chosen, scale=scale),
            chosen.model,
        )
        shots = film(args.video, size, scale)
        yield time_fuser(name, fuser, shots, args.seconds)
        if name.startswith("lite"):
            yield time_fuser(f"{name}, looking ahead", fuser, shots, args.seconds, max_delay=1)
            yield time_fuser(f"{name}, no reference", fuser, shots, args.seconds, references=False)
        if name == "lite" and args.effort:
            fuser.effort = 0
            yield time_fuser("lite, effort 0", fuser, shots, args.seconds)
    if baseline:
        from hstr_ros.evaluation.bench_baseline import time_hstrnet

        shots = film(args.video, min(sizes[0], BASELINE_SIZE, key=math.prod), scale)
        yield from time_hstrnet(own, args.backend, scale, shots, args.seconds)
