"""Clusters that lie together in the file, although no column names them.

Lags would allow for most of such clusters, but not for how their rows change all at once. So a
model of blocks, each with a Gaussian level, competes with the lags for the rows' likelihood.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from causax.methods.dependence.panels import constant
from causax.methods.dependence.timeline import Cells, Timeline, means, own_residuals

Blocks = Int[np.ndarray, " row"]

# A longer cluster is taken as several, which costs only their levels.
_LONGEST = 128
# Blocks of fewer rows than this, on average, would lose more to their levels than to lags.
_LEAST_SIZE = 4
# Constant columns that change at this share of the cuts are taken to change at every true one.
_TOLD_SHARE = 0.6
# The model is learned on so many rows, in so many rounds, from the most persistent directions.
_LEARNED_ROWS, _ROUNDS, _DIRECTIONS = 2048, 8, 16
_MOST_COLUMNS, _ROWS_PER_COLUMN = 100, 8
_RIVAL_LAGS, _TAILS = 4, (1, 3, 8, 100)
# The least share of a direction's variance that lies within the blocks.
_LEAST_WITHIN = 1e-3


class _Model(NamedTuple):
    """Uncorrelated directions, the share of each that lies within blocks, and the blocks' sizes."""

    axes: Float[np.ndarray, "column direction"]
    within: Float[np.ndarray, " direction"]
    sizes: Float[np.ndarray, " size"]


def clusters(cells: Cells, timeline: Timeline) -> Blocks | None:
    """Number the clusters, if they explain the rows better than the timeline's terms and lags.

    They are a draw from their posterior. Unlike the likeliest ones, those leave honest deviations.
    """
    order, rng = np.lexsort((timeline.step, timeline.series)), np.random.default_rng(0)
    if len(order) < _ROWS_PER_COLUMN * (size := min(cells.shape[1], _MOST_COLUMNS)):
        return None
    scores, runs = _normal_scores(cells[order, :size], rng), timeline.series[order]
    first = np.s_[:_LEARNED_ROWS]
    some = scores[first] - scores[first].mean(axis=0)
    # Columns with the same ranks leave a direction with nothing in it.
    sizes, axes = np.linalg.eigh(some.T @ some / len(some))
    some = some @ (white := axes[:, sizes > _LEAST_WITHIN] / sizes[sizes > _LEAST_WITHIN] ** 0.5)
    model = _learned(np.diff(some, axis=0) / 2**0.5, np.array([10]))
    for _ in range(_ROUNDS):
        evidence, blocks = _partition(some @ model.axes, runs[first], model, rng)
        drawn, deviations = model, some - means(some, blocks)[blocks]
        freedom = max(1 - (blocks[-1] + 1) / len(blocks), 1e-9)
        model = _learned(deviations / freedom**0.5, np.bincount(blocks))
    if freedom < 1 - 1 / _LEAST_SIZE:
        return None
    # The directions were chosen to suit the blocks, which is worth half a nat for each angle.
    if evidence - drawn.axes.size / 2 <= _rival(some @ drawn.axes, timeline, order[first]):
        return None
    centred = scores - scores[first].mean(axis=0)
    found = np.empty_like(runs)
    blocks = _partition(centred @ white @ model.axes, runs, model, rng)[1]
    # A draw has some cuts too many, which a cluster's own measurements give away.
    fixed = np.c_[cells[order][:, constant(cells[order], blocks)], runs]
    told = np.r_[0, np.diff(fixed, axis=0).any(axis=1).cumsum()]
    found[order] = told if told[-1] > _TOLD_SHARE * blocks[-1] else blocks
    return found


def _normal_scores(cells: Cells, rng: np.random.Generator) -> Cells:
    """Ties are broken at random, or a block of equal values would have any likelihood at all."""
    from scipy.special import ndtri  # Slow to import.

    ranks = np.lexsort((rng.random(cells.shape), cells), axis=0).argsort(axis=0)
    return ndtri((ranks + 0.5) / len(cells))


