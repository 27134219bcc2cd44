"""Missing cells under a joint Gaussian, which needs no graph and so can start a chain."""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from causax.kernels import draws
from causax.kernels.augmentations.loops import for_blocks
from causax.kernels.design import Units
from causax.kernels.linalg import matmul, ridge
from causax.kernels.xla import Cut, summed_in_parts

Values = Float[Array, "row variable"]

# Conjugate gradients stop within this many conditional standard deviations of the answer. They
# are exact after one iteration for each of a row's missing cells.
_TOLERANCE, _MOST_ITERATIONS = 0.003, 64


def gaussian_fill(
    key: PRNGKeyArray,
    values: Values,
    missing: Bool[Array, "row variable"],
    used: Bool[Array, " row"],
    rounds: Int[ArrayLike, ""],
) -> Values:
    """Alternate between fitting a Gaussian to the used rows and drawing their missing cells."""
    size, rows = values.shape[1], used.sum(dtype=float)
    incomplete = used & missing.any(axis=1)

    def fit_and_draw(number: Int[Array, ""], values: Values) -> Values:
        mean, scale = units = Units.of(values, used[:, None])

        def products(cut: Cut) -> Float[Array, "variable variable"]:
            kept = jnp.where(cut(used)[:, None], units.standardise(cut(values).astype(float)), 0)
            return matmul(kept.T, kept) / rows

        correlation = summed_in_parts(products, *values.shape)
        root = jnp.linalg.cholesky(correlation + ridge(size, rows) * jnp.eye(size))
        whitening = solve_triangular(root, jnp.diag(1 / scale), lower=True)
        precision = matmul(whitening.T, whitening)
        spread = jax.lax.rsqrt(jnp.diagonal(precision))[None]
        round_key = jax.random.fold_in(key, number)

        def draw(block: Int[Array, " block"], values: Values) -> Values:
            # A draw is the mode of a density whose whitened mean is perturbed.
            old, free = values[block], missing[block] * spread
            noise = draws.normal(jax.random.fold_in(round_key, block[0]), old.shape)
            pull = matmul(noise - matmul(old - mean[None], whitening.T), whitening)
            moves = jax.vmap(_solve, (None, 0, 0))(precision, free, pull)
            return values.at[block].set((old + moves).astype(values.dtype))

        return for_blocks(incomplete, draw, values)

    return jax.lax.fori_loop(0, rounds, fit_and_draw, values)


def _solve(
    precision: Float[Array, "variable variable"],
    free: Float[Array, " variable"],
    pull: Float[Array, " variable"],
) -> Float[Array, " variable"]:
    """Solve `precision @ move = pull` in the cells where `free`, their scale, is not zero."""

    def times(move: Float[Array, " variable"]) -> Float[Array, " variable"]:
        return free * jnp.matmul(free * move, precision, precision="highest")

    return free * cg(times, free * pull, tol=0, atol=_TOLERANCE, maxiter=_MOST_ITERATIONS)[0]
