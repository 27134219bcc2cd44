"""A prior on loadings for Gaussian factors, whose rotation the likelihood leaves open.

Each variable has one home factor, chosen uniformly. With probability `inclusion` it has a loading
there, from N(0, home_variance). Its cross-loadings on the other factors are there with probability
nu, and are N(0, tau). All of them share

    1 / tau ~ Gamma(slab_shape, slab_rate),    nu ~ Beta(strength mean, strength (1 - mean))

Real items have many small cross-loadings. Under `SpikeSlab`, every rotation that happens to zero a
few of them is a mode of its own.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from causax.kernels import draws
from causax.kernels.base import Scalar
from causax.kernels.spike_slab import SparseMatrix, SpikeSlab

Marks = Bool[Array, "predictor response"]


class SimpleStructure(SpikeSlab):
    """The prior's hyperparameters. A home is marked by its slab variance, `home_variance`."""

    slab_shape: Scalar = 3.0
    slab_rate: Scalar = 0.06
    inclusion: Scalar = 0.95
    strength: Scalar = 2.0
    mean: Scalar = 0.5
    home_variance: Scalar = 0.5

    def init(self, weights: Float[Array, "predictor response"], included: Marks) -> SparseMatrix:
        matrix, home = super().init(weights, included), _largest(jnp.abs(weights))
        return matrix._replace(
            slab_variance=jnp.where(home, self.home_variance, matrix.slab_variance)
        )

    def log_odds(self, matrix: SparseMatrix, free: Marks) -> Float[Array, "predictor response"]:
        home = matrix.slab_variance == self.home_variance
        chance = jnp.where(home, self.inclusion, matrix.density[:, None])
        return jnp.where(free, jnp.log(chance / (1 - chance)), -jnp.inf)

    def step(self, key: PRNGKeyArray, matrix: SparseMatrix, free: Marks) -> SparseMatrix:
        """Draw tau and nu, and then each variable's home. Every loading must be free."""
        gamma_key, home_key = jax.random.split(key)
        squares, cross = matrix.weights**2, matrix.slab_variance != self.home_variance
        used = (cross & matrix.included).sum(dtype=float)
        slab, on, off = draws.gammas(
            gamma_key,
            self.slab_shape + used / 2,
            self.strength * self.mean + used,
            self.strength * (1 - self.mean) + cross.sum(dtype=float) - used,
        )
        variance, density = (self.slab_rate + (cross * squares).sum() / 2) / slab, on / (on + off)

        def log_prior(chance: Scalar, variance: Scalar) -> Float[Array, "predictor response"]:
            slab = jnp.log(chance) - (jnp.log(variance) + squares / variance) / 2
            return jnp.where(matrix.included, slab, jnp.log1p(-chance))

        gain = log_prior(self.inclusion, self.home_variance) - log_prior(density, variance)
        home = _largest(gain - jnp.log(-jnp.log(draws.uniform(home_key, gain.shape))))
        return matrix._replace(
            slab_variance=jnp.where(home, self.home_variance, variance),
            density=jnp.full_like(matrix.density, density),
        )


def _largest(values: Float[Array, "predictor response"]) -> Marks:
    return jnp.arange(len(values))[:, None] == values.argmax(axis=0)[None]
