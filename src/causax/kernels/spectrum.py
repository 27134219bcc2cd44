"""Principal factors: how many a table has, and a start for their chains.

The leading directions come from subspace iteration, so the cost is linear in rows and columns.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from causax.kernels import draws
from causax.kernels.base import Data
from causax.kernels.linalg import matmul

# The first rounds take every noise variance as 1, and the later ones refit them.
_PLAIN_ROUNDS, _ROUNDS = 8, 24
# Directions beyond those that are wanted make the iteration converge sooner.
_SPARE = 8
# The largest eigenvalue of noise passes its limit by a share of order rows^(-2/3).
_MARGIN = 3.0
# A column whose noise went to zero would make a factor of its own.
_LEAST_NOISE = 0.02


class PrincipalFactors(NamedTuple):
    """Factors of unit variance, strongest first. Those past `count` have no loadings."""

    loadings: Float[Array, "factor variable"]
    factors: Float[Array, "factor row"]
    noise_variance: Float[Array, " variable"]
    count: Int[Array, ""]


def principal_factors(
    key: PRNGKeyArray, data: Data, most: int, faint: bool = False
) -> PrincipalFactors:
    """Fit up to `most` Gaussian factors to a standardised table, and keep those that stand out.

    A factor stands out if its eigenvalue is beyond those of pure noise (the Marchenko-Pastur
    edge): of the correlations, as in parallel analysis, or with each column in units of its own
    noise. There it must also have more signal than noise, unless `faint` ones are wanted.
    """
    size, length = data.values.shape
    room, rows = min(most + _SPARE, size, length), data.rows.sum(dtype=float)
    start_key, gap_key = jax.random.split(key)

    def refine(number: Int[Array, ""], fit: PrincipalFactors) -> PrincipalFactors:
        plain = number < _PLAIN_ROUNDS
        values = _completed(jax.random.fold_in(gap_key, number), fit, data)
        spread = jnp.where(plain, 1, jnp.sqrt(fit.noise_variance))
        variances, factors, along = _leading(values / spread[:, None], fit.factors, rows)
        ratio = size / jnp.maximum(rows - 1 - jnp.where(plain, 0, fit.count), 1)
        limit = (1 + jnp.sqrt(ratio)) ** 2 * (1 + _MARGIN / rows ** (2 / 3))
        # A factor whose signal equals its noise has this eigenvalue in a sample.
        even = jnp.where(plain | faint | (ratio > 1), 0, 2 * (1 + ratio))
        count = jnp.maximum((variances > jnp.maximum(limit, even)).sum(dtype=jnp.int32), fit.count)
        kept: Bool[Array, " factor"] = jnp.arange(room) < jnp.minimum(count, most)
        share = kept * jnp.sqrt(1 - 1 / jnp.maximum(variances, 1))
        loadings = share[:, None] * along * spread[None]
        left = (values**2).sum(axis=1) / rows - (loadings**2).sum(axis=0)
        return PrincipalFactors(
            loadings, factors, jnp.maximum(left, _LEAST_NOISE), kept.sum(dtype=jnp.int32)
        )

    factors = draws.normal(start_key, (room, length))
    fit = PrincipalFactors(jnp.zeros((room, size)), factors, jnp.ones(size), jnp.int32(0))
    fit = jax.lax.fori_loop(0, _ROUNDS, refine, fit)
    return fit._replace(loadings=fit.loadings[:most], factors=fit.factors[:most])


def _completed(
    key: PRNGKeyArray, fit: PrincipalFactors, data: Data
) -> Float[Array, "variable row"]:
    """Draw the missing cells. Without noise of their own, they would set their rows apart."""
    if len(data.mask) == 1:
        return jnp.where(data.mask, data.values, 0)
    noise = jnp.sqrt(fit.noise_variance)[:, None] * draws.normal(key, data.values.shape)
    drawn = matmul(fit.loadings.T, fit.factors) + noise
    return jnp.where(data.mask, data.values, drawn * data.rows)


def _leading(
    values: Float[Array, "variable row"], guess: Float[Array, "factor row"], rows: Float[Array, ""]
) -> tuple[Float[Array, " factor"], Float[Array, "factor row"], Float[Array, "factor variable"]]:
    """Improve a guess of the principal components; return their variances, scores and loadings."""
    basis = jnp.linalg.qr(matmul(matmul(guess, values.T), values).T)[0].T * jnp.sqrt(rows)
    along = matmul(basis, values.T) / rows
    variances, axes = jnp.linalg.eigh(matmul(along, along.T))
    turn = axes.T[::-1]
    return variances[::-1], matmul(turn, basis), matmul(turn, along)
