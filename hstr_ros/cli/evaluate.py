"""Score a model on a data set, by the protocols of the HSTR-Net paper."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hstr_ros.cli import options
from hstr_ros.errors import HstrError

if TYPE_CHECKING:
    import numpy as np


def configure(parser: argparse.ArgumentParser) -> None:
    add, count = parser.add_argument, options.at_least(1, int)
    add(
        "source",
        type=Path,
        metavar="DATASET",
        help="Vimeo90K, VisDrone, RealMCVSR, CameraFusion, "
        "registered pairs, a video, or a folder of videos or frames",
    )
    add("--out", type=Path, required=True, metavar="DIR", help="a new folder for the report")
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
    options.add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    from hstr_ros.evaluation.report import summary, write_report
    from hstr_ros.outputs import new_output
    from hstr_ros.recordings.bag_reader import is_bag

    if is_bag(args.source):
        raise HstrError(
            f"{args.source} is a bag, and bags cannot be scored yet: name a data set or a video, "
            "or look at this one with `hstr fuse BAG --out fused.mp4`"
        )
    with new_output(args.out) as temporary:
        report, example = _score_dataset(args)
        write_report(temporary, report, example)
    settings = report["settings"]
    print(f"{settings['kind']}, {settings['protocol']}: {report['frames']} frames")
    for name, *figures in summary(report):
        print(f"{name:8}", *(f"{figure:>11}" for figure in figures))
    if report["short_clips"]:
        print(f"Clips left out as too short: {report['short_clips']}")
    print(f"Wrote {args.out / 'report.html'} and report.json")


def _score_dataset(args: argparse.Namespace) -> tuple[dict[str, Any], list[np.ndarray]]:
    from hstr_ros.evaluation.dataset import score_clips, select_clips
    from hstr_ros.evaluation.methods import BareHstrnet, Method, ThroughFuser
    from hstr_ros.evaluation.protocols import DUAL, PROTOCOLS, Sampler
    from hstr_ros.images import check_size
    from hstr_ros.recordings.datasets import DUAL_CAMERA

    if args.size:
        check_size(args.size, "--size")
    selection = select_clips(args.source, args.clips)
    has_narrow = selection.kind in DUAL_CAMERA
    dual = args.protocol in DUAL if args.protocol else has_narrow
    if dual and not has_narrow:
        raise HstrError(f"{args.source} has no narrow camera: use another --protocol")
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
    settings = {
        "dataset": str(args.source),
        "kind": selection.kind,
        "part": selection.part,
        "protocol": protocol,
        "variant": method.variant,
        "backend": method.backend_note,
        **{
            key: vars(args)[key] for key in ("model", "weights", "scale", "size", "clips", "frames")
        },
    }
    return {"settings": settings, **report}, example
