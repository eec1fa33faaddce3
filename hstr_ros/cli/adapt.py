"""Tune a model to your rig from an ordinary recording, and measure the rig.

It needs no ground truth: each reference in turn is held out, and is the target for its low frame.
"""

from __future__ import annotations

import argparse
import shlex
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from hstr_ros.cli import options, terminal
from hstr_ros.errors import HstrError

if TYPE_CHECKING:
    from hstr_ros import Fuser
    from hstr_ros.core.weights import Weights
    from hstr_ros.fusion.rig import Rig
    from hstr_ros.recordings.recording import Recording
    from hstr_ros.training.adapt import Adapted

MODELS = "lite", "lite-large", "geometry"
WEIGHTS_NAME = "weights.npz"
MAX_PIXELS = 3840 * 2160  # of the output


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_bag_options(parser)
    add = parser.add_argument
    add("--out", type=Path, metavar="DIR", help="a new folder for both files (default: adapted)")
    add(
        "--minutes",
        type=options.at_least(0.01),
        default=10,
        metavar="N",
        help="how long it may take in all (default: %(default)s)",
    )
    add(
        "--steps",
        type=options.at_least(1, int),
        default=10**9,
        metavar="N",
        help="stop sooner, after this many batches (default: as many as fit)",
    )
    add("--seed", type=options.at_least(0, int), default=0, metavar="N", help="of the crops")
    options.add_model_options(parser, view=True)
    parser.set_defaults(scale="auto")


def run(args: argparse.Namespace) -> None:
    from hstr_ros.fusion.models import find_weights
    from hstr_ros.fusion.rig_file import FILE_NAME, save_rig
    from hstr_ros.outputs import new_output, unused_name
    from hstr_ros.recordings.recording import Recording

    deadline = time.monotonic() + 60 * args.minutes
    if args.model not in MODELS:
        raise HstrError(
            f"{args.model} cannot be adapted: use --model {', '.join(MODELS)}, "
            "or fine-tune it on sharp footage with `hstr train --weights`"
        )
    try:
        from torch.optim import Muon  # noqa: F401 (the newest part of PyTorch that it uses)

        from hstr_ros.training.adapt import adapt
    except ImportError as error:
        raise HstrError(
            f"adapting needs PyTorch 2.9 or later ({error}): pip install 'torch>=2.9'"
        ) from None

    def new_fuser(weights: Weights, rig: Rig | None) -> Fuser:
        return options.make_fuser(args, recording.references, weights=weights, rig=rig)

    out, weights = args.out or unused_name("adapted"), find_weights(args.model, args.weights)
    with new_output(out) as folder, options.open_source(args) as bag:
        recording = Recording(bag, args.low, args.reference)
        _check_recording(args, recording)
        options.settle(args, recording)
        seconds = max(deadline - time.monotonic(), 1)
        result = adapt(recording, weights, new_fuser, seconds, args.seed, args.steps)
        folder.mkdir()
        (result.weights if result.wins else weights).save(folder / WEIGHTS_NAME)
        save_rig(_named_for_nodes(result.rig), folder / FILE_NAME)
    terminal.warn(recording.warnings())
    _print_scores(result)
    files = {"weights": out / WEIGHTS_NAME, "rig": out / FILE_NAME}
    settings = [f"model:={args.model}", *(f"{k}:={path.resolve()}" for k, path in files.items())]
    print(f"Wrote {files['weights']} and {files['rig']}. Fly with:")
    print(f"  ros2 launch hstr_ros drone.launch.py {shlex.join(settings)}")


def _check_recording(args: argparse.Namespace, recording: Recording) -> None:
    from hstr_ros.core.optics import CELL
    from hstr_ros.fusion.view import View

    if not recording.references:
        raise HstrError(f"{args.bag} has no reference camera: record both cameras' images")
    size = recording.streams[recording.low].size or (1, 1)
    width, height = View.choose(size, args.roi, args.max_output, CELL).size
    if CELL**2 * width * height > MAX_PIXELS:
        raise HstrError(
            f"low frames of {width}x{height} are too large to learn from: "
            "give the --roi or --max-output that you fly with"
        )


def _named_for_nodes(rig: Rig) -> Rig:
    from hstr_ros.fusion.rig_file import camera_name

    cameras = {camera_name(topic): camera for topic, camera in rig.cameras.items()}
    return replace(rig, cameras=cameras) if len(cameras) == len(rig.cameras) else rig


def _print_scores(result: Adapted) -> None:
    before, after = result.before, result.after
    print(f"Took {result.steps} steps on {result.learned} held-out references.")
    print(f"PSNR on {result.judged} later ones, which it did not train on:")
    for name, old, new in zip(("fused", "with no reference"), before, after):
        print(f"  {name:<18} {old:.2f} dB before, {new:.2f} dB after ({new - old:+.2f})")
    if result.wins:
        print("The new weights win, and are kept.")
    else:
        print("The new weights do not win, so the old ones are kept: try more --minutes.")
