"""What every command says in the same way: progress, warnings and failures."""

from __future__ import annotations

import sys
from typing import Any, Iterable, Iterator, Mapping

from hstr_ros.errors import HstrError

_OUT_OF_MEMORY = "insufficient memory", "bad_alloc", "failed to allocate", "allocate memory"


def progress(items: Iterable[Any], doing: str, total: int | None = None) -> Iterator[Any]:
    """The items, with a progress bar if standard error is a terminal."""
    from tqdm import tqdm

    return iter(tqdm(items, doing, total, leave=False, disable=None))


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"Warning: {warning}", file=sys.stderr)


def nothing_fused(reasons: Mapping[str, int]) -> HstrError:
    """For a run that had references. `reasons` has the commonest first."""
    return HstrError(
        f"no frame was fused, mostly because {next(iter(reasons))}. "
        "`hstr check` on the same input names the fix"
    )


def is_out_of_memory(error: BaseException) -> bool:
    """OpenCV, OpenVINO, ONNX Runtime and PyTorch each say so in an error type of their own."""
    return isinstance(error, MemoryError) or any(s in str(error).lower() for s in _OUT_OF_MEMORY)
