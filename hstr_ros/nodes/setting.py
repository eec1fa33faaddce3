"""One parameter's description, and reading its value as people write it."""

from __future__ import annotations

import array
import difflib
import re
from typing import Any, Iterable, NamedTuple

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor

from hstr_ros.errors import HstrError

KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
TRUTHS = {"true": True, "1": True, "false": False, "0": False}


class Setting(NamedTuple):
    default: Any
    description: str
    limits: tuple[float, float] | None = None  # of a number, or of the sides of a size
    choices: tuple[str, ...] = ()  # words that are allowed, besides any numbers within the limits
    live: bool = False  # takes effect without a restart
    parts: tuple[str, ...] = ()  # what a list's numbers are. It ends in a size, or is all 0.

    def read(self, name: str, value: Any) -> Any:
        """The value in its proper type. It may come as text, as launch arguments do."""
        value = list(value) if isinstance(value, array.array) else value
        try:
            return self._read(value)
        except (ValueError, TypeError, KeyError, OverflowError):
            raise HstrError(f"{name} is {value!r}: use {self.remedy}") from None

    @property
    def number(self) -> type:
        """The type of the numbers: the default's or, if that is a word, the limits'."""
        return type(self.limits[0] if self.choices and self.limits else self.default)

    @property
    def remedy(self) -> str:
        span = " from {:.10g} to {:.10g}".format(*self.limits) if self.limits else ""
        if self.parts:
            numbers = f"[{', '.join(self.parts)}] in whole pixels, with sides{span}, or all 0"
            return ", or ".join([numbers, *self.choices])
        if isinstance(self.default, list):
            return "a list of names, such as [first, second]"
        if self.choices:
            return " or ".join(self.choices) + (span and f", or {KINDS[self.number]}{span}")
        return KINDS[type(self.default)] + span

    def descriptor(self) -> ParameterDescriptor:
        # Dynamic typing lets `max_delay:=1` through; `read` checks the type.
        descriptor = ParameterDescriptor(
            description=self.description,
            additional_constraints=self.remedy,
            read_only=not self.live,
            dynamic_typing=True,
        )
        if self.limits and self.number is float:
            least, most = map(float, self.limits)
            descriptor.floating_point_range = [FloatingPointRange(from_value=least, to_value=most)]
        elif self.limits and not self.parts:
            least, most = map(int, self.limits)
            descriptor.integer_range = [IntegerRange(from_value=least, to_value=most, step=1)]
        return descriptor

    def _read(self, value: Any) -> Any:
        kind, word = type(self.default), str(value).strip().lower()
        if word in self.choices:
            return word
        if self.parts:
            items = _items(value.lower().replace("x", ",") if isinstance(value, str) else value)
            numbers = [Setting(0, "", (0, 2**15))._read(item) for item in items]
            numbers = numbers or [0] * len(self.parts)
            if len(numbers) == len(self.parts):
                for side in numbers[-2:] if any(numbers) else ():
                    self._number(side, int)
                return numbers
        elif kind is list:
            names = _items(value)
            if (names or not self.default) and all(isinstance(name, str) for name in names):
                return names
        elif self.choices:
            return self._number(value, self.number)
        elif kind is bool:
            return TRUTHS[word]
        elif kind is not str:
            return self._number(value, kind)
        elif isinstance(value, str):
            return value.strip()
        raise ValueError

    def _number(self, value: Any, kind: type) -> Any:
        number = float(value)
        inside = self.limits[0] <= number <= self.limits[1] if self.limits else not self.choices
        if isinstance(value, bool) or kind(number) != number or not inside:
            raise ValueError
        return kind(number)


def meant(name: str, known: Iterable[str], likeness: float = 0.75) -> str:
    """The known name of which this one looks like a misspelling, or nothing."""
    return "".join(difflib.get_close_matches(name.lower(), list(known), 1, likeness))


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [item.strip("'\" ") for item in re.findall(r"[^,\[\]]+", value) if item.strip()]
    return list(value)
