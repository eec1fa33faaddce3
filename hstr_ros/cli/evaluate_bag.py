"""The half of `hstr evaluate` that reads bags."""

from __future__ import annotations

import argparse
import json
import math
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable

from hstr_ros.cli import options
from hstr_ros.errors import HstrError

if TYPE_CHECKING:
    from hstr_ros import Fuser
    from hstr_ros.evaluation.flight.objects import Objects
    from hstr_ros.recordings.recording import Recording

FORMAT = 1  # of report.json
MAX_MODELS = 8
ONLY_FOR_BAGS = "low reference truth max_delay labels detector max_output roi rig"
_RECORDED = "scale max_delay max_output roi rig labels label_frames min_gain"


class _Several(argparse.Action):
    """Also keeps each --model in `models`, with the --weights that follow it."""

    def __call__(self, parser: Any, args: Any, value: Any, flag: Any = None) -> None:
        setattr(args, self.dest, value)
        if not args.models or self.dest in args.models[-1]:
            args.models = [*args.models, {}]
        args.models[-1][self.dest] = value


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(models=[])
    options.add_model_options(parser, view=True, action=_Several)
    group = parser.add_argument_group(
        "bags", "To compare models, repeat --model, each with its own --weights after it."
    )
    add = group.add_argument
    options.add_camera_options(group)
    add("--truth", metavar="TOPIC", help="true frames (default: those of `hstr simulate`, if any)")
    options.add_delay_option(group, 0)
    add("--detector", type=Path, metavar="ONNX", help="a learned one (default: moving objects)")
    add("--no-tracking", action="store_true", help="leave out detection and tracking")
    add("--labels", type=Path, metavar="FILE", help="the true tracks, in MOT format")
    add(
        "--label-size",
        type=options.size,
        metavar="WxH",
        help="of the frames that were labelled (default: the truth's, or --scale times the low's)",
    )
    add(
        "--label-frames",
        choices=("stamps", "messages"),
        default="stamps",
        help="whether a frame that the bag lost has a number (default: %(default)s, so it has)",
    )


def run(args: argparse.Namespace) -> dict[str, Any]:
    from tqdm import tqdm

    from hstr_ros.evaluation.flight import wording
    from hstr_ros.evaluation.flight.page import make_page
    from hstr_ros.evaluation.flight.score import Evaluation
    from hstr_ros.evaluation.flight.truth_topic import TruthTopic, find_truth
    from hstr_ros.outputs import new_output
    from hstr_ros.recordings.bag.reader import open_bag
    from hstr_ros.recordings.recording import Recording

    with new_output(args.out) as folder, ExitStack() as stack:
        recording = Recording(stack.enter_context(open_bag(args.source)), args.low, args.reference)
        topic = find_truth(recording, args.truth)
        truth = TruthTopic(stack.enter_context(open_bag(args.source)), topic) if topic else None
        objects, models = _objects(args, recording, topic), _models(args, recording)
        evaluation = Evaluation(recording, models, args.max_delay, objects, truth)
        count = recording.bag.counts[recording.low]
        for _ in tqdm(evaluation.run(), "scoring", count, leave=False, unit="frame"):
            pass
        figures = evaluation.report()
        gain = -math.inf if figures["gain_db"] is None else figures["gain_db"]
        report = {
            "format": FORMAT,
            "verdict": "",
            "passed": None if args.min_gain is None else gain >= args.min_gain,
            "warnings": recording.warnings() + (objects.warnings() if objects else []),
            "settings": {
                "bag": str(args.source),
                "low": recording.low,
                "references": recording.references,
                "truth": topic,
                **evaluation.settings(),
                "weights": [each.get("weights", "shipped") for each in args.models or [{}]],
                "detector": objects.note if objects else None,
                **{key: vars(args)[key] for key in _RECORDED.split()},
            },
            **figures,
        }
        report["verdict"] = wording.verdict(report)
        folder.mkdir()
        text = json.dumps(report, indent=1, allow_nan=False, default=str)
        (folder / "report.json").write_text(text + "\n")
        (folder / "report.html").write_text(
            make_page(report, evaluation.gallery), "utf-8", "replace"
        )
    for warning in report["warnings"]:
        print(f"Warning: {warning}", file=sys.stderr)
    print(wording.summary(report))
    return report


def _models(args: argparse.Namespace, recording: Recording) -> dict[str, Callable[[], Fuser]]:
    from hstr_ros.fusion.models import find_weights

    if len(args.models) > MAX_MODELS:
        raise HstrError(f"there are {len(args.models)} models: compare at most {MAX_MODELS}")
    models: dict[str, Callable[[], Fuser]] = {}
    for number, each in enumerate(args.models or [{}], 1):
        model = each.get("model", "lite")
        own = {**vars(args), "model": model, "weights": find_weights(model, each.get("weights"))}
        name = f"{model}_{number}" if model in models else model
        models[name] = partial(options.make_fuser, argparse.Namespace(**own), recording.references)
    return models


def _objects(args: argparse.Namespace, recording: Recording, truth: str | None) -> Objects | None:
    if args.no_tracking:
        if args.labels or args.detector:
            raise HstrError("--labels and --detector are for tracking: leave out --no-tracking")
        return None
    from hstr_ros.core.optics import CELL
    from hstr_ros.evaluation.flight.objects import Objects

    width, height = recording.streams[truth or recording.low].size or (1, 1)
    scale = 1 if truth else CELL if args.scale == "auto" else args.scale
    size = args.label_size or (scale * width, scale * height)
    return Objects(args.detector, args.labels, size, args.label_frames == "stamps")
