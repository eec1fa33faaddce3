import tracemalloc

import numpy as np
import pytest

from hstr_ros import HstrError
from hstr_ros.evaluation.mot import Labels, Scorer
from hstr_ros.perception import Detections

CLEAN = "1,1,10.5,20,8,6,1,-1,-1,-1\n1,2,-3,40,9,7,0,-1,-1,-1\n3,1,12.25,21,8,6,1,-1,-1,-1\n"
# Precision, recall, MOTA, IDF1, HOTA and switches of each seed's `crowd`, by TrackEval 1.3.0.
TRACKEVAL = {
    0: [0.850144092, 0.726600985, 0.544334975, 0.454183267, 0.380383188, 22.0],
    1: [0.843304843, 0.732673267, 0.527227723, 0.686092715, 0.409333898, 28.0],
    2: [0.638483965, 0.550251256, 0.148241206, 0.383265857, 0.279552657, 36.0],
    3: [0.846153846, 0.711442786, 0.527363184, 0.57027027, 0.432209173, 22.0],
    4: [0.80952381, 0.720698254, 0.501246883, 0.422163588, 0.309510609, 20.0],
    5: [0.636871508, 0.57, 0.1625, 0.406332454, 0.284590766, 33.0],
}


def crowd(seed):
    """Labels and tracks, with misses, false alarms, loose boxes, swaps and empty frames."""
    rng = np.random.RandomState(seed)  # whose numbers never change
    places, names = rng.uniform(0, 70, (8, 2)), np.arange(8)
    for frame in range(60):
        places = places + rng.normal(0, 2, (8, 2))
        boxes = np.hstack([places, np.full((8, 2), 20)])
        if rng.rand() < 0.15:
            names[:3] = rng.permutation(names[:3])
        names[rng.rand(8) < 0.02] += 10
        tracks = Detections.of(boxes + rng.normal(0, 1 + seed % 3, (8, 4)), ids=names)
        yield (
            Detections.of(boxes, ids=np.arange(8))[rng.rand(8) < 0.9 * (frame % 17 > 0)],
            tracks[rng.rand(8) < 0.8 * (frame % 13 > 0)],
        )


def score(frames):
    scorer = Scorer()
    for labels, tracks in frames:
        scorer.add(labels, tracks)
    return scorer.result()


@pytest.mark.parametrize("seed", TRACKEVAL)
def test_scores_equal_those_recorded_from_trackeval(seed):
    assert score(crowd(seed))[:6] == pytest.approx(TRACKEVAL[seed], abs=1e-8)


def test_perfect_empty_and_ignored_tracks():
    labels = [each for each, _ in crowd(0)]
    assert score(zip(labels, labels))[:6] == (1, 1, 1, 1, 1, 0)
    assert score((each, Detections.of()) for each in labels)[:6] == (0,) * 6 == score([])[:6]
    both = Detections.of([(0, 0, 9, 9), (50, 0, 9, 9)], scores=[1, 0], ids=[1, 2])
    assert score([(both, both), (both, both[:1])])[:8] == (1, 1, 1, 1, 1, 0, 2, 2)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_frames():
    scorer, frames, used = Scorer(), list(crowd(1)), []
    tracemalloc.start()
    for _ in range(8):
        for frame in frames:
            scorer.add(*frame)
        used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert used[-1] - used[2] < 20_000 and scorer.result().frames == 480


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n") + ",,,,,,\r\n",
        CLEAN.replace("\n", "\r").rstrip(),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", "  "),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        "".join(reversed(CLEAN.splitlines(keepends=True))) + CLEAN,
        "Flight 3\n\n# exported\nframe,id,bb_left,bb_top,bb_width,bb_height,conf\n" + CLEAN,
        'id,frame,w,h,x,y,conf\n"1","1",8,6,10.5,20,1\n2,1,9,7,-3,40,0\n1.0,3e0,8,6,12.25,21,\n',
        "x,y,frame,id,left,top,w,h,conf\n-1,-1," + CLEAN.replace("\n", "\n-1,-1,", 2),
        "0,1,10.5,20,8,6\n0,2,-3,40,9,7,0\n2,1,12.25,21,8,6\n",
    ],
)
def test_labels_read_the_same_however_they_were_saved(tmp_path, text):
    (tmp_path / "gt.txt").write_bytes(text.encode())
    labels = Labels(tmp_path / "gt.txt")
    first, second, third = map(labels.frame, (1, 2, 3))
    assert first.boxes.tolist() == [[10.5, 20, 8, 6], [-3, 40, 9, 7]]
    assert (first.ids.tolist(), first.scores.tolist()) == ([1, 2], [1, 0])
    assert (len(second), third.boxes.tolist(), labels.last_frame) == (0, [[12.25, 21, 8, 6]], 3)


@pytest.mark.parametrize(
    ("row", "left"),
    [
        ('"1,101",1,"1,101",20.5,8,6', 1101),
        ('1101,1,"1,101.25",20,8,6', 1101.25),
        ("1.101;1;1.101;20,5;8;6", 1101),
        ("1101;1;1.101,25;20;8;6", 1101.25),
        ("1 101;1;1\u00a0101;20;8;6", 1101),
        ("1101;1;1,101;20,5;8;6", 1.101),
        ("1101,1,1.101,20,8,6", 1.101),
    ],
)
def test_the_files_decimal_mark_tells_thousands_from_decimals(tmp_path, row, left):
    (tmp_path / "gt.txt").write_text(row, "utf-8")
    assert Labels(tmp_path / "gt.txt").frame(1101).boxes[0, 0] == left


def test_pixels_count_from_1_in_motchallenges_layout(tmp_path):
    (tmp_path / "gt").mkdir()
    (tmp_path / "gt/gt.txt").write_text("1,1,1,11,8,6,1,1,1")
    assert Labels(tmp_path / "gt/gt.txt").frame(1).boxes.tolist() == [[0, 10, 8, 6]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'1,1,"1,101",20,8,6\n', "'1,101', which may be a decimal or thousands"),
        (b"", "holds no labels"),
        (b"393,328,155,319\n", "line 1 is '393,328,155,319'"),
        (CLEAN.encode() + b"4,1,ten,20,8,6\n", "line 4 is"),
        (b"1,-1,10,20,8,6,0.9\n", "an id for each object"),
        (b"1,1,#DIV/0!,20,8,6\n" + CLEAN.encode(), "line 1 is"),
        (b"1,1,nan,20,8,6\n", "has the box"),
        (b"1,1,10,20,-8,6\n", "has the box"),
        (CLEAN.encode() + b"1,2,5,5,5,5\n", "second box for id 2 in frame 1"),
        (b"frame,id,x1,y1,x2,y2\n1,1,10,20,18,26\n", "other columns"),
        (b"1" * 10**6, "not a row of text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_labels_are_refused_by_line(tmp_path, content, cause):
    (tmp_path / "gt.txt").write_bytes(content)
    with pytest.raises(HstrError, match=cause):
        Labels(tmp_path / "gt.txt")
