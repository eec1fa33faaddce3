"""Report what fusion gains on a recorded flight, or score a model on a data set.

A bag, or a video from each camera, needs no ground truth:
each reference in turn is held out, and is the truth for its moment.
"""

from __future__ import annotations

import argparse
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hstr_ros.cli import evaluate_bag, options, terminal
from hstr_ros.errors import HstrError

if TYPE_CHECKING:
    import numpy as np

_RECORDED = "model", "weights", "scale", "effort", "size", "clips", "frames"


def configure(parser: argparse.ArgumentParser) -> None:
    add, count = parser.add_argument, options.at_least(1, int)
    add(
        "bag",
        type=Path,
        metavar="SOURCE",
        help="a bag, or the low camera's video or frames; or a data set: Vimeo90K, VisDrone, "
        "RealMCVSR, CameraFusion, registered pairs, one video, or a folder of videos or frames",
    )
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder for the report")
    add(
        "--min-gain",
        type=options.at_least(-100),
        metavar="DB",
        help="exit with status 1 unless the first model gains this much over bicubic",
    )
    evaluate_bag.configure(parser)
    add = parser.add_argument_group("data sets").add_argument
    add(
        "--protocol",
        choices=("single", "four-times", "interp", "dual", "dual-full"),
        help="references at t+1; at t-2 and t+2; at t-1 and t+1; or from the narrow cameras of "
        "RealMCVSR and CameraFusion, reduced or at full size "
        "(default: single; interp for that variant's weights; dual for those data sets)",
    )
    add("--clips", type=count, metavar="N", help="score only this many clips (default: all)")
    add("--frames", type=count, metavar="N", help="read only this many of each (default: all)")
    add("--size", type=options.size, metavar="WxH", help="resize the true frames to this")


def run(args: argparse.Namespace) -> int:
    from hstr_ros.recordings.bag.reader import is_bag

    if args.others or is_bag(args.bag):
        options.refuse(args, "protocol clips frames size", "data sets")
        report = evaluate_bag.run(args)
    else:
        options.refuse(args, evaluate_bag.ONLY_FOR_BAGS, "bags and sets of videos")
        report = _run_dataset(args)
    print(f"Wrote {args.out / 'report.html'} and report.json")
    scores, model = report["psnr"], report.get("models", [None])[0]
    if model and report["settings"]["references"] and not report["flown"]["fused"][model]:
        raise terminal.nothing_fused(report["fallbacks"][model])
    gain = -math.inf if scores["fused"] is None else scores["fused"] - scores["bicubic"]
    if args.min_gain is not None and not gain >= args.min_gain:
        found = f"the gain is {gain:+.2f} dB" if math.isfinite(gain) else "there is no score"
        print(f"hstr evaluate: {found}, and --min-gain is {args.min_gain:g}", file=sys.stderr)
        return 1
    return 0


def _run_dataset(args: argparse.Namespace) -> dict[str, Any]:
    from hstr_ros.evaluation.dataset import summary, write_dataset_report
    from hstr_ros.outputs import new_output

    if len(args.models) > 1 or "auto" in (args.scale, args.effort):
        raise HstrError("a data set takes one --model, and numbers as --scale and --effort")
    args.scale = args.scale or 4
    with new_output(args.out) as temporary:
        report, example = _score_dataset(args)
        write_dataset_report(temporary, report, example)
    settings = report["settings"]
    print(f"{settings['kind']}, {settings['protocol']}: {report['frames']} frames")
    for name, *figures in summary(report):
        print(f"{name:8}", *(f"{figure:>11}" for figure in figures))
    if report["short_clips"]:
        print(f"Clips left out as too short: {report['short_clips']}")
    return report


def _score_dataset(args: argparse.Namespace) -> tuple[dict[str, Any], list[np.ndarray]]:
    from hstr_ros.core.images import check_size
    from hstr_ros.evaluation.dataset import score_clips, select_clips
    from hstr_ros.evaluation.methods import BareHstrnet, Method, ThroughFuser
    from hstr_ros.evaluation.protocols import DUAL, PROTOCOLS, Sampler
    from hstr_ros.recordings.datasets import DUAL_CAMERA

    if args.size:
        check_size(args.size, "--size")
    selection = select_clips(args.bag, args.clips)
    has_narrow = selection.kind in DUAL_CAMERA
    dual = args.protocol in DUAL if args.protocol else has_narrow
    if dual and not has_narrow:
        raise HstrError(f"{args.bag} has no narrow camera: use another --protocol")
    method: Method = (
        BareHstrnet(args.weights, args.backend)
        if args.model == "hstrnet" and not dual
        else ThroughFuser(options.make_fuser(args))
    )
    protocol = args.protocol or (DUAL if dual else method.protocols)[0]
    if protocol not in (*method.protocols, *DUAL):
        raise HstrError(f"these weights read five frames: use --protocol {method.protocols[0]}")
    sampler = Sampler(PROTOCOLS[protocol], selection.kind, args.scale, args.size, args.frames)
    report, example = score_clips(selection, sampler, method)
    terminal.warn(sampler.warnings)
    settings = {
        "dataset": str(args.bag),
        "kind": selection.kind,
        "part": selection.part,
        "protocol": protocol,
        "variant": method.variant,
        "backend": method.backend_note,
        **{key: vars(args)[key] for key in _RECORDED},
    }
    return {"settings": settings, **report}, example