def _learned(deviations: Cells, sizes: Int[np.ndarray, " block"]) -> _Model:
    within, axes = np.linalg.eigh(deviations.T @ deviations / len(deviations))
    chances = (1 - 1 / (sizes.mean() + 0.5)) ** np.arange(_LONGEST)
    # Designs often have one size, and it then shows where each cluster ends.
    usual = np.bincount(sizes - 1, minlength=_LONGEST)
    usual = np.where(usual == usual.max(), usual - 1, 0) / len(sizes)
    chances = usual + (1 - usual.sum()) * chances / chances.sum()
    return _Model(axes[:, :_DIRECTIONS], within[:_DIRECTIONS].clip(_LEAST_WITHIN, 1), chances)


def _partition(
    cells: Cells, runs: Blocks, model: _Model, rng: np.random.Generator
) -> tuple[float, Blocks]:
    """Sum the likelihood over all partitions that respect the runs, and draw one."""
    rows, within = len(cells), model.within
    sizes = np.arange(1, _LONGEST + 1)[:, None]
    spread = within + sizes * (1 - within)
    pull = (1 - within) / (2 * within * spread)
    price = np.log(model.sizes + 1e-300) - np.log(spread / within).sum(axis=1) / 2
    sums, starts = np.cumsum(np.r_[0 * cells[:1], cells], axis=0), np.searchsorted(runs, runs)
    totals = np.zeros(rows + 1)

    def by_size(end: int) -> Float[np.ndarray, " size"]:
        begins = np.s_[max(starts[end - 1], end - _LONGEST) : end]
        levels = sums[end] - sums[begins][::-1]
        gains = np.vecdot(levels * levels, pull[: len(levels)])
        return totals[begins][::-1] + gains + price[: len(levels)]

    for end in range(1, rows + 1):
        totals[end] = np.logaddexp.reduce(by_size(end))
    begun, end = np.zeros(rows, int), rows
    while end:
        odds = by_size(end)
        end -= 1 + int(np.argmax(odds + rng.gumbel(size=len(odds))))
        begun[end] = 1
    evidence = totals[-1] - (cells**2 / within + np.log(within)).sum() / 2
    return float(evidence), begun.cumsum() - 1


def _rival(cells: Cells, timeline: Timeline, rows: Int[np.ndarray, " row"]) -> float:
    """Return the log likelihood of the terms and of each direction's own lags, by BIC."""
    left, runs = timeline.centred(cells, rows), timeline.series[rows]
    past = np.zeros((len(left), _RIVAL_LAGS, left.shape[1]))
    for lag in range(1, _RIVAL_LAGS + 1):
        past[lag:, lag - 1] = left[:-lag] * (runs[lag:] == runs[:-lag])[:, None]
    fits = np.array([own_residuals(left, past[:, : 1 + lags]) for lags in range(_RIVAL_LAGS)])
    # The blocks' variances and the first lags are both left unpriced.
    prices = (timeline.spent + np.arange(_RIVAL_LAGS)) * np.log(len(left)) / 2
    best = np.argmin(len(left) / 2 * np.log(fits.var(axis=1) + 1e-12) + prices[:, None], axis=0)
    errors = fits[best, :, np.arange(len(best))].T
    return max(_student(errors, tails) for tails in _TAILS) - float(prices[best].sum())


def _student(errors: Cells, tails: float) -> float:
    """Return a log likelihood under which a row may be wild in all directions at once.

    Without that, blocks would win on any series with sudden jumps. A Gaussian's 2π is left out.
    """
    (rows, size), weights = errors.shape, np.ones(len(errors))
    for _ in range(_ROUNDS):
        covariance = errors.T * weights @ errors / weights.sum() + 1e-12 * np.eye(size)
        squares = np.vecdot(errors @ np.linalg.inv(covariance), errors)
        weights = (tails + size) / (tails + squares)
    each = math.lgamma((tails + size) / 2) - math.lgamma(tails / 2) - size / 2 * math.log(tails / 2)
    each -= np.linalg.slogdet(covariance)[1] / 2
    return float(rows * each - (tails + size) / 2 * np.log1p(squares / tails).sum())
