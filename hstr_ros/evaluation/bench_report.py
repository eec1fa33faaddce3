"""The benchmark's table, and the computer that it is for."""

from __future__ import annotations

import math
import os
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any, Mapping, Sequence

import cv2

from hstr_ros.evaluation.bench import BASELINE, Row

_LIBRARIES = (
    "hstr_ros",
    "numpy",
    "numba",
    "openvino",
    "onnxruntime",
    "torch",
    "tensorrt",
    "torch2trt",
)


def computer() -> dict[str, str]:
    def read(path: str) -> str:
        return Path(path).read_text().strip("\0\n") if Path(path).exists() else ""

    name = re.search(r"^model name\s*: (.*)", read("/proc/cpuinfo"), re.MULTILINE)
    versions = {"Python": platform.python_version(), "OpenCV": cv2.__version__}
    for library in _LIBRARIES:
        versions.update((library, each.version) for each in metadata.distributions(name=library))
    about = {
        "board": read("/proc/device-tree/model"),
        "power mode": read("/var/lib/nvpmodel/status"),
        "processor": f"{name[1] if name else platform.machine()}, "
        f"{len(os.sched_getaffinity(0))} cores",
        "software": ", ".join(f"{library} {version}" for library, version in versions.items()),
    }
    return {key: value for key, value in about.items() if value}


def records(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """A speed-up compares the time for one pixel with the baseline's."""
    costs = {row: row.timing.mean_ms / math.prod(row.size) for row in rows}
    baseline = next((costs[row] for row in rows if row.name == BASELINE), None)

    def speed_up(row: Row) -> float | None:
        fuses = row.name == BASELINE or row.psnr is not None or row.agreement is not None
        return baseline / costs[row] if fuses and baseline else None

    return [
        {
            "name": row.name,
            "size": "{}x{}".format(*row.size),
            **row.timing._asdict(),
            "fps": 1000 / row.timing.mean_ms if row.rate else None,
            "speed_up": speed_up(row),
            "psnr": row.psnr,
            "agreement_db": row.agreement,
            "runs_on": row.runs_on,
        }
        for row in rows
    ]


def table(rows: Sequence[Row]) -> str:
    columns = {
        "name": ("what", "{}"),
        "size": ("output", "{}"),
        "mean_ms": ("ms a frame", "{:.1f}"),
        "p99_ms": ("99% within", "{:.1f}"),
        "fps": ("frames/s", "{:.1f}"),
        "speed_up": ("speed-up", "{:.1f}x"),
        "psnr": ("PSNR", "{:.2f}"),
        "runs_on": ("runs on", "{}"),
    }
    text = [markdown(records(rows), columns)]
    text += [
        "\nAt {}x{}, hstrnet and the published network agree to ".format(*row.size)
        + f"{row.agreement:.1f} dB{'' if row.psnr else ', with random weights'}."
        for row in rows
        if row.agreement is not None
    ]
    return "\n".join(text)


def tracking_table(rows: Sequence[Mapping[str, Any]]) -> str:
    columns = {name: (name, "{}") for name in ("clip", "cameras", "frames")}
    columns.update((name, (f"IDF1, {name}", "{:.1f}")) for name in ("bicubic", "fused", "truth"))
    return markdown(rows, {**columns, "gap_closed": ("gap closed", "{:.0%}")})


def recall_table(rows: Sequence[Mapping[str, Any]]) -> str:
    columns = {name: (name, "{}") for name in ("clip", "labelled")}
    columns.update((name, (f"found, {name}", "{}")) for name in ("bicubic", "fused", "truth"))
    return markdown(rows, columns)


def markdown(rows: Sequence[Mapping[str, Any]], columns: Mapping[str, tuple[str, str]]) -> str:
    """It reads in a terminal and pastes into a report. Each column has a title and a format."""
    lines = [[title for title, _ in columns.values()]]
    for row in rows:
        cells = ((row[key], form) for key, (_, form) in columns.items())
        lines.append(["" if value is None else form.format(value) for value, form in cells])
    widths = [max(map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
