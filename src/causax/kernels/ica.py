"""Independent component analysis, to start a factor chain near a mode."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from causax.kernels import draws
from causax.kernels.base import Data
from causax.kernels.linalg import matmul, ridge, weighted_grams

_STEPS = 80


def negentropy(values: Float[Array, "source row"], share: Float[Array, "1 row"]) -> Array:
    """Measure how far from Gaussian each unit-variance source is, in nats a row.

    This is Hyvarinen's (1998) maximum-entropy approximation. Its terms are squared, so light
    tails, heavy tails and skew all count. `share` is each row's weight, and sums to one.
    """
    size = jnp.abs(values)
    even = (share * (size + jnp.log((1 + jnp.exp(-2 * size)) / 2))).sum(axis=1)
    odd = (share * values * jnp.exp(-(values**2) / 2)).sum(axis=1)
    return 79.047 * (even - 0.37457) ** 2 + 7.4129 * odd**2


def independent_components(
    key: PRNGKeyArray, data: Data, count: int
) -> tuple[Float[Array, "factor variable"], Float[Array, "factor row"], Float[Array, " variable"]]:
    """Return loadings and unit-variance factors, from a random rotation of the leading components.

    Also returns the variance of each variable that the others leave unexplained.
    """
    rows = data.rows / data.rows.sum()
    values = jnp.where(data.mask, data.values, 0)
    variances, axes = jnp.linalg.eigh(weighted_grams(values, rows)[..., 0])
    variances = jnp.maximum(variances, 0) + ridge(len(values), data.rows.sum())
    unique = 1 / matmul(axes**2, 1 / variances)
    axes, spread = axes[:, -count:].T, jnp.sqrt(variances[-count:])[:, None]
    white = matmul(axes / spread, values)

    def loss(unmixing: Float[Array, "factor factor"]) -> Float[Array, ""]:
        """The sources' mutual information, up to a constant."""
        unmixing = _unit_rows(unmixing)
        # The square root keeps one wild source from drowning out the others.
        shape = jnp.sqrt(1 + 20 * negentropy(matmul(unmixing, white), rows)) / 10
        return -shape.sum() - jnp.linalg.slogdet(unmixing)[1]

    import optax  # It is slow to import, and only a factor model needs it.

    optimiser = optax.lbfgs(
        memory_size=5,
        linesearch=optax.scale_by_backtracking_linesearch(
            6, decrease_factor=0.3, increase_factor=4.0
        ),
    )

    def descend(_: int, carry: tuple[Array, Any]) -> tuple[Array, Any]:
        unmixing, state = carry
        value, grad = jax.value_and_grad(loss)(unmixing)
        update, state = optimiser.update(
            grad, state, unmixing, value=value, grad=grad, value_fn=loss
        )
        moved = unmixing + update
        return jnp.where(jnp.isfinite(moved).all(), moved, unmixing), state

    noise = draws.normal(key, (count, count))
    start = jnp.linalg.eigh(noise + noise.T)[1]
    unmixing = _unit_rows(jax.lax.fori_loop(0, _STEPS, descend, (start, optimiser.init(start)))[0])
    return jnp.linalg.solve(unmixing.T, axes * spread), matmul(unmixing, white), unique


def _unit_rows(matrix: Float[Array, "factor factor"]) -> Float[Array, "factor factor"]:
    return matrix / jnp.linalg.norm(matrix, axis=1, keepdims=True)
