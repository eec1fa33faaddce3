"""Labels in MOT format: frame, id, left, top, width, height, and optionally more."""

from __future__ import annotations

import csv
import re
import sqlite3
import weakref
from pathlib import Path
from typing import Iterator, TextIO

import numpy as np

from hstr_ros.errors import HstrError
from hstr_ros.perception.detections import MAX_COORDINATE, MAX_DETECTIONS, Detections

MAX_LINE = 4096  # characters
GROUPED = r"[-+]?[1-9]\d{{0,2}}([{}]\d{{3}})+"  # a number whose thousands that mark could part
FORM = "write each row as frame,id,left,top,width,height"
# What a header may call each column, without bb, box and punctuation, likeliest first.
NAMES = (
    r"frame\w* fn f",
    r"(track|object|obj|target|person)?id(entity)?",
    r"left xmin x1 x",
    r"top ymin y1 y",
    r"width w",
    r"height h",
    r"conf\w* score flag consider\w* notignored active valid mark",  # optional
)


class Labels:
    """A label file, checked at once and then kept on disk, since its rows come in any order.

    Frames count from 1, or from 0 in a file that has a frame 0. Pixels count from 0, or from 1 in
    MOTChallenge's layout, where the file is SEQUENCE/gt/gt.txt.
    """

    def __init__(self, path: str | Path) -> None:
        self._store = store = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, store.close)
        store.execute(
            "CREATE TABLE labels (frame, id, x, y, width, height, counts, PRIMARY KEY (frame, id))"
            " WITHOUT ROWID"
        )
        try:
            with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
                marks = {_decimal_mark(cell) for _, _, cells in _rows(file) for cell in cells}
                file.seek(0)
                for number, line, cells in _rows(file):
                    self._add(number, _numbers(number, line, cells, marks))
        except OSError as error:
            raise HstrError(f"cannot read labels {path} ({error.strerror}): name a file") from None
        except HstrError as error:
            raise HstrError(f"{path}, {error}") from None
        first, last, most = store.execute(
            "SELECT MIN(frame), MAX(frame), MAX(n) FROM"
            " (SELECT frame, COUNT(*) AS n FROM labels GROUP BY frame)"
        ).fetchone()
        if first is None:
            raise HstrError(f"{path} holds no labels: {FORM}")
        if most > MAX_DETECTIONS:
            raise HstrError(f"{path} has {most} labels in a frame: use at most {MAX_DETECTIONS}")
        self._offset = int(first == 0)
        self._first_pixel = int(Path(path).resolve().parts[-2:] == ("gt", "gt.txt"))
        self.last_frame: int = last + self._offset

    def frame(self, number: int) -> Detections:
        """The objects in a frame, counted from 1. A score of 0 marks one that is to be ignored."""
        query = "SELECT * FROM labels WHERE frame = ?"
        rows = self._store.execute(query, [int(number) - self._offset]).fetchall()
        table = np.array(rows, float).reshape(-1, 7)
        labels = Detections.of(table[:, 2:6], table[:, 6], ids=table[:, 1].astype(np.int64))
        return labels.moved(shift=-self._first_pixel)

    def _add(self, number: int, row: list[float]) -> None:
        frame, identity, *box = row[:6]
        if not all(0 <= value < 2**53 and value % 1 == 0 for value in (frame, identity)):
            raise HstrError(
                f"line {number} has frame {frame:g} and id {identity:g}: "
                "give whole numbers from 0 up, with an id for each object"
            )
        if not all(abs(value) < MAX_COORDINATE for value in box) or min(box[2:]) < 0:
            raise HstrError(f"line {number} has the box {box}: {FORM}, in pixels")
        values = int(frame), int(identity), *box, int(row[6:7] != [0])
        insert = "INSERT OR IGNORE INTO labels VALUES (?, ?, ?, ?, ?, ?, ?)"
        if not self._store.execute(insert, values).rowcount:
            query = "SELECT * FROM labels WHERE frame = ? AND id = ?"
            if self._store.execute(query, values[:2]).fetchone() != values:
                raise HstrError(
                    f"line {number} has a second box for id {identity:g} in frame {frame:g}: "
                    "give each object its own id"
                )


