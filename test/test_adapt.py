"""`hstr adapt`, on a rig whose optics and sharpening training never saw."""

import os
import signal
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from flight_support import SIZE, footage, pictures, write_bag

from hstr_ros import Fuser
from hstr_ros.cli import main
from hstr_ros.core.homography import separation
from hstr_ros.evaluation.metrics import psnr
from hstr_ros.fusion.models import find_weights
from hstr_ros.fusion.pipeline import fuse_pictures
from hstr_ros.fusion.rig_file import load_rig
from hstr_ros.recordings.bag.reader import open_bag
from hstr_ros.recordings.recording import Recording
from hstr_ros.recordings.rig import SimulatedRig, rig_pictures
from hstr_ros.training import adapt, adapt_recording, adapt_task
from hstr_ros.training.adapt_camera import RigFootage, film
from hstr_ros.training.trainer import Trainer

pytestmark = pytest.mark.slow

OPTICS = {"ring": 2.5, "streak": 4, "sharpen": 1.5}
BACKEND = "onnxruntime"  # it loads soonest


def run(bag, out, *flags):
    line = ["adapt", bag, "--out", out, "--backend", BACKEND, "--minutes", 600, *flags]
    return main(list(map(str, line)))


def fly(fuser, frames, max_delay=0, **rig):
    fuser.reset()
    shots = SimulatedRig(**OPTICS, **rig).shots(frames, 30)
    return [
        (x.origin.truth, f.image) for x, f in fuse_pictures(rig_pictures(shots), fuser, max_delay)
    ]


@pytest.fixture(scope="module", autouse=True)
def without_ranges():
    """Measuring them takes seconds, and this backend does not run in 8 bits."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(adapt, "with_ranges", lambda weights: replace(weights, ranges={}))
        yield


@pytest.fixture
def small_batches(monkeypatch):
    """A task first makes several batches' worth of scenes."""
    monkeypatch.setattr(adapt, "Recipe", partial(adapt.Recipe, batch=2))


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    return write_bag(tmp_path_factory.mktemp("rig") / "bag", pictures(40, **OPTICS), truth=None)


@pytest.fixture(scope="module")
def adapted(bag):
    assert run(bag, bag.with_name("adapted"), "--steps", 50) == 0
    return bag.with_name("adapted")


@pytest.fixture(scope="module")
def fusers(adapted):
    return Fuser(backend=BACKEND), Fuser(weights=adapted, backend=BACKEND)


@pytest.mark.parametrize(
    "rig, max_delay, columns",
    [
        ({}, 0, np.s_[:]),
        ({}, 1, np.s_[:]),
        ({"every": 16}, 0, np.s_[:]),
        ({"late": 5}, 0, np.s_[:]),
        ({"zoom": 2}, 0, np.s_[:48]),
    ],
    ids=["live", "looking ahead", "old references", "no reference", "outside the overlap"],
)
def test_every_later_frame_gains_against_the_truth(fusers, rig, max_delay, columns):
    before, after = (
        [psnr(*(x[:, columns] for x in pair)) for pair in fly(f, footage()[60:], max_delay, **rig)]
        for f in fusers
    )
    gains = np.subtract(after, before)
    assert gains.min() > 0 and (gains.mean() > 0.7 or rig)


def test_small_objects_are_neither_erased_nor_invented(fusers):
    spots = [np.s_[y : y + 8, x : x + 8] for x in range(40, 220, 41) for y in range(30, 130, 43)]

    def contrast(painted):
        """In the last frame, as a share of what was painted into one frame."""
        frames = [frame.copy() for frame in footage()[60:67]]
        plain = fly(fusers[1], frames)[-1][1]
        steps = [60 if frames[painted][spot].mean() < 128 else -60 for spot in spots]
        for spot, step in zip(spots, steps):
            frames[painted][spot] = (frames[painted][spot].astype(int) + step).clip(0, 255)
        change = fly(fusers[1], frames)[-1][1].astype(float) - plain
        return np.array([change[spot].mean() / step for spot, step in zip(spots, steps)])

    assert contrast(6).min() > 0.5
    assert np.abs(contrast(4)).max() < 0.2


def test_the_rig_file_starts_fusion_on_the_first_frame(adapted):
    rig = load_rig(adapted / "rig.yaml")
    camera = rig.cameras["reference"]
    assert separation(camera.homography, SimulatedRig().homography(SIZE), camera.size) < 0.2
    assert rig.blur > 1 and camera.clock_offset == 0
    fuser = Fuser(weights=adapted, backend=BACKEND, rig=rig)
    assert next(fuse_pictures(pictures(1, **OPTICS), fuser, 0))[1].fused


