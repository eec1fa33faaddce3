"""Outputs that appear whole or not at all, and never replace anything."""

from __future__ import annotations

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

from hstr_ros.errors import HstrError
from hstr_ros.interrupts import stop_on_signals


@contextmanager
def new_output(path: str | Path) -> Iterator[Path]:
    """Yield a path at which to create a file or a folder. It moves to `path` on success.

    The temporary path has the same name, and lies on the same disk. An error, Ctrl-C or SIGTERM
    removes it. `path` may be an empty folder, which then receives the new folder's contents.
    """
    path = Path(path)
    _check_free(path)
    target = path.resolve()
    nearest = next(folder for folder in (target, *target.parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise HstrError(f"cannot write {path}: {nearest} is not a writable folder; choose another")
    with stop_on_signals(), tempfile.TemporaryDirectory(".partial", ".hstr-", nearest) as scratch:
        temporary = Path(scratch) / target.name
        yield temporary
        _check_free(path, Path(scratch))
        if target.is_dir():
            for entry in list(temporary.iterdir()):
                entry.rename(target / entry.name)
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            temporary.rename(target)


def unused_name(stem: str) -> Path:
    """The first of stem, stem_2, stem_3 and so on that names nothing."""
    path, number = Path(stem), 1
    while os.path.lexists(path):
        number += 1
        path = Path(f"{stem}_{number}")
    return path


def _check_free(path: Path, ours: Path | None = None) -> None:
    if path.is_dir() and not path.suffix and set(path.resolve().iterdir()) <= {ours}:
        return
    if os.path.lexists(path):
        raise HstrError(f"{path} already exists: choose another name, or remove it first")
