"""Check the cameras and this computer before a flight, live or from a bag.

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
SETTINGS = "model", "weights", "backend", "scale", "max_output", "roi", "rig"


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
    parser.set_defaults(scale="auto")
    parser.set_defaults(defaults={name: parser.get_default(name) for name in SETTINGS})


def run(args: argparse.Namespace) -> int:
    from hstr_ros.evaluation.preflight import check
    from hstr_ros.evaluation.preflight.finding import FAIL, WARN

    seen = _read(args) if args.bag else _listen(args)
    _follow(seen.node, args)
    levels = []
    for finding in check(seen, partial(options.make_fuser, args), args.min_rate, args.weights):
        print(finding, flush=True)
        levels.append(finding.level)
    failures, warnings = levels.count(FAIL), levels.count(WARN)
    unfit = bool(failures or (args.strict and warnings))
    print(f"{'Not fit' if unfit else 'Fit'} to fly: {failures} failed, {warnings} warned")
    return int(unfit)


def _read(args: argparse.Namespace) -> Observation:
    from tqdm import tqdm

    from hstr_ros.evaluation.preflight.observation import observe_bag
    from hstr_ros.recordings.bag.reader import open_bag

    with open_bag(args.bag) as bag:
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
            value = (
                yaml.safe_load(node[name]) if name in ("scale", "max_output", "roi") else node[name]
            )
            setattr(
                args, name, value if (any(value) if isinstance(value, list) else value) else None
            )
