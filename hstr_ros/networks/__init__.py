"""The PyTorch models, one file each."""

from __future__ import annotations

import torch

from hstr_ros.core.weights import Weights
from hstr_ros.errors import HstrError
from hstr_ros.networks.geometry import Geometry
from hstr_ros.networks.graph import Network
from hstr_ros.networks.hstrnet import HSTRNet
from hstr_ros.networks.lite import Lite
from hstr_ros.networks.lite_large import LiteLarge

NETWORKS: dict[str, type[Network]] = {
    kind.name: kind for kind in (Lite, LiteLarge, HSTRNet, Geometry)
}


def from_weights(weights: Weights) -> Network:
    try:
        network = NETWORKS[weights.model](**weights.settings)
        network.load_state_dict({n: torch.from_numpy(t) for n, t in weights.tensors.items()})
    except (KeyError, TypeError, RuntimeError) as error:
        raise HstrError(
            f"these weights do not fit the {weights.model} network ({error}): "
            "use ones that `hstr train` wrote, or update hstr_ros"
        ) from None
    return network.eval()
