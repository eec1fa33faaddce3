import json
from dataclasses import replace

import numpy as np
import pytest
from fusion_support import ALIGNED, LOWS, TRUTHS

from hstr_ros import Fuser, HstrError
from hstr_ros.core.weights import SHIPPED, Weights
from hstr_ros.evaluation.metrics import psnr

LITE = SHIPPED / "lite.npz"


def test_saved_weights_open_whole(tmp_path):
    weights = Weights.load(LITE)
    weights.save(tmp_path / "weights.npz")
    again = Weights.load(tmp_path / "weights.npz")
    assert (again.model, again.settings, again.graphs) == ("lite", weights.settings, weights.graphs)
    np.testing.assert_equal((again.tensors, again.ranges), (weights.tensors, weights.ranges))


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


@pytest.mark.parametrize("width", [32, 8])
def test_format_1_weights_open_and_compute_the_same(tmp_path, width):
    networks = pytest.importorskip("hstr_ros.networks")
    tensors = {name: x.numpy() for name, x in networks.Lite(width).state_dict().items()}
    old = {n: np.delete(x, 4, 1) if "evidence" in n else x for n, x in tensors.items()}
    arrays = {f"tensor/{name}": x for name, x in old.items()}
    np.savez(tmp_path / "old.npz", header=header(format=1, settings={"width": width}), **arrays)
    pictures = []
    for backend in "onnxruntime", "torch":
        fuser = Fuser(weights=tmp_path / "old.npz", backend=backend)
        fuser.add_reference(TRUTHS[0], 0, homography=ALIGNED)
        frame = fuser.fuse(LOWS[1], 1 / 30)
        assert frame.fused
        pictures.append(frame.image)
    assert psnr(*pictures) > 45
    for name, x in fuser.backend.weights.tensors.items():
        assert np.array_equal(np.delete(x, 4, 1) if "evidence" in name else x, old[name])
