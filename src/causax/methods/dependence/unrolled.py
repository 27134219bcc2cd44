"""A table whose rows are independent, given the past that stands beside them."""

import dataclasses

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from causax.kernels.ties import Ties
from causax.methods.dependence import adjusting, panels
from causax.methods.dependence.examine import TERMS, Dependence, probes
from causax.methods.dependence.timeline import Timeline, residuals
from causax.results.sample import Sample
from causax.tables import Table, detect
from causax.tables.draft import MIN_COLUMNS
from causax.tables.messages import listing

Marked = Bool[np.ndarray, " variable"]

# What levels and terms leave of a standardised column that they determine is only rounding.
_FLAT = 1e-7
# Past this width, columns that determine each other are not looked for.
_MOST_COMPARED = 2000
# The rows that a unit needs for its level to be a parameter, and with lags to bias them little.
_ROWS_PER_UNIT, _ROWS_PER_SERIES = 3, 50
# With fewer, a unit's mean would nearly give its discrete values away.
_ROWS_PER_MEAN = 10
_MOST_SWITCHES = 3
# A lag or a change follows from at most so many columns. With more it is chance, in few rows.
_MOST_SOURCES = 4
_UNORDERED = "its unordered categories have no level or trend to take out"


def unrolled(
    table: Table, dependence: Dependence, mixed: bool, rng: np.random.Generator | None
) -> Table:
    """Put each row's past beside it as given columns, and take out levels, trends and seasons.

    If the model is `mixed` and `keeps_kinds`, discrete columns stay as they are, and their own
    levels and trends are given too. With `rng` the past has no missing cell.
    """
    timeline, units = dependence.timeline, dependence.timeline.units
    mixed = mixed and keeps_kinds(table, dependence)
    if labelled := mixed and _few_units(table, dependence):
        timeline = dataclasses.replace(timeline, units=None)
    elif not mixed or units is not None:
        table = table.without(table.of_kind("nominal"), _UNORDERED)
    size, windows = len(table.used), timeline.windows(dependence.lags)
    # A column that never changes in a series has its whole effect at once.
    steady = _steady(table, timeline) if units is None else np.empty((len(table.rows), 0))
    if steady.size and timeline.terms is not None:
        timeline = dataclasses.replace(timeline, terms=residuals(timeline.terms, steady))
    switches = _switches(table, dependence)
    stacked = _stacked(table, windows, switches)
    changed = stacked.continuous | (not mixed)
    changed |= np.tile(switches & timeline.moves & ~table.of_kind("nominal"), len(windows))
    cells = stacked.values
    if stacked.missing is not None and (rng or timeline.moves or steady.size):
        drawn, draws = changed & timeline.moves, rng or np.random.default_rng(0)
        cells = adjusting.imputed(table, stacked, timeline, windows, drawn, draws)

    flat = changed[:size] & (timeline.centred(cells[:, :size], windows[0]).std(axis=0) < _FLAT)
    if flat.any():
        return unrolled(*_without_clocks(table, dependence, flat), mixed, rng)
    rows = windows[0]
    if timeline.moves or changed.all():
        cells, kept = adjusting.adjusted(cells, timeline, windows, changed, table.forced)
        stacked, rows = stacked.at(kept).as_amounts(changed, mixed and timeline.moves), rows[kept]
    if steady.size:
        past = stacked.given & ~stacked.of_kind("nominal")
        cells = np.where(past, residuals(cells, steady[rows]).round(6), cells)
        stacked = stacked.as_amounts(past, untied=True)
    if stacked.missing is not None:
        cells = np.where(stacked.missing & ~(stacked.given & bool(rng)), np.nan, cells)
    stacked = stacked.with_cells(cells, changed | stacked.of_kind("continuous"))

    idle, determined = _determined(stacked, switches)
    if determined:
        for variable, reason in sorted(determined.items(), reverse=True):
            table = table.without(np.arange(len(table.used)) == variable, reason)
        return unrolled(table, dependence, mixed, rng)
    raw = probes(stacked)[:, :size][:, ~changed[:size]] if timeline.moves else None
    stacked = stacked.without(idle, None)
    if raw is not None and raw.size:
        trends = adjusting.trends(raw, timeline, rows)
        names = [_unused(f"[trend {at + 1}]", stacked) for at in range(trends.shape[1])]
        stacked = stacked.with_columns(names, trends)
    if labelled and units is not None:
        labels, codes = np.unique(units[rows], return_inverse=True)
        name = _unused("[unit]", stacked)
        stacked = stacked.with_columns([name], 1.0 * codes[:, None], labels.tolist())
    return stacked


