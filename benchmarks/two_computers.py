"""Fuse and detect on one computer and track or watch on another, over a slow and lossy link.

The computers are two network namespaces without names, which end with this command, and reach
nothing but each other. Run it with `make two-computers`. It needs iproute2 and util-linux.
"""

from __future__ import annotations

import argparse
import json
import os
import select
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE
from typing import Sequence

from foxglove_msgs.msg import CompressedVideo
from live_graph import DRAIN, IMAGE, PREFIX, TRACKS, Bench, machine, make_parser, run, spread
from vision_msgs.msg import Detection2DArray

from hstr_ros.cli import options
from hstr_ros.errors import HstrError

CONFIG = PREFIX / "share/hstr_ros/config"
PROFILE, OUTSIDE = "FASTRTPS_DEFAULT_PROFILES_FILE", "HSTR_OUTSIDE_NETWORK"
NAMESPACE = "/uav"
# Each computer has shared memory of its own, or DDS would go round the link.
SET_UP = "mount -t tmpfs tmpfs /dev/shm && ip link set lo up"
VIDEO = "hstr/image/h264"
CASES = {  # and the --ground for each
    "nothing": None,
    "tracking, use_images:=false": "false",
    "H.264 viewer": VIDEO,
    "tracking with images": "true",
}
KEPT = 0.95  # of the frames that fusion gives with nothing on the other computer
PATIENCE = 40  # seconds for the first message


def shell(command: str, where: Sequence[str] = ()) -> str:
    done = subprocess.run([*where, "sh", "-ec", command], capture_output=True, text=True)
    if done.returncode:
        raise HstrError(f"cannot make the link ({done.stderr.strip()}): it needs veth, tbf and bpf")
    return done.stdout


def connect(stack: ExitStack, args: argparse.Namespace) -> list[str]:
    """Make the other computer and the link. Returns what runs a command over there."""
    shell(SET_UP)
    command = ["unshare", "--net", "--mount", "sh", "-c", f"{SET_UP} && echo && read _"]
    other = stack.enter_context(subprocess.Popen(command, stdin=PIPE, stdout=PIPE))
    other.stdout.readline()
    there = ["nsenter", f"--target={other.pid}", "--net", "--mount", f"--wd={Path.cwd()}"]
    shell(f"ip link add name radio type veth peer name radio netns {other.pid}")
    # Many kernels lack netem. This filter loads a random number, and drops the packet if it is low.
    drop = f"4,32 0 0 4294963256,53 1 0 {int(args.loss * (2**32 - 1))},6 0 0 2,6 0 0 0"
    for number, where in enumerate(([], there), 1):
        shell(
            f"ip address add 192.0.2.{number}/24 dev radio; ip link set radio up;"
            f"tc qdisc add dev radio root tbf rate {args.link}mbit burst 32k latency 200ms;"
            "tc qdisc add dev radio clsact;"
            f"tc filter add dev radio ingress bpf da bytecode '{drop}'",
            where,
        )
    return there


def link_bytes() -> int:
    counts = json.loads(shell("ip -json -statistics link show radio"))[0]["stats64"]
    return counts["tx"]["bytes"] + counts["rx"]["bytes"]


def ground(stack: ExitStack, logs: Path, case: str) -> None:
    """Say when the first track or video packet has come and, once stopped, the stamps of all."""
    bench, topic = Bench(stack, NAMESPACE, logs), VIDEO if case == VIDEO else TRACKS
    bench.listen(CompressedVideo if case == VIDEO else Detection2DArray, topic)
    if topic == TRACKS:
        bench.start(["tracking_node"], [f"use_images:={case}"])
    stack.callback(lambda: print(*bench.received[topic]))
    while not bench.received[topic]:
        bench.spin(0.1)
    print(flush=True)
    while True:
        bench.spin(1)


