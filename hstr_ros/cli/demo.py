"""Simulate a two-camera flight, fuse it, and show the result beside plain upscaling."""

from __future__ import annotations

import argparse
import math
import statistics
from pathlib import Path

from hstr_ros.cli import options, terminal

FRAMES = 120
SIZE = 1920, 1080  # of the generated flight; a larger video is reduced to as many pixels
VIDEO, PICTURE = "comparison.mp4", "comparison.png"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="a new folder (default: the first free of hstr_demo, hstr_demo_2 and so on)",
    )
    options.add_source_options(parser, str(FRAMES), "1920x1080, or a smaller video's own")
    options.add_delay_option(parser, 0.0)
    options.add_rig_options(parser)
    options.add_model_options(parser)


def run(args: argparse.Namespace) -> None:
    import cv2

    from hstr_ros.core.images import bicubic, size_of
    from hstr_ros.evaluation.metrics import psnr
    from hstr_ros.evaluation.tallies import Reasons
    from hstr_ros.outputs import new_output, unused_name
    from hstr_ros.recordings.comparison import before_and_after
    from hstr_ros.recordings.ffmpeg.files import VideoWriter
    from hstr_ros.recordings.footage import open_footage
    from hstr_ros.recordings.rig import rig_pictures

    out = args.out or unused_name("hstr_demo")
    # PSNR of (bicubic, fused). A frame that also came as a reference is an easier case.
    between: list[tuple[float, float]] = []
    at_references: list[tuple[float, float]] = []
    fused, unfused = 0, Reasons()
    with new_output(out) as folder:
        footage = open_footage(args.video, args.frames or FRAMES, args.size or SIZE, args.seed)
        rig = options.make_rig(args, args.size or _reduced(footage.size))
        rate = args.rate or footage.rate
        pictures = rig_pictures(rig.shots(footage.frames, rate))
        results = options.fuse(args, pictures, options.make_fuser(args), rate)
        folder.mkdir()
        with VideoWriter(folder / VIDEO, rate) as video:
            for low, frame in terminal.progress(results, "fusing", footage.length):
                shot = low.origin
                plain = bicubic(shot.low, size_of(shot.truth))
                scores = between if shot.reference is None else at_references
                scores.append((psnr(plain, shot.truth), psnr(frame.image, shot.truth)))
                fused += frame.fused
                if not frame.fused:
                    unfused.add(frame.reason)
                both = before_and_after(plain, frame.image, frame.fused)
                video.write(both)
                if shot.reference is None or not between:
                    still = both
        (folder / PICTURE).write_bytes(cv2.imencode(".png", still)[1].tobytes())

    scores = between or at_references
    plain_psnr, fused_psnr = map(statistics.mean, zip(*scores))
    (low_width, low_height), (width, height) = size_of(shot.low), size_of(shot.truth)
    print(
        f"Fused {fused} of {len(between) + len(at_references)} frames, from {low_width}x"
        f"{low_height} to {width}x{height}, with one reference per {rig.every:g} frames, "
        f"at effort {args.effort}.\n"
        f"Mean PSNR against the truth, over {len(scores)} frames"
        f"{' between references' if between else ''}:\n"
        f"  bicubic  {plain_psnr:.2f} dB\n"
        f"  fused    {fused_psnr:.2f} dB ({fused_psnr - plain_psnr:+.2f})\n"
        f"Video:   {out / VIDEO}\n"
        f"Picture: {out / PICTURE}"
    )
    if not fused:
        raise terminal.nothing_fused(unfused.report())


def _reduced(size: tuple[int, int]) -> tuple[int, int]:
    factor = min(1, math.sqrt(math.prod(SIZE) / math.prod(size)))
    return round(size[0] * factor), round(size[1] * factor)
