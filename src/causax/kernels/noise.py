"""Noise families: the distributions of a DAG's errors and of a factor model's factors.

Each family is Gaussian given one latent variable per cell, which keeps both sweeps conjugate.
`Adaptive` is in `mixture.py`.
"""

import abc
import math
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from causax.kernels import draws
from causax.kernels.base import Scalar
from causax.kernels.xla import barrier

Values = Float[Array, "source row"]
Mask = Bool[Array, "#source row"]
PerSource = Float[Array, "#source"]

# The relative variances of the Gaussians that stand in for a continuous scale mixture.
_VARIANCE_GRID = 4.0 ** np.arange(-2, 4)[:, None]
# A Laplace cell's variance stays above this, so that its precision's sums are finite in float32.
_LEAST_VARIANCE = 1e-8


class Cells(NamedTuple):
    """The Gaussian that each cell follows, given its latent variable.

    If a row's sources are correlated, `coupling` is their precision matrix off its diagonal.
    """

    mean: Float[Array, "#source #row"]
    precision: Float[Array, "source row"]
    coupling: Float[Array, "source source"] | None = None


class Mixture(NamedTuple):
    """A mixture of Gaussians for each source."""

    weight: Float[Array, "component #source"]
    mean: Float[Array, "component #source"]
    precision: Float[Array, "component #source"]


class NoiseFamily(eqx.Module):
    """A distribution for each source, with a prior on its parameters, which are any pytree."""

    @abc.abstractmethod
    def init(self, values: Values, mask: Mask) -> Any:
        """Return starting parameters for values of about unit variance."""

    @abc.abstractmethod
    def step(
        self, key: PRNGKeyArray, parameters: Any, values: Values, mask: Mask
    ) -> tuple[Any, Cells]:
        """Draw each cell's latent variable, then the parameters; return both."""

    @abc.abstractmethod
    def log_density(self, parameters: Any, values: Values) -> Values:
        """Return each cell's log density, with its latent variable integrated out."""

    @abc.abstractmethod
    def variance(self, parameters: Any) -> PerSource:
        """Return each source's variance."""

    @abc.abstractmethod
    def cover(self, parameters: Any) -> Mixture:
        """Return a mixture that is close to the distribution, to propose from."""

    @abc.abstractmethod
    def shrink(self, parameters: Any, by: PerSource) -> Any:
        """Return the parameters that describe `values / by`."""

    @abc.abstractmethod
    def shrink_prior(self, parameters: Any) -> tuple[Scalar, PerSource]:
        """Return the shape and rate of the gamma density that the prior gives `by ** 2`."""


class _ScaleFamily(NoiseFamily):
    """A symmetric family whose one parameter is a squared inverse scale, with a gamma prior."""

    shape: eqx.AbstractVar[Scalar]
    rate: eqx.AbstractVar[Scalar]

    def shrink(self, parameters: PerSource, by: PerSource) -> PerSource:
        return parameters * by**2

    def shrink_prior(self, parameters: PerSource) -> tuple[Scalar, PerSource]:
        return self.shape, self.rate * parameters


class Laplace(_ScaleFamily):
    """The density (lam / 2) exp(-lam |z|), with the parameter lam^2 ~ Gamma(shape, rate).

    With `shared`, all sources have the same lam, as in the published factor model.
    """

    shape: Scalar = 4.0
    rate: Scalar = 2.0
    shared: bool = eqx.field(default=False, static=True)

    def init(self, values: Values, mask: Mask) -> PerSource:
        return jnp.full(1 if self.shared else len(values), 2, values.dtype)

    def step(
        self, key: PRNGKeyArray, parameters: PerSource, values: Values, mask: Mask
    ) -> tuple[PerSource, Cells]:
        cell_key, rate_key = jax.random.split(key)
        variance = barrier(draw_laplace_variances(cell_key, parameters, values))
        count = jnp.broadcast_to(mask.sum(axis=1), len(values))
        total = jnp.where(mask, variance, 0).sum(axis=1)
        if self.shared:
            count, total = count.sum(keepdims=True), total.sum(keepdims=True)
        parameters = draws.gamma(rate_key, self.shape + count, self.rate + total / 2)
        return parameters, Cells(jnp.zeros((1, 1)), 1 / variance)

    def log_density(self, parameters: PerSource, values: Values) -> Values:
        rate = jnp.sqrt(parameters)[:, None]
        return jnp.log(rate / 2) - rate * jnp.abs(values)

    def variance(self, parameters: PerSource) -> PerSource:
        return 2 / parameters

    def cover(self, parameters: PerSource) -> Mixture:
        return _scale_mixture(_VARIANCE_GRID * np.exp(-_VARIANCE_GRID), parameters / 2)


