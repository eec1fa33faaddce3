"""Exporting a Hugging Face detection model as an ONNX file that `OnnxDetector` reads."""

from __future__ import annotations

import io
import json
import warnings
from typing import Any

import numpy as np
import onnx
import torch
import transformers
from transformers.image_processing_base import ImageProcessingMixin

from hstr_ros.backends import open_backend
from hstr_ros.core.images import Size
from hstr_ros.core.weights import USER_MODEL, Weights
from hstr_ros.errors import HstrError

OPSET = 17  # the last that TensorRT 8.5 reads
TRACED_SIZE, CHECKED_SIZE = (352, 288), (320, 416)  # for a model that takes any size
TOLERANCE = 0.02  # of the sorted outputs, since models that rank their boxes may swap ties


class _Normalised(torch.nn.Module):
    """The model with its own normalisation in front, so that it takes RGB from 0 to 1."""

    def __init__(self, model: Any, settings: dict[str, Any]) -> None:
        super().__init__()
        self.model = model
        mean, deviation = 0.0, 1.0
        if settings.get("do_normalize", True):
            mean = settings.get("image_mean", transformers.utils.IMAGENET_DEFAULT_MEAN)
            deviation = settings.get("image_std", transformers.utils.IMAGENET_DEFAULT_STD)
        self.mean, self.deviation = (torch.tensor(x).reshape(-1, 1, 1) for x in (mean, deviation))

    def forward(self, pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        found = self.model(pixel_values=(pixels - self.mean) / self.deviation)
        return found.logits, found.pred_boxes


def export_detector(name: str, size: Size | None = None) -> onnx.ModelProto:
    """`name` is a model's on the hub, or a folder. Without `size`, the input is the model's own."""
    model, settings = _load(name)
    own = settings.get("size")
    if not size and isinstance(own, dict) and own.get("width") and own.get("height"):
        size = own["width"], own["height"]
    network, file = _Normalised(model, settings).eval(), io.BytesIO()
    pixels = _noise(size or CHECKED_SIZE)
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")  # tracing warns of each size; the check below decides
            expected = [output.numpy() for output in network(pixels)]
            torch.onnx.export(
                network,
                (_noise(size or TRACED_SIZE),),
                file,  # type: ignore[arg-type]
                input_names=["pixel_values"],
                output_names=["logits", "pred_boxes"],
                dynamic_axes=None if size else {"pixel_values": {2: "h", 3: "w"}},
                opset_version=OPSET,
                dynamo=False,
            )
        backend = open_backend(
            "openvino", Weights(USER_MODEL, {}, {}, {USER_MODEL: file.getvalue()})
        )
        outputs = backend.run(USER_MODEL, {"pixel_values": pixels.numpy()}).values()
        for output, right in zip(outputs, expected):
            if not np.allclose(np.sort(output, None), np.sort(right, None), atol=TOLERANCE):
                raise ValueError("the exported model gives other results than the original")
    except (RuntimeError, ValueError) as error:
        remedy = "try another size or model" if size else "give it one size, as in --size 800x448"
        raise HstrError(f"cannot export {name} ({_gist(error)}): {remedy}") from None

    graph, names = onnx.load_from_string(file.getvalue()), model.config.id2label
    layout = "detr" if expected[0].shape[-1] > len(names) else "detr_sigmoid"
    about = {"names": json.dumps(names, ensure_ascii=False), "layout": layout, "levels": "unit"}
    onnx.helper.set_model_props(graph, about)
    return graph


def _load(name: str) -> tuple[Any, dict[str, Any]]:
    """The model, and its image processor's settings."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model, loading = transformers.AutoModelForObjectDetection.from_pretrained(
            name, attn_implementation="eager", trust_remote_code=False, output_loading_info=True
        )
        if loading["missing_keys"]:  # they would be random
            raise ValueError(f"it has no weights for {min(loading['missing_keys'])}")
    except ImportError as error:
        raise HstrError(f"{name} needs another package: {_gist(error)}") from None
    except (OSError, ValueError) as error:
        raise HstrError(
            f"cannot load {name} ({_gist(error)}): name an object detection model, "
            "such as facebook/detr-resnet-50, or the folder that it was saved to"
        ) from None
    try:
        settings = ImageProcessingMixin.get_image_processor_dict(name)[0]
    except OSError:  # a model that was saved without its processor
        settings = {"do_normalize": not model.config.model_type.startswith(("rt_detr", "d_fine"))}
    return model.float(), settings


def _noise(size: Size) -> torch.Tensor:
    return torch.rand(1, 3, size[1], size[0], generator=torch.Generator().manual_seed(0))


def _gist(error: Exception) -> str:
    return " ".join(str(error).split())[:200]
