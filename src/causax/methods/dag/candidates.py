"""Candidate orderings of the variables, from a factor model's chains."""

import collections
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.linalg import solve_triangular
from scipy.optimize import linear_sum_assignment

Ordering = tuple[int, ...]

# Orderings are read from about this many draws of the loadings, and as many visits are considered.
_CONSIDERED = 100
# The residuals of this many rows show their shape well enough to rank orderings.
_SCORED_ROWS = 10_000
# This share of the candidates are the factor model's favourites, whatever their residuals.
_FAVOURITES = 2 / 5
# Spacings count as at least this many standard deviations, or ties would gain without limit.
_LEAST_SPACING = 0.01
# This much on each variance keeps a column that the others determine from failing a factorisation.
_RIDGE = 1e-10


class Candidates(NamedTuple):
    """Orderings, causes first, and each one's share of the permutation search's visits."""

    orderings: list[Ordering]
    usage: list[float]

    def joined(self, orderings: Sequence[Ordering]) -> "Candidates":
        """Add orderings that were found in another way."""
        new = [ordering for ordering in orderings if ordering not in self.orderings]
        return Candidates([*self.orderings, *new], self.usage + [0.0] * len(new))

    def reordered(self, reorder: Callable[[Ordering], Int[np.ndarray, " place"]]) -> "Candidates":
        """Replace each ordering, and merge those that then coincide."""
        usage: dict[Ordering, float] = collections.defaultdict(float)
        for ordering, share in zip(self.orderings, self.usage, strict=True):
            usage[tuple(reorder(ordering).tolist())] += share
        return Candidates(list(usage), list(usage.values()))


def most_visited(ranks: Int[np.ndarray, "chain draw variable"], count: int) -> Candidates:
    """Return the orderings that the permutation search visited most, as published."""
    visits = _visits(ranks)
    return _with_usage([ordering for ordering, _ in visits.most_common(count)], visits)


def best_found(
    ranks: Int[np.ndarray, "chain draw variable"],
    loadings: Float[np.ndarray, "chain draw factor variable"],
    values: Float[np.ndarray, "row variable"],
    count: int,
    others: Sequence[Ordering] = (),
) -> Candidates:
    """Return the factor model's favourite orderings, and those with the least Gaussian noise.

    The factor model sees sparsity, and the residuals show only how far from Gaussian they are.
    Either can be right where the other is wrong. `others` compete on their residuals alone.
    """
    visits = _visits(ranks)
    draws = loadings.reshape(-1, *loadings.shape[2:]).astype(float)
    read = collections.Counter(map(read_ordering, draws[:: max(1, len(draws) // _CONSIDERED)]))
    pairs = itertools.zip_longest(read.most_common(), visits.most_common(max(count, _CONSIDERED)))
    suggested = [entry[0] for pair in pairs for entry in pair if entry]
    columns = np.ascontiguousarray(values[:: -(-len(values) // _SCORED_ROWS)].T)
    pool = dict.fromkeys([*suggested, *others])
    best = sorted(pool, key=lambda order: _entropy(columns[list(order)]))
    mixed = dict.fromkeys([best[0], *suggested[: int(count * _FAVOURITES)], *best])
    return _with_usage(list(mixed)[:count], visits)


def read_ordering(loadings: Float[np.ndarray, "factor variable"]) -> Ordering:
    """Order the variables so that the inverse of the loadings is as near triangular as may be."""
    unmixing = np.abs(np.linalg.pinv(loadings.T, rcond=1e-8)) + 1e-12
    unmixing = unmixing[linear_sum_assignment(-np.log(unmixing.T))[1]]
    parents = (unmixing / unmixing.diagonal()[:, None]) ** 2
    left, ordering = list(range(len(parents))), []
    while left:
        ordering.append(left.pop(int(parents[np.ix_(left, left)].sum(axis=1).argmin())))
    return tuple(ordering)


def _entropy(columns: Float[np.ndarray, "variable row"]) -> float:
    """Sum the entropies of the standardised residuals of each column on those before it.

    An entropy comes from the spacings of the sorted residuals, so it suits any shape. The
    residuals' scales are left out, because their product is the same for every ordering.
    """
    size, rows = columns.shape
    gram = columns @ columns.T + _RIDGE * rows * np.eye(size)
    residuals = np.sort(solve_triangular(np.linalg.cholesky(gram), columns, lower=True))
    index, reach = np.arange(rows), round(rows**0.5)
    above, below = np.minimum(index + reach, rows - 1), np.maximum(index - reach, 0)
    spacings = (residuals[:, above] - residuals[:, below]) / (
        residuals.std(axis=1)[:, None] + 1e-300
    )
    return float(np.log(spacings + _LEAST_SPACING).sum())


def _visits(ranks: Int[np.ndarray, "chain draw variable"]) -> collections.Counter[Ordering]:
    orderings = np.argsort(ranks.reshape(-1, ranks.shape[-1]), axis=1)
    return collections.Counter(map(tuple, orderings.tolist()))


def _with_usage(orderings: list[Ordering], visits: collections.Counter[Ordering]) -> Candidates:
    return Candidates(orderings, [visits[ordering] / visits.total() for ordering in orderings])
