"""Whether the order of a table's rows is an order in time, when no column says so.

Sorted rows resemble their neighbours too. They are a smooth curve plus independent noise, though,
so rows two apart differ no more than neighbours do, whereas in an autoregression they differ more.
"""

import math

import numpy as np
from jaxtyping import Bool, Float, Int

Cells = Float[np.ndarray, "variable row"]
Blocks = Int[np.ndarray, " row"]
Joined = Bool[np.ndarray, " pair"]

# A squared z-score must exceed twice the logarithm of the number of tests by this much.
MARGIN = 9
_SCREENED_ROWS = 4096
# A pair's tests are off by about twice the products of its autocorrelations, summed over lags.
_HARMLESS, _SUMMED_LAGS = 0.1, 4
# A column that changes in fewer of the rows than this parts the table into blocks.
_SLOW = 0.05
# A sort key with fewer rows for each value leaves no blocks to look within.
_LEAST_BLOCK = 4
# A column that goes one way in so many of its steps is a clock or a sort key.
_ONE_WAY = 0.85
_SURE = 4
# A design's factor repeats itself one cycle later in this share of the rows.
_CYCLING = 0.9
# The steps that a combination of the columns is asked to explain, beyond a few for each column.
_COMBINED_STEPS, _MOST_COMBINED = 200, 100


def may_be_serial(values: Float[np.ndarray, "row variable"]) -> bool:
    """Whether any standardised column resembles itself one or two rows on. This is quick."""
    (rows, size), cells = values.shape, values.T
    every = 1 + rows // _SCREENED_ROWS
    first = cells[:, :-2:every]
    sums = np.vecdot(first, cells[:, 1:-1:every]), np.vecdot(first, cells[:, 2::every])
    pairs = first.shape[1]
    limit = math.tanh(math.sqrt((2 * math.log(2 * size) + MARGIN) / pairs))
    return bool(np.abs(sums).max() > limit * pairs)


def runs_in_time(cells: Cells, keys: Float[np.ndarray, "key row"], series: Blocks) -> Blocks | None:
    """Part the rows of each series into runs in time, or return None if they are not that.

    `keys` are the columns by which the rows may have been sorted.
    """
    from scipy.stats import rankdata  # Slow to import.

    joined, changes = np.diff(series) == 0, np.diff(keys) != 0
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
    ranks = _without_design(ranks, keys)
    if not _harmful(ranks, blocks):
        return None
    if _wanders(ranks, joined):
        return blocks
    if len(found := _sort_keys(keys, joined)):
        return blocks if all(_grows_smoothly(keys[key], joined) for key in found) else None
    return None if _sorted_by_a_combination(cells, joined) else blocks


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
    """Take out the means by each column that cycles through its values, as a design's factors do.

    They are variables like any other, and what they explain needs no lag.
    """
    for key in keys:
        values, codes = np.unique(key, return_inverse=True)
        if not 1 < len(values) <= len(key) / _LEAST_BLOCK:
            continue
        returns = np.flatnonzero(np.diff(codes == codes[0], prepend=True) & (codes == codes[0]))
        if any(
            (codes[at:] == codes[:-at]).mean() > _CYCLING
            for at in returns[:1]
            if at < len(key) * 0.7 and np.bincount(codes).max() < _CYCLING**2 * len(key)
        ):
            sums = np.array([np.bincount(codes, own) for own in ranks])
            ranks = (ranks - (sums / np.bincount(codes))[:, codes]).round(6)
    return ranks


def _harmful(ranks: Cells, blocks: Blocks) -> bool:
    """Whether two columns are autocorrelated within the blocks. One alone makes no false link."""
    sizes = np.bincount(blocks)
    starts = sizes.cumsum() - sizes
    centred = ranks - (np.add.reduceat(ranks, starts, axis=1) / sizes)[:, blocks]
    variance = (np.add.reduceat(centred**2, starts, axis=1) / np.maximum(sizes - 1, 1))[:, blocks]
    found = np.zeros((len(ranks), _SUMMED_LAGS))
    for lag in range(1, min(_SUMMED_LAGS + 1, sizes.max())):
        same = blocks[lag:] == blocks[:-lag]
        # Centring alone makes the rows of a block differ.
        products = centred[:, lag:] * centred[:, :-lag] + (variance / sizes[blocks])[:, lag:]
        found[:, lag - 1] = products @ same / (variance[:, lag:] @ same + 1e-9)
        found[:, lag - 1] *= np.abs(found[:, lag - 1]) > (_SURE / 2) / same.sum() ** 0.5
    found = found[np.argsort(-np.vecdot(found, found))[:_MOST_COMBINED]]
    return bool(np.abs(np.triu(found @ found.T, 1)).max() > _HARMLESS)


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
