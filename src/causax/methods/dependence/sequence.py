"""Whether the order of a table's rows is an order in time, when no column says so.

Sorted rows resemble their neighbours too. They are a smooth curve plus independent noise, though,
so rows two apart differ no more than neighbours do, whereas in an autoregression they differ more.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from causax.methods.dependence.timeline import means, residuals

Cells = Float[np.ndarray, "variable row"]
Blocks = Int[np.ndarray, " row"]
Joined = Bool[np.ndarray, " pair"]

# A squared z-score must exceed twice the logarithm of the number of tests by this much.
MARGIN = 9
# The screen reads about so many rows, and pairs the columns up to this width.
_SCREENED_ROWS, _MOST_CROSSED = 4096, 32
# A lead of one column over another counts from this size, which is like a correlation.
_FAINT_LEAD = 0.12
# A factor has at most so many levels, and only so many factors or lost labels are looked for.
_MOST_LEVELS, _MOST_FACTORS, _MOST_CUTS = 10, 20, 4
# A pair's tests are off by about twice the products of its autocorrelations, summed over lags.
_HARMLESS, _SUMMED_LAGS, _LONGEST = 0.1, 4, 40
# The chi-square of those few autocorrelations from which a column has any.
_AUTOCORRELATED = 15
# A column that changes in fewer of the rows than this parts the table into blocks.
_SLOW = 0.05
# A sort key with fewer rows for each value leaves no blocks to look within.
_LEAST_BLOCK = 4
# A column that goes one way in so many of its steps is a clock or a sort key.
_ONE_WAY = 0.85
_SURE, _LEAST_CLUSTERS = 4, 8
# A design's factor repeats itself one cycle later in this share of the rows.
_CYCLING = 0.9
# The steps that a combination of the columns is asked to explain, beyond a few for each column.
_COMBINED_STEPS, _MOST_COMBINED = 200, 100


class Runs(NamedTuple):
    """Stretches of rows that depend on each other, and whether they would look alike backwards.

    `inflation` is about the most by which that multiplies the variance of a correlation.
    """

    blocks: Blocks
    reversible: bool
    inflation: float


def may_be_serial(values: Float[np.ndarray, "row variable"]) -> bool:
    """Whether any standardised column resembles one of a row or two before. This is quick."""
    (rows, size), cells = values.shape, values.T
    every = 1 + rows // _SCREENED_ROWS
    first, later = cells[:, :-2:every], (cells[:, 1:-1:every], cells[:, 2::every])
    sums = np.array(
        [first @ own.T if size <= _MOST_CROSSED else np.vecdot(first, own) for own in later]
    )
    pairs = first.shape[1]
    limit = math.tanh(math.sqrt((2 * math.log(sums.size) + MARGIN) / pairs))
    return bool(np.abs(sums).max() > limit * pairs)


def runs_in_time(cells: Cells, keys: Float[np.ndarray, "key row"], series: Blocks) -> Runs | None:
    """Part the rows of each series into runs, or return None if their order can be ignored.

    `keys` are the columns by which the rows may have been sorted, beginning with the cells'.
    """
    from scipy.stats import rankdata  # Slow to import.

    joined, factors = np.diff(series) == 0, keys
    keys = keys * ~_of_clusters(keys, joined)[:, None]
    changes = np.diff(keys) != 0
    slow = (changes & joined).sum(axis=1) < _SLOW * joined.sum()
    joined &= ~changes[slow].any(axis=0)
    while joined.sum() > _SURE and len(found := _sort_keys(keys, joined)):
        finer = joined & ~changes[found[0]]
        if finer.mean() < 1 - 1 / _LEAST_BLOCK:
            break
        joined = finer
    if joined.sum() <= _SURE:
        return None
    ranks, blocks = rankdata(cells, axis=1), np.r_[0, np.cumsum(~joined)]
    ranks = (ranks - means(ranks.T, blocks)[blocks].T).round(6)
    ranks = _without_design(ranks, factors)
    reversible = not _has_an_arrow(ranks, joined)
    if reversible and (not _harmful(ranks, blocks) or _is_sorted(cells, keys, ranks, joined)):
        return None
    # A column that parts the blocks is as persistent as can be.
    steady = (~np.diff(factors[: len(cells)])[:, joined].any(axis=1)).any()
    found = _autocorrelations(ranks, blocks, min(_LONGEST, len(blocks) // 10))
    harm = max(np.triu(found @ found.T, 1).max(), found.sum(axis=1).max() * steady)
    return Runs(blocks, reversible, round(1 + 2 * float(harm), 2))


def _of_clusters(keys: Float[np.ndarray, "key row"], joined: Joined) -> Bool[np.ndarray, " key"]:
    """Mark the columns that change seldom though nothing is sorted, as a cluster's own would."""
    steps = np.diff(keys)[:, joined]
    changes = np.count_nonzero(steps, axis=1)
    unsorted = not (_one_way(steps) & (changes > 0)).any()
    return unsorted & (changes >= _LEAST_CLUSTERS) & (changes < steps.shape[1] / _LEAST_BLOCK)


