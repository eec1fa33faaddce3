import itertools
import math
import pickle
from functools import lru_cache

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hstr_ros import HstrError
from hstr_ros.core.homography import project, translation
from hstr_ros.core.images import bicubic
from hstr_ros.evaluation.mot import Scorer
from hstr_ros.perception import CameraMotion, Detections, Pipeline, Tracker, open_detector
from hstr_ros.perception.detections import MAX_DETECTIONS, ious
from hstr_ros.perception.drawing import annotate
from hstr_ros.recordings.flight import Flight
from hstr_ros.simulation.ground import draw_ground, turn

SIZE = 400, 240
EPOCH = 1.7e9
KEPT = [n for n in range(40) if n not in (1, 5, 6, 12, 13, 14, 15, 22, 30, 31)]


@lru_cache(None)
def ground():
    return cv2.GaussianBlur(draw_ground(np.random.default_rng(3)), (0, 0), 0.7)


def view(x, y=500, size=SIZE, objects=()):
    """Objects are boxes in the view's own pixels."""
    image = ground()[y : y + size[1], x : x + size[0]].copy()
    for left, top, width, height in objects:
        image[top : top + height, left : left + width] = 255, 40, 255
    return image


def squares(centres, side=8, **columns):
    centres = np.reshape(centres, (-1, 2))
    return Detections.of(np.hstack([centres - side / 2, np.full(centres.shape, side)]), **columns)


def follow(frames, **settings):
    """The ids of each frame's squares. A frame is a stamp, their centres, and perhaps a motion."""
    tracker = Tracker(**settings)
    result = []
    for stamp, centres, *motion in frames:
        tracks, rows = tracker.trace(squares(centres), stamp, *motion)
        result.append(np.bincount(rows, tracks.ids, len(centres)).astype(int))
    return result


def assert_steady(ids, settled=3):
    """Each object has one id of its own, in every frame after the first few."""
    ids = np.array(ids)
    assert (ids[settled:] == ids[-1]).all() and ids[-1].all(), ids.T
    assert len(set(ids[-1])) == ids.shape[1] == ids.max()


@pytest.mark.parametrize("seed", range(12))
def test_the_cameras_motion_is_found_over_crop_rows(seed):
    most = np.array([45, 25, 0.03, 0.2])
    x, y, angle, exposure = np.random.default_rng(seed).uniform(-most, most) + (0, 0, 0, 1)
    motion = translation(x + 200, y + 120) @ turn(angle) @ translation(-200, -120)
    after = cv2.warpPerspective(ground(), motion @ translation(-300, -500), SIZE)
    camera = CameraMotion()
    assert camera.update(view(300, objects=[(50, 50, 60, 40)])) is None
    found = camera.update(cv2.convertScaleAbs(after, alpha=exposure))
    points = np.array([(100.0, 60), (300, 180)])
    assert project(found, points) == pytest.approx(project(motion, points), abs=1)


