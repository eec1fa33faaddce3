"""The ways to make a group's scored frames: through the Fuser, or with HSTR-Net alone."""

from __future__ import annotations

from typing import TYPE_CHECKING, Sequence, Union

import numpy as np

from hstr_ros.core.images import resize_matrix, size_of
from hstr_ros.errors import HstrError
from hstr_ros.evaluation.protocols import ClipFrame, Protocol
from hstr_ros.fusion.fuser import Fuser
from hstr_ros.fusion.hstrnet_schemes import fuse_gap
from hstr_ros.fusion.models import find_weights
from hstr_ros.recordings.video import DEFAULT_RATE

if TYPE_CHECKING:
    from torch import Tensor


class ThroughFuser:
    """Each group on its own, with the true homography. Narrow cameras are registered."""

    variant = None
    protocols: Sequence[str] = "single", "four-times", "interp"

    def __init__(self, fuser: Fuser) -> None:
        self._fuser = fuser

    @property
    def backend_note(self) -> str:
        return self._fuser.backend_note

    def __call__(self, group: Sequence[ClipFrame], protocol: Protocol) -> list[np.ndarray]:
        fuser = self._fuser
        fuser.reset()
        homography = resize_matrix(size_of(group[0].truth), size_of(group[0].low))
        for index in protocol.references:
            fuser.add_reference(group[index].truth, index / DEFAULT_RATE, homography=homography)
        for camera, image in enumerate(group[0].narrow):
            fuser.add_reference(image, 0, f"narrow{camera}")
        return [fuser.fuse(group[i].low, i / DEFAULT_RATE).image for i in protocol.scored]


class BareHstrnet:
    """As in the paper: no registration, colour match or fallback.

    It runs in float32, since the rounding of a faster backend would show in a score near 40 dB.
    """

    def __init__(self, weights: str | None, backend: str) -> None:
        if backend not in ("auto", "torch", "cuda"):
            raise HstrError(
                f"hstrnet is scored in float32 PyTorch, not {backend}: "
                "use --backend auto, torch or cuda (`hstr bench` compares the others)"
            )
        try:
            import torch

            from hstr_ros.networks import from_weights
        except ImportError as error:
            raise HstrError(f"scoring hstrnet needs PyTorch ({error}): pip install torch") from None
        gpu = backend != "torch" and torch.cuda.is_available()
        if backend == "cuda" and not gpu:
            raise HstrError("PyTorch finds no GPU: use --backend auto")
        self._device = "cuda" if gpu else "cpu"
        self._network = from_weights(find_weights("hstrnet", weights)).to(self._device)
        self._network.requires_grad_(False)
        self.variant: str = self._network.settings["variant"]
        self.protocols = ["interp"] if self.variant == "interp" else ThroughFuser.protocols
        torch.backends.cudnn.allow_tf32 = False
        where = torch.cuda.get_device_name() if gpu else "the CPU"
        self.backend_note = f"torch on {where}, eager float32"

    def __call__(self, group: Sequence[ClipFrame], protocol: Protocol) -> list[np.ndarray]:
        lows = [self._tensor(group[index].enlarged) for index in protocol.scored]
        neighbours = [self._tensor(group[index].truth) for index in protocol.references]
        if self.variant == "interp":
            neighbours += [self._tensor(group[index].enlarged) for index in protocol.references]
        if len(neighbours) == 2:
            outputs = fuse_gap(self._network, lows, neighbours[0], neighbours[1])
        else:
            outputs = [self._network(*lows, *neighbours)]
        return [(255 * x[0]).round().byte().permute(1, 2, 0).cpu().numpy() for x in outputs]

    def _tensor(self, image: np.ndarray) -> Tensor:
        import torch

        return torch.from_numpy(image).to(self._device).permute(2, 0, 1)[None] / 255


Method = Union[ThroughFuser, BareHstrnet]
