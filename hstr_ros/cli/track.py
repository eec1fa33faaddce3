"""Find and track objects, or follow one, in a video, a folder of frames or a bag.

Two cameras are fused first: name a bag that has both, or the sharp camera's video after the low
one's. Boxes are x, y, width and height in the pixels of the source, which is then the low camera.
"""

from __future__ import annotations

import argparse
import re
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Callable, Iterator, NamedTuple, Sequence

from hstr_ros.cli import options, terminal
from hstr_ros.errors import HstrError

if TYPE_CHECKING:
    import numpy as np

    from hstr_ros.perception import Detections


class SourceFrame(NamedTuple):
    stamp: float
    image: np.ndarray
    window: Sequence[int] | None = None  # what a fused image shows, in the low camera's pixels


def box(text: str) -> list[float]:
    """The argument type for X,Y,W,H."""
    numbers = re.split(r"[,;\s]+", text.strip("[]() "))
    if len(numbers) != 4 or not all(re.fullmatch(r"-?\d+(\.\d*)?", each) for each in numbers):
        raise argparse.ArgumentTypeError(f"{text!r} is not a box: write it as 248,182,53,27")
    return list(map(float, numbers))


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_bag_options(parser)
    add = parser.add_argument
    add("--out", type=Path, required=True, help="MOT rows (.csv or .txt), or a video (.mp4)")
    add(
        "--follow",
        type=box,
        metavar="X,Y,W,H",
        help="the object in this box of the first frame has id 1. "
        "Others are tracked only with --detector or --detect-every",
    )
    add("--detector", type=Path, metavar="ONNX", help="(default: find moving objects)")
    add(
        "--detect-every",
        type=options.at_least(1, int),
        metavar="N",
        help="detect in every Nth frame, and follow by appearance between (default: 1)",
    )
    add("--keep", default="", metavar="CLASSES", help="the classes to track, as in car,truck")
    add("--mask", type=Path, metavar="IMAGE", help="a picture that is black where to ignore")
    add("--min-score", type=options.share, default=0.3, help="of an ONNX detector (default: 0.3)")
    add("--no-tiles", action="store_true", help="reduce large frames to an ONNX detector's input")
    options.add_delay_option(parser, 0.0)
    options.add_model_options(parser, view=True)


def run(args: argparse.Namespace) -> None:
    import numpy as np

    from hstr_ros.core.images import size_of
    from hstr_ros.outputs import new_output
    from hstr_ros.perception import Detections, Pipeline, open_detector
    from hstr_ros.perception.follower import LOST

    if args.out.suffix.lower() not in (".csv", ".txt", ".mp4"):
        raise HstrError(f"cannot write {args.out}: end --out in .csv or .txt, or in .mp4")
    keep = [name for name in args.keep.split(",") if name.strip()]
    ids: set[int] = set()
    number = followed = 0
    with new_output(args.out) as temporary, ExitStack() as stack:
        settings = {"min_score": args.min_score, "tiles": not args.no_tiles}
        every = args.detect_every or int(bool(args.detector or not args.follow))
        pipeline = Pipeline(open_detector(args.detector, keep, args.mask, **settings), None, every)
        frames, rate = _open(args, stack)
        write = _writer(temporary, rate, stack)
        for number, frame in enumerate(frames, 1):
            corner, sides = np.reshape(frame.window or (0, 0, *size_of(frame.image)), (2, 2))
            zoom = size_of(frame.image) / sides
            if args.follow and number == 1:
                pipeline.follow(Detections.of([args.follow]).moved(zoom, -zoom * corner).boxes[0])
            tracks = pipeline.process(frame.image, frame.stamp)[1]
            write(number, frame, tracks, tracks.moved(1 / zoom, corner))
            ids.update(tracks.ids.tolist())
            followed += bool(pipeline.follower and pipeline.follower.state != LOST)
        if not number:
            raise HstrError(f"{args.bag} has no frame between --start and --end: widen them")
    print(f"Wrote {args.out}: {len(ids)} track{'s' * (len(ids) != 1)} in {number} frames")
    if args.follow and followed < number:
        terminal.warn([f"the followed object was lost at frame {followed + 1}"])


def _open(args: argparse.Namespace, stack: ExitStack) -> tuple[Iterator[SourceFrame], float]:
    """The frames, and their rate. Warnings about them are printed when `stack` closes."""
    from hstr_ros.recordings.bag.reader import is_bag
    from hstr_ros.recordings.recording import Recording
    from hstr_ros.recordings.video import Video

    if not args.others and not is_bag(args.bag):
        options.refuse(args, "low reference offset roi max_output rig", "two cameras")
        video = Video(args.bag, args.rate[0] if args.rate else None)
        stack.callback(lambda: terminal.warn(video.warnings()))
        read = video.read(args.start, args.end or float("inf"))
        frames = (SourceFrame(*each) for each in read)
        return terminal.progress(frames, "tracking", video.count or None), video.rate
    recording = Recording(stack.enter_context(options.open_source(args)), args.low, args.reference)
    stack.callback(lambda: terminal.warn(recording.warnings()))
    print(f"Low camera: {recording.describe(recording.low)}")
    pictures, rate = recording.pictures(), recording.rate()
    if recording.references:
        print(f"Fused with: {', '.join(map(recording.describe, recording.references))}")
        fused = options.fuse(args, pictures, options.make_fuser(args, recording.references))
        frames = (SourceFrame(low.stamp, frame.image, frame.window) for low, frame in fused)
    else:
        frames = (SourceFrame(low.stamp, low.image) for low in pictures)
    return terminal.progress(frames, "tracking", recording.frames), rate


def _writer(
    path: Path, rate: float, stack: ExitStack
) -> Callable[[int, SourceFrame, Detections, Detections], None]:
    """It takes a frame's number, the frame, and its tracks in its own and the source's pixels."""
    from hstr_ros.evaluation.mot_labels import format_rows
    from hstr_ros.perception.drawing import annotate
    from hstr_ros.recordings.ffmpeg.files import VideoWriter

    if path.suffix.lower() == ".mp4":
        video = stack.enter_context(VideoWriter(path, rate))
        return lambda _, frame, tracks, __: video.write(annotate(frame.image, tracks), frame.stamp)
    file = stack.enter_context(path.open("w"))
    return lambda number, _, __, tracks: file.writelines(format_rows(number, tracks))
