"""Contrasts as users write and read them, by the labels of the levels."""

import difflib
import numbers
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from causax.results.curves import Contrast
from causax.results.splines import Spline
from causax.tables.messages import DataWarning, listing


def read_contrast(
    settings: dict[str, Any], source: str, target: str, contrast: Any, outcome: Any
) -> Contrast:
    """Check what was asked for against the kinds and the levels that `settings` records."""
    kinds, levels = settings.get("kinds", {}), settings.get("levels", {})
    if contrast is None and kinds.get(source) == "nominal":
        example = tuple(levels[source][:2])
        raise ValueError(
            f"{source!r} has no units: name two of its levels, as contrast={example!r}. They are"
            f" {_listed(levels[source])}."
        )
    if (outcome is None) == (kinds.get(target) == "nominal"):
        raise ValueError(
            f"{target!r} has no mean: name the level whose probability you want, as"
            f" outcome={levels[target][0]!r}. They are {_listed(levels[target])}."
            if outcome is None
            else f"outcome names a level of a nominal target, and {target!r} has a mean of its own."
        )
    code = 0 if outcome is None else int(_value(target, levels[target], outcome))
    if contrast is None:
        return Contrast(None, code)
    if not isinstance(contrast, tuple | list | np.ndarray) or len(contrast) != 2:
        raise ValueError(
            f"contrast must be two values of {source!r}, (from, to), not {contrast!r}."
        )
    start, end = (_value(source, levels.get(source), value) for value in contrast)
    return Contrast((start, end), code)


def check_range(source: str, spline: Spline, values: tuple[float, float]) -> None:
    """Refuse what a yes/no column cannot be, and warn of values that no row comes near."""
    if not spline.ends:
        return
    low, high = spline.ends
    span = f"{source!r} runs from {low:.6g} to {high:.6g}"
    if np.abs(np.clip(values, low, high) - values).max() > 1e-9 * (high - low):
        if spline.span < np.inf:
            raise ValueError(f"{span}, and has no other values.")
        warnings.warn(f"{span}, so this contrast is an extrapolation.", DataWarning, stacklevel=5)


def described(settings: dict[str, Any], source: str, target: str, contrast: Contrast) -> str:
    """Say which levels a number is about. It is empty if it is per unit, of a plain mean."""
    parts = []
    if own := _labels(settings, source):
        start, end = contrast.values or (0, 1)
        parts.append(f"{own[int(start)]} to {own[int(end)]}")
    if own := _labels(settings, target):
        nominal = settings["kinds"][target] == "nominal"
        parts.append(f"chance of {own[contrast.outcome or 0] if nominal else own[1]}")
    return "; ".join(parts)


def _labels(settings: dict[str, Any], name: str) -> Sequence[Any]:
    """Return a column's levels, unless it has units or is plainly true or false."""
    own, kind = settings.get("levels", {}).get(name, ()), settings.get("kinds", {}).get(name)
    return own if kind == "nominal" or (kind == "binary" and list(own) != [False, True]) else ()


def _value(name: str, levels: Sequence[Any] | None, given: Any) -> float:
    if levels is None:
        if not (isinstance(given, numbers.Real | np.bool_) and np.isfinite(float(given))):
            raise ValueError(f"{name!r} holds numbers, so it cannot be set to {given!r}.")
        return float(given)
    for code, label in enumerate(levels):
        if label == given or str(label) == str(given):
            return code
    near = difflib.get_close_matches(str(given), list(map(str, levels)), 1)
    advice = f"did you mean {near[0]!r}?" if near else f"its levels are {_listed(levels)}."
    raise ValueError(f"{name!r} has no level {given!r}; {advice}")


def _listed(levels: Sequence[Any]) -> str:
    return listing(map(repr, levels), 12)
