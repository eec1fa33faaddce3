"""A user's own detector, from an ONNX file."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Sequence

import cv2
import numpy as np
import onnx

from hstr_ros.backends import open_backend
from hstr_ros.core.images import Size, check_image, check_size, size_of
from hstr_ros.core.weights import MAX_BYTES, USER_MODEL, Weights
from hstr_ros.errors import HstrError
from hstr_ros.perception.class_names import class_names, read_settings
from hstr_ros.perception.detections import Detections
from hstr_ros.perception.filters import DetectionFilter
from hstr_ros.perception.layouts import LAYOUTS, STRETCHED, check_layout
from hstr_ros.perception.tiles import detect_in_tiles

EXPORTED_NAME = "model.onnx"  # in the folder that `hstr export --detector` writes
STRIDE = 32  # the sides of an input of free size are multiples of this
PADDING = 114  # the grey that YOLO learnt with
# What is taken from RGB levels, and what they are then divided by.
LEVELS = {
    "unit": ((0, 0, 0), (255, 255, 255)),
    "imagenet": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "bytes": ((0, 0, 0), (1, 1, 1)),
}


class OnnxDetector:
    """`classes` is a list of names or a file of them, if the model does not bring its own.

    `size` bounds the input of a model that takes any. `min_score` and `tiles` may be set later.
    """

    def __init__(
        self,
        path: Path,
        classes: str | Path | Sequence[str] | None = None,
        backend: str = "auto",
        min_score: float = 0.3,
        tiles: bool = True,
        size: int = 800,
        layout: str = "auto",
        levels: str = "auto",
        keep: Sequence[str] = (),
        mask: str | Path | None = None,
    ) -> None:
        if levels not in ("auto", *LEVELS):
            raise HstrError(f"levels is {levels!r}: use auto, {', '.join(LEVELS)}")
        if not 0 <= min_score <= 1:
            raise HstrError(f"min_score is {min_score}: use 0 to 1")
        self.min_score, self.tiles = min_score, tiles
        path = path / EXPORTED_NAME if path.is_dir() else path
        model = _load(path)
        metadata = {x.key: x.value for x in model.metadata_props}
        self.names = class_names(classes, path, metadata)
        self._filter = DetectionFilter(keep, mask, self.names.values())
        if layout == "auto" and metadata.get("layout") in LAYOUTS:
            layout = metadata["layout"]
        if levels == "auto" and metadata.get("levels") in LEVELS:
            levels = metadata["levels"]
        try:
            self._inputs = _Inputs(model, size)
            weights = Weights(USER_MODEL, {}, {}, {USER_MODEL: model.SerializeToString()})
            self._backend = open_backend(backend, weights)
            # One run shows whether it works at all, and what it gives.
            blank = np.full((1, 1, 3), PADDING, np.uint8)
            trial = self._run(self._inputs.make(blank, self._inputs.size, "unit"))
            self.layout = check_layout(layout, trial, len(self.names), metadata.get("head", ""))
        except HstrError as error:
            raise HstrError(f"cannot use {path} as a detector: {error}") from None
        self._levels = _usual_levels(path, self.layout) if levels == "auto" else levels
        self._name = path.name

    @property
    def note(self) -> str:
        return f"{self._name} ({self.layout}, {len(self.names)} class names), {self._backend.note}"

    def detect(self, image: np.ndarray, stamp: float = 0.0) -> Detections:
        """The objects that score `min_score` or more. It keeps nothing from frame to frame."""
        check_image(image, "the image")
        tile = self._inputs.size if self.tiles else size_of(image)
        found = detect_in_tiles(image, tile, self._detect_whole)
        found = self._filter.apply(found, size_of(image))
        return found[~found.duplicates]

    def _detect_whole(self, image: np.ndarray) -> Detections:
        size = np.array(size_of(image))
        width, height = np.maximum(np.round(size * min(self._inputs.size / size)), 1).astype(int)
        padded = self._inputs.room_for((width, height))
        if self.layout in STRETCHED:
            width, height = padded
        method = cv2.INTER_AREA if width < size[0] else cv2.INTER_LINEAR
        fitted = cv2.resize(image, (width, height), interpolation=method)
        outputs = self._run(self._inputs.make(fitted, padded, self._levels))
        boxes, scores, classes = LAYOUTS[self.layout](outputs, padded)
        good = (scores >= self.min_score) & np.isfinite(boxes.sum(1) + scores + classes)
        first, last = (
            np.clip(corner * size / (width, height), 0, size)
            for corner in (boxes[good, :2], boxes[good, :2] + boxes[good, 2:])
        )
        labels = [self.names.get(n, str(n)) for n in classes[good].astype(int).tolist()]
        found = Detections.of(np.hstack([first, last - first]), scores[good].clip(0, 1), labels)
        return found[(last > first).all(1)]

    def _run(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        try:
            outputs = self._backend.run(USER_MODEL, inputs)
        except HstrError:
            raise
        except Exception as error:  # each runtime has classes of its own
            cause = " ".join(str(error).split())[-300:]
            raise HstrError(f"it does not run ({cause}): try another backend") from None
        return {name: np.asarray(value, np.float32) for name, value in outputs.items()}


class _Inputs:
    """What a model takes: one picture, and perhaps DETR's mask or the picture's size."""

    def __init__(self, model: onnx.ModelProto, limit: int) -> None:
        self._ports = {port.name: port.type.tensor_type for port in model.graph.input}
        shapes = {name: [x.dim_value for x in port.shape.dim] for name, port in self._ports.items()}
        pictures = [name for name, x in shapes.items() if len(x) == 4 and (x[1] < 4 or x[3] == 3)]
        others = [x for name, x in shapes.items() if name not in pictures[:1]]
        if not pictures or shapes[pictures[0]][0] > 1 or any(len(x) not in (2, 3) for x in others):
            raise HstrError(f"it takes {shapes}: export it for one picture, shaped [1, 3, H, W]")
        self._picture, self._shapes = pictures[0], shapes
        shape = shapes[self._picture]
        self._planes = shape[3] != 3
        self._fixed = shape[:1:-1] if self._planes else shape[2:0:-1]
        width, height = (side if side > 0 else limit for side in self._fixed)
        self.size = self.room_for((width, height))
        check_size(self.size, "its input")

    def room_for(self, size: Size) -> Size:
        width, height = (f if f > 0 else n + -n % STRIDE for f, n in zip(self._fixed, size))
        return int(width), int(height)

    def make(self, image: np.ndarray, size: Size, levels: str) -> dict[str, np.ndarray]:
        """The image goes in the top left corner."""
        right, bottom = np.subtract(size, size_of(image)).tolist()
        padded = cv2.copyMakeBorder(
            image, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=(PADDING,) * 3
        )
        mean, spread = LEVELS["bytes" if self._kind(self._picture) == np.uint8 else levels]
        planes: Any = cv2.dnn.blobFromImage(padded, 1, mean=mean, swapRB=True)
        planes /= np.array(spread, np.float32)[:, None, None]
        values = {self._picture: planes if self._planes else planes.transpose(0, 2, 3, 1)}
        for name, shape in self._shapes.items():
            if len(shape) == 2:
                values[name] = np.array([size])
            elif len(shape) == 3:
                values[name] = np.ones((1, shape[1] or size[1], shape[2] or size[0]), bool)
        return {name: np.ascontiguousarray(x, self._kind(name)) for name, x in values.items()}

    def _kind(self, name: str) -> np.dtype:
        return onnx.helper.tensor_dtype_to_np_dtype(self._ports[name].elem_type)


def _load(path: Path) -> onnx.ModelProto:
    remedy = "give an .onnx file, or nothing for the motion detector"
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError("it is over 2 GB")
        model = onnx.load(str(path))
        if not model.graph.output:
            raise ValueError("it holds no graph")
    except Exception as error:  # protobuf and ONNX have classes of their own
        raise HstrError(f"cannot read the detector {path} ({error}): {remedy}") from None
    parameters = {parameter.name for parameter in model.graph.initializer}
    for port in [port for port in model.graph.input if port.name in parameters]:
        model.graph.input.remove(port)  # older exporters list them as inputs
    return model


def _usual_levels(path: Path, layout: str) -> str:
    beside = path.with_name("preprocessor_config.json")  # Hugging Face's
    plain = beside.exists() and read_settings(beside).get("do_normalize") == "false"
    return "imagenet" if layout.startswith("detr") and not plain else "unit"
