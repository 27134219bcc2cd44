"""Priors on the edges that an ordering allows."""

import abc
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from causax.checks import check_shape
from causax.kernels.base import Scalar
from causax.kernels.linalg import matmul
from causax.kernels.xla import barrier, constant, log_sum

Square = Float[Array, "source target"]

# Distributions of an effect's size, per standard deviation of its source and of the noise.
_CENTRES = np.array([0, 0, 0, 0, 0, 0.6, 1, 2, 0, 0.3])[:, None]
_WIDTHS = np.array([0.2, 0.35, 0.6, 1.5, 10, 0.17, 0.3, 0.6, 300, 0.13])[:, None]
# The weights of `_blends`, chosen on simulations of strong, faint and mixed edges.
_BLEND_PRIOR = [1] * 5 + [4] * 3 + [1] * 3 + [3]
# Points on the grid of densities, which are then under one nat apart up to 1,000 variables.
_DENSITIES = 16
# With more mass on complete graphs, a dense graph of faint edges gains all the missing ones.
_COMPLETE = 0.002
# Past this many nats an edge is certain, and only the ratios between distributions still matter.
_CERTAIN = 40
# Larger prior log odds would change no draw, and could overflow.
_MOST_ODDS = 30


class EdgePrior(eqx.Module):
    """The prior odds of each edge, given that its source comes before its target.

    A subclass needs only `log_odds`.
    """

    @abc.abstractmethod
    def log_odds(self, density: Scalar) -> Scalar | Square:
        """Return one number or a matrix, in a graph that links about this share of the pairs."""

    def given_effects(
        self, effect: Square, error: Square, before: Square, density: Scalar
    ) -> tuple[Square, Square]:
        """Return each edge's posterior and prior log odds, as `edge_odds` does."""
        odds = jnp.broadcast_to(self.log_odds(density), effect.shape)
        return odds + slab_evidence(effect, error), odds

    def checked_log_odds(self, density: Scalar, variables: int) -> Scalar | Square:
        """Return `log_odds`, which must suit a table of this many variables."""
        name = f"The prior's log_odds for {variables} columns"
        return check_shape(name, self.log_odds(density), (), (variables, variables))

    def among(self, names: Sequence[str], used: Int[np.ndarray, " variable"]) -> "EdgePrior":
        """Return the prior for the `used` columns of a table; a fit may set others aside."""
        return self if len(used) == len(names) else _Among(self, used, len(names))


class _Among(EdgePrior):
    """A prior over all of a table's `count` columns, as it applies to those that are `used`."""

    whole: EdgePrior
    used: Int[ArrayLike, " variable"]
    count: int = eqx.field(static=True)

    def log_odds(self, density: Scalar) -> Scalar | Square:
        odds = jnp.asarray(self.whole.checked_log_odds(density, self.count))
        return odds[self.used][:, self.used] if odds.ndim else odds


class LearnedSparsity(EdgePrior):
    """The default: how many edges there are, and how strong, is learned from all pairs at once.

    A graph of strong edges makes a faint one less believable, and a dense graph makes it more so.
    """

    def log_odds(self, density: Scalar) -> Scalar:
        return jnp.log(density / (1 - density))

    def given_effects(
        self, effect: Square, error: Square, before: Square, density: Scalar
    ) -> tuple[Square, Square]:
        return edge_odds(effect, error, before)

    def among(self, names: Sequence[str], used: Int[np.ndarray, " variable"]) -> EdgePrior:
        return self


class IndependentEdges(EdgePrior):
    """Each edge has a fixed probability: one for all, or a `[source, target]` matrix.

    A data frame is matched to the table's columns by its labels.
    """

    probability: Float[ArrayLike, "..."]
    names: tuple[str, ...] | None = eqx.field(static=True)

    def __init__(self, probability: Any) -> None:
        self.names = None
        if hasattr(probability, "columns"):
            if set(probability.index) != set(probability.columns):
                raise ValueError("probability must be labelled alike in its rows and its columns.")
            self.names = tuple(map(str, probability.columns))
            probability = probability.loc[probability.columns]
        if not isinstance(probability, jax.core.Tracer):
            probability = np.asarray(probability, float)
            shape = probability.shape
            if shape not in ((), shape[:1] * 2):
                raise ValueError(f"probability must be one number or a square matrix, not {shape}.")
            edges = probability[~np.eye(shape[0], dtype=bool)] if shape else probability
            if not ((edges > 0) & (edges < 1)).all():
                raise ValueError(
                    "Each edge's probability must be between 0 and 1. Give the edges that are"
                    " certain or impossible as knowledge."
                )
        self.probability = probability

    def log_odds(self, density: Scalar) -> Scalar | Square:
        chance = jnp.asarray(self.probability, float)
        chance = jnp.where(jnp.eye(len(chance)), 0.5, chance) if chance.ndim else chance
        return jnp.log(chance) - jnp.log1p(-chance)

    def among(self, names: Sequence[str], used: Int[np.ndarray, " variable"]) -> EdgePrior:
        if self.names is None:
            return super().among(names, used)
        if lacking := [names[at] for at in used if names[at] not in self.names]:
            raise ValueError(f"The prior has no probabilities for the column {lacking[0]!r}.")
        places = [self.names.index(names[at]) for at in used]
        return IndependentEdges(np.asarray(self.probability)[np.ix_(places, places)])