def _is_sorted(
    cells: Cells, keys: Float[np.ndarray, "key row"], ranks: Cells, joined: Joined
) -> bool:
    found = _sort_keys(keys, joined)
    if len(found) and all(_grows_smoothly(keys[key], joined) for key in found):
        return False
    if _sorted_by_a_lost_label(ranks, joined):
        return True
    return not _wanders(ranks, joined) and bool(
        len(found) or _sorted_by_a_combination(cells, joined)
    )


def _sort_keys(keys: Cells, joined: Joined) -> Int[np.ndarray, " key"]:
    """List the columns that go one way, or never come back to a value."""
    steps = np.diff(keys)[:, joined]
    blocks, changes = np.r_[0, np.cumsum(~joined)], np.count_nonzero(steps, axis=1)
    found = _one_way(steps) & (changes > 0)
    for key in np.flatnonzero((changes > 0) & (changes < len(blocks) / _LEAST_BLOCK)):
        values = np.unique(blocks + 1j * keys[key])
        found[key] |= len(values) == changes[key] + blocks[-1] + 1
    return np.flatnonzero(found)[np.argsort(changes[found], kind="stable")]


def _one_way(steps: Float[np.ndarray, "key step"]) -> Bool[np.ndarray, " key"]:
    rises, falls = (steps > 0).sum(axis=1), (steps < 0).sum(axis=1)
    return np.maximum(rises, falls) >= _ONE_WAY * (rises + falls)


def _without_design(ranks: Cells, keys: Float[np.ndarray, "key row"]) -> Cells:
    """Take out what the factors explain. They are variables like any other, and need no lag.

    One that cycles through its values is part of a design, and is taken out of itself too.
    """
    factors = 0
    for number, key in enumerate(keys):
        values, codes, sizes = np.unique(key, return_inverse=True, return_counts=True)
        if factors == _MOST_FACTORS or not 1 < len(values) <= len(key) / _LEAST_BLOCK:
            continue
        returns = np.flatnonzero((codes[1:] == codes[0]) & (codes[:-1] != codes[0]))[:1] + 1
        alike = [(codes[at:] == codes[:-at]).mean() for at in returns if at < 0.7 * len(key)]
        cycles = max(alike, default=0) > _CYCLING and sizes.max() < _CYCLING**2 * len(key)
        if cycles or len(values) <= _MOST_LEVELS:
            left = (ranks - means(ranks.T, codes)[codes].T).round(6)
            own = (np.arange(len(ranks)) == number) & (not cycles)
            ranks, factors = np.where(own[:, None], ranks, left), factors + 1
    return ranks


def _has_an_arrow(ranks: Cells, joined: Joined) -> bool:
    """Whether one column leads another more than it follows it, which no sorting brings about."""
    ranks = ranks[~_one_way(np.diff(ranks)[:, joined])][:_MOST_COMBINED]
    blocks = np.r_[0, np.cumsum(~joined)]
    cells = ranks / (ranks.std(axis=1, keepdims=True) + 1e-9)
    for lag in (1, 2) if len(cells) > 1 else ():
        before, after = cells[:, :-lag] * (blocks[lag:] == blocks[:-lag]), cells[:, lag:]
        lead, squares, both = before @ after.T, before**2 @ (after**2).T, before * after
        variance = squares + squares.T - 2 * both @ both.T + 1e-9
        limit = max(2 * math.log(len(cells) ** 2) + MARGIN, _FAINT_LEAD**2 * joined.sum())
        if ((lead - lead.T) ** 2 > limit * variance).any():
            return True
    return False


