"""Trends and seasons: what the columns owe to the time itself, and not to their past."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from causax.methods.dependence.panels import have_levels
from causax.methods.dependence.timeline import (
    JUDGED_ROWS,
    Cells,
    Timeline,
    own_residuals,
    residuals,
    solved,
)

Terms = Float[np.ndarray, "row term"]

# The most terms of a trend, and the rows that each term needs.
_MOST_DEGREE, _ROWS_PER_TERM = 24, 12
_MOST_SEASONS, _MOST_HARMONICS = 3, 12
# The strongest wave of a season may be any of its first few harmonics.
_STRONGEST = 6
# A season must come round this many times, and more often if no column gives the time.
_CYCLES, _CYCLES_UNDATED = 2.5, 8
# A periodogram has this many frequencies for each step, and at most so many steps.
_PADDING, _MOST_STEPS = 16, 2**16
# With this many rows in each step, a level for each is tried before any trend.
_ROWS_PER_STEP = 6
# Terms are judged on at most this many columns, beside the first few lags.
_JUDGED_COLUMNS, _OWN_LAGS = 512, 2
# What terms must gain in nats, beyond BIC and the choice among the columns.
_MARGIN = 2.0
# What a period that is no whole number must gain besides.
_FRACTION_PRICE = 3.0


class Calendar(NamedTuple):
    """A polynomial's degree, each season's period and waves, and whether each step has a level."""

    degree: int = 0
    seasons: tuple[tuple[float, int], ...] = ()
    shocks: bool = False

    def terms(self, step: Int[np.ndarray, " row"], span: int) -> Terms:
        trend = np.polynomial.legendre.legvander(2 * step / span - 1, self.degree)[:, 1:]
        return np.hstack([trend, *(_waves(step, *season) for season in self.seasons)])

    def added_to(self, timeline: Timeline) -> Timeline:
        terms = self.terms(timeline.step, timeline.step.max()) if any(self[:2]) else None
        return dataclasses.replace(timeline, terms=terms, shocks=self.shocks)


def calendar(cells: Cells, timeline: Timeline, dated: bool) -> Calendar:
    """Choose by BIC the fewest terms that serve every column."""
    judge, found = _Judge(cells, timeline), Calendar()
    if judge.rows < 2 * _ROWS_PER_TERM:
        return found
    most = min(_MOST_DEGREE, judge.rows // _ROWS_PER_TERM, judge.steps - 1)
    trend = judge.terms(Calendar(most))
    if dated and len(cells) >= _ROWS_PER_STEP * judge.steps and judge.has_shocks(Calendar(1)):
        return Calendar(shocks=True)

    def with_trend(found: Calendar) -> Calendar:
        found = found._replace(degree=0)
        return found._replace(degree=judge.needed(found, trend)[1])

    found = with_trend(found)
    for _ in range(_MOST_SEASONS):
        tried = []
        for period in judge.periods(found, _CYCLES if dated else _CYCLES_UNDATED):
            waves = judge.terms(Calendar(0, ((period, 2 * _MOST_HARMONICS),)))
            # The period was itself chosen from about as many as there are rows.
            gain, count = judge.needed(found, waves[:, : 2 * most], np.log(judge.rows))
            tried.append((gain - _FRACTION_PRICE * (period % 1 > 0), (period, count + count % 2)))
        if not (tried and max(tried)[0] > 0):
            break
        found = with_trend(found._replace(seasons=(*found.seasons, max(tried)[1])))
    return Calendar(shocks=True) if dated and judge.has_shocks(found) else found


def _waves(step: Int[np.ndarray, " row"], period: float, count: int) -> Terms:
    harmonics = np.arange(1, min(count, period) // 2 + 1)
    angles = 2 * np.pi * np.outer(step, harmonics) / period
    # At two steps a cycle the sine is only rounding.
    return np.stack([np.cos(angles), np.sin(angles)], -1).reshape(len(step), -1).round(9)


class _Judge:
    """Regressions of each column on the past and on terms."""

    def __init__(self, cells: Cells, timeline: Timeline) -> None:
        self.timeline, self.span = dataclasses.replace(timeline, terms=None), timeline.step.max()
        cells = cells[:, :: 1 + cells.shape[1] // _JUDGED_COLUMNS]
        # A short panel, or a series with gaps, has few rows to spare for lags.
        enough = (
            timeline.windows(lags).shape[1] > len(cells) / 3 for lags in range(1, _OWN_LAGS + 1)
        )
        lags = sum(enough)
        self.present, *_ = windows = timeline.windows(lags, JUDGED_ROWS)
        self.cells = self.timeline.centred(np.hstack([*cells[windows]]), self.present)
        self.step, self.size = timeline.step[self.present], cells.shape[1]
        self.rows = len(self.present) - timeline.levels(self.present)
        self.steps = len(np.unique(timeline.step[self.present]))

    def terms(self, calendar: Calendar) -> Terms:
        terms = calendar.terms(self.timeline.step[self.present], self.span)
        return self.timeline.centred(terms, self.present)

    def gains(self, given: Calendar, more: Terms) -> Float[np.ndarray, "count column"]:
        """Return what the first so many of `more` add to each column's log likelihood."""
        held, own = self.terms(given), self.cells
        # A persistent cause would pass for a trend, so all of the past is held if it can be.
        if own.shape[1] * _ROWS_PER_TERM / 2 <= self.rows:
            held, own = np.hstack([held, own[:, self.size :]]), own[:, : self.size]
        terms = np.hstack([held, more])
        basis, triangle = np.linalg.qr(terms)
        basis *= np.abs(triangle.diagonal()) > 1e-6 * self.rows**0.5
        x = own.reshape(len(own), -1, self.size).T.copy()
        parts = np.moveaxis(x @ basis, -1, 0)
        explained = np.cumsum(parts[..., None] * parts[..., None, :], axis=0)
        gram = x @ x.mT - np.concatenate([0 * explained[:1], explained])[held.shape[1] :]
        weights = solved(gram[..., 1:, 1:], gram[..., 1:, :1])
        left = gram[..., 0, 0] - (gram[..., :1, 1:] @ weights)[..., 0, 0]
        left = np.log(np.maximum(left, 1e-9 * self.rows))
        return (self.rows - terms.shape[1] - x.shape[1]) / 2 * (left[0] - left)

    def needed(self, given: Calendar, more: Terms, toll: float = 0) -> tuple[float, int]:
        """Return what `more` gains over all columns, and the most of it that any needs."""
        if not more.size:
            return 0, 0
        count = np.arange(more.shape[1] + 1)[:, None]
        price = count * np.log(self.rows) / 2 + (count > 0) * (toll + np.log(self.size) + _MARGIN)
        gains = self.gains(given, more) - price
        return float(gains.max(axis=0).sum()), int(gains.argmax(axis=0).max())

    def has_shocks(self, given: Calendar) -> bool:
        """Whether the rows of one step share their surprises."""
        errors, steps = self._errors(given), np.unique(self.step, return_inverse=True)[1]
        return have_levels(errors / (errors.std(axis=0) + 1e-6), steps, self.rows / len(steps))

    def _errors(self, given: Calendar) -> Cells:
        cells = residuals(self.cells, self.terms(given)).reshape(len(self.step), -1, self.size)
        return own_residuals(cells[:, 0], cells[:, 1:])

    def periods(self, given: Calendar, cycles: float) -> set[float]:
        """Return the periods that the highest peak of the residuals' spectra may belong to."""
        errors, near = self._errors(given), self.step < _MOST_STEPS
        steps = min(int(self.span) + 1, _MOST_STEPS)
        length, peak = _PADDING << steps.bit_length(), (0.0, 0)
        lowest = int(cycles * length / steps)
        for own in errors.T[errors.std(axis=0) > 1e-4] if lowest < length // 2 else ():
            sums = np.bincount(self.step[near], own[near] / own.std())
            power = np.abs(np.fft.rfft(sums, length)[lowest:])
            peak = max(peak, (power.max(), lowest + int(power.argmax())))
        if not peak[1]:
            return set()
        period = length / peak[1]
        whole = [(round(times * period), times) for times in range(1, _STRONGEST + 1)]
        # A whole number of steps is taken if the waves would stay in step all through the table.
        whole = {own for own, times in whole if abs(times / own - 1 / period) * steps < 0.3}
        return {period, *(float(own) for own in whole if own * cycles <= steps)}
