"""Fisher's test of partial correlation, for a batch of conditioning sets of mixed sizes.

    z = atanh(|r|) sqrt(rows - given variables - 3)

where r is the correlation of two variables' residuals on the given ones.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr
from jaxtyping import Array, ArrayLike, Float, Int, Real

from causax.kernels.linalg import eliminate

# Up to this many variables the elimination is written out. Its compile time grows as their cube.
_UNROLLED = 8


class PartialCorrelations(NamedTuple):
    """Each test's partial correlation, its |z|, and the log of its two-sided p-value."""

    correlation: Float[Array, " test"]
    z: Float[Array, " test"]
    log_p_value: Float[Array, " test"]


def partial_correlation_test(
    correlations: Float[ArrayLike, "variable variable"],
    rows: Real[ArrayLike, "*#test"],
    x: Int[ArrayLike, " test"],
    y: Int[ArrayLike, " test"],
    given: Int[ArrayLike, "#test size"],
) -> PartialCorrelations:
    """Test whether each `x[i]` is independent of `y[i]` given `given[i]`, by Fisher's z.

    Parameters
    ----------
    correlations
        The table's correlation matrix. The test works in its precision.
    rows
        The number of rows behind it, or one number for each test.
    x, y, given
        Column numbers. In `given`, -1 is an unused place, so the sets can differ in size.

    Returns
    -------
    PartialCorrelations
        `z` and `log_p_value` are NaN where the rows are too few, where the given variables
        determine either end, and where a number is no column's.
    """
    correlations, rows, x, y, given = map(jnp.asarray, (correlations, rows, x, y, given))
    if correlations.ndim != 2 or len(correlations) != correlations.shape[1]:
        raise ValueError(f"correlations must be a square matrix, not of shape {correlations.shape}")
    if x.ndim != 1 or y.shape != x.shape or given.ndim != 2 or len(given) not in (1, len(x)):
        raise ValueError(
            "x and y must have the shape (tests,), and given (tests, size) or (1, size), not"
            f" {x.shape}, {y.shape} and {given.shape}"
        )
    if any(part.size and not jnp.issubdtype(part.dtype, jnp.integer) for part in (x, y, given)):
        raise ValueError("x, y and given must hold column numbers, as integers")
    given = jnp.broadcast_to(given, (len(x), given.shape[1]))
    variables = jnp.concatenate([part.astype(jnp.int32) for part in (y[None], x[None], given.T)])
    valid = (jnp.minimum(x, y) >= 0) & ((variables >= -1) & (variables < len(correlations))).all(0)
    found = jnp.where(valid, partial_correlations_in(correlations, variables), jnp.nan)
    z = fisher_z(found, (rows - (given >= 0).sum(axis=1)).astype(found.dtype))
    return PartialCorrelations(found, z, jnp.minimum(math.log(2) + log_ndtr(-z), 0))


def partial_correlations_in(
    correlations: Float[Array, "variable column"], variables: Int[Array, "place test"]
) -> Float[Array, " test"]:
    """Condition each test's first two variables on its others, of which -1 is none.

    The matrices of several tables may lie one below another, if each test keeps to one table.
    """
    later, earlier = (variables[places] for places in pairs_below_diagonal(len(variables)))
    cells = correlations.at[later, earlier % correlations.shape[1]]
    entries = cells.get(out_sharding=jax.typeof(later).sharding)
    return partial_correlations(len(variables), jnp.where((later | earlier) < 0, 0, entries))


def partial_correlations(size: int, entries: Float[Array, "pair test"]) -> Float[Array, " test"]:
    """Take `size` variables' correlations below the diagonal, and condition two on the rest.

    Those are the first two. The result is NaN where the rest determine either.
    """
    least = determined_below(entries.dtype)
    place, (later, earlier) = np.full((size, size), len(entries)), pairs_below_diagonal(size)
    place[later, earlier] = place[earlier, later] = np.arange(len(entries))
    if size <= _UNROLLED:
        cells = [*entries, 1.0]
        left: Any = {(i, j): cells[place[i, j]] for i in range(size) for j in range(i + 1)}
        for k in range(size - 1, 1, -1):
            inverse = 1 / jnp.maximum(left[k, k], least)
            left = {
                (i, j): left[i, j] - left[k, i] * left[k, j] * inverse for i, j in left if i < k
            }
    else:
        matrix = jnp.concatenate([entries, jnp.ones_like(entries[:1])])[place]
        floor, given = jnp.full_like(matrix[0], least), jnp.arange(size)[:, None] >= 2
        left, _ = eliminate(matrix, floor, given, floor)
    testable = jnp.minimum(left[0, 0], left[1, 1]) > least
    return jnp.where(testable, left[1, 0] / jnp.sqrt(left[0, 0] * left[1, 1]), jnp.nan)


def fisher_z(correlation: Any, rows: Any) -> Any:
    """Return |z|, from the rows less one for each given variable. It suits NumPy and JAX alike."""
    xp = correlation.__array_namespace__()
    strength = xp.atanh(xp.minimum(abs(correlation), 1 - np.finfo(correlation.dtype).resolution))
    return strength * xp.sqrt(xp.where(rows > 3, rows - 3, xp.nan))


def determined_below(precision: Any) -> float:
    """Return the share of a variable's variance that is only rounding, once others explain it."""
    # In float64 the limit is the recorded data's rounding, and in float32 the arithmetic's.
    return max(1e-10, 100 * float(np.finfo(precision).eps))


@functools.cache
def pairs_below_diagonal(size: int) -> tuple[np.ndarray, ...]:
    """Return the later and the earlier place of each pair, in the order that entries are taken."""
    # JAX remembers a shared array at the first precision that it met, unless it is this narrow.
    return tuple(places.astype(np.int32) for places in np.tril_indices(size, -1))
