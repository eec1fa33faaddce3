"""Our side of the GPU backends, against the stand-ins in standins/gpu."""

import dataclasses
import gc
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from gpu_support import LOW_SIZE, build_engine, open_fuser, rms, stand_in_gpu, weights_of

from hstr_ros import HstrError, backends
from hstr_ros.cli import main
from hstr_ros.core.precision import HALF
from hstr_ros.fusion.rehearsal import pan

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.slow

LOWS, REFERENCES, HOMOGRAPHY = pan(LOW_SIZE, 4, 1.0, False, seed=5)
GRAPH = "fuse1_x4"


own_process = pytest.mark.parametrize("cuda", ["own process"], indirect=True)


@pytest.fixture
def cuda(request, tmp_path, monkeypatch):
    monkeypatch.setattr(backends, "_has_nvidia_driver", lambda: True)
    in_process = not getattr(request, "param", None)
    with stand_in_gpu(tmp_path, in_process) as fake_cuda:
        yield fake_cuda
        if not in_process:
            gc.collect()  # which ends any build


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """An engine's cached file: its name and its bytes."""
    with stand_in_gpu(tmp_path_factory.mktemp("built"), in_process=True):
        job = build()
        assert not job.failure
        return job.spec.path.name, job.spec.path.read_bytes()


@pytest.fixture
def cached(cuda, built, tmp_path):
    path = tmp_path / "hstr_ros" / "engines" / built[0]
    path.parent.mkdir(parents=True)
    path.write_bytes(built[1])
    return path


def start(backend, model="lite"):
    fuser = open_fuser(backend, model)
    fuser.add_reference(REFERENCES[0], 0, homography=HOMOGRAPHY)
    return fuser


def step(fuser, number=1):
    return fuser.fuse(LOWS[number], number / 30)


def build(model="lite", graph=GRAPH, low_size=LOW_SIZE):
    return build_engine(backends.open_backend("tensorrt", weights_of(model)), graph, low_size)


def engine_runs():
    return sys.modules["tensorrt"].IExecutionContext.runs


