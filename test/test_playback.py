from hypothesis import given, settings
from hypothesis import strategies as st

from hstr_ros.recordings.playback import Picture, fuse_pictures


class Witness:
    """Answers each low frame with the stamps of the references that it has been given."""

    def __init__(self):
        self.references = []

    def add_reference(self, image, stamp, camera):
        self.references.append(stamp)

    def fuse(self, low, stamp, upcoming):
        return list(self.references)


@settings(derandomize=True, deadline=None)
@given(
    events=st.lists(st.tuples(st.sampled_from([None, "reference"]), st.floats(0, 5))),
    max_delay=st.sampled_from([0, 0.5, 100]),
)
def test_each_low_frame_comes_out_once_and_in_order(events, max_delay):
    pictures = [Picture(*event, None, index) for index, event in enumerate(events)]
    results = list(fuse_pictures(pictures, Witness(), max_delay))
    assert [low for low, _ in results] == [each for each in pictures if each.camera is None]
    if max_delay == 0:
        for low, seen in results:
            assert seen == [each.stamp for each in pictures[: low.origin] if each.camera]


def test_a_frame_waits_for_the_next_reference_and_no_longer():
    def pictures():
        for stamp in range(10):
            if stamp % 4 == 0:
                yield Picture("reference", stamp, None)
            yield Picture(None, stamp, None)

    newest = [seen[-1] for _, seen in fuse_pictures(pictures(), Witness(), 100)]
    assert newest == [0, 4, 4, 4, 4, 8, 8, 8, 8, 8]
