"""Decide how a table's rows depend on each other."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from causax.methods.dependence import panels, sequence
from causax.methods.dependence.clusters import clusters
from causax.methods.dependence.copies import originals
from causax.methods.dependence.discount import discount
from causax.methods.dependence.lags import lag_order
from causax.methods.dependence.terms import Calendar, calendar
from causax.methods.dependence.timeline import Cells, Timeline, means
from causax.tables import DataError, Table
from causax.tables.columns import as_frame
from causax.tables.draft import MIN_COLUMNS, MIN_ROWS
from causax.tables.index import Index, RowOptions
from causax.tables.messages import count
from causax.tables.ties import find_ties

# With fewer rows than this for each unit, most would be lost to the units' levels.
_FEW_REPEATS = 1.5
# Without a time, shorter units are taken for clusters.
_LEAST_STEPS = 6
# Columns that are constant in each unit need this many units to be judged on.
_LEAST_UNITS = 8
# In series of this many steps, centring hardly biases the lags.
_LONG = 100
_SAME = 0.999
# The keys of `rows_found` that describe a `Calendar`.
TERMS = "trend", "seasons", "shocks"


class Dependence(NamedTuple):
    """What a fit must allow for. `between` has a row for each unit, if some columns need that.

    With a `discount`, a graph does better to ignore all that, and count so many rows as one.
    """

    timeline: Timeline
    lags: int
    between: Table | None = None
    discount: float = 0


def examined(
    data: Any, table: Table, index: Index, given: RowOptions
) -> tuple[Table, Dependence | None]:
    """Return the table without copied rows, with a record of what was found in its `rows_found`."""
    rows = _Rows(table, index, given)
    if not rows.may_depend():
        return rows.table if rows.unlabelled else rows.recorded(), None
    dependence = rows.dependence(data)
    return rows.recorded(), dependence


class _Rows:
    """One table under examination. It loses rows and columns as `found` grows."""

    def __init__(self, table: Table, index: Index, given: RowOptions) -> None:
        self.index, self.given, self.found = index, given, dict[str, Any]()
        self.dated = (index.steps is not None and index.steps.even) or given.lags not in ("auto", 0)
        self.unlabelled = given.lags == "auto" and not index.time
        if index.placed is not None and not (placed := index.placed[table.rows]).all():
            table, self.found["unplaced"] = table.at(np.flatnonzero(placed)), int((~placed).sum())
        self.table, self.order = table, table.rows
        if self.unlabelled and (kept := originals(table.values)) is not None:
            self.found["copies"] = len(table.rows) - len(kept)
            self.table, self.order = table.at(kept), np.arange(len(kept))

    def may_depend(self) -> bool:
        """This is all that a table of independent rows pays for."""
        if self.index.unit or not self.unlabelled:
            return bool(self.index.unit or self.given.lags != 0)
        return bool(self.found) or sequence.may_be_serial(self.table.values)

    def recorded(self) -> Table:
        index = self.index
        uneven = index.steps is not None and not index.steps.even
        found = {"time": index.time, "unit": index.unit, "uneven": uneven} | self.found
        return self.table.replaced(rows_found={key: own for key, own in found.items() if own})

    def dependence(self, data: Any) -> Dependence | None:
        table, index, given = self.table, self.index, self.given
        cells, series = probes(table), _series(table, index)
        units = self._units(cells, series)
        if (
            units is not None
            and given.unit is None
            and len(units) < _FEW_REPEATS * (units.max() + 1)
        ):
            self.table = table.at(np.sort(np.unique(units, return_index=True)[1]))
            self.found["firsts"] = True
            return None
        step = index.steps.step[table.rows] if index.steps else _places(series, self.order)
        timeline, runs = Timeline(series, step, table.observational, units), None
        long = len(series) >= _LEAST_STEPS * (series.max() + 1) and index.ordered
        if not self.dated and given.lags == "auto" and long:
            timeline, runs = _in_file_order(data, table, cells, timeline) or (timeline, None)
        if units is not None:
            return self._of_units(cells, timeline, runs)
        timed, lags = self._in_time(cells, timeline, runs)
        if not (lags or timed.spent):
            return None
        if runs is None or timed.units is not None:
            return Dependence(timed, lags)
        worth = discount(cells, ~table.continuous, timed, lags, runs)
        # A sort key makes blocks that are no clusters. Discrete columns lose less to a discount.
        sought = lags and runs.reversible and runs.blocks.max() == series.max()
        sought = sought and (not worth or table.continuous.all())
        if not sought or (blocks := clusters(cells, timed)) is None:
            return Dependence(timed, lags, None, worth)
        self.found["clusters"] = int(blocks.max()) + 1
        return self._of_units(cells, Timeline(blocks, step, table.observational, blocks), None)

    def _units(self, cells: Cells, series: Int[np.ndarray, " row"]) -> np.ndarray | None:
        """Return the units, if each is to have its own level."""
        if self.index.units is None:
            return None
        self.found["units"] = int(series.max()) + 1
        named = self.given.unit is not None and len(series) > self.found["units"] + MIN_ROWS
        return series if named or panels.have_levels(cells, series) else None

    def _of_units(
        self, cells: Cells, timeline: Timeline, runs: sequence.Runs | None
    ) -> Dependence | None:
        """Part the columns into those that change within the units and those that do not."""
        table, units = self.table, timeline.units
        assert units is not None
        self.found["levels"] = True
        fixed = panels.constant(table.with_gaps(), units)
        between = _between(table, units, fixed)
        if (~fixed).sum() < MIN_COLUMNS:
            if self.given.lags not in ("auto", 0):
                raise DataError("lags: fewer than two columns change within the units.")
            self.table, self.found["means"] = between or _too_few_units(self.index, units), True
            return None
        reason = "it is constant in each unit" + ", and those are too few" * (between is None)
        self.table = table.without(fixed, reason, between is not None)
        timed = self._in_time(cells[:, ~fixed], timeline, runs)
        return Dependence(*timed, between if fixed.any() else None)

    def _in_time(
        self, cells: Cells, timeline: Timeline, runs: sequence.Runs | None
    ) -> tuple[Timeline, int]:
        """Choose the trend, the seasons and the lags, if the rows are in any order."""
        lags, terms, groups = 0, Calendar(), self.table.groups
        if (self.dated or runs) and self.given.lags != 0:
            short = len(cells) < _LONG * (_series(self.table, self.index).max() + 1)
            if groups is not None and timeline.units is None and short:
                timeline = dataclasses.replace(timeline, units=groups)  # They were centred too.
            timeline = (terms := calendar(cells, timeline, self.dated)).added_to(timeline)
            named = self.given.lags
            lags = lag_order(cells, timeline, self.dated) if named == "auto" else int(named)
            _check_windows(timeline, lags)
        seasons = [round(period, 2) for period, _ in terms.seasons]
        self.found |= zip(TERMS, (terms.degree, seasons, terms.shocks), strict=True)
        reversible = bool(runs and runs.reversible and (lags or timeline.spent))
        self.found |= {"lags": lags, "reversible": reversible}
        return timeline, lags


def discounted(table: Table, dependence: Dependence) -> Table:
    """Record that the rows count for less, in place of their lags and terms."""
    kept = table.rows_found.keys() - {*TERMS, "lags", "reversible"}
    found = {key: own for key, own in table.rows_found.items() if key in kept}
    return table.replaced(rows_found=found | {"discount": dependence.discount})


def probes(table: Table) -> Cells:
    """Return standardised numbers, with a nominal column's commonest level and no gaps."""
    cells = table.with_gaps()
    for variable in np.flatnonzero(table.of_kind("nominal")):
        own = cells[:, variable]
        cells[:, variable] = np.where(np.isnan(own), np.nan, own == pd.Series(own).mode()[0])
    cells = np.nan_to_num(cells - np.nanmean(cells, axis=0))
    return cells / (cells.std(axis=0) + 1e-12)


