"""Tables whose rows are independent: beside their past, or with the past regressed out."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float

from causax.kernels.ties import Ties
from causax.methods.dependence import adjusting, panels
from causax.methods.dependence.examine import TERMS, Dependence, probes
from causax.methods.dependence.timeline import Timeline, own_residuals, residuals
from causax.results.sample import Sample
from causax.tables import Table, detect
from causax.tables.draft import MIN_COLUMNS
from causax.tables.messages import listing

Marked = Bool[np.ndarray, " variable"]

# What levels and terms leave of a standardised column that they determine is only rounding.
_FLAT = 1e-7
# A regression on all of the past needs this many rows for each term.
_ROWS_PER_TERM = 4
# Past this width, columns that determine each other are not looked for.
_MOST_COMPARED = 2000
# The rows that a unit needs for its level to be a parameter, and with lags to bias them little.
_ROWS_PER_UNIT, _ROWS_PER_SERIES = 3, 50
# A lag or a change follows from at most so many columns. With more it is chance, in few rows.
_MOST_SOURCES = 4
_UNORDERED = "its unordered categories have no level or trend to take out"


def unrolled(
    table: Table, dependence: Dependence, mixed: bool, rng: np.random.Generator | None
) -> Table:
    """Put each row's past beside it as given columns, and take out levels, trends and seasons.

    If the model is `mixed` and `keeps_kinds`, discrete columns stay as they are, and their trends
    are given too. With `rng` the past has no missing cell.
    """
    timeline, units = dependence.timeline, dependence.timeline.units
    if (mixed := mixed and keeps_kinds(table, dependence)) and units is not None:
        timeline = dataclasses.replace(timeline, units=None)
    if not mixed:
        table = table.without(table.of_kind("nominal"), _UNORDERED)
    size, windows = len(table.used), timeline.windows(dependence.lags)
    stacked = _stacked(table, windows)
    cells, changed = stacked.values, stacked.continuous | (not mixed)
    # A column that never changes in a series has its whole effect at once.
    steady = _steady(table, timeline) if units is None else np.empty((len(table.rows), 0))
    if steady.size and timeline.terms is not None:
        timeline = dataclasses.replace(timeline, terms=residuals(timeline.terms, steady))
    moving = timeline.units is not None or timeline.spent
    if stacked.missing is not None and (rng or moving or steady.size):
        drawn = changed & bool(moving)
        cells = adjusting.imputed(
            table, stacked, timeline, windows, drawn, rng or np.random.default_rng(0)
        )

    flat = changed[:size] & (timeline.centred(cells[:, :size], windows[0]).std(axis=0) < _FLAT)
    if flat.any() and (size - flat.sum() >= MIN_COLUMNS or not timeline.spent):
        return unrolled(table.without(flat, "it is a function of the time"), dependence, mixed, rng)
    if flat.any():  # It can serve as the trend itself.
        found = {key: own for key, own in table.rows_found.items() if key not in TERMS}
        timeline = dataclasses.replace(dependence.timeline, terms=None, shocks=False)
        return unrolled(
            table.replaced(rows_found=found), dependence._replace(timeline=timeline), mixed, rng
        )

    rows = windows[0]
    if moving or changed.all():
        cells, kept = adjusting.adjusted(cells, timeline, windows, changed)
        stacked, rows = (
            stacked.at(kept).as_amounts(changed, untied=mixed and bool(moving)),
            rows[kept],
        )
    if steady.size:
        past = stacked.given & ~stacked.of_kind("nominal")
        cells = np.where(past, residuals(cells, steady[rows]).round(6), cells)
        stacked = stacked.as_amounts(past, untied=True)
    if stacked.missing is not None:
        cells = np.where(stacked.missing & ~(stacked.given & bool(rng)), np.nan, cells)
    stacked = stacked.with_cells(cells, changed | stacked.of_kind("continuous"))

    idle, determined = _determined(stacked, size)
    if determined:
        for variable, reason in sorted(determined.items(), reverse=True):
            table = table.without(np.arange(len(table.used)) == variable, reason)
        return unrolled(table, dependence, mixed, rng)
    if timeline.spent and not changed[:size].all():
        trends = adjusting.trends(probes(stacked)[:, :size][:, ~changed[:size]], timeline, rows)
        names = [_unused(f"[trend {at + 1}]", stacked) for at in range(trends.shape[1])]
        stacked = stacked.without(idle, None).with_columns(names, trends)
    else:
        stacked = stacked.without(idle, None)
    if mixed and units is not None:
        labels, codes = np.unique(units[rows], return_inverse=True)
        name = _unused("[unit]", stacked)
        stacked = stacked.with_columns([name], 1.0 * codes[:, None], labels.tolist())
    return stacked


def keeps_kinds(table: Table, dependence: Dependence) -> bool:
    """Whether discrete columns can stay as they are. Levels are then the effects of a given column.

    That is the only way to keep a nominal column, and it needs few units of many rows.
    """
    if (units := dependence.timeline.units) is None:
        return True
    rows = _ROWS_PER_SERIES if dependence.lags else _ROWS_PER_UNIT
    few = units.max() < min(detect.MAX_CATEGORIES, len(units) / rows)
    return bool(few and table.of_kind("nominal").any())


def innovations(table: Table, dependence: Dependence, rng: np.random.Generator) -> Table:
    """Return what is new in each row, for the models that have no place for the past."""
    stacked = unrolled(table, dependence, False, rng)
    table = without_past(stacked, suits_whole_past(stacked))
    found = table.rows_found | ({"innovations": True} if dependence.lags else {})
    return table.replaced(rows_found=found, notes=(*table.notes, *left_out(table, dependence)))


def suits_whole_past(stacked: Table) -> bool:
    """Whether there are rows enough to regress on every given column."""
    return len(stacked.rows) >= _ROWS_PER_TERM * stacked.given.sum()


def without_past(stacked: Table, whole: bool) -> Table:
    """Regress an unrolled table's own columns on the `whole` past, or else on their own."""
    present, past = stacked.values[:, ~stacked.given], stacked.values[:, stacked.given]
    names = stacked.names[: stacked.own]
    aside = {name: why for name, why in stacked.set_aside.items() if name in names}
    table = stacked.without(stacked.given, None).replaced(names=names, own=None, set_aside=aside)
    if not past.size:
        return table
    if whole:
        cells = _uncorrelated_residuals(present, past)
        table = table.at(np.arange(past.shape[1], len(past)))
    else:
        own = np.zeros((len(present), stacked.rows_found["lags"], present.shape[1]))
        for column, (name, lag) in enumerate(stacked.past.values()):
            own[:, lag - 1, table.variables.index(name)] = past[:, column]
        cells = own_residuals(present, own)
    every = np.ones(len(table.used), bool)
    if table.missing is not None:
        cells = np.where(table.missing, np.nan, cells)
    return table.as_amounts(every, untied=True).with_cells(cells, every)


