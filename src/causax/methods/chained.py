"""Imputations for any kinds of column, by chained equations and predictive mean matching.

A missing cell takes the value of a row for which its neighbours predict much the same. What is
predicted is every term of the column, so a parent of a parabola lands on one of its two arms.
"""

import numpy as np
from jaxtyping import Bool, Float

from causax.results.regression import Block, Regression
from causax.results.sample import Sample
from causax.results.splines import Terms
from causax.tables import Table

# Sweeps before the first imputation is kept, and the nearest rows that one is drawn from.
_WARMUP, _DONORS = 4, 5
# A column is predicted from at most this many others, and from the two that it is most like, in
# case those hide each other.
_MOST_NEIGHBOURS, _LIKEST = 12, 2
_RIDGE = 1e-3


def imputations(
    table: Table, count: int, rng: np.random.Generator
) -> tuple[Float[np.ndarray, " cell"], ...]:
    """Return `count` sets of values for `table.values[table.missing]`."""
    from scipy.spatial import KDTree  # Slow to import.

    missing, sample = table.missing, Sample(table)
    assert missing is not None
    # Each cell is a copy of the one in this row.
    donor = np.broadcast_to(np.arange(len(missing))[:, None], missing.shape).copy()
    terms, straight = [], []
    for variable, column in enumerate(table.used.tolist()):
        gaps, spline = missing[:, variable], sample.spline(column)
        donor[gaps, variable] = rng.choice(np.flatnonzero(~gaps), gaps.sum())
        terms.append(_orthonormal(spline.terms(sample.cells(column)[donor[:, variable]])))
        straight.append(spline.straight)

    kept = []
    for sweep in range(_WARMUP + count):
        if sweep < _WARMUP:
            neighbours = _neighbours(terms)
        for variable in np.flatnonzero(missing.any(axis=0)):  # type: ignore[assignment]
            gaps, others = missing[:, variable], np.flatnonzero(neighbours[variable])
            means = np.zeros((len(gaps), 1))
            if blocks := [Block(terms[other], straight[other]) for other in others]:
                weights = Regression.of(blocks, terms[variable], ~gaps).weights
                means = np.vstack([block.terms for block in blocks]).T @ weights
            # Rows with the same neighbours would otherwise all take the same few donors.
            means += 1e-6 * rng.standard_normal(means.shape)
            nearest = KDTree(means[~gaps]).query(means[gaps], min(_DONORS, (~gaps).sum()))[1]
            nearest = nearest[
                np.arange(len(nearest)), rng.integers(nearest.shape[1], size=len(nearest))
            ]
            donor[gaps, variable] = np.flatnonzero(~gaps)[nearest]
            terms[variable][:, gaps] = terms[variable][:, donor[gaps, variable]]
        kept.append(table.values[donor[missing], np.nonzero(missing)[1]])
    return tuple(kept[_WARMUP:])


def _orthonormal(terms: Terms) -> Terms:
    """Make each term uncorrelated with the earlier ones."""
    return np.linalg.qr((terms - terms.mean(axis=1, keepdims=True)).T)[0].T * terms.shape[1] ** 0.5


def _neighbours(terms: list[Terms]) -> Bool[np.ndarray, "variable variable"]:
    """Mark the columns that bear on each one, given all the others."""
    sizes, every = np.array([len(own) for own in terms]), np.vstack(terms)
    starts, rows = np.cumsum(sizes) - sizes, every.shape[1]
    gram = every @ every.T / rows
    precision = np.linalg.inv(gram + (_RIDGE + (len(gram) / rows) ** 2) * np.eye(len(gram)))
    partial = precision / np.sqrt(np.outer(precision.diagonal(), precision.diagonal()))

    def surplus(correlation: np.ndarray) -> np.ndarray:
        """Add up each pair's squared z-scores, less what chance would give, in any one of them."""
        squares = np.maximum(rows * correlation**2 - 2 * np.log(rows), 0)
        sums = np.add.reduceat(np.add.reduceat(squares, starts), starts, axis=1)
        return np.where(np.eye(len(sizes)), -1, sums)

    def places(merit: np.ndarray) -> np.ndarray:
        return np.argsort(np.argsort(-merit, kind="stable"))

    # A neighbour that is one only by chance would be made a real one.
    given, alone = surplus(partial), surplus(gram)
    return (alone > 0) & (places(alone) < _LIKEST) | (given > 0) & (
        places(given) < _MOST_NEIGHBOURS
    )
