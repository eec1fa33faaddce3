import json

import cv2
import pytest
from detector_models import picture, red_finder

from hstr_ros.cli import main
from hstr_ros.evaluation.bench import FrameTimes, Row
from hstr_ros.evaluation.bench_report import records

pytestmark = pytest.mark.slow


def bench(tmp_path, *flags):
    out = tmp_path / "bench.json"
    assert main(["bench", "--only", "fusion", "--seconds", "0", "--out", str(out), *flags]) == 0
    return {(row["name"], row["size"]): row for row in json.loads(out.read_text())["rows"]}


def test_each_size_gets_its_rows(tmp_path, capsys):
    rows = bench(tmp_path, "--no-baseline", "--size", "160x96", "--size", "203x120")
    assert len(rows) == 8
    for size in "160x96", "200x120":
        ahead, live, alone = (
            rows[f"lite{mode}", size]["psnr"] for mode in (", looking ahead", "", ", no reference")
        )
        assert ahead > live > alone
        assert live >= rows["lite, effort 0", size]["psnr"] > alone
    assert "| lite, looking ahead | 200x120" in capsys.readouterr().out


def test_the_baseline_is_timed_in_the_same_run(tmp_path):
    pytest.importorskip("torch")
    rows = bench(tmp_path, "--size", "128x96")
    baseline, fast, lite = (rows[n, "128x96"] for n in ("published network", "hstrnet", "lite"))
    assert (
        baseline["speed_up"] == 1 and "eager float32" in baseline["runs_on"] and lite["psnr"] > 20
    )
    assert fast["agreement_db"] > 45
    assert fast["psnr"] is None  # its weights are random


def test_a_speed_up_compares_time_for_a_pixel():
    rows = [
        Row("published network", (100, 100), "", FrameTimes(500, 0, 1)),
        Row("lite", (200, 200), "", FrameTimes(20, 0, 1), psnr=30),
        Row("tracker", (100, 100), "", FrameTimes(5, 0, 1)),
    ]
    assert [each["speed_up"] for each in records(rows)] == [1, pytest.approx(100), None]


def test_perception_is_timed_and_scored_on_labelled_clips(tmp_path, capsys):
    clip, out = tmp_path / "clips" / "red", tmp_path / "bench.json"
    clip.mkdir(parents=True)
    boxes = [(4 + 7 * index, 31, 6, 2) for index in range(12)]
    for index, box in enumerate(boxes):
        cv2.imwrite(str(clip / f"{index}.png"), picture((96, 64), box))
    rows = [",".join(map(str, box)) for box in boxes]
    (clip / "boxes.txt").write_text("\n".join(rows))
    (clip / "gt.txt").write_text("\n".join(f"{n},1,{row}" for n, row in enumerate(rows, 1)))
    flags = "--only perception --only tracking --only recall --seconds 0 --frames 12 --size 96x64"
    detector = red_finder(tmp_path / "red.onnx", "yolov8")
    paths = ["--tracking", clip, "--objects", clip.parent, "--detector", detector, "--out", out]
    assert main(["bench", *flags.split(), *map(str, paths)]) == 0
    report = json.loads(out.read_text())
    assert [row["name"] for row in report["rows"]] == [
        "motion detector and tracker",
        "tracker, 300 objects",
    ]
    red, _, flight, _ = report["tracking"]
    assert red["truth"] > 60 and red["frames"] == 12
    assert flight["truth"] > flight["bicubic"]
    total = report["recall"][-1]
    assert total["labelled"] == total["truth"] == 4 > total["bicubic"]
    assert "| IDF1, fused" in capsys.readouterr().out
