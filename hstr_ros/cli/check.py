"""Check the cameras and this computer before a flight, live or from a recording.

Each failure names its fix, and sets the exit status to 1. Model options that are left out follow
the running fusion node, if there is one.
"""

from __future__ import annotations

import argparse
from functools import partial
from typing import TYPE_CHECKING, Mapping

from hstr_ros.cli import options
from hstr_ros.errors import HstrError

if TYPE_CHECKING:
    from hstr_ros.evaluation.preflight.observation import Observation

LISTEN = 5.0  # seconds
NAMES = "model", "weights", "backend", "rig"
SETTINGS = *NAMES, "effort", "scale", "max_output", "roi", "max_age"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_bag_options(parser, optional=True)
    add = parser.add_argument
    add(
        "--seconds",
        type=options.at_least(0.1),
        help=f"to look at (default: {LISTEN:g}, or a whole bag)",
    )
    add(
        "--min-rate",
        type=options.at_least(0),
        default=0,
        metavar="HZ",
        help="that the low camera must have",
    )
    add("--strict", action="store_true", help="let warnings set the exit status too")
    add(
        "--ros-args",
        nargs=argparse.REMAINDER,
        default=[],
        help="such as -r __ns:=/uav1; put it last",
    )
    options.add_model_options(parser, view=True)
    parser.set_defaults(scale="auto", effort="auto")
    parser.set_defaults(defaults={name: parser.get_default(name) for name in SETTINGS})


def run(args: argparse.Namespace) -> int:
    from hstr_ros.evaluation.preflight import check
    from hstr_ros.evaluation.preflight.finding import FAIL, WARN
    from hstr_ros.evaluation.preflight.speed import Settings

    seen = _read(args) if args.bag else _listen(args)
    _follow(seen.node, args)
    levels = []
    settings = Settings(args.effort, args.scale, args.max_age, args.weights)
    for finding in check(seen, partial(options.make_fuser, args), settings, args.min_rate):
        print(finding, flush=True)
        levels.append(finding.level)
    failures, warnings = levels.count(FAIL), levels.count(WARN)
    unfit = bool(failures or (args.strict and warnings))
    print(f"{'Not fit' if unfit else 'Fit'} to fly: {failures} failed, {warnings} warned")
    return int(unfit)


def _read(args: argparse.Namespace) -> Observation:
    from tqdm import tqdm

    from hstr_ros.evaluation.preflight.observation import observe_bag

    with options.open_source(args) as bag:
        progress = partial(tqdm, desc="reading", leave=False, disable=None)
        return observe_bag(bag, args.low, args.reference, args.seconds, progress)


def _listen(args: argparse.Namespace) -> Observation:
    try:
        from hstr_ros.nodes.listen import observe_graph
    except ImportError as error:
        raise HstrError(
            f"listening needs ROS 2 ({error}): source its setup.bash, or name a bag to check"
        ) from None
    return observe_graph(args.low, args.reference, args.seconds or LISTEN, args.ros_args)


def _follow(node: Mapping[str, str], args: argparse.Namespace) -> None:
    """Take the node's settings, which its diagnostics give as text."""
    import yaml

    for name in SETTINGS:
        if name in node and getattr(args, name) == args.defaults[name]:
            value = node[name] if name in NAMES else yaml.safe_load(node[name])
            unset = value in ("", "follow") or (isinstance(value, list) and not any(value))
            setattr(args, name, None if unset else value)
