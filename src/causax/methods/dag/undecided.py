"""The likely edges whose direction looks settled, although nothing in the data settles it."""

import numpy as np
from jaxtyping import Bool, Float

from causax.kernels import Rules
from causax.methods.constraints import oriented
from causax.results.summary_graph import summary_graph
from causax.tables import Table

# A direction with this share of its link's probability reads as certain. Below it, the
# probabilities show the doubt themselves.
_CERTAIN_SHARE = 0.9


def undecided_edges(
    table: Table,
    rules: Rules | None,
    probability: Float[np.ndarray, "column column"],
    gaussian: Bool[np.ndarray, " variable"],
    *,
    one_ordering: bool = False,
) -> tuple[tuple[str, str], ...]:
    """Name the likely, one-sided edges that no noise, rule, intervention or collider orients.

    Parameters
    ----------
    probability
        Each edge's probability, over all of the input's columns.
    gaussian
        The modelled columns whose noise shows no direction.
    one_ordering
        Whether the probabilities are given one ordering, which was chosen on jittered values.
        Its colliders may then be its own making, and no edge of a discrete column is oriented.
    """
    jittered = one_ordering and table.discrete.any()
    if np.count_nonzero(gaussian) < 2 and not jittered:
        return ()
    probability = probability[np.ix_(table.used, table.used)]
    blind = gaussian[None] & gaussian[:, None]
    if jittered:
        blind |= table.discrete[None] | table.discrete[:, None]
    known = ~blind | oriented(table, rules)
    certain = probability > np.maximum(0.5, _CERTAIN_SHARE * (probability + probability.T))
    undecided = certain & ~known
    if undecided.any() and not one_ordering:
        undecided &= ~_compelled(summary_graph(probability), known)
    ends = table.used[np.argwhere(undecided)].tolist()
    return tuple((table.names[source], table.names[target]) for source, target in ends)


def _compelled(
    graph: Bool[np.ndarray, "source target"], known: Bool[np.ndarray, "source target"]
) -> Bool[np.ndarray, "source target"]:
    """Return the edges that colliders and the `known` directions orient, by Meek's first rules."""
    apart = (~(graph | graph.T | np.eye(len(graph), dtype=bool))).astype(np.float32)
    fixed, count = graph & (known | (apart @ graph > 0)), -1
    while count != (count := int(fixed.sum())):
        arrows = fixed.astype(np.float32)
        fixed |= graph & ((arrows.T @ apart > 0) | (arrows @ arrows > 0))
    return fixed
