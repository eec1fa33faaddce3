"""Every backend gives the same pictures. Those for a GPU use a stand-in where there is none."""

import contextlib
import subprocess
import sys
from functools import lru_cache
from importlib.util import find_spec

import numpy as np
import pytest
from gpu_support import LOW_SIZE, fly, has_gpu, open_fuser, rms, stand_in_gpu, weights_of

from hstr_ros import Fuser, HstrError, backends
from hstr_ros.backends import BACKENDS, ON_GPU, open_backend, race
from hstr_ros.backends.recorder import Recorder
from hstr_ros.core.images import bicubic
from hstr_ros.fusion.rehearsal import pan

pytestmark = pytest.mark.slow

SOURCE = "torch" if find_spec("torch") else "onnxruntime"
# Grey levels, RMS. OpenVINO may use bfloat16. A GPU uses float16, and has operators of its own.
TOLERANCE = {"torch": 0, "onnxruntime": 0.15, "openvino": 1.5, "cuda": 0.75, "tensorrt": 0.75}


@pytest.fixture(scope="module", params=BACKENDS)
def backend(request, tmp_path_factory):
    name, cache = request.param, tmp_path_factory.mktemp("cache")
    with contextlib.ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("XDG_CACHE_HOME", str(cache))
        if name not in ON_GPU:
            if not find_spec(name):
                pytest.skip(f"{name} is not installed")
        elif not (has_gpu() and (name == "cuda" or find_spec("torch2trt"))):
            stack.enter_context(stand_in_gpu(cache, in_process=True))
        yield name


@lru_cache(None)
def opened(model):
    return open_backend("openvino", weights_of(model))


@lru_cache(None)
def expected(model, scale, *scene):
    return fly(open_fuser(SOURCE, model, scale), *scene)


@pytest.mark.parametrize(
    ("model", "scale", "low_size"), [("lite", 4, LOW_SIZE), ("hstrnet", 3, (37, 26))]
)
def test_it_gives_the_source_models_pictures(backend, model, scale, low_size):
    fuser = open_fuser(backend, model, scale)
    fly(fuser, low_size)
    fuser.backend.wait()
    assert fuser.backend_note.startswith(backend) and "building" not in fuser.backend_note
    for scene in (low_size, 1.0, False), (low_size, 0.7, True):
        frames = fly(fuser, *scene)
        assert [frame.fused for frame in frames] == [False, True, True]
        for frame, wanted in zip(frames, expected(model, scale, *scene)):
            assert frame.image.dtype == np.uint8 and frame.image.flags.c_contiguous
            assert rms(frame.image, wanted.image) <= TOLERANCE[backend]
            assert frame.coverage == pytest.approx(wanted.coverage, abs=0.02)


def test_coordinates_stay_exact_in_a_wide_frame(backend):
    """Half precision would put the far end of 7680 pixels off by two."""
    fuser, scene = open_fuser(backend), ((1920, 8), 1.0, False)
    lows, references, homography = pan(*scene[:1], 4, *scene[1:], seed=1)

    def fused(fuser):
        fuser.add_reference(references[0], 0, homography=homography)
        return fuser.fuse(lows[1], 1 / 30).image[:, -400:]

    fused(fuser)
    fuser.backend.wait()
    fuser.reset()
    image = fused(fuser)
    assert rms(image, fused(open_fuser(SOURCE))) <= 2 * TOLERANCE[backend]
    plain = bicubic(lows[1], (7680, 32))[:, -400:]
    assert rms(image, references[1][:, -400:]) < rms(plain, references[1][:, -400:]) / 2


def test_later_frames_leave_earlier_ones_alone(backend):
    fuser = open_fuser(backend)
    lows = pan(LOW_SIZE, 4, 1.0, False, seed=2)[0]
    images, copies = [], []
    for number in range(12):
        images.append(fuser.fuse(lows[number % 5], number / 30).image)
        copies.append(images[-1].copy())
    assert all(map(np.array_equal, images, copies))


@pytest.mark.parametrize("model", ["lite", "hstrnet"])
@pytest.mark.parametrize("calls", [1, 9], ids=["once", "all frame"])
def test_a_frame_with_nan_is_flagged_and_the_next_is_unharmed(model, calls, monkeypatch):
    fuser, clean = (Fuser(backend=opened(model)) for _ in range(2))
    lows, references, homography = pan(LOW_SIZE, 4, 1.0, False, seed=3)
    run, faults = fuser.backend.run, [True] * calls

    def overflow(graph, inputs, keep=False):
        outputs = run(graph, inputs, keep)
        if graph.startswith("fuse") and faults and faults.pop():
            for output in outputs.values():  # in one corner, as 8-bit pixels show it
                output.flat[:99] = 0 if output.dtype == np.uint8 else np.nan
        return outputs

    for each in fuser, clean:
        each.add_reference(references[0], 0, homography=homography)
    monkeypatch.setattr(fuser.backend, "run", overflow)
    frame = fuser.fuse(lows[0], 0)
    assert frame.failed and not frame.fused and "not finite" in frame.reason
    assert rms(frame.image[0, :33], bicubic(lows[0], (128, 76))[0, :33]) < 20
    faults.clear()
    clean.fuse(lows[0], 0)
    frame = fuser.fuse(lows[1], 1 / 30)
    assert frame.fused and np.array_equal(frame.image, clean.fuse(lows[1], 1 / 30).image)


