"""Train a model, or fine-tune one. The same command again resumes an interrupted run."""

from __future__ import annotations

import argparse
import signal
from pathlib import Path

from hstr_ros.cli import options
from hstr_ros.errors import HstrError
from hstr_ros.training.recipe import FIELDS, SHIPPED, make_recipe


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--data",
        nargs="+",
        action="extend",
        metavar="FOLDER",
        help="videos, stills, Vimeo90K, VisDrone, RealMCVSR, CameraFusion or registered pairs "
        "(default: generated scenes)",
    )
    add("--out", type=Path, metavar="FOLDER", help="the run's folder (default: runs/MODEL)")
    add("--config", type=Path, metavar="FILE", help="a YAML recipe, which flags override")
    add(
        "--weights",
        metavar="PATH",
        help=f"start from weights, a run, a checkpoint, the published folder, or `{SHIPPED}`",
    )
    add(
        "--base",
        metavar="PATH",
        help=f"lite-large and geometry: put these weights of lite inside, or `{SHIPPED}`",
    )
    add(
        "--variant",
        help="full (the default); b, i, d or interp of hstrnet; "
        "plain, patch or geometric of geometry",
    )
    add(
        "--workers",
        type=options.at_least(0, int),
        metavar="N",
        help="processes that make batches (default: none on a CPU, up to 4 for a GPU)",
    )
    group = parser.add_argument_group("recipe", "The defaults shown are lite's.")
    for name, setting in FIELDS.items():
        if setting.metadata:
            group.add_argument(
                f"--{name.replace('_', '-')}",
                metavar="|".join(setting.metadata.get("choices", "N")),
                help=f"{setting.metadata['help']} (default: {setting.default})",
            )


def run(args: argparse.Namespace) -> int:
    flags = {name: getattr(args, name, None) for name in FIELDS}
    flags["settings"] = {"variant": args.variant} if args.variant else None
    recipe = make_recipe(args.config, flags)
    try:
        from torch.optim import Muon  # noqa: F401 (the newest part of PyTorch that training uses)

        from hstr_ros.training.loop import train
    except ImportError as error:
        raise HstrError(
            f"training needs PyTorch 2.9 or later, and TensorBoard ({error}): "
            "pip install 'torch>=2.9' tensorboard"
        ) from None
    trainer = train(recipe, args.out or Path("runs", recipe.model), args.workers)
    # Not 0 when stopped early, so that a script does not go on with half-trained weights.
    return 0 if trainer.step == trainer.recipe.steps else 128 + signal.SIGINT
