"""The kinds of column: what a user may declare, and what a column's numbers show."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from causax.tables import detect
from causax.tables.messages import DataError, listing, no_column

KINDS = ("continuous", "binary", "ordinal", "count", "nominal")

# A count starts no higher than the first, and half of what is not zero is at most the second.
# Larger whole numbers, such as ages and prices, are as good as continuous.
_COUNT_START, _COUNT_MEDIAN = 3, 25
# Counts vary about as much as their mean, or more. Ratings that gather in the middle vary less.
_LEAST_DISPERSION = 0.7
# The top quarter of a count's range holds at most this share of the rows.
_TAIL_SHARE = 0.15
# A scale ends abruptly: its last two levels foretell more rows than this in a next one.
_ROWS_BEYOND = 5

# Each column's kind, or its levels in order.
Kinds = Mapping[Any, str | Sequence[Any]] | None
Categorical = bool | str | Iterable[Any]


def check_kinds(kinds: Any) -> None:
    """Raise unless the argument gives each of some columns a kind or a list of levels."""
    if not isinstance(kinds, Mapping | None):
        raise TypeError("kinds must map columns' names to their kinds, as {'region': 'nominal'}.")
    for name, kind in (kinds or {}).items():
        if not (isinstance(kind, list | tuple) or (isinstance(kind, str) and kind in KINDS)):
            raise ValueError(
                f"kinds: {name!r} cannot be {kind!r}; the kinds are {listing(map(repr, KINDS))},"
                " or a list of the column's levels in order."
            )


def declared_kinds(
    names: tuple[str, ...], kinds: Kinds, categorical: Categorical = False
) -> dict[int, str | Sequence[Any]]:
    """Return what was declared, by position. `categorical` means nominal, and `kinds` wins."""
    check_kinds(kinds)
    if categorical is None or isinstance(categorical, bool | np.bool_):
        categorical = names if categorical else ()
    listed: Any = [categorical] if np.isscalar(categorical) else categorical
    nominal = dict.fromkeys(listed, "nominal")
    places = {name: at for at, name in enumerate(names)} if nominal or kinds else {}
    declared: dict[int, str | Sequence[Any]] = {}
    for argument, given in ("categorical", nominal), ("kinds", kinds or {}):
        for label, kind in given.items():
            if (name := column_name(names, label)) not in places:
                raise no_column(argument, name, names)
            declared[places[name]] = kind
    return declared


def column_name(names: tuple[str, ...], label: Any) -> str:
    """Return a label as text. A number stands for a column that was named by its position."""
    by_position = isinstance(label, int | np.integer) and f"x{label}" in names[label : label + 1]
    return f"x{label}" if by_position and str(label) not in names else str(label)


def wrong_kind(name: str, kind: str, reason: str) -> DataError:
    """Return the error for a kind that a column's cells cannot be."""
    return DataError(f"kinds: {name!r} cannot be {kind}, since {reason}.")


def check_values(name: str, kind: str, values: Float[np.ndarray, " value"]) -> None:
    """Raise unless a column with these distinct values can be of this kind."""
    most = {"binary": 2, "ordinal": detect.MAX_CATEGORIES}.get(kind, np.inf)
    if len(values) > most:
        raise wrong_kind(name, kind, f"it has {len(values):,} values, and the limit is {most}")
    if kind == "count" and len(odd := values[(values < 0) | (values % 1 > 0)]):
        raise wrong_kind(name, "a count", f"it holds {odd[0]:.10g}; counts are 0, 1, 2 and so on")


def inferred_kinds(matrix: Float[np.ndarray, "column row"]) -> dict[int, str]:
    """Return the kinds of the columns of numbers that are not continuous."""
    few = dict(detect.few_valued(matrix))
    kinds = {at: "binary" if levels == 2 else "ordinal" for at, levels in few.items()}
    first = matrix[:, :8]
    uncountable = ((np.floor(first) < first) | (first < 0)).any(axis=1)
    for at in np.flatnonzero(~uncountable).tolist():
        # A few values that start above zero are a scale's or a code's.
        if few.get(at) != 2 and _is_count(matrix[at], 0 if at in few else _COUNT_START):
            kinds[at] = "count"
    return kinds


def _is_count(column: Float[np.ndarray, " row"], start: int) -> bool:
    """Say whether a column holds small whole numbers that thin out towards the largest."""
    cells = column[~np.isnan(column)]
    low, high = cells.min(), cells.max()
    if not 0 <= low <= start or (np.floor(cells) < cells).any():
        return False
    top, next_to_top = (np.count_nonzero(cells == value) for value in (high, high - 1))
    return bool(
        top**2 <= _ROWS_BEYOND * (top + next_to_top)
        and np.mean(cells > high - (high - low) / 4) <= _TAIL_SHARE
        and np.median(cells[cells > 0]) <= _COUNT_MEDIAN
        and cells.var() >= _LEAST_DISPERSION * cells.mean()
    )
