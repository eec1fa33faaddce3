import pytest

from hstr_ros.errors import HstrError
from hstr_ros.recordings.cameras import Stream, choose_cameras, info_topic


def fast(topic):
    return Stream(topic, 120, (160, 90), "bgr8")


def sharp(topic, frames=30, encoding="bgr8"):
    return Stream(topic, frames, (640, 360), encoding)


@pytest.mark.parametrize(
    "streams",
    [
        [fast("/wide"), sharp("/zoom/compressed")],
        [fast("/wide"), sharp("/zoom", frames=118)],
        [fast("/wide"), Stream("/zoom", 30, (160, 90), "bgr8")],
        [fast("/wide"), sharp("/zoom"), sharp("/truth/image_raw", 120), sharp("/hstr/image", 120)],
        [fast("/wide"), sharp("/zoom"), sharp("/zoom/compressed")],
        [fast("/wide"), sharp("/zoom/compressed"), sharp("/zoom", frames=0)],
        [fast("/a/image_raw"), sharp("/b/image_raw"), sharp("/b/image_rect")],
        [fast("/wide"), sharp("/zoom"), sharp("/depth/image", encoding="16UC1")],
        [fast("/wide"), sharp("/zoom"), sharp("/pilot", frames=120)],
        [fast("/wide"), sharp("/zoom"), Stream("/thermal", 36, (80, 60), "mono16")],
        [fast("/wide"), sharp("/zoom"), Stream("/mask", 30, None, "")],
        [sharp("/uav/low/image_raw"), fast("/uav/reference/image_raw"), fast("/third")],
    ],
)
def test_the_first_two_are_found(streams):
    expected = streams[0].topic, [streams[1].topic]
    assert choose_cameras(streams) == choose_cameras(streams[::-1]) == expected


@pytest.mark.parametrize(
    "streams",
    [
        [fast("/a")],
        [fast("/a"), fast("/b")],
        [fast("/a"), sharp("/b"), sharp("/c")],
        [sharp("/a", frames=120), Stream("/b", 30, (160, 90), "bgr8")],
        [fast("/1/low/image_raw"), fast("/2/low/image_raw"), sharp("/1/reference/image_raw")],
    ],
)
def test_doubt_lists_the_topics_and_the_flags(streams):
    with pytest.raises(HstrError, match="--low TOPIC and --reference TOPIC") as caught:
        choose_cameras(streams)
    assert all(stream.topic in str(caught.value) for stream in streams)


def test_flags_choose():
    streams = [fast("/a"), sharp("/b/compressed"), sharp("/c")]
    assert choose_cameras(streams, references=["b"]) == ("/a", ["/b/compressed"])
    assert choose_cameras(streams, "/a", ["/c", "/b", "/c"]) == ("/a", ["/c", "/b/compressed"])
    assert choose_cameras(streams[:1], "/a") == ("/a", [])
    with pytest.raises(HstrError, match="no image topic /d"):
        choose_cameras(streams, "/d")
    with pytest.raises(HstrError, match="both cameras"):
        choose_cameras(streams, "/a", ["/a"])


def test_the_info_is_the_images_sibling():
    assert info_topic("/a/b/image_raw") == info_topic("a/b/image/compressed") == "/a/b/camera_info"


def test_numbered_references_are_found_beside_the_first():
    names = ["/reference/image_raw", "/reference_2/image_raw", "/reference_3/image_raw"]
    streams = [fast("/low/image_raw"), *map(sharp, names[::-1]), sharp("/pilot/image_raw")]
    assert choose_cameras(streams) == ("/low/image_raw", names)
    assert choose_cameras(streams, references=names[:1])[1] == names[:1]