def test_ground_that_sharpens_and_blurs_has_no_tracks():
    pipeline = Pipeline()
    for index in range(48):
        sharp = view(300 + index)
        image = bicubic(bicubic(cv2.GaussianBlur(sharp, (0, 0), 1), (100, 60)), SIZE)
        # Detail comes and goes everywhere, and then sweeps across as a narrow camera's does.
        part = np.s_[:, : 400 * (index // 8 % 2)] if index < 24 else np.s_[60:, 8 * index - 192 :]
        image[part] = sharp[part]
        assert not pipeline.process(image, index / 30)[1], index


def test_roofs_with_parallax_are_no_objects_but_a_car_beside_them_is():
    pipeline, roofs = Pipeline(), ground()[380:500, 600:1000]
    for index in range(30):
        car = 60 + index, 190, 14, 8
        image = view(300 + 3 * index, objects=[car])
        near = cv2.getRectSubPix(roofs, (280, 120), (140 + 3.6 * index, 59.5))  # it passes faster
        end = 280 - round(3.6 * index)
        image[:120, :end] = near[:, :end]
        _, tracks = pipeline.process(image, index / 30)
    assert ious(tracks.boxes, np.array([car])).max() > 0.6
    assert pipeline.tracker.started <= 2  # the ground that the roofs uncover may pass for an object


def test_walkers_side_by_side_have_a_box_each_without_their_shadow():
    pipeline = Pipeline()
    for index in range(16):
        left = 30 + 9 * index
        pair = np.array([(left, 60, 22, 70), (left + 28, 62, 22, 70)])
        shadow = left, 126, 90, 4
        _, tracks = pipeline.process(view(300, objects=[*pair, shadow] * (index > 0)), index / 7)
    assert len(tracks) == 2 and ious(tracks.boxes, pair).max(0).min() > 0.8


def test_a_large_frame_gives_boxes_in_its_own_pixels():
    pipeline = Pipeline()
    for index in range(8):
        box = np.array([100 + 6 * index, 150, 14, 10])
        small = view(300 + 2 * index, size=(640, 360), objects=[box])
        _, tracks = pipeline.process(cv2.resize(small, (1281, 721)), index / 30)
    assert ious(tracks.boxes, 2 * box[None]) > 0.7


def test_a_mask_hides_what_moves_in_its_black_part(tmp_path):
    mask = np.zeros((24, 40, 4), np.uint8)  # transparent, with a painted corner
    mask[:12, :20, 3] = 255
    cv2.imwrite(str(tmp_path / "mask.png"), mask)
    detector = open_detector(mask=tmp_path / "mask.png")
    for index in range(3):
        boxes = [(20 + 15 * index, y, 10, 10) for y in (50, 180)]
        found = detector.detect(view(300, objects=boxes * (index > 0)), index / 30)
    assert found.boxes == pytest.approx(np.array(boxes[1:]), abs=2)
    cv2.imwrite(str(tmp_path / "dark.png"), mask[..., 0])
    for name, cause in ("dark.png", "hide everything"), ("absent.png", "cannot read the mask"):
        with pytest.raises(HstrError, match=cause):
            open_detector(mask=tmp_path / name)


def test_one_box_under_two_classes_is_one_track():
    tracker = Tracker(min_hits=1)
    for index in range(4):
        boxes = [(50 + index, 50, 40, 20), (51 + index, 50, 40, 21)]
        tracks = tracker.update(Detections.of(boxes, [0.6, 0.7], ["car", "truck"]), index / 30)
        assert (tracks.ids.tolist(), list(tracks.labels)) == ([1], ["truck"])


def test_a_moving_camera_sees_nothing_move_on_empty_ground():
    detector, rng = open_detector(), np.random.default_rng(0)
    for index in range(30):
        pose = turn(0.004 * index) @ translation(-300 - 6.3 * index, -500 + 1.7 * index)
        image = cv2.warpPerspective(ground(), pose, SIZE) * (1 if index < 15 else 0.7)  # a cloud
        image = cv2.convertScaleAbs(image + 2 * rng.standard_normal(image.shape, np.float32))
        assert not detector.detect(image, index / 30), index


@pytest.mark.parametrize("plain", [False, True])
def test_a_fixed_camera_sees_a_walker_and_no_ghost(plain):
    pipeline = Pipeline()
    for index in range(25):
        box = 40 + 7 * index, 60, 24, 70
        image = view(300, objects=[box])
        if plain:
            image[(image != (255, 40, 255)).any(2)] = 110
        _, tracks = pipeline.process(image, index / 7)
        if index > 8:
            assert len(tracks) == 1 and ious(tracks.boxes, np.array([box])) > 0.8


@pytest.mark.slow
def test_small_cars_are_followed_from_the_air():
    flight, pipeline, scorer = Flight(seed=5, car_pixels=(6, 16)), Pipeline(), Scorer()
    for index, image in enumerate(itertools.islice(flight, 70)):
        cars, (_, tracks) = flight.cars(index / 30), pipeline.process(image, index / 30)
        if index >= 30:
            scorer.add(Detections.of(list(cars.values()), ids=list(cars)), tracks)
    scores = scorer.result()
    assert scores.labelled > 400 and scores.idf1 > 0.75 and scores.precision > 0.8


def test_an_8_pixel_target_keeps_its_id_in_a_pan_with_dropped_frames():
    pipeline, ids = Pipeline(), []
    for index in KEPT:
        box = 640 - 15 * index + 3 * index, 150 + index, 8, 8
        image = view(200 + 15 * index, size=(672, 380), objects=[box])
        _, tracks = pipeline.process(image, EPOCH + index / 30)
        assert (ious(tracks.boxes, np.array([box])) > 0.4).all()
        ids += tracks.ids.tolist()
    assert set(ids) == {1} and len(ids) >= len(KEPT) - 5


@pytest.mark.parametrize("count", [1, 2, 5, 300])
@pytest.mark.parametrize("told", [False, True])
@pytest.mark.parametrize("turning", [False, True])
def test_boxes_that_never_overlap_keep_their_ids(count, told, turning):
    rng = np.random.default_rng(count)
    cells = np.divmod(rng.permutation(600)[:count], 30)[::-1]
    starts = 40 * np.column_stack(cells) + rng.uniform(0, 10, (count, 2))
    speeds = rng.uniform(-0.3, 0.3, (count, 2))
    pans = [15 * (abs(index - 18) if turning else index) for index in KEPT]
    frames = [
        (
            EPOCH + index / 30,
            starts + index * speeds + (pan, 0) + rng.normal(0, 0.5, (count, 2)),
            translation(step, 0) if told else None,
        )
        for index, pan, step in zip(KEPT, pans, np.diff(pans, prepend=pans[0]))
    ]
    assert_steady(follow(frames))


def test_a_row_of_like_objects_needs_the_cameras_motion():
    row, steps = np.array([(30.0 * n, 50) for n in range(6)]), [0, 0, 0, 30, -30, 28, 31, 0, -29]
    pans = np.cumsum(steps)
    assert_steady(follow((n / 30, row + (pans[n], 0), translation(steps[n], 0)) for n in range(9)))


def test_objects_that_cross_or_hide_keep_their_ids():
    frames = [(n / 30, [(4 * n, 100 + n), (240 - 4 * n, 100 + n)]) for n in range(60)]
    assert_steady(follow(frames))
    hidden = [(t, centres[20 <= n < 45 :]) for n, (t, centres) in enumerate(frames)]
    ids = follow(hidden)
    assert_steady(ids[:20] + ids[45:])
    assert follow(hidden, max_unseen=0.5)[-1].tolist() == [3, 2]


def test_objects_in_one_box_are_parted_while_they_touch():
    tracker = Tracker()
    for index in range(40):
        boxes = np.array([(100 + 2 * index, 50, 20, 40), (200 - 3 * index, 60, 20, 40)])
        first, last = boxes[:, :2].min(0), boxes[:, :2].max(0) + (20, 40)
        seen = [(*first, *(last - first))] if last[0] - first[0] <= 40 else boxes
        tracks = tracker.update(Detections.of(seen), index / 30)
        if index >= 2:
            assert tracks.ids.tolist() == [1, 2]
            assert ious(tracks.boxes, boxes).diagonal().min() > 0.7


def test_an_object_that_a_pole_cuts_in_two_keeps_one_box():
    tracker = Tracker()
    for left in range(40, 120, 3):
        box, cut = [left, 50, 40, 16], 100 - left
        seen = [(left, 50, cut, 16), (104, 50, 36 - cut, 16)] if 0 < cut < 36 else [box]
        tracks = tracker.update(Detections.of(seen), left / 90)
        assert tracks.ids.tolist() == [1] * (left >= 46)
        assert not 10 <= cut <= 26 or tracks.boxes.tolist() == [box]


def test_a_newcomer_does_not_take_a_vanished_objects_id():
    frames = [(n / 30, [(100, 100) if n < 10 else (400, 300)]) for n in range(20)]
    assert follow(frames)[-1].tolist() == [2]


def test_a_flicker_gets_no_id_and_a_wavering_class_keeps_one():
    tracker = Tracker()
    for index in range(8):
        centres = [(50 + index, 50), (300, 40 * index * (-1) ** index)][: 1 + (index % 4 == 0)]
        tracks = tracker.update(squares(centres, labels=["car", "truck"][index % 2]), index / 30)
        assert tracks.ids.tolist() == [1] * (index >= 2)


@pytest.mark.parametrize(
    "stamp",
    [
        lambda n: 0,
        lambda n: EPOCH,
        lambda n: EPOCH + n // 2 / 15,
        lambda n: 0 if n == 9 else EPOCH + n / 30,
        lambda n: EPOCH + 2 * n,
    ],
    ids=["zero", "stuck", "repeated", "one zero", "a slow detector"],
)
def test_poor_stamps_keep_the_ids(stamp):
    assert_steady(follow((stamp(n), [(5 * n, 50), (300, 4 * n)]) for n in range(20)))


def test_frames_out_of_order_keep_the_ids():
    order = [0, 1, 2, 3, 4, 6, 5, 7, 8, 11, 9, 10, 12, 13]
    assert_steady(follow((n / 30, [(15 * n, 50), (300, 90 + 4 * n)]) for n in order))


@pytest.mark.parametrize("leap", [-1, -3600, 3600])
def test_a_loop_or_a_jump_starts_afresh(leap):
    lap = [(EPOCH + n / 30, [(5 * n, 50)]) for n in range(10)]
    ids = np.ravel(follow(lap + [(t + leap, centres) for t, centres in lap]))
    assert ids.tolist() == [0, 0] + [1] * 8 + [0, 0] + [2] * 8


@pytest.mark.slow
@pytest.mark.parametrize("period", [1 / 30, 0])
def test_nothing_is_kept_of_100_000_tracks(period):
    tracker, held = Tracker(max_unseen=0.1, min_hits=1), []
    grid = 30.0 * np.column_stack(np.divmod(np.arange(200), 20))
    for index in range(500):
        tracker.update(squares(grid + (1500 * index, 0)), index * period)
        if index in (20, 499):
            held.append((len(tracker), len(pickle.dumps(tracker))))
    assert tracker.started == 100_000
    assert held[1] == pytest.approx(held[0], rel=0.3) and held[1][0] <= 800


numbers = st.floats() | st.floats(0, 100)


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(
            st.floats(0, 1) | st.floats(-2e9, 2e9),
            st.lists(st.tuples(*[numbers] * 4), max_size=5),
            st.none() | st.lists(st.floats(-2, 2), min_size=9, max_size=9),
        ),
        max_size=10,
    )
)
def test_any_boxes_stamps_and_motions_give_distinct_ids(frames):
    tracker = Tracker(min_hits=1)
    for stamp, boxes, motion in frames:
        tracks = tracker.update(Detections.of(boxes), stamp, motion and np.reshape(motion, (3, 3)))
        assert len(set(tracks.ids)) == len(tracks) and np.isfinite(tracks.boxes).all()


