"""Total effects: the sum, over every directed path, of the product of its weights."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from causax.results.draws import EdgeDraws, tail_draws
from causax.tables.messages import listing

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# The effects that are held at once: 32 MB.
_BLOCK_CELLS = 2**22
# So large a share of the graphs is worth a word when it disagrees with the rest.
NOTABLE = 0.1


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

    def __str__(self) -> str:
        text = _stated(*self[:5]) + "."
        if self.probability <= 1 - NOTABLE:
            text += (
                f" That counts zero for the {1 - self.probability:.0%} of the graphs that have no"
                " such path. adjusted_effect() takes one for granted."
            )
        return text


class AdjustedEffect(NamedTuple):
    """A total effect from one regression on so many `rows`, with its confidence interval.

    Attributes
    ----------
    adjustment, agreement
        The variables that were held, and the share of the graphs in which that is right.
    backwards
        The share in which the target affects the source, so that there is no effect.
    rival, rival_estimate
        What the other graphs most often say to hold, and the estimate then; None if few do.
    """

    source: str
    target: str
    estimate: float
    lower: float
    upper: float
    adjustment: tuple[str, ...]
    agreement: float
    backwards: float
    rival: tuple[str, ...] | None
    rival_estimate: float | None
    rows: int

    @property
    def disputed(self) -> bool:
        """Whether the rival set would put the estimate outside the inner half of this interval."""
        gap = 0 if self.rival_estimate is None else abs(self.rival_estimate - self.estimate)
        return gap > (self.upper - self.lower) / 4

    def __str__(self) -> str:
        text = f"{_stated(*self[:5])}, adjusted for {listing(self.adjustment) or 'nothing'}."
        if self.rival is not None:
            text += (
                f" Plausible graphs disagree on that: it is right in {self.agreement:.0%} of them,"
                f" and adjusting for {listing(self.rival) or 'nothing'} gives"
                f" {self.rival_estimate:.3g}."
            )
        if self.backwards >= NOTABLE:
            text += f" In {self.backwards:.0%} of the graphs the effect runs the other way."
        return text


def _stated(source: str, target: str, size: float, lower: float, upper: float) -> str:
    return f"{source} on {target}: {size:.3g} ({lower:.3g} to {upper:.3g})"


def effect_draws(
    edges: EdgeDraws, size: int, sources: Int[np.ndarray, " source"]
) -> Iterator[tuple[Float[np.ndarray, "block target draw"], Bool[np.ndarray, "block target draw"]]]:
    """Yield the effects of a few sources at a time, and whether there is a path for each.

    Only paths that exist cost anything.
    """
    from scipy.sparse import csr_array  # SciPy takes longer to import than a small fit takes.

    weights, included = np.concatenate(edges.weights), np.concatenate(edges.included)
    count, (draw, edge) = len(weights), np.nonzero(included)
    # One graph that holds every draw's, side by side.
    ends = edges.source[edge] * count + draw, edges.target[edge] * count + draw
    graphs = [
        csr_array((values, ends), (size * count,) * 2)
        for values in (weights[draw, edge].astype(float), included[draw, edge])
    ]
    step = max(1, _BLOCK_CELLS // (size * count))
    for first in range(0, len(sources), step):
        starts = sources[first : first + step, None] * count + np.arange(count)
        effects, paths = (_over_paths(graph, starts).reshape(-1, size, count) for graph in graphs)
        yield effects, paths


def mean_effect_draws(
    parts: Sequence[tuple[float, EdgeDraws]], size: int, sources: Int[np.ndarray, " source"]
) -> Iterator[tuple[Float[np.ndarray, "block target draw"], Bool[np.ndarray, "block target draw"]]]:
    """Average `effect_draws` over shares of the rows that have their own weights."""
    step = max(1, _BLOCK_CELLS // (size * math.prod(parts[0][1].weights.shape[:2])))
    if len(parts) == 1:
        yield from effect_draws(parts[0][1], size, sources)
        return
    for first in range(0, len(sources), step):
        total: Any = 0
        for share, edges in parts:
            effects, paths = next(effect_draws(edges, size, sources[first : first + step]))
            total = total + share * effects
        yield total, paths


def _over_paths(
    graph: "csr_array", starts: Int[np.ndarray, "block draw"]
) -> Shaped[np.ndarray, "block node"]:
    """Sum the products along the paths from `starts`; for a Boolean graph, say if there is one."""
    places = np.repeat(np.arange(len(starts)), starts.shape[1]), starts.ravel()
    reach = type(graph)((np.ones(starts.size, graph.dtype), places), (len(starts), graph.shape[0]))
    total = np.zeros(reach.shape, graph.dtype)
    while (reach := reach @ graph).nnz:
        paths = reach.tocoo()
        total[paths.row, paths.col] += paths.data
    return total


def summarised(draws: Float[np.ndarray, "pair draw"], level: float) -> Float[np.ndarray, "3 pair"]:
    """Return the mean of each effect, and the ends of its interval."""
    ranked, tail = np.sort(draws), tail_draws(level, draws.shape[1])
    return np.array([draws.mean(1), ranked[:, tail], ranked[:, -1 - tail]])
