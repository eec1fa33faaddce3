"""Fuse a bag, or two or more videos, into a video or a bag. Or fuse photographs into a sharper one.

For videos or folders of frames: hstr fuse fast.mp4 sharp.mp4 --out fused.mp4
For photographs: hstr fuse wide.jpg narrow.jpg [narrower.jpg ...] --model geometry --out sharp.png
"""

from __future__ import annotations

import argparse
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Callable, Generator, Iterator

from hstr_ros.cli import options, terminal
from hstr_ros.errors import HstrError

if TYPE_CHECKING:
    from hstr_ros import Frame
    from hstr_ros.fusion.pipeline import Picture
    from hstr_ros.recordings.recording import Recording

MAX_DELAY = 2.0  # covers references that come once a second, and late
READ_AHEAD = 4  # pictures
LARGE_BAG = 10**9  # bytes


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_bag_options(parser)
    add = parser.add_argument
    add(
        "--out",
        type=Path,
        required=True,
        help=f"an image for photographs; a video if it ends in .mp4, or {options.BAG_HELP}",
    )
    add("--compare", action="store_true", help="show plain upscaling beside the fused picture")
    add(
        "--encoding",
        choices=("raw", "jpeg", "h264"),
        default="raw",
        help="of the frames in a bag (default: %(default)s)",
    )
    options.add_delay_option(parser, MAX_DELAY)
    options.add_model_options(parser, view=True, scale=options.SCALE_FOR_FILES)


def run(args: argparse.Namespace) -> None:
    from hstr_ros.recordings.photographs import FRAME_SUFFIXES

    if args.bag.suffix.lower() in FRAME_SUFFIXES:
        _fuse_photographs(args)
    else:
        _fuse_recording(args)


def _fuse_photographs(args: argparse.Namespace) -> None:
    from hstr_ros.core.images import bicubic, size_of
    from hstr_ros.fusion.stills import fuse_stills
    from hstr_ros.outputs import new_output
    from hstr_ros.recordings.comparison import before_and_after
    from hstr_ros.recordings.photographs import FRAME_SUFFIXES, read_image, write_image

    paths = [*map(Path, args.others + args.reference)]
    remedy = "name the wide picture first, then narrower ones of the same scene"
    if not paths:
        raise HstrError(f"{args.bag} is one photograph: name the narrow ones after it")
    options.refuse(args, "roi max_output rig start end offset rate", "bags and videos")
    if args.out.suffix.lower() not in FRAME_SUFFIXES:
        raise HstrError(f"{args.out} is not an image's name: end --out in .png, .jpg or .tif")
    with new_output(args.out) as temporary:
        wide, *narrow = map(read_image, [args.bag, *paths])
        model = {key: vars(args)[key] for key in ("model", "weights", "backend")}
        model["effort"] = 1 if args.effort == "auto" else args.effort  # there is no rate to keep
        picture, coverage, found = fuse_stills(wide, narrow, args.scale or 4, **model)
        if args.compare:
            picture = before_and_after(bicubic(wide, size_of(picture)), picture, any(found))
        write_image(temporary, picture, args.bag)
    width, height = size_of(picture)
    print(f"Wrote {args.out}: {width}x{height}, {coverage:.0%} with detail from a narrow picture")
    lost = [str(path) for path, registered in zip(paths, found) if not registered]
    if not any(found):
        raise HstrError(f"{', '.join(lost)} was not found in {args.bag}: {remedy}")
    terminal.warn(f"{name} was not found in {args.bag}, and is left out: {remedy}" for name in lost)