def _sorted_by_a_lost_label(ranks: Cells, joined: Joined) -> bool:
    """Whether a few sharp changes of level explain the order, better than a curve or a walk."""
    blocks = np.r_[0, np.cumsum(~joined)]
    cells = (ranks - means(ranks.T, blocks)[blocks].T).T
    total, place = (cells**2).sum(), np.arange(len(blocks))
    # Around a level, the row before would predict twice as badly; in a walk, better.
    left, most = cells, min(0.8 * total, 0.7 * (np.diff(ranks)[:, joined] ** 2).sum())
    for cuts in range(1, _MOST_CUTS + 1):
        before, sizes = place - np.searchsorted(blocks, blocks) + 1, np.bincount(blocks)[blocks]
        gains = (
            (left.cumsum(axis=0) ** 2).sum(axis=1)
            * sizes
            / np.maximum(before * (sizes - before), 1)
        )
        blocks = blocks + (place > gains.argmax())
        blocks = np.unique(blocks, return_inverse=True)[1]
        left = cells - means(cells, blocks)[blocks]
        curve = residuals(
            cells, np.polynomial.legendre.legvander(2 * place / place[-1] - 1, cuts + 2)
        )
        if (left**2).sum() < min((curve**2).sum(), most) and not _harmful(ranks, blocks):
            return True
    return False


def _harmful(ranks: Cells, blocks: Blocks) -> bool:
    """Whether two columns are autocorrelated within the blocks. One alone makes no false link."""
    found = _autocorrelations(ranks, blocks, _SUMMED_LAGS)
    rows = len(blocks) - blocks[-1] - 1
    found = found[np.vecdot(found, found) * rows > _AUTOCORRELATED]
    return bool(np.abs(np.triu(found @ found.T, 1)).max(initial=0) > _HARMLESS)


def _autocorrelations(ranks: Cells, blocks: Blocks, lags: int) -> Float[np.ndarray, "column lag"]:
    """Return those of the most autocorrelated columns, within the blocks."""
    sizes, centred = np.bincount(blocks)[blocks], ranks - means(ranks.T, blocks)[blocks].T
    # Centring alone makes the rows of a block differ, by its variance over its size.
    share = means(centred.T**2, blocks)[blocks].T / np.maximum(sizes - 1, 1)
    found = np.zeros((len(ranks), max(lags, 1)))
    for lag in range(1, min(lags + 1, sizes.max())):
        same = blocks[lag:] == blocks[:-lag]
        products = centred[:, lag:] * centred[:, :-lag] + share[:, lag:]
        found[:, lag - 1] = products @ same / ((share * sizes)[:, lag:] @ same + 1e-9)
        found[:, lag - 1] *= same.sum() / (len(blocks) - blocks[-1] - 1)
    return found[np.argsort(-np.vecdot(found, found))[:_MOST_COMBINED]]


def _wanders(ranks: Cells, joined: Joined) -> bool:
    """Whether in some column, rows two apart differ more than neighbours do, or less."""
    steps, both = np.diff(ranks), joined[1:] & joined[:-1]
    steps = steps[~_one_way(steps[:, joined])]
    near, far = (steps[:, 1:] ** 2 + steps[:, :-1] ** 2) / 2, (steps[:, 1:] + steps[:, :-1]) ** 2
    ratio = (far @ both + 1e-9) / (near @ both + 1e-9)
    return bool((np.abs(ratio - 1) * (both.sum() / 2) ** 0.5 > _SURE).any())


def _grows_smoothly(key: Float[np.ndarray, " row"], joined: Joined) -> bool:
    """A sorted sample's gaps are independent and a design's regular, unlike a population's."""
    gaps, both = np.abs(np.diff(key)), joined[1:] & joined[:-1]
    if not gaps[joined].all():
        return False
    share = gaps[1:][both] / (gaps[1:][both] + gaps[:-1][both])
    return bool(
        len(share) > 2 * _SURE and share.std() > 1e-4 and np.abs(share - 0.5).mean() < 0.125
    )


def _sorted_by_a_combination(cells: Cells, joined: Joined) -> bool:
    """Whether some weighted sum of the columns never falls."""
    from scipy.optimize import linprog  # Slow to import.

    steps = np.diff(cells)[:, joined].T
    if len(cells) > min(_MOST_COMBINED, len(steps) / _SURE):
        return False
    steps = steps[:: max(1, len(steps) // (_COMBINED_STEPS + _SURE * len(cells)))]
    total, none = steps.sum(axis=0, keepdims=True), np.zeros(len(steps))
    return linprog(np.zeros(len(cells)), -steps, none, total, [1], (None, None)).success
