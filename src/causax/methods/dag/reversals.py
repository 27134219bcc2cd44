"""Doubt about directions that rest only on the form of the equations.

Reversing a covered edge, whose ends have the same other parents, changes no independence that a
graph implies (Chickering 1995). A walk of such reversals spreads a draw over its equivalence class:
colliders keep their arrows, and the rest forget theirs.
"""

import numpy as np
from jaxtyping import Bool

Graphs = Bool[np.ndarray, "draw source target"]

_SWEEPS = 8


def keeping(
    precedes: Bool[np.ndarray, "source target"], graphs: Graphs
) -> Bool[np.ndarray, " draw"]:
    """Mark the graphs that have no path to a variable from one that it `precedes`."""
    reach = (graphs | np.eye(len(precedes), dtype=bool)).astype(np.float32)
    for _ in range(len(precedes).bit_length()):
        reach = np.minimum(reach @ reach, 1)
    return ~(reach * precedes.T).any(axis=(1, 2))


def walked(
    graphs: Graphs, loose: Bool[np.ndarray, "draw source target"], rng: np.random.Generator
) -> Graphs:
    """Reverse covered edges at random, where they are `loose` in that draw."""
    graphs = np.moveaxis(graphs, 0, -1).copy()
    loose = np.moveaxis(loose, 0, -1)
    # Two sets of parents are taken to be equal if the sums of their random tags are.
    tags = rng.integers(2**52, size=len(graphs))
    sums = np.einsum("s,std->td", tags, graphs)
    links = np.argwhere(np.triu(((graphs | graphs.swapaxes(0, 1)) & loose).any(axis=2)))
    for _ in range(_SWEEPS):
        coins = rng.random((len(links), graphs.shape[2])) < 0.5
        for (one, other), coin in zip(rng.permutation(links).tolist(), coins, strict=True):
            way = graphs[one, other].astype(int) - graphs[other, one]
            apart = sums[other] - sums[one] - np.where(way > 0, tags[one], -tags[other])
            way *= coin & loose[one, other] & (apart == 0)
            graphs[one, other] ^= way != 0
            graphs[other, one] ^= way != 0
            sums[other] -= way * tags[one]
            sums[one] += way * tags[other]
    return np.moveaxis(graphs, -1, 0)
