"""Each column in the forms that the equations read: its ranks, its levels and its warped values."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, Bool, Float, Int

from causax.kernels.design import Design
from causax.kernels.families import Family, Response, Scale
from causax.kernels.xla import constant

Column = Float[Array, " row"]

# A warp's offset from the column's end, and the width of an arcsinh's straight part, as shares of
# the distance between the first and the last decile.
_LOG_SHIFTS, _ARCSINH_WIDTHS = np.array([0.003, 0.02, 0.1, 0.5]), np.array([0.1, 0.4])
# What a warp must gain, in nats.
_WARP_PRICE = 3.0


class Columns(NamedTuple):
    """What is known of each column alone.

    Attributes
    ----------
    response, levels, code
        Its `Response`, how many distinct values it has, and which of them each cell is.
    below, through
        The share of the rows below a cell's value, and that share with the ties added.
    warped
        The column on the family's scale.
    outcomes, jacobian
        The column as a continuous target, first as recorded and then warped, with ties spread over
        their gaps; and the log Jacobian of the warp, which is zero if there is none.
    """

    response: Int[Array, " variable"]
    levels: Int[Array, " variable"]
    code: Int[Array, "variable row"]
    below: Float[Array, "variable row"]
    through: Float[Array, "variable row"]
    warped: Float[Array, "variable row"]
    outcomes: Float[Array, "variable 2 row"]
    jacobian: Float[Array, " variable"]

    @classmethod
    def of(cls, design: Design, family: Family) -> "Columns":
        used, size = jnp.asarray(design.used), len(design.scale)
        rows, ties = used.sum(dtype=jnp.int32), design.ties
        steps = jnp.zeros(size) if ties is None else jnp.asarray(ties.step, float)
        response = design.responses
        if response is None:
            discrete = jnp.zeros(size, bool) if ties is None else ties.discrete
            response = jnp.where(discrete, Response.ORDERED, Response.CONTINUOUS)

        def describe(column: tuple[Int[Array, ""], Column, Float[Array, ""]]) -> tuple:
            number, values, step = column
            ranked = jnp.sort(jnp.where(used, values, jnp.inf), stable=False)
            first, last = (jnp.searchsorted(ranked, values, side) for side in ("left", "right"))
            codes = jnp.cumsum(ranked != jnp.roll(ranked, 1), dtype=jnp.int32) - 1
            below, through = (jnp.where(used, at / rows, 0.5).astype(float) for at in (first, last))

            jitter = jax.random.uniform(jax.random.fold_in(jax.random.key(0), number), used.shape)
            spread = values + (jitter - 0.5) * step
            warp = _best_warp(spread, used, ranked[jnp.array([1, 5, 9]) * rows // 10])
            both, log_slope = warp(jnp.stack([values, spread]))
            places = below[None] + jnp.stack([0 * jitter + 0.5, jitter]) * (through - below)[None]
            scores = ndtri(jnp.clip(places, 0.5 / rows, 1 - 0.5 / rows))
            warped, outcome = jnp.where(family.scale == Scale.NORMAL_SCORES, scores, both)
            jacobian = jnp.where(design.rows_of(number), log_slope[1], 0).sum()
            parts = codes[first], below, through, warped, jnp.stack([spread, outcome])
            return codes[rows - 1] + 1, *parts, jacobian

        columns = jnp.arange(size), design.values.T.astype(float), steps
        return cls(jnp.asarray(response, jnp.int32), *jax.lax.map(describe, columns))


class _Warp(NamedTuple):
    """`log(z)`, `arcsinh(z)` or, if it is `straight`, `z`, where `z = (x - origin) / width`."""

    origin: Float[Array, "..."]
    width: Float[Array, "..."]
    logarithm: Bool[Array, "..."]
    straight: Bool[Array, "..."]

    def __call__(self, x: Float[Array, "..."]) -> tuple[Float[Array, "..."], Float[Array, "..."]]:
        """Return the rising map's values, and the logarithm of its slope."""
        z = (x - self.origin) / self.width
        # A cell can lie a little beyond the jittered ones that placed the origin.
        run = jnp.where(self.logarithm, jnp.maximum(z, 1), jnp.hypot(z, 1))
        log_run = jnp.log(run)
        bent = jnp.where(self.logarithm, log_run, jnp.sign(z) * jnp.log(jnp.abs(z) + run))
        return (
            jnp.where(self.straight, x, jnp.sign(self.width) * bent),
            jnp.where(self.straight, 0, -log_run - jnp.log(jnp.abs(self.width))),
        )


def _best_warp(values: Column, used: Bool[Array, " row"], deciles: Float[Array, " 3"]) -> _Warp:
    """Choose the warp that makes a column most nearly Gaussian."""
    span, rows = jnp.maximum(deciles[2] - deciles[0], 1e-3), used.sum(dtype=float)
    low, high = jnp.where(used, values, jnp.inf).min(), jnp.where(used, values, -jnp.inf).max()
    shifts, widths = span * constant(_LOG_SHIFTS), span * constant(_ARCSINH_WIDTHS)
    origin = jnp.concatenate([deciles[:1], low - shifts, high + shifts, deciles[1] + 0 * widths])
    number = jnp.arange(len(origin))
    warps = _Warp(
        origin,
        jnp.concatenate([span[None], shifts, -shifts, widths]),
        (number > 0) & (number <= 2 * len(shifts)),
        number == 0,
    )

    def likelihood(warp: _Warp) -> Float[Array, ""]:
        warped, log_slope = warp(values)
        gain = log_slope.sum(where=used) - rows * jnp.log(warped.std(where=used))
        return gain - _WARP_PRICE * ~warp.straight

    best = jnp.nanargmax(jax.lax.map(likelihood, warps))
    return jax.tree.map(lambda part: part[best], warps)
