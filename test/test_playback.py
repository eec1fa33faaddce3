from hstr_ros.recordings.playback import Picture, fuse_pictures


class Witness:
    """Answers each low frame with the stamps of the references that it has been given."""

    def __init__(self):
        self.references = []

    scale, roi, max_output = 2, None, None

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
