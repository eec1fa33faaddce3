"""The settings of a training run, and the YAML files that hold them."""

from __future__ import annotations

import difflib
import math
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Mapping

import yaml

from hstr_ros.errors import HstrError

SHIPPED = "shipped"  # as `weights`: the ones that come with the package
_MODEL_DEFAULTS: dict[str, dict[str, Any]] = {
    "lite": {},
    "lite-large": {"crop": 128, "rate": 7e-4},  # at 2e-3, whole layers of ReLUs die
    "hstrnet": {"crop": 128, "optimizer": "adam", "rate": 3e-4},
    "geometry": {"crop": 128, "steps": 5000, "rate": 2e-3},
}
_REFINER_DEFAULTS: dict[str, Any] = {"batch": 6, "steps": 8000, "rate": 1.5e-3, "decay": 1.0}
_ONLY_FOR = {
    **dict.fromkeys(["gap", "rotation", "flip"], "hstrnet"),
    "stage": "geometry",
    "part": "lite-large",
}
_LOSSES = {
    "lite": ["psnr"],
    "lite-large": ["psnr"],
    "hstrnet": ["psnr", "l1"],
    "geometry": ["psnr", "l1", "contextual"],
}
TWO_CAMERAS, THIRD_CAMERA, ADAPTATION = STAGES = "two-cameras", "third-camera", "adaptation"
REFINER = "refiner"


def _number(default: float, least: float, most: float, text: str) -> Any:
    return field(default=default, metadata={"range": (least, most), "help": text})


def _choice(choices: tuple[str, ...], text: str) -> Any:
    return field(default=choices[0], metadata={"choices": choices, "help": text})


@dataclass(frozen=True)
class Recipe:
    model: str = _choice(tuple(_MODEL_DEFAULTS), "the network")
    settings: dict[str, Any] = field(default_factory=dict)  # the network's own arguments
    data: list[str] = field(default_factory=list)
    weights: str = ""  # to start from
    base: str = ""  # lite-large and geometry: weights of lite, to replace those inside
    steps: int = _number(20_000, 1, 10**9, "how many batches to learn from")
    epochs: float = _number(0.0, 0, 10**6, "passes over the data, in place of steps")
    batch: int = _number(16, 1, 1024, "crops in a batch, for each process")
    crop: int = _number(160, 32, 2048, "the side of a crop, in output pixels")
    optimizer: str = _choice(("muon", "adam"), "the optimizer")
    rate: float = _number(3e-3, 1e-9, 1, "the peak learning rate; a tenth when fine-tuning")
    decay: float = _number(0.8, 0, 1, "the last share of the run, over which the rate falls to 0")
    schedule: str = _choice(("linear", "cosine"), "the shape of that fall")
    loss: str = _choice(("psnr", "l1", "contextual"), "the loss; both lites have only psnr")
    stage: str = _choice(STAGES, "geometry: the stage of its training")
    part: str = _choice(("stage", REFINER), "lite-large: the part that learns")
    gap: int = _number(3, 1, 16, "hstrnet: the most frames between a frame and its reference")
    rotation: float = _number(0.0, 0, 180, "hstrnet: turn crops by up to this many degrees")
    flip: float = _number(0.5, 0, 1, "hstrnet: the odds of a flip, for each axis")
    precision: str = _choice(("auto", "float32"), "auto is mixed where the hardware has it")
    seed: int = _number(0, 0, 2**32 - 1, "of the first weights and of the crops")
    save_every: int = _number(500, 1, 10**9, "steps between checkpoints and validations")

    def to_yaml(self) -> str:
        unused = [key for key, model in _ONLY_FOR.items() if model != self.model]
        values = {key: value for key, value in asdict(self).items() if key not in unused}
        return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


FIELDS = {each.name: each for each in fields(Recipe)}


