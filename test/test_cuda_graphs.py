"""What runs as a CUDA graph must neither wait for the GPU nor copy to it.

PyTorch's meta device has no values, so it shows both without a GPU.
"""

from contextlib import nullcontext

import pytest
from gpu_support import fly, open_fuser, stand_in_gpu

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow


class RefuseHostTensors(torch.utils._python_dispatch.TorchDispatchMode):
    def __torch_dispatch__(self, operator, _, arguments, options=None):
        given = torch.utils._pytree.tree_leaves((arguments, options))
        assert not any(torch.is_tensor(x) and x.is_cpu and x.ndim for x in given), operator
        return operator(*arguments, **options or {})


@pytest.mark.parametrize("model", ["lite", "lite-large", "geometry", "hstrnet"])
def test_every_function_can_be_captured(model, monkeypatch, tmp_path):
    calls = {}

    def record(_, function, *arguments):
        calls[function] = arguments
        return function(*arguments)

    monkeypatch.setattr("hstr_ros.backends.cuda_graphs.CudaGraphs.run", record)
    with stand_in_gpu(tmp_path):
        fuser = open_fuser("cuda", model)
        for fuser.effort in 0, 1:
            assert fly(fuser, share=0.7)[-1].fused
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # meta has none
    assert len(calls) > 1
    for function, arguments in calls.items():
        if isinstance(function, torch.nn.Module):
            function.to("meta")
        arguments = [x.to("meta") if torch.is_tensor(x) else x for x in arguments]
        with torch.no_grad():
            function(*arguments)  # constants are sent in the runs before a capture
            with RefuseHostTensors():
                function(*arguments)
