"""Linear DAGs in which some columns share causes that the table leaves out."""

from dataclasses import replace

import numpy as np

from causax.checks import check_whole
from causax.simulate.arguments import column_order
from causax.simulate.dags import linear
from causax.simulate.graphs import random_graph
from causax.simulate.simulation import Simulation, numbered


def confounded(
    d: int,
    n: int,
    *,
    causes: int = 2,
    overlap: bool = False,
    pervasive: int = 0,
    degree: float = 2,
    noise: str = "mixed",
    weights: tuple[float, float] = (0.5, 1.5),
    seed: int = 0,
) -> Simulation:
    """Simulate a sparse DAG with hidden causes. They are its `factors`, with their `loadings`.

    Parameters
    ----------
    d, n, degree, weights, seed
        As in `sparse_dag`. The columns are standardised, and in a random order.
    causes
        How many hidden causes have two or three children each. These may have edges between them.
    overlap
        Each of those causes shares one child with the cause before it. Otherwise none do.
    pervasive
        How many more each bear on four fifths of the columns.
    noise
        A name from `NOISES`, for the columns and the causes alike.
    """
    check_whole("d", d, 2)
    check_whole("causes", causes, 0)
    check_whole("pervasive", pervasive, 0)
    if d < (least := causes + 1 if overlap else 2 * causes):
        raise ValueError(f"{causes} hidden causes need d >= {least}.")
    rng, size = np.random.default_rng(seed), d + causes + pervasive
    graph, columns = np.zeros((size, size), bool), column_order(rng, d, True)
    graph[:d, :d] = random_graph(rng, d, degree)[np.ix_(columns, columns)]
    places, start = rng.permutation(d), 0
    for cause in range(d, d + causes):
        count = 2 + (third := int(least < d and rng.random() < 0.5))
        graph[cause, places[start : start + count]] = True
        start, least = start + count - overlap, least + third
    for cause in range(d + causes, size):
        graph[cause, :d] = rng.permutation(d) < 0.8 * d
    whole = linear(graph, n, noise=noise, weights=weights, seed=int(rng.integers(2**63)))
    assert whole.weights is not None and whole.order is not None
    return replace(
        whole,
        data=whole.data.iloc[:, :d].set_axis(numbered(d), axis=1),
        noise=whole.noise[:d],
        noise_variance=whole.noise_variance[:d],
        weights=whole.weights[:d, :d],
        order=whole.order[whole.order < d],
        loadings=whole.weights[d:, :d],
        factors=whole.data.to_numpy()[:, d:],
    )
