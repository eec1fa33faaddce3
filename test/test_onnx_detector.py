import gc
import json
import sys

import numpy as np
import onnx
import pytest
from detector_models import picture, red_finder
from gpu_support import stand_in_gpu
from hypothesis import given, settings
from hypothesis import strategies as st

from hstr_ros import HstrError
from hstr_ros.cli import main
from hstr_ros.perception import Detections, open_detector
from hstr_ros.perception.layouts import LAYOUTS, check_layout
from hstr_ros.perception.tiles import detect_in_tiles

BOX = 30, 20, 12, 8


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_recognised_and_decoded(tmp_path, layout, backend):
    detector = open_detector(red_finder(tmp_path / "a.onnx", layout), backend=backend)
    assert detector.layout == layout
    found = detector.detect(picture((96, 64), BOX), 0)
    assert found.boxes == pytest.approx(np.array([BOX]), abs=0.4)
    assert found.scores == pytest.approx([0.9], abs=0.01)
    assert list(found.labels) == ["car"]
    assert not detector.detect(picture((96, 50), (0, 0, 0, 0)), 0)
    detector.min_score = 0.95
    assert not detector.detect(picture((96, 50), BOX), 0)


@pytest.mark.parametrize("layout", ["yolov5", "yolov8", "end_to_end", "detr", "detr_sigmoid"])
def test_without_names_the_classes_are_numbered(tmp_path, layout):
    detector = open_detector(red_finder(tmp_path / "a.onnx", layout, names=None))
    assert (detector.layout, *detector.detect(picture((96, 64), BOX), 0).labels) == (layout, "1")


def test_detrs_boxes_are_shares_of_the_frame_whatever_its_shape(tmp_path):
    detector = open_detector(red_finder(tmp_path / "a.onnx", "detr"))
    detector._run = lambda _: {"logits": np.eye(4)[None] * 9, "boxes": np.full((1, 4, 4), 0.5)}
    assert detector.detect(picture((80, 20), BOX), 0).boxes[0].tolist() == [20, 5, 40, 10]


def test_six_columns_are_one_class_of_yolov5_or_end_to_end():
    yolov5, end_to_end = [50, 40, 8, 8, 0.9, 1], [46, 36, 54, 44, 0.9, 2]
    assert check_layout("auto", {"output": np.array([[yolov5]])}, 0) == "yolov5"
    assert check_layout("auto", {"output": np.array([[end_to_end]])}, 0) == "end_to_end"
    assert check_layout("auto", {"output": np.zeros((0, 7))}, 0) == "end_to_end"
    in_shares = [0.5, 0.4, 0.1, 0.1, 0.9, 2]
    assert check_layout("auto", {"output": np.array([[in_shares]])}, 0) == "rtdetr"


def test_rt_detr_sees_a_stretched_frame(tmp_path):
    detector = open_detector(red_finder(tmp_path / "a.onnx", "rtdetr"))
    assert detector.detect(picture((96, 32), BOX), 0).boxes[0] == pytest.approx(BOX, abs=0.6)
    detector._run = lambda _: {"output0": np.array([[[0.5, 0.5, 0.5, 0.5, 0.9, 1]]])}
    assert detector.detect(picture((96, 32), BOX), 0).boxes.tolist() == [[24, 8, 48, 16]]


def test_a_segmentation_model_gives_its_boxes(tmp_path):
    detector = open_detector(red_finder(tmp_path / "a.onnx", "segmentation"))
    found = detector.detect(picture((96, 50), BOX), 0)
    assert (found.boxes.tolist(), list(found.labels)) == ([list(BOX)], ["car"])
    for shape, layout in ((1, 116, 8400), "yolov8"), ((1, 300, 38), "end_to_end"):
        outputs = {"output0": np.zeros(shape), "output1": np.zeros((1, 32, 160, 160))}
        assert check_layout("auto", outputs, 80) == layout


def test_classes_are_filtered_by_name(tmp_path):
    path, image = red_finder(tmp_path / "a.onnx", "yolov8"), picture((96, 64), BOX)
    assert len(open_detector(path, keep=["Car", "boat"]).detect(image, 0)) == 1
    assert not open_detector(path, keep=["person"]).detect(image, 0)
    with pytest.raises(HstrError, match="no class 'cars': try car"):
        open_detector(path, keep=["cars"])


