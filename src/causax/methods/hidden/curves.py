"""A cause's rival. Curves and changing spread leave linear residuals dependent too."""

import math

import numpy as np

from causax.methods.hidden.district import Columns, District
from causax.methods.hidden.parents import Allowed, Choice, chosen

_KNOTS = 0.1, 0.3, 0.5, 0.7, 0.9
# The share of the residuals' variance below which they all count as small.
_SMALL = 0.02


def curved_score(linear: Choice, bent: set[int], more: set[int]) -> float:
    """Return the best score of a lone column whose mean may bend and whose spread may change.

    They do so with the parents that are among the `bent`, and with the sum of all. It may have
    `more` parents, since a curve need have no slope.
    """
    district, (member,) = linear.district, linear.district.members
    sources = [source for source, _ in district.edges]
    fitted = district.weights @ district.columns.of(sources)
    parents = district.columns.of(sources := sources + sorted(more.difference(sources)))
    # Effects that add up before they bend show in the linear prediction.
    summed = [fitted / (fitted.std() + 1e-12)] * (len(district.edges) > 1)
    straight = np.array([*parents[[source in bent for source in sources]], *summed])
    if not len(straight):
        return linear.score
    bends = np.abs(straight - np.quantile(straight, _KNOTS, axis=1)[..., None])
    terms = np.vstack([district.columns.cells[member], parents, *bends])
    terms -= terms.mean(axis=1, keepdims=True)

    step = district.columns.steps[[member]]
    edges = [(source, 0) for source in range(1, len(terms))]
    allowed, lines = Allowed(frozenset(edges), frozenset()), edges[: len(district.edges)]
    start = District.started(Columns([*terms], step), (0,), lines, {})
    curved = chosen(start.fitted(), allowed)

    errors, rows = curved.district.residuals()[0], terms.shape[1]
    sizes = np.vstack([straight, bends[len(_KNOTS) // 2]]).T
    sizes -= sizes.mean(axis=0)
    logs = np.log((errors - np.median(errors)) ** 2 + _SMALL * errors.var()) / 2
    # The spreads' logarithms sum to zero, so dividing by them needs no Jacobian.
    spread = np.exp(sizes @ np.linalg.lstsq(sizes, logs)[0])
    evened = Columns([*terms / spread, 1 / spread], step)
    uneven = District.started(evened, (0,), [*curved.district.edges, (len(terms), 0)], {})
    free = Allowed(allowed.edges, frozenset([(len(terms), 0)]))
    price = (sizes.shape[1] + 1) * math.log(rows) / 2
    return max(linear.score, curved.score, chosen(uneven.fitted(), free).score - price)