def edge_odds(
    effect: Float[Array, "source target"],
    error: Float[Array, "source target"],
    before: Float[Array, "source target"],
) -> tuple[Float[Array, "source target"], Float[Array, "source target"]]:
    """Return each edge's posterior log odds given that its source comes first, and a prior's.

    `before` is the probability that it does, and `error` is the standard error of `effect`. With
    the Gaussian prior `slab_variance` on the effect, those prior log odds give the same posterior.
    The density and the distribution of effects are summed over a grid.
    """
    size, variance = jnp.abs(effect).ravel()[None], error.ravel()[None] ** 2
    centres, total = constant(_CENTRES), variance + constant(_WIDTHS**2)
    slabs = _log_normal(size - centres, total)
    slabs = barrier(slabs + jnp.log((1 + jnp.exp(-2 * size * centres / total)) / 2))
    null = barrier(
        jnp.maximum(_log_normal(size, variance), slabs.max(axis=0, keepdims=True) - _CERTAIN)
    )
    factors = barrier(matmul(constant(_blends()), jnp.exp(slabs - null)))

    # Where the order is in doubt, so are the other parents that the effect was measured with.
    counted = before.ravel()[None] ** 2

    def evidence(density: Float[Array, ""]) -> Float[Array, " blend"]:
        return (counted * jnp.log(1 - density + density * factors)).sum(axis=1)

    densities, log_prior = _densities(len(before))
    posterior = log_prior[:, None] + np.log(_BLEND_PRIOR)[None] + jax.lax.map(evidence, densities)
    posterior = jnp.exp(posterior - log_sum(posterior.ravel()))

    def add(sums: Array, point: tuple[Array, Array]) -> tuple[Array, None]:
        density, weight = point
        absent = barrier(weight[:, None] * (1 - density) / (1 - density + density * factors))
        present = absent * factors * density / (1 - density)
        return sums + jnp.stack([present.sum(axis=0), absent.sum(axis=0)]), None

    present, absent = jax.lax.scan(add, jnp.zeros((2, before.size)), (densities, posterior))[0]
    odds = jnp.log(present) - jnp.log(absent)
    prior = odds + (null - _log_normal(size, variance + slab_variance(size)))[0]
    prior = jnp.clip(prior, -_MOST_ODDS, _MOST_ODDS)
    return odds.reshape(before.shape), prior.reshape(before.shape)


def slab_evidence(effect: Float[Array, "..."], error: Float[Array, "..."]) -> Float[Array, "..."]:
    """Return the log Bayes factor for an edge, under the prior `slab_variance`."""
    return _log_normal(effect, error**2 + slab_variance(effect)) - _log_normal(effect, error**2)


def slab_variance(effect: Float[Array, "..."]) -> Float[Array, "..."]:
    """Return a prior variance so wide that it leaves the effect to the data."""
    return 1 + effect**2


def _log_normal(value: Array, variance: Array) -> Array:
    return -(value**2 / variance + jnp.log(variance)) / 2


def _blends() -> Float[np.ndarray, "blend distribution"]:
    """Five blends centred on zero, three of strong edges, those with weak ones too, one modest."""
    pure = np.eye(len(_WIDTHS))
    spread = pure[:5] + pure[[1, 2, 3, 1, 3]] / 4
    strong = pure[5:8] + pure[[6, 5, 6]] / 2
    blends = np.vstack([spread, strong, strong + pure[1] / 2, pure[9] + pure[5] / 2]) + 0.005
    return blends / blends.sum(axis=1, keepdims=True)


def _densities(variables: int) -> tuple[Float[Array, " grid"], Float[Array, " grid"]]:
    """Even steps in log odds, under a Beta(1, 2) prior, and a share for complete graphs."""
    log_odds = np.linspace(-np.log(4 * variables), 2.5, _DENSITIES - 1)
    density = 1 / (1 + np.exp(-log_odds))
    prior = density * (1 - density) ** 2
    prior = np.append((1 - _COMPLETE) * prior / prior.sum(), _COMPLETE)
    # Even a small "complete" graph may lack an edge.
    complete = min(0.995, 1 - 1 / (2.25 * variables * (variables - 1) + 2))
    return constant(np.append(density, complete)), constant(np.log(prior))
