"""Independent component analysis and varimax, to start a factor chain near a mode."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from causax.kernels import draws
from causax.kernels.base import Data
from causax.kernels.linalg import matmul, ridge, weighted_grams
from causax.kernels.negentropy import EVEN_WEIGHT, GAUSSIAN_LOG_COSH, ODD_WEIGHT
from causax.kernels.xla import barrier

Rotation = Float[Array, "factor factor"]

# The steps, and how many more for each component. A start need only be near a mode.
_STEPS, _STEPS_EACH = 30, 2
# A source's pull levels off once its negentropy passes one over this, so that a wild one does not
# drown out the others.
_DAMPING = 20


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

    noise = draws.normal(key, (count, count))
    start = jnp.linalg.eigh(noise + noise.T)[1]

    def improve(_: int, rotation: Rotation) -> Rotation:
        return matmul(_turn(matmul(rotation, white), rows), rotation)

    rotation = jax.lax.fori_loop(0, _STEPS + _STEPS_EACH * count, improve, start)
    return matmul(rotation, axes * spread), matmul(rotation, white), unique


def varimax(loadings: Float[Array, "factor variable"]) -> Rotation:
    """Return the rotation that spreads each factor's squared loadings most widely."""

    def improve(step: int, rotation: Rotation) -> Rotation:
        turned = matmul(rotation, loadings)
        slope = turned * (turned**2 - (turned**2).mean(axis=1, keepdims=True))
        left, _, right = jnp.linalg.svd(matmul(slope, loadings.T))
        return matmul(left, right)

    return jax.lax.fori_loop(
        0, _STEPS + _STEPS_EACH * len(loadings), improve, jnp.eye(len(loadings))
    )


def _turn(sources: Float[Array, "factor row"], share: Float[Array, "1 row"]) -> Rotation:
    """Return one step of symmetric FastICA. `share` is each row's weight, and sums to one.

    It climbs Hyvarinen's (1998) approximation of negentropy, a sum of two squared means, so light
    tails, heavy tails and skew all count.
    """

    def mean(cells: Float[Array, "factor row"]) -> Float[Array, "factor 1"]:
        return (share * cells).sum(axis=1, keepdims=True)

    bent, bell = barrier((jnp.tanh(sources), jnp.exp(-(sources**2) / 2)))
    log_cosh = jnp.abs(sources) - jnp.log(1 + jnp.abs(bent))
    even, odd = mean(log_cosh) - GAUSSIAN_LOG_COSH, mean(sources * bell)
    damping = jax.lax.rsqrt(1 + _DAMPING * (EVEN_WEIGHT * even**2 + ODD_WEIGHT * odd**2))
    even, odd = EVEN_WEIGHT * even * damping, ODD_WEIGHT * odd * damping
    slope = even * bent + odd * (1 - sources**2) * bell
    curvature = mean(even * (1 - bent**2) + odd * sources * (sources**2 - 3) * bell)
    step = matmul(share * slope, sources.T) - curvature * jnp.eye(len(sources))
    left, _, right = jnp.linalg.svd(step)
    return matmul(left, right)
