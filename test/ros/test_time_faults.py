"""Bad stamps and clocks, through the nodes."""

import itertools

import numpy as np
import pytest
from graph import SIZE, Output, gain, header, shots, stamps
from hstr_ros.msg import Homography
from rosgraph_msgs.msg import Clock
from std_msgs.msg import Header

from hstr_ros.recordings.flight import Flight
from hstr_ros.recordings.rig import SimulatedRig

NODE = "fusion_node"
HOUR = 3600 * 30  # frames


def test_wild_repeated_and_disordered_stamps_cost_only_the_wild_frames(graph):
    graph.start(NODE)
    output = Output(graph)
    low, reference = graph.cameras("low", "reference")
    output.fly(low, reference, range(2))
    reference.send(shots()[1].reference, header(HOUR))
    frames = [(2, header(HOUR)), (3, header(3)), (3, header(3)), (5, header(5)), (4, header(4))]
    frames += [(6, Header()), (7, header(7)), (8, header(-HOUR)), (9, header(9))]
    fused = [output.step(low, shots()[index].low, stamp).fused for index, stamp in frames]
    assert fused == [False, True, True, True, True, False, True, False, True]
    assert [message.header for message in output.images[2:]] == [stamp for _, stamp in frames]
    assert "+3600.0 s" in output.statuses[2].reason
    assert all(gain(m, shots()[i]) > -0.01 for m, (i, _) in zip(output.images[2:], frames))
    _, values = graph.diagnostic(NODE, "time", lambda _, v: v["leaps"] == "3")
    assert (values["unstamped"], values["out_of_order"], values["restarts"]) == ("1", "1", "0")

    # From here on, the reference camera's clock is two hours behind.
    assert not any(output.fly(low, reference, range(13), 300, reference_shift=-2 * HOUR))
    status, values = graph.diagnostic(NODE, "fusion", lambda s, _: "one clock" in s.message)
    assert float(values["stamp_offset_s"]) == pytest.approx(-7200, abs=120)


def test_cameras_that_stamp_nothing_are_registered_and_fused(graph):
    graph.start(NODE, max_age=60)
    graph.start("registration_node", slop=1)
    output, found = Output(graph), graph.listen(Homography, "hstr/reference/homography")
    low, reference = graph.cameras("low", "reference", subscribers=2)
    for index, shot in enumerate(shots()):
        if index % 4 == 0:
            output.refer(reference, shot.reference, Header())
        output.step(low, shot.low, Header())
    assert all(status.fused for status in output.statuses)
    assert gain(output.images[-1], shots()[-1]) > 1
    graph.wait(lambda: len(found) > 1)
    graph.diagnostic(NODE, "time", lambda status, _: "stamp each frame" in status.message)


def test_each_pass_of_a_loop_scores_like_the_first_with_or_without_a_clock(graph):
    # The self-check holds a reference back, and OpenVINO joins in only once it has compiled.
    graph.start(NODE, use_sim_time=True, self_check=0, backend="onnxruntime")
    output, clock = Output(graph), graph.publisher(Clock, "/clock")
    low, reference = graph.cameras("low", "reference")
    for ticking in False, False, False, True, True, True:
        for index in range(13):
            if ticking:
                clock.publish(Clock(clock=header(index + 1).stamp))
            output.fly(low, reference, [index])
    assert stamps(output.images) == [header(index).stamp for index in range(13)] * 6
    gains = np.reshape([gain(*pair) for pair in zip(output.images, shots() * 6)], (6, 13))
    assert gains[0].mean() > 1 and np.abs(gains - gains[0]).max() < 0.1

    # The clock stands still, and the reports go on. Then it leaps ahead.
    _, values = graph.diagnostic(NODE, "fusion", lambda _, v: v["published"] == "78")
    assert "capture_latency_median_ms" in values  # the stamps are on the simulated clock
    clock.publish(Clock(clock=header(HOUR).stamp))
    assert all(output.fly(low, reference, range(13), HOUR)[1:])


def test_unequal_stamps_and_a_clock_offset_that_is_measured_and_shared(graph):
    graph.start(NODE)
    graph.start("registration_node")
    output = Output(graph)
    low, reference = graph.cameras("low", "reference", subscribers=2)
    flight = list(SimulatedRig(every=6).shots(itertools.islice(Flight(SIZE), 150), 30))
    for index, shot in enumerate(flight):
        if shot.reference is not None:
            reference.send(shot.reference, header(index + 12.1))
        output.step(low, shot.low, header(index))
    assert stamps(output.images) == [header(index).stamp for index in range(150)]
    gains = [gain(*pair) for pair in zip(output.images, flight)]
    assert min(gains) > -0.1 and np.mean(gains[-20:]) > 2

    def measured(key):
        return lambda _, values: float(values[key]) == pytest.approx(0.4, abs=0.04)

    graph.diagnostic(NODE, "time", measured("reference/clock_offset_s"))
    graph.diagnostic("registration_node", "reference reg", measured("clock_offset_s"))
