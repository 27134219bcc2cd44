"""Drawing a factor's loadings jointly with a shear of the other factors.

Adding t_l times factor j to each other factor l, and taking the same from j's loadings, leaves the
fit unchanged. Given the cells' Gaussians, j's loadings and t are one linear regression. A shear
preserves volume, so drawing from that regression is an exact Gibbs step.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from causax.kernels import draws
from causax.kernels.base import Data
from causax.kernels.factor import FactorState
from causax.kernels.linalg import matmul
from causax.kernels.noise import Cells
from causax.kernels.spike_slab import Regressions, SpikeSlab, draw_weights, draw_weights_collapsed
from causax.kernels.xla import barrier, put, turns

PerVariable = Float[Array, " variable"]
PerFactor = Float[Array, " factor"]


class _Shear(NamedTuple):
    """The other factors' loadings, and the shear's Gaussian prior, in the terms of `Cells`."""

    others: Float[Array, "factor variable"]
    precision: PerFactor
    linear: PerFactor
    coupling: Float[Array, "factor factor"]


class _Separate(NamedTuple):
    """A regression of each variable on one factor. The fields are those of `Regressions`."""

    precision: PerVariable
    linear: PerVariable
    slab_variance: PerVariable
    log_odds: PerVariable


def draw_sheared_loadings(
    key: PRNGKeyArray,
    prior: SpikeSlab,
    state: FactorState,
    cells: Cells,
    data: Data,
    window: int,
    partners: int = 16,
) -> FactorState:
    """Draw each factor's loadings and shear in turn.

    The indicators of `window` neighbouring variables are drawn with the shear integrated out, and
    the others given the shear, which keeps the cost linear in the number of variables. A shear
    moves at most `partners` neighbouring factors, which keeps it quadratic in their number.
    """
    matrix = state.loadings
    count = len(matrix.weights)
    odds = prior.log_odds(matrix, jnp.ones_like(matrix.included))

    def draw(carry: tuple[Array, ...], turn: tuple[Array, Array]) -> tuple[tuple, Array]:
        (weights, factors, products), (j, key) = carry, turn
        near_key, key = jax.random.split(key)
        near = _neighbours(near_key, partners, count)
        factor, other = barrier(factors[j] * data.mask[0]), jnp.arange(count) != j
        overlap, product = matmul(factors, factor), barrier(products[j])
        linear = (product - matmul(overlap * other, weights)) / state.noise_variance
        fits = _Separate(
            overlap[j] / state.noise_variance, linear, matrix.slab_variance[j], odds[j]
        )
        # The other factors' Gaussians are the shear's prior.
        coupling = jnp.zeros((count, count)) if cells.coupling is None else cells.coupling
        slope = matmul(cells.precision * (cells.mean - factors), factor) - matmul(coupling, overlap)
        shearing = _Shear(
            (weights * other[:, None])[near],
            precision=matmul(cells.precision, factor**2)[near],
            linear=slope[near],
            coupling=(overlap[j] * coupling * other[:, None] * other[None])[near][:, near],
        )
        row, included, shear = _draw_row(key, barrier(fits), matrix.included[j], shearing, window)
        shear = barrier(jnp.zeros(count).at[near].set(shear) * other)[:, None]
        moved = factors + shear * factor[None], products + shear * product[None]
        return (put(weights, j, row), *moved), included

    each = turns(count), jax.random.split(key, count)
    products = matmul(state.factors * data.mask, data.values.T)
    start: tuple[Array, ...] = matrix.weights, state.factors, products
    (weights, factors, _), included = jax.lax.scan(draw, start, each)
    return state._replace(
        loadings=matrix._replace(weights=weights, included=included), factors=factors
    )


def _neighbours(key: PRNGKeyArray, most: int, size: int) -> Int[Array, " place"] | slice:
    """Choose `most` consecutive places on a ring, or all of them if there are no more."""
    if size <= most:
        return slice(None)
    return (jnp.arange(most) + (draws.uniform(key) * size).astype(int)) % size


def _draw_row(
    key: PRNGKeyArray,
    fits: _Separate,
    included: Bool[Array, " variable"],
    shearing: _Shear,
    window: int,
) -> tuple[PerVariable, Bool[Array, " variable"], PerFactor]:
    """Draw loadings a and a shear t, where `fits` holds one regression for each a + others' t."""
    others = shearing.others
    count, size = others.shape
    window = min(window, size)
    place_key, rest_key, key = jax.random.split(key, 3)
    inside = _neighbours(place_key, window, size)
    # Integrating out an included loading leaves only this share of its variable's evidence.
    kept = (1 / (1 + included * fits.slab_variance * fits.precision)).at[inside].set(1)
    weighted = others * (kept * fits.precision)[None]
    across, among = weighted[:, inside], matmul(weighted, others.T) + shearing.coupling
    joint = Regressions(
        jnp.block([[jnp.diag(fits.precision[inside]), across.T], [across, among]]),
        jnp.concatenate(
            [fits.linear[inside], matmul(others, kept * fits.linear) + shearing.linear]
        ),
        jnp.concatenate([fits.slab_variance[inside], 1 / shearing.precision]),
        jnp.concatenate([fits.log_odds[inside], jnp.full(count, jnp.inf)]),
    )
    active = jnp.concatenate([included[inside], jnp.ones(count, bool)])[:, None]
    joint = Regressions(*(part[..., None] for part in joint))
    drawn, chosen = (part[:, 0] for part in draw_weights_collapsed(key, joint, active, window))
    row, chosen, shear = drawn[:window], chosen[:window], drawn[window:]
    if window == size:
        return row, chosen, shear
    linear = fits.linear - fits.precision * matmul(shear, others)
    rest = Regressions(
        fits.precision[None, None], linear[None], fits.slab_variance[None], fits.log_odds[None]
    )
    rest_row, rest_chosen = draw_weights(rest_key, rest, jnp.zeros((1, size)))
    return rest_row[0].at[inside].set(row), rest_chosen[0].at[inside].set(chosen), shear
