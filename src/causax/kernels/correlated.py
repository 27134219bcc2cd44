"""Gaussian factors that may be correlated, as the traits behind a questionnaire are.

Held independent, two such traits would merge into a broad factor and a contrast.
"""

import jax.numpy as jnp
from jax.random import split
from jax.scipy.linalg import solve_triangular
from jax.scipy.stats import norm
from jaxtyping import Array, Float, PRNGKeyArray

from causax.kernels import draws
from causax.kernels.base import Scalar
from causax.kernels.linalg import matmul
from causax.kernels.noise import Cells, Mask, Mixture, NoiseFamily, PerSource, Values

Precision = Float[Array, "source source"]


class Correlated(NoiseFamily):
    """k factors from N(0, P^-1), with P ~ Wishart(n, I / n) and n = k + `strength`.

    It is for `BlockedFactorGibbs(wide=True)`. `log_density` and `cover` are each factor's own.
    """

    strength: Scalar = 4.0

    def init(self, values: Values, mask: Mask) -> Precision:
        return jnp.eye(len(values), dtype=values.dtype)

    def step(
        self, key: PRNGKeyArray, parameters: Precision, values: Values, mask: Mask
    ) -> tuple[Precision, Cells]:
        """Draw the precision matrix by Bartlett's decomposition."""
        gamma_key, normal_key = split(key)
        count, seen = len(values), values * mask
        degrees = count + self.strength
        root = jnp.linalg.cholesky(degrees * jnp.eye(count) + matmul(seen, seen.T))
        shapes = (degrees + mask.sum() - jnp.arange(count)) / 2
        factor = jnp.diag(jnp.sqrt(2 * draws.gammas(gamma_key, shapes)[0]))
        factor = factor + jnp.tril(draws.normal(normal_key, root.shape), -1)
        factor = solve_triangular(root.T, factor)
        precision = matmul(factor, factor.T)
        own = jnp.diagonal(precision)
        each = jnp.broadcast_to(own[:, None], values.shape)
        return precision, Cells(jnp.zeros((1, 1)), each, precision - jnp.diag(own))

    def root(self, parameters: Precision) -> Float[Array, "source independent"]:
        """Return the matrix that turns independent standard normals into standardised factors."""
        root = jnp.linalg.cholesky(jnp.linalg.inv(parameters))
        return root / jnp.linalg.norm(root, axis=1, keepdims=True)

    def log_density(self, parameters: Precision, values: Values) -> Values:
        return norm.logpdf(values, scale=jnp.sqrt(self.variance(parameters))[:, None])

    def variance(self, parameters: Precision) -> PerSource:
        return jnp.diagonal(jnp.linalg.inv(parameters))

    def cover(self, parameters: Precision) -> Mixture:
        precision = 1 / self.variance(parameters)[None]
        return Mixture(jnp.ones_like(precision), jnp.zeros_like(precision), precision)

    def shrink(self, parameters: Precision, by: PerSource) -> Precision:
        return parameters * by[:, None] * by[None]

    def shrink_prior(self, parameters: Precision) -> tuple[Scalar, PerSource]:
        half = (len(parameters) + self.strength) / 2
        return half, half * jnp.diagonal(parameters)
