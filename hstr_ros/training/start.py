"""The network that a run starts from: a new one, or that of any checkpoint."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from hstr_ros.core.weights import Weights
from hstr_ros.errors import HstrError
from hstr_ros.fusion.models import find_weights
from hstr_ros.networks import NETWORKS, from_weights
from hstr_ros.networks.graph import Network
from hstr_ros.networks.lite_large import LiteLarge
from hstr_ros.networks.staged import Staged
from hstr_ros.training.recipe import REFINER, SHIPPED, Recipe
from hstr_ros.training.run_folder import CHECKPOINT, read_checkpoint


def from_checkpoint(state: dict[str, Any]) -> Network:
    tensors = {name: tensor.numpy() for name, tensor in state["network"].items()}
    return from_weights(Weights(state["recipe"]["model"], state["recipe"]["settings"], tensors, {}))


def first_network(recipe: Recipe) -> Network:
    torch.manual_seed(recipe.seed)
    network = _checked(_trained(recipe), recipe) if recipe.weights else new_network(recipe)
    if recipe.base:
        _put_base(network, recipe.base)
    return network


def _put_base(network: Any, path: str) -> None:
    """A model with a stage has `lite` inside, which its own runs do not train."""
    base = find_weights("lite", None if path == SHIPPED else path)
    if base.settings != network.base.settings:
        raise HstrError(f"{path} has the settings {base.settings}: use {network.base.settings}")
    network.base.load_state_dict(from_weights(base).state_dict())


def _checked(network: Network, recipe: Recipe) -> Network:
    if network.name != recipe.model:
        raise HstrError(
            f"{recipe.weights} holds weights for {network.name}: add --model {network.name}"
        )
    if {**network.settings, **recipe.settings} != network.settings:
        raise HstrError(
            f"{recipe.weights} has the settings {network.settings}, not {recipe.settings}: "
            "leave them out, or train without --weights"
        )
    return network


def new_network(recipe: Recipe) -> Network:
    kind = NETWORKS[recipe.model]
    defaults = kind().settings
    for key, value in recipe.settings.items():
        if key not in defaults:
            raise HstrError(f"{recipe.model} has no setting {key!r}: use {', '.join(defaults)}")
        if type(value) is not type(defaults[key]) or (type(value) is int and not 0 < value <= 1024):
            raise HstrError(f"the setting {key} is {value!r}: use one like {defaults[key]!r}")
    torch.manual_seed(recipe.seed)
    network = kind(**recipe.settings)
    if isinstance(network, Staged):
        _put_base(network, SHIPPED)
    if isinstance(network, LiteLarge) and recipe.part != REFINER:
        shipped: Any = from_weights(find_weights(recipe.model, None))
        network.refiner.load_state_dict(shipped.refiner.state_dict())
    return network


def _trained(recipe: Recipe) -> Network:
    if recipe.weights == SHIPPED:
        return from_weights(find_weights(recipe.model, None))
    path = Path(recipe.weights)
    if (path / CHECKPOINT).is_file():  # it is never older than the weights beside it
        path /= CHECKPOINT
    if path.is_file() and path.suffix != ".npz":
        return from_checkpoint(read_checkpoint(path))
    return from_weights(find_weights(recipe.model, path))
