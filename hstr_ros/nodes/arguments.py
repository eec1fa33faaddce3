"""A node's command line and parameter files. ROS reads them; this explains what is wrong."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import Any, Iterator

import rclpy
import yaml
from rclpy.logging import get_logger
from rclpy.signals import SignalHandlerOptions

from hstr_ros.errors import HstrError
from hstr_ros.nodes.parameters import SETTINGS
from hstr_ros.nodes.setting import meant

NODES = "fusion_node", "registration_node", "detection_node", "tracking_node", "replay_node"
KEY = "ros__parameters"
LAYOUT = f"start the file with `/**:`, indent `{KEY}:` under that, and the settings under that"
MAX_BYTES = 2**22


def start_ros() -> None:
    executable, sections = Path(sys.argv[0]).name, []
    for before, argument in zip(sys.argv, sys.argv[1:]):
        if before == "--params-file":
            sections += check_file(Path(argument))
        elif argument.partition(":=")[0] in SETTINGS and not before.startswith(("-p", "-r", "--p")):
            raise HstrError(f"{argument} sets nothing: write --ros-args -p {argument}")
    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        cause = re.sub(r"failed to initialize rcl: |, at \S+:\d+", "", str(error))
        raise HstrError(
            f"ROS refuses the arguments ({cause}): write each as -p name:=value, "
            "-r topic:=other or --params-file FILE, and a list's items all in one type"
        ) from None
    for name in sections:
        ours = meant(name, [executable]) and name not in NODES
        if ours and executable not in sections and f"__node:={name}" not in sys.argv:
            get_logger(executable).warning(f"ignoring the section {name}: name it {executable}")


def check_file(path: Path) -> list[str]:
    """Refuse a parameter file that ROS would, but with the remedy. Returns its sections' names."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise HstrError(f"{path} is over {MAX_BYTES >> 20} MB: name a YAML file of parameters")
        documents = yaml.compose_all(data, yaml.CBaseLoader)  # libyaml, which ROS uses too
        return [name for document in documents for name in _sections(path, "", document)]
    except OSError as error:
        raise HstrError(f"cannot read {path} ({error.strerror}): name a parameter file") from None
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        cause = f"line {mark.line + 1}: {vars(error)['problem']}" if mark else "it is not text"
        raise HstrError(
            f"{path} is not YAML ({cause}): write `key: value` on each line, indented with spaces"
        ) from None


def _sections(path: Path, name: str, node: Any) -> Iterator[str]:
    if not isinstance(node, yaml.MappingNode):
        line = node.start_mark.line + 1
        raise HstrError(f"{path}, line {line}, is outside any section's {KEY}: {LAYOUT}")
    for key, inner in node.value:
        word = str(key.value)
        if word == KEY and name and isinstance(inner, yaml.MappingNode):
            for setting, value in inner.value:
                if value.value == "" and not value.style:
                    raise HstrError(
                        f"{path}, line {setting.start_mark.line + 1}, gives {setting.value} no "
                        "value: give one, or remove the line"
                    )
            yield name
        elif word != KEY and meant(word, [KEY]):
            raise HstrError(f"{path} has {word}: write {KEY}, with two underscores")
        else:
            yield from _sections(path, word.rpartition("/")[2] or word, inner)
