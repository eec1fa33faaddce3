"""The low frame decides what is in the picture, at either end of the effort."""

import cv2
import numpy as np
import pytest
from fusion_support import (
    ALIGNED,
    ELSEWHERE,
    GROUND,
    LOW_SIZE,
    LOWS,
    SIZE,
    TRUTHS,
    fresh,
    fuse,
    gain,
)

from hstr_ros.core.homography import translation
from hstr_ros.core.images import bicubic, resize_matrix, without_colour
from hstr_ros.fusion import fuser as fuser_module
from hstr_ros.recordings.rig import SimulatedRig

BLUR = 1.0  # of the low camera's lens, in output pixels


@pytest.fixture(params=[0, 1], ids=["quick", "best"])
def fuser(request):
    fuser = fresh()
    fuser.effort = request.param
    return fuser


def whole(image):
    return np.rint(image).clip(0, 255).astype(np.uint8)


def seen(image):
    blurred = cv2.GaussianBlur(image.astype(np.float32), (0, 0), BLUR)
    return cv2.resize(blurred, LOW_SIZE, interpolation=cv2.INTER_AREA)


def film(truth, number, noise=1.0):
    return whole(seen(truth) + np.random.default_rng(number).normal(0, noise, (*LOW_SIZE[::-1], 3)))


def jpeg(image, quality):
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], 1)


def after_change(fuser, before, after):
    fuser.reset()
    fuser.add_reference(before, 0)
    return [fuser.fuse(film(x, n), n / 30) for n, x in enumerate([before, after])][-1]


