"""The rows that a skeleton's tests can use when some cells were set from outside."""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from causax.kernels.limits import LEAST_ARM
from causax.tables import DataError, Table, detect
from causax.tables.interventions import Marks
from causax.tables.messages import listing

# On fewer rows, hardly any link could pass its tests.
_MIN_ROWS = 10


class Regime(NamedTuple):
    """The rows of one regime, the variables that were set in all, and how often each was set."""

    table: Table
    treatments: Int[np.ndarray, " treatment"]
    rows_set: dict[str, int] | None


def one_regime(
    table: Table, categorical: Bool[np.ndarray, " variable"], marks: Marks | None
) -> Regime:
    """Keep the rows in which nothing was set, but for the columns that were set in every row.

    In a mixture of regimes, the regime is a hidden cause that makes false links. `marks` also has
    the columns that were set aside, which `Table.forced` lacks.
    """
    forced = {at: rows[table.rows] for at, rows in sorted(marks.rows.items())} if marks else {}
    rows_set = {table.names[at]: int(rows.sum()) for at, rows in forced.items() if rows.any()}
    if not rows_set:
        return Regime(table, np.arange(0), None)
    always = [at for at, rows in forced.items() if rows.all()]
    if partly := [at for at, rows in forced.items() if rows.any() and not rows.all()]:
        kept = ~np.any([forced[at] for at in partly], axis=0)
        note = (
            f"The tests of links use the {kept.sum():,} of {len(kept):,} rows with no intervention"
            f" on {listing(repr(table.names[at]) for at in partly)}, since mixing regimes makes"
            " false links."
        )
        if kept.sum() < _MIN_ROWS:
            raise DataError(
                f"{note} They need at least {_MIN_ROWS}: add such rows, pass the rows of one"
                " experiment alone, or use fit_dag, which takes every row."
            )
        table = _within(table, categorical, kept, note, centred=not always)
    return Regime(table, np.flatnonzero(np.isin(table.used, always)), rows_set)


def _within(
    table: Table,
    categorical: Bool[np.ndarray, " variable"],
    kept: Bool[np.ndarray, " row"],
    note: str,
    centred: bool,
) -> Table:
    """Keep some rows, standardise their numbers anew, and set aside what does not vary in them.

    If `centred`, each untreated arm's level is taken out, since it too would be a hidden cause.
    """
    values, arms = table.values[kept], np.asarray(table.arms)[kept]
    if table.missing is not None:
        values[table.missing[kept]] = np.nan
    arms = np.where(np.bincount(arms)[arms] < LEAST_ARM, -1, arms)
    if centred and np.ptp(arms):
        levels = pd.DataFrame(values).groupby(arms).transform("mean").to_numpy()
        values = np.where(categorical, values, (values - levels).round(12))
    varying = ~detect.constants(values.T) & ~np.isnan(values).all(axis=0)
    reason = "it does not vary in the rows with no intervention"
    gone = [table.names[at] for at in table.used[~varying]]
    if varying.sum() < 2:
        raise DataError(
            f"{note} Fewer than 2 columns vary there; use fit_dag, which takes every row."
        )
    values, categorical = values[:, varying], categorical[varying]
    mean = np.where(categorical, 0, np.nanmean(values, axis=0))
    scale = np.where(categorical, 1, np.nanstd(values, axis=0))
    missing = np.isnan(values)
    return dataclasses.replace(
        table,
        used=table.used[varying],
        values=np.where(missing, 0, (values - mean) / scale),
        mean=table.mean[varying] + table.scale[varying] * mean,
        scale=table.scale[varying] * scale,
        kinds=tuple(itertools.compress(table.kinds, varying)),
        rows=table.rows[kept],
        set_aside=table.set_aside | dict.fromkeys(gone, reason),
        notes=(*table.notes, note, *(f"Column {name!r} was set aside: {reason}." for name in gone)),
        missing=missing if missing.any() else None,
        forced=None,
        arms=None,
    )
