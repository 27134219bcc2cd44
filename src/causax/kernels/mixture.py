"""The adaptive noise family: a small mixture of Gaussians for each source."""

import functools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from causax.kernels import draws
from causax.kernels.base import Scalar
from causax.kernels.noise import Cells, Mask, Mixture, NoiseFamily, PerSource, Values
from causax.kernels.xla import barrier

# A start has narrow components within this reach of zero, and a wide one, so that any shape of unit
# variance is near at hand.
_REACH, _NARROW_PRECISION, _WIDE_PRECISION = 1.8, 5, 0.5


class Adaptive(NoiseFamily):
    """Learns each source's shape: heavy or light tails, skew, or several modes.

    weights ~ Dirichlet(concentration),    precision_k ~ Gamma(shape, rate),
    mean_k ~ N(0, 1 / (shrinkage precision_k))
    """

    components: int = eqx.field(default=5, static=True)
    shape: Scalar = 1.5
    rate: Scalar = 0.4
    shrinkage: Scalar = 0.1
    concentration: Scalar = 1.0

    def init(self, values: Values, mask: Mask) -> Mixture:
        mean = jnp.append(jnp.linspace(-_REACH, _REACH, self.components + 1)[1:-1], 0)[:, None]
        precision = jnp.full_like(mean, _NARROW_PRECISION).at[-1].set(_WIDE_PRECISION)
        ones = jnp.ones((self.components, len(values)), values.dtype)
        return Mixture(ones / self.components, ones * mean, ones * precision)

    def step(
        self, key: PRNGKeyArray, parameters: Mixture, values: Values, mask: Mask
    ) -> tuple[Mixture, Cells]:
        cell_key, mixture_key = jax.random.split(key)
        component = barrier(draw_components(cell_key, parameters, values))
        parameters = draw_mixture(mixture_key, self, jnp.where(mask, component, -1), values)
        return parameters, Cells(
            pick(component, parameters.mean[..., None]),
            pick(component, parameters.precision[..., None]),
        )

    def log_density(self, parameters: Mixture, values: Values) -> Values:
        return mixture_log_density(parameters, values)

    def variance(self, parameters: Mixture) -> PerSource:
        weight, mean, precision = parameters
        centred = mean - (weight * mean).sum(axis=0, keepdims=True)
        return (weight * (centred**2 + 1 / precision)).sum(axis=0)

    def cover(self, parameters: Mixture) -> Mixture:
        return parameters

    def shrink(self, parameters: Mixture, by: PerSource) -> Mixture:
        weight, mean, precision = parameters
        return Mixture(weight, mean / by[None], precision * by[None] ** 2)

    def shrink_prior(self, parameters: Mixture) -> tuple[Scalar, PerSource]:
        return self.components * self.shape, self.rate * parameters.precision.sum(axis=0)


def draw_components(
    key: PRNGKeyArray, mixture: Mixture, values: Values
) -> Int[Array, "source row"]:
    """Draw the component that each cell came from."""
    _, masses = relative_masses(_log_masses(mixture, values))
    return draws.categorical(draws.uniform(key, values.shape), masses)


def draw_mixture(
    key: PRNGKeyArray, prior: Adaptive, component: Int[Array, "source row"], values: Values
) -> Mixture:
    """Draw each source's mixture given its cells' components, which are -1 where masked."""
    gamma_key, mean_key = jax.random.split(key)
    member = component[None] == jnp.arange(prior.components)[:, None, None]
    count, total, squares = (
        jnp.where(member, values[None] ** power, 0).sum(axis=-1) for power in range(3)
    )
    strength = prior.shrinkage + count
    centre = total / strength
    weight, precision = draws.gammas(
        gamma_key, prior.concentration + count, prior.shape + count / 2
    )
    precision = precision / (prior.rate + jnp.maximum(squares - total * centre, 0) / 2)
    mean = centre + draws.normal(mean_key, centre.shape) * jax.lax.rsqrt(strength * precision)
    return Mixture(weight / weight.sum(axis=0, keepdims=True), mean, precision)


def mixture_log_density(mixture: Mixture, values: Values) -> Values:
    """Return each cell's log density under its source's mixture."""
    peak, masses = relative_masses(_log_masses(mixture, values))
    return peak + jnp.log(sum(masses))


def draw_tilted(
    key: PRNGKeyArray, mixture: Mixture, precision: Float[Array, "source #row"], centre: Values
) -> tuple[Values, Values]:
    """Draw each cell from its mixture times exp(-precision (z - centre)^2 / 2), normalised.

    Also returns the log density of each draw.
    """
    gauss, coin, _ = draws.normal_and_uniforms(key, centre.shape)
    log_masses, means, variances = [], [], []
    for weight, mean, untilted in zip(*(part[..., None] for part in mixture), strict=True):
        variance, gap = 1 / (untilted + precision), centre - mean
        gain = jnp.log(untilted * variance) - untilted * variance * precision * gap**2
        log_masses.append(jnp.log(weight) + gain / 2)
        means.append(mean + variance * precision * gap)
        variances.append(variance)
    peak, masses = relative_masses(log_masses)
    component = draws.categorical(coin, masses)
    drawn = pick(component, means) + gauss * jnp.sqrt(pick(component, variances))
    log_tilted = mixture_log_density(mixture, drawn) - precision * (drawn - centre) ** 2 / 2
    return drawn, log_tilted - peak - jnp.log(sum(masses))


def relative_masses(log_masses: list[Array]) -> tuple[Array, list[Array]]:
    """Return the largest log mass, and the masses relative to it.

    Components are lists, not an axis, so that XLA fuses all of a cell's work into one loop.
    """
    peak = functools.reduce(jnp.maximum, log_masses)
    return peak, [jnp.exp(log_mass - peak) for log_mass in log_masses]


def pick(component: Int[Array, "..."], options: Array | list[Array]) -> Array:
    """Return, for each cell, the option of its component."""
    chosen = options[0]
    for index in range(1, len(options)):
        chosen = jnp.where(component == index, options[index], chosen)
    return chosen


def _log_masses(mixture: Mixture, values: Values) -> list[Values]:
    weight, mean, precision = (part[..., None] for part in mixture)
    height = jnp.log(weight) + jnp.log(precision / (2 * math.pi)) / 2
    return [height[k] - precision[k] / 2 * (values - mean[k]) ** 2 for k in range(len(height))]
