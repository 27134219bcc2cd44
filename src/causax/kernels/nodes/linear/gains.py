"""What an equation gains over least squares with Gaussian noise, for each kind of target.

A continuous target gains from its noise's shape, and from a noise scale for each site.

A discrete target has no density. A shape would reward its ties, which any parent blurs, and so
make it a root. Its own distribution is therefore free, and it gains only what the better of two
equations adds to that: Bayes' rule on its values, or additive noise that is sharper than the
target itself once each value is spread over its gap.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from causax.kernels.batching import batch_any, batch_max
from causax.kernels.nodes.linear.residuals import Block, Residuals
from causax.kernels.nodes.moments import Moments
from causax.kernels.order.shapes import Shapes
from causax.kernels.xla import barrier, log_sum

Sets = Float[Array, "set target"]
Unmixing = Float[Array, "set target source"]

# This many residuals at a time stay in a core's cache.
_BATCH = 512
# A discrete target's standardised values are gathered into levels, which these part.
_CUTS = np.array([-3.4, -1.7, -0.7, 0, 0.7, 1.7, 3.4])


def noise_gains(
    shapes: Shapes,
    moments: Moments,
    unmixing: Unmixing,
    variance: Sets,
    needed: Bool[Array, "set target"],
) -> Sets:
    """Return the gain of each residual `values @ unmixing`. Only those `needed` cost anything."""
    parts = unmixing, variance, needed
    if moments.ties is None:
        return _each(functools.partial(_shape_gain, shapes), moments, *parts)
    return jax.lax.cond(
        batch_any(moments.ties.discrete.any()),
        lambda: _gains_with_ties(shapes, moments, *parts),
        lambda: noise_gains(shapes, moments._replace(ties=None), *parts),
    )


def _gains_with_ties(
    shapes: Shapes,
    moments: Moments,
    unmixing: Unmixing,
    variance: Sets,
    needed: Bool[Array, "set target"],
) -> Sets:
    ties, shape_gain = moments.ties, functools.partial(_shape_gain, shapes)
    assert ties is not None
    alone, discrete = jnp.eye(len(moments.gram))[None], ties.discrete[None]
    weights, explained = alone - unmixing, jnp.maximum(1 - variance, 1e-12)
    # Each equation counts as far as the parents suit it. With others it would read a direction
    # into the coding of the values.
    smooth = discrete * _share(weights, ~ties.discrete)
    additive = (discrete & ~ties.few[None]) * _share(weights, ~ties.few)
    by_bayes = _each(_discriminant(moments), moments, weights, explained, needed & (smooth > 0))

    # The target's own shape is scored along with its residuals', as a first set.
    shaped = jnp.concatenate([discrete, needed & (~discrete | (additive > 0))])
    jittered = jnp.concatenate([jnp.ones_like(variance[:1]), variance]) + _gaps(moments) ** 2 / 12
    gains = _each(shape_gain, moments, jnp.concatenate([alone, unmixing]), jittered, shaped)
    marginal, gains = gains[:1], gains[1:]
    sharper = jnp.where(additive > 0, additive * (gains - marginal), -jnp.inf)
    # A small pile adds about a nat for each of its rows. The rest of the shape is real, and lost.
    real = (ties.lumped < 1)[None] * jnp.maximum(marginal - (ties.lumped * moments.counts)[None], 0)
    least = smooth * by_bayes - jnp.maximum(additive - smooth, 0) * real
    return jnp.where(discrete, jnp.maximum(least, sharper), gains)


def _shape_gain(
    shapes: Shapes, residuals: Residuals, variance: Float[Array, " batch"]
) -> Float[Array, " batch"]:
    moments, reach = residuals.moments, None
    scale, uneven = (None, 0) if moments.sites is None else residuals.site_scales()
    if moments.ties is not None:
        reach = barrier(_gaps(moments)[0, residuals.target] * jax.lax.rsqrt(4 * variance))
    return uneven + shapes.gain(residuals.knot_distances(scale, reach), residuals.rows)


def _gaps(moments: Moments) -> Float[Array, "1 target"]:
    """Return the width over which each discrete target's values are spread, in its own rows."""
    assert moments.ties is not None
    spread = 1 if moments.regimes is None else moments.regimes.scale.diagonal()
    return (moments.ties.discrete * moments.ties.step / spread)[None]


def _share(weights: Unmixing, sources: Bool[Array, " source"]) -> Sets:
    """Return how much of each set's weight is on these sources."""
    squares = weights**2
    return (squares * sources[None, None]).sum(axis=2) / (squares.sum(axis=2) + 1e-30)


def _each(
    gain: Callable[[Residuals, Float[Array, " batch"]], Float[Array, " batch"]],
    moments: Moments,
    unmixing: Unmixing,
    variance: Sets,
    needed: Bool[Array, "set target"],
) -> Sets:
    """Give `gain` the needed combinations, standardised, and their variances, a batch at a time."""
    count, width = needed.size, min(_BATCH, -(-needed.size // 64) * 16)
    queue = jnp.nonzero(needed.ravel(), size=-(-count // width) * width, fill_value=count)[0]
    queue, scale = queue.reshape(-1, width), jax.lax.rsqrt(variance).reshape(count, 1)

    def score(block: Int[Array, ""], gains: Float[Array, " batch"]) -> Array:
        at = queue[block]
        unit = barrier(unmixing.reshape(count, -1)[at] * scale[at])
        residuals = Residuals(moments, unit.T, at % needed.shape[1])
        return gains.at[at].set(gain(residuals, variance.ravel()[at]), mode="drop")

    blocks = (batch_max(needed.sum()) + width - 1) // width
    return jax.lax.fori_loop(0, blocks, score, jnp.zeros(count)).reshape(needed.shape)


def _discriminant(moments: Moments) -> Callable[[Residuals, Array], Array]:
    """Return the gain of linear discriminant analysis, as a function of the fitted values.

    With u the standardised fit and R its correlation with y, the equation is

        p(y | u) = p(y) N(u; R y, 1 - R^2) / m(u),    m(u) = sum_y p(y) N(u; R y, 1 - R^2)

    which for a yes/no target is logistic. Least squares has N(u; 0, 1) in place of m.
    """

    def tally(part: Moments) -> Float[Array, "power level target"]:
        columns = part.residuals(jnp.eye(len(moments.gram)))[None]
        level = sum(columns > cut for cut in _CUTS.tolist())
        held = part.target_rows[None] & (level == jnp.arange(len(_CUTS) + 1)[:, None, None])
        return jnp.stack([jnp.where(held, columns**power, 0).sum(axis=2) for power in range(3)])

    rows, sums, squares = moments.summed(tally)
    mean, square = sums / jnp.maximum(rows, 1), squares / jnp.maximum(rows, 1)
    log_share, within = jnp.log(rows / moments.counts[None] + 1e-30), square - mean**2

    def gain(fits: Residuals, explained: Float[Array, " batch"]) -> Float[Array, " batch"]:
        spread = jnp.maximum(1 - explained[None] * (1 - within[:, fits.target]), 1e-6)
        centre = jnp.sqrt(explained)[None] * mean[:, fits.target]
        height = log_share[:, fits.target] - jnp.log(spread) / 2
        centre, height, steep = barrier((centre[:, None], height[:, None], 0.5 / spread[:, None]))

        def add(total: Array, block: Block, site: Array | None) -> Array:
            mixture = log_sum(height - steep * (block[None] - centre) ** 2)
            return total - sum(barrier(mixture + block**2 / 2))

        return fits.total(add, jnp.zeros_like(explained))

    return gain
