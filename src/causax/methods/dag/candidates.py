"""Candidate orderings of the variables, from a factor model's chains."""

import collections
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment

Ordering = tuple[int, ...]

_READ_DRAWS = 40
_CLIMBS = 4
_SEARCH_ROWS = 10_000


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
) -> Candidates:
    """Return a mix of the orderings that the factor model suggests and the best ones near them.

    The factor model sees sparsity, and the local search sees only how far from Gaussian the
    residuals are. Either can be right where the other is wrong.
    """
    visits = _visits(ranks)
    draws = loadings.reshape(-1, *loadings.shape[2:]).astype(float)
    read = collections.Counter(map(read_ordering, draws[:: max(1, len(draws) // _READ_DRAWS)]))
    pairs = itertools.zip_longest(read.most_common(count), visits.most_common(count))
    suggested = [entry[0] for pair in pairs for entry in pair if entry]
    gain = _residual_gain(values[:: -(-len(values) // _SEARCH_ROWS)])
    scores = {ordering: _score(ordering, gain) for ordering in suggested}
    for start in sorted(scores, key=scores.__getitem__, reverse=True)[:_CLIMBS]:
        scores |= _climb(start, gain)
    best = sorted(scores, key=scores.__getitem__, reverse=True)
    mixed = dict.fromkeys([best[0], *suggested[: count * 2 // 5], *best])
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


Gain = Callable[[int, frozenset[int]], float]


def _residual_gain(values: Float[np.ndarray, "row variable"]) -> Gain:
    """Return minus the entropy of a variable's standardised residual, summed over rows.

    The entropy comes from the spacings of the sorted residuals, so it suits any shape. The
    residuals' scales are left out, because their product is the same for every ordering.
    """
    rows, size = values.shape
    columns = np.ascontiguousarray(values.T)
    gram = columns @ values + (1e-10 * rows + (rows < 2 * size)) * np.eye(size)
    index, reach = np.arange(rows), round(rows**0.5)
    above, below = np.minimum(index + reach, rows - 1), np.maximum(index - reach, 0)

    @functools.lru_cache(maxsize=8 * size**2)
    def gain(variable: int, before: frozenset[int]) -> float:
        kept, weights = list(before), np.zeros(size)
        weights[kept] = np.linalg.solve(gram[np.ix_(kept, kept)], gram[kept, variable])
        residual = np.sort(columns[variable] - weights @ columns)
        # The floor keeps tied values from counting as infinitely far from Gaussian.
        return -np.log((residual[above] - residual[below]) / (residual.std() + 1e-300) + 0.01).sum()

    return gain


def _score(ordering: Ordering, gain: Gain) -> float:
    return sum(gain(variable, frozenset(ordering[:at])) for at, variable in enumerate(ordering))


def _climb(ordering: Ordering, gain: Gain) -> dict[Ordering, float]:
    """Move each variable to its best place until none moves; return the best orderings seen."""
    seen, previous = {ordering: _score(ordering, gain)}, None
    while ordering != previous:
        previous = ordering
        for variable in previous:
            rest = tuple(other for other in ordering if other != variable)
            before = [frozenset(rest[:at]) for at in range(len(ordering))]
            passing = [
                gain(v, s) - gain(v, s | {variable}) for v, s in zip(rest, before, strict=False)
            ]
            scores = np.cumsum([0, *passing]) + [gain(variable, others) for others in before]
            scores += seen[ordering] - scores[ordering.index(variable)]
            places = {
                (*rest[:at], variable, *rest[at:]): scores[at] for at in np.argsort(-scores)[:3]
            }
            seen = places | seen
            best = next(iter(places))
            ordering = best if seen[best] > seen[ordering] + 1e-6 else ordering
    return seen


def _visits(ranks: Int[np.ndarray, "chain draw variable"]) -> collections.Counter[Ordering]:
    orderings = np.argsort(ranks.reshape(-1, ranks.shape[-1]), axis=1)
    return collections.Counter(map(tuple, orderings.tolist()))


def _with_usage(orderings: list[Ordering], visits: collections.Counter[Ordering]) -> Candidates:
    return Candidates(orderings, [visits[ordering] / visits.total() for ordering in orderings])
