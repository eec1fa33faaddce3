"""Options that several commands share."""

from __future__ import annotations

import argparse
import dataclasses
import itertools
import math
import re
from collections import deque
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Iterable, Iterator, Sequence

from hstr_ros.errors import HstrError
from hstr_ros.simulation.settings import LAYOUT_HELP, LAYOUTS, RigSettings

if TYPE_CHECKING:
    from hstr_ros import Frame, Fuser
    from hstr_ros.fusion.pipeline import Picture
    from hstr_ros.recordings.bag.reader import Bag
    from hstr_ros.recordings.recording import Recording
    from hstr_ros.recordings.rig import SimulatedRig

TRIAL_FRAMES = 90
SCALE_FOR_FILES = "4 for a bag, and auto for videos"
REAL_SIZE, REAL_SCALE = (1920, 1080), 3  # so the low camera has 640x360
SCALE_FOR_GENERATED = "3 for the default size, so that the low camera has 640x360; otherwise 4"
BAG_HELP = "a new bag: a folder, or a file that ends in .mcap, .db3 or .bag (ROS 1)"
MEDIA_SUFFIXES = (".mp4", ".avi", ".mkv", ".mov", ".webm", ".gif", ".png", ".jpg")


def size(text: str) -> tuple[int, int]:
    """The argument type for WIDTHxHEIGHT."""
    match = re.fullmatch(r"([1-9]\d*)[x×]([1-9]\d*)", text.lower())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size: write it as 1920x1080")
    return int(match[1]), int(match[2])


def window(text: str) -> tuple[int, ...]:
    """The argument type for X,Y,WIDTH,HEIGHT."""
    match = re.fullmatch(r"\[?(\d+),(\d+),([1-9]\d*)[,x×]([1-9]\d*)\]?", text.replace(" ", ""))
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a window: write it as 240,192,168,96")
    return tuple(map(int, match.groups()))


def at_least(least: float, kind: type = float) -> Callable[[str], float]:
    """The argument type for a finite number with a lower bound."""

    def number(text: str) -> float:
        value = kind(text)
        if not least <= value < math.inf:
            raise argparse.ArgumentTypeError(f"{text} is out of range: use {least:g} or more")
        return value

    return number


def or_auto(number: Callable[[str], float]) -> Callable[[str], float | str]:
    def number_or_auto(text: str) -> float | str:
        return text if text == "auto" else number(text)

    return number_or_auto


