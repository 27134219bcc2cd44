"""Total effects: the sum, over every directed path, of the product of its weights."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from causax.results.draws import EdgeDraws, tail_draws

_BLOCK_CELLS = 2**22


class Effect(NamedTuple):
    """The change in `target` when `source` is raised by one unit from outside.

    `mean` and the interval are over all of the posterior's graphs, with zero for those that have no
    path. `probability` is the share that have one.
    """

    source: str
    target: str
    mean: float
    lower: float
    upper: float
    probability: float


def effect_draws(
    edges: EdgeDraws, size: int, sources: Int[np.ndarray, " source"]
) -> Iterator[Float[np.ndarray, "source target draw"]]:
    """Yield the effects of a few sources at a time. Only paths that exist cost anything."""
    weights = np.concatenate(edges.weights).astype(float)
    count, (draw, edge) = len(weights), np.nonzero(weights)
    # One graph that holds every draw's, side by side.
    ends = edges.source[edge] * count + draw, edges.target[edge] * count + draw
    graph = csr_array((weights[draw, edge], ends), (size * count,) * 2)
    step = max(1, _BLOCK_CELLS // (size * count))
    for block in (sources[first : first + step] for first in range(0, len(sources), step)):
        row, own = np.divmod(np.arange(len(block) * count), count)
        reach = csr_array(
            (np.ones(len(row)), (row, block[row] * count + own)), (len(block), size * count)
        )
        total = np.zeros(reach.shape)
        while (reach := reach @ graph).nnz:
            paths = reach.tocoo()
            total[paths.row, paths.col] += paths.data
        yield total.reshape(len(block), size, count)


def summarised(draws: Float[np.ndarray, "pair draw"], level: float) -> Float[np.ndarray, "4 pair"]:
    """Return the numbers of an `Effect`."""
    ranked, tail = np.sort(draws), tail_draws(level, draws.shape[1])
    return np.array([draws.mean(1), ranked[:, tail], ranked[:, -1 - tail], (draws != 0).mean(1)])
