"""Effects that are carried through the lags: how a change in one step moves the later ones."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from causax.results.draws import EdgeDraws
from causax.results.effects import mean_effect_draws
from causax.results.groups import GroupWeights

Past = Mapping[str, tuple[str, int]]


def places(names: Sequence[str], own: int, past: Past) -> Int[np.ndarray, "2 unrolled"]:
    """Return the column and the lag of each unrolled name. Any other given column has lag -1."""
    column = {name: at for at, name in enumerate(names[:own])}
    found = [(at, 0) for at in range(own)]
    found += [
        (column[past[name][0]], past[name][1]) if name in past else (0, -1) for name in names[own:]
    ]
    return np.array(found).T


def response_draws(
    edges: EdgeDraws,
    groups: GroupWeights,
    place: Int[np.ndarray, "2 unrolled"],
    sources: Int[np.ndarray, " source"],
    steps: int,
) -> Iterator[tuple[Float[np.ndarray, "lag target draw"], Bool[np.ndarray, "lag target draw"]]]:
    """Yield each source's effects up to so many steps later, and whether each has a path.

    The graph is repeated once for each step, and the paths start in the first.
    """
    column, lag = place[:, edges.source]
    size = int(np.count_nonzero(place[1] == 0))
    step, edge = np.nonzero((lag >= 0) & (np.arange(steps + 1)[:, None] >= lag))
    ends = (step - lag[edge]) * size + column[edge], step * size + edges.target[edge]

    def repeated(own: EdgeDraws) -> EdgeDraws:
        return EdgeDraws(*ends, own.weights[..., edge], own.included[..., edge])

    parts = [(share, repeated(own)) for share, own in groups.parts(edges)]
    for effects, paths in mean_effect_draws(parts, (steps + 1) * size, sources):
        shape = len(effects), steps + 1, size, -1
        yield from zip(effects.reshape(shape), paths.reshape(shape), strict=True)