def _fuse_recording(args: argparse.Namespace) -> None:
    from hstr_ros.evaluation.tallies import Reasons
    from hstr_ros.outputs import new_output
    from hstr_ros.recordings.recording import Recording

    as_video = args.out.suffix.lower() == ".mp4"
    if not as_video:
        options.check_bag_name(args.out, ", or an .mp4 file")
        options.refuse(args, "compare", "an --out that ends in .mp4")
    elif args.encoding == "jpeg":
        raise HstrError("an .mp4 file is always H.264: leave --encoding out, or write a bag")
    unfused, fused = Reasons(), 0
    with new_output(args.out) as temporary, ExitStack() as stack:
        recording = Recording(
            stack.enter_context(options.open_source(args)), args.low, args.reference
        )
        options.settle(args, recording, effort=False)
        fuser = options.make_fuser(args, recording.references)
        references = ", ".join(map(recording.describe, recording.references))
        print(f"Low camera: {recording.describe(recording.low)}")
        print(f"Reference:  {references or 'none in this bag'}")
        write = (_video_output if as_video else _bag_output)(temporary, recording, args, stack)
        pictures = stack.enter_context(closing(_read_ahead(recording.pictures())))
        results = options.fuse(args, pictures, fuser)
        for low, frame in terminal.progress(results, "fusing", recording.frames):
            write(low, frame)
            fused += frame.fused
            if not frame.fused:
                unfused.add(frame.reason)
    terminal.warn(recording.warnings())
    reasons = unfused.report()
    print(f"Wrote {args.out}: {fused} of {fused + sum(reasons.values())} frames fused")
    for reason, count in reasons.items():
        print(f"  {count} only upscaled, the first because {reason}")
    if recording.references and not fused:
        raise terminal.nothing_fused(reasons)


def _read_ahead(pictures: Iterator[Picture]) -> Generator[Picture, None, None]:
    """Decode on a thread, while fusion leaves a core idle."""
    with ThreadPoolExecutor(1) as reader:
        coming = deque(reader.submit(next, pictures, None) for _ in range(READ_AHEAD))
        while picture := coming.popleft().result():
            coming.append(reader.submit(next, pictures, None))
            yield picture


def _video_output(
    path: Path, recording: Recording, args: argparse.Namespace, stack: ExitStack
) -> Callable[[Picture, Frame], None]:
    from hstr_ros.core.images import size_of
    from hstr_ros.evaluation.holdout import shown
    from hstr_ros.recordings.comparison import before_and_after
    from hstr_ros.recordings.ffmpeg.files import VideoWriter

    video = stack.enter_context(VideoWriter(path, recording.rate()))

    def write(low: Picture, frame: Frame) -> None:
        image = frame.image
        if args.compare:
            plain = shown(low.image, size_of(low.image), frame.window, size_of(image))
            image = before_and_after(plain, image, frame.fused)
        video.write(image, low.stamp)

    return write


def _bag_output(
    path: Path, recording: Recording, args: argparse.Namespace, stack: ExitStack
) -> Callable[[Picture, Frame], None]:
    from hstr_ros.core.camera_info import scale_camera_info
    from hstr_ros.core.images import size_of
    from hstr_ros.recordings.bag.writer import bag_writer, make_header
    from hstr_ros.recordings.cameras import OUTPUT_TOPIC, STATUS_TOPIC

    bag = stack.enter_context(bag_writer(path, args.encoding, recording.rate()))
    warned = args.encoding != "raw"

    def write(low: Picture, frame: Frame) -> None:
        nonlocal warned
        if not warned and (size := recording.frames * frame.image.nbytes) > LARGE_BAG:
            remedy = "--encoding jpeg or --encoding h264 takes far less"
            terminal.warn([f"writing {size / 1e9:.1f} GB of raw frames: {remedy}"])
            warned = True
        time, header, low_info = low.origin
        header = make_header(header.stamp.sec * 10**9 + header.stamp.nanosec, header.frame_id)
        info = scale_camera_info(low_info, size_of(low.image), size_of(frame.image), frame.window)
        bag.write_camera(OUTPUT_TOPIC, time, header, frame.image, info)
        bag.write_status(STATUS_TOPIC, time, header, frame)

    return write
