"""Fuse two cameras: live ones, a bag's (bag:=PATH) or simulated ones (demo:=true)."""

import os
from pathlib import Path

import yaml
from ament_index_python.packages import get_package_share_directory
from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess, OpaqueFunction
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

CONFIG = Path(get_package_share_directory("hstr_ros")) / "config"

ARGUMENTS = {
    "namespace": ("", "Namespace of the nodes and their topics"),
    "params_file": (str(CONFIG / "drone.yaml"), "Parameter file for every node"),
    "use_sim_time": ("false", "Follow /clock, which a bag then publishes"),
    "use_respawn": ("false", "Restart a node that exits"),
    "log_level": ("info", "debug, info, warn, error or fatal"),
    "low_topic": ("low/image_raw", "The fast, coarse camera's images"),
    "reference_topic": ("reference/image_raw", "The slow, sharp camera's images"),
    "bag": ("", "Play this bag"),
    "demo": ("false", "Play a simulated pair of cameras"),
}
# Parameters that are arguments too, with their types. Left empty, the parameter file decides.
PARAMETERS = {
    "image_transport": (str, "raw or compressed"),
    "model": (str, "The network"),
    "weights": (str, "The model's weights"),
    "backend": (str, "What runs the model"),
    "scale": (int, "Output pixels across one low pixel"),
    "max_delay": (float, "Seconds that a frame may wait for a later reference"),
    "video": (str, "A video or folder of frames for demo:=true, instead of a generated flight"),
}


def large_image_profile():
    """The environment that selects our Fast DDS profile, unless the user has made a choice."""
    chosen = (
        os.environ.get("FASTRTPS_DEFAULT_PROFILES_FILE")
        or os.environ.get("FASTDDS_DEFAULT_PROFILES_FILE")
        or Path("DEFAULT_FASTRTPS_PROFILES.xml").exists()
        or os.environ.get("ROS_LOCALHOST_ONLY") == "1"  # the profile would open the network again
    )
    profile = str(CONFIG / "fastdds_large_images.xml")
    return {} if chosen else {"FASTRTPS_DEFAULT_PROFILES_FILE": profile}


def start(context):
    given = context.launch_configurations

    def enabled(name):
        if given[name].lower() not in ("true", "false", "1", "0"):
            raise ValueError(f"{name} is {given[name]!r}: use true or false")
        return given[name].lower() in ("true", "1")

    if enabled("demo") and given["bag"]:
        raise ValueError("demo and bag would both publish the cameras: choose one")
    params_file = Path(given["params_file"]).expanduser()
    sections = yaml.safe_load(params_file.read_bytes()) or {}
    overrides = {
        name: ParameterValue(kind(given[name]), value_type=kind)
        for name, (kind, _) in PARAMETERS.items()
        if given[name]
    }
    environment = large_image_profile()

    def node(name):
        # As in Nav2, a section under a node's bare name applies in any namespace.
        own = sections.get(name, {}).get("ros__parameters", {})
        return Node(
            package="hstr_ros",
            executable=name,
            name=name,
            namespace=given["namespace"],
            parameters=[params_file, {**own, **overrides, "use_sim_time": enabled("use_sim_time")}],
            remappings=[
                ("low/image_raw", given["low_topic"]),
                ("reference/image_raw", given["reference_topic"]),
            ],
            ros_arguments=["--log-level", given["log_level"]],
            additional_env=environment,
            respawn=enabled("use_respawn"),
            respawn_delay=2.0,
            output="screen",
        )

    actions = [node("fusion_node"), node("registration_node")]
    if enabled("demo"):
        actions.append(node("replay_node"))
    if given["bag"]:
        # The delay lets the nodes start before the first frame.
        play = ["ros2", "bag", "play", str(Path(given["bag"]).expanduser()), "--delay", "3"]
        clock = ["--clock"] if enabled("use_sim_time") else []
        actions.append(
            ExecuteProcess(cmd=play + clock, additional_env=environment, output="screen")
        )
    return actions


def generate_launch_description():
    arguments = {**ARGUMENTS, **{name: ("", text) for name, (_, text) in PARAMETERS.items()}}
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in arguments.items()
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=start)])