def make_recipe(config: Path | None, flags: Mapping[str, Any]) -> Recipe:
    """The model's defaults, under the file's values, under the flags."""
    values = _read(config) if config else {}
    given = _checked(flags, Path())
    if "steps" in given:
        values.pop("epochs", None)
    settings = {**values.get("settings", {}), **given.get("settings", {})}
    values = {**values, **given, "settings": settings}
    model = values.get("model", Recipe.model)
    defaults = dict(_REFINER_DEFAULTS if values.get("part") == REFINER else _MODEL_DEFAULTS[model])
    if values.get("weights"):
        defaults["rate"] = round(defaults.get("rate", Recipe.rate) / 10, 9)
    recipe = Recipe(**{**defaults, **values})
    for key, owner in _ONLY_FOR.items():
        if model != owner and getattr(recipe, key) != getattr(Recipe, key):
            raise HstrError(f"{key} is for {owner} alone: remove it, or add --model {owner}")
    if recipe.base and model not in ("lite-large", "geometry"):
        raise HstrError(f"{model} has no base: remove it, or use --weights")
    if recipe.loss not in _LOSSES[model]:
        owner = next(name for name, losses in _LOSSES.items() if recipe.loss in losses)
        raise HstrError(f"{model} has no loss {recipe.loss}: remove it, or add --model {owner}")
    if recipe.stage != TWO_CAMERAS and not recipe.weights:
        raise HstrError(f"the {recipe.stage} stage follows {TWO_CAMERAS}: add --weights")
    if model in ("lite-large", "geometry"):
        from hstr_ros.core.optics import CELL
        from hstr_ros.core.ports import TILE  # too heavy for a command's help

        if recipe.crop > (most := CELL * TILE):
            raise HstrError(f"crop is {recipe.crop}: {model} works in tiles of {most} or less")
    if recipe.crop % 4:
        raise HstrError(f"crop is {recipe.crop}: use a multiple of 4")
    if recipe.epochs and not recipe.data:
        raise HstrError("epochs count passes over data: add --data FOLDER, or give --steps")
    return recipe


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            values = yaml.safe_load(file)
    except OSError as error:
        raise HstrError(f"cannot read {path} ({error.strerror}): name a YAML recipe") from None
    except (yaml.YAMLError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise HstrError(f"{path} is not YAML ({cause}): correct it, and save it as UTF-8") from None
    if not isinstance(values, dict):
        raise HstrError(f"{path} is not a recipe: write one `key: value` on each line")
    try:
        return _checked(values, path.parent)
    except HstrError as error:
        raise HstrError(f"{path}: {error}") from None


def _checked(values: Mapping[str, Any], home: Path) -> dict[str, Any]:
    """Values of the right types, with paths taken from `home`. An empty one is left unset."""
    for key in values:
        if key not in FIELDS:
            close = difflib.get_close_matches(str(key).lower(), FIELDS, 1)
            raise HstrError(f"there is no key {key!r}: use {', '.join(close or FIELDS)}")
    return {key: _value(key, value, home) for key, value in values.items() if value is not None}


def _value(key: str, value: Any, home: Path) -> Any:
    def as_path(path: Any) -> str:
        if isinstance(path, (dict, list, bool)) or not path:
            raise HstrError(f"{key} is {value!r}: give a path")
        return str((home / Path(str(path)).expanduser()).resolve())

    if key == "data":
        return [as_path(path) for path in (value if isinstance(value, list) else [value])]
    if key in ("weights", "base"):
        return value if value in ("", SHIPPED) else as_path(value)
    if key == "settings":
        if not isinstance(value, dict):
            raise HstrError(f"settings is {value!r}: write it as {{variant: full}}")
        return value
    about, whole = FIELDS[key].metadata, FIELDS[key].type == "int"
    if "choices" in about:
        if str(value).lower() not in about["choices"]:
            raise HstrError(f"{key} is {value!r}: use {' or '.join(about['choices'])}")
        return str(value).lower()
    try:
        number = float(str(value))  # to YAML, 1e-5 is text
    except ValueError:
        number = math.nan
    least, most = about["range"]
    if not least <= number <= most or (whole and number % 1):
        raise HstrError(f"{key} is {value!r}: use a {'whole ' * whole}number, {least} to {most}")
    return int(number) if whole else number
