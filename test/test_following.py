"""Tracks between detections, the lock on one target, bearings, and `hstr track`."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from test_perception import view

from hstr_ros import HstrError
from hstr_ros.cli import main
from hstr_ros.core.camera_info import pinhole_info
from hstr_ros.evaluation.mot import Labels
from hstr_ros.perception import CameraMotion, Detections, Pipeline, Tracker
from hstr_ros.perception.bearings import bearings
from hstr_ros.perception.detections import ious
from hstr_ros.perception.history import MAX_FRAMES, TrackerHistory
from hstr_ros.perception.reduction import ReducedImage
from hstr_ros.recordings.video import read_frames

LOOKS = np.random.default_rng(0).integers(0, 256, (2, 4, 5, 3), np.uint8)


def paint(image, box, look=0):
    left, top, width, height = np.round(box).astype(int)
    part = image[top : top + height, left : left + width]
    part[:] = cv2.resize(LOOKS[look], (width, height))[: len(part), : part.shape[1]]
    return image


def street(index):
    """A parked car and a driving one, under a camera that pans. Gives the image and their boxes."""
    boxes = np.array([(330 - index, 60, 26, 16), (20 + 2 * index, 150 + index // 4, 26, 16)])
    return paint(paint(view(300 + index), boxes[0]), boxes[1], 1), boxes


def assert_both_tracked(tracks, boxes):
    assert tracks.ids.tolist() == [1, 2] and list(tracks.labels) == ["car"] * 2
    assert ious(tracks.boxes, boxes).diagonal().min() > 0.6


def test_objects_keep_their_ids_between_detections_and_through_a_missed_one():
    def detect(image, stamp):
        index = round(30 * stamp)
        return Detections.of(street(index)[1][index == 20 :], 0.9, "car")

    pipeline = Pipeline(SimpleNamespace(detect=detect), detect_every=20)
    for index in range(65):
        image, boxes = street(index)
        found, tracks = pipeline.process(image, index / 30)
        assert bool(found) == (index % 20 == 0)
        assert_both_tracked(tracks[np.argsort(tracks.ids)], boxes)


def test_a_false_detection_is_not_followed_for_ever():
    detector = SimpleNamespace(detect=lambda _, t: Detections.of([(90, 90, 30, 30)][: t == 0]))
    pipeline = Pipeline(detector, Tracker(max_unseen=0.2, min_hits=1), detect_every=5)
    counts = [len(pipeline.process(view(300), index / 30)[1]) for index in range(20)]
    assert counts[:10] == [1] * 10 and not any(counts[10:])


@pytest.mark.slow
@pytest.mark.parametrize(("lag", "dropped"), [(1, ()), (12, ()), (12, (12, 24)), (50, ())])
def test_late_detections_are_carried_to_the_present(lag, dropped):
    history, camera = TrackerHistory(Tracker()), CameraMotion()
    for index in range(160):
        image, boxes = street(index)
        if index not in dropped:
            tracks = history.add_frame(ReducedImage(image), index / 30, camera.update(image))
        if index > max(2 * lag, 3):
            assert_both_tracked(tracks, boxes)
        if index and index % lag == 0:
            late = Detections.of(street(index - lag)[1], 0.9, "car")
            history.add_detections(late, (index - lag) / 30)
        assert len(history._steps) <= MAX_FRAMES


@settings(max_examples=30)
@given(st.lists(st.tuples(st.booleans(), st.floats(0, 2) | st.floats(-2e9, 2e9)), max_size=45))
def test_frames_and_detections_may_come_in_any_order(events):
    history, (image, boxes) = TrackerHistory(Tracker(min_hits=1)), street(0)
    for is_frame, stamp in events:
        if is_frame:
            tracks = history.add_frame(ReducedImage(image), stamp, np.eye(3))
        else:
            tracks, _ = history.add_detections(Detections.of(boxes), stamp)
        assert len(set(tracks.ids)) == len(tracks) and tracks.usable.all()


def locked(box):
    pipeline = Pipeline(detect_every=0)
    pipeline.follow(box)
    return pipeline


def test_a_target_is_followed_as_it_grows_under_a_shaking_camera():
    pipeline, shakes = locked((60, 100, 24, 16)), np.random.default_rng(1).integers(-9, 9, 40)
    for index, shake in enumerate([0, *shakes]):
        box = np.array([60 + 4 * index - shake, 100, *1.015**index * np.array([24, 16])])
        _, tracks = pipeline.process(paint(view(300 + shake), box), index / 30)
        assert tracks.ids.tolist() == [1] and ious(tracks.boxes, box[None]) > 0.7


@pytest.mark.parametrize("returns", [True, False])
def test_a_lock_outlasts_a_short_occlusion_and_says_when_it_is_lost(returns):
    pipeline, states = locked((40, 100, 24, 16)), []
    for index in range(50):
        box = np.array([40 + 4 * index, 100, 24, 16])
        image = paint(view(300), box) if index < 12 or returns and index > 24 else view(300)
        _, tracks = pipeline.process(image, index / 10)
        states.append(pipeline.follower.state)
    assert states[:25] == ["locked"] * 12 + ["hidden"] * 13
    if returns:
        assert states[-20:] == ["locked"] * 20 and ious(tracks.boxes, box[None]) > 0.7
    else:
        assert states[-1] == "lost" and not tracks


def test_a_lock_survives_a_change_of_the_frames_size():
    pipeline = locked(street(0)[1][1])
    for index in range(12):
        (image, boxes), zoom = street(index), 1 + (index > 5)
        _, tracks = pipeline.process(cv2.resize(image, None, fx=zoom, fy=zoom), index / 30)
        assert ious(tracks.boxes, zoom * boxes[1:]) > 0.7


@settings(max_examples=25)
@given(st.tuples(*[st.floats(-50, 450)] * 4), st.booleans())
def test_any_box_is_followed_or_refused(box, plain):
    pipeline = locked(box)
    try:
        for index in range(3):
            tracks = pipeline.process(view(300 + 9 * index) * (not plain), index / 30)[1]
            assert tracks.usable.all()
    except HstrError as error:
        assert "give x, y, width and height" in str(error)


def camera_info(size, focal, **changes):
    roi = SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0)
    return SimpleNamespace(**{**pinhole_info(size, focal), **changes}, roi=roi)


@settings(max_examples=40)
@given(st.floats(-0.55, 0.55), st.floats(-0.3, 0.3), st.floats(-0.25, 0.1))
def test_a_bearing_is_the_ray_through_the_lens(x, y, k1):
    info = camera_info((640, 360), 500, d=[k1, 0.02, 0, 0, 0])
    ray, matrix = np.array([x, y, 1]) / np.linalg.norm([x, y, 1]), np.reshape(info.k, (3, 3))
    pixel = cv2.projectPoints(ray[None], np.zeros(3), np.zeros(3), matrix, np.array(info.d))[0][0]
    found = bearings(3 * (pixel + 0.5), np.ones(1), info, (1920, 1080))
    assert found.directions[0] == pytest.approx(ray, abs=1e-4)
    assert Rotation.from_quat(found.orientations[0]).apply([0, 0, 1]) == pytest.approx(
        ray, abs=1e-4
    )


def test_a_bearings_covariance_is_the_spread_of_its_rays():
    info, point = camera_info((640, 360), 300, d=[-0.1, 0, 0, 0, 0]), np.array([[560.0, 60]])
    noisy = point + np.random.default_rng(0).normal(0, 2, (4000, 2))
    rays = bearings(noisy, np.ones(4000), info, (640, 360)).directions
    (ray,), _, (covariance,) = bearings(point, np.array([4.0]), info, (640, 360))
    across = np.eye(3) - np.outer(ray, ray)
    for block, errors in (covariance[:3, :3], rays), (covariance[3:, 3:], np.cross(ray, rays)):
        assert across @ block @ across == pytest.approx(np.cov(errors.T), abs=3e-6)
    assert ray @ covariance[:3, :3] @ ray > 1e5  # the range is unknown
    assert bearings(point, np.ones(1), camera_info((640, 360), 300, k=[0] * 9), (640, 360)) is None


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frames")
    for index in range(24):
        cv2.imwrite(str(folder / f"{index}.bmp"), street(2 * index)[0])
    return folder


def track(out, *arguments):
    assert main(["track", *map(str, arguments), "--out", str(out)]) == 0
    return out


@pytest.mark.slow
def test_track_writes_the_same_mot_rows_on_every_run(frames, tmp_path):
    first, second = (track(tmp_path / f"{n}.csv", frames, "--detect-every", 2) for n in (1, 2))
    assert first.read_text() == second.read_text()
    assert ious(Labels(first).frame(24).boxes, street(46)[1][1:]).max() > 0.6


@pytest.mark.slow
def test_track_follows_a_parked_car_and_draws_it(frames, tmp_path):
    labels = Labels(track(tmp_path / "a.csv", frames, "--follow", "330,60,26,16", "--rate", 15))
    assert labels.frame(1).boxes.tolist() == [[330, 60, 26, 16]]
    assert labels.frame(24).ids.tolist() == [1]
    assert ious(labels.frame(24).boxes, street(46)[1][:1]) > 0.8
    drawn = list(read_frames(track(tmp_path / "a.mp4", frames, "--follow", "330,60,26,16")))
    change = cv2.absdiff(drawn[0], street(0)[0]).max(2)
    assert len(drawn) == 24 and change[57:60, 330:356].mean() > 2 * change.mean()


@pytest.mark.slow
def test_track_fuses_two_cameras_and_answers_in_the_low_ones_pixels(frames, tmp_path, capsys):
    (tmp_path / "low").mkdir()
    for index in range(8):
        low = cv2.resize(street(2 * index)[0], (100, 60), interpolation=cv2.INTER_AREA)
        cv2.imwrite(str(tmp_path / f"low/{index}.png"), low)
    flags = "--follow", "5,37.5,6.5,4", "--offset", 0, "--rate", 30, "--rate", 30, "--effort", 0
    labels = Labels(track(tmp_path / "a.csv", tmp_path / "low", frames, *flags))
    assert "Fused with" in capsys.readouterr().out
    assert ious(labels.frame(8).boxes, street(14)[1][1:] / 4) > 0.6


def test_track_refuses_bad_input_and_leaves_nothing(frames, tmp_path, capsys):
    for out, flags, cause in (
        ("a.json", [frames], "end --out in"),
        ("a.csv", [frames, "--follow", "900,0,9,9"], "too little of the 400x240 picture"),
        ("a.csv", [tmp_path / "absent.mp4"], "does not exist"),
        ("a.csv", [frames, "--keep", "car"], "no class 'car': try moving"),
    ):
        assert main(["track", *map(str, flags), "--out", str(tmp_path / out)]) == 1
        assert cause in capsys.readouterr().err and not list(tmp_path.iterdir())
