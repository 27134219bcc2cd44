"""A guess at the causal order of continuous columns, from their correlations alone."""

import numpy as np
from jaxtyping import Float, Int

# A partial correlation counts as half present at this z.
_HALF_PRESENT = 3
# Dropping a variable is scored among this many of its strongest partners.
_PARTNERS = 40

Square = Float[np.ndarray, "variable variable"]


def minimum_fill_order(correlations: Square, rows: int) -> Int[np.ndarray, " variable"]:
    """Order the variables, causes first, by taking off the last one at a time.

    Given all others, two variables are correlated if they are linked or share a child. Leaving out
    a variable with no children uncouples its parents, while leaving out any other couples its
    neighbours. So the last variable is the one that leaves the fewest partial correlations.
    """
    precision, left, taken = np.linalg.inv(correlations), np.arange(len(correlations)), []
    while len(left) > 1:
        scale = np.sqrt(np.abs(precision.diagonal()))
        partial = precision / np.outer(scale, scale)
        last = _fill(partial.astype(np.float32), _HALF_PRESENT**2 / rows).argmin()
        others = np.arange(len(left)) != last
        with_last = partial[last, others]
        precision = partial[others][:, others] - np.outer(with_last, with_last)
        taken.append(left[last])
        left = left[others]
    return np.append(left, taken[::-1]).astype(np.intp)


def _fill(partial: Square, faint: float) -> Float[np.ndarray, " variable"]:
    """Count, softly, the partial correlations that leaving out each variable would add."""
    np.fill_diagonal(partial, 0)
    partners = np.argsort(-np.abs(partial), axis=1)[:, :_PARTNERS]
    shared = np.take_along_axis(partial, partners, axis=1)
    before = partial.take(partners[:, :, None] * len(partial) + partners[:, None])
    left = np.maximum(1 - shared**2, 1e-6)
    after = (before - shared[:, :, None] * shared[:, None]) ** 2 / (
        left[:, :, None] * left[:, None]
    )
    before **= 2
    change = after / (after + faint) - before / (before + faint)
    itself = partners == np.arange(len(partial))[:, None]
    change[itself] = change.mT[itself] = 0
    return change.sum(axis=(1, 2)) - change.trace(axis1=1, axis2=2)
