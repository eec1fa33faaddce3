"""`hstr evaluate BAG`, from the command line to its two files."""

import gc
import json
import shutil
import subprocess
import threading
from dataclasses import replace
from html.parser import HTMLParser
from os import geteuid

import numpy as np
import pytest
from flight_support import footage, pictures, write_bag

from hstr_ros import Fuser
from hstr_ros.cli import main
from hstr_ros.evaluation.flight import wording
from hstr_ros.evaluation.flight.pairing import PairedPicture
from hstr_ros.evaluation.flight.score import Evaluation
from hstr_ros.evaluation.metrics import psnr
from hstr_ros.fusion.models import find_weights
from hstr_ros.fusion.pipeline import fuse_pictures
from hstr_ros.perception import Pipeline
from hstr_ros.recordings.bag.reader import open_bag
from hstr_ros.recordings.recording import Recording

pytestmark = pytest.mark.slow

NAME = "<img src=x onerror=alert(1)> & {0}"
BACKEND = "onnxruntime"  # it loads soonest, and each run needs several Fusers


def evaluate(bag, *flags, status=0):
    out = bag.with_name(f"report{len(list(bag.parent.iterdir()))}")
    line = ["evaluate", bag, "--out", out, "--backend", BACKEND, *flags]
    assert main(list(map(str, line))) == status
    return json.loads((out / "report.json").read_text()), (out / "report.html").read_text("utf-8")


def scores(report, *left_out):
    """The report, less what differs from run to run."""
    if isinstance(report, dict):
        skipped = "ms_per_frame", "settings", *left_out
        return {key: scores(x, *left_out) for key, x in report.items() if key not in skipped}
    return [scores(x, *left_out) for x in report] if isinstance(report, list) else report


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    return write_bag(tmp_path_factory.mktemp("flight") / NAME, pictures())


@pytest.fixture(scope="module")
def result(bag):
    return evaluate(bag, "--min-gain", 3)


def test_the_report_shows_the_gain(result):
    report, _ = result
    held_out, truth, gains = report["held_out"], report["truth"], report["held_out"]["gain_db"]
    assert report["psnr"]["fused"] - report["psnr"]["bicubic"] == pytest.approx(report["gain_db"])
    assert report["reference_gain_db"] == pytest.approx(gains["lite"] - gains["no_reference"])
    assert report["verdict"].startswith(f"The second camera adds {report['reference_gain_db']:.2f}")
    assert gains["lite"] == gains["fused"] > gains["no_reference"] + 3 > 3
    assert report["ssim"]["fused"] > report["ssim"]["no_reference"] > report["ssim"]["bicubic"]
    assert abs(report["gain_db"] - truth["gain_db"]["fused"]) < 2.5
    assert (report["passed"], report["frames"], held_out["frames"]) == (True, 24, 5)
    assert [round(30 * row["age_s"]) for row in held_out["by_age"]] == [4, 8, 12, 16]
    assert [round(30 * row["age_s"]) for row in truth["by_age"]] == [1, 2, 3]
    assert report["registration"]["/reference/image_raw"]["quality"] > 0.9
    assert report["flown"]["coverage"]["lite"] > 0.6 and report["ms_per_frame"]["fused"] > 0
    assert list(report["tracking"]) == ["bicubic", "no_reference", "lite", "truth"]


def test_the_score_is_the_flights(result):
    flown = fuse_pictures(pictures(), Fuser(backend=BACKEND), 0)
    between = [psnr(f.image, low.origin.truth) for low, f in flown if f.reference_age]
    assert result[0]["truth"]["psnr"]["fused"] == pytest.approx(np.mean(between), abs=0.02)


