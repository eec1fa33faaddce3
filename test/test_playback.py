import itertools

import numpy as np
import pytest

from hstr_ros import Fuser
from hstr_ros.cli import main
from hstr_ros.fusion.pipeline import Picture, fuse_pictures
from hstr_ros.fusion.rig_file import save_rig
from hstr_ros.recordings.bag.reader import open_bag
from hstr_ros.recordings.flight import Flight
from hstr_ros.recordings.recording import Recording
from hstr_ros.recordings.rig import SimulatedRig, rig_pictures


class Witness:
    """Answers each low frame with the stamps of the references that it has been given."""

    def __init__(self):
        self.references = []

    def clock_offset(self, camera):
        return 0

    def add_reference(self, image, stamp, camera, copy):
        self.references.append(stamp)

    def fuse(self, low, stamp, upcoming):
        return list(self.references)


def test_a_frame_waits_for_the_next_reference_and_no_longer():
    def pictures():
        for stamp in range(10):
            if stamp % 4 == 0:
                yield Picture("reference", stamp, None)
            yield Picture(None, stamp, None)

    newest = [seen[-1] for _, seen in fuse_pictures(pictures(), Witness(), 100)]
    assert newest == [0, 4, 4, 4, 4, 8, 8, 8, 8, 8]


@pytest.mark.parametrize("max_delay", [0, 1])
def test_each_pass_of_a_loop_gives_the_same_pictures(max_delay):
    shots = SimulatedRig().shots(itertools.islice(Flight((256, 160)), 19), 30)
    results = fuse_pictures(list(rig_pictures(shots)) * 3, Fuser(), max_delay)
    passes = np.array([frame.image for _, frame in results], float).reshape(3, -1)
    assert np.abs(passes - passes[0]).mean() < 0.1


def test_a_bag_brings_its_lenses_and_is_fused_in_a_window_from_a_rig_file(tmp_path):
    pytest.importorskip("rosbags")
    source, out, rig = (str(tmp_path / name) for name in ("flight", "fused", "rig.yaml"))
    lenses = "--distortion=-0.2", "--reference-distortion=0.1"
    assert main(["simulate", "--size", "320x192", "--frames", "6", "--out", source, *lenses]) == 0
    fuser = Fuser()
    with open_bag(tmp_path / "flight") as bag:
        pictures = list(Recording(bag).pictures())
    assert {(bool(p.camera), p.lens.coefficients[0]) for p in pictures} == {(0, -0.2), (1, 0.1)}
    assert all(frame.fused for _, frame in fuse_pictures(pictures, fuser, 0))
    save_rig(fuser.rig, rig)

    flags = "--roi", "10,4,60,40", "--max-output", "200x200", "--rig", rig, "--scale", "auto"
    assert main(["fuse", source, "--out", out, *flags]) == 0
    with open_bag(tmp_path / "fused") as bag:
        *_, info = map(bag.message, bag.records(["/hstr/camera_info"]))
    assert (info.width, info.height) == (180, 120)
    assert info.k[2] == pytest.approx(3 * (40 - 10) - 0.5)
