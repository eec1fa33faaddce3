"""report.html for a flight: one file, which asks nothing of the network."""

from __future__ import annotations

import base64
import itertools
from html import escape
from typing import Any, Iterable, Mapping, Sequence

import cv2
import numpy as np

from hstr_ros.evaluation.flight import BICUBIC, NO_REFERENCE, TRUTH, wording
from hstr_ros.evaluation.flight.gallery import Example, Gallery
from hstr_ros.evaluation.flight.plots import plot
from hstr_ros.evaluation.flight.style import STYLE

Report = Mapping[str, Any]

_PALETTE = "#0f7b8a", "#7b4fc9", "#c2417c", "#3f8f29", "#2f66d0"
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'"
_TIME = "seconds into the bag"


def make_page(report: Report, gallery: Gallery) -> str:
    title = escape(f"What fusion gains on {report['settings']['bag']}")
    basis = report["scored_against"]
    sections = [
        _verdict(report),
        _quality(report),
        _slider(gallery.typical(report["gain_db"]), report) if basis else "",
        _extremes(gallery, report) if basis else "",
        _section("Detection and tracking", *_tracking(report)),
        _flight(report),
        _section("The recording", *_recording(report)),
        _section("Settings", _table([("Name", "Value"), *report["settings"].items()], "words")),
    ]
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        f'<title>{title}</title>\n<style>{STYLE}</style>\n<p class="title">{title}</p>\n'
        + "\n".join(filter(None, sections))
        + "\n</html>\n"
    )


def _verdict(report: Report) -> str:
    gain = report["gain_db"]
    mood = "unknown" if gain is None else "good" if gain > 0 else "bad"
    tiles = "".join(
        f"<div><b>{escape(figure)}</b>{escape(text)}</div>"
        for figure, text in wording.tiles(report)
    )
    warnings = "".join(f"<li>{escape(text)}</li>" for text in report["warnings"])
    return (
        f'<header class="card {"bad" if report["passed"] is False else mood}">'
        f"<h1>{escape(report['verdict'])}</h1>{_note(wording.basis(report))}"
        f'<div class="tiles">{tiles}</div>{f"<ul>{warnings}</ul>" if warnings else ""}</header>'
    )


def _quality(report: Report) -> str:
    colours, parts = _colours(report), []
    for key, heading, note in (
        ("held_out", "Against held-out references", wording.HELD_OUT),
        ("truth", "Against the bag's truth", wording.TRUE),
    ):
        scores = report[key]
        if not scores or not scores["frames"]:
            continue
        plots = [
            plot(f"{name} {axis}", label, _lines(scores[rows], x, metric), colours)
            for rows, x, axis, label in (
                ("over_time", "time_s", "over time", _TIME),
                ("by_age", "age_s", "by reference age", "seconds from the nearest reference used"),
            )
            for metric, name in (("psnr", "PSNR in dB,"), ("ssim", "SSIM"))
        ]
        table = _table(wording.score_table(scores))
        parts.append(_section(heading, _note(note), table, _grid(plots)))
    return "\n".join(parts)


def _slider(example: Example, report: Report) -> str:
    plain, fused, _ = example.pictures
    model = escape(report["models"][0])
    return _section(
        "Before and after",
        _note(f"A typical frame: {_caption(example)}. Drag to compare."),
        f'<div class="slider" style="--at:50%">{_image(fused, model)}{_image(plain, BICUBIC)}'
        f"<span>{BICUBIC}</span><span>{model}</span>"
        '<input type="range" max="100" step="any" value="50" aria-label="before and after" '
        "oninput=\"this.parentNode.style.setProperty('--at', this.value + '%')\"></div>",
    )


def _extremes(gallery: Gallery, report: Report) -> str:
    truth = "held-out reference" if report["scored_against"] == "held_out" else TRUTH
    names = [escape(name) for name in (BICUBIC, report["models"][0], truth)]

    def row(example: Example) -> str:
        pictures = "".join(
            f"<figure>{_image(picture, name)}<figcaption>{name}</figcaption></figure>"
            for picture, name in zip(example.pictures, names)
        )
        heading = escape(_caption(example))
        return f'<div class="card"><h3>{heading}</h3><div class="strip">{pictures}</div></div>'

    best = _note("The part of each that gained most."), *map(row, gallery.best)
    worst = _note("The part of each with the most error left."), *map(row, gallery.worst)
    return _section("Best frames", *best) + _section("Worst frames", *worst)


