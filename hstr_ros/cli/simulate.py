"""Turn a video or a folder of frames into a two-camera rig's bag, with the truth."""

from __future__ import annotations

import argparse
from pathlib import Path

from hstr_ros.cli import options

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
    from tqdm import tqdm

    from hstr_ros.images import size_of
    from hstr_ros.outputs import new_output
    from hstr_ros.recordings.bag_writer import bag_writer, make_header
    from hstr_ros.recordings.cameras import LOW_TOPIC, REFERENCE_TOPIC, TRUTH_TOPIC
    from hstr_ros.recordings.footage import open_footage

    options.check_bag_name(args.out)
    rig = options.make_rig(args, args.size)
    limit = args.frames or (None if args.video else FLIGHT_FRAMES)
    lows = references = 0
    with new_output(args.out) as temporary, bag_writer(temporary) as bag:
        footage = open_footage(args.video, limit, args.size, args.seed)
        shots = rig.shots(footage.frames, args.rate or footage.rate)
        with tqdm(shots, "simulating", footage.length, leave=False, unit="frame") as progress:
            for shot in progress:
                time = START + round(shot.stamp * 1e9)
                infos = rig.camera_infos(size_of(shot.truth))
                if shot.reference is not None:
                    references += 1
                    header = make_header(time, "reference_optical_frame")
                    bag.write_camera(
                        REFERENCE_TOPIC, time, header, shot.reference, infos["reference"]
                    )
                lows += 1
                header = make_header(time, "low_optical_frame")
                bag.write_camera(LOW_TOPIC, time, header, shot.low, infos["low"])
                bag.write_camera(TRUTH_TOPIC, time, header, shot.truth, infos["truth"])
    print(f"Wrote {args.out}")
    for topic, name, count in (
        (LOW_TOPIC, "low", lows),
        (REFERENCE_TOPIC, "reference", references),
        (TRUTH_TOPIC, "truth", lows),
    ):
        print(f"  {topic:<22}{count} at {infos[name]['width']}x{infos[name]['height']}")