def share(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is out of range: use 0 to 1")
    return float(text)


def seconds(text: str) -> float:
    """The argument type for 90, 1:30 or 0:01:30."""
    parts = reversed(text.split(":"))
    return sum(at_least(0)(part) * 60**place for place, part in enumerate(parts))


def refuse(args: argparse.Namespace, names: str, purpose: str) -> None:
    """Fail if one of these options was given, since it would have no effect."""
    for name in names.split():
        if vars(args)[name]:
            raise HstrError(f"--{name.replace('_', '-')} is for {purpose}: leave it out")


def add_scale_option(
    parser: argparse._ActionsContainer, auto: bool = False, default: str = ""
) -> None:
    """A `default` is a rule in words. The command applies it where the scale is None."""
    follow = "; auto follows the reference, as the node does" * auto
    parser.add_argument(
        "--scale",
        type=or_auto(at_least(1, int)) if auto else at_least(1, int),
        default=None if default else 4,
        help=f"output pixels across one low pixel{follow} (default: {default or 4})",
    )


def add_model_options(
    parser: argparse.ArgumentParser, view: bool = False, action: Any = "store", scale: str = ""
) -> None:
    """With `view`, also those that choose what the output shows, and the rig file."""
    group = parser.add_argument_group("model")
    group.add_argument(
        "--model", action=action, default="lite", help="the network (default: %(default)s)"
    )
    group.add_argument(
        "--weights", action=action, metavar="PATH", help="its weights (default: the shipped ones)"
    )
    group.add_argument("--backend", default="auto", help="what runs it (default: %(default)s)")
    add_scale_option(group, view, scale)
    group.add_argument(
        "--effort",
        type=or_auto(share),
        default=1.0,
        help="from 0, the quickest picture, to 1, the best; auto is the most that keeps the "
        "camera's rate (default: %(default)s)",
    )
    group.add_argument(
        "--max-age",
        type=or_auto(at_least(0.001)),
        default="auto",
        metavar="SECONDS",
        help="how far in time a reference may be from a frame (default: by the camera's period)",
    )
    parser.set_defaults(max_output=None, roi=None, rig=None)
    if view:
        add = group.add_argument
        add("--max-output", type=size, metavar="WxH", help="a bound on the output's size")
        add("--roi", type=window, metavar="X,Y,W,H", help="fuse only this window, in low pixels")
        add_rig_file_option(group)


def add_rig_file_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--rig", type=Path, metavar="PATH", help="a rig file from `hstr adapt`")


def make_fuser(
    args: argparse.Namespace, cameras: Sequence[str] = ("reference",), **own: Any
) -> Fuser:
    """`cameras` are the names that its references will come under. `own` settings come first."""
    from hstr_ros import Fuser
    from hstr_ros.fusion.rig_file import load_rig, match_cameras

    names = "model", "weights", "backend", "scale", "max_output", "roi", "max_age"
    settings = {name: vars(args)[name] for name in names}
    settings["effort"] = 0 if args.effort == "auto" else args.effort
    settings["rig"] = match_cameras(load_rig(args.rig), cameras) if args.rig else None
    return Fuser(**{**settings, **{name: x for name, x in own.items() if x is not None}})


def fuse(
    args: argparse.Namespace, pictures: Iterable[Picture], fuser: Fuser
) -> Iterator[tuple[Picture, Frame]]:
    """With `--effort auto`, the caller's whole loop keeps up with the pictures' stamps."""
    from hstr_ros.fusion.pacing import paced
    from hstr_ros.fusion.pipeline import fuse_pictures

    results = fuse_pictures(pictures, fuser, getattr(args, "max_delay", 0))
    return paced(results, fuser) if args.effort == "auto" else results


def settle(args: argparse.Namespace, recording: Recording, effort: bool = True) -> None:
    """Turn each `auto` into a number before the first frame, from what the recording shows.

    So the output keeps one size, a slow camera's first reference lasts until its second, and with
    `effort` every frame gets the same.
    """
    from hstr_ros.fusion.camera_set import LONGEST_AGE, PERIODS, USUAL_AGE

    if args.scale == "auto" or (args.scale is None and args.others):
        args.scale = recording.natural_scale()
    args.scale = args.scale or 4
    period = max((1 / recording.rate(topic, 4) for topic in recording.references), default=0)
    if args.max_age == "auto" and PERIODS * period > USUAL_AGE:
        args.max_age = min(PERIODS * period, LONGEST_AGE)
    if effort and args.effort == "auto":
        fuser = make_fuser(args, recording.references)
        deque(itertools.islice(fuse(args, recording.pictures(), fuser), TRIAL_FRAMES), maxlen=0)
        args.effort = round(fuser.effort, 2)
        print(f"Effort {args.effort:g} keeps the camera's rate on this computer")


def add_bag_options(parser: argparse.ArgumentParser, optional: bool = False) -> None:
    """The bag or the videos to read, and the flags that choose cameras and times in them."""
    parser.add_argument(
        "bag",
        nargs="?" if optional else None,
        type=Path,
        metavar="SOURCE",
        help="a bag (a ROS 2 folder, .mcap, .db3 or .bag), or the low camera's video or frames",
    )
    add_camera_options(parser, parser)


@contextmanager
def open_source(args: argparse.Namespace) -> Iterator[Bag]:
    """What `add_bag_options` names. It prints the offsets that it finds between videos."""
    from hstr_ros.recordings.bag.reader import is_bag, open_bag
    from hstr_ros.recordings.video import open_videos
    from hstr_ros.recordings.video_bag import VideoBag

    paths, start, end = [args.bag, *args.others], args.start, args.end
    end = math.inf if end is None else end
    if end <= start:
        raise HstrError(f"--end is {end:g} s, which is not after the start: give a later time")
    if not args.others:
        if args.bag.suffix.lower() in MEDIA_SUFFIXES and args.bag.is_file():
            raise HstrError(f"{args.bag} is one camera: name the sharp camera's video after it")
        refuse(args, "offset rate", "videos and folders of frames")
        with open_bag(args.bag, start, end) as bag:
            yield bag
        return
    refuse(args, "low reference", "the topics of a bag")
    if any(map(is_bag, paths)):
        raise HstrError("a bag holds all the cameras: name one bag, or a video for each camera")
    if len(args.offset) >= len(paths) or len(args.rate) > len(paths):
        raise HstrError(
            "give at most one --offset for each reference, and one --rate for each file"
        )
    videos = VideoBag(open_videos(paths, args.rate), args.offset, start, end)
    for note in videos.notes:
        print(note)
    yield videos


def add_camera_options(
    command: argparse.ArgumentParser, parser: argparse._ActionsContainer
) -> None:
    command.add_argument(
        "others",
        nargs="*",
        type=Path,
        metavar="SHARP",
        help="each reference camera's video or folder of frames",
    )
    parser.add_argument("--low", metavar="TOPIC", help="the fast, coarse camera (default: found)")
    parser.add_argument(
        "--reference",
        action="append",
        default=[],
        metavar="TOPIC",
        help="the slow, sharp camera; repeat it for several (default: found)",
    )
    add = parser.add_argument
    add("--start", type=seconds, default=0, metavar="S", help="begin this far in: 90, or 1:30")
    add("--end", type=seconds, metavar="S", help="stop this far into the bag, or the low video")
    add(
        "--offset",
        type=at_least(-1e9),
        action="append",
        default=[],
        metavar="S",
        help="seconds by which a sharp video started before the low one, negative if after; "
        "repeat it for several (default: found from the pictures)",
    )
    add(
        "--rate",
        type=at_least(0.001),
        action="append",
        default=[],
        metavar="HZ",
        help="of the low camera's folder of frames; repeat it for the others (default: found)",
    )


def check_bag_name(path: Path, other_choices: str = "") -> None:
    if path.suffix.lower() in MEDIA_SUFFIXES:
        raise HstrError(f"cannot write {path.suffix} files: name {BAG_HELP}{other_choices}")


def add_delay_option(parser: argparse._ActionsContainer, default: float) -> None:
    parser.add_argument(
        "--max-delay",
        type=at_least(0),
        default=default,
        metavar="SECONDS",
        help="how far to look ahead for a later reference; 0 fuses as live (default: %(default)s)",
    )


def add_video_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "video",
        nargs="?",
        type=Path,
        metavar="VIDEO",
        help="a video or a folder of frames (default: a generated flight)",
    )


