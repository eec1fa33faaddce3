"""The one form of shipped and trained weights: a NumPy archive, which loads without running code.

It holds `header` (JSON: format, model and so on), `tensor/NAME` (the PyTorch module's state) and
`graph/NAME` (ONNX for any image size, whose parameters are those tensors), and may hold
`range/NAME`.
"""

from __future__ import annotations

import json
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Mapping

import numpy as np

from hstr_ros.errors import HstrError

if TYPE_CHECKING:
    import onnx

FORMAT = 3
SHIPPED = Path(__file__).parents[1] / "models"
PUBLISHED = "https://github.com/umutsuluhan/HSTRNet"  # where HSTR-Net's authors link to theirs
MAX_BYTES = 2**31
USER_MODEL = "onnx"  # the model and graph name of a user's ONNX file, which has no PyTorch module


@dataclass(frozen=True, eq=False)
class Weights:
    model: str
    settings: dict[str, Any]  # the module's arguments
    tensors: dict[str, np.ndarray]
    graphs: dict[str, bytes]
    # By a kernel's name, how large each channel of its input gets. With these it may run in 8 bits.
    ranges: dict[str, np.ndarray] = field(default_factory=dict)
    # It has learned one camera's true point spread, which back-projection would undo.
    adapted: bool = False

    @classmethod
    def load(cls, path: Path) -> Weights:
        remedy = "use a weights.npz that `hstr train` wrote"
        try:
            with zipfile.ZipFile(path) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                    raise ValueError("it expands to more than 2 GB")
            with np.load(path, allow_pickle=False) as archive:
                header = json.loads(archive["header"].tobytes())
                version, model, settings = header["format"], header["model"], header["settings"]
                arrays = dict(archive)
        except OSError as error:
            raise HstrError(f"cannot read weights {path} ({error.strerror}): {remedy}") from None
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise HstrError(f"{path} is damaged or not weights ({error}): {remedy}") from None
        if version not in range(1, FORMAT + 1):
            raise HstrError(f"{path} has weights format {version}, not {FORMAT}: update hstr_ros")
        tensors, blobs, ranges = (
            {name[len(kind) :]: value for name, value in arrays.items() if name.startswith(kind)}
            for kind in ("tensor/", "graph/", "range/")
        )
        if not all(np.isfinite(tensor).all() for tensor in (*tensors.values(), *ranges.values())):
            raise HstrError(f"{path} holds values that are not finite: train again at a lower rate")
        graphs = {name: blob.tobytes() for name, blob in blobs.items()}
        if version < 3 and model in _WITH_LITE:
            graphs = _with_shipped_lite_graphs(model, graphs)
        tensors = add_carrying(tensors) if lacks_carrying(tensors) else tensors
        # Older files do not say, and their pictures were never back-projected.
        return cls(
            model, settings, tensors, graphs, ranges, bool(header.get("adapted", version < 3))
        )

    def save(self, path: Path) -> None:
        header = json.dumps(
            {
                "format": FORMAT,
                "model": self.model,
                "settings": self.settings,
                "adapted": self.adapted,
            }
        )
        blobs = {"header": header.encode(), **{f"graph/{n}": g for n, g in self.graphs.items()}}
        arrays: dict[str, Any] = {f"tensor/{name}": value for name, value in self.tensors.items()}
        arrays.update((name, np.frombuffer(blob, np.uint8)) for name, blob in blobs.items())
        arrays.update((f"range/{name}", value) for name, value in self.ranges.items())
        with path.open("wb") as file:
            np.savez_compressed(file, **arrays)

    def graph(self, name: str) -> onnx.ModelProto:
        """A stored graph with its parameters filled in."""
        import onnx

        model = onnx.load_from_string(self.graphs[name])
        for parameter in model.graph.initializer:
            if parameter.name in self.tensors:
                filled = onnx.numpy_helper.from_array(self.tensors[parameter.name], parameter.name)
                parameter.CopyFrom(filled)
        return model


_WITH_LITE = "lite", "lite-large", "geometry"
_EVIDENCE = [f"trunk.sides.{side}.evidence.weight" for side in (0, 1)]


def lacks_carrying(tensors: Mapping[str, Any]) -> bool:
    """Whether these are format 1's `lite`, which had no input to mark carried pixels."""
    return all(name in tensors and tensors[name].shape[1:2] == (5,) for name in _EVIDENCE)


def add_carrying(tensors: Mapping[str, Any]) -> dict[str, Any]:
    """That input gets no weight, so the network computes what it did."""
    return {**tensors, **{name: np.insert(tensors[name], 4, 0, axis=1) for name in _EVIDENCE}}


def _with_shipped_lite_graphs(model: str, graphs: Mapping[str, bytes]) -> dict[str, bytes]:
    """Before format 3, `lite`'s graphs aligned the reference too. Its parameters are as they were.

    The shipped graphs serve parameters of any width.
    """
    shipped = Weights.load(SHIPPED / f"{model}.npz").graphs
    own = {name: graph for name, graph in graphs.items() if name != "prepare"}
    return {**own, **{name: graph for name, graph in shipped.items() if name.startswith("fuse")}}