def test_the_page_stands_alone_and_keeps_text_as_text(result):
    report, page = result[0], Page(result[1])
    text = "".join(page.texts)
    assert NAME in text and text.index(report["verdict"]) < text.index("Against held-out")
    links = [
        value for _, each in page.tags for key, value in each.items() if key in ("src", "href")
    ]
    assert [link.partition(";")[0] for link in links] == ["data:video/mp4"] + [
        "data:image/png"
    ] * 20
    assert [tag for tag, _ in page.tags].count("svg") == 11


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_slider_moves_and_the_clip_plays_in_a_browser(result, tmp_path):
    # The browser prints the page once it has loaded, so a frame stays open until the clip ends.
    probe = """<script>
      const hold = document.body.appendChild(document.createElement("iframe")).contentDocument;
      const input = document.querySelector("input"), video = document.querySelector("video");
      hold.open();
      input.value = 20; input.dispatchEvent(new Event("input"));
      video.onended = video.onerror = () => {
        const loaded = [...document.images].every(image => image.naturalWidth);
        const cut = getComputedStyle(document.querySelector("img + img")).clipPath;
        const frames = video.getVideoPlaybackQuality().totalVideoFrames;
        document.title = `${loaded} ${cut} ${video.videoWidth} ${frames}`;
        hold.close();
      };
      video.loop = false; video.play()</script>"""
    (tmp_path / "page.html").write_text(result[1] + probe, "utf-8")
    flags = [
        "--headless",
        "--dump-dom",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
        "--disable-background-networking",
        "--disable-component-update",
    ] + ["--no-sandbox"] * (geteuid() == 0)
    line = ["chromium", *flags, f"--user-data-dir={tmp_path}", (tmp_path / "page.html").as_uri()]
    page = subprocess.run(line, capture_output=True, text=True, timeout=60).stdout
    assert page.partition("<title>")[2].partition("<")[0] == "true inset(0px 80% 0px 0px) 516 24"


@pytest.mark.parametrize("added, mood", [(0.31, "unknown"), (2, "good"), (-0.2, "bad")])
def test_only_what_the_second_camera_adds_makes_the_verdict_green(added, mood):
    assert wording.mood({"reference_gain_db": added, "gain_db": 1.29, "passed": None}) == mood


def test_a_busy_computer_gives_equal_scores(bag, result):
    done = threading.Event()

    def load():
        while not done.wait(0.002):
            np.sort(np.random.default_rng().random(100_000))

    thread = threading.Thread(target=load)
    thread.start()
    try:
        again, _ = evaluate(bag, "--min-gain", 3)
    finally:
        done.set()
        thread.join()
    assert scores(again) == scores(result[0])


def test_the_truth_takes_no_part_in_fusion(tmp_path, result):
    rng = np.random.default_rng(0)
    noisy = write_bag(tmp_path / "bag", pictures(), lambda x: rng.integers(0, 256, x.shape, "u1"))
    report, _ = evaluate(noisy, "--min-gain", 3)
    assert scores(report, "truth") == scores(result[0], "truth")
    assert report["truth"]["psnr"]["fused"] < 12
    truth = result[0]["truth"]
    assert (truth["frames"], truth["at_references"]["frames"]) == (18, 6)
    assert truth["at_references"]["psnr"]["fused"] > truth["psnr"]["fused"]


def test_lost_frames_are_counted_and_the_rest_pair_by_stamp(tmp_path):
    """Single low frames, and a second of everything."""
    flight = [
        each
        for each in pictures(60)
        if not 16 <= round(30 * each.stamp) < 46
        and (each.camera or round(30 * each.stamp) not in (3, 8, 54))
    ]
    tracker, rows = Pipeline(), []
    for index, frame in enumerate(footage()[:60]):
        tracks = tracker.process(frame, index / 30)[1]
        rows += [(index + 1, name, *box) for name, box in zip(tracks.ids, tracks.boxes)]
    np.savetxt(tmp_path / "gt.txt", rows, "%g", ",", "\r\n", encoding="utf-8-sig")
    report, page = evaluate(write_bag(tmp_path / "bag", flight), "--labels", tmp_path / "gt.txt")
    low, reference = report["gaps"].values()
    assert (low["frames"], low["gaps"], low["missing"]) == (27, 4, 33)
    assert (reference["gaps"], reference["missing"]) == (1, 8) and "1.03 s" in page
    assert report["held_out"]["skipped"]["no low frame was taken with it"] == 1
    assert min(row["psnr"]["bicubic"] for row in report["truth"]["over_time"]) > 21
    tracks = report["tracking"]["truth"]
    assert (
        tracks["precision"] > 0.7
        and min(tracks[k] for k in ["recall", "mota", "idf1", "hota"]) > 0.2
    )


