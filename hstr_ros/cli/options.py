"""Options that several commands share."""

from __future__ import annotations

import argparse
import math
import re
from typing import TYPE_CHECKING, Callable

if TYPE_CHECKING:
    from hstr_ros.fusion import Fuser


def size(text: str) -> tuple[int, int]:
    """The argument type for WIDTHxHEIGHT."""
    match = re.fullmatch(r"([1-9]\d*)[x×]([1-9]\d*)", text.lower())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size: write it as 672x380")
    return int(match[1]), int(match[2])


def at_least(least: float, kind: type = float) -> Callable[[str], float]:
    """The argument type for a finite number with a lower bound."""

    def number(text: str) -> float:
        value = kind(text)
        if not least <= value < math.inf:
            raise argparse.ArgumentTypeError(f"{text} is out of range: use {least:g} or more")
        return value

    return number


def add_scale_option(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--scale",
        type=at_least(1, int),
        default=4,
        help="output pixels across one low pixel (default: %(default)s)",
    )


def add_model_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model")
    group.add_argument("--model", default="lite", help="the network (default: %(default)s)")
    group.add_argument("--weights", metavar="PATH", help="its weights (default: the shipped ones)")
    group.add_argument("--backend", default="auto", help="what runs it (default: %(default)s)")
    add_scale_option(group)


def make_fuser(args: argparse.Namespace) -> Fuser:
    from hstr_ros import Fuser

    return Fuser(model=args.model, weights=args.weights, backend=args.backend, scale=args.scale)