def draw_laplace_variances(key: PRNGKeyArray, rate_squared: PerSource, values: Values) -> Values:
    """Draw v given z, where z ~ N(0, v) and v ~ Exponential(lam^2 / 2).

    1 / v is inverse Gaussian. This form of its sampler is safe in float32 and at z = 0.
    """
    gauss, coin, _ = draws.normal_and_uniforms(key, values.shape)
    scale = jax.lax.rsqrt(rate_squared)[:, None]
    centre, excess = jnp.abs(values) * scale, (gauss * scale) ** 2 / 2
    root = centre + excess + jnp.sqrt(excess * (excess + 2 * centre)) + 1e-12
    return jnp.maximum(
        jnp.where(coin * (root + centre) < root, root, centre**2 / root), _LEAST_VARIANCE
    )


class StudentT(_ScaleFamily):
    """Student's t with `degrees` of freedom, and the parameter 1 / scale^2 ~ Gamma(shape, rate)."""

    shape: Scalar = 2.0
    rate: Scalar = 1.0
    degrees: int = eqx.field(default=3, static=True)

    def __check_init__(self) -> None:
        if self.degrees not in range(3, 31):
            raise ValueError(f"degrees must be a whole number from 3 to 30, not {self.degrees!r}")

    def init(self, values: Values, mask: Mask) -> PerSource:
        return jnp.full(len(values), self.degrees / (self.degrees - 2), values.dtype)

    def step(
        self, key: PRNGKeyArray, parameters: PerSource, values: Values, mask: Mask
    ) -> tuple[PerSource, Cells]:
        cell_key, scale_key = jax.random.split(key)
        chi_square = draws.chi_square(cell_key, self.degrees + 1, values.shape)
        weight = barrier(chi_square / (self.degrees + parameters[:, None] * values**2))
        total = jnp.where(mask, weight * values**2, 0).sum(axis=1)
        parameters = draws.gamma(
            scale_key, self.shape + mask.sum(axis=1) / 2, self.rate + total / 2
        )
        return parameters, Cells(jnp.zeros((1, 1)), weight * parameters[:, None])

    def log_density(self, parameters: PerSource, values: Values) -> Values:
        power, precision = (self.degrees + 1) / 2, parameters[:, None] / self.degrees
        constant = math.lgamma(power) - math.lgamma(power - 0.5)
        return (
            constant + jnp.log(precision / math.pi) / 2 - power * jnp.log1p(precision * values**2)
        )

    def variance(self, parameters: PerSource) -> PerSource:
        return self.degrees / (self.degrees - 2) / parameters

    def cover(self, parameters: PerSource) -> Mixture:
        mass = (_VARIANCE_GRID * np.exp(1 / _VARIANCE_GRID)) ** (-self.degrees / 2)
        return _scale_mixture(mass, parameters)


def _scale_mixture(mass: Float[np.ndarray, "component 1"], precision: PerSource) -> Mixture:
    weight = jnp.asarray(mass / mass.sum(), precision.dtype)
    precision = precision[None] / jnp.asarray(_VARIANCE_GRID, precision.dtype)
    return Mixture(weight, jnp.zeros_like(weight), precision)
