"""Linear data on directed acyclic graphs: x_j = sum_i w_ij x_i + noise_j."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Shaped
from numpy.typing import ArrayLike

from causax.checks import check_whole
from causax.simulate.arguments import (
    column_order,
    per_variable_variance,
    signed_uniform,
)
from causax.simulate.graphs import causal_order, random_graph, read_graph
from causax.simulate.noise import choose_shapes, draw_noise
from causax.simulate.simulation import Simulation, tabulate
from causax.tables.messages import DataError

# Gives a node's incoming weights from the node, its parents and their rows of the mixing matrix.
# A row writes a variable as a sum of unit noises, so its norm is the exact standard deviation.
Weigh = Callable[[int, np.ndarray, Float[np.ndarray, "parents d"]], Float[np.ndarray, " parents"]]


def lingam(
    d: int,
    n: int,
    *,
    parents: int | str | None = None,
    noise: str | Sequence[str] = "heavy",
    seed: int = 0,
    standardize: bool = True,
    shuffle: bool = True,
) -> Simulation:
    """Simulate from the LiNGAM generator of Shimizu et al. (2006).

    Each node's weights are normal, rescaled together so that its parents contribute a standard
    deviation uniform on (0.5, 1.5), like that of its noise. Some edges come out very weak.

    Parameters
    ----------
    d, n
        The numbers of variables and observations.
    parents
        How many parents each node draws from the earlier nodes, or ``"complete"`` for all.
        By default, half of the graphs are complete and the rest have 1, 2 or 3.
    noise
        A name from `NOISES`, or one per column. The original generator uses ``"lingam"``.
    seed
        Fixes the graph and the data.
    standardize
        Scale the columns to zero mean and unit variance, so that variances do not give away the
        order. The true weights are rescaled to match.
    shuffle
        Put the columns in a random order instead of the causal one.
    """
    check_whole("d", d, 1)
    rng = np.random.default_rng(seed)
    if parents is None:
        parents = "complete" if rng.random() < 0.5 else int(rng.integers(1, 4))
    count = d if parents == "complete" else parents
    if not isinstance(count, int | np.integer) or count < 0:
        raise ValueError(f"parents must be 'complete' or a non-negative integer, not {parents!r}.")
    graph = np.zeros((d, d), dtype=bool)
    for node in range(1, d):
        _draw_parents(rng, graph, node, min(count, node))
    columns = column_order(rng, d, shuffle)
    graph = graph[np.ix_(columns, columns)]

    noise_sd, parent_sd = rng.uniform(0.5, 1.5, (2, d))
    # A root's noise also carries the share of variance that parents would have supplied.
    variance = noise_sd**2 + np.where(graph.any(axis=0), 0, parent_sd**2)

    def weigh(node: int, sources: np.ndarray, mixing: np.ndarray) -> np.ndarray:
        direction = rng.standard_normal(len(sources))
        return direction * parent_sd[node] / np.linalg.norm(direction @ mixing)

    shapes = choose_shapes(rng, noise, d)
    simulation = _simulate(rng, graph, weigh, variance, shapes, n, standardize)
    if standardize:
        return simulation
    return replace(simulation, data=simulation.data + rng.normal(0, 2, d))


def sparse_dag(
    d: int,
    n: int,
    *,
    degree: float = 3,
    hubs: int = 0,
    hub_parents: int = 15,
    noise: str | Sequence[str] = "heavy",
    weights: tuple[float, float] = (0.5, 1.5),
    seed: int = 0,
    standardize: bool = True,
    shuffle: bool = True,
) -> Simulation:
    """Simulate from a random DAG with a given mean degree, and optional hubs.

    Parameters
    ----------
    d, n, noise, seed, standardize, shuffle
        As in `lingam`.
    degree
        The mean number of neighbours before hubs are added: ``d * degree / 2`` edges are placed
        uniformly. From ``d - 1`` up, the graph is complete.
    hubs, hub_parents
        This many nodes have their parents replaced by `hub_parents` earlier nodes.
    weights
        As in `linear`: the range of an edge's effect per standard deviation of its source.
    """
    check_whole("d", d, 1)
    check_whole("hubs", hubs, 0)
    check_whole("hub_parents", hub_parents, 1)
    if hubs and d < hubs + hub_parents:
        raise ValueError(f"{hubs} hubs with {hub_parents} parents need d >= {hubs + hub_parents}.")
    rng = np.random.default_rng(seed)
    graph = random_graph(rng, d, degree)
    for hub in rng.choice(np.arange(hub_parents, d), hubs, replace=False).tolist():
        _draw_parents(rng, graph, hub, hub_parents)
    columns = column_order(rng, d, shuffle)
    return linear(
        graph[np.ix_(columns, columns)],
        n,
        noise=noise,
        weights=weights,
        seed=int(rng.integers(2**63)),
        standardize=standardize,
    )


def linear(
    graph: Any,
    n: int,
    *,
    noise: str | Sequence[str] = "heavy",
    weights: tuple[float, float] = (0.5, 1.5),
    noise_variance: ArrayLike | Mapping[str, float] | None = None,
    seed: int = 0,
    standardize: bool = True,
    shuffle: bool = False,
) -> Simulation:
    """Simulate linear data on a given DAG.

    Parameters
    ----------
    graph
        A ``[source, target]`` matrix (Boolean or 0/1 integers for edges, floats for weights; a
        DataFrame with matching labels on both axes names the nodes), a networkx ``DiGraph``, or
        an edge list: a DataFrame with ``source``, ``target`` and optionally ``weight`` or
        ``coefficient``, in which an empty target is an isolated node.
    n, seed, standardize
        As in `lingam`.
    noise
        A name from `NOISES`, or one per node.
    weights
        An edge without a weight gets a random sign, and an effect in this range per standard
        deviation of its source. So variances stay bounded however deep the graph is.
    noise_variance
        Before standardising: one number, one per node, or a mapping or Series by name.
        By default each standard deviation is uniform on (0.5, 1.5).
    shuffle
        Put the columns in a random order instead of the graph's. Names move with their nodes.

    Raises
    ------
    ValueError
        If the graph has a cycle, which the message names.
    """
    names, given = read_graph(graph)
    d = len(names)
    rng = np.random.default_rng(seed)
    shapes = choose_shapes(rng, noise, d)
    variance = _node_variance(rng, noise_variance, names)
    columns = column_order(rng, d, shuffle)
    given = given[np.ix_(columns, columns)]

    def weigh(node: int, sources: np.ndarray, mixing: np.ndarray) -> np.ndarray:
        drawn = signed_uniform(rng, weights, sources.shape) / np.linalg.norm(mixing, axis=1)
        return np.where(np.isnan(given[sources, node]), drawn, given[sources, node])

    shapes, names = tuple(shapes[i] for i in columns), [names[i] for i in columns]
    return _simulate(rng, given, weigh, variance[columns], shapes, n, standardize, names)


def _draw_parents(
    rng: np.random.Generator, graph: Bool[np.ndarray, "d d"], node: int, count: int
) -> None:
    """Replace a node's parents, in place, by `count` of the earlier nodes."""
    graph[:node, node] = rng.permutation(node) < count


