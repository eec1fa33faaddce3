from types import SimpleNamespace

import pytest
from flight_support import pictures
from graph import Output

from hstr_ros import Fuser
from hstr_ros.fusion.timeline import Timeline
from hstr_ros.nodes.self_check import CheckedPlayer, SelfCheck


def test_the_gain_appears_in_diagnostics(graph):
    graph.start("fusion_node", self_check=0.1)
    output = Output(graph)
    output.fly(*graph.cameras("low", "reference"), range(13))
    status, values = graph.diagnostic("fusion_node", "self_check", lambda _, v: "gain_db" in v)
    assert float(values["gain_db"]) > 3 and "dB over plain upscaling" in status.message
    assert len(output) == 13 and all(each.fused for each in output.statuses[2:])


@pytest.fixture(scope="module")
def fuser():
    return Fuser(backend="onnxruntime")


@pytest.mark.parametrize(
    "rig, max_delay, view, changed",
    [
        ({}, 0, {}, 3),
        ({"layout": "tiles"}, 0, {"roi": (4, 2, 40, 24)}, 3),
        ({"late": 0.1, "phase": 0.3}, 0, {"max_output": (160, 100)}, 0),
        ({}, 0.3, {}, 12),
    ],
    ids=str,
)
def test_it_scores_frames_that_were_fused_without_their_reference(
    fuser, rig, max_delay, view, changed
):
    def fly(period):
        check = SelfCheck(lambda: period, lambda step: SimpleNamespace(wake=step))
        timeline, ages = Timeline(max_delay), []
        player = CheckedPlayer(fuser, timeline, check)
        fuser.reset()
        fuser.roi, fuser.max_output = view.get("roi"), view.get("max_output")
        for each in pictures(42, **rig):
            for entry in timeline.add(each.camera, each.stamp, each.arrival, each):
                if entry.camera:
                    player.add_reference(entry)
                else:
                    ages.append(player.fuse(entry).reference_age)
        return ages, {pair.key: float(pair.value) for pair in check.diagnose().values}

    (usual, off), (ages, values) = fly(0), fly(0.3)
    assert off == {"checks": 0, "skipped": 0}
    assert values["checks"] >= 2 and values["mean_gain_db"] > 3 and not values["skipped"]
    held = [age for age, before in zip(ages, usual) if age != before]
    assert len(held) <= changed and (not changed or max(held) == pytest.approx(4 / 30))