@pytest.mark.slow
def test_a_hugging_face_model_is_exported_with_its_classes(tmp_path, capsys):
    transformers = pytest.importorskip("transformers")
    import torch

    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4] * 4, depths=[1] * 4)
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "num_queries": 5}
    sizes.update(encoder_ffn_dim=8, decoder_ffn_dim=8, init_std=0.3)
    names = {0: "no", 1: "vélo"}
    config = transformers.DetrConfig(backbone_config=backbone, id2label=names, **sizes)
    detr = transformers.DetrForObjectDetection(config).eval()
    detr.save_pretrained(tmp_path / "saved")
    assert main(["export", "--detector", f"{tmp_path}/saved", "--out", f"{tmp_path}/out"]) == 0

    detector = open_detector(tmp_path / "out", min_score=0, size=96)
    assert (detector.names, detector.layout) == (names, "detr")
    image = picture((96, 64), BOX)
    pixels = (image[..., ::-1] / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    with torch.no_grad():
        logits = detr(torch.tensor(pixels.transpose(2, 0, 1)[None]).float()).logits
    best = logits.softmax(-1)[..., :-1].max().item()
    assert detector.detect(image, 0).scores.max() == pytest.approx(best, abs=1e-3)

    (tmp_path / "empty").mkdir()
    assert main(["export", "--detector", f"{tmp_path}/empty", "--out", f"{tmp_path}/no"]) == 1
    assert "name an object detection model" in capsys.readouterr().err
    assert not (tmp_path / "no").exists()


@pytest.mark.parametrize(
    ("model", "size", "settings"),
    [
        ({}, (48, 32), {}),
        ({}, (192, 100), {"tiles": False}),
        ({}, (333, 251), {}),
        ({"free": True}, (70, 45), {"size": 128}),
        ({"free": True}, (300, 90), {"size": 128}),
        ({"kind": np.uint8}, (96, 64), {}),
        ({"kind": np.float16}, (96, 64), {"backend": "onnxruntime"}),
    ],
)
def test_boxes_are_in_the_frames_own_pixels(tmp_path, model, size, settings):
    detector = open_detector(red_finder(tmp_path / "a.onnx", "yolov8", **model), **settings)
    box = size[0] - 16, size[1] - 12, 12, 8
    assert detector.detect(picture(size, box), 0).boxes == pytest.approx(np.array([box]), abs=1)


@settings(max_examples=80)
@given(
    st.data(), st.tuples(st.integers(20, 400), st.integers(20, 300)), st.sampled_from([None, 100])
)
def test_an_object_is_found_once_wherever_the_tiles_cut_it(data, size, blind_past):
    left, top = (data.draw(st.integers(0, side - 4)) for side in size)
    box = (
        left,
        top,
        *(data.draw(st.integers(4, n)) for n in np.subtract(size, (left, top)).tolist()),
    )

    def detect(image):
        y, x = np.nonzero(image[..., 2] == 255)
        if not len(x) or (blind_past and max(image.shape) > blind_past):
            return Detections.of()
        return Detections.of([(x.min(), y.min(), np.ptp(x) + 1, np.ptp(y) + 1)], 0.9, "car")

    found = detect_in_tiles(picture(size, box), (96, 64), detect)
    assert found.boxes.tolist() == [list(box)]


def test_overlapping_objects_of_two_classes_both_stay():
    boxes, labels = [BOX, (30, 22, 12, 8), BOX, BOX], ["rider", "bicycle", "rider", "person"]
    found = Detections.of(boxes, [0.9, 0.8, 0.7, 0.6], labels)
    kept = detect_in_tiles(picture((96, 64), BOX), (96, 64), lambda _: found)
    assert list(kept[~kept.duplicates].labels) == ["rider", "bicycle"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("coco.names", "\ufeffperson \r\n\r\nfire engine\r\nboat\r\n\r\n"),
        ("data.yaml", "\ufeffnc: 3\r\nnames:\r\n  0: no\r\n  1: fire engine\r\n  2: boat\r\n"),
        ("data.yml", "names: [person, fire engine, boat]"),
        ("config.json", json.dumps({"id2label": {1: "fire engine"}}, indent="\t")),
    ],
)
def test_class_names_come_from_the_usual_files(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    model = red_finder(tmp_path / "a.onnx", "detr", names=None)
    detector = open_detector(model, classes=None if name == "config.json" else tmp_path / name)
    assert list(detector.detect(picture((96, 64), BOX), 0).labels) == ["fire engine"]


def test_what_is_no_detector_is_refused_with_a_remedy(tmp_path):
    good = red_finder(tmp_path / "good.onnx", "yolov8")
    (tmp_path / "half.onnx").write_bytes(good.read_bytes()[:500])
    (tmp_path / "empty.onnx").touch()
    for name in "half.onnx", "empty.onnx", "absent.onnx":
        with pytest.raises(HstrError, match="give an .onnx file"):
            open_detector(tmp_path / name)
    model = onnx.load(str(good))
    model.graph.output[0].name = "n0"  # the picture itself
    onnx.save(model, str(tmp_path / "other.onnx"))
    with pytest.raises(HstrError, match=r"n0 \[1, 3, 64, 96\].*export a detection model"):
        open_detector(tmp_path / "other.onnx", backend="onnxruntime")
    for setting, remedy in (
        ({"layout": "detr"}, "do not fit the layout"),
        ({"backend": "torch"}, "use auto"),
        ({"classes": tmp_path / "absent.txt"}, "one name a line"),
    ):
        with pytest.raises(HstrError, match=remedy):
            open_detector(good, **setting)


@pytest.mark.slow
def test_the_cpu_detects_until_the_engine_is_built(tmp_path):
    with stand_in_gpu(tmp_path):
        path, image = red_finder(tmp_path / "a.onnx", "detr"), picture((96, 64), BOX)
        detector = open_detector(path, backend="tensorrt")
        before = detector.detect(image, 0)
        assert "building" in detector.note
        detector._backend.wait()
        context = sys.modules["tensorrt"].IExecutionContext
        for each in detector, open_detector(path, backend="tensorrt"):  # which finds it cached
            runs = context.runs
            assert each.detect(image, 0).boxes == pytest.approx(before.boxes, abs=0.1)
            assert context.runs == runs + 1
        gc.collect()