def _tracking(report: Report) -> list[str]:
    if not report["tracking"]:
        return []
    return [_note(wording.tracking_note(report)), _table(wording.tracking_table(report))]


def _flight(report: Report) -> str:
    models, colours, flown = report["models"], _colours(report), report["flown"]
    rows = [
        (
            name,
            f"{flown['fused'][name]:.1%}" if name in models else None,
            f"{flown['coverage'][name]:.1%}" if name in models else None,
            f"{report['ms_per_frame'][name]:.1f}",
        )
        for name in (BICUBIC, NO_REFERENCE, *models)
    ]
    reasons = [(name, *item) for name in models for item in report["fallbacks"][name].items()]
    plots = [
        plot(title, _TIME, _lines(flown["over_time"], "time_s", key), colours, span)
        for key, title, span in (
            ("coverage", "Coverage: the share of the frame that took detail", (0, 1)),
            ("ms_per_frame", "Milliseconds a frame", (0,)),
        )
    ]
    return _section(
        "Coverage, fallbacks and time",
        _table([("", "Frames fused", "Coverage", "ms a frame"), *rows]),
        _table([("Model", "Fell back because", "Frames"), *reasons], "words") if reasons else "",
        _grid(plots),
    )


def _recording(report: Report) -> list[str]:
    cameras = report["registration"]
    rows = [
        (
            name,
            camera["frames"],
            camera["registered"],
            f"{camera['quality']:.2f}",
            f"{1000 * camera['clock_offset_s']:+.0f}",
        )
        for name, camera in cameras.items()
    ]
    lines = {
        name: [(row["time_s"], row["quality"]) for row in camera["over_time"]]
        for name, camera in cameras.items()
    }
    colours = dict(zip(cameras, itertools.cycle(_PALETTE)))
    heading = "Camera", "References paired", "Registered", "Quality", "Clock offset, ms"
    skipped = report["held_out"]["skipped"].items()
    return [
        _table(wording.gap_table(report)),
        _table([heading, *rows]) if rows else "",
        _table([("A reference was not scored because", "References"), *skipped]) if skipped else "",
        _grid([plot("Registration quality", _TIME, lines, colours, (0, 1))]),
    ]


def _lines(rows: Sequence[Report], x: str, metric: str) -> dict[str, list[tuple[float, float]]]:
    names = rows[0][metric] if rows else ()
    return {name: [(row[x], row[metric][name]) for row in rows] for name in names}


def _colours(report: Report) -> dict[str, str]:
    models = dict(zip(report["models"], itertools.cycle(_PALETTE)))
    return {BICUBIC: "#8a94a0", NO_REFERENCE: "#d9902a", **models}


def _caption(example: Example) -> str:
    return f"{example.gain:+.2f} dB at {example.time:.2f} s, {example.note}"


def _image(picture: np.ndarray, name: str) -> str:
    data = base64.b64encode(cv2.imencode(".png", picture)[1].tobytes()).decode()
    return f'<img alt="{name}" src="data:image/png;base64,{data}">'


def _section(heading: str, *parts: str) -> str:
    return f"<section><h2>{heading}</h2>{''.join(parts)}</section>" if parts else ""


def _note(text: str) -> str:
    return f'<p class="note">{escape(text)}</p>'


def _grid(figures: Iterable[str]) -> str:
    return f'<div class="grid">{"".join(figures)}</div>'


def _table(rows: Iterable[Sequence[Any]], kind: str = "figures") -> str:
    def text(cell: Any) -> str:
        cell = ", ".join(map(str, cell)) if isinstance(cell, (list, tuple)) else cell
        return "–" if cell is None else escape(str(cell))

    tags = itertools.chain(["th"], itertools.repeat("td"))
    lines = ("".join(f"<{t}>{text(cell)}</{t}>" for cell in row) for row, t in zip(rows, tags))
    return f'<div class="card {kind}"><table><tr>{"</tr><tr>".join(lines)}</tr></table></div>'
