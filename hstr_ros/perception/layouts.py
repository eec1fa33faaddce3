"""The usual forms of a detector's outputs, and how to tell them apart.

Each decoder gives boxes as left, top, width and height in the input's pixels, scores and classes.
"""

from __future__ import annotations

from typing import Callable, Mapping, Tuple

import numpy as np
from scipy.special import expit, softmax

from hstr_ros.core.images import Size
from hstr_ros.errors import HstrError

Outputs = Mapping[str, np.ndarray]
Decoded = Tuple[np.ndarray, np.ndarray, np.ndarray]


def _table(outputs: Outputs) -> np.ndarray:
    """The output with the boxes. Older YOLO exports add their raw feature maps after it.

    A segmentation export adds mask prototypes, and a coefficient for each to every box.
    """
    first, *others = sorted(outputs.values(), key=lambda x: x.ndim)
    table = first.reshape(first.shape[-2:])
    if [x.ndim for x in others] != [4]:
        return table
    masks, height, width = others[0].shape[1], *first.shape[-2:]
    in_rows = height <= masks + 4 or masks + 4 < width < height
    return table[:, :-masks] if in_rows else table[:-masks]


def _from_centres(boxes: np.ndarray, size: Size) -> np.ndarray:
    if len(boxes) and boxes.max() <= 1.5:  # shares of the input
        boxes = boxes * np.tile(size, 2)
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]])


def _from_corners(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


def _yolov5(outputs: Outputs, size: Size) -> Decoded:
    rows = _table(outputs)
    return _from_centres(rows[:, :4], size), rows[:, 4] * rows[:, 5:].max(1), rows[:, 5:].argmax(1)


def _yolov8_rows(outputs: Outputs, size: Size) -> Decoded:
    rows = _table(outputs)
    return _from_centres(rows[:, :4], size), rows[:, 4:].max(1), rows[:, 4:].argmax(1)


def _yolov8(outputs: Outputs, size: Size) -> Decoded:
    return _yolov8_rows({"": _table(outputs).T}, size)


def _end_to_end(outputs: Outputs, size: Size) -> Decoded:
    rows = _table(outputs)
    if rows.shape[1] == 7:  # YOLOv7's: the picture's number, the box, the class, the score
        rows = rows[:, [1, 2, 3, 4, 6, 5]]
    return _from_corners(rows[:, :4]), rows[:, 4], rows[:, 5]


def _rtdetr(outputs: Outputs, size: Size) -> Decoded:
    rows = _table(outputs)
    return _from_centres(rows[:, :4], size), rows[:, 4], rows[:, 5]


def _named(outputs: Outputs, *words: str) -> np.ndarray | None:
    return next((x for name, x in outputs.items() if any(w in name.lower() for w in words)), None)


def _lists(outputs: Outputs, size: Size) -> Decoded:
    boxes, scores = _named(outputs, "box"), _named(outputs, "score")
    classes = _named(outputs, "label", "class")
    if boxes is None or scores is None or classes is None:
        raise ValueError("no boxes, scores and labels")
    return _from_corners(boxes.reshape(-1, 4)), scores.ravel(), classes.ravel()


def _queries(outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
    """DETR's logits and boxes. With three classes they have one shape, and only names tell."""
    pair = [(name, x[0]) for name, x in outputs.items() if x.ndim == 3][:2]
    (_, logits), (_, boxes) = sorted(pair, key=lambda x: (x[1].shape[1] == 4, "box" in x[0]))
    if boxes.shape != (len(logits), 4):
        raise ValueError("no logits and boxes")
    return logits, boxes


def _detr(outputs: Outputs, size: Size) -> Decoded:
    logits, boxes = _queries(outputs)
    chances = softmax(logits, 1)[:, :-1]  # the last class is "nothing"
    return _from_centres(boxes, size), chances.max(1), chances.argmax(1)


def _detr_sigmoid(outputs: Outputs, size: Size) -> Decoded:
    logits, boxes = _queries(outputs)
    return _from_centres(boxes, size), expit(logits.max(1)), logits.argmax(1)


LAYOUTS: dict[str, Callable[[Outputs, Size], Decoded]] = {
    "yolov5": _yolov5,
    "yolov8": _yolov8,
    "yolov8_rows": _yolov8_rows,
    "end_to_end": _end_to_end,
    "rtdetr": _rtdetr,
    "lists": _lists,
    "detr": _detr,
    "detr_sigmoid": _detr_sigmoid,
}
STRETCHED = "rtdetr", "yolov8_rows", "detr", "detr_sigmoid"  # models that learnt with no padding


def check_layout(layout: str, outputs: Outputs, classes: int, head: str = "") -> str:
    """The layout of a trial run's outputs, for "auto".

    `classes` is 0 where it is not known. `head` is that of Ultralytics' metadata.
    """
    try:
        layout = _recognise(outputs, classes, head) if layout == "auto" else layout
        boxes, scores, numbers = LAYOUTS[layout](outputs, (1, 1))
        if boxes.shape == (len(scores), 4) and scores.shape == numbers.shape and _shares(scores):
            return layout
    except (ValueError, IndexError, KeyError):
        pass
    shapes = ", ".join(f"{name} {list(x.shape)}" for name, x in outputs.items())
    raise HstrError(
        f"its outputs ({shapes}) do not fit the layout {layout!r}: export a detection model, "
        f"in one of the layouts {', '.join(LAYOUTS)}"
    )


def _recognise(outputs: Outputs, classes: int, head: str) -> str:
    if all(_named(outputs, *words) is not None for words in (["score"], ["label", "class"])):
        return "lists"
    if sum(x.ndim == 3 for x in outputs.values()) > 1:
        logits, _ = _queries(outputs)
        width = logits.shape[1]
        # Most queries find nothing: they say so in a last class, or by doubting every class.
        if classes == width - 1 or (width > 1 and np.mean(logits.argmax(1) == width - 1) > 0.5):
            return "detr"
        return "detr_sigmoid" if classes == width or np.median(logits.max(1)) < 0 else "detr"
    table = _table(outputs)
    height, width = table.shape
    if width == 6 and np.all(table[:, 5] % 1 == 0):
        in_shares = table.size and 0 < table[:, :4].max() <= 1.5
        if head == "RTDETRDecoder" or in_shares:
            return "rtdetr"
    if head == "RTDETRDecoder":
        return "yolov8_rows"
    if width in (6, 7) and (width == 6 or next(iter(outputs.values())).ndim == 2):
        boxes, scores, numbers = _end_to_end(outputs, (1, 1))
        if np.all(numbers % 1 == 0) and np.all(boxes[:, 2:] > -1) and _shares(scores):
            return "end_to_end"
    rows, columns = width > 4 and _shares(table[:, 4:]), height > 4 and _shares(table[4:])
    if columns and (not rows or height == classes + 4 or (not classes and height < width)):
        return "yolov8"
    return "yolov8_rows" if width in (5, classes + 4) else "yolov5"


def _shares(values: np.ndarray) -> bool:
    return not np.any((values < -1e-3) | (values > 1 + 1e-3))
