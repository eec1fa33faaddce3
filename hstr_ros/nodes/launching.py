"""From the launch file's arguments to each node's parameters and remappings."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any, Iterable, Mapping

import yaml

from hstr_ros.errors import HstrError
from hstr_ros.nodes.arguments import KEY, check_file
from hstr_ros.nodes.parameters import SETTINGS
from hstr_ros.nodes.setting import Setting, meant
from hstr_ros.recordings.rig import SimulatedRig

LEVELS = "debug", "info", "warn", "error", "fatal"
OUTPUTS = "hstr/image", "hstr/image/compressed"


def switch(given: Mapping[str, str], name: str) -> bool:
    return Setting(False, "").read(name, given[name])


def check_arguments(given: Mapping[str, str], declared: Iterable[str]) -> None:
    """Launch takes any name. In a file that includes ours, unknown ones are that file's."""
    declared = list(declared)
    included = not any(argument.endswith("drone.launch.py") for argument in sys.argv)
    for name, text in given.items():
        if name in SETTINGS:
            if text and name in declared:
                SETTINGS[name].read(name, text)
        elif name not in declared:
            right = meant(name, [*declared, *SETTINGS], 0.85 if included else 0.6)
            if right or (not included and f"{name}:={text}" in sys.argv):
                remedy = f"use {right}" if right else "--show-args lists them"
                raise HstrError(f"there is no argument {name}: {remedy}")
    if ":=" not in given["log_level"]:  # otherwise it is one logger's
        Setting("", "", choices=LEVELS).read("log_level", given["log_level"])
    if switch(given, "demo") and given["bag"]:
        raise HstrError("demo and bag would both publish the cameras: choose one")
    if given["bag"] and not Path(given["bag"]).expanduser().exists():
        raise HstrError(f"the bag {given['bag']} does not exist: name its folder")


def node_setup(given: Mapping[str, str], node: str) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """The parameters that go over the parameter file's, and the remappings."""
    path = Path(given["params_file"]).expanduser()
    check_file(path)
    sections = next(yaml.load_all(path.read_bytes(), yaml.CSafeLoader), None) or {}
    # As in Nav2, a section under a node's bare name applies in any namespace.
    shared, own = (sections.get(name, {}).get(KEY, {}) for name in ("/**", node))
    values = {name: "" if value == [] else value for name, value in own.items()}
    values.update((name, given[name]) for name in SETTINGS if given.get(name))
    values["use_sim_time"] = switch(given, "use_sim_time")

    def setting(name: str) -> Any:
        return SETTINGS[name].read(name, {**shared, **values}.get(name, SETTINGS[name].default))

    names, topics = setting("references"), Setting([], "").read("", given["reference_topic"])
    if names == ["reference"] and len(topics) > 1:
        names = values["references"] = names + [f"reference_{n + 1}" for n in range(1, len(topics))]
    elif names == ["reference"] and switch(given, "demo"):
        simulated = SimulatedRig(layout=setting("layout")).camera_infos((64, 64))
        names = values["references"] = [name for name in simulated if name not in ("low", "truth")]
    if len(topics) == 1 and "reference" in names:
        names = ["reference"]
    elif topics and len(topics) != len(names):
        raise HstrError(
            f"reference_topic has {len(topics)} topics for the references {', '.join(names)}: "
            "give one for each, in that order"
        )
    tracks_output = switch(given, "tracking") and given["detection_topic"].endswith(OUTPUTS)
    if node == "fusion_node" and setting("roi") == "follow" and not tracks_output:
        raise HstrError(
            "roi follow needs the tracks of the fused video: leave tracking and detection_topic "
            "at their defaults"
        )
    if node in ("detection_node", "tracking_node"):
        return values, [("hstr/image", given["detection_topic"])]
    pairs = [("low", given["low_topic"]), *zip(names, topics)]
    return values, [(f"{name}/image_raw", topic) for name, topic in pairs]
