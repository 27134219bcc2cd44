"""Data on a DAG whose variables are of every kind, and whose effects may bend."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool

from causax.checks import check_choice, check_whole
from causax.simulate.arguments import column_order, dealt
from causax.simulate.graphs import random_graph
from causax.simulate.laws import DISCRETE, WARPS, Continuous, Law, Values
from causax.simulate.mechanisms import Mechanism, MixedSimulation, total_push
from causax.simulate.noise import choose_shapes
from causax.simulate.pushes import BY_LEVEL, CURVES, STRAIGHT, Edge

# The model is scaled on a sample of its own, so that it is the same for every `n`.
_PILOT_ROWS = 4000


def mixed(
    d: int,
    n: int,
    *,
    degree: float = 2,
    discrete: float = 0.5,
    kinds: str | Sequence[str] | None = None,
    curved: float = 0.0,
    heteroscedastic: float = 0.0,
    warped: float = 0.0,
    noise: str | Sequence[str] = "heavy",
    weights: tuple[float, float] = (0.5, 1.5),
    seed: int = 0,
    shuffle: bool = True,
) -> MixedSimulation:
    """Simulate from a random DAG with columns of several kinds, curves, changing spread and warps.

    Parameters
    ----------
    d, n, degree, seed, shuffle
        As in `sparse_dag`.
    discrete
        The share of the variables that are not continuous.
    kinds
        The kinds that those are dealt in turn. By default, all of ``"binary"``, ``"ordinal"``,
        ``"count"``, ``"nominal"`` and ``"amount"``, which is often zero.
    curved
        The share of the edges that bend, among those whose source is neither binary nor nominal.
    heteroscedastic
        The share whose spread changes with their parents, of the continuous variables with any.
    warped
        The share of the continuous variables that are recorded through exp or sinh.
    noise
        A name from `NOISES`, or one per column. Only continuous variables use it.
    weights
        The range of the standard deviation of an edge's term: for a straight edge, its effect per
        standard deviation of its source. It is doubled on a logit scale, and halved on a log scale.
    """
    check_whole("d", d, 1)
    check_whole("n", n, 2)
    kinds = [kinds] if isinstance(kinds, str) else list(DISCRETE if kinds is None else kinds)
    for given in kinds or [""]:
        check_choice("each of kinds", str(given), tuple(DISCRETE))
    rng = np.random.default_rng(seed)
    graph, columns = random_graph(rng, d, degree), column_order(rng, d, shuffle)
    graph, order = graph[np.ix_(columns, columns)], np.argsort(columns)
    noises = choose_shapes(rng, noise, d)

    def some(name: str, share: float, among: Bool[np.ndarray, "..."], options: list) -> np.ndarray:
        """Deal the options to a share of the marked places. The others hold None."""
        if not 0 <= share <= 1:
            raise ValueError(f"{name} must be a share from 0 to 1, not {share!r}.")
        places, chosen = rng.permutation(np.flatnonzero(among)), np.full(among.shape, None)
        # Dealt to all and then cut, so that a larger share adds to a smaller one.
        count = round(share * len(places))
        chosen.flat[places[:count]] = dealt(rng, options, len(places))[:count].tolist()
        return chosen

    kind = some("discrete", discrete, np.ones(d, bool), kinds)
    continuous, nominal = ~kind.astype(bool), kind == "nominal"
    curve = some("curved", curved, graph & ~(nominal | (kind == "binary"))[:, None], list(CURVES))
    curve[nominal] = BY_LEVEL
    spread = some("heteroscedastic", heteroscedastic, continuous & graph.any(axis=0), [True])
    warp = some("warped", warped, continuous, list(WARPS))

    def mechanism(node: int, own: np.random.Generator, pilot: Mapping[int, Values]) -> Mechanism:
        edges = {
            source: Edge(own, curve[source, node] or STRAIGHT, pilot[source], weights)
            for source in np.flatnonzero(graph[:, node]).tolist()
        }
        push = total_push(edges, pilot, _PILOT_ROWS)
        law: Law = (
            Continuous(own, push, noises[node], bool(spread[node]), warp[node])
            if continuous[node]
            else DISCRETE[kind[node]](own, push)
        )
        return Mechanism(law, edges, int(own.integers(2**63)))

    mechanisms: dict[int, Mechanism] = {}
    pilot: dict[int, Values] = {}
    for node, own in zip(order.tolist(), rng.spawn(d), strict=True):
        mechanisms[node] = mechanism(node, own, pilot)
        pilot[node] = mechanisms[node].draw(pilot, _PILOT_ROWS, "pilot")
    return MixedSimulation.of(mechanisms, graph, n)
