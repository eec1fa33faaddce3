"""What a network's code must not do on a GPU. PyTorch's meta device takes the same branches."""

import numpy as np
import pytest
from gpu_support import LOW_SIZE, weights_of

from hstr_ros.backends.fixed_size import fixed_graphs, shape_of
from hstr_ros.core.precision import HALF, within

torch = pytest.importorskip("torch")

from hstr_ros.networks import from_weights, sampling  # noqa: E402

MODELS = "lite", "hstrnet"
MAY_USE_TF32 = {"conv2d", "conv_transpose2d", "linear", "matmul", "__matmul__", "bmm", "einsum"}


class Watch(torch.overrides.TorchFunctionMode):
    def __init__(self, network):
        super().__init__()
        self.faults, self.depth = [], 0
        for name, module in network.named_modules():
            if name.rpartition(".")[2] in network.half_modules:
                module.register_forward_pre_hook(lambda *_: self.enter(1))
                module.register_forward_hook(lambda *_: self.enter(-1))

    def enter(self, step):
        self.depth += step

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = function.__name__
        if name in MAY_USE_TF32 and not self.depth:
            self.faults.append(f"{name} may round to TF32: use sampling.convolve")
        if name in ("tensor", "as_tensor", "new_tensor") or any(
            isinstance(x, torch.Tensor) and x.is_cpu for x in args
        ):
            self.faults.append(f"{name} copies from the CPU: use sampling.constant")
        return function(*args, **(kwargs or {}))


@pytest.mark.slow
@pytest.mark.skipif(torch.__version__ < "2.9", reason="its meta device lacks operators")
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("scale", [3, 4])
def test_a_frame_needs_no_copy_no_wait_and_no_tf32(model, scale):
    """Reading a value, which would wait for the GPU, raises on the meta device."""
    network = from_weights(weights_of(model))
    graphs, watch = network.graphs(), Watch(network)
    network.to("meta")
    for name, fixed in fixed_graphs(weights_of(model), scale, LOW_SIZE, (90, 70)).items():
        ports, graph = {port.name: port for port in fixed.graph.input}, graphs[name]
        inputs = [
            torch.empty(shape_of(ports[port]), dtype=dtype, device="meta")
            for port, (dtype, _) in graph.inputs.items()
        ]
        with torch.inference_mode():
            graph(*inputs)
            with watch:
                outputs = graph(*inputs)
        assert [x.shape for x in outputs] == [shape_of(port) for port in fixed.graph.output]
        assert not watch.faults, name


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_half_precision_has_the_learned_convolutions_and_no_coordinates(model):
    weights = weights_of(model)
    for fixed in fixed_graphs(weights, 4, LOW_SIZE, (90, 70)).values():
        pending = set()  # the tensors that sampling grids are computed from
        for node in reversed(fixed.graph.node):
            learned = "Conv" in node.op_type and node.input[1] in weights.tensors
            assert node.doc_string == HALF or not learned, node.name
            if node.op_type == "GridSample":
                assert node.doc_string != HALF
                pending.add(node.input[1])
            elif pending.intersection(node.output) and not learned:  # a learned step of flow may be
                assert node.doc_string != HALF, node.name
                pending.update(node.input)


def test_operators_belong_to_their_modules_on_every_call():
    assert within("/graph/context_1/pairs.0/Conv", ["context"])
    assert not within("/contextual/Conv", ["context"]) and not within("/Conv_1", ["Conv"])


def test_the_gpus_branches_compute_the_same():
    class OnGpu(torch.Tensor):
        is_cpu = False

    torch.manual_seed(0)
    kernel = torch.randn(4, 2, 1, 5)
    image, values = torch.randn(1, 2, 9, 11), np.arange(6).reshape(2, 3).T / 7
    moved = image.as_subclass(OnGpu)
    for on_gpu, on_cpu in (
        (sampling.convolve(moved, kernel, (0, 2)), sampling.convolve(image, kernel, (0, 2))),
        (sampling.constant(values, moved), sampling.constant(values, image)),
    ):
        assert on_gpu.shape == on_cpu.shape and torch.allclose(on_gpu, on_cpu, atol=1e-5)
