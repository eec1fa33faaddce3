"""Every node's parameters, in one table."""

from __future__ import annotations

from dataclasses import fields
from typing import Sequence

from rcl_interfaces.msg import SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from hstr_ros.core.optics import SCALES
from hstr_ros.errors import HstrError
from hstr_ros.fusion.view import SMALLEST_OUTPUT
from hstr_ros.nodes.perception_settings import PERCEPTION_SETTINGS
from hstr_ros.nodes.setting import Setting, meant
from hstr_ros.simulation.settings import LAYOUT_HELP, LAYOUTS, RigSettings

MAX_PIXEL = 32_000
QOS = {
    "reliability": Setting("", "", choices=("reliable", "best_effort", "system_default")),
    "history": Setting("", "", choices=("keep_last", "keep_all", "system_default")),
    "depth": Setting(1, "", (1, 10_000)),
}
SIMULATED_SIDE = Setting(
    "auto",
    "Of the output that the rig is for. 0 for the video's own. auto is 1920x1080 for a generated "
    "flight, and 672x380 for a video.",
    (0, 7680),
    choices=("auto",),
)

SETTINGS = {
    "references": Setting(["reference"], "The namespace of each reference camera."),
    "image_transport": Setting(
        "raw",
        "How the cameras' images travel.",
        choices=("raw", "compressed", "ffmpeg", "foxglove"),
    ),
    "model": Setting("lite", "The network."),
    "weights": Setting("", "The model's weights. Empty for the shipped ones."),
    "backend": Setting("auto", "What runs the model. auto takes the fastest that works."),
    "rig": Setting("", "The rig file that `hstr adapt` wrote. Empty to learn the rig in flight."),
    "effort": Setting(
        "auto",
        "From 0, the quickest picture, to 1, the best. auto takes the most that keeps the rate.",
        (0.0, 1.0),
        choices=("auto",),
        live=True,
    ),
    "scale": Setting(
        "auto",
        "Output pixels across one low pixel. auto takes the most that is resolved and in time.",
        (min(SCALES), max(SCALES)),
        choices=("auto",),
        live=True,
    ),
    "max_output": Setting(
        [0, 0],
        "The output's greatest width and height. All 0 for no bound.",
        (SMALLEST_OUTPUT, MAX_PIXEL),
        live=True,
        parts=("width", "height"),
    ),
    "roi": Setting(
        [0, 0, 0, 0],
        "The window to fuse, as x, y, width and height in low pixels. All 0 for the whole frame. "
        "follow keeps it on the locked target.",
        (SMALLEST_OUTPUT // max(SCALES), MAX_PIXEL),
        choices=("follow",),
        live=True,
        parts=("x", "y", "width", "height"),
    ),
    "max_age": Setting(
        "auto",
        "Seconds for which a reference may be used. auto is 2.5, or more for a slower camera.",
        (0.01, 60.0),
        choices=("auto",),
        live=True,
    ),
    "self_check": Setting(
        10.0,
        "Seconds between checks against a held-out reference. 0 for none.",
        (0, 3600),
        live=True,
    ),
    "max_stall": Setting(
        1.0,
        "Seconds without an answer from the model, after which frames go out as plain upscales.",
        (0.05, 600),
        live=True,
    ),
    "max_delay": Setting(
        0.0, "Seconds that a frame may wait for a later reference.", (0, 10), live=True
    ),
    "max_backlog": Setting(
        0.04,
        "Seconds that a frame may wait for its turn before fusion skips to the newest.",
        (0, 600),
        live=True,
    ),
    "h264_bit_rate": Setting(
        4_000_000, "Bits a second of the H.264 video.", (10_000, 200_000_000), live=True
    ),
    "h264_max_size": Setting(
        [1280, 720],
        "The H.264 video's greatest width and height. All 0 for the output's size.",
        (SMALLEST_OUTPUT, MAX_PIXEL),
        live=True,
        parts=("width", "height"),
    ),
    "h264_rtp": Setting("", "HOST:PORT to send the H.264 video to as RTP, as for QGroundControl."),
    "diagnostic_period": Setting(1.0, "Seconds between reports on /diagnostics.", (0.05, 2)),
    "slop": Setting(
        0.1, "Seconds by which the stamps of a pair may differ.", (0.001, 10), live=True
    ),
    "queue_size": Setting(
        60, "Low frames kept for a reference that comes late.", (2, 1000), live=True
    ),
    **PERCEPTION_SETTINGS,
    "video": Setting("", "A video or a folder of frames. Empty for a generated flight."),
    "rate": Setting(0.0, "Low frames a second. 0 for the video's own rate, or 30.", (0, 1000)),
    "every": Setting(6, "Low frames per reference.", (1, 10_000)),
    "width": SIMULATED_SIDE,
    "height": SIMULATED_SIDE,
    "loop": Setting(True, "Start a video again at its end, rather than exit."),
    "layout": Setting(LAYOUTS[0], f"Simulated: {LAYOUT_HELP}.", choices=LAYOUTS),
}
SETTINGS.update(
    (each.name, Setting(float(each.default), f"Simulated: {about['help']}.", about["range"]))  # type: ignore[arg-type]
    for each in fields(RigSettings)
    if (about := each.metadata) and each.name not in SETTINGS
)


def declare(node: Node, names: Sequence[str], live: bool = True) -> None:
    """Declare these settings, and refuse bad values both now and later."""

    def check(parameters: Sequence[Parameter]) -> SetParametersResult:
        try:
            for each in parameters:
                if each.name in names:
                    SETTINGS[each.name].read(each.name, each.value)
        except HstrError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    # rclpy has no public way to the keys that a node was given and does not declare.
    given = {name: each.value for name, each in node._parameter_overrides.items()}
    for name in names:
        setting, value = SETTINGS[name], given.get(name)
        value = setting.default if value is None else setting.read(name, value)
        descriptor = setting._replace(live=setting.live and live).descriptor()
        node.declare_parameter(name, value, descriptor, ignore_override=True)
    for name, value in given.items():
        if name not in SETTINGS and not node.has_parameter(name):
            _check_stranger(node, name, value, names)
    node.add_on_set_parameters_callback(check)


def _check_stranger(node: Node, name: str, value: object, names: Sequence[str]) -> None:
    """A key that is not ours may be another package's, in a file that the nodes share."""
    last = name.rpartition(".")[2]
    if name.startswith("qos_overrides."):
        if last in QOS:
            QOS[last].read(name, value)
        elif right := meant(last, QOS):
            raise HstrError(f"there is no parameter {name}: end it in {right}")
    elif right := meant(name, [*names, "use_sim_time"]):
        raise HstrError(f"there is no parameter {name}: use {right}")
    else:
        remedy = f"did you mean {right}?" if (right := meant(last, SETTINGS)) else ""
        remedy = remedy or f"this node has {', '.join(names)}"
        node.get_logger().warning(f"ignoring the unknown parameter {name}: {remedy}")
