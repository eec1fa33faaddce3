"""Write report.json, and report.html, which needs no other file."""

from __future__ import annotations

import base64
import html
import json
from pathlib import Path
from typing import Any, Iterable, Sequence

import cv2
import numpy as np

from hstr_ros.core.images import size_of

_METRICS = {
    "psnr": ("PSNR, dB", 2),
    "psnr_overlap": ("in overlap", 2),
    "ssim": ("SSIM", 4),
    "ms_per_frame": ("ms a frame", 1),
}
_SIDES = "fused", "bicubic"
_ROWS = 50
_SHOWN = 320, 240
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 62em; margin: 2em auto; padding: 0 1em }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums }}
th, td {{ padding: .2em 1.5em .2em 0; border-bottom: 1px solid #ccc; text-align: left }}
figure {{ display: inline-block; margin: 1.5em .4em 0 0 }}
</style>
<h1>{title}</h1>
{summary}
{pictures}
<h2>{clips_heading}</h2>
{clips}
<h2>Settings</h2>
{settings}
</html>
"""


def summary(report: dict[str, Any]) -> list[list[str]]:
    """The main figures as a table, with its heading."""
    metrics = [metric for metric in _METRICS if metric in report]
    rows = [["", *(_METRICS[metric][0] for metric in metrics)]]
    for side, name in zip(_SIDES, (report["settings"]["model"], "bicubic")):
        rows.append([name, *(_figure(report, metric, side) for metric in metrics)])
    return rows


def write_report(folder: Path, report: dict[str, Any], example: Sequence[np.ndarray]) -> None:
    """`example` is one frame as bicubic, fused and true."""
    settings = report["settings"]
    clips = sorted(report["clips"], key=lambda row: row["psnr"]["fused"] - row["psnr"]["bicubic"])
    columns = [(metric, side) for metric in ("psnr", "ssim") for side in _SIDES]
    rows = [["Clip", "Frames", *(f"{metric.upper()}, {side}" for metric, side in columns)]]
    for row in clips[:_ROWS]:
        rows.append([row["name"], row["frames"], *(_figure(row, *column) for column in columns)])
    page = _PAGE.format(
        title=html.escape(f"{settings['model']} on {settings['kind']}: {report['frames']} frames"),
        summary=_table(summary(report)),
        pictures="".join(map(_picture, ("Bicubic", "Fused", "Truth"), example)),
        clips_heading=f"{len(rows) - 1} of {len(clips)} clips, the smallest gain first",
        clips=_table(rows),
        settings=_table([("Name", "Value"), *(x for x in settings.items() if x[1] is not None)]),
    )
    folder.mkdir()
    (folder / "report.json").write_text(json.dumps(report, indent=1) + "\n")
    (folder / "report.html").write_text(page, "utf-8", "replace")


def _figure(scores: dict[str, Any], metric: str, side: str) -> str:
    return f"{scores[metric][side]:.{_METRICS[metric][1]}f}"


def _table(rows: Iterable[Sequence[Any]]) -> str:
    lines: list[str] = []
    for row in rows:
        tag = "td" if lines else "th"
        cells = "".join(f"<{tag}>{html.escape(str(cell))}</{tag}>" for cell in row)
        lines.append(f"<tr>{cells}</tr>")
    return "\n".join(["<table>", *lines, "</table>"])


def _picture(name: str, image: np.ndarray) -> str:
    """The centre, pixel for pixel."""
    left, top = (max(0, (full - shown) // 2) for full, shown in zip(size_of(image), _SHOWN))
    png = cv2.imencode(".png", image[top : top + _SHOWN[1], left : left + _SHOWN[0]])[1]
    source = f"data:image/png;base64,{base64.b64encode(png.tobytes()).decode()}"
    return f'<figure><img alt="{name}" src="{source}"><figcaption>{name}</figcaption></figure>'
