"""Write report.json, and report.html, which needs no other file and no network."""

from __future__ import annotations

import base64
import itertools
import json
import math
from pathlib import Path
from typing import Any, Mapping, Sequence

import cv2
import jinja2
import numpy as np


def write_report(folder: Path, report: Mapping[str, Any], template: str, **context: Any) -> None:
    """`template` is a file in templates/, which gets the report and the `context`."""
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(str(Path(__file__).with_name("templates"))),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.globals.update(zip=zip, cycle=itertools.cycle)
    pages.filters.update(png=_png, data_url=_data_url, lines=_lines, ticks=_ticks)
    page = pages.get_template(template).render(report=report, **context)
    folder.mkdir(exist_ok=True)
    text = json.dumps(report, indent=1, allow_nan=False, default=str)
    (folder / "report.json").write_text(text + "\n")
    (folder / "report.html").write_text(page, "utf-8", "replace")


def _data_url(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _png(image: np.ndarray) -> str:
    return _data_url(cv2.imencode(".png", image)[1].tobytes(), "image/png")


def _lines(rows: Sequence[Mapping[str, Any]], x: str, metric: str) -> dict[str, list[Any]]:
    """The points of each stream, for a plot."""
    names = rows[0][metric] if rows else ()
    return {name: [(row[x], row[metric][name]) for row in rows] for name in names}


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
