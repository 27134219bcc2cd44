"""Each equation's noise as a density to evaluate and draw from: its posterior mean shape."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from causax.kernels.design import Design
from causax.kernels.linalg import matmul
from causax.kernels.nodes.sites import SiteScales
from causax.kernels.order.shapes import GAUSSIAN_SLOPES, KNOTS, POINTS, Shapes
from causax.kernels.xla import constant

# A flatter piece is given this slope, since its mass and quantiles divide by the slope.
_LEAST_SLOPE = 0.01
_LEAST_SPREAD = 1e-12


class Density(NamedTuple):
    """A normalised density whose log is linear between `POINTS`, and beyond the outer ones.

    Each piece is described from its inner end, the one nearer to zero, so that nothing overflows.

    Attributes
    ----------
    slopes, heights
        The log density's gradient on each piece, and its value at the piece's inner end.
    below
        The probability below that end.
    """

    slopes: Float[Array, "*target piece"]
    heights: Float[Array, "*target piece"]
    below: Float[Array, "*target piece"]

    @classmethod
    def of(cls, slopes: Float[Array, " piece"]) -> "Density":
        """Normalise the density that has these slopes."""
        slopes = jnp.where(jnp.abs(slopes) < _LEAST_SLOPE, _LEAST_SLOPE, slopes)
        heights = matmul(constant(_BETWEEN), slopes)
        masses = jnp.exp(heights) * jnp.abs(jnp.expm1(slopes * constant(_OUTER - _INNER)) / slopes)
        total = masses.sum()
        return cls(slopes, heights - jnp.log(total), matmul(constant(_BEFORE), masses) / total)

    def log_density(self, residuals: Float[Array, "..."]) -> Float[Array, "..."]:
        piece = sum((residuals > knot).astype(jnp.int32) for knot in KNOTS.tolist())
        return self.heights[piece] + self.slopes[piece] * (residuals - constant(_INNER)[piece])

    def quantile(self, level: Float[Array, "..."]) -> Float[Array, "..."]:
        at_knots = jnp.delete(self.below, len(KNOTS) // 2)  # Two pieces start from zero.
        piece = sum((level > bound).astype(jnp.int32) for bound in at_knots)
        slope, mass = self.slopes[piece], level - self.below[piece]
        growth = 1 + (self.slopes * jnp.exp(-self.heights))[piece] * mass
        # Rounding could put the level beyond the whole of an outer piece's mass.
        return constant(_INNER)[piece] + jnp.log(jnp.maximum(growth, 1e-7)) / slope


_LEFT = POINTS[1:] <= 0
_INNER, _OUTER = np.where(_LEFT, POINTS[1:], POINTS[:-1]), np.where(_LEFT, POINTS[:-1], POINTS[1:])
# For each inner end, its signed distance from zero within each piece, and the pieces below it.
_BETWEEN = np.clip(_INNER[:, None], POINTS[:-1], POINTS[1:]) - np.clip(0, POINTS[:-1], POINTS[1:])
_BEFORE = POINTS[1:] <= _INNER[:, None]


class Noise(NamedTuple):
    """The residuals `(error - mean) / spread` follow `density`, with a spread for each site."""

    mean: Float[Array, "*target"]
    spread: Float[Array, "*target site"]
    density: Density

    @classmethod
    def fit(
        cls, shapes: Shapes, design: Design, target: Int[Array, ""], errors: Float[Array, " row"]
    ) -> "Noise":
        """Fit one equation's errors, in the rows where it applies."""
        counted = design.rows_of(target)
        counted = jnp.where(counted.any(), counted, design.used)
        rows = counted.sum(dtype=float)
        mean = jnp.where(counted, errors, 0).sum(dtype=float) / rows
        errors = jnp.where(counted, errors - mean, 0)
        spread = jnp.sqrt((errors**2).sum(keepdims=True) / rows) + _LEAST_SPREAD
        residuals, ties = errors / spread, design.ties
        if (sites := design.sites) is not None:
            powers = jnp.stack([counted, residuals**2, residuals**4], axis=1)
            sums = jax.ops.segment_sum(powers, sites.label, len(sites.rows))
            scale = SiteScales.of(*sums.T[..., None]).scale[:, 0]
            scale = scale if ties is None else jnp.where(ties.discrete[target], 1, scale)
            residuals, spread = residuals / scale[sites.label], spread * scale

        def distance(knot: Float[Array, ""]) -> Float[Array, ""]:
            return jnp.where(counted, jnp.abs(residuals - knot), 0).sum()

        odds = shapes.log_weights(jax.lax.map(distance, constant(KNOTS))[:, None], rows)[:, 0]
        slopes = matmul(jax.nn.softmax(odds), jnp.asarray(shapes.slopes))
        if ties is not None:  # The peaks of a coarse variable's residual say nothing of its causes.
            slopes = jnp.where(ties.lumped[target] == 1, constant(GAUSSIAN_SLOPES), slopes)
        return cls(mean, spread, Density.of(slopes))
