"""Time fusion on this computer, beside the published network.

The reference camera gives every fourth frame. With PyTorch installed, the first size also times
hstrnet and its baseline, the published network in eager float32.
"""

from __future__ import annotations

import argparse
import json
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Iterator

from hstr_ros.cli import options

if TYPE_CHECKING:
    from hstr_ros.evaluation.bench import Row

SIZE = 672, 380


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    options.add_video_argument(parser)
    add(
        "--size",
        type=options.size,
        action="append",
        metavar="WxH",
        help="the output's size; repeat it for several (default: 672x380)",
    )
    add(
        "--seconds",
        type=options.at_least(0),
        default=3.0,
        metavar="S",
        help="how long to time each row (default: %(default)s)",
    )
    add("--no-baseline", action="store_true", help="time the chosen model alone")
    add("--out", type=Path, metavar="FILE", help="also write the figures to a new JSON file")
    options.add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    from hstr_ros.evaluation import bench_report
    from hstr_ros.outputs import new_output

    with ExitStack() as stack:
        out = stack.enter_context(new_output(args.out)) if args.out else None
        rows = list(tqdm(_rows(args), "timing", leave=False, unit="row"))
        about = {**bench_report.computer(), "footage": str(args.video or "a generated flight")}
        print(*(f"{key}: {value}" for key, value in about.items()), sep="\n", end="\n\n")
        print(bench_report.table(rows))
        if not (args.no_baseline or find_spec("torch")):
            print("\nThe published network's time needs PyTorch: pip install torch")
        if out:
            report = {"format": 1, **about, "rows": bench_report.records(rows)}
            out.write_text(json.dumps(report, indent=2) + "\n")


def _rows(args: argparse.Namespace) -> Iterator[Row]:
    from hstr_ros import Fuser
    from hstr_ros.evaluation.bench import film, time_fuser
    from hstr_ros.fusion.models import find_weights

    weights = find_weights(args.model, args.weights)
    for number, size in enumerate(args.size or [SIZE]):
        baseline = number == 0 and not args.no_baseline and find_spec("torch")
        own = weights if args.model == "hstrnet" else None
        # Beside the baseline, both models get a row: the one not chosen has its default weights.
        chosen = find_weights("lite", None) if baseline and own else weights
        fuser = Fuser(chosen.model, chosen, args.backend, args.scale)
        shots = film(args.video, size, args.scale)
        yield time_fuser(chosen.model, fuser, shots, args.seconds)
        if chosen.model == "lite":
            fuser.reset()
            yield time_fuser("lite, looking ahead", fuser, shots, args.seconds, max_delay=1)
            fuser.reset()
            yield time_fuser("lite, no reference", fuser, shots, args.seconds, references=False)
        if baseline:
            from hstr_ros.evaluation.bench_baseline import time_hstrnet

            yield from time_hstrnet(own, args.backend, args.scale, shots, args.seconds)