def add_source_options(parser: argparse.ArgumentParser, frames: str, size_text: str) -> None:
    """The footage for a simulated rig. The texts describe the command's defaults."""
    add_video_argument(parser)
    add = parser.add_argument
    add("--frames", type=at_least(1, int), metavar="N", help=f"how many to use (default: {frames})")
    add("--size", type=size, metavar="WxH", help=f"the output's size (default: {size_text})")
    add(
        "--rate", type=at_least(0.01), metavar="HZ", help="frame rate (default: the video's, or 30)"
    )
    add("--seed", type=at_least(0, int), default=0, metavar="N", help="of the flight and the noise")


def add_rig_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """All but --scale, which the model's options also have."""
    group = parser.add_argument_group("simulated rig")
    for setting in dataclasses.fields(RigSettings):
        if setting.metadata and setting.name != "scale":
            group.add_argument(
                f"--{setting.name.replace('_', '-')}",
                type=float,
                default=setting.default,
                metavar="X",
                help=f"{setting.metadata['help']} (default: %(default)s)",
            )
    group.add_argument("--layout", choices=LAYOUTS, default=LAYOUTS[0], help=LAYOUT_HELP)
    group.add_argument(
        "--aligned",
        action="store_true",
        help="perfect cameras with one view: no zoom, rotation, colour, blur or noise",
    )
    return group


def make_rig(args: argparse.Namespace, truth_size: tuple[int, int] | None) -> SimulatedRig:
    from hstr_ros.recordings.rig import SimulatedRig

    settings = {each.name: getattr(args, each.name) for each in dataclasses.fields(RigSettings)}
    return SimulatedRig(**{**settings, "size": truth_size})
