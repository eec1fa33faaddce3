import math
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from dataset_layouts import (
    flight,
    write_frames,
    write_pairs,
    write_video,
    write_vimeo,
    write_visdrone,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hstr_ros import Fuser, HstrError
from hstr_ros.backends.torch import Torch
from hstr_ros.cli import main
from hstr_ros.core.weights import SHIPPED, Weights
from hstr_ros.fusion.models import MODELS
from hstr_ros.networks import HSTRNet
from hstr_ros.networks.graph import Graph
from hstr_ros.networks.hstrnet import VARIANTS
from hstr_ros.networks.lite import Lite
from hstr_ros.training import ranges, rollout, run_logger, validation
from hstr_ros.training.batches import new_task
from hstr_ros.training.footage import Footage
from hstr_ros.training.lite_task import LiteTask
from hstr_ros.training.processes import Processes
from hstr_ros.training.recipe import Recipe, make_recipe
from hstr_ros.training.run_folder import RunFolder, read_checkpoint
from hstr_ros.training.start import first_network
from hstr_ros.training.trainer import Trainer

pytestmark = pytest.mark.slow

SMALL = ["train", "--batch", "2", "--crop", "32"]
CPU = Processes(torch.device("cpu"))


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def quick(monkeypatch):
    """Leave out the ONNX graphs, the 8-bit ranges and most validation, which take seconds."""
    monkeypatch.setattr(Graph, "to_onnx", lambda self: b"")
    monkeypatch.setattr(validation, "_BATCHES", 1)
    monkeypatch.setattr(run_logger, "with_ranges", lambda weights: weights)
    write_frames(Path("data"), flight(1))


def train(line):
    return main([*SMALL, "--data", "data", "--out", "run", *line.split()])


def saved():
    return read_checkpoint(Path("run/checkpoint.pt"))


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def equal(first, second):
    return all(np.array_equal(first[name], second[name]) for name in first)


def before_each_loss(monkeypatch, change):
    """`change(number, loss)` gives the loss of each step, from 1."""
    real, numbers = LiteTask.loss, iter(range(1, 1000))
    monkeypatch.setattr(LiteTask, "loss", lambda *args: change(next(numbers), real(*args)))


def test_a_run_with_no_data_gives_weights_that_fuse(monkeypatch):
    monkeypatch.setattr(ranges, "_BATCHES", 1)
    assert main([*SMALL, "--steps", "4", "--save-every", "2"]) == 0
    logs = EventAccumulator("runs/lite/logs").Reload()
    assert [event.step for event in logs.Scalars("train/loss")] == [1, 2, 3, 4]
    for name in "psnr_fused", "psnr_bicubic", "ssim_fused":
        assert [event.step for event in logs.Scalars(f"validation/{name}")] == [2, 4]
    assert logs.Images("validation/bicubic_fused_truth")[0].height == 3 * 32
    recipe = make_recipe(Path("runs/lite/recipe.yaml"), {})
    assert recipe == Recipe(settings={"width": 32}, steps=4, batch=2, crop=32, save_every=2)
    frame = Fuser(weights="runs/lite", backend="onnxruntime").fuse(flight(1)[0], 0)
    assert frame.image.shape == (256, 384, 3)
    assert Weights.load(Path("runs/lite/weights.npz")).ranges


@pytest.mark.parametrize("number, workers", [(signal.SIGINT, 0), (signal.SIGTERM, 1)])
def test_a_signal_saves_and_the_same_command_resumes(quick, monkeypatch, capsys, number, workers):
    def interrupt(step, loss):
        if step == 2:
            signal.raise_signal(number)
        return loss

    before_each_loss(monkeypatch, interrupt)
    assert train(f"--steps 3 --workers {workers}") == 130
    assert saved()["step"] == 2
    assert equal(saved()["network"], Weights.load(Path("run/weights.npz")).tensors)
    assert train("--steps 3") == 0
    assert "Resuming run after step 2" in capsys.readouterr().out
    state = saved()
    assert state["step"] == state["optimizers"][1]["state"][0]["step"] == 3
    assert main(["train", "--config", "run/recipe.yaml", "--out", "run"]) == 0  # nothing is left
    assert equal(state["network"], saved()["network"])


def test_a_save_that_is_cut_short_leaves_the_last_checkpoint(quick, monkeypatch, capsys):
    real = torch.save

    def save(state, path):
        real(state, path)
        if state["step"] > 1:
            os.truncate(path, 100)
            assert saved()["step"] == 1  # what a kill at this moment would leave
            raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", save)
        assert train("--steps 3 --save-every 1") == 1
    assert "free space" in capsys.readouterr().err and saved()["step"] == 1
    Path("run/saving.partial").write_text("left by a kill")
    assert train("--steps 3") == 0 and saved()["step"] == 3
    assert not Path("run/saving.partial").exists()


def test_a_workers_complaint_is_one_line_and_no_worker_stays(quick, capsys):
    Path("data/1.png").write_text("damaged")
    assert train("--workers 2") == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert "1.png" in message and not multiprocessing.active_children()


def test_other_work_is_not_overwritten(quick, capsys):
    def refused(line, cause):
        before = contents(".")
        assert train(line) == 1
        (message,) = capsys.readouterr().err.splitlines()
        assert cause in message and contents(".") == before

    assert train("--steps 1") == 0
    refused("--steps 2", "steps 1, not 2")
    refused("--steps 1 --out data", "no run to resume")
    refused("--steps 1 --out data/1.png", "cannot make the folder")
    with RunFolder(Path("run")).locked():
        refused("--steps 1", "another run is using")
    torch.save({**saved(), "format": 2}, "run/checkpoint.pt")
    refused("--steps 1", "format 2")
    torch.save({"format": 1, "recipe": Path()}, "run/checkpoint.pt")  # needs more than weights_only
    refused("--steps 1", "not a checkpoint")
    Path("run/checkpoint.pt").unlink()
    refused("--steps 1", "no run to resume")


@pytest.mark.parametrize("spoil", [lambda x: x + math.inf, lambda x: x + (x - x.detach()).sqrt()])
def test_a_loss_or_gradient_that_is_not_finite_changes_nothing(quick, monkeypatch, capsys, spoil):
    before_each_loss(monkeypatch, lambda step, loss: loss if step == 1 else spoil(loss))
    monkeypatch.setattr("hstr_ros.training.trainer._MOST_FAILURES", 3)
    assert train("--steps 5") == 1
    assert "not been finite since step 1" in capsys.readouterr().err
    assert saved()["step"] == 1
    assert all(tensor.isfinite().all() for tensor in saved()["network"].values())


def test_half_precision_scales_its_gradients_and_recovers_from_overflow(monkeypatch):
    monkeypatch.setattr("hstr_ros.training.trainer.mixed_type", lambda device: torch.float16)
    norms = []
    for precision in "auto", "float32":
        trainer = Trainer(Lite(), Recipe(precision=precision), CPU)
        weight = trainer.network.trunk.low.weight
        losses = [
            trainer.learn(lambda *_, w=weight: (w.half()[0, 0, 0, 0] / 2).float(), {})
            for _ in range(4)
        ]
        assert math.isnan(losses[0]) == (precision == "auto") and math.isfinite(losses[-1])
        norms.append(weight.grad.norm().item())
    assert norms == [0.5, 0.5]


def test_fine_tuning_starts_from_any_checkpoint(quick, capsys):
    assert train("--steps 1 --weights shipped --rate 1e-9") == 0
    shipped = Weights.load(SHIPPED / "lite.npz").tensors
    assert all(np.allclose(shipped[n], t, atol=1e-6) for n, t in saved()["network"].items())
    for source in "run", "run/weights.npz", "run/checkpoint.pt":
        assert equal(saved()["network"], first_network(Recipe(weights=source)).state_dict())
    for flags, cause in [
        ("--weights run --model hstrnet", "add --model lite"),
        ("--weights absent", "cannot read"),
        ("--variant b", "no setting 'variant'"),
        ("--model hstrnet --variant x", "no variant 'x'"),
    ]:
        assert train(f"{flags} --out other") == 1
        assert cause in capsys.readouterr().err and not Path("other").exists()


@pytest.mark.parametrize("model", ["lite-large", "geometry"])
def test_base_replaces_the_lite_inside_and_nothing_else(quick, model):
    shipped, base = (Weights.load(SHIPPED / f"{name}.npz") for name in (model, "lite"))
    base = replace(base, tensors={name: x / 2 for name, x in base.tensors.items()})
    base.save(Path("base.npz"))
    recipe = make_recipe(None, {"model": model, "weights": "shipped", "base": "base.npz"})
    expected = {**shipped.tensors, **{f"base.{name}": x for name, x in base.tensors.items()}}
    assert equal(expected, first_network(recipe).state_dict())


def test_a_base_that_does_not_fit_is_refused(quick, capsys):
    Lite(width=16).to_weights().save(Path("narrow.npz"))
    for flags, cause in [
        ("--base shipped", "lite has no base"),
        ("--model geometry --base narrow.npz", "use {'width': 32}"),
        (f"--model lite-large --base {SHIPPED / 'geometry.npz'}", "geometry"),
    ]:
        assert train(flags) == 1
        assert cause in capsys.readouterr().err and not Path("run").exists()


@pytest.mark.parametrize("model", ["lite-large", "geometry"])
@pytest.mark.parametrize(
    "fault, raised, text",
    [(KeyError, KeyError, "broken"), (RuntimeError, HstrError, "the backend failed: broken")],
    ids=["programming error", "backend failure"],
)
def test_a_rollout_that_always_fails_ends_the_run(monkeypatch, model, fault, raised, text):
    def fail(*_):
        raise fault("broken")

    monkeypatch.setattr(Torch, "run", fail)
    monkeypatch.setattr(rollout, "_MOST_FAILURES", 3)
    with pytest.raises(raised, match=text):
        new_task(Recipe(model, batch=1, crop=32), Footage(), [0]).batch()


@pytest.mark.parametrize("flags", ["lite-large", "lite-large --part refiner", "hstrnet"])
def test_the_command_trains_the_other_models(quick, flags):
    assert train(f"--steps 2 --batch 1 --model {flags}") == 0
    first = first_network(make_recipe(Path("run/recipe.yaml"), {})).state_dict()
    assert not equal(first, Weights.load(Path("run/weights.npz")).tensors)


def test_epochs_count_the_training_list(quick):
    write_vimeo(Path("vimeo"), 7)
    assert main([*SMALL, "--data", "vimeo", "--epochs", "3", "--out", "run"]) == 0
    assert saved()["step"] == 3  # two sequences are one batch


@pytest.mark.parametrize("model", MODELS)
def test_every_layout_feeds_every_model(model):
    write_vimeo(Path("triplet"), 3)
    write_visdrone(Path("VisDrone2019-VID-train"), 0, 2)
    write_pairs(Path("pairs/a"))
    write_video(Path("videos/a.mp4"), flight(4))
    write_frames(Path("stills"), flight(1))
    for folder in Path().iterdir():
        footage, _ = Footage.find([folder]).split()
        batch = new_task(Recipe(model, batch=2, crop=32), footage, [0]).batch()
        truth = batch["frames" if model == "hstrnet" else "truth"]
        assert truth.shape[model == "hstrnet"] == 2 and truth.float().std() > 1


def test_the_refiner_learns_alone_and_a_new_stage_gets_the_shipped_one(monkeypatch):
    monkeypatch.setattr(validation, "_BATCHES", 3)
    recipe = make_recipe(None, {"model": "lite-large", "part": "refiner", "batch": 2, "steps": 8})
    task, trainer = new_task(recipe, Footage(), [0]), Trainer(first_network(recipe), recipe, CPU)
    before = {name: x.clone() for name, x in trainer.network.state_dict().items()}
    batch = task.batch()
    losses = [trainer.learn(task.loss, batch) for _ in range(recipe.steps)]
    changed = {n for n, x in trainer.network.state_dict().items() if not torch.equal(x, before[n])}
    assert losses[-1] < losses[0] and changed == {n for n in before if n.startswith("refiner.")}
    scores = validation.Validation(recipe, Footage(), CPU.device)(trainer.network).scores["psnr"]
    assert scores["fused"] > scores["bicubic"] + 1

    shipped = Weights.load(SHIPPED / "lite-large.npz").tensors
    new = first_network(make_recipe(None, {"model": "lite-large"})).state_dict()
    assert all(np.array_equal(new[name], shipped[name]) for name in changed)


def test_hstrnet_crops_follow_the_recipe():
    """Each frame is flat and holds its own number, and its real low frame half of that."""
    write_pairs(Path("pairs"), [np.full((64, 64, 3), 20 * n, np.uint8) for n in range(7)])
    footage = Footage.find([Path("pairs")])
    recipe = Recipe("hstrnet", batch=40, crop=32, gap=1, rotation=10)
    truth, low, reference = new_task(recipe, footage, [0]).batch()["frames"].int()
    assert torch.equal(2 * low, truth) and (reference - truth).unique().tolist() == [-20, 20]
    recipe = replace(recipe, settings={"variant": "interp"})
    truth, *given = new_task(recipe, footage, [0]).batch()["frames"].int()
    expected = truth // 2, truth - 20, truth + 20, truth // 2 - 10, truth // 2 + 10
    assert all(map(torch.equal, given, expected))


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_hstrnet_variant_learns(variant):
    write_vimeo(Path("vimeo"), 3)
    settings = {"variant": variant}
    recipe = Recipe("hstrnet", settings, steps=2, batch=1, crop=32, optimizer="adam", rate=1e-6)
    task = new_task(recipe, Footage.find([Path("vimeo")]), [0])
    torch.manual_seed(0)
    trainer = Trainer(HSTRNet(variant), replace(recipe, precision="float32"), CPU)
    batch = task.batch()
    assert trainer.learn(task.loss, batch) > trainer.learn(task.loss, batch)


def test_without_pytorch_the_command_says_what_to_install():
    script = "import sys; sys.modules['torch'] = None; from hstr_ros.cli import __main__"
    result = subprocess.run([sys.executable, "-c", script, "train"], capture_output=True, text=True)
    (message,) = result.stderr.splitlines()
    assert result.returncode == 1 and "pip install 'torch>=2.9' tensorboard" in message


RANK = """
import os, signal, torch
from pathlib import Path
from hstr_ros.networks.lite import Lite
from hstr_ros.training import run_logger, validation
from hstr_ros.training.lite_task import LiteTask
from hstr_ros.training.loop import train
from hstr_ros.training.recipe import Recipe

rank, sides, real = os.environ["RANK"], [], LiteTask.loss

def loss(task, network, batch):
    sides.append("inside1" in batch)
    if rank == "1" and len(sides) == 8:
        signal.raise_signal(signal.SIGTERM)
    return real(task, network, batch) * (float("nan") if rank == "1" and len(sides) == 2 else 1)

LiteTask.loss, Lite.graphs = loss, lambda self: {}
run_logger.with_ranges, validation._BATCHES = lambda weights: weights, 1
trainer = train(Recipe(data=["data"], batch=1, crop=32), Path("run" + rank))
torch.save((trainer.step, sides, trainer.network.state_dict()), rank + ".pt")
"""


def test_two_processes_end_with_equal_weights(quick):
    """Though they use different layers, and one alone meets a NaN and then a signal."""
    Path("rank.py").write_text(RANK)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} rank.py"
    command = [sys.executable, "-m", "torch.distributed.run", *flags.split()]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run(command, env=environment, check=True, timeout=300)
    (steps, sides, first), (other_steps, other_sides, second) = map(torch.load, ["0.pt", "1.pt"])
    assert steps == other_steps == 7 and sides != other_sides
    assert equal(first, second) and equal(first, Weights.load(Path("run0/weights.npz")).tensors)
    start = first_network(Recipe()).state_dict()
    assert not any(torch.equal(start[name], first[name]) for name in start)
    assert not Path("run1").exists()