def _node_variance(
    rng: np.random.Generator, value: ArrayLike | Mapping[str, float] | None, names: Sequence[str]
) -> Float[np.ndarray, " d"]:
    if value is None:
        return rng.uniform(0.5, 1.5, len(names)) ** 2
    if isinstance(value, Mapping | pd.Series):
        by_name = {str(name): variance for name, variance in value.items()}
        if missing := [name for name in names if name not in by_name]:
            raise ValueError(f"noise_variance has no entry for {', '.join(missing)}.")
        value = [by_name[name] for name in names]
    variance = per_variable_variance(value, len(names))
    if not variance.all():
        raise ValueError("noise_variance must be positive: every node of a DAG needs noise.")
    return variance


def _simulate(
    rng: np.random.Generator,
    graph: Shaped[np.ndarray, "d d"],
    weigh: Weigh,
    variance: Float[np.ndarray, " d"],
    shapes: tuple[str, ...],
    n: int,
    standardize: bool,
    names: Sequence[str] | None = None,
) -> Simulation:
    """Weigh the graph's non-zero entries, causes first, and pass noise through them."""
    order = causal_order(graph, names)
    weights, mixing = np.zeros(graph.shape), np.diag(np.sqrt(variance))
    with np.errstate(over="ignore", invalid="ignore"):
        for node in order:
            if (sources := np.flatnonzero(graph[:, node])).size:
                weights[sources, node] = weigh(node, sources, mixing[sources])
                mixing[node] += weights[sources, node] @ mixing[sources]
        if not np.isfinite(n * np.square(mixing).sum()):
            raise DataError("The variances overflow along the graph; use smaller weights.")
    data, scale = tabulate(draw_noise(rng, shapes, n) @ mixing.T, standardize, names)
    return Simulation(
        data, shapes, variance / scale**2, weights=weights * scale[:, None] / scale, order=order
    )
