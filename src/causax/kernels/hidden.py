"""Hidden causes of a DAG's residuals, where the causes and the noise all have learned shapes."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from causax.kernels import draws
from causax.kernels.base import Data, Scalar
from causax.kernels.linalg import matmul
from causax.kernels.mixture import Adaptive
from causax.kernels.noise import NoiseFamily


class HiddenState(NamedTuple):
    """`shapes` has the noise's parameters for each variable, and then those of each cause."""

    causes: Float[Array, "cause row"]
    loadings: Float[Array, "cause variable"]
    density: Float[Array, " cause"]
    shapes: Any


class HiddenCauses(eqx.Module):
    """A Gibbs sweep for residuals r = Λ'h + e, whose noise has a variance of about one.

    Each loading is zero, or else Gaussian with the `slab`'s variance. The share that are not zero
    has a uniform prior for each cause. A step also returns each loading's chance of not being zero.
    """

    count: int = eqx.field(static=True)
    noise: NoiseFamily = eqx.field(default_factory=Adaptive)
    slab: Scalar = 2.0

    def init(
        self, key: PRNGKeyArray, data: Data, causes: Float[Array, "cause row"] | None = None
    ) -> HiddenState:
        """Start from least squares on standardised `causes`, or on random ones."""
        if causes is None:
            causes = draws.normal(key, (self.count, data.values.shape[1]))
        loadings = matmul(causes, (data.values * data.mask).T) / data.mask.sum(axis=1)[None]
        sources = jnp.concatenate([data.values, causes])
        shapes = self.noise.init(sources, self._mask(data))
        return HiddenState(causes, loadings, jnp.full(self.count, 0.5, loadings.dtype), shapes)

    def step(
        self, key: PRNGKeyArray, state: HiddenState, data: Data
    ) -> tuple[HiddenState, Float[Array, "cause variable"]]:
        shape_key, density_key, *keys = jax.random.split(key, 2 + self.count)
        size, errors = len(data.values), data.values - matmul(state.loadings.T, state.causes)
        sources = jnp.concatenate([errors, state.causes])
        shapes, cells = self.noise.step(shape_key, state.shapes, sources, self._mask(data))
        mean = jnp.broadcast_to(cells.mean, sources.shape)
        precision = cells.precision[:size] * data.mask

        def one_cause(errors: Array, own: tuple) -> tuple[Array, tuple]:
            key, cause, loadings, density, centre, strength = own
            gauss, coin, _ = draws.normal_and_uniforms(key, (len(cause) + size,))
            errors += loadings[:, None] * cause[None]
            pulled = precision * errors
            total = strength + (loadings[:, None] ** 2 * precision).sum(axis=0)
            linear = strength * centre + (loadings[:, None] * pulled).sum(axis=0)
            cause = linear / total + gauss[size:] * jax.lax.rsqrt(total)

            total, linear = 1 / self.slab + matmul(precision, cause**2), matmul(pulled, cause)
            evidence = (linear**2 / total - jnp.log(total * self.slab)) / 2
            chance = jax.nn.sigmoid(evidence + jnp.log(density) - jnp.log1p(-density))
            loadings = (coin[:size] < chance) * (
                linear / total + gauss[:size] * jax.lax.rsqrt(total)
            )
            return errors - loadings[:, None] * cause[None], (cause, loadings, chance)

        each = jnp.stack(keys), *state[:3], mean[size:], cells.precision[size:]
        causes, loadings, chance = jax.lax.scan(one_cause, errors - mean[:size], each)[1]
        held = (loadings != 0).sum(axis=1, dtype=loadings.dtype)
        some, rest = draws.gammas(density_key, 1 + held, 1 + size - held)
        return HiddenState(causes, loadings, some / (some + rest), shapes), chance

    def _mask(self, data: Data) -> Bool[Array, "source row"]:
        rows = data.values.shape[1]
        noise = jnp.broadcast_to(data.mask, data.values.shape)
        return jnp.concatenate([noise, jnp.broadcast_to(data.rows, (self.count, rows))])
