"""hstr export: graphs that TensorRT 8.5 reads, and that compute what PyTorch does."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from gpu_support import STANDINS, rms, weights_of, weights_of_variant
from onnx import TensorProto, helper

from hstr_ros.backends import open_backend
from hstr_ros.backends.cost import count
from hstr_ros.backends.fixed_size import crop_pictures, fix_size, fixed_graphs, shape_of
from hstr_ros.cli import main
from hstr_ros.core.optics import SCALES
from hstr_ros.core.weights import Weights
from hstr_ros.fusion.rehearsal import rehearse

RULES = runpy.run_path(str(STANDINS / "tensorrt_rules.py"))
OPERATOR_LIST = Path(__file__).resolve().parents[2] / "shared/jetson/tensorrt-8.5-operators.txt"
CASES = [("lite", 4, (333, 251)), ("lite", 3, (99, 60)), ("lite", 2, (51, 70))]
CASES.append(("hstrnet", 4, (150, 101)))


def export(folder, model, *flags):
    weights_of(model).save(folder / "given.npz")
    given = "--model", model, "--weights", str(folder / "given.npz")
    assert main(["export", *given, "--out", str(folder / "out"), *flags]) == 0
    return {path.stem: onnx.load(path) for path in sorted((folder / "out").glob("*.onnx"))}


@pytest.mark.slow
@pytest.mark.parametrize(("model", "scale", "size"), CASES)
def test_each_graph_computes_what_pytorch_does(tmp_path, model, scale, size):
    pytest.importorskip("torch")
    graphs = export(tmp_path, model, "--scale", str(scale), "--size", "{}x{}".format(*size))
    weights = Weights.load(tmp_path / "out" / "weights.npz")
    source, low_size = open_backend("torch", weights), tuple(-(-side // scale) for side in size)
    assert len(graphs) == 3
    for name, graph in graphs.items():
        onnx.checker.check_model(graph, full_check=True)
        assert not list(RULES["complaints"](graph))
        session = onnxruntime.InferenceSession(graph.SerializeToString())
        given = rehearse(weights, "torch", name, low_size)[0]
        inputs = {port.name: resized(given[port.name], port.shape) for port in session.get_inputs()}
        expected = source.run(name, inputs)
        for port, output in zip(session.get_outputs(), session.run(None, inputs)):
            if output.dtype == np.uint8:
                assert output.shape == (1, size[1], size[0], 3)
                assert rms(output, expected[port.name][:, : size[1], : size[0]]) < 0.15
            else:
                assert rms(output, expected[port.name]) < 1e-3


def resized(array, shape):
    """A rehearsal's reference is a few pixels off the exported size."""
    padded = np.pad(array, [(0, max(0, b - a)) for a, b in zip(array.shape, shape)], "edge")
    return np.ascontiguousarray(padded[tuple(map(slice, shape))])


@pytest.mark.slow
@pytest.mark.parametrize("model", ["lite", "hstrnet"])
@pytest.mark.parametrize("scale", SCALES)
def test_tensorrt_8_5_reads_every_graph(model, scale):
    for graph in fixed_graphs(weights_of(model), scale, (320, 180), (1000, 1400)).values():
        assert not list(RULES["complaints"](graph))


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["b", "i", "d", "interp"])
def test_tensorrt_8_5_reads_hstrnets_variants(variant):
    for graph in fixed_graphs(weights_of_variant(variant), 4, (45, 33), (90, 70)).values():
        assert not list(RULES["complaints"](graph))


def small_graph(nodes, kind=TensorProto.FLOAT, shape=(1, 2, "height", "width"), tensors=()):
    ports = (
        [helper.make_tensor_value_info(name, kind, s)] for name, s in (("x", shape), ("y", None))
    )
    graph = helper.make_graph(nodes, "small", *ports, tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 16)])


def test_the_rules_catch_what_tensorrt_8_5_refuses():
    for graph in (
        small_graph([helper.make_node("Mod", ["x", "x"], ["y"], fmod=1)]),
        small_graph([helper.make_node("Transpose", ["x"], ["y"])], TensorProto.UINT8),
        small_graph([helper.make_node("Conv", ["x", "x"], ["y"])]),
    ):
        assert list(RULES["complaints"](graph))


