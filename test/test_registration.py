"""Finding a homography from one pair, and following it over many."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hstr_ros.core.homography import centre, placement, plausible, project, scale_of
from hstr_ros.core.images import bicubic, resize_matrix, size_of
from hstr_ros.errors import HstrError
from hstr_ros.recordings.rig import SimulatedRig
from hstr_ros.registration import Registrar, register, registrar
from hstr_ros.registration.lens import low_to_reference

WORLD, LOW = (1008, 570), (168, 95)
VIEW = placement(WORLD, 0.25, 0, centre(LOW))  # the low camera sees the middle of the world
Y, X = np.mgrid[: WORLD[1], : WORLD[0]].astype(np.float32)
PAIRS = sorted((Path(__file__).parents[2] / "shared/data/eval/homography").glob("*"))
DUALS = sorted((Path(__file__).parents[2] / "shared/data/eval/dual").glob("*/"))
seeded = settings(max_examples=12, derandomize=True, deadline=None, database=None)


def ground(seed, contrast=16, grains=(2, 6, 18, 54)):
    rng = np.random.default_rng(seed)
    layers = [rng.normal(size=(WORLD[1] // n, WORLD[0] // n)).astype("f4") for n in grains]
    return 128 + contrast * sum(cv2.resize(n, WORLD, interpolation=cv2.INTER_CUBIC) for n in layers)


GROUND = ground(0)
SKY = 150 + 0.1 * Y + 0.02 * X
HORIZON = np.where(Y > 300, 70, SKY)


def pose(zoom=1.1, degrees=1.0, shift=(1, -1), size=(448, 252)):
    """A reference camera's size, and its true homography."""
    return size, placement(size, LOW[0] / size[0] / zoom, np.radians(degrees), centre(LOW) + shift)


def shoot(world, camera, seed=0):
    """A pair from cameras that differ in colour, gamma, blur and noise."""
    rng, (size, truth) = np.random.default_rng(seed), camera
    world = np.clip(world, 0, 255).astype(np.float32)
    sharp = cv2.warpPerspective(
        world, np.linalg.inv(truth) @ VIEW, size, borderMode=cv2.BORDER_REPLICATE
    )
    coarse = cv2.warpPerspective(cv2.GaussianBlur(world, (0, 0), 2), VIEW, LOW)
    lights = 255 * (sharp[..., None] / 255) ** 1.2 * (0.85, 1, 1.1), np.dstack([coarse] * 3)
    return [np.clip(x + rng.normal(0.5, 1.5, x.shape), 0, 255).astype(np.uint8) for x in lights]


def error(found, camera, low=LOW):
    """Mean distance from the truth over the overlap, in low pixels."""
    size, truth = camera
    points = np.dstack(np.meshgrid(*(np.linspace(0, n - 1, 20) for n in size))).reshape(-1, 2)
    expected = project(truth, points)
    inside = ((expected >= 0) & (expected < low)).all(axis=1)
    return np.linalg.norm(project(found.homography, points) - expected, axis=1)[inside].mean()


def locked(camera):
    follower = Registrar()
    assert error(follower.update(*shoot(GROUND, camera)), camera) < 0.3
    return follower


@pytest.fixture
def searches(monkeypatch):
    calls, search = [], registrar.search
    monkeypatch.setattr(registrar, "search", lambda *args: calls.append(1) or search(*args))
    return calls


@seeded
@given(st.floats(0.85, 4), st.floats(-180, 180), st.floats(-25, 25), st.floats(-12, 12))
def test_finds_any_zoom_and_turn(zoom, degrees, x, y):
    camera = pose(zoom, degrees, (x, y))
    assert error(register(*shoot(GROUND, camera)), camera) < 0.3


@pytest.mark.parametrize("size", [(300, 400), (400, 400), (640, 200)])
def test_finds_a_reference_of_another_aspect(size):
    camera = pose(2.5, 40, size=size)
    assert error(register(*shoot(GROUND, camera)), camera) < 0.3


def test_finds_another_viewpoint():
    size, flat = pose(1.3, 25)
    camera = size, flat @ [[0.7, 0.15, 50], [0, 1.1, 0], [6e-4, 0, 0.9]]
    assert error(register(*shoot(GROUND, camera)), camera) < 0.3