def _series(table: Table, index: Index) -> Int[np.ndarray, " row"]:
    if index.units is not None:
        return np.unique(index.units[table.rows], return_inverse=True)[1]
    return np.zeros(len(table.rows), int) if table.groups is None else table.groups


def _places(series: Int[np.ndarray, " row"], rows: Int[np.ndarray, " row"]) -> np.ndarray:
    """Count each series' rows as the file has them. A row that was dropped leaves a gap."""
    order, step = np.argsort(series, kind="stable"), np.empty(len(rows), int)
    missed = rows - np.arange(len(rows))
    counted = np.arange(len(rows)) + missed[order]
    step[order] = counted - counted[np.searchsorted(series[order], series[order])]
    return step


def _in_file_order(
    data: Any, table: Table, cells: Cells, timeline: Timeline
) -> tuple[Timeline, sequence.Runs] | None:
    """Return the file's order, parted wherever a slow column changes, unless it says nothing."""
    order, frame = np.lexsort((timeline.step, timeline.series)), as_frame(data)
    labels = [] if table.arms is None else [table.arms]
    for column in np.delete(np.arange(len(table.names)), table.used[~table.of_kind("nominal")]):
        if (own := frame.iloc[:, int(column)]).nunique() <= len(own) / 2:
            labels.append(pd.factorize(own)[0][table.rows])
    labels = np.reshape(labels, (-1, len(order))).astype(float)[:, order]
    # A sort key's gaps come last, and would hide it.
    filled = pd.DataFrame(np.where(np.isnan(table.with_gaps()), np.nan, cells)[order])
    keys = filled.ffill().bfill().to_numpy().T if table.missing is not None else cells[order].T
    found = sequence.runs_in_time(cells[order].T, np.vstack([keys, labels]), timeline.series[order])
    if found is None:
        return None
    runs = found.blocks
    series = np.empty_like(runs)
    series[order] = runs
    start = timeline.step[order][np.searchsorted(runs, runs)]
    step = timeline.step.copy()
    step[order] -= start
    return dataclasses.replace(timeline, series=series, step=step), found


