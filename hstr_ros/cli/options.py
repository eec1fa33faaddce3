"""Options that several commands share."""

from __future__ import annotations

import argparse
import dataclasses
import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Sequence

from hstr_ros.errors import HstrError
from hstr_ros.simulation.settings import LAYOUT_HELP, LAYOUTS, RigSettings

if TYPE_CHECKING:
    from hstr_ros import Fuser
    from hstr_ros.recordings.rig import SimulatedRig

BAG_HELP = "a new bag: a folder, or a file that ends in .mcap, .db3 or .bag (ROS 1)"
MEDIA_SUFFIXES = (".mp4", ".avi", ".mkv", ".mov", ".webm", ".gif", ".png", ".jpg")


def size(text: str) -> tuple[int, int]:
    """The argument type for WIDTHxHEIGHT."""
    match = re.fullmatch(r"([1-9]\d*)[x×]([1-9]\d*)", text.lower())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size: write it as 672x380")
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


def add_scale_option(parser: argparse._ActionsContainer, auto: bool = False) -> None:
    def scale(text: str) -> float | str:
        return text if auto and text == "auto" else at_least(1, int)(text)

    follow = "; auto follows the reference, as the node does" * auto
    parser.add_argument(
        "--scale",
        type=scale,
        default=4,
        help=f"output pixels across one low pixel{follow} (default: %(default)s)",
    )


def add_model_options(
    parser: argparse.ArgumentParser, view: bool = False, action: Any = "store"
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
    add_scale_option(group, auto=view)
    parser.set_defaults(max_output=None, roi=None, rig=None)
    if view:
        add = group.add_argument
        add("--max-output", type=size, metavar="WxH", help="a bound on the output's size")
        add("--roi", type=window, metavar="X,Y,W,H", help="fuse only this window, in low pixels")
        add_rig_file_option(group)


def add_rig_file_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--rig", type=Path, metavar="PATH", help="a rig file from `hstr adapt`")


def make_fuser(args: argparse.Namespace, cameras: Sequence[str] = ("reference",)) -> Fuser:
    """`cameras` are the names that its references will come under."""
    from hstr_ros import Fuser
    from hstr_ros.fusion.rig_file import load_rig, match_cameras

    return Fuser(
        model=args.model,
        weights=args.weights,
        backend=args.backend,
        scale=args.scale,
        max_output=args.max_output,
        roi=args.roi,
        rig=match_cameras(load_rig(args.rig), cameras) if args.rig else None,
    )


def add_bag_options(parser: argparse.ArgumentParser, optional: bool = False) -> None:
    """The bag to read, and the flags that choose its cameras."""
    parser.add_argument(
        "bag",
        nargs="?" if optional else None,
        type=Path,
        metavar="BAG",
        help="a ROS 2 bag's folder, or an .mcap, .db3 or .bag file",
    )
    add_camera_options(parser)


def add_camera_options(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--low", metavar="TOPIC", help="the fast, coarse camera (default: found)")
    parser.add_argument(
        "--reference",
        action="append",
        default=[],
        metavar="TOPIC",
        help="the slow, sharp camera; repeat it for several (default: found)",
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
