"""A detector's class names, from wherever its makers left them."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping, Sequence

import yaml

from hstr_ros.errors import HstrError

MAX_BYTES = 2**22
REMEDY = "give a text file with one name a line, or YAML or JSON with `names` or `id2label`"


def class_names(
    given: str | Path | Sequence[str] | None, model: Path, metadata: Mapping[str, str]
) -> dict[int, str]:
    """Those given, as a list or a file; else Ultralytics' metadata; else Hugging Face's config."""
    if given:
        in_file = isinstance(given, (str, Path))
        names = _read(Path(str(given)).expanduser()) if in_file else _numbered(given)
        if not names:
            raise HstrError(f"{given} holds no class names: {REMEDY}")
        return names
    if "names" in metadata:
        return _numbered(_parse(metadata["names"], model))
    beside = model.with_name("config.json")
    return _read(beside) if beside.exists() else {}


def read_settings(path: Path) -> Any:
    """The contents of a YAML or JSON file."""
    return _parse(_text(path).expandtabs(), path)


def _read(path: Path) -> dict[int, str]:
    if path.suffix.lower() not in (".yaml", ".yml", ".json"):
        return _numbered([line for line in _text(path).splitlines() if line.strip()])
    content = read_settings(path)
    if isinstance(content, dict):
        content = content.get("names") or content.get("id2label") or content
    return _numbered(content)


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise HstrError(f"{path} is over {MAX_BYTES >> 20} MB: {REMEDY}")
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise HstrError(f"cannot read {path} as UTF-8 text ({error}): {REMEDY}") from None


def _parse(text: str, origin: Path) -> Any:
    try:
        return yaml.load(text, yaml.BaseLoader)  # all stays text, a class called "no" too
    except yaml.YAMLError as error:
        raise HstrError(f"cannot parse {origin} ({' '.join(str(error).split())})") from None


def _numbered(names: Any) -> dict[int, str]:
    if isinstance(names, (list, tuple)):
        names = dict(enumerate(names))
    pairs = names.items() if isinstance(names, dict) else ()
    return {int(key): str(name).strip() for key, name in pairs if str(key).isdecimal()}