def play(fuser, truths, low_camera=film, reference_camera=lambda truth, number: truth):
    """Each frame, with its gain over bicubic. Every fourth has a reference."""
    fuser.reset()
    results = []
    for number, truth in enumerate(truths):
        if number % 4 == 0:
            fuser.add_reference(reference_camera(truth, number // 4), number / 30)
        low = low_camera(truth, number)
        frame = fuser.fuse(low, number / 30)
        results.append((frame, gain(frame.image, low, truth)))
    return results


@pytest.mark.parametrize("light", [1, 0.2])
@pytest.mark.parametrize("part", [np.s_[:], np.s_[60:180, 100:290]], ids=["wide", "narrow"])
def test_the_output_gives_the_low_frame_back_within_its_noise(fuser, light, part):
    truths = [whole(light * truth) for truth in TRUTHS[:4]]
    frame, _ = play(fuser, truths, reference_camera=lambda truth, _: truth[part].copy())[-1]
    residual = (seen(frame.image) - film(truths[-1], 3))[2:-2, 2:-2]
    assert frame.fused and (np.sqrt(np.mean(residual**2, (0, 1))) < 1.25).all()


@pytest.mark.parametrize("height", [11, 18])
def test_a_sign_that_has_changed_does_not_read_as_before(fuser, height):
    scenes = TRUTHS[0].copy(), TRUTHS[0].copy()
    boxes = [np.s_[41 + 50 * n : 81 + 50 * n, 62 + 91 * n : 126 + 91 * n] for n in range(3)]
    for box, texts in zip(boxes, ["68 86", "38 83", "90 60"]):
        for scene, text in zip(scenes, texts.split()):
            sign = np.full((320, 512, 3), 220, np.uint8)
            cv2.putText(sign, text, (50, 250), 0, height * 8 / 22, (25,) * 3, height)
            scene[box] = cv2.resize(sign, (64, 40), interpolation=cv2.INTER_AREA)
    frame = after_change(fuser, *scenes)
    shown, change = frame.image - scenes[1].astype(float), scenes[0] - scenes[1].astype(float)
    for box in boxes:  # a blur is half way between the two
        assert (shown[box] * change[box]).sum() < 0.55 * (change[box] ** 2).sum()
    doubted = cv2.resize(np.abs(change).max(2), LOW_SIZE, interpolation=cv2.INTER_AREA) > 40
    assert np.median(frame.confidence[doubted]) < 50 and np.median(frame.confidence) > 180


@pytest.mark.parametrize("tint", [(-25, -20, 50), (45, -20, -20), (-20, -20, -20)])
@pytest.mark.parametrize("side", [3, 7])
def test_a_small_object_that_moves_shows_only_in_its_new_place(fuser, tint, side):
    ground = whole(0.5 * TRUTHS[0] + 64)
    corners = [(y, x) for y in range(21, 220, 49) for x in range(22, 340, 55)]
    places = [[np.s_[y : y + side, x + dx : x + dx + side] for y, x in corners] for dx in (0, 26)]
    before, after = ground.astype(float), ground.astype(float)
    for scene, spots in zip((before, after), places):
        for spot in spots:
            scene[spot] += tint
    shown = after_change(fuser, whole(before), whole(after)).image.astype(float)
    shown -= after_change(fuser, ground, ground).image
    plain = bicubic(film(after, 1), SIZE).astype(float) - bicubic(film(ground, 1), SIZE)

    def share(difference, spots):
        return np.median([(difference[spot] @ tint).mean() for spot in spots]) / np.dot(tint, tint)

    assert share(shown, places[0]) < 0.15
    assert share(shown, places[1]) > 0.9 * share(plain, places[1])


def test_a_grey_reference_adds_brightness_alone(fuser):
    frame, decibels = play(fuser, TRUTHS[:2], reference_camera=lambda x, _: without_colour(x))[-1]
    pictures = frame.image, bicubic(film(TRUTHS[1], 1), SIZE), TRUTHS[1]
    ours, plain, true = (cv2.cvtColor(x, cv2.COLOR_BGR2YCrCb)[..., 1:] * 1.0 for x in pictures)
    assert decibels > 3 and np.abs(ours - true).mean() <= np.abs(plain - true).mean()


@pytest.mark.parametrize("reference", [TRUTHS[0], without_colour(TRUTHS[0]), ELSEWHERE])
def test_a_grey_low_camera_gives_exactly_grey(fuser, reference):
    fuser.add_reference(reference, 0)
    assert np.ptp(fuser.fuse(without_colour(LOWS[1]), 1 / 30).image, axis=2).max() == 0


def blotchy(truth, number):
    blotches = np.random.default_rng(number).normal(0, 16, truth.shape)
    return whole(truth + cv2.GaussianBlur(blotches, (0, 0), 1.1))


POOR_CAMERAS = {
    "noisy JPEG at dusk": (0.2, lambda truth, n: jpeg(film(truth, n, 7), 45), lambda x, _: x),
    "coarse JPEG": (1, lambda truth, n: jpeg(film(truth, n), 12), lambda x, _: x),
    "blotchy reference": (0.2, film, blotchy),
    "soft reference": (1, film, lambda x, _: cv2.GaussianBlur(x, (0, 0), 2.5)),
}


@pytest.mark.parametrize("name", POOR_CAMERAS)
def test_a_poor_camera_leaves_no_frame_below_bicubic(fuser, name):
    light, *cameras = POOR_CAMERAS[name]
    results = play(fuser, [whole(light * truth) for truth in TRUTHS[:6]], *cameras)
    assert min(decibels for _, decibels in results) >= 0


def test_a_reference_with_more_blotches_than_detail_gives_way(fuser):
    truths = [whole(0.2 * cv2.GaussianBlur(truth, (0, 0), 1.5)) for truth in TRUTHS[:3]]
    frame, decibels = play(fuser, truths, film, blotchy)[-1]
    assert frame.coverage < 0.2 and decibels > 0 and "outside" not in frame.reason


@pytest.mark.parametrize("first", [0, 1])
def test_a_good_reference_serves_again_after_an_interruption(fuser, first):
    fuser.add_reference(TRUTHS[0], 0, homography=ALIGNED)
    lows = [LOWS[0]] * first + [bicubic(ELSEWHERE, LOW_SIZE)] * 4
    assert [fuser.fuse(low, n / 30).fused for n, low in enumerate(lows)][first:] == [False] * 4
    frame, decibels = fuse(fuser, 0, 0.2)
    assert frame.fused and decibels > 10


def test_an_earlier_reference_serves_while_the_newest_shows_something_else(fuser):
    for number, reference in enumerate([TRUTHS[0], ELSEWHERE]):
        fuser.add_reference(reference, number / 30, homography=ALIGNED)
        frame, decibels = fuse(fuser, number)
    assert frame.reference_age == pytest.approx(1 / 30) and decibels > 6


SHADINGS = {
    "lamps": lambda y, x, number: 1 + 0.25 * np.sin(3 * np.pi * y + 2.1 * number),
    "vignetting": lambda y, x, number: 1 - 0.25 * (y**2 + x**2),
}


@pytest.mark.parametrize("name", SHADINGS)
def test_a_shaded_reference_is_nearly_as_good_as_a_clean_one(fuser, name):
    shots, gains = list(SimulatedRig().shots(TRUTHS[:8], 30)), []
    for shading in lambda y, *_: 1 + 0 * y, SHADINGS[name]:
        fuser.reset()
        for number, shot in enumerate(shots):
            if shot.reference is not None:
                y, x = np.meshgrid(
                    *(np.linspace(-1, 1, n) for n in shot.reference.shape[:2]), indexing="ij"
                )
                fuser.add_reference(
                    whole(shot.reference * shading(y, x, number // 4)[..., None]), shot.stamp
                )
            frame = fuser.fuse(shot.low, shot.stamp)
            assert frame.fused
            gains += [gain(frame.image, shot.low, shot.truth)] * (shot.reference is None)
    clean, shaded = np.reshape(gains, (2, -1)).mean(1)
    assert shaded > clean - 2


@pytest.mark.slow
def test_a_zoom_lens_is_followed_to_ten_times():
    fuser, low, size = fresh(scale=2), bicubic(GROUND, (504, 285)), (480, 270)
    fuser.effort = 0
    for number, zoom in enumerate(np.geomspace(3, 10, 12)):
        part = round(672 / zoom), round(378 / zoom)
        to_ground = translation(340 - part[0] // 2, 186 - part[1] // 2) @ resize_matrix(size, part)
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        fuser.add_reference(cv2.warpPerspective(GROUND, to_ground, size, flags=flags), number)
        frame = fuser.fuse(low, number)
        found = fuser.rig.cameras["reference"].homography
        assert frame.fused and found[0, 0] / found[2, 2] == pytest.approx(
            0.75 * to_ground[0, 0], 0.05
        )
    assert frame.reference_age == 0 and frame.confidence[135:145, 248:262].mean() > 128


def test_the_age_allowed_follows_a_slow_cameras_period(fuser):
    for stamp in 0, 4:
        fuser.add_reference(TRUTHS[0], stamp)
        fuse(fuser, 0, stamp)
    assert fuser.max_age == 6 and fuse(fuser, 1, 7.9)[1] > 6
    assert "old" in fuse(fuser, 1, 10.5)[0].reason


def test_detail_fades_before_it_expires(fuser):
    fuser.add_reference(TRUTHS[0], 0)
    stamps = [0, *np.arange(1.9, 2.7, 1 / 15)]
    shares = np.array([fuse(fuser, 0, stamp)[0].confidence.mean() / 255 for stamp in stamps])
    assert shares[1] > 0.8 and shares[-1] == 0 and np.abs(np.diff(shares)).max() < 0.35


def test_confidence_shows_where_the_reference_reaches(fuser):
    assert not fuse(fuser, 0)[0].confidence.any()
    fuser.add_reference(TRUTHS[0][:, :200], 0, homography=ALIGNED)
    confidence = fuse(fuser, 1)[0].confidence
    assert confidence.dtype == np.uint8 and confidence.shape == LOW_SIZE[::-1]
    assert confidence[:, :45].mean() > 180 and not confidence[:, 54:].any()
    fuser.roi, fuser.max_output = (8, 4, 80, 48), (120, 120)
    assert fuser.fuse(LOWS[2], 2 / 30).confidence.shape == (48, 80)


def test_a_programming_error_is_not_blamed_on_the_backend(monkeypatch):
    monkeypatch.setattr(fuser_module.Mosaic, "merge", lambda *_: {}["a bug"])
    with pytest.raises(KeyError, match="a bug"):
        fuse(fresh(), 0)