def test_any_picture_is_survived_and_detection_resumes():
    pipeline, noise = Pipeline(), np.random.default_rng(0).integers(0, 256, (240, 400, 3), np.uint8)
    odd = [noise[:1, :1], noise[:1, :1], noise[:3], noise[:3, ::-1], noise[:, :2], noise[::-1, :2]]
    for image in [
        *odd,
        noise,
        noise[::-1],
        0 * noise,
        view(900),
        view(2000, 100),
        view(9, size=(333, 251)),
    ]:
        assert not pipeline.process(image, 0)[1]
    for index in range(12):
        _, tracks = pipeline.process(view(300 + index, objects=[(50 + 5 * index, 90, 10, 8)]), 0)
    assert len(tracks) == 1


def test_bad_input_is_refused_with_a_remedy():
    with pytest.raises(HstrError, match="raise the detector's threshold"):
        Tracker().update(squares(np.zeros((MAX_DETECTIONS + 1, 2))), 0)
    with pytest.raises(HstrError, match="finite number"):
        Tracker().update(Detections.of(), math.nan)
    with pytest.raises(HstrError, match="left, top, width and height"):
        Detections.of([(1, 2, 3)])
    with pytest.raises(HstrError, match="8-bit BGR"):
        open_detector().detect(np.zeros((8, 8)), 0)


def test_boxes_are_drawn_where_they_are_in_the_smaller_picture():
    image = np.zeros((200, 400, 3), np.uint8)
    picture = annotate(image, Detections.of([(200, 100, 40, 40)], labels="vélo", ids=7), 200)
    assert picture.shape == (100, 200, 3) and not image.any()
    assert picture[60, 98].any() and picture[71, 110].any() and not picture[50:70, 100:120].any()
