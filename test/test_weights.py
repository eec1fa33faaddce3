import json
from dataclasses import replace

import numpy as np
import pytest
from gpu_support import fly, rms, weights_of

from hstr_ros import Fuser, HstrError
from hstr_ros.core.weights import SHIPPED, Weights

LITE = SHIPPED / "lite.npz"


def test_saved_weights_open_whole(tmp_path):
    weights = Weights.load(LITE)
    weights.save(tmp_path / "weights.npz")
    again = Weights.load(tmp_path / "weights.npz")
    assert (again.model, again.settings, again.graphs) == ("lite", weights.settings, weights.graphs)
    np.testing.assert_equal((again.tensors, again.ranges), (weights.tensors, weights.ranges))


@pytest.mark.slow
def test_the_shipped_weights_load_into_the_module_and_export_again():
    networks = pytest.importorskip("hstr_ros.networks")
    weights = Weights.load(LITE)
    again = networks.from_weights(weights).to_weights()
    np.testing.assert_equal(again.tensors, weights.tensors)
    assert again.graphs.keys() == weights.graphs.keys()


def rewritten(path, **changes):
    with np.load(LITE) as archive:
        np.savez(path, **{**archive, **changes})


def header(**values):
    return np.frombuffer(json.dumps({"model": "lite", "settings": {}, **values}).encode(), "uint8")


def not_finite(path):
    weights = Weights.load(LITE)
    replace(weights, tensors={n: t * np.nan for n, t in weights.tensors.items()}).save(path)


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (lambda path: path.write_bytes(LITE.read_bytes()[:100_000]), "damaged"),
        (lambda path: np.savez(path, x=np.zeros(3)), "not weights"),
        (lambda path: rewritten(path, code=np.array([print], object)), "not weights"),
        (lambda path: rewritten(path, header=header(format=4)), "format 4"),
        (lambda path: rewritten(path, header=header(format=1, model="hstrnet")), "for hstrnet"),
        (not_finite, "not finite"),
    ],
)
def test_bad_weights_are_refused_by_name(tmp_path, write, cause):
    write(tmp_path / "bad.npz")
    with pytest.raises(HstrError, match=rf"bad\.npz.*{cause}"):
        Fuser(weights=tmp_path / "bad.npz")


def save_in_old_format(weights, version, path):
    """Their `fuse` graphs had other ports, and format 1 had no input for carried pixels."""
    tensors = {
        name: np.delete(x, 4, 1) if version == 1 and ".evidence." in name else x
        for name, x in weights.tensors.items()
    }
    graphs = {n: b"outdated" if n.startswith("fuse") else x for n, x in weights.graphs.items()}
    arrays = {f"tensor/{name}": x for name, x in tensors.items()}
    for name, graph in {**graphs, "prepare": b"outdated"}.items():
        arrays[f"graph/{name}"] = np.frombuffer(graph, np.uint8)
    about = header(format=version, model=weights.model, settings=weights.settings)
    np.savez(path, header=about, **arrays)
    return tensors


def check_old_format(weights, version, path):
    stored, opened = save_in_old_format(weights, version, path), Weights.load(path)
    assert opened.graphs == weights.graphs and opened.tensors.keys() == stored.keys()
    for name, x in opened.tensors.items():
        if x.shape != stored[name].shape:
            assert not x[:, 4].any()
            x = np.delete(x, 4, 1)
        assert np.array_equal(x, stored[name])
    wanted = fly(Fuser(weights.model, path, "torch"))
    assert [frame.fused for frame in wanted] == [False, True, True]
    for backend, tolerance in ("onnxruntime", 0.15), ("openvino", 1.5):
        for frame, same in zip(fly(Fuser(weights.model, path, backend)), wanted):
            assert not frame.failed and rms(frame.image, same.image) < tolerance


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "version"), [("lite", 1), ("lite", 2), ("lite-large", 2), ("geometry", 2)]
)
def test_old_formats_open_whole_and_run_on_every_cpu_backend(tmp_path, model, version):
    pytest.importorskip("torch")
    check_old_format(weights_of(model), version, tmp_path / "old.npz")


@pytest.mark.slow
def test_old_weights_may_have_another_width_than_the_shipped_ones(tmp_path):
    networks = pytest.importorskip("hstr_ros.networks")
    tensors = {name: x.numpy() for name, x in networks.Lite(8).state_dict().items()}
    narrow = replace(weights_of("lite"), settings={"width": 8}, tensors=tensors)
    check_old_format(narrow, 1, tmp_path / "old.npz")
