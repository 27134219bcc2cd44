"""Checks of arguments that several layers share."""

from typing import Any

import numpy as np


def check_whole(name: str, value: Any, least: int) -> None:
    """Raise unless `value` is a whole number of at least `least`."""
    if not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    """Raise unless `value` is None or one of the choices."""
    if value is not None and value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


def check_flag(name: str, value: object) -> None:
    """Raise unless `value` is True or False."""
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be True or False, not {value!r}")


def check_shape(name: str, value: Any, *shapes: tuple[int, ...]) -> Any:
    """Return `value`, or raise unless it is an array or a number of one of these shapes."""
    if value is None or np.shape(value) not in shapes:
        wanted = " or ".join(f"of shape {shape}" if shape else "one number" for shape in shapes)
        found = None if value is None else f"of shape {np.shape(value)}"
        raise ValueError(f"{name} must be {wanted}, not {found}.")
    return value


def check_instance(name: str, value: object, *kinds: type) -> None:
    """Raise unless `value` is None or an instance of one of these classes of `kernels`."""
    if value is not None and not isinstance(value, kinds):
        wanted = " or ".join(f"kernels.{kind.__name__}" for kind in kinds)
        raise TypeError(f"{name} must be an instance of {wanted}, not {value!r}")
