"""Reading the four checkpoint files that HSTR-Net's authors publish."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Mapping

import torch
from torch import Tensor

from hstr_ros.core.weights import PUBLISHED
from hstr_ros.errors import HstrError

PARTS = {"motion": "ifnet", "context": "contextnet", "matching": "attention", "fusion": "unet"}
_REMEDY = f"use the four files of one checkpoint from {PUBLISHED}"
_FLOW_BLOCKS = {"coarse": "block0", "middle": "block1", "fine": "block2"}
_FLOW_LAYERS = {"down": "conv0", "units": "convblock", "up": "conv1"}
_BLOCK_LAYERS = {"qkv": "qkv", "norm": "qkv_norm", "reduction": "merge.reduction"}
_UNUSED = re.compile(r"block\d\d\.(qkv_prelu|merge\.reduction)\.weight")


def published_name(ours: str) -> tuple[str, str]:
    """The file that holds one of our tensors, and its name there."""
    stage, layer, *rest = ours.split(".")
    if stage == "motion":
        words = [_FLOW_BLOCKS[layer], _FLOW_LAYERS[rest[0]], *rest[1:]]
    elif layer == "pairs":
        words = [f"conv{int(rest[0]) + 1}", f"conv{int(rest[1]) + 1}", *rest[2:]]
    elif layer == "deformable":
        words = [f"deformconv{int(rest[0]) + 1}", rest[1]]
    elif layer == "embed":
        words = [("conv", "prelu")[int(rest[0])], rest[1]]
    elif layer == "blocks":
        words = ["block{}{}".format(*divmod(int(rest[0]), 2)), _BLOCK_LAYERS[rest[1]], rest[2]]
    elif layer == "down":
        words = [f"down{rest[0]}", f"conv{int(rest[1]) + 1}", *rest[2:]]
    elif layer == "up":
        words = [f"up{rest[0]}", *rest[1:]]
    else:
        words = ["conv", *rest]
    return PARTS[stage], ".".join(words)


def read_published(folder: Path, wanted: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The checkpoint in `folder`, under the names of `wanted` and checked against its shapes."""
    paths = {part: _find(folder, part) for part in PARTS.values()}
    states = {part: _load(path) for part, path in paths.items()}
    found = {}
    for ours, like in wanted.items():
        part, name = published_name(ours)
        tensor, path = states[part].pop(name, None), paths[part]
        if not isinstance(tensor, Tensor):
            raise HstrError(f"{path} lacks the tensor {name}: {_REMEDY}")
        if tensor.shape != like.shape:
            raise HstrError(
                f"{name} in {path} has shape {list(tensor.shape)}, "
                f"not {list(like.shape)}: {_REMEDY}"
            )
        if not tensor.isfinite().all():
            raise HstrError(f"{name} in {path} holds values that are not finite: {_REMEDY}")
        found[ours] = tensor
    for part, rest in states.items():
        for name in rest:
            if not _UNUSED.fullmatch(str(name)):
                raise HstrError(f"{paths[part]} has {name}, which HSTR-Net does not: {_REMEDY}")
    return found


def _find(folder: Path, part: str) -> Path:
    try:
        files = sorted(p for p in folder.iterdir() if p.is_file() and not p.name.startswith("."))
    except OSError as error:
        raise HstrError(f"cannot read the folder {folder} ({error.strerror}): {_REMEDY}") from None
    paths = [path for path in files if part in path.name.lower()]
    if not paths:
        raise HstrError(f"{folder} has no file with {part} in its name: {_REMEDY}")
    if len(paths) > 1:
        names = ", ".join(path.name for path in paths)
        raise HstrError(f"{folder} has several {part} files ({names}): keep one checkpoint there")
    return paths[0]


def _load(path: Path) -> dict[str, Any]:
    try:
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise HstrError(
            f"{path} is damaged or not a plain state dict ({type(error).__name__}): {_REMEDY}"
        ) from None
