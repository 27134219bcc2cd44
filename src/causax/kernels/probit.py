"""The factor model for tables with yes/no and ordinal columns, through a probit link.

Such a cell is at level k if a latent cell lies between its column's cutpoints k - 1 and k:

    y = loadings' z + e,    cutpoints ~ N(0, cutpoint_spread^2), in increasing order

Given the latent cells, this is the model of a continuous table. The data say nothing of a latent
column's scale, so its psi has a prior of its own, and only ratios to that scale have a meaning.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from causax.kernels import draws
from causax.kernels.base import Data, Scalar, metropolis
from causax.kernels.blocked import BlockedFactorGibbs
from causax.kernels.factor import FactorState
from causax.kernels.linalg import matmul
from causax.kernels.xla import barrier

Cutpoints = Float[Array, "latent cut"]
Latent = Float[Array, "latent row"]
Codes = Int[Array, "latent row"]

# The least probability of a cell, which float32 can still invert.
_LEAST_MASS = 1e-30
# A proposal's reach, times the root of the number of rows that bear on it.
_STEP = 3.0


class Graded(NamedTuple):
    """A table, as in `Data`, in which the variables numbered in `columns` are known only by level.

    `codes` is -1 in masked cells. `start` has cutpoints for latent cells of unit variance, and
    is infinite past a column's last one.
    """

    values: Float[Array, "variable row"]
    mask: Bool[Array, "#variable row"]
    columns: Int[Array, " latent"]
    codes: Codes
    start: Cutpoints

    @property
    def latent(self) -> Bool[Array, " variable"]:
        return jnp.zeros(len(self.values), bool).at[self.columns].set(True)

    def completed(self, cells: Latent) -> Data:
        """Return the table with these latent cells."""
        return Data(jnp.asarray(self.values).at[self.columns].set(cells), self.mask)


class ProbitState(NamedTuple):
    """The latent cells are drawn afresh in each sweep, so they need no place here.

    Zeros follow a column's last cutpoint, since a state that is not finite counts as failed.
    """

    model: FactorState
    cutpoints: Cutpoints


class ProbitInfo(NamedTuple):
    """The share of each Metropolis-Hastings move's proposals that were accepted."""

    noise_stretch: Float[Array, ""] | None
    cutpoints: Float[Array, ""]


class ProbitFactorGibbs(eqx.Module):
    """Draws the cutpoints, then the latent cells, and then takes a `sweep` of the completed table.

    A latent column has 1 / psi ~ Gamma(sweep.noise_shape, noise_rate). The latent cells cost far
    more than a wide sweep, which can be taken `repeats` times for each draw of them.
    """

    sweep: BlockedFactorGibbs = eqx.field(default_factory=BlockedFactorGibbs)
    noise_rate: Scalar = 1.0
    cutpoint_spread: Scalar = 2.0
    repeats: int = eqx.field(default=1, static=True)

    def init(self, key: PRNGKeyArray, data: Graded, *noise_share: Scalar) -> ProbitState:
        cell_key, key = jax.random.split(key)
        mean, spread = jnp.zeros(data.codes.shape), jnp.ones((len(data.codes), 1))
        cells = draw_cells(cell_key, data.start, data.codes, mean, spread)
        model = self.sweep.init(key, data.completed(cells), *noise_share)
        return ProbitState(model, jnp.where(jnp.isfinite(data.start), data.start, 0))

    def step(
        self, key: PRNGKeyArray, state: ProbitState, data: Graded
    ) -> tuple[ProbitState, ProbitInfo]:
        cut_key, cell_key, key = jax.random.split(key, 3)
        model, real = state.model, jnp.isfinite(data.start)
        cutpoints = jnp.where(real, state.cutpoints, jnp.inf)
        mean = barrier(matmul(model.loadings.weights[:, data.columns].T, model.factors))
        fit = data.codes, mean, jnp.sqrt(model.noise_variance[data.columns])[:, None]
        cutpoints, moved = draw_cutpoints(cut_key, cutpoints, *fit, self.cutpoint_spread)
        table = data.completed(barrier(draw_cells(cell_key, cutpoints, *fit)))
        own_rates = jnp.where(data.latent, self.noise_rate, 0)
        model, info = jax.lax.scan(
            lambda model, key: self.sweep.step(key, model, table, own_rates),
            model,
            jax.random.split(key, self.repeats),
        )
        stretched = jax.tree.map(jnp.mean, info.noise_stretch)
        return ProbitState(model, jnp.where(real, cutpoints, 0)), ProbitInfo(stretched, moved)


