"""Fuse a recorded bag into a new bag or a video, or photographs into a sharper one.

For photographs: hstr fuse wide.jpg narrow.jpg [narrower.jpg ...] --model geometry --out sharp.png
"""

from __future__ import annotations

import argparse
import re
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Callable, Iterator

from hstr_ros.cli import options
from hstr_ros.errors import HstrError

if TYPE_CHECKING:
    from hstr_ros import Frame
    from hstr_ros.fusion.pipeline import Picture

MAX_DELAY = 2.0  # covers references that come once a second, and late


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_bag_options(parser)
    add = parser.add_argument
    add("narrow", nargs="*", metavar="NARROW", help="photographs, after a wide one in place of BAG")
    add(
        "--out",
        type=Path,
        required=True,
        help=f"an image for photographs; a video if it ends in .mp4, or {options.BAG_HELP}",
    )
    options.add_delay_option(parser, MAX_DELAY)
    options.add_model_options(parser, view=True)


def run(args: argparse.Namespace) -> None:
    from hstr_ros.recordings.video import FRAME_SUFFIXES

    if args.bag.suffix.lower() in FRAME_SUFFIXES:
        _fuse_photographs(args)
    elif args.narrow:
        raise HstrError(
            f"{args.bag} is not a JPEG, PNG or TIFF image: name one bag, or only images"
        )
    else:
        _fuse_bag(args)


def _fuse_photographs(args: argparse.Namespace) -> None:
    import cv2

    from hstr_ros.core.images import size_of
    from hstr_ros.fusion.stills import fuse_stills
    from hstr_ros.outputs import new_output
    from hstr_ros.recordings.video import FRAME_SUFFIXES, read_image

    paths = [*map(Path, args.narrow + args.reference)]
    if not paths:
        raise HstrError(f"{args.bag} is one photograph: name the narrow ones after it")
    if args.roi or args.max_output or args.rig:
        raise HstrError("--roi, --max-output and --rig are for bags: leave them out")
    if args.out.suffix.lower() not in FRAME_SUFFIXES:
        raise HstrError(f"{args.out} is not an image's name: end --out in .png, .jpg or .tif")
    with new_output(args.out) as temporary:
        wide, *narrow = map(read_image, [args.bag, *paths])
        model = {key: vars(args)[key] for key in ("scale", "model", "weights", "backend")}
        picture, coverage, found = fuse_stills(wide, narrow, **model)
        if not cv2.imwrite(str(temporary), picture):
            raise HstrError(f"cannot write {args.out}: free some disk space, or end it in .png")
    for path in (path for path, registered in zip(paths, found) if not registered):
        print(
            f"Warning: {path} was not found in {args.bag}, and is left out: "
            "name the wide picture first, then narrower ones of the same scene",
            file=sys.stderr,
        )
    width, height = size_of(picture)
    print(f"Wrote {args.out}: {width}x{height}, {coverage:.0%} with detail from a narrow picture")


def _fuse_bag(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    from hstr_ros.fusion.pipeline import fuse_pictures
    from hstr_ros.outputs import new_output
    from hstr_ros.recordings.bag.reader import open_bag
    from hstr_ros.recordings.recording import Recording

    as_video = args.out.suffix.lower() == ".mp4"
    if not as_video:
        options.check_bag_name(args.out, ", or an .mp4 file")
    unfused: Counter[str] = Counter()
    examples: dict[str, str] = {}  # of reasons that differ only in their numbers, the first
    total = 0
    with new_output(args.out) as temporary, open_bag(args.bag) as bag:
        recording = Recording(bag, args.low, args.reference)
        fuser = options.make_fuser(args, recording.references)
        print(f"Low camera: {recording.streams[recording.low]}")
        references = [str(recording.streams[topic]) for topic in recording.references]
        print(f"Reference:  {', '.join(references) or 'none in this bag'}")
        results = fuse_pictures(recording.pictures(), fuser, args.max_delay)
        output = _video_output(temporary, recording.rate()) if as_video else _bag_output(temporary)
        count = bag.counts[recording.low]
        with output as write, tqdm(results, "fusing", count, leave=False, unit="frame") as progress:
            for low, frame in progress:
                write(low, frame)
                total += 1
                if not frame.fused:
                    kind = re.sub(r"\d+", "", frame.reason)
                    unfused[examples.setdefault(kind, frame.reason)] += 1
    for warning in recording.warnings():
        print(f"Warning: {warning}", file=sys.stderr)
    print(f"Wrote {args.out}: {total - sum(unfused.values())} of {total} frames fused")
    for reason, count in unfused.most_common():
        print(f"  {count} only upscaled, the first because {reason}")


@contextmanager
def _video_output(path: Path, rate: float) -> Iterator[Callable[[Picture, Frame], None]]:
    from hstr_ros.recordings.video import video_writer

    with video_writer(path, rate) as write:
        yield lambda _, frame: write(frame.image)


@contextmanager
def _bag_output(path: Path) -> Iterator[Callable[[Picture, Frame], None]]:
    from hstr_ros.core.camera_info import scale_camera_info
    from hstr_ros.core.images import size_of
    from hstr_ros.recordings.bag.writer import bag_writer
    from hstr_ros.recordings.cameras import OUTPUT_TOPIC, STATUS_TOPIC

    def write(low: Picture, frame: Frame) -> None:
        time, header, low_info = low.origin
        info = scale_camera_info(low_info, size_of(low.image), size_of(frame.image), frame.window)
        bag.write_camera(OUTPUT_TOPIC, time, header, frame.image, info)
        bag.write_status(STATUS_TOPIC, time, header, frame)

    with bag_writer(path) as bag:
        yield write
