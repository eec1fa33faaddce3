"""What the models have in common that correct `lite`'s picture with a stage of their own."""

from __future__ import annotations

from functools import partial
from typing import Mapping, Sequence

import torch
from torch import Tensor

from hstr_ros.core.optics import CELL
from hstr_ros.networks.graph import Graph, Input, Network
from hstr_ros.networks.lite import Lite, Pixels


class Staged(Network):
    """`forward` takes a tile, as `runners.stage.Inputs` cuts it.

    It returns the output's cells, and whatever else a loss needs: training on several processes
    follows only what is returned.
    """

    def __init__(self) -> None:
        super().__init__()
        self.base, self.pixels = Lite(), Pixels()

    def ports(self) -> dict[str, Mapping[str, tuple[str, int]]]:
        """For each of the stage's graphs, the type and channels of its planes."""
        raise NotImplementedError

    def graphs(self) -> dict[str, Graph]:
        graphs = {
            name: Graph(self, graph.step, graph.inputs, graph.outputs, graph.sizes)
            for name, graph in self.base.graphs().items()
        }
        for graph, ports in self.ports().items():
            inputs: dict[str, Input] = {"blur": (torch.float32, (1,))}
            for name, (dtype, channels) in ports.items():
                inputs[name] = getattr(torch, dtype), (1, "height", "width", channels)
            step = partial(self._refine, list(inputs))
            graphs[graph] = Graph(self, step, inputs, ["image", "level"])
        return graphs

    def _refine(self, names: Sequence[str], *values: Tensor) -> tuple[Tensor, Tensor]:
        cells, _ = self.forward(dict(zip(names, values)))
        return self.pixels(cells, CELL), cells.mean((2, 3))  # 8-bit pixels would hide a NaN
