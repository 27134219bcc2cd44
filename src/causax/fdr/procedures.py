"""From p-value bounds to false discovery rates.

Each procedure is an estimate of the false discoveries expected at a cut-off. Divided by the
discoveries there, it bounds their FDR (B-FDR); the largest cut-off within a level is C-FDR.
"""

import numpy as np
from jaxtyping import Float
from scipy.special import digamma

PROCEDURES = ("bh", "by", "storey", "permutation")

Sorted = Float[np.ndarray, " link"]


def expected_false(procedure: str, p_values: Sorted, hypotheses: int, threshold: float) -> Sorted:
    """Apply "bh", "by" or "storey". The pairs that are not listed have bounds above `threshold`."""
    nulls = float(hypotheses)
    if procedure == "by":
        nulls *= digamma(hypotheses + 1) + np.euler_gamma
    if procedure == "storey":
        nulls = min(nulls, (hypotheses - len(p_values) + 1) / (1 - threshold))
    return nulls * p_values


def expected_by_permutation(p_values: Sorted, reruns: list[tuple[Sorted, float]]) -> Sorted:
    """Count the links that shuffled columns get. A rerun's weight scales it to all hypotheses."""
    counts = [weight * np.searchsorted(false, p_values, "right") for false, weight in reruns]
    # One more, as in any permutation test, so that seeing none does not claim a rate of zero.
    return (np.sum(counts, axis=0) + np.mean([weight for _, weight in reruns])) / len(reruns)


def rates(p_values: Sorted, expected: Sorted) -> Sorted:
    """Bound the FDR of cutting off at each p-value."""
    return np.minimum(expected / np.searchsorted(p_values, p_values, "right"), 1)


def q_values(rates: Sorted) -> Sorted:
    """Return the least FDR at which each link is a discovery."""
    return np.minimum.accumulate(rates[::-1])[::-1]
