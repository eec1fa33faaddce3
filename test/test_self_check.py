import pytest
from flight_support import pictures

from hstr_ros import Fuser
from hstr_ros.evaluation.self_check import HoldOutPipeline, SelfCheck

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fuser():
    return Fuser()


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
        check, pipeline, ages = SelfCheck(), HoldOutPipeline(fuser, period, max_delay), []
        fuser.reset()
        fuser.roi, fuser.max_output = view.get("roi"), view.get("max_output")
        for each in flight:
            pipeline.add(each)
            for _, frame in pipeline.frames():
                ages.append(frame.reference_age)
            if pipeline.samples:
                check.score(pipeline.samples.pop())
        return ages, check

    flight = pictures(42, **rig)
    (usual, off), (ages, check) = fly(0), fly(0.3)
    assert off.checks == off.skipped == check.skipped == 0
    assert check.checks >= 2 and sum(check.gains) > 3 * check.checks
    held = [age for age, before in zip(ages, usual) if age != before]
    assert len(held) <= changed and (not changed or max(held) == pytest.approx(4 / 30))