def test_models_rank_as_they_do_against_the_truth(tmp_path):
    shipped = find_weights("lite", None)
    flags = ["--model", "lite"]
    for loss in 0.6, 2:
        name = "trunk.sides.0.mask.bias"
        weaker = replace(shipped, tensors={**shipped.tensors, name: shipped.tensors[name] - loss})
        weaker.save(tmp_path / f"{loss}.npz")
        flags += ["--model", "lite", "--weights", tmp_path / f"{loss}.npz"]
    bag = write_bag(tmp_path / "bag", pictures(late=0.06, phase=0.3, zoom=1.5))
    report, _ = evaluate(bag, *flags, "--no-tracking")
    held_out, truth = (report[key]["gain_db"] for key in ("held_out", "truth"))
    order = ["bicubic", "no_reference", "lite_3", "lite_2", "lite"]
    assert sorted(order, key=held_out.get) == sorted(order, key=truth.get) == order


def test_it_looks_ahead_only_when_asked(tmp_path, result):
    bag = write_bag(tmp_path / "bag", pictures(), truth=None)
    report, page = evaluate(bag, "--max-delay", 0.3, "--min-gain", 40, "--no-tracking", status=1)
    ahead, live = (
        [x["psnr"]["lite"] for x in r["held_out"]["over_time"]] for r in (report, result[0])
    )
    assert len(ahead) == 6 and np.mean(ahead[1:-1]) > np.mean(live[:-1]) + 0.3
    assert report["truth"] is None
    assert report["passed"] is False and "short of the 40 dB" in page


def test_a_survey_camera_is_scored_from_its_second_frame(tmp_path):
    slow = [p._replace(stamp=30 * p.stamp, arrival=30 * p.arrival) for p in pictures(10)]
    report, page = evaluate(write_bag(tmp_path / "bag", slow), "--no-tracking", "--effort", 0)
    gains = [x["psnr"]["lite"] - x["psnr"]["bicubic"] for x in report["held_out"]["over_time"]]
    assert report["settings"]["max_age"] == pytest.approx(6) and "so slow a camera" in page
    assert len(gains) == 2 and min(gains) > report["truth"]["gain_db"]["lite"] - 1.5 > 2


def test_a_bag_that_cannot_be_scored_says_why(tmp_path):
    bag = write_bag(tmp_path / "bag", pictures(8, clock_offset=3600), truth=None)
    report, page = evaluate(bag, "--min-gain", 0, status=1)
    assert report["psnr"] == {"fused": None, "bicubic": None}
    assert "no low frame was taken with it" in report["verdict"] and report["verdict"] in page
    ((reason, count),) = report["fallbacks"]["lite"].items()
    assert "3600.0 s ahead" in reason and count == 8


def test_frames_are_let_go(tmp_path):
    lap, held = pictures(8, size=(96, 64), zoom=1), []
    flight = [
        each._replace(stamp=each.stamp + 0.8 * n / 3, arrival=each.arrival + 0.8 * n / 3)
        for n in range(19)
        for each in lap
    ]
    with open_bag(write_bag(tmp_path / "bag", flight, truth=None)) as bag:
        for step in Evaluation(Recording(bag), {"lite": lambda: Fuser(backend=BACKEND)}, 0).run():
            if step.index in (20, 100):
                gc.collect()
                held.append(sum(type(each) is PairedPicture for each in gc.get_objects()))
    assert held[1] <= held[0] + 2


@pytest.mark.parametrize(
    "flags, cause",
    [
        ("--model nonsense", "no model"),
        ("--truth /absent", "leave --truth out"),
        ("--labels absent.txt", "cannot read labels"),
        ("--labels gt.txt --no-tracking", "leave out --no-tracking"),
        ("--protocol single", "is for data sets"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(bag, tmp_path, capsys, flags, cause):
    assert main(["evaluate", str(bag), "--out", str(tmp_path / "out"), *flags.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and not list(tmp_path.iterdir())
