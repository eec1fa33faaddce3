"""TensorRT engines, built through torch2trt. Until one is ready, its graph runs as in `cuda`."""

from __future__ import annotations

import weakref
from importlib.util import find_spec
from typing import Mapping

import tensorrt as trt
from torch import Tensor

from hstr_ros.backends.cuda import Cuda
from hstr_ros.backends.tensorrt.cache import Recipe, fingerprint
from hstr_ros.backends.tensorrt.order import Order
from hstr_ros.core.images import Size
from hstr_ros.core.weights import Weights
from hstr_ros.errors import HstrError


class TensorRT(Cuda):
    name = "tensorrt"

    def __init__(self, weights: Weights) -> None:
        _check_software()
        super().__init__(weights)
        self.note = f"tensorrt {trt.__version__} on {self.gpu}, with FP16 engines from torch2trt"
        self._news = ""  # the end of the note
        self._fingerprint = fingerprint(weights, self.gpu)
        self._orders: dict[str, Order] = {}  # for each graph, at the size that it last ran at
        weakref.finalize(self, cancel_orders, self._orders)

    def uses_engine(self, graph: str) -> bool:
        """All but those that see no low frame: they do a few sums, once for each reference."""
        return any("height" in shape for _, shape in self.graphs[graph].inputs.values())

    def order(self, graph: str, low_size: Size) -> Order:
        """Load a graph's engine from the cache, or start to build it."""
        order = self._orders.get(graph)
        if order is None or order.recipe.low_size != low_size:
            if order:
                order.cancel()
            recipe = Recipe(self.weights, graph, low_size, self._fingerprint)
            order = self._orders[graph] = Order(recipe)
        return order

    def wait(self) -> None:
        for order in self._orders.values():
            order.wait()
        self._report()

    def _compute(self, graph: str, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        if not self.uses_engine(graph):
            return super()._compute(graph, inputs)
        ports = self.graphs[graph].inputs
        axes = {a: n for name, x in inputs.items() for a, n in zip(ports[name][1], x.shape)}
        order = self.order(graph, (axes["width"], axes["height"]))
        self._report()
        if order.failure and self.named:
            raise HstrError(f"{order.failure}: use backend cuda or auto")
        if order.engine and order.recipe.admits(axes):
            return order.engine.run(inputs)
        return super()._compute(graph, inputs)

    def _report(self) -> None:
        orders = self._orders.values()
        news = [order.failure for order in orders if order.failure]
        waiting = [str(order.recipe) for order in orders if not (order.engine or order.failure)]
        if waiting:
            news.append(f"building {' and '.join(waiting)}, which takes minutes")
        if waiting or (news and not self.named):
            news.append("those frames go through cuda")
        self.unready = bool(news)
        lasting = self.note[: len(self.note) - len(self._news)]
        self._news = "".join(f"; {each}" for each in news)
        self.note = lasting + self._news


def _check_software() -> None:
    if not (8, 5) <= tuple(map(int, trt.__version__.split(".")[:2])) < (11, 0):
        raise HstrError(
            f"torch2trt cannot build these engines with TensorRT {trt.__version__}: "
            "install a version from 8.5 to 10, or use backend cuda"
        )
    for module in "torch2trt", "onnx_graphsurgeon":  # only the builder's process imports them
        if not find_spec(module):
            raise HstrError(
                f"the tensorrt backend needs {module}: install it, as in docs/jetson.md"
            )


def cancel_orders(orders: Mapping[str, Order]) -> None:
    for order in orders.values():
        order.cancel()