def _between(table: Table, units: Int[np.ndarray, " row"], fixed: np.ndarray) -> Table | None:
    """Return a row for each unit: its constants, and the means of its other numbers."""
    if units.max() + 1 < _LEAST_UNITS:
        return None
    first, cells = np.unique(units, return_index=True)[1], table.with_gaps()
    values = means(cells, units)
    # A sum's rounding would part the levels.
    values[:, fixed] = pd.DataFrame(cells[:, fixed]).groupby(units).first().to_numpy()
    useless = (table.of_kind("nominal") & ~fixed) | ~(np.nanstd(values, axis=0) > 1e-6)
    # A constant may be a mean that the user worked out.
    alike = pd.DataFrame(values).corr().abs().to_numpy()[fixed] > _SAME
    useless |= ~fixed & alike.any(axis=0)
    if (~useless).sum() < MIN_COLUMNS:
        return None
    each = table.at(first).as_amounts(~fixed)
    forced = None if table.forced is None else means(1.0 * table.forced, units) == 1
    each = each.replaced(forced=forced if forced is not None and forced.any() else None)
    each = each.with_cells(values, ~fixed | table.of_kind("continuous"))
    each = each.without(useless, "it has no mean that differs between the units", quietly=True)
    return each.replaced(ties=find_ties(each.with_gaps().T, each.scale, {}))


def _too_few_units(index: Index, units: np.ndarray) -> Table:
    of = f" of {index.unit!r}" * bool(index.unit)
    raise DataError(
        f"Fewer than {MIN_COLUMNS} columns vary within the units{of}, and"
        f" {count(units.max() + 1, 'unit')} cannot be compared: that takes {_LEAST_UNITS}, and two"
        " columns that differ between them. With lags=0 and no unit, the rows count as independent."
    )


def _check_windows(timeline: Timeline, lags: int) -> None:
    present = timeline.windows(lags)[0]
    rows = len(present) - timeline.levels(present)
    if rows < MIN_ROWS:
        raise DataError(
            f"With {count(lags, 'lag')}, {count(rows, 'row')} can be used, since no lag crosses a"
            f" gap or joins two units. A fit needs {MIN_ROWS}: ask for fewer lags."
        )
