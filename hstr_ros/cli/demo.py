"""Simulate a two-camera flight, fuse it, and show the result beside plain upscaling."""

from __future__ import annotations

import argparse
import itertools
import math
import statistics
from pathlib import Path

from hstr_ros.cli import options, terminal

FRAMES = 120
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
    options.add_model_options(parser, scale=options.SCALE_FOR_GENERATED)


def run(args: argparse.Namespace) -> None:
    import cv2

    from hstr_ros.core.images import bicubic, size_of
    from hstr_ros.evaluation.metrics import psnr
    from hstr_ros.evaluation.tallies import Reasons
    from hstr_ros.fusion.pipeline import fuse_pictures
    from hstr_ros.outputs import new_output, unused_name
    from hstr_ros.recordings.comparison import before_and_after
    from hstr_ros.recordings.ffmpeg.files import VideoWriter
    from hstr_ros.recordings.footage import open_footage
    from hstr_ros.recordings.rig import rig_pictures

    out = args.out or unused_name("hstr_demo")
    args.scale = args.scale or (4 if args.size or args.video else options.REAL_SCALE)
    # Each stream's PSNR. A frame that also came as a reference is an easier case.
    between: list[list[float]] = []
    at_references: list[list[float]] = []
    fused, unfused = 0, Reasons()
    with new_output(out) as folder:
        size = args.size or options.REAL_SIZE
        footage = open_footage(args.video, args.frames or FRAMES, size, args.seed)
        rig = options.make_rig(args, args.size or _reduced(footage.size))
        rate, also_quickest = args.rate or footage.rate, args.model == "lite" and args.effort != 0
        pictures, *copies = itertools.tee(
            rig_pictures(rig.shots(footage.frames, rate)), 1 + also_quickest
        )
        streams = [options.fuse(args, pictures, options.make_fuser(args))]
        streams += [
            fuse_pictures(c, options.make_fuser(args, effort=0), args.max_delay) for c in copies
        ]
        folder.mkdir()
        with VideoWriter(folder / VIDEO, rate) as video:
            for results in terminal.progress(zip(*streams), "fusing", footage.length):
                shot, frame = results[0][0].origin, results[0][1]
                images = bicubic(shot.low, size_of(shot.truth)), *(f.image for _, f in results)
                scores = between if shot.reference is None else at_references
                scores.append([psnr(image, shot.truth) for image in images])
                fused += frame.fused
                if not frame.fused:
                    unfused.add(frame.reason)
                both = before_and_after(images[0], frame.image, frame.fused)
                video.write(both)
                if shot.reference is None or not between:
                    still = both
        (folder / PICTURE).write_bytes(cv2.imencode(".png", still)[1].tobytes())

    terminal.warn(footage.warnings())
    scores = between or at_references
    plain, best, *quickest = map(statistics.mean, zip(*scores))
    (low_width, low_height), (width, height) = size_of(shot.low), size_of(shot.truth)
    at_zero = "".join(f"; {each:.2f} ({each - plain:+.2f}) at effort 0" for each in quickest)
    effort = args.effort if args.effort == "auto" else f"{args.effort:g}"
    print(
        f"Fused {fused} of {len(between) + len(at_references)} frames, from {low_width}x"
        f"{low_height} to {width}x{height}, with one reference per {rig.every:g} frames.\n"
        f"Mean PSNR against the truth, over {len(scores)} frames"
        f"{' between references' if between else ''}:\n"
        f"  bicubic  {plain:.2f} dB\n"
        f"  fused    {best:.2f} dB ({best - plain:+.2f}) at effort {effort}{at_zero}\n"
        f"Video:   {out / VIDEO}\n"
        f"Picture: {out / PICTURE}"
    )
    if not fused:
        raise terminal.nothing_fused(unfused.report())


def _reduced(size: tuple[int, int]) -> tuple[int, int]:
    """A video that is larger than 1080p, reduced to as many pixels."""
    factor = min(1, math.sqrt(math.prod(options.REAL_SIZE) / math.prod(size)))
    return round(size[0] * factor), round(size[1] * factor)
