"""How a table's rows were collected: which cells were set from outside, and in which groups."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from causax.tables.columns import as_frame, unique_names
from causax.tables.kinds import column_name
from causax.tables.messages import DataError, count, listing, no_column

Interventions = Mapping[Any, Any] | str | None
Groups = str | Sequence[Any] | None

# Centring costs each group a row, which the fits do not count.
_LEAST_GROUP = 5
_NOTHING = ("", "nan", "none", "control", "observational")


class Marks(NamedTuple):
    """The rows in which each column was set, and the columns that only mark rows, by position.

    Rows are in one group if they agree in every column that names groups. They are in one arm if
    they agree in every marker, those included, and the same columns were set in them.
    """

    rows: dict[int, Bool[np.ndarray, " row"]]
    markers: tuple[int, ...]
    arms: Int[np.ndarray, " row"]
    groups: Int[np.ndarray, " row"] | None
    group_labels: tuple[str, ...] = ()


def check_interventions(interventions: Any) -> None:
    """Raise unless the argument has one of the forms that `read_marks` takes."""
    if not isinstance(interventions, Mapping | str | None):
        raise TypeError(
            "interventions must map each column's name to the rows in which it was set,"
            " or name the column that says which was set."
        )


def read_marks(data: Any, interventions: Interventions, groups: Groups = None) -> Marks | None:
    """Find the marked rows.

    A mapping gives each variable a Boolean mask, or `{column: values}` for the rows in which
    another column has one of those values. A string names a column of variables' names.
    """
    if not (interventions or group_names(groups)):
        return None
    frame = as_frame(data)
    names, markers = unique_names(frame.columns.tolist()), []

    def place(label: Any, argument: str = "interventions") -> int:
        if (name := column_name(names, label)) not in names:
            raise no_column(argument, name, names)
        return names.index(name)

    def marker(label: Any, argument: str = "interventions") -> pd.Series:
        markers.append(place(label, argument))
        return frame.iloc[:, markers[-1]]

    rows = {}
    if isinstance(interventions, Mapping):
        for label, given in interventions.items():
            if isinstance(given, Mapping):
                masks = [_rows_with(marker(column), values) for column, values in given.items()]
                given = np.any(masks, axis=0)
            rows[place(label)] = _mask(label, given, frame.index)
    elif interventions:
        codes, cells = pd.factorize(marker(interventions))
        listed: dict[int, list[int]] = {}
        for code, cell in enumerate(str(cell).strip() for cell in cells):
            for word in [cell] if cell in names else map(str.strip, cell.split("+")):
                if word in names or word.lower() not in _NOTHING:
                    listed.setdefault(place(word), []).append(code)
        rows = {at: np.isin(codes, naming) for at, naming in listed.items()}
    labels = [marker(label, "groups") for label in group_names(groups)]
    only = tuple(dict.fromkeys(at for at in markers if at not in rows))
    arms = _alike(len(frame), [*rows.values(), *(frame.iloc[:, at] for at in only)])
    if not labels:
        return Marks(rows, only, arms, None)
    first = np.unique(numbers := _groups(labels), return_index=True)[1]
    named = zip(*(map(str, label.iloc[first]) for label in labels), strict=True)
    return Marks(rows, only, arms, numbers, tuple(map(", ".join, named)))


def group_names(groups: Groups) -> list[Any]:
    """Return the labels of the columns that name groups."""
    return [] if groups is None else [groups] if np.isscalar(groups) else list(groups)


def _groups(labels: list[pd.Series]) -> Int[np.ndarray, " row"]:
    groups = _alike(len(labels[0]), labels)
    for row in np.flatnonzero((rows := np.bincount(groups)[groups]) < _LEAST_GROUP)[:1]:
        name = " and ".join(f"{str(label.iloc[row])!r} in {label.name!r}" for label in labels)
        raise DataError(
            f"groups: the group with {name} has {count(rows[row], 'row')}, and each needs"
            f" {_LEAST_GROUP}. Join the small groups, or leave their rows out."
        )
    return groups


def _alike(rows: int, columns: list[Any]) -> Int[np.ndarray, " row"]:
    """Give one number to the rows that agree in every column."""
    numbers = np.zeros(rows, int)
    for column in columns:
        numbers = pd.factorize(numbers * (rows + 1) + pd.factorize(column)[0] + 1)[0]
    return numbers


def _rows_with(column: pd.Series, values: Any) -> Bool[np.ndarray, " row"]:
    codes, cells = pd.factorize(column)
    found = np.zeros(len(column), bool)
    for value in [values] if np.isscalar(values) else values:
        equal = [code for code, cell in enumerate(cells) if _spelling(cell) == _spelling(value)]
        if not equal:
            raise DataError(
                f"interventions: no row has {value!r} in column {column.name!r}, which holds"
                f" {listing(repr(str(cell)) for cell in cells)}."
            )
        found |= np.isin(codes, equal)
    return found


def _spelling(value: Any) -> str:
    """The command line gives every value as text."""
    return str(value).strip().removesuffix(".0")


def _mask(label: Any, given: Any, index: pd.Index) -> Bool[np.ndarray, " row"]:
    shuffled = isinstance(given, pd.Series) and not given.index.equals(index)
    if shuffled and len(given) == len(index) and index.is_unique and index.isin(given.index).all():
        given = given.reindex(index)
    mask = np.asarray(given)
    if (
        mask.shape != index.shape
        or not np.isin(mask[~pd.isna(mask)], (0, 1)).all()
        or pd.isna(mask).any()
    ):
        raise DataError(
            f"The intervention on {label!r} must be True or False for each of the {len(index):,}"
            f" rows, or {{column: values}}; it has shape {mask.shape} and type {mask.dtype}."
        )
    return mask.astype(bool)
