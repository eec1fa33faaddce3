"""The paper's scheme for raising the frame rate four times, for any ratio of frame rates."""

from __future__ import annotations

from typing import Any, Callable, Sequence, TypeVar

Picture = TypeVar("Picture")


def _mean(first: Any, second: Any) -> Any:
    return (first + second) / 2


def fuse_gap(
    fuse: Callable[[Any, Picture], Picture],
    lows: Sequence[Any],
    before: Picture,
    after: Picture,
    mean: Callable[[Picture, Picture], Picture] = _mean,
) -> list[Picture]:
    """One result for each of `lows`, the frames between the references `before` and `after`.

    `fuse(low, reference)` returns a picture that can serve as a reference itself. The frames next
    to a reference fuse with it, and those further in with these results. A middle frame is fused
    from both sides and averaged; the default `mean` suits floating-point arrays and tensors.
    """
    half, early, late = len(lows) // 2, [before], [after]
    for index in range(half):
        early.append(fuse(lows[index], early[-1]))
        late.append(fuse(lows[-1 - index], late[-1]))
    if len(lows) % 2:
        early.append(mean(fuse(lows[half], early[-1]), fuse(lows[half], late[-1])))
    return early[1:] + late[:0:-1]