@pytest.mark.parametrize(
    "sizes", [((7680, 4320), LOW), ((1280, 720), (640, 480)), ((448, 252), (48, 27))]
)
def test_large_and_small_images(sizes):
    world = np.dstack([np.clip(GROUND, 0, 255).astype(np.uint8)] * 3)
    found = register(cv2.resize(world, sizes[0]), bicubic(world, sizes[1]))
    assert error(found, (sizes[0], resize_matrix(*sizes)), sizes[1]) < 0.3


def test_same_pair_gives_same_answer():
    pair = shoot(GROUND, pose(3, 100))
    assert np.array_equal(register(*pair).homography, register(*pair).homography)


@pytest.mark.parametrize("zoom", [1, 2, 4])
def test_refuses_another_scene(zoom):
    reference, low = shoot(ground(zoom), pose(zoom))[0], shoot(GROUND, pose())[1]
    assert register(reference, low) is None
    assert Registrar().update(reference, low) is None


@pytest.mark.parametrize("zoom", [1, 2.5])
@pytest.mark.parametrize(
    "world",
    [
        SKY,
        HORIZON,
        128 + 60 * np.sin(X / 9),
        60 + 120 * ((X // 40 + Y // 40) % 2),
        np.tile(GROUND[:114, :112], (5, 9)),
    ],
    ids=["sky", "horizon", "stripes", "chequers", "tiles"],
)
def test_refuses_what_has_many_answers(world, zoom):
    assert register(*shoot(world, pose(zoom, 0, (0, 0)))) is None


@pytest.mark.parametrize("folder", PAIRS, ids=lambda folder: folder.name)
def test_real_pairs_within_a_pixel(folder):
    a, b = (cv2.imread(str(folder / name)) for name in ("a.jpg", "b.jpg"))
    size = b.shape[1] // 4, b.shape[0] // 4
    truth = resize_matrix(size_of(b), size) @ np.loadtxt(folder / "H.txt")
    assert error(register(a, bicubic(b, size)), (size_of(a), truth), size) < 1


sides = st.sampled_from([1, 2, 5, 16, 33, 200])
shapes = st.tuples(sides, sides) | st.sampled_from([(1, 70_000), (40_000, 17)])


@settings(seeded, max_examples=60)
@given(shapes, shapes)
def test_noise_of_any_size_is_refused(first, second):
    rng = np.random.default_rng(0)
    pair = [rng.integers(0, 256, (*shape, 3), np.uint8) for shape in (first, second)]
    assert register(*pair) is None
    found = Registrar().update(*pair, guess=np.eye(3))
    assert found is None or found.stale


def test_bad_input_is_named():
    reference, low = shoot(GROUND, pose())
    with pytest.raises(HstrError, match="low frame"):
        register(reference, low[..., 0])
    with pytest.raises(HstrError, match="3x3"):
        Registrar().update(reference, low, guess=np.eye(2))


@seeded
@given(st.floats(0.01, 10), st.floats(-4, 4), st.floats(-3, 3).filter(lambda x: abs(x) > 0.1))
def test_a_placement_keeps_its_scale_and_centre(scale, angle, factor):
    matrix = factor * placement(WORLD, scale, angle, np.array([7, 9]))
    assert scale_of(matrix, WORLD) == pytest.approx(scale)
    assert project(matrix, centre(WORLD)) == pytest.approx([7, 9])
    assert plausible(matrix, WORLD)
    assert not plausible(matrix @ np.diag([-1, 1, 1]), WORLD)


def test_follows_a_turning_gimbal_without_searching(searches):
    follower = locked(pose(2, 0, (0, 0)))
    searches.clear()
    for n in range(1, 15):
        camera = pose(2 + 0.02 * n, 1.5 * n, (2 * n, -n))
        found = follower.update(*shoot(GROUND, camera, n))
        assert not found.stale and error(found, camera) < 0.5
    assert not searches


def test_zoom_is_steady_under_parallax_and_moving_objects():
    camera, rng = pose(2), np.random.default_rng(0)
    follower, scales = locked(camera), []
    for n in range(12):
        flow = cv2.resize(rng.normal(0, 1.2, (8, 12, 2)).astype("f4"), WORLD) + rng.normal(0, 4, 2)
        later = cv2.remap(GROUND, (np.dstack([X, Y]) + flow).astype("f4"), None, cv2.INTER_LINEAR)
        later[250:300, 350 + 20 * n : 420 + 20 * n] = 255
        found = follower.update(shoot(GROUND, camera, n)[0], shoot(later, camera, n)[1])
        scales.append(scale_of(found.homography, camera[0]) / scale_of(camera[1], camera[0]))
    assert np.abs(np.array(scales) - 1).max() < 0.005


@pytest.mark.parametrize("zoom", [1.1, 3])
@pytest.mark.parametrize("scene", ["blank", "sky", "waves"])
def test_holds_through_sky_and_water(scene, zoom):
    camera = pose(zoom)
    follower = locked(camera)
    for n in range(6):
        worlds = {
            "blank": (0 * X, 0 * X),
            "sky": (SKY, SKY),
            "waves": (ground(n + 1, 8, (2, 4)), ground(n + 9, 8, (2, 4))),
        }[scene]
        found = follower.update(shoot(worlds[0], camera, n)[0], shoot(worlds[1], camera, n)[1])
        assert found.stale and found.quality == 0 and error(found, camera) < 0.3
    assert not follower.update(*shoot(GROUND, camera)).stale


def test_does_not_wander_along_a_horizon():
    camera = pose(1.5)
    follower = locked(camera)
    errors = [error(follower.update(*shoot(HORIZON, camera, n)), camera) for n in range(30)]
    assert max(errors) < 0.3


@pytest.mark.parametrize("knocked", [pose(2, 5, (5, 3)), pose(2, 70, (-30, 15)), pose(3.5)])
def test_recovers_from_a_knock_at_once(knocked):
    assert error(locked(pose(2)).update(*shoot(GROUND, knocked)), knocked) < 0.5


def test_backs_off_on_another_scene_and_recovers(searches):
    follower, moved = locked(pose(2)), pose(3, 120)
    reference, low = shoot(ground(1), pose(2))[0], shoot(GROUND, pose(2))[1]
    searches.clear()
    assert all(follower.update(reference, low) is None for _ in range(20))
    assert len(searches) <= 6
    found = [follower.update(*shoot(GROUND, moved, n)) for n in range(4)]
    assert error(found[-1], moved) < 0.3


@pytest.mark.parametrize("zoom", [1, 1.1, 2])
def test_fog_registers_from_the_first_pair(zoom):
    camera = pose(zoom)
    assert error(Registrar().update(*shoot(ground(0, 0.4), camera)), camera) < 1


def test_a_repeating_scene_is_taken_as_aligned():
    camera = pose(1.02, 0.5)
    found = Registrar().update(*shoot(np.tile(GROUND[:114, :112], (5, 9)), camera))
    assert error(found, camera) < 0.3


def test_the_estimate_survives_new_sizes_until_reset():
    size, truth = pose(2, 30)
    follower = locked((size, truth))
    sharp, coarse = (896, 504), (336, 190)
    blanks = [np.zeros((height, width, 3), np.uint8) for width, height in (sharp, coarse)]
    resized = resize_matrix(LOW, coarse) @ truth @ resize_matrix(sharp, size)
    assert error(follower.update(*blanks), (sharp, resized), coarse) < 0.5
    follower.reset()
    assert follower.update(*blanks) is None


def test_a_good_guess_saves_the_search_and_a_bad_one_does_no_harm(searches):
    camera = pose(3, 140)
    pair = shoot(GROUND, camera)
    assert error(Registrar().update(*pair, guess=pose(3.05, 142, (2, 0))[1]), camera) < 0.3
    assert not searches
    for guess in (pose(2)[1], pose(shift=(1e12, 0))[1], np.zeros((3, 3)), np.full((3, 3), np.nan)):
        assert error(Registrar().update(*pair, guess=guess), camera) < 0.3


@pytest.mark.parametrize("folder", DUALS, ids=lambda folder: folder.name)
def test_real_wide_and_narrow_cameras_are_found(folder):
    wide, narrow = (cv2.imread(str(folder / name)) for name in ("wide.jpg", "narrow.jpg"))
    found = register(narrow, bicubic(wide, (wide.shape[1] // 4, wide.shape[0] // 4)))
    assert found.quality > 0.8 and 0.45 < 4 * scale_of(found.homography, size_of(narrow)) < 0.7


@seeded
@given(st.floats(2, 4), st.sampled_from([-1, 1]), st.sampled_from([-1, 1]))
def test_finds_a_small_tile_in_a_corner(zoom, across, down):
    camera = pose(zoom, 1, centre(LOW) * (across, down) * (1 - 1 / zoom))
    assert error(register(*shoot(GROUND, camera)), camera) < 0.3


@pytest.mark.parametrize("options", [{}, {"reference_distortion": 0.2}, {"layout": "tiles"}])
def test_lenses_make_the_fit_exact_under_strong_distortion(options):
    rig, size = SimulatedRig(distortion=-0.4, size=(672, 380), **options), (672, 380)
    shot = next(rig.shots([np.dstack([GROUND.clip(0, 255).astype(np.uint8)] * 3)], 30))
    lenses = rig.lenses(size)["reference"], rig.lenses(size)["low"]
    follower, sharp = Registrar(), size_of(shot.reference)
    points = np.dstack([X, Y])[: LOW[1] : 5, : LOW[0] : 5]
    truth = low_to_reference(points, rig.homography(size), sharp, LOW, lenses)
    inside = ((truth > 0) & (truth < sharp)).all(-1)
    for _ in range(2):
        found = follower.update(shot.reference, shot.low, lenses=lenses)
        places = low_to_reference(points, found.homography, sharp, LOW, lenses)
        assert found.quality > 0.9 and np.abs(places - truth)[inside].max() < 1


def stamped(pair):
    """The same text and frame, burnt into both pictures."""
    marks = np.zeros((380, 672), np.uint8)
    for y in 35, 365:
        cv2.putText(marks, "12:00:03  ALT 120 m  SPD 12.4  REC", (20, y), 0, 1, (255,), 3)
    cv2.rectangle(marks, (200, 110), (470, 270), (255,), 3)
    return [cv2.add(image, bicubic(np.dstack([marks] * 3), size_of(image))) for image in pair]


@pytest.mark.parametrize("camera", [pose(1, 0, (0, 0)), pose(1.1), pose(1.6, 3, (9, -5))])
def test_an_overlay_in_both_cameras_captures_nothing(camera):
    faint, follower = ground(0, 5), Registrar()
    assert error(register(*stamped(shoot(faint, camera))), camera) < 0.5
    follower.update(*stamped(shoot(SKY, camera)))
    for n, world in enumerate([faint, faint, SKY, SKY, faint]):
        assert error(follower.update(*stamped(shoot(world, camera, n))), camera) < 0.5


@pytest.mark.parametrize("camera", [pose(1.1, 0, (7, 4)), pose(2, 3, (9, -5))])
@pytest.mark.parametrize(
    "world",
    [128 + 40 * np.sin(X / 5) + 40 * np.sin(Y / 4), np.tile(GROUND[:57, :56], (10, 18))],
    ids=["panels", "tiles"],
)
def test_a_repeating_scene_never_locks_a_period_off(world, camera):
    fresh, follower = Registrar(), locked(camera)
    for n in range(3):
        pair = shoot(np.roll(world, 11 * n, 1), camera, n)
        found = fresh.update(*pair)
        assert found is None or error(found, camera) < 0.3
        assert error(follower.update(*pair), camera) < 0.3


def test_follows_through_darkness_glare_and_exposure_steps():
    camera = pose(1.5)
    follower = locked(camera)
    glare = GROUND + 400 * np.exp(-((X - 600) ** 2 + (Y - 200) ** 2) / 120**2)
    dark = GROUND / 16
    for sharp, coarse in (dark, dark), (2 * GROUND, GROUND / 2), (glare, GROUND), (0 * X, GROUND):
        found = follower.update(shoot(sharp, camera)[0], shoot(coarse, camera, 1)[1])
        assert error(found, camera) < 0.5 if sharp.any() else found is None
    assert error(follower.update(*shoot(GROUND, camera)), camera) < 0.3
