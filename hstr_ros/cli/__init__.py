"""Fuse a fast, coarse camera and a sharp, slow one into fast, sharp video."""

from __future__ import annotations

import argparse
import importlib
import os
import signal
import sys
from typing import Sequence

from hstr_ros.cli import terminal
from hstr_ros.errors import HstrError
from hstr_ros.interrupts import stop_on_signals

# Modules of this package, each with configure(parser) and run(args). The docstring is the help.
# All are imported for `hstr --help`, so they leave heavy imports to run.
COMMANDS = [
    "demo",
    "simulate",
    "fuse",
    "track",
    "train",
    "adapt",
    "evaluate",
    "export",
    "check",
    "bench",
]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hstr", description=__doc__)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        text = module.__doc__ or ""
        command = commands.add_parser(name, help=text.partition("\n")[0], description=text)
        module.configure(command)
        command.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    # The libraries' own complaints about a bad file would bury ours.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")
    name = "hstr"
    with stop_on_signals() as signals:
        try:
            args = make_parser().parse_args(argv)
            name = f"hstr {args.command}"
            return args.run(args) or 0
        except BaseException as error:
            # A library that is interrupted while it loads raises an error of its own.
            if signals or isinstance(error, KeyboardInterrupt):
                print(f"{name}: interrupted", file=sys.stderr)
                return 128 + (signals[0] if signals else signal.SIGINT)
            if not isinstance(error, HstrError) and terminal.is_out_of_memory(error):
                error = HstrError("out of memory: use smaller images, or free some")
            if not isinstance(error, (HstrError, OSError)):
                raise
            print(f"{name}:", *str(error).splitlines(), file=sys.stderr)
            return 1