def _uncorrelated_residuals(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return Theil's residuals. Each term takes one of the first rows, so the count is honest."""
    basis, terms = np.linalg.qr(x)[0], x.shape[1]
    errors, (left, sizes, right) = y - basis @ (basis.T @ y), np.linalg.svd(basis[:terms])
    return errors[terms:] - basis[terms:] @ (right.T / (1 + sizes) @ left.T @ errors[:terms])


def left_out(table: Table, dependence: Dependence) -> list[str]:
    """Return a note on the constants, for a method that has no fit between the units."""
    modelled = [] if dependence.between is None else dependence.between.used
    names = listing(repr(table.names[column]) for column in np.setdiff1d(modelled, table.used))
    return [f"This fit is within the units, so it leaves out {names}."] * bool(names)


def _steady(table: Table, timeline: Timeline) -> Float[np.ndarray, "row term"]:
    """Return terms for the columns that are constant in each series, with an intercept if any are.

    They are taken out of the past and the trend, which would otherwise carry part of their effect.
    """
    sample, cells = Sample(table), table.with_gaps()
    terms = [
        sample.spline(column).terms(sample.cells(column))[: sample.spline(column).straight]
        for column in table.used[panels.constant(cells, timeline.series)].tolist()
    ]
    return np.vstack([np.ones((min(len(terms), 1), len(cells))), *terms]).T


def _stacked(table: Table, windows: np.ndarray) -> Table:
    lags, own = len(windows) - 1, table.variables
    past = {
        _unused(f"{name}[t-{lag}]", table): (name, lag)
        for lag in range(1, lags + 1)
        for name in own
    }
    levels = {name: table.levels[base] for name, (base, _) in past.items() if base in table.levels}
    present = table.at(windows[0])
    forced = present.forced
    return present.replaced(
        names=(*table.names, *past),
        used=np.r_[table.used, len(table.names) + np.arange(len(past))],
        own=len(table.names),
        past=past,
        values=np.hstack([*table.values[windows]]),
        mean=np.tile(table.mean, lags + 1),
        scale=np.tile(table.scale, lags + 1),
        kinds=table.kinds * (lags + 1),
        levels=table.levels | levels,
        missing=None if table.missing is None else np.hstack([*table.missing[windows]]),
        forced=None if forced is None else np.pad(forced, ((0, 0), (0, len(past)))),
        ties=table.ties and Ties(*(np.tile(field, lags + 1) for field in table.ties)),
    )


def _unused(name: str, table: Table) -> str:
    return _unused(f"{name}'", table) if name in table.names else name


def _determined(stacked: Table, size: int) -> tuple[Marked, dict[int, str]]:
    """Find the past columns that add nothing, and the present ones that are lags or changes."""
    cells, names = stacked.values.T, stacked.variables
    idle, reasons = stacked.given & detect.constants(cells), dict[int, str]()
    # In a series, what never changes is its own past.
    lagged = cells[size:].reshape(-1, size, cells.shape[1])
    idle[size:] |= (np.abs(lagged - cells[:size]).max(axis=2) < 1e-9).ravel()
    order = np.flatnonzero(~idle & ~stacked.of_kind("nominal"))
    order = order[np.argsort(order < size, kind="stable")]
    if len(order) > _MOST_COMPARED or not stacked.past:
        return idle, reasons
    standard = cells[order] - cells[order].mean(axis=1, keepdims=True)
    standard /= standard.std(axis=1, keepdims=True) + 1e-12
    for at, sources in detect.combinations(standard, lambda _: 0.0):
        if order[at] >= size:
            idle[order[at]] = True
        elif (order[sources] % size == order[at]).all():  # A ramp or a wave is its own past.
            idle[order[at] + size :: size] = True
        elif len(sources) <= _MOST_SOURCES:
            reasons[int(order[at])] = (
                f"it follows from {listing(repr(names[own]) for own in order[sources])}"
            )
    return idle, reasons