def keeps_kinds(table: Table, dependence: Dependence) -> bool:
    """Whether discrete columns can stay as they are, which among units takes many rows in each.

    Less its unit's mean, a yes/no column has noise that suits no model, and shows false directions.
    """
    if (units := dependence.timeline.units) is None or _few_units(table, dependence):
        return True
    rows = _ROWS_PER_SERIES if dependence.lags else _ROWS_PER_MEAN
    return bool(
        units.max() < len(units) / rows and (table.coarse & ~table.of_kind("nominal")).any()
    )


def _few_units(table: Table, dependence: Dependence) -> bool:
    """Whether the unit is to be a given column, which is the only way to keep a nominal one."""
    units, rows = dependence.timeline.units, _ROWS_PER_SERIES if dependence.lags else _ROWS_PER_UNIT
    few = units is not None and units.max() < min(detect.MAX_CATEGORIES, len(units) / rows)
    return bool(few and table.of_kind("nominal").any())


def _switches(table: Table, dependence: Dependence) -> Marked:
    """Mark the columns that change so seldom, as a law does, that nothing shows why or when."""
    if not dependence.lags:
        return np.zeros(len(table.used), bool)
    timeline = dependence.timeline
    order = np.lexsort((timeline.step, timeline.series))
    series = pd.DataFrame(table.with_gaps()[order]).groupby(timeline.series[order])
    changes = (series.ffill().groupby(timeline.series[order]).diff().abs() > 0).sum().to_numpy()
    return (changes > 0) & (changes <= _MOST_SWITCHES)


def _without_clocks(table: Table, dependence: Dependence, flat: Marked) -> tuple[Table, Dependence]:
    """Set the `flat` columns aside. If too few would be left, they serve as the trend."""
    if (~flat).sum() >= MIN_COLUMNS or not dependence.timeline.spent:
        return table.without(flat, "it is a function of the time"), dependence
    found = {key: own for key, own in table.rows_found.items() if key not in TERMS}
    timeline = dataclasses.replace(dependence.timeline, terms=None, shocks=False)
    return table.replaced(rows_found=found), dependence._replace(timeline=timeline)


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


def _stacked(table: Table, windows: np.ndarray, switches: Marked) -> Table:
    lags, own = len(windows) - 1, table.variables
    past = {
        _unused(f"{name}[t-{lag}]", table): (name, lag)
        for lag in range(1, lags + 1)
        for name in own
    }
    levels = {name: table.levels[base] for name, (base, _) in past.items() if base in table.levels}
    present = table.at(windows[0])
    forced = present.forced
    if switches.any():
        forced = np.tile(switches, (len(present.rows), 1)) | (False if forced is None else forced)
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


def _determined(stacked: Table, switches: Marked) -> tuple[Marked, dict[int, str]]:
    """Find the past columns that add nothing, and the present ones that are lags or changes."""
    cells, names, size = stacked.values.T, stacked.variables, len(switches)
    idle, reasons = stacked.given & detect.constants(cells), dict[int, str]()
    # In a series, what never changes is its own past.
    lagged = cells[size:].reshape(-1, size, cells.shape[1])
    idle[size:] |= (np.abs(lagged - cells[:size]).max(axis=2) < 1e-9).ravel()
    idle[size:] |= np.tile(switches, len(lagged))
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
