"""Parameters, their files and the launch file's arguments."""

from pathlib import Path

import pytest
import yaml
from graph import CONFIG, DEADLINE
from rcl_interfaces.srv import DescribeParameters

from hstr_ros import HstrError
from hstr_ros.nodes.arguments import check_file
from hstr_ros.nodes.launching import check_arguments, node_setup
from hstr_ros.nodes.parameters import SETTINGS

NODE = "fusion_node"
HEAD = "/**:\n  ros__parameters:\n"


@pytest.mark.parametrize(
    "executable, words, remedy",
    [
        (NODE, "-p scale:=99", "use auto, or a whole number from 2 to 4"),
        (NODE, "-p effort:=2", "use auto, or a number from 0 to 1"),
        (NODE, "-p h264_rtp:=ground", "write HOST:PORT"),
        (NODE, "-p max_dealy:=1", "use max_delay"),
        (NODE, "-p weights:=missing.npz", "missing.npz"),
        (NODE, "-p rig:=missing.yaml", "missing.yaml"),
        (NODE, "-p qos_overrides./a.subscription.reliability:=best-effort", "or best_effort"),
        (NODE, "scale:=2", "write --ros-args -p scale:=2"),
        (NODE, "-p roi:=[1,a]", "all in one type"),
        (NODE, "--params-file missing.yaml", "name a parameter file"),
        ("registration_node", "-p image_transport:=theora", "use raw or compressed or ffmpeg"),
        ("registration_node", "-p references:=[zoom-camera]", "namespace"),
        ("replay_node", "-p video:=missing.mp4", "missing.mp4 does not exist"),
    ],
)
def test_a_bad_setting_gets_one_line(graph, executable, words, remedy):
    node = graph.spawn(executable, *words.split())
    assert node.popen.wait(DEADLINE) == 1
    (line,) = [line for line in node.log.splitlines() if "FATAL" in line]
    assert remedy in line and "Traceback" not in node.log


def test_a_file_as_editors_save_it_is_applied_described_and_recorded(graph):
    text = HEAD + '\n    max_delay: "0.25"  \n  \n    scale: 2.0\n    roi: []\n    gimbal_port: 3\n'
    text += "fusoin_node:\n  ros__parameters:\n    scale: 3\n"
    path = graph.folder / "my settings.yaml"
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    node = graph.start(NODE, "--params-file", path)
    _, values = graph.diagnostic(NODE, "settings")
    assert (values["max_delay"], values["scale"], values["roi"]) == ("0.25", "2", "[0, 0, 0, 0]")
    assert values["version/hstr_ros"] and values["version/numpy"]
    assert "unknown parameter gimbal_port" in node.log and "name it fusion_node" in node.log

    names = ["scale", "model"]
    answer = graph.call(DescribeParameters, f"{NODE}/describe_parameters", names=names)
    scale, model = answer.descriptors
    assert scale.description and scale.integer_range and model.read_only
    changes = ("max_delay", 1), ("max_delay", -1), ("max_delay", "soon"), ("model", "geometry")
    good, negative, text, fixed = graph.set(NODE, *changes)
    assert not good and all("from 0 to 10" in x for x in (negative, text)) and "read-only" in fixed


@pytest.mark.parametrize(
    "text, remedy",
    [
        (HEAD + "\tscale: 2\n", "line 3.*indented with spaces"),
        (HEAD + "    weights:\n", "line 3, gives weights no value"),
        (HEAD.replace("__", "_") + "    scale: 2\n", "two underscores"),
        ("scale: 2\n", "start the file with"),
    ],
)
def test_a_file_that_ros_would_refuse_gets_its_remedy(tmp_path, text, remedy):
    (tmp_path / "file").write_text(text)
    with pytest.raises(HstrError, match=remedy):
        check_file(tmp_path / "file")


@pytest.mark.parametrize(
    "given, remedy",
    [
        ({"low_topics": "a"}, "use low_topic"),
        ({"scale": "big"}, "use auto"),
        ({"roi": "1,2,3"}, "x, y, width, height"),
        ({"roi": "1,2,0,0"}, "or all 0"),
        ({"roi": "follow", "tracking": "false"}, "needs the tracks"),
        ({"demo": "maybe"}, "true or false"),
        ({"log_level": "loud"}, "debug or info"),
        ({"bag": "missing"}, "does not exist"),
        ({"references": "a,b", "reference_topic": "/c"}, "one for each"),
    ],
)
def test_a_bad_launch_argument_gets_its_remedy(arguments, given, remedy):
    with pytest.raises(HstrError, match=remedy):
        check_arguments(arguments(**given), arguments())
        node_setup(arguments(**given), NODE)


def test_launch_arguments_go_over_a_nodes_own_section(arguments, tmp_path):
    path = tmp_path / "file"
    path.write_text(f"{NODE}:\n  ros__parameters:\n    scale: 2\n    references: [wide, zoom]\n")
    given = arguments(params_file=str(path), scale="4", reference_topic="/a/image, /b/image")
    check_arguments({**given, "use_namespace": "another file's"}, given)
    values, remappings = node_setup(given, NODE)
    assert SETTINGS["scale"].read("scale", values["scale"]) == 4
    assert remappings[1:] == [("wide/image_raw", "/a/image"), ("zoom/image_raw", "/b/image")]


def test_the_parameter_file_and_the_manual_agree_with_the_table():
    shipped = yaml.safe_load((CONFIG / "drone.yaml").read_text())["/**"]["ros__parameters"]
    assert shipped == {name: SETTINGS[name].default for name in shipped}
    manual = "".join(page.read_text() for page in (Path(__file__).parents[2] / "docs").glob("*.md"))
    spelt = {name: (f"`{name}`", f"`--{name.replace('_', '-')}") for name in SETTINGS}
    assert [name for name, forms in spelt.items() if not any(f in manual for f in forms)] == []
