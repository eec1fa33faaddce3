"""Wide and narrow pictures: as data sets, and as photographs for `hstr fuse`."""

import json

import cv2
import numpy as np
import pytest
from dataset_layouts import flight, write_camerafusion, write_realmcvsr, write_video
from hypothesis import given, settings
from hypothesis import strategies as st

from hstr_ros import HstrError
from hstr_ros.cli import main
from hstr_ros.core.images import bicubic
from hstr_ros.core.tiles import cut
from hstr_ros.evaluation.metrics import psnr
from hstr_ros.fusion import stills
from hstr_ros.recordings.datasets import find_dataset

pytestmark = pytest.mark.slow

SIZE = 448, 256


def test_realmcvsr_gives_three_cameras_and_leaves_the_reduced_copies(tmp_path):
    write_realmcvsr(tmp_path, flight(2))
    found = find_dataset(tmp_path)
    assert found.kinds == {"RealMCVSR"} and not found.stills
    assert [clip.folder for clip in found.clips] == [tmp_path / "train/HR/UW/0002"]
    (clip,) = found.test
    assert [each.folder for each in clip.narrow] == [tmp_path / f"test/HR/{c}/0002" for c in "WT"]
    assert len(find_dataset(tmp_path / "valid").test) == 1
    (tmp_path / "test/HR/T/0002/0002.png").unlink()
    with pytest.raises(HstrError, match="T/0002 has no image '0002'"):
        find_dataset(tmp_path)


@pytest.mark.parametrize("reference", ["Ref/x1", "ref"])
def test_camerafusion_gives_a_pair_for_each_name(tmp_path, reference):
    write_camerafusion(tmp_path, flight(2), reference)
    found = find_dataset(tmp_path)
    assert found.kinds == {"CameraFusion"} and len(found.clips) == 2 and not found.stills
    names = [(*clip.names, *clip.narrow[0].names) for clip in found.test]
    assert names == [("IMG_1.png", "IMG_1.jpg"), ("IMG_2.png", "IMG_2.jpg")]


@pytest.mark.parametrize(
    ("write", "flags"), [(write_camerafusion, []), (write_realmcvsr, ["--protocol", "dual-full"])]
)
def test_the_overlap_is_scored_apart_and_gains_most(tmp_path, write, flags):
    write(tmp_path / "data", flight(1, SIZE))
    assert main(["evaluate", str(tmp_path / "data"), "--out", str(tmp_path / "out"), *flags]) == 0
    report = json.loads((tmp_path / "out/report.json").read_text())
    whole, overlap = (report[n]["fused"] - report[n]["bicubic"] for n in ("psnr", "psnr_overlap"))
    assert report["frames"] == 1 and overlap > whole + 1 > 1


def test_a_video_has_no_narrow_camera(tmp_path, capsys):
    write_video(tmp_path / "a.mp4", flight(3))
    flags = "--protocol", "dual", "--out", str(tmp_path / "out")
    assert main(["evaluate", str(tmp_path / "a.mp4"), *flags]) == 1
    assert "no narrow camera" in capsys.readouterr().err


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(1, 150), st.integers(1, 150), st.integers(9, 60), st.integers(0, 4))
def test_tiles_keep_each_pixel_once_and_away_from_their_edges(width, height, most, margin):
    image = np.arange(height * width).reshape(height, width)
    pasted, tiles = np.full_like(image, -1), cut((width, height), most, margin)
    for box, kept in tiles:
        assert box.of(image).shape == (min(height, most), min(width, most))
        for axis, length in enumerate((width, height)):
            end, kept_end = box[axis] + box[axis + 2], kept[axis] + kept[axis + 2]
            assert kept[axis] == 0 or kept[axis] - box[axis] >= margin
            assert kept_end == length or end - kept_end >= margin
    for tile in tiles:
        tile.paste(tile.box.of(image), pasted, 1)
    assert (pasted == image).all()
    assert sum(kept.width * kept.height for _, kept in tiles) == image.size


@pytest.fixture
def photographs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth = flight(1, SIZE)[0]
    cv2.imwrite("wide.png", bicubic(truth, (112, 64)))
    cv2.imwrite("left.png", truth[32:224, :224])
    cv2.imwrite("right.png", truth[32:224, 224:])
    cv2.imwrite("other.png", np.full((99, 99, 3), 90, np.uint8))
    return truth


@pytest.mark.parametrize("tile", [640, 80])
def test_each_narrow_photograph_sharpens_its_part(photographs, monkeypatch, capsys, tile):
    monkeypatch.setattr(stills, "_TILE", tile)
    monkeypatch.setattr(stills, "_MARGIN", 12)
    line = "fuse wide.png left.png other.png right.png --scale auto --out a.png"
    assert main(line.split()) == 0
    assert "other.png was not found" in capsys.readouterr().err
    fused, plain = cv2.imread("a.png"), bicubic(cv2.imread("wide.png"), SIZE)
    for part in np.s_[40:216, 8:216], np.s_[40:216, 232:440]:
        assert psnr(fused[part], photographs[part]) > psnr(plain[part], photographs[part]) + 6


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("wide.png --out a.png", "name the narrow ones"),
        ("wide.png left.png --out a.mp4", "end --out in .png"),
        ("wide.png absent.png --out a.png", "absent.png"),
        ("wide.png left.png --out left.png", "already exists"),
        ("wide.png left.png --max-output 99x99 --out a.png", "is for bags"),
        ("flight.mcap left.png --out a.png", "cannot write .png"),
        ("wide.png left.png --out a.png", "lower --scale"),
    ],
)
def test_bad_photographs_get_one_line(photographs, tmp_path, monkeypatch, capsys, line, cause):
    monkeypatch.setattr(stills, "MAX_OUTPUT", 1000)
    assert main(["fuse", *line.split()]) == 1
    assert cause in capsys.readouterr().err and len(list(tmp_path.iterdir())) == 4
