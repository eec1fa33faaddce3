"""Turn a video or a folder of frames into a rig's bag, with the truth."""

from __future__ import annotations

import argparse
from collections import Counter
from pathlib import Path

from hstr_ros.cli import options, terminal

FLIGHT_FRAMES = 300
START = 1_700_000_000 * 10**9  # fixed, so that runs repeat; not zero, which ROS reads as unset


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="BAG", help=options.BAG_HELP)
    options.add_source_options(
        parser,
        frames=f"all of a video, {FLIGHT_FRAMES} of a generated flight",
        size_text="the video's own, or 672x380",
    )
    options.add_scale_option(options.add_rig_options(parser))


def run(args: argparse.Namespace) -> None:
    from hstr_ros.core.images import size_of
    from hstr_ros.outputs import new_output
    from hstr_ros.recordings.bag.writer import bag_writer, make_header
    from hstr_ros.recordings.footage import open_footage
    from hstr_ros.recordings.rig import Delivery

    options.check_bag_name(args.out)
    rig = options.make_rig(args, args.size)
    limit = args.frames or (None if args.video else FLIGHT_FRAMES)
    counts: Counter[str] = Counter()
    with new_output(args.out) as temporary, bag_writer(temporary) as bag:
        footage = open_footage(args.video, limit, args.size, args.seed)
        shots = rig.shots(footage.frames, args.rate or footage.rate)
        for shot in terminal.progress(shots, "simulating", footage.length):
            infos = rig.camera_infos(size_of(shot.truth))
            for name, stamp, arrival, image in (
                *shot.arrived,
                Delivery("low", shot.stamp, shot.stamp, shot.low),
                Delivery("truth", shot.stamp, shot.stamp, shot.truth),
            ):
                counts[name] += 1
                header = make_header(_time(stamp), f"{name.replace('truth', 'low')}_optical_frame")
                bag.write_camera(_topic(name), _time(arrival), header, image, infos[name])
    terminal.warn(footage.warnings())
    print(f"Wrote {args.out}")
    for name, info in infos.items():
        print(f"  {_topic(name):<24}{counts[name]} at {info['width']}x{info['height']}")


def _time(seconds: float) -> int:
    return START + round(seconds * 1e9)


def _topic(camera: str) -> str:
    return f"/{camera}/image_raw"
