"""The half of `hstr evaluate` that reads a bag, or a video from each camera."""

from __future__ import annotations

import argparse
import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable

from hstr_ros.cli import options, terminal
from hstr_ros.errors import HstrError

if TYPE_CHECKING:
    from hstr_ros import Fuser
    from hstr_ros.evaluation.flight.objects import Objects
    from hstr_ros.recordings.recording import Recording

FORMAT = 1  # of report.json
MAX_MODELS = 8
CLIP_QP = "25"  # keeps the page to a few megabytes
ONLY_FOR_BAGS = (
    "low reference truth max_delay labels detector max_output roi rig start end offset rate"
)
_RECORDED = (
    "scale effort max_age max_delay start end max_output roi rig labels label_frames min_gain"
)


class _Several(argparse.Action):
    """Also keeps each --model in `models`, with the --weights that follow it."""

    def __call__(self, parser: Any, args: Any, value: Any, flag: Any = None) -> None:
        setattr(args, self.dest, value)
        if not args.models or self.dest in args.models[-1]:
            args.models = [*args.models, {}]
        args.models[-1][self.dest] = value


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(models=[])
    options.add_model_options(parser, view=True, action=_Several, scale=options.SCALE_FOR_FILES)
    group = parser.add_argument_group(
        "bags and sets of videos",
        "To compare models, repeat --model, each with its own --weights after it.",
    )
    add = group.add_argument
    options.add_camera_options(parser, group)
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
    from hstr_ros.evaluation.flight import wording
    from hstr_ros.evaluation.flight.gallery import ComparisonClip
    from hstr_ros.evaluation.flight.score import Evaluation
    from hstr_ros.evaluation.flight.truth_topic import TruthTopic, find_truth
    from hstr_ros.evaluation.report import write_report
    from hstr_ros.outputs import new_output
    from hstr_ros.recordings.ffmpeg.files import VideoWriter
    from hstr_ros.recordings.recording import Recording

    with new_output(args.out) as folder, options.open_source(args) as bag:
        recording = Recording(bag, args.low, args.reference)
        options.settle(args, recording)
        topic = find_truth(recording, args.truth)
        truth = TruthTopic(recording, topic) if topic else None
        objects, models = _objects(args, recording, topic), _models(args, recording)
        folder.mkdir()
        clip_file, rate = folder / "clip.mp4", recording.rate()
        with VideoWriter(clip_file, rate, CLIP_QP) as video:
            clip = ComparisonClip(video, rate, recording.frames)
            evaluation = Evaluation(recording, models, args.max_delay, objects, truth, clip)
            for _ in terminal.progress(evaluation.run(), "scoring", recording.frames):
                pass
            clip.finish()
        figures = evaluation.report()
        gain = -math.inf if figures["gain_db"] is None else figures["gain_db"]
        report = {
            "format": FORMAT,
            "verdict": "",
            "passed": None if args.min_gain is None else gain >= args.min_gain,
            "warnings": recording.warnings() + (objects.warnings() if objects else []),
            "settings": {
                "bag": str(args.bag),
                "videos": [str(path) for path in args.others],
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
        shown = {"gallery": evaluation.gallery, "clip": clip_file.read_bytes(), "wording": wording}
        write_report(folder, report, "flight.html", **shown)
        clip_file.unlink()
    terminal.warn(report["warnings"])
    print(wording.summary(report))
    return report


def _models(args: argparse.Namespace, recording: Recording) -> dict[str, Callable[[], Fuser]]:
    from hstr_ros.fusion.models import find_weights

    if len(args.models) > MAX_MODELS:
        raise HstrError(f"there are {len(args.models)} models: compare at most {MAX_MODELS}")
    models: dict[str, Callable[[], Fuser]] = {}
    for number, each in enumerate(args.models or [{}], 1):
        model = each.get("model", "lite")
        own = {"model": model, "weights": find_weights(model, each.get("weights"))}
        name = f"{model}_{number}" if model in models else model
        models[name] = partial(options.make_fuser, args, recording.references, **own)
    return models


def _objects(args: argparse.Namespace, recording: Recording, truth: str | None) -> Objects | None:
    if args.no_tracking:
        if args.labels or args.detector:
            raise HstrError("--labels and --detector are for tracking: leave out --no-tracking")
        return None
    from hstr_ros.evaluation.flight.objects import Objects

    width, height = recording.streams[truth or recording.low].size or (1, 1)
    scale = 1 if truth else args.scale
    size = args.label_size or (scale * width, scale * height)
    return Objects(args.detector, args.labels, size, args.label_frames == "stamps")
