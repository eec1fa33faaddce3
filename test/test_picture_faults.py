"""Whatever the cameras show, the output is no worse than bicubic, and its status is true."""

import cv2
import numpy as np
import pytest
from fusion_support import ALIGNED, LOW_SIZE, LOWS, SIZE, TRUTHS, fresh, fuse, gain

from hstr_ros.core.images import bicubic
from hstr_ros.evaluation.metrics import psnr

pytestmark = pytest.mark.slow


def lit(image, gain, offset=0):
    return (image * float(gain) + offset).round().clip(0, 255).astype(np.uint8)


def noisy(image, sigma, index):
    return lit(image, 1, np.random.default_rng(index).normal(0, sigma, image.shape))


def captioned(image, index):
    return cv2.putText(image.copy(), f"12:00:0{index} REC", (20, 40), 0, 0.7, (255,) * 3, 2)


def grid(period, index):
    rows, columns = np.indices(SIZE[::-1]) * (2 * np.pi / period)
    waves = np.sin(columns + index * 2 * np.pi * 1.7 / period) + np.sin(rows)
    return lit(np.dstack([np.tanh(3 * waves)] * 3), 70, 128)


def glare(image):
    rows, columns = np.indices(SIZE[::-1])
    return lit(image, 1, 400 * np.exp(-((rows - 90) ** 2 + (columns - 200) ** 2) / 9000)[..., None])


def same(image, index):
    return image


# What becomes of the scene, and then of the low camera's and the reference's pictures.
FAULTS = {
    "dusk": (lambda x, i: lit(x, 0.15), lambda x, i: noisy(x, 3, i), lambda x, i: noisy(x, 6, i)),
    "night": (lambda x, i: lit(x, 0.03), lambda x, i: noisy(x, 8, i), lambda x, i: noisy(x, 15, i)),
    "clean night": (lambda x, i: lit(x, 0.04), same, same),
    "lights out": (lambda x, i: lit(x, i < 2), same, same),
    "fog": (lambda x, i: lit(x, 0.05, 200), same, same),
    "noisy reference": (same, same, lambda x, i: noisy(x, 25, i)),
    "dark reference": (same, same, lambda x, i: noisy(lit(x, 0.05), 2, i)),
    "glare": (lambda x, i: glare(x), same, same),
    "glare in the reference": (same, same, lambda x, i: glare(x)),
    "white-out": (lambda x, i: lit(x, 1, 220 * (i > 1)), same, same),
    "exposure up": (lambda x, i: lit(x, 2.5 if i > 1 else 1), same, same),
    "exposure down": (lambda x, i: lit(x, 0.25 if i > 1 else 1), same, same),
    "flicker": (lambda x, i: lit(x, 0.6 + 0.6 * (i % 2)), same, same),
    "grid of 11": (lambda x, i: grid(11, i), same, same),
    "grid of 19": (lambda x, i: grid(19, i), same, same),
    "text on both": (captioned, same, same),
    "text on the reference": (same, same, captioned),
    "frozen reference": (same, same, lambda x, i: TRUTHS[0]),
    "all out of focus": (lambda x, i: cv2.GaussianBlur(x, (0, 0), 3), same, same),
    "low out of focus": (same, lambda x, i: cv2.GaussianBlur(x, (0, 0), (i > 1) + 0.1), same),
}


@pytest.mark.parametrize("width", [SIZE[0], 200])
@pytest.mark.parametrize("fault", FAULTS)
def test_no_frame_is_worse_than_bicubic(fault, width):
    fuser, (scene, low_camera, reference_camera) = fresh(), FAULTS[fault]
    gains = []
    for index in range(7):
        truth = scene(TRUTHS[index], index)
        if index % 4 == 0:
            reference = reference_camera(truth, index)[:, :width]
            fuser.add_reference(reference, index / 30, homography=ALIGNED)
        low = low_camera(bicubic(truth, LOW_SIZE), index)
        frame = fuser.fuse(low, index / 30)
        assert frame.fused == (frame.coverage > 0) == (not frame.reason)
        exact = psnr(frame.image, truth) > 60  # to a quarter of a level
        gains.append(0 if exact else gain(frame.image, low, truth))
    assert min(gains) >= 0, np.round(gains, 1)


def test_text_that_only_the_reference_has_is_left_out():
    fuser = fresh()
    fuser.add_reference(captioned(TRUTHS[0], 0), 0)
    letters = (captioned(TRUTHS[0], 0) != TRUTHS[0]).any(2)
    frame, _ = fuse(fuser, 0)
    shown, clean = (image[letters].mean() for image in (frame.image, TRUTHS[0]))
    assert frame.fused and abs(shown - clean) < 0.1 * (255 - clean)


def test_a_frozen_reference_ages_though_its_stamps_are_new():
    fuser, frames = fresh(max_age=0.5), []
    for index in range(9):
        fuser.add_reference(TRUTHS[0], index / 10)
        frames.append(fuser.fuse(LOWS[min(4 * index, 12)], index / 10))
    assert frames[4].reference_age > 0.15
    assert not frames[-1].fused and frames[-1].reason == "the reference camera is frozen"
    fuser.add_reference(TRUTHS[12], 0.9)
    assert fuse(fuser, 12, 0.9)[0].fused


def test_a_still_scene_is_not_frozen():
    fuser = fresh()
    for stamp in range(5):
        fuser.add_reference(TRUTHS[0], stamp)
        assert fuse(fuser, 0, stamp)[0].reference_age == 0


def test_a_frozen_low_camera_is_named_once_the_view_has_moved_on():
    fuser = fresh()
    for index in range(8):
        fuser.add_reference(np.roll(TRUTHS[0][::-1], index, 0), index / 10, homography=ALIGNED)
        frame, decibels = fuse(fuser, 0, index / 10)
    assert not frame.fused and "low camera is frozen" in frame.reason and decibels > 0


@pytest.mark.parametrize(
    "error", [RuntimeError("device\nlost"), MemoryError(), FloatingPointError()]
)
def test_a_backend_that_throws_costs_one_frame(error, monkeypatch):
    def throw(*_, **__):
        raise error

    fuser = fresh()
    fuser.add_reference(TRUTHS[0], 0)
    with monkeypatch.context() as patch:
        patch.setattr(fuser.backend, "run", throw)
        frames = [fuse(fuser, index) for index in range(3)]
    for frame, decibels in frames:
        assert not frame.fused and decibels == 0
        assert frame.reason.startswith(("the backend failed", "the network's result"))
    assert fuse(fuser, 3)[1] > 6
