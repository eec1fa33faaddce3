import codecs

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hstr_ros.core.colour import ColourMatch
from hstr_ros.core.homography import separation
from hstr_ros.errors import HstrError
from hstr_ros.fusion.rig import Rig, RigCamera
from hstr_ros.fusion.rig_file import load_rig, match_cameras, save_rig

HOMOGRAPHY = np.array([[0.12, 0.004, 41.3], [-0.004, 0.12, 22.8], [1e-6, -2e-6, 1]])


def make_rig(*names, gain=1.2, gamma=0.8):
    pixels = np.random.default_rng(0).integers(0, 256, (2000, 3)).astype(np.uint8)
    seen = (255 * gain * (pixels / 255) ** gamma * (0.9, 1, 1.1)).clip(0, 255).astype(np.uint8)
    colour = ColourMatch.fit(pixels, seen)
    cameras = {
        name: RigCamera((672, 380), HOMOGRAPHY, colour, 0.25 * (number + 1))
        for number, name in enumerate(names or ["reference"])
    }
    return Rig((168, 95), 2.5, cameras)


@pytest.fixture
def path(tmp_path):
    save_rig(make_rig(), tmp_path / "rig.yaml")
    return tmp_path / "rig.yaml"


@settings(max_examples=25, deadline=None, derandomize=True)
@given(gain=st.floats(0.5, 2), gamma=st.floats(0.5, 2))
def test_a_rig_survives_its_small_file(tmp_path_factory, gain, gamma):
    rig, folder = make_rig(gain=gain, gamma=gamma), tmp_path_factory.mktemp("rig")
    save_rig(rig, folder / "rig.yaml")
    loaded = load_rig(folder)
    ours, theirs = loaded.cameras["reference"], rig.cameras["reference"]
    assert (loaded.low_size, loaded.blur) == ((168, 95), 2.5)
    assert (ours.size, ours.clock_offset) == ((672, 380), 0.25)
    assert separation(ours.homography, theirs.homography, ours.size) < 1e-3
    assert np.abs(ours.colour.table.astype(int) - theirs.colour.table).max() <= 3
    assert len((folder / "rig.yaml").read_bytes()) < 1500


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: ("\n\n" + text.replace("\n", "  \n\n")).encode(),
        lambda text: ("---\n" + text.rstrip()).encode(),
        lambda text: text.replace("1.0e-06", "1e-6").replace("2.5", "'2.5'").encode(),
    ],
)
def test_editors_do_not_change_the_rig(path, save):
    clean = path.read_text()
    path.write_bytes(save(clean))
    save_rig(load_rig(path), path.with_name("edited.yaml"))
    path.write_text(clean)
    save_rig(load_rig(path), path)
    assert path.with_name("edited.yaml").read_text() == path.read_text()


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("clock_offset:", "clock_ofset:", "no key 'clock_ofset': use clock_offset$"),
        ("colour:", "color:", "use colour$"),
        ("blur: 2.5", "blur: 2,5", "blur has '2,5': use a number, 0 to 8"),
        ("blur: 2.5", "blur: .nan", "blur has nan"),
        ("blur: 2.5", "blur: yes", "blur has True"),
        ("format: 1", "format: 2\nnews: 1", "update it"),
        ("low_size: [168, 95]", "", "lacks low_size"),
        ("[672, 380]", "672x380", r"size is '672x380'.*\[640, 480\]"),
        ("[0.12, 0.004, 41.3]", "[0, 0, 0]", "cannot be inverted"),
        ("[0.12, 0.004, 41.3]", "[0.12, 0.004]", "three rows of three"),
        ("    size:", "\tsize:", "line 12.*indent with spaces"),
        ("blur: 2.5", "blur: !!python/name:os.getcwd", "not YAML"),
        ("blur: 2.5", "#" * 70_000, "over 64 kB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_gets_one_line_with_the_remedy(path, old, new, message):
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(HstrError, match=message) as caught:
        load_rig(path)
    assert str(path) in str(caught.value) and "\n" not in str(caught.value)


@pytest.mark.parametrize("content", [b"", b"\xff\x00\x81", b"[" * 5000, b"- 1"], ids=len)
def test_other_files_are_refused(path, content):
    path.write_bytes(content)
    with pytest.raises(HstrError):
        load_rig(path)


@pytest.mark.parametrize(
    "keys, names, offsets",
    [
        (["cam1"], ["reference"], {"reference": 0.25}),
        (["uav/wide", "uav/zoom"], ["zoom", "wide"], {"wide": 0.25, "zoom": 0.5}),
        (["wide", "zoom"], ["/a/zoom/image_raw/compressed"], {"/a/zoom/image_raw/compressed": 0.5}),
        (["left/cam", "right/cam"], ["a/right/cam", "new"], {"a/right/cam": 0.5}),
    ],
)
def test_cameras_are_matched_by_name(keys, names, offsets):
    cameras = match_cameras(make_rig(*keys), names).cameras
    assert {name: camera.clock_offset for name, camera in cameras.items()} == offsets


def test_an_ambiguous_name_is_not_guessed():
    with pytest.raises(HstrError, match="left/cam, right/cam, not cam: rename"):
        match_cameras(make_rig("left/cam", "right/cam"), ["cam"])
