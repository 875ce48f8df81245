"""Option values as the command line, MONAI's parser, a host's form or Python deliver them, made one type each."""

import difflib
import math
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from vesselflow.errors import InputError

MAPS = ("vesselness", "probability", "radius", "direction", "branches")
OUTPUTS = ("mask", *MAPS, "overlay", "measurements")
POLARITIES = ("bright", "dark")
_SWITCH = {
    **dict.fromkeys(("true", "1", "yes", "on", "auto"), True),
    **dict.fromkeys(("false", "0", "no", "off", "none"), False),
}


def optional(value: Any) -> Any:
    """None for every way of leaving a choice to us."""
    return None if isinstance(value, str) and value.strip().lower() in ("", "auto", "none", "null") else value


def suggestion(word: str, known: Iterable[str]) -> str:
    return "".join(f" (did you mean {close}?)" for close in difflib.get_close_matches(word, list(known), 1))


def as_choice(name: str, value: Any, choices: Collection[str]) -> str | None:
    if optional(value) is None:
        return None
    word = str(value).strip().lower()
    if word not in choices:
        raise InputError(f"{name} cannot be {value!r}{suggestion(word, choices)}; choose from {', '.join(choices)}")
    return word


def as_switch(name: str, value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in _SWITCH:
        raise InputError(f"{name} cannot be {value!r}; give true or false")
    return _SWITCH[word]


def as_path(value: Any) -> Path:
    return Path(str(value)).expanduser()


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return list(value) if isinstance(value, Iterable) and getattr(value, "ndim", None) != 0 else [value]


def as_numbers(name: str, value: Any, counts: Collection[int], positive: bool = True) -> tuple[float, ...] | None:
    if optional(value) is None:
        return None
    try:
        numbers = tuple(map(float, _items(value)))
    except (TypeError, ValueError):
        numbers = ()
    if len(numbers) not in counts or not all(math.isfinite(n) and (n > 0 or not positive) for n in numbers):
        wanted = f"{' or '.join(map(str, counts))}{' positive' * positive} number{'s' * (max(counts) > 1)}"
        raise InputError(f"{name} cannot be {value!r}; give {wanted}")
    return numbers


def as_whole(name: str, value: Any, least: int = 1) -> int | None:
    numbers = as_numbers(name, value, (1,), positive=False)
    if numbers and (numbers[0] < least or not numbers[0].is_integer()):
        raise InputError(f"{name} cannot be {value!r}; give a whole number of {least} or more")
    return int(numbers[0]) if numbers else None


def as_spacing(typed: Any) -> tuple[float, ...] | None:
    """X Y [Z] as users type it, in the array's axis order. One number stands for every axis."""
    numbers = as_numbers("spacing", typed, (1, 2, 3))
    return numbers and numbers[::-1]


def as_radius(value: Any) -> tuple[float, ...] | None:
    radius = as_numbers("radius", value, (2,))
    if radius and radius[0] > radius[1]:
        raise InputError(f"radius cannot be {value!r}; give the least radius first")
    return radius


def as_threshold(value: Any) -> float | None:
    numbers = as_numbers("threshold", value, (1,), positive=False)
    return numbers[0] if numbers else None


def as_outputs(value: Any) -> tuple[str, ...]:
    """The outputs named, and always the mask."""
    named = {"mask", *(as_choice("an output", name, OUTPUTS) for name in _items(value))}
    return tuple(name for name in OUTPUTS if name in named)
