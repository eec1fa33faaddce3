"""Fuse two cameras: live ones, a bag's (bag:=PATH) or simulated ones (demo:=true)."""

import os
import time
from functools import partial
from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, ExecuteProcess, OpaqueFunction, Shutdown
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from hstr_ros.nodes.launching import check_arguments, node_setup, switch
from hstr_ros.nodes.main import LAUNCH_PID, REFUSED, STARTING
from hstr_ros.nodes.middleware import large_image_environment
from hstr_ros.nodes.parameters import SETTINGS

CONFIG = Path(get_package_share_directory("hstr_ros")) / "config"

ARGUMENTS = {
    "namespace": ("", "Namespace of the nodes and their topics"),
    "params_file": (str(CONFIG / "drone.yaml"), "Parameter file for every node"),
    "use_sim_time": ("false", "Follow /clock, which a bag then publishes"),
    "use_respawn": ("true", "Restart a node that exits"),
    "log_level": ("info", "debug, info, warn, error or fatal"),
    "low_topic": ("low/image_raw", "The fast, coarse camera's images"),
    "reference_topic": ("", "The slow, sharp camera's images. Put commas between several"),
    "registration": ("true", "Start registration_node. Without it, fusion registers by itself"),
    "detection": ("true", "Start detection_node"),
    "tracking": ("true", "Start tracking_node"),
    "detection_topic": ("hstr/image", "The images in which objects are found and followed"),
    "bag": ("", "Play this bag"),
    "demo": ("false", "Play a simulated pair of cameras"),
}
# Any parameter may be given as an argument; these are listed. Left empty, the file decides.
PARAMETERS = (
    "references image_transport model weights backend rig effort scale max_output roi max_delay"
    " h264_bit_rate h264_max_size h264_rtp video detector detector_classes"
    " detector_keep detector_mask"
)
ARGUMENTS.update((name, ("", SETTINGS[name].description)) for name in PARAMETERS.split())


def as_given(value):
    """Launch would read text as YAML once more."""
    return ParameterValue(value, value_type=str) if isinstance(value, str) else value


def start(context):
    given = context.launch_configurations

    check_arguments(given, ARGUMENTS)
    enabled = partial(switch, given)
    environment = {**large_image_environment(), LAUNCH_PID: str(os.getpid())}
    started = time.monotonic()

    def stop_if_refused(event, _):
        """A bad setting ends the launch. Later on, nothing may stop the other nodes."""
        if event.returncode == REFUSED and time.monotonic() < started + STARTING:
            return Shutdown(reason="a node refused to start")
        return None

    def node(name, respawn=True):
        values, remappings = node_setup(given, name)
        values = {key: as_given(value) for key, value in values.items()}
        return Node(
            package="hstr_ros",
            executable=name,
            name=name,
            namespace=given["namespace"],
            parameters=[Path(given["params_file"]).expanduser(), values],
            remappings=remappings,
            ros_arguments=["--log-level", given["log_level"]],
            additional_env=environment,
            respawn=respawn and enabled("use_respawn"),
            respawn_delay=0.1,
            on_exit=stop_if_refused,
            output="screen",
        )

    actions = [node("fusion_node")]
    if enabled("registration"):
        actions.append(node("registration_node"))
    actions += [node(f"{name}_node") for name in ("detection", "tracking") if enabled(name)]
    if enabled("demo"):
        actions.append(node("replay_node", respawn=False))  # it may end with its video
    if given["bag"]:
        # The delay lets the nodes start before the first frame.
        play = ["ros2", "bag", "play", str(Path(given["bag"]).expanduser()), "--delay", "3"]
        clock = ["--clock"] if enabled("use_sim_time") else []
        actions.append(
            ExecuteProcess(cmd=play + clock, additional_env=environment, output="screen")
        )
    return actions


def generate_launch_description():
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=start)])