def test_a_runtimes_error_fails_the_frame_but_a_callers_mistake_propagates(backend, monkeypatch):
    fuser, low = open_fuser(backend), pan(LOW_SIZE, 4, 1.0, False, seed=2)[0][0]
    fuser.fuse(low, 0)
    fuser.backend.wait()
    wanted, run = fuser.fuse(low, 0.1), fuser.backend.run

    def give(spoil):
        monkeypatch.setattr(fuser.backend, "run", lambda g, x, keep: run(g, spoil(x), keep))

    two_channels = np.zeros((1, 19, 32, 2), np.uint8)  # which the runtime refuses
    give(lambda inputs: {**inputs, "low": two_channels})
    frame = fuser.fuse(low, 0.2)
    assert frame.failed and "the backend failed" in frame.reason
    give(lambda inputs: {"blur": inputs["blur"]})
    with pytest.raises(KeyError, match="low") as raised:
        fuser.fuse(low, 0.3)
    assert raised.traceback[-1].path.parent.name == "backends"
    give(lambda inputs: inputs)
    frame = fuser.fuse(low, 0.4)
    assert not frame.failed and np.array_equal(frame.image, wanted.image)


def test_auto_without_a_gpu_says_so_and_leaves_pytorch_alone():
    script = """
import sys
from hstr_ros import Fuser, backends
backends._has_nvidia_driver = lambda: False
print(Fuser().backend_note)
assert "torch" not in sys.modules
"""
    note = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout
    assert note.startswith(b"openvino") and b"fastest" in note and b"no NVIDIA driver" in note


@pytest.fixture
def arm(monkeypatch, tmp_path):
    """A processor that is not x86, with no GPU and an empty cache."""
    pytest.importorskip("onnxruntime")
    monkeypatch.setattr(backends, "_is_x86", lambda: False)
    monkeypatch.setattr(backends, "_has_nvidia_driver", lambda: False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return monkeypatch


def test_on_arm_auto_takes_each_models_faster_runtime_and_keeps_to_it(arm):
    def chosen(model, faster):
        arm.setattr(race, "seconds", lambda backend: 1 if backend.name == faster else 2)
        return open_backend("auto", weights_of(model)).name

    assert chosen("lite", faster="onnxruntime") == "onnxruntime"
    assert chosen("geometry", faster="openvino") == "openvino"
    assert chosen("lite", faster="openvino") == "onnxruntime"


def test_on_arm_nothing_is_timed_if_the_result_cannot_be_kept(arm, tmp_path):
    (tmp_path / "cache").touch()
    arm.setattr(race, "seconds", None)
    assert open_backend("auto", weights_of("lite")).name == "openvino"


@pytest.mark.parametrize("model", ["lite", "lite-large", "geometry", "hstrnet"])
def test_timing_a_model_runs_its_network_and_its_warps(arm, model):
    weights = weights_of(model)
    recorder = Recorder(open_backend("onnxruntime", weights))
    race.seconds(recorder)
    timed = {graph for graph, _ in recorder.calls}
    operators = {node.op_type for graph in timed for node in weights.graph(graph).graph.node}
    assert "Conv" in operators and ("GridSample" in operators) == (model != "lite")


@pytest.mark.skipif(has_gpu(), reason="the GPU works")
def test_auto_passes_over_a_gpu_that_does_not_work(monkeypatch):
    monkeypatch.setattr(backends, "_has_nvidia_driver", lambda: True)
    note = open_backend("auto", weights_of("lite")).note
    assert note.startswith("openvino") and "tensorrt" in note and "CUDA" in note


@pytest.mark.skipif(has_gpu(), reason="the GPU works")
@pytest.mark.parametrize(
    ("name", "remedy"), [("cuda", "install .*CUDA"), ("tensorrt", "install"), ("tpu", "use auto")]
)
def test_a_named_backend_fails_with_the_remedy(name, remedy):
    with pytest.raises(HstrError, match=remedy):
        open_backend(name, weights_of("lite"))