def eventually(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def hanging(cache):
    return any("hanging" in log.read_text() for log in cache.glob("**/*.log"))


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@own_process
@pytest.mark.parametrize("version", ["8.5.2.2", "10.3.0"])
def test_frames_flow_during_a_build(cuda, version, monkeypatch):
    monkeypatch.setenv("STANDIN_TENSORRT", version)
    fuser = start("auto")
    before = step(fuser)
    assert before.fused and engine_runs() == 0
    assert f"tensorrt {version}" in fuser.backend_note and "fastest" in fuser.backend_note
    assert "building the fuse1_x4 engine" in fuser.backend_note and "cuda" in fuser.backend_note
    fuser.backend.wait()
    after = step(fuser)
    assert after.fused and engine_runs() == 1 and rms(after.image, before.image) < 0.5
    assert "building" not in fuser.backend_note and "fastest" in fuser.backend_note


def test_a_cached_engine_serves_the_first_frame_and_any_reference(cached):
    fuser = open_fuser("tensorrt")
    for count, (share, turned) in enumerate([(1.0, False), (0.97, False), (1.15, True)], 1):
        lows, references, homography = pan(LOW_SIZE, 4, share, turned, seed=6)
        fuser.reset()
        fuser.add_reference(references[0], 0, homography=homography)
        assert fuser.fuse(lows[0], 0).fused and engine_runs() == count
    assert "building" not in fuser.backend_note


def test_the_learned_convolutions_are_left_to_half_precision(built):
    marked = [n for n in weights_of("lite").graph(GRAPH).graph.node if n.doc_string == HALF]
    header = json.loads(built[1][32:].partition(b"\n")[0])
    assert header["half_convolutions"] == sum(node.op_type == "Conv" for node in marked) > 10


def test_one_engine_warps_references_of_any_size_up_to_a_limit(cuda, monkeypatch):
    fuser = open_fuser("tensorrt", "hstrnet")
    assert build_engine(fuser.backend, "prepare_x4").engine

    def engines_run(share, turned):
        lows, references, homography = pan(LOW_SIZE, 4, share, turned, seed=6)
        fuser.reset()
        fuser.add_reference(references[0], 0, homography=homography)
        before = engine_runs()
        assert fuser.fuse(lows[0], 0).fused and "prepare" not in fuser.backend_note
        return engine_runs() - before

    assert [engines_run(*x) for x in [(1.0, False), (0.97, False), (1.15, True)]] == [1, 1, 1]
    monkeypatch.setattr(sys.modules["hstr_ros.backends.tensorrt.cache"], "_REFERENCE_REACH", 0.5)
    assert engines_run(1.0, False) == 0


def test_a_reference_on_the_gpu_survives_the_change_to_an_engine(cuda):
    fuser = start("tensorrt", "hstrnet")
    before = step(fuser)
    assert build_engine(fuser.backend, "fuse_x4").engine
    runs = engine_runs()
    cuda.events.clear()
    after = step(fuser)
    assert after.fused and engine_runs() == runs + 1 and rms(after.image, before.image) < 0.5
    assert [event[0] for event in cuda.events].count("up") == 1  # the low frame alone


@own_process
def test_half_an_engine_is_rebuilt(cached):
    cached.write_bytes(cached.read_bytes()[: cached.stat().st_size // 2])
    fuser = start("tensorrt")
    assert step(fuser).fused and "building" in fuser.backend_note
    fuser.backend.wait()
    assert step(fuser).fused and engine_runs() == 1
    assert {path.suffix for path in cached.parent.iterdir()} == {".engine", ".log"}


def test_an_engine_belongs_to_its_weights_size_gpu_and_version(cached, monkeypatch):
    from hstr_ros.backends.tensorrt.cache import EngineSpec, fingerprint

    weights, name = weights_of("lite"), next(iter(weights_of("lite").tensors))
    tuned = dataclasses.replace(weights, tensors={**weights.tensors, name: -weights.tensors[name]})

    def spec(weights=weights, graph=GRAPH, size=LOW_SIZE, gpu="a stand-in"):
        return EngineSpec(weights, graph, size, fingerprint(weights, gpu))

    assert spec().path == cached and spec().read()
    others = [spec(tuned), spec(graph="fuse1_x2"), spec(size=(32, 20)), spec(gpu="Orin")]
    monkeypatch.setattr("tensorrt.__version__", "8.6.1")
    for other in (*others, spec()):
        assert not other.path.exists()
        other.path.write_bytes(cached.read_bytes())
        assert other.read() is None


def test_an_engine_that_tensorrt_will_not_load_is_rebuilt(cached, monkeypatch):
    monkeypatch.setattr("tensorrt.Runtime.deserialize_cuda_engine", lambda *_: None)
    fuser = start("tensorrt")
    assert step(fuser).fused and "building" in fuser.backend_note


@pytest.mark.parametrize(
    ("cuda", "fault", "cause"),
    [
        (None, "shift", "differs from the source model"),
        (None, "nan", "differs from the source model"),
        (None, "parse", "could not parse"),
        ("own process", "build", "could not build"),
        ("own process", "crash", "died of signal 9"),
    ],
    indirect=["cuda"],
)
def test_a_bad_engine_is_never_used(cuda, tmp_path, monkeypatch, fault, cause):
    monkeypatch.setenv("STANDIN_FAULT", fault)
    fuser = start("auto")
    step(fuser)
    fuser.backend.wait()
    runs = engine_runs()
    assert step(fuser).fused and engine_runs() == runs and not list(tmp_path.glob("**/*.engine"))
    assert cause in fuser.backend_note and "through cuda" in fuser.backend_note
    fuser.backend.named = True
    with pytest.raises(HstrError, match=f"{cause}.*use backend cuda"):
        step(fuser)


@pytest.mark.parametrize(("fault", "low_size"), [("half", (320, 16)), ("shift", LOW_SIZE)])
def test_an_engine_with_inexact_coordinates_is_refused(cuda, monkeypatch, fault, low_size):
    monkeypatch.setenv("STANDIN_FAULT", fault)
    job = build("hstrnet", "prepare_x4", low_size)
    assert "differs from the source model" in job.failure and not job.engine


@own_process
def test_a_cache_that_cannot_be_written_is_named(cuda, tmp_path):
    (tmp_path / "hstr_ros").touch()
    assert "XDG_CACHE_HOME" in build().failure


@own_process
def test_a_build_ends_with_its_fuser(cuda, tmp_path, monkeypatch):
    monkeypatch.setenv("STANDIN_FAULT", "hang")
    fuser = start("tensorrt")
    builder = fuser.backend.build_job(GRAPH, LOW_SIZE)
    eventually(lambda: hanging(tmp_path))
    assert step(fuser).fused
    del fuser
    gc.collect()
    eventually(lambda: not alive(builder._process.pid))


def test_a_build_ends_when_its_node_is_killed(cuda, tmp_path):
    script = f"""
import time
from hstr_ros import Fuser
fuser = Fuser(backend="tensorrt")
job = fuser.backend.build_job({GRAPH!r}, {LOW_SIZE})
while not job._process:
    time.sleep(0.01)
print(job._process.pid, flush=True)
job.wait()
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "STANDIN_FAULT": "hang"}
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as node:
        try:
            builder = int(node.stdout.readline())
            eventually(lambda: hanging(tmp_path))
        finally:
            node.kill()
    eventually(lambda: not alive(builder))


def test_a_build_starts_without_a_fork_which_could_hang_a_frame(cuda):
    script = f"""
import ctypes
from hstr_ros import Fuser
fuser, libc = Fuser(backend="tensorrt"), ctypes.CDLL(None)
libc["__register_atfork"](libc.abort, None, None, None)
job = fuser.backend.build_job({GRAPH!r}, {LOW_SIZE})
job.wait()
assert job.engine, job.failure
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == 0


def test_auto_takes_cuda_where_torch2trt_cannot_work(cuda, monkeypatch):
    monkeypatch.setattr("tensorrt.__version__", "11.0.0")
    note = open_fuser("auto").backend_note
    assert note.startswith("cuda on a stand-in") and "TensorRT 11.0.0" in note


@pytest.mark.parametrize(
    ("backend", "model"), [("cuda", "lite"), ("tensorrt", "lite"), ("cuda", "hstrnet")]
)
def test_a_reference_stays_on_the_gpu_and_only_the_8_bit_picture_comes_back(
    cuda, cached, backend, model
):
    fuser = start(backend, model)
    step(fuser, 0)
    cuda.events.clear()
    frame = step(fuser)
    ups = [event[1] for event in cuda.events if event[0] == "up"]
    assert frame.fused and sum(ups) < frame.image.nbytes / 3
    downs = [event[1:] for event in cuda.events if event[0] == "down"]
    large = [(dtype, shape[-3:]) for dtype, shape in downs if np.prod(shape) > LOWS[0].size]
    assert large == [(torch.uint8, frame.image.shape)]


@pytest.mark.parametrize("model", ["lite", "hstrnet"])
def test_frames_that_a_caller_keeps_hold_no_pinned_memory(cuda, model):
    memory = step(start("cuda", model)).image
    while memory.base is not None:
        memory = memory.base
        assert isinstance(memory, np.ndarray)  # and not a pinned tensor


def test_a_gpu_out_of_memory_fails_that_frame_alone(cuda, monkeypatch):
    def full(*_, **__):
        raise torch.cuda.OutOfMemoryError("CUDA out of memory")

    fuser = start("cuda")
    with monkeypatch.context() as patch:
        patch.setattr(cuda.Pinned, "to", full)
        frame = step(fuser)
    assert frame.failed and "out of memory: use smaller frames" in frame.reason
    assert step(fuser, 2).fused


def test_export_builds_the_engines_that_a_node_then_finds(cuda, cached, tmp_path, capsys):
    assert main(["export", "--size", "128x76", "--engine", "--out", str(tmp_path / "out")]) == 0
    assert capsys.readouterr().out.count("Building") == 2
    trt = sys.modules["tensorrt"]
    plans = [path.read_bytes() for path in (tmp_path / "out").glob("*.engine")]
    assert len(plans) == 3 and all(map(trt.Runtime(trt.Logger()).deserialize_cuda_engine, plans))
    runs = engine_runs()
    assert not open_fuser("tensorrt").fuse(LOWS[0], 0).fused and engine_runs() == runs + 1
