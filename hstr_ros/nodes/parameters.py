"""Every node's parameters, in one table."""

from __future__ import annotations

from dataclasses import fields
from typing import Any, NamedTuple, Sequence

from rcl_interfaces.msg import (
    FloatingPointRange,
    IntegerRange,
    ParameterDescriptor,
    SetParametersResult,
)
from rclpy.exceptions import ParameterException
from rclpy.node import Node
from rclpy.parameter import Parameter

from hstr_ros.errors import HstrError
from hstr_ros.fusion.optics import SCALES
from hstr_ros.recordings.rig_settings import LAYOUT_HELP, LAYOUTS, RigSettings

KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


class Setting(NamedTuple):
    default: Any
    description: str
    limits: tuple[float, float] | None = None
    choices: tuple[str, ...] = ()
    live: bool = False  # takes effect without a restart

    def remedy(self, value: Any) -> str:
        """What to give instead of this value, or nothing if it is good."""
        kind = type(self.default)
        if kind is list:
            good = isinstance(value, list) and value and all(isinstance(v, str) for v in value)
            return "" if good else "a list of names, such as [reference, zoom]"
        if self.choices:
            return "" if value in self.choices else " or ".join(self.choices)
        good = type(value) is kind or (kind is float and type(value) is int)
        if self.limits:
            least, most = self.limits
            good = good and least <= value <= most
            return "" if good else f"{KINDS[kind]} from {least} to {most}"
        return "" if good else KINDS[kind]

    def descriptor(self) -> ParameterDescriptor:
        # Dynamic typing lets `max_delay:=1` through; `remedy` checks the type.
        descriptor = ParameterDescriptor(
            description=self.description,
            additional_constraints=" or ".join(self.choices),
            read_only=not self.live,
            dynamic_typing=True,
        )
        if self.limits:
            least, most = map(type(self.default), self.limits)
            if isinstance(self.default, int):
                descriptor.integer_range = [IntegerRange(from_value=least, to_value=most, step=1)]
            else:
                descriptor.floating_point_range = [
                    FloatingPointRange(from_value=least, to_value=most)
                ]
        return descriptor


SETTINGS = {
    "references": Setting(["reference"], "The namespace of each reference camera."),
    "image_transport": Setting("raw", "How images travel.", choices=("raw", "compressed")),
    "model": Setting("lite", "The network."),
    "weights": Setting("", "The model's weights. Empty for the shipped ones."),
    "backend": Setting("auto", "What runs the model. auto takes the fastest that works."),
    "scale": Setting(4, "Output pixels across one low pixel.", (min(SCALES), max(SCALES))),
    "max_delay": Setting(
        0.0, "Seconds that a frame may wait for a later reference.", (0, 10), live=True
    ),
    "max_backlog": Setting(
        0.04,
        "Seconds that a frame may wait for its turn before fusion skips to the newest.",
        (0, 600),
        live=True,
    ),
    "slop": Setting(0.1, "Seconds by which the stamps of a pair may differ.", (0.001, 10)),
    "queue_size": Setting(60, "Low frames kept for a reference that comes late.", (2, 1000)),
    "video": Setting("", "A video or a folder of frames. Empty for a generated flight."),
    "rate": Setting(0.0, "Low frames a second. 0 for the video's own rate, or 30.", (0, 1000)),
    "every": Setting(4, "Low frames per reference.", (1, 10_000)),
    "width": Setting(672, "Of the output that the rig is for. 0 for the video's own.", (0, 7680)),
    "height": Setting(380, "Of the output that the rig is for. 0 for the video's own.", (0, 7680)),
    "loop": Setting(True, "Start a video again at its end, rather than exit."),
    "layout": Setting(LAYOUTS[0], f"Simulated: {LAYOUT_HELP}.", choices=LAYOUTS),
}
SETTINGS.update(
    (each.name, Setting(float(each.default), f"Simulated: {about['help']}.", about["range"]))  # type: ignore[arg-type]
    for each in fields(RigSettings)
    if (about := each.metadata) and each.name not in SETTINGS
)


def declare(node: Node, names: Sequence[str]) -> None:
    """Declare these settings, and refuse bad values both now and later."""

    def check(parameters: Sequence[Parameter]) -> SetParametersResult:
        for each in parameters:
            remedy = each.name in names and SETTINGS[each.name].remedy(each.value)
            if remedy:
                reason = f"{each.name} is {each.value!r}: use {remedy}"
                return SetParametersResult(successful=False, reason=reason)
        return SetParametersResult(successful=True)

    node.add_on_set_parameters_callback(check)
    for name in names:
        try:
            node.declare_parameter(name, SETTINGS[name].default, SETTINGS[name].descriptor())
        except ParameterException as error:
            raise HstrError(f"{node.get_name()}: {error}") from None
