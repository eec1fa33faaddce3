import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import cv2
import pytest
from graph import CONFIG, DEADLINE, PREFIX, Output, shots, stamps
from hstr_ros.msg import Homography
from sensor_msgs.msg import CameraInfo, Image

import hstr_ros

ROOT = Path(__file__).resolve().parents[2]


def test_a_generated_flight_goes_through_all_the_nodes(graph):
    defaults = "--params-file", CONFIG / "drone.yaml"
    graph.start("fusion_node", *defaults)
    graph.start("registration_node", *defaults)
    output, found = Output(graph), graph.listen(Homography, "hstr/reference/homography")
    graph.start("replay_node", *defaults, rate=5, width=448, height=256)
    infos = graph.listen(CameraInfo, "low/camera_info")
    graph.wait(lambda: infos and len(found) > 1 and sum(s.fused for s in output.statuses) > 4)
    order = [(stamp.sec, stamp.nanosec) for stamp in stamps(output.images)]
    assert order == sorted(set(order))
    assert (output.images[-1].width, output.images[-1].height) == (448, 256)
    assert output.infos[-1].k[0] == pytest.approx(4 * infos[-1].k[0])


def test_replay_plays_a_folder_round_and_round_or_once(graph, tmp_path):
    folder = tmp_path / "frames"
    folder.mkdir()
    for index in range(3):
        cv2.imwrite(str(folder / f"{index}.png"), shots()[index].truth)
    settings = {"video": str(folder), "width": 0, "height": 0, "every": 2, "rate": 10}
    assert graph.spawn("replay_node", loop=False, **settings).popen.wait(DEADLINE) == 0

    graph.start("replay_node", **settings)
    lows, references = (graph.listen(Image, f"{name}/image_raw") for name in ("low", "reference"))
    graph.wait(lambda: len(lows) > 6 and references and stamps(references)[-1] in stamps(lows))
    assert {(low.width, low.height) for low in lows} == {(112, 64)}


def test_replay_plays_several_cameras_with_their_own_clock(graph):
    rig = {"layout": "nested", "clock_offset": -3600, "late": 0.2, "distortion": -0.2}
    graph.start("replay_node", width=96, height=64, rate=10, **rig)
    lows, narrow = (graph.listen(CameraInfo, f"{n}/camera_info") for n in ("low", "reference_2"))
    graph.wait(lambda: lows and narrow)
    assert lows[-1].header.stamp.sec - narrow[-1].header.stamp.sec == pytest.approx(3600, abs=60)
    assert lows[-1].d[0] == -0.2 and narrow[-1].width == 35


@pytest.mark.parametrize("executable", ["fusion_node", "registration_node", "replay_node"])
def test_an_interrupt_ends_a_node_cleanly_even_when_repeated(graph, executable):
    """Every other test ends its nodes with SIGTERM."""
    node = graph.start(executable)
    node.popen.send_signal(signal.SIGINT)
    assert node.stop(signal.SIGINT) == 0


def test_the_large_image_profile_keeps_the_network():
    profile = ElementTree.parse(CONFIG / "fastdds_large_images.xml")
    transports = {t.findtext("{*}type"): t for t in profile.iterfind(".//{*}transport_descriptor")}
    used = {each.text for each in profile.iterfind(".//{*}userTransports/{*}transport_id")}
    assert used == {transports[kind].findtext("{*}transport_id") for kind in ("SHM", "UDPv4")}
    assert int(transports["SHM"].findtext("{*}segment_size")) > 10 * 1920 * 1080 * 3
    assert profile.find(".//{*}interfaceWhiteList") is None
    # Locators or peers would turn multicast discovery off.
    changed = {each.tag.partition("}")[2] for each in profile.iterfind(".//{*}builtin//*")}
    assert changed == {"discovery_config", "leaseAnnouncement", "sec", "nanosec"}


def test_the_install_has_the_command_and_the_weights(tmp_path):
    command = [PREFIX / "lib/hstr_ros/hstr", "--help"]
    assert "demo" in subprocess.check_output(command, cwd=tmp_path, text=True)
    weights = Path(hstr_ros.__file__).parent / "models/lite.npz"
    assert PREFIX in weights.parents and not weights.parent.is_symlink()
    assert weights.read_bytes() == (ROOT / "models/lite.npz").read_bytes()


def test_the_benchmark_reports_what_messages_cost(tmp_path):
    command = [PREFIX / "lib/hstr_ros/hstr", "bench", "--only", "ros", "--seconds", "0"]
    table = subprocess.check_output([*command, "--size", "1920x1080"], cwd=tmp_path, text=True)
    rows = [line.split("|") for line in table.splitlines() if "ROS, " in line]
    assert len(rows) == 3 and all(row[2].strip() == "1920x1080" for row in rows)
    assert table.count("latency under overload") == 2 and "frames dropped" in table
