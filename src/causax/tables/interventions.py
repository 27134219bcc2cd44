"""Which cells of a table were set from outside."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from causax.tables.columns import as_frame, unique_names
from causax.tables.kinds import column_name
from causax.tables.messages import DataError, listing, no_column

Interventions = Mapping[Any, Any] | str | None

_NOTHING = ("", "nan", "none", "control", "observational")


class Marks(NamedTuple):
    """The rows in which each column was set, and the columns that only say so, by position.

    Rows are in one arm if the same columns were set in them, and they agree in every marker.
    """

    rows: dict[int, Bool[np.ndarray, " row"]]
    markers: tuple[int, ...]
    arms: Int[np.ndarray, " row"]

    @classmethod
    def of(cls, frame: pd.DataFrame, rows: dict[int, np.ndarray], markers: list[int]) -> "Marks":
        only = tuple(dict.fromkeys(own for own in markers if own not in rows))
        arms = np.zeros(len(frame), int)
        for codes in *rows.values(), *(pd.factorize(frame.iloc[:, own])[0] + 1 for own in only):
            arms = pd.factorize(arms * (len(frame) + 1) + codes)[0]
        return cls(rows, only, arms)


def check_interventions(interventions: Any) -> None:
    """Raise unless the argument has one of the forms that `read_marks` takes."""
    if not isinstance(interventions, Mapping | str | None):
        raise TypeError(
            "interventions must map each column's name to the rows in which it was set,"
            " or name the column that says which was set."
        )


def read_marks(data: Any, interventions: Interventions) -> Marks | None:
    """Find the marked rows.

    A mapping gives each variable a Boolean mask, or `{column: values}` for the rows in which
    another column has one of those values. A string names a column of variables' names.
    """
    if not interventions:
        return None
    frame = as_frame(data)
    names, markers = unique_names(frame.columns.tolist()), []

    def place(label: Any) -> int:
        if (name := column_name(names, label)) not in names:
            raise no_column("interventions", name, names)
        return names.index(name)

    def marker(label: Any) -> pd.Series:
        markers.append(place(label))
        return frame.iloc[:, markers[-1]]

    if isinstance(interventions, str):
        codes, cells = pd.factorize(marker(interventions))
        listed: dict[int, list[int]] = {}
        for code, cell in enumerate(str(cell).strip() for cell in cells):
            for word in [cell] if cell in names else map(str.strip, cell.split("+")):
                if word in names or word.lower() not in _NOTHING:
                    listed.setdefault(place(word), []).append(code)
        return Marks.of(frame, {at: np.isin(codes, own) for at, own in listed.items()}, markers)

    rows = {}
    for label, given in interventions.items():
        if isinstance(given, Mapping):
            masks = [_rows_with(marker(column), values) for column, values in given.items()]
            given = np.any(masks, axis=0)
        rows[place(label)] = _mask(label, given, frame.index)
    return Marks.of(frame, rows, markers)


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