def test_weights_that_lose_are_not_kept(small_batches, bag, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(adapt, "_RATE", 0.5)
    assert run(bag, tmp_path / "out", "--steps", 2, "--scale", 2, "--effort", 0) == 0
    said = capsys.readouterr().out
    assert "dB before" in said and "dB after (-" in said and "old ones are kept" in said
    shipped, kept = (find_weights("lite", path).tensors for path in (None, tmp_path / "out"))
    assert all(np.array_equal(kept[name], shipped[name]) for name in shipped)
    assert load_rig(tmp_path / "out").cameras and not find_weights("lite", tmp_path / "out").adapted


def test_geometry_adapts_its_base_and_its_stage(small_batches, tmp_path, monkeypatch):
    losses, loss = [], adapt_task.adaptation_loss
    monkeypatch.setattr(adapt_task, "adaptation_loss", lambda *x: losses.append(1) or loss(*x))
    monkeypatch.setattr(adapt_task, "_HELD_OUT", 0.7)
    bag = write_bag(tmp_path / "bag", pictures(32, zoom=1.6, **OPTICS), truth=None)
    assert run(bag, tmp_path / "out", "--model", "geometry", "--steps", 6, "--scale", 4) == 0
    shipped, new = (find_weights("geometry", path).tensors for path in (None, tmp_path / "out"))
    changed = {name.split(".")[0] for name in new if not np.array_equal(new[name], shipped[name])}
    assert {"base", "head", "body"} <= changed and losses


def test_lite_large_adapts_its_base_and_its_stage(small_batches, tmp_path):
    bag = write_bag(tmp_path / "bag", pictures(32, **OPTICS), truth=None)
    assert run(bag, tmp_path / "out", "--model", "lite-large", "--steps", 6, "--scale", 4) == 0
    shipped, new = (find_weights("lite-large", path).tensors for path in (None, tmp_path / "out"))
    changed = {name.split(".")[0] for name in new if not np.array_equal(new[name], shipped[name])}
    assert changed == {"base", "stage"}


class TruthList(list):
    """A task that only notes its truths."""

    frames = property(len)

    def add(self, calls, truth, window):
        self.append(truth)


@pytest.mark.parametrize("spent, learned", [(0, 8), (1.2, 3)], ids=["whole", "excerpts"])
def test_it_is_judged_on_a_later_part_than_it_learns_from(bag, monkeypatch, spent, learned):
    monkeypatch.setattr(adapt_recording, "_EXCERPT", 4)
    monkeypatch.setattr(adapt_recording.RecordingPass, "_spent", lambda _: spent)
    with open_bag(bag) as opened:
        flight, task = adapt_recording.RecordingPass(Recording(opened), 1), TruthList()
        flight.collect(Fuser(backend=BACKEND), task)
        judged = flight.scoring_part(100)
    truths = [truth for step in judged for truth in step.truths]
    assert (len(task), len(truths)) == (learned, 2) and not set(truths) & set(task)
    assert flight.end < judged[0].time == pytest.approx(1)


def test_the_camera_is_measured():
    shots, pairs = list(SimulatedRig(**OPTICS).shots(footage()[::8], 30)), RigFootage(0)
    for shot in shots[:-1]:
        pairs.add(shot.low, shot.truth, np.ones(shot.low.shape[:2], np.uint8))
    kernel, noise = pairs.measure(1.0)
    error = film(shots[-1].truth, kernel) - shots[-1].low
    assert 1.5 < noise < 3 and error[4:-4, 4:-4].std() < 1.4 * noise


def test_the_time_budget_ends_training(small_batches, bag, tmp_path, capsys):
    assert run(bag, tmp_path / "out", "--minutes", 0.01, "--scale", 4) == 0
    assert "dB after" in capsys.readouterr().out


def test_ctrl_c_leaves_nothing(small_batches, bag, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Trainer, "learn", lambda *_: os.kill(os.getpid(), signal.SIGINT))
    assert run(bag, tmp_path / "out", "--scale", 4) == 130
    assert capsys.readouterr().err.endswith("interrupted\n") and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "frames, flags, cause",
    [
        (8, [], "too few references"),
        (2, ["--model", "hstrnet"], "use --model lite, lite-large, geometry"),
    ],
)
def test_what_cannot_be_adapted_is_refused(tmp_path, capsys, frames, flags, cause):
    bag = write_bag(tmp_path / "bag", pictures(frames), truth=None)
    assert run(bag, tmp_path / "out", *flags) == 1
    assert cause in capsys.readouterr().err and list(tmp_path.iterdir()) == [bag]