def draw_cells(
    key: PRNGKeyArray,
    cutpoints: Cutpoints,
    codes: Codes,
    mean: Latent,
    spread: Float[Array, "latent 1"],
) -> Latent:
    """Draw each latent cell from its Gaussian, cut to its level, by inverting the distribution."""
    low, high, sign = _intervals(cutpoints, codes, mean, spread)
    below = ndtr(low)
    quantile = below + draws.uniform(key, codes.shape) * (ndtr(high) - below)
    return mean + sign * spread * jnp.clip(ndtri(jnp.maximum(quantile, _LEAST_MASS)), low, high)


def draw_cutpoints(
    key: PRNGKeyArray,
    cutpoints: Cutpoints,
    codes: Codes,
    mean: Latent,
    spread: Float[Array, "latent 1"],
    prior_spread: Scalar,
) -> tuple[Cutpoints, Float[Array, ""]]:
    """Move the odd or the even cutpoints, and also return the share accepted.

    The latent cells are integrated out, since they would pin each cutpoint to within 1 / rows.
    A level borders on only one of those that move, so each is accepted on its own.
    """
    turn_key, key = jax.random.split(key)
    cut = jnp.arange(cutpoints.shape[1])[None]
    # A column's parity is its own, and one with a single cutpoint always moves it.
    parity = draws.uniform(turn_key, spread.shape) < 0.5
    parity &= jnp.isfinite(cutpoints).sum(axis=1, keepdims=True) > 1
    moving = (cut % 2 == parity) & jnp.isfinite(cutpoints)

    def beside(cells: Latent) -> Cutpoints:
        """Sum over the cells of the two levels that each cutpoint parts."""
        level = codes[:, None] - cut[..., None]
        return jnp.where((level == 0) | (level == 1), cells[:, None], 0).sum(axis=2)

    edges = _edges(cutpoints)
    before, after = edges[:, :-2], edges[:, 2:]
    reach = jnp.minimum(spread, (after - before) / 2) * jax.lax.rsqrt(
        1 + beside(jnp.ones_like(mean))
    )
    gauss, coin, _ = draws.normal_and_uniforms(key, cutpoints.shape)
    proposal = cutpoints + _STEP * reach * gauss
    allowed = moving & (before < proposal) & (proposal < after)
    proposal = barrier(jnp.where(allowed, proposal, cutpoints))
    new, old = (_log_masses(own, codes, mean, spread) for own in (proposal, cutpoints))
    log_ratio = beside(barrier(new - old))
    log_ratio += (cutpoints**2 - proposal**2) / (2 * prior_spread**2)
    cutpoints, accepted = metropolis(
        coin, jnp.where(allowed, log_ratio, -jnp.inf), proposal, cutpoints
    )
    return barrier(cutpoints), accepted.sum(dtype=float) / moving.sum(dtype=float)


def _log_masses(
    cutpoints: Cutpoints, codes: Codes, mean: Latent, spread: Float[Array, "latent 1"]
) -> Latent:
    """Return the log probability of each cell's level."""
    low, high, _ = _intervals(cutpoints, codes, mean, spread)
    return jnp.log(jnp.maximum(ndtr(high) - ndtr(low), _LEAST_MASS))


def _edges(cutpoints: Cutpoints) -> Float[Array, "latent edge"]:
    return jnp.pad(cutpoints, ((0, 0), (1, 1)), constant_values=(-jnp.inf, jnp.inf))


def _intervals(
    cutpoints: Cutpoints, codes: Codes, mean: Latent, spread: Float[Array, "latent 1"]
) -> tuple[Latent, Latent, Latent]:
    """Return each cell's bounds in standard units, and -1 where they were mirrored.

    Only the lower tail keeps its precision, so intervals that lie above the mean are mirrored.
    A code of -1 has no bounds.
    """
    edges = _edges(cutpoints)
    places = jnp.maximum(codes, 0), jnp.where(codes < 0, edges.shape[1] - 1, codes + 1)
    low, high = ((jnp.take_along_axis(edges, at, 1, mode="clip") - mean) / spread for at in places)
    above = low > -high
    return jnp.where(above, -high, low), jnp.where(above, -low, high), jnp.where(above, -1.0, 1.0)