@pytest.mark.skipif(not OPERATOR_LIST.exists(), reason="needs the list of TensorRT's operators")
def test_the_rules_allow_only_listed_operators():
    assert RULES["OPERATORS"] <= set(OPERATOR_LIST.read_text().split())


@pytest.mark.slow
@pytest.mark.parametrize("model", ["lite", "hstrnet"])
def test_nvidias_builder_compiles_every_graph(model):
    """TensorRT for RTX builds without a GPU. It runs nothing."""
    trt = pytest.importorskip("tensorrt_rtx_bindings")
    logger = trt.Logger(trt.Logger.ERROR)
    graphs = fixed_graphs(weights_of(model), 4, (168, 95), (700, 400))
    for graph in graphs.values():
        crop_pictures(graph, (671, 379))
    # As in the tensorrt backend's engines, the reference's size may also vary.
    varying = (
        weights_of("lite-large").graph("locate")
        if model == "lite"
        else weights_of(model).graph("prepare_x4")
    )
    if model == "lite":  # the larger models have its graphs, and these hold their other operators
        graphs["refine"] = fix_size(
            weights_of("geometry").graph("refine2"), {"width": 96, "height": 95}
        )
        graphs["large"] = fix_size(
            weights_of("lite-large").graph("refine"), {"width": 96, "height": 95}
        )
    graphs["varying"] = fix_size(varying, {"width": 168, "height": 95})
    for name, graph in graphs.items():
        builder = trt.Builder(logger)
        network, config = builder.create_network(), builder.create_builder_config()
        parser = trt.OnnxParser(network, logger)
        assert parser.parse(graph.SerializeToString()), parser.get_error(0)
        profile = builder.create_optimization_profile()
        for port in graph.graph.input:
            shapes = ([length or side for length in shape_of(port)] for side in (2, 600, 1300))
            profile.set_shape(port.name, *shapes)
        config.add_optimization_profile(profile)
        config.num_compute_capabilities = 1
        config.set_compute_capability(trt.ComputeCapability.SM86, 0)
        assert builder.build_serialized_network(network, config) is not None, name


@pytest.mark.slow
def test_it_needs_no_pytorch_and_prints_the_costs(tmp_path):
    script = "import sys; sys.modules['torch'] = None; from hstr_ros.cli import main; exit(main())"
    flags = "--size", "7680x4320", "--reference-size", "640x480", "--out", tmp_path / "out"
    flags += "--model", "lite-large"  # which has lite's graphs, and one that takes a reference
    done = subprocess.run([sys.executable, "-c", script, "export", *flags], capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"fuse1_x4.onnx" in done.stdout and b"estimate" in done.stdout
    assert shape_of(onnx.load(tmp_path / "out/locate.onnx").graph.input[1]) == (1, 1, 480, 640)
    assert (tmp_path / "out/fuse2_x4.onnx").stat().st_size < 5e6  # no constant has the frame's size


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["--scale", "5"], "use one of 2, 3, 4"),
        (["--size", "99999x99999"], "megapixels"),
        (["--model", "hstrnet"], "set weights"),
        (["--engine"], "install PyTorch"),
    ],
)
def test_a_refusal_names_the_remedy_and_leaves_nothing(
    tmp_path, capsys, monkeypatch, flags, remedy
):
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.delitem(sys.modules, "hstr_ros.backends.tensorrt", raising=False)
    assert main(["export", "--out", str(tmp_path / "out"), *flags]) == 1
    assert remedy in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_the_cost_of_a_small_graph_is_as_counted_by_hand():
    kernel = onnx.numpy_helper.from_array(np.ones((4, 2, 3, 3), np.float32), "kernel")
    convolution = helper.make_node("Conv", ["x", "kernel"], ["z"], doc_string="half")
    graph = small_graph([convolution, helper.make_node("Relu", ["z"], ["y"])], tensors=[kernel])
    cost = count(fix_size(graph, {"height": 12, "width": 7}))  # gives 4 x 10 x 5
    moved = 2 * (2 * 12 * 7 + 72 + 200)
    assert cost == (2 * 200 * 18, 200, moved, moved + 4 * 400)
