"""`hstr train --model geometry`: its stages, its variants and its data sets."""

from pathlib import Path

import numpy as np
import pytest
import torch
from dataset_layouts import flight, write_camerafusion, write_frames, write_realmcvsr
from torch import distributed

from hstr_ros import HstrError
from hstr_ros.cli import main
from hstr_ros.core.ports import GEOMETRY_VARIANTS
from hstr_ros.fusion.models import find_weights
from hstr_ros.networks.graph import Graph
from hstr_ros.training import geometry_scenes, geometry_task, validation
from hstr_ros.training.footage import Footage
from hstr_ros.training.geometry_task import GeometryTask
from hstr_ros.training.optimizers import rate_at
from hstr_ros.training.processes import Processes
from hstr_ros.training.recipe import make_recipe
from hstr_ros.training.start import new_network
from hstr_ros.training.trainer import Trainer

pytestmark = pytest.mark.slow

PAPER = Path(__file__).resolve().parents[1] / "config/train_geometry_paper.yaml"
SMALL = {"model": "geometry", "batch": 2, "crop": 64}
SHIPPED = find_weights("geometry", None).tensors


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Runs without the ONNX graphs and most of the validation, and returns the parts it changed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Graph, "to_onnx", lambda self: b"")
    monkeypatch.setattr(validation, "_BATCHES", 1)

    def run(*flags):
        line = "train --model geometry --weights shipped --data data --out run --batch 1 --crop 64"
        assert main([*line.split(), "--steps", "3", *flags]) == 0
        tensors = find_weights("geometry", "run").tensors
        return {n.split(".")[0] for n in tensors if not np.array_equal(tensors[n], SHIPPED[n])}

    return run


def test_the_papers_first_stage_runs_on_camerafusion(train):
    write_camerafusion(Path("data"), flight(1, (448, 256)))
    changed = train("--config", str(PAPER))
    assert changed == {"head", "sheet_encoder", "alignment", "gate", "body"}


def test_the_third_cameras_matcher_is_trained_apart_on_realmcvsr(train):
    write_realmcvsr(Path("data"), flight(1, (448, 256)), ["train"])
    assert train("--stage", "third-camera") == {"third_matcher"}


def test_adaptation_trains_all_but_the_base_and_that_matcher(train):
    write_frames(Path("data"), flight(1))
    changed = train("--stage", "adaptation")
    assert {"head", "body", "third_gate"} <= changed and not {"base", "third_matcher"} & changed


def test_a_stage_without_its_camera_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(geometry_task, "_PATIENCE", 2)
    write_camerafusion(tmp_path, flight(1))
    recipe = make_recipe(None, {**SMALL, "stage": "third-camera", "weights": "shipped"})
    with pytest.raises(HstrError, match="needs 2 narrow cameras"):
        GeometryTask(recipe, Footage.find([tmp_path]), [0]).batch()


def test_real_windows_line_up_with_their_truth_and_the_full_size_reference(tmp_path):
    write_camerafusion(tmp_path, flight(1, (448, 256)))
    clip, rng = Footage.find([tmp_path]).videos[0], np.random.default_rng(0)
    for low, *_, targets in geometry_scenes.real(rng, clip, (40, 32), 1, reduced=True):
        truth, valid = targets["truth"].astype(float), targets["texture_valid"][..., 0] > 0
        assert np.abs(truth.reshape(32, 40, 16, 3).mean(2) - low).mean() < 3
        assert np.abs(truth - targets["texture"])[valid].mean() < 4


@pytest.fixture(scope="module")
def task_and_batch():
    task = GeometryTask(make_recipe(None, SMALL), Footage(), [1])
    return task, next(batch for batch in iter(task.batch, None) if "sheet" in batch)


@pytest.mark.parametrize("variant", GEOMETRY_VARIANTS)
def test_each_variant_learns_with_its_own_matchers(task_and_batch, variant):
    task, batch = task_and_batch
    recipe = make_recipe(None, {**SMALL, "steps": 8, "settings": {"variant": variant}})
    torch.manual_seed(0)
    network, searches = new_network(recipe), []
    network.matcher.register_forward_hook(lambda *_: searches.append(1))
    trainer = Trainer(network, recipe, Processes(torch.device("cpu")))
    first, *_, last = (trainer.learn(task.loss, batch) for _ in range(8))
    assert last < first and bool(searches) == (variant != "geometric")
    moved = network({**batch, "flow": batch["flow"] + 1})[0]
    assert torch.equal(moved, network(batch)[0]) == (variant == "patch")
    assert hasattr(network.alignment, "taps") == (variant != "plain")


def test_the_papers_rate_falls_on_a_cosine():
    recipe = make_recipe(PAPER, {})
    rates = [rate_at(int(share * recipe.steps), recipe) for share in (0.001, 0.25, 1)]
    assert rates == pytest.approx([2e-4, 1.709e-4, 1e-6], rel=1e-3)


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ({"stage": "adaptation"}, "add --weights"),
        ({"crop": 512}, "tiles of 384"),
        ({"model": "lite", "stage": "adaptation"}, "--model geometry"),
        ({"model": "hstrnet", "loss": "contextual"}, "--model geometry"),
        ({"settings": {"variant": "d"}}, "full, plain, patch, geometric"),
    ],
)
def test_a_wrong_recipe_names_the_remedy(flags, remedy):
    with pytest.raises(HstrError, match=remedy):
        new_network(make_recipe(None, {**SMALL, **flags}))


def test_the_third_cameras_matcher_learns_with_shared_gradients(tmp_path, monkeypatch):
    """Sharing takes a parameter as unused unless the network returns something made from it."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    write_realmcvsr(tmp_path, flight(1, (448, 256)), ["train"])
    recipe = make_recipe(None, {**SMALL, "batch": 1, "stage": "third-camera", "weights": "shipped"})
    task = GeometryTask(recipe, Footage.find([tmp_path]), [0])
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        trainer = Trainer(new_network(recipe), recipe, Processes(torch.device("cpu"), size=2))
        for _ in range(2):
            trainer.learn(task.loss, task.batch())
    finally:
        distributed.destroy_process_group()
    assert trainer.step == 2
