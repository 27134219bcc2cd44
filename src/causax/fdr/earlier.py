"""Links from earlier steps, among continuous columns.

No earlier step is an effect of this one, so every test may hold all the rest of the past. Only the
columns of the same step need a search, and a link's p-value is the largest over their subsets.
"""

import itertools

import numpy as np
from jaxtyping import Bool, Float, Int

from causax.fdr import clipping

# The columns of its own step that a target's subsets are drawn from, at most; and the partial
# correlation, in standard errors, at which one is among them although it has no link.
MOST_CANDIDATES, _NOTABLE = 9, 2.5


def earlier_evidence(
    present: Float[np.ndarray, "row target"],
    past: Float[np.ndarray, "row source"],
    linked: Bool[np.ndarray, "target target"],
    least: float,
) -> tuple[Float[np.ndarray, "source target"], Bool[np.ndarray, " target"]]:
    """Return each pair's least |z|, and mark the targets that had too many candidates.

    The columns have mean zero. Evidence above `least` allows for heavy tails.
    """
    duals = np.linalg.pinv(past)
    weights = duals @ present
    errors, lengths = present - past @ weights, np.vecdot(duals, duals)
    gram, freedom = errors.T @ errors, len(past) - past.shape[1] - 1
    inverse = np.linalg.pinv(gram, hermitian=True)
    partial = np.abs(inverse) / np.sqrt(np.outer(inverse.diagonal(), inverse.diagonal()))
    merit = np.where(np.eye(len(gram)), 0, partial + linked)
    notable = merit > _NOTABLE / max(freedom - len(gram), 1) ** 0.5
    evidence = np.full(weights.shape, np.inf)

    def regression(target: int, held: Int[np.ndarray, "set member"]) -> tuple[np.ndarray, ...]:
        """Return the weights of each set and of the past, and what the past owes to each set."""
        own = gram[held[..., None], held[:, None]] + 1e-9 * np.eye(held.shape[1])
        slopes = np.linalg.solve(own, gram[held, target][..., None])
        owed = np.linalg.solve(own, weights.T[held])
        return slopes[..., 0], weights[:, target] - (slopes * weights.T[held]).sum(axis=1), owed

    for target in range(len(gram)):
        order = np.argsort(-merit[target])[: min(notable[target].sum(), MOST_CANDIDATES)]
        weakest = np.empty(len(weights), object)
        for size in range(len(order) + 1):
            held = np.array([*itertools.combinations(order, size)], int)
            slopes, effects, owed = regression(target, held)
            noise = gram[target, target] - np.vecdot(slopes, gram[held, target])
            ratio = effects**2 / (noise[:, None] * (lengths + (owed * weights.T[held]).sum(axis=1)))
            # This is Fisher's z of the partial correlation.
            z = np.arcsinh(np.abs(ratio) ** 0.5) * max(freedom - size - 1, 0) ** 0.5
            for source in np.flatnonzero(z.min(axis=0) < evidence[:, target]):
                weakest[source] = held[z[:, source].argmin()]
            evidence[:, target] = np.minimum(evidence[:, target], z.min(axis=0))
        for source in np.flatnonzero(evidence[:, target] > least):
            held = weakest[source]
            (slopes,), (effects,), (owed,) = regression(target, held[None])
            own = duals[source] - errors[:, held] @ owed[:, source]
            left = (
                errors[:, target] - errors[:, held] @ slopes + effects[source] * own / (own @ own)
            )
            z = clipping.clipped_z(np.array([[own, left]]), np.array([freedom - len(held) + 2]))
            evidence[source, target] = min(evidence[source, target], z[0])
    return evidence, notable.sum(axis=1) > MOST_CANDIDATES