def format_rows(frame: int, tracks: Detections) -> Iterator[str]:
    """A frame's lines. No score is written as 0, which would mark its row as one to ignore."""
    for number, box, score in zip(tracks.ids, tracks.boxes, np.maximum(tracks.scores, 0.01)):
        yield f"{frame},{number},{','.join(f'{x:.2f}' for x in box)},{score:.2f},-1,-1,-1\n"


def _rows(file: TextIO) -> Iterator[tuple[int, str, list[str]]]:
    """Each row's line number, line and cells. Titles and a header may come before the first."""
    columns, started = list(range(len(NAMES))), False
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), ""), 1):
        if "\0" in line or len(line) >= MAX_LINE:
            raise HstrError(f"line {number} is not a row of text: save the file as UTF-8 text")
        cells = _cells(re.sub(r"(^|\s)#.*", "", line))
        if not any(cells):
            continue
        numbers = sum(bool(re.fullmatch(r"[-+]?\d[.,\d]*", cell)) for cell in cells)
        if not started and numbers < min(3, len(cells)):
            columns = _columns(cells, number) or columns
            continue
        started = True
        chosen = [cells[column] if column < len(cells) else "" for column in columns]
        yield number, line, chosen[:6] + list(filter(None, chosen[6:]))


def _cells(line: str) -> list[str]:
    line = line.replace("\ufeff", "").replace("\x1a", "").replace("\u2212", "-")
    mark = next((mark for mark in ";\t|," if line.count(mark) >= 5), None)
    cells = (
        next(csv.reader([line], delimiter=mark, skipinitialspace=True)) if mark else line.split()
    )
    return [re.sub(r"(?<=\d)[\s'’](?=\d{3})", "", cell.strip().strip(",")) for cell in cells]


def _decimal_mark(cell: str) -> str:
    """The point or comma that can only be this number's decimal mark, or nothing."""
    mark = re.search(r"[.,](?=\d*([eE][-+]?\d+)?$)", cell)
    return mark[0] if mark and not re.fullmatch(GROUPED.format(mark[0]), cell) else ""


def _numbers(number: int, line: str, cells: list[str], marks: set[str]) -> list[float]:
    """A row's values. The decimal `marks` of the whole file say what 1,101 and 1.101 mean."""
    values = []
    for column, cell in enumerate(cells):
        decimal = _decimal_mark(cell) or ("," if marks - {""} == {","} else ".")
        if column < 2:  # frames and ids are whole
            decimal = _decimal_mark(cell)
        elif re.fullmatch(GROUPED.format(","), cell) and len(marks - {""}) != 1:
            raise HstrError(
                f"line {number} has {cell!r}, which may be a decimal or thousands: "
                "save the file with decimal points and no thousands separators"
            )
        whole, _, fraction = cell.partition(decimal) if decimal else (cell, "", "")
        if re.fullmatch(GROUPED.format(".,"), whole):
            whole = re.sub("[.,]", "", whole)
        try:
            values.append(float(f"{whole}.{fraction}" if fraction else whole))
        except ValueError:
            raise HstrError(f"line {number} is {line.strip()[:80]!r}: {FORM}") from None
    return values


def _columns(cells: list[str], number: int) -> list[int] | None:
    """Where a header puts each column, or None for a line that does not name them all."""
    names = [re.sub(r"b?box|bb|[\W_]", "", cell.lower()) for cell in cells]
    found = [
        next((n for x in choices for n, name in enumerate(names) if re.fullmatch(x, name)), None)
        for choices in map(str.split, NAMES)
    ]
    if None not in found[:6]:
        return [column for column in found if column is not None]
    if {"x2", "xmax", "right", "cx", "xc", "xcenter"} & set(names):
        raise HstrError(f"line {number} names other columns than MOT's: {FORM}")
    return None