def measure(bench: Bench, seconds: float, command: list[str] | None) -> tuple[float, int, str]:
    """The share of frames that fusion gave, the count that got across, and the table's row."""
    with ExitStack() as stack:
        if command:
            other = stack.enter_context(subprocess.Popen(command, stdout=PIPE, text=True))
            stack.callback(other.stdout.read)  # or its last words meet a closed pipe
            stack.callback(other.terminate)
            bench.play(PATIENCE, until=lambda: select.select([other.stdout], [], [], 0)[0])
            bench.play(3)
        bench.forget()
        fusion = bench.nodes["fusion_node"]
        before, start = link_bytes(), fusion.cpu_seconds()
        bench.play(seconds)
        crossed, sent = link_bytes() - before, dict(bench.sent)
        cores = (fusion.cpu_seconds() - start) / seconds
        bench.play(DRAIN)
        bench.sent, arrived = sent, set()
        if command:
            other.terminate()
            arrived = set(sent).intersection(map(int, other.stdout.read().split()))
    latencies = bench.latencies(IMAGE)
    row = f"{len(sent):6}{len(latencies):7}{len(arrived):8}{crossed / 1e6:9.2f}"
    row += f"{8 * crossed / seconds / 1e6:8.2f}{cores:7.2f}  {spread(latencies)}"
    return len(latencies) / len(sent), len(arrived), row


def main(stack: ExitStack) -> int:
    parser = make_parser(__doc__, seconds=20)
    add = parser.add_argument
    add("--loss", type=options.at_least(0), default=0.05, help="the share of packets lost each way")
    add("--link", type=options.at_least(0.1), default=20, help="the link's Mbit/s each way")
    add("--on-board", action="store_true", help="give the cameras and fusion fastdds_on_board.xml")
    add("--profile", type=Path, default=CONFIG / "fastdds_large_images.xml", help="for Fast DDS")
    add("--ground", help=argparse.SUPPRESS)
    args, network = parser.parse_args(), str(Path("/proc/self/ns/net").stat().st_ino)
    if args.loss > 1:
        parser.error("--loss is a share: use 0 to 1")
    if os.environ.setdefault(OUTSIDE, network) == network:
        if not all(map(shutil.which, ["ip", "tc", "unshare", "nsenter"])):
            raise HstrError(
                "this needs ip, tc, unshare and nsenter: install iproute2 and util-linux"
            )
        os.execvp(
            "unshare", ["unshare", "--map-root-user", "--net", "--mount", sys.executable, *sys.argv]
        )

    logs = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    if args.ground:
        ground(stack, logs, args.ground)
    os.environ.update(
        {PROFILE: str(args.profile.resolve())}, ROS_AUTOMATIC_DISCOVERY_RANGE="SUBNET"
    )
    os.environ.pop("ROS_LOCALHOST_ONLY", None)
    there = connect(stack, args)
    if args.on_board:
        os.environ[PROFILE] = str(CONFIG / "fastdds_on_board.xml")
    bench = Bench(stack, NAMESPACE, logs)
    bench.start_cameras(args)
    bench.start(["fusion_node", "registration_node"], args.parameters)
    os.environ[PROFILE] = str(args.profile.resolve())
    bench.start(["detection_node"], args.parameters)
    bench.warm_up()

    print("{}x{} at {:g} Hz, on {}".format(*args.size, args.rate, machine()))
    print(f"The link carries {args.link:g} Mbit/s, and loses {args.loss:.0%} of its packets.")
    print(f"{'on the other computer':28}    in    out arrived  link MB  Mbit/s  cores  latency")
    shares, arrived = [], 0
    for name, case in CASES.items():
        command = [*there, sys.executable, __file__, "--ground", case] if case else None
        share, count, row = measure(bench, args.seconds, command)
        shares.append(share)
        arrived += count
        print(f"{name:28}{row}", flush=True)
    if not arrived:
        raise HstrError("nothing came on the other computer: try a better --link, or less --loss")
    kept = min(shares) >= KEPT * shares[0] > 0
    print("Passed: fusion kept its rate." if kept else "FAILED: fusion lost frames to the link.")
    return int(not kept)


if __name__ == "__main__":
    run(main)
