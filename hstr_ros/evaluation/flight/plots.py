"""Line plots as inline SVG."""

from __future__ import annotations

import math
from html import escape
from typing import Mapping, Sequence

_WIDTH, _HEIGHT = 480, 230
_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 14, 10, 40
_DOTS = 40  # points, up to which each is marked


def plot(
    title: str,
    x_label: str,
    lines: Mapping[str, Sequence[tuple[float, float]]],
    colours: Mapping[str, str],
    y_range: Sequence[float] = (),
) -> str:
    """A figure with its legend, or nothing if there are no points. `y_range` is always in view."""
    points = [point for line in lines.values() for point in line]
    if not points:
        return ""
    xs, ys = _ticks([x for x, _ in points], 6), _ticks([*y_range, *(y for _, y in points)], 4)
    floor = _HEIGHT - _BOTTOM

    def across(x: float) -> str:
        return f"{_LEFT + (x - xs[0]) / (xs[-1] - xs[0]) * (_WIDTH - _LEFT - _RIGHT):.1f}"

    def down(y: float) -> str:
        return f"{floor - (y - ys[0]) / (ys[-1] - ys[0]) * (floor - _TOP):.1f}"

    parts = [f'<text x="{across((xs[0] + xs[-1]) / 2)}" y="{_HEIGHT - 4}">{escape(x_label)}</text>']
    parts += [f'<text x="{across(x)}" y="{floor + 17}">{x:g}</text>' for x in xs]
    for y in ys:
        parts.append(f'<path class="rule" d="M{_LEFT} {down(y)}H{_WIDTH - _RIGHT}"/>')
        parts.append(f'<text class="y" x="{_LEFT - 7}" y="{down(y)}" dy="4">{y:g}</text>')
    for name, line in lines.items():
        path = " ".join(f"{across(x)},{down(y)}" for x, y in line)
        parts.append(f'<polyline stroke="{colours[name]}" points="{path}"/>')
        parts += [
            f'<circle fill="{colours[name]}" cx="{across(x)}" cy="{down(y)}" r="2.6"/>'
            for x, y in (line if len(line) <= _DOTS else ())
        ]
    legend = "".join(
        f'<span><i style="background:{colours[name]}"></i>{escape(name)}</span>' for name in lines
    )
    return (
        f'<figure class="card"><h3>{escape(title)}</h3>'
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">'
        f'{"".join(parts)}</svg><figcaption class="legend">{legend}</figcaption></figure>'
    )


def _ticks(values: Sequence[float], count: int) -> list[float]:
    """About `count` round steps that span the values."""
    least, most = min(values), max(values)
    if most - least < 1e-4:
        margin = abs(least) / 10 or 1
        least, most = least - margin, most + margin
    rough = (most - least) / count
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 2.5, 5, 10) if power * factor >= 0.8 * rough)
    first, last = math.floor(least / step + 1e-6), math.ceil(most / step - 1e-6)
    return [round(index * step, 9) for index in range(first, last + 1)]
