"""The terms through which a source can enter an equation, and the choice among them.

An ordered source has its value, its warped value and five cosines of its rank. A nominal one has a
contrast for each level but the last, and these are in or out together.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from causax.kernels.base import Scalar
from causax.kernels.design import Design, Units
from causax.kernels.families import TERMS_EACH, Response
from causax.kernels.linalg import matmul
from causax.kernels.nodes.additive.columns import Columns
from causax.kernels.nodes.moments import Moments
from causax.kernels.xla import arg_max, barrier, constant

# Each rung's half waves over the ranks. The first two rungs are the value and its warp. A bowl
# comes before a slope, since a column of three values has room for only one of them.
_WAVES = np.array([0, 0, 2, 1, 3, 4, 5])
_WARPED, _BOWL, _SLOPE = 1, 2, 3
# A term adds nothing once those in the equation leave less of its variance than this.
_LEAST_OWN_VARIANCE = 1e-4
# For up to this many responses, sums are quicker than a product of matrices.
_FEW = 2

Marked = Bool[Array, " term"]


class Terms(NamedTuple):
    """Every source's terms, standardised, with their correlations in `moments`.

    Attributes
    ----------
    owner
        The source that a term belongs to. For a spare term it is the number of variables.
    straight
        The terms of an equation with no curve: in the sources as recorded, and as warped.
    bounded
        The terms that a spread may depend on.
    """

    values: Float[Array, "term row"]
    owner: Int[Array, " term"]
    straight: Bool[Array, "2 term"]
    bounded: Marked
    moments: Moments

    @classmethod
    def of(cls, design: Design, columns: Columns, spare: int) -> "Terms":
        """`spare` is the room for nominal columns that need more terms than the others have."""
        size, nominal = len(columns.levels), columns.response == Response.NOMINAL
        many = columns.levels > TERMS_EACH
        rungs = jnp.arange(TERMS_EACH + spare)[:, None]
        ordered = jnp.where(rungs == _WARPED, many[None], rungs < columns.levels[None])
        live = jnp.where(
            nominal[None], rungs < columns.levels[None] - 1, ordered & (rungs < TERMS_EACH)
        )
        # Rung by rung, so that an equation that is short of room loses the finest waves.
        (places,) = jnp.nonzero(live.ravel(), size=TERMS_EACH * size + spare, fill_value=-1)
        (rung, source), real = jnp.divmod(places, size), places >= 0

        def term(place: tuple[Int[Array, ""], Int[Array, ""]]) -> Float[Array, " row"]:
            rung, source = place
            rank = (columns.below[source] + columns.through[source]) / 2
            wave = jnp.cos(jnp.pi * constant(_WAVES)[rung] * rank)
            line = jnp.where(rung == 0, design.values[:, source], columns.warped[source])
            # Against the later levels only, which makes the contrasts uncorrelated.
            here, onward = columns.code[source] == rung, columns.code[source] >= rung
            contrast = here - onward * here.mean(where=onward & design.used, dtype=float)
            return jnp.where(nominal[source], contrast, jnp.where(rung <= _WARPED, line, wave))

        values = jnp.where(real[:, None], jax.lax.map(term, (rung, source)), 0).T
        values = Units.of(values, design.used[:, None]).standardise(values)
        values = jnp.where(design.used[:, None], values, 0)
        experiment = design.experiment and design.experiment._replace(
            forced=jnp.zeros(values.shape, bool)
        )
        moments = Moments.of(
            Design(values, design.used, jnp.ones(len(real)), experiment=experiment)
        )
        nominal, many = nominal[source], many[source]
        straight = jnp.stack([rung == 0, rung == many * _WARPED]) | nominal[None]
        bounded = nominal | (rung == _BOWL) | (rung == _SLOPE) | ((rung == 0) & ~many)
        moments = moments._replace(values=values[:, :1])  # The rows are kept once.
        return cls(values.T, jnp.where(real, source, size), straight & real[None], bounded, moments)

    def of_sources(self, sources: Bool[Array, "... source"]) -> Bool[Array, "... term"]:
        """Mark these sources' terms."""
        return jnp.take(sources, self.owner, axis=-1, mode="fill", fill_value=False)

    def by_source(self, size: int) -> Float[Array, "term source"]:
        """Return the matrix that adds up each source's terms."""
        return (self.owner[:, None] == jnp.arange(size)[None]).astype(float)

    def slots(self, needed: Marked, optional: Marked, count: int) -> "Slots":
        """Gather the terms that an equation needs, and the optional ones that there is room for."""
        wanted = jnp.concatenate([needed, optional & ~needed])
        (places,) = jnp.nonzero(wanted, size=count, fill_value=-1)
        return Slots(places % len(needed), places >= 0, (places >= 0) & (places < len(needed)))


class Slots(NamedTuple):
    """The terms of one equation: which slots are `filled`, and which are `needed`."""

    term: Int[Array, " slot"]
    filled: Bool[Array, " slot"]
    needed: Bool[Array, " slot"]


class Regressors(NamedTuple):
    """An equation's terms, standardised over its target's rows, and zero in the others."""

    slots: Slots
    values: Float[Array, "slot row"]
    gram: Float[Array, "slot slot"]
    used: Bool[Array, " row"]
    rows: Float[Array, ""]

    @classmethod
    def of(cls, terms: Terms, target: Int[Array, ""], slots: Slots) -> "Regressors":
        moments, at = terms.moments, slots.term
        values, used, rows = terms.values[at], moments.used, moments.rows
        if (regimes := moments.regimes) is not None:
            used, rows = regimes.used[regimes.group[target]], regimes.rows[target]
            values -= regimes.mean[at, target][:, None]
            values = jnp.where(used[None], values / regimes.scale[at, target][:, None], 0)
        gram = moments.seen_by(target, at[:, None], at[None])
        return cls(slots, barrier(values), gram, used, rows)

    def mean(self, cells: Float[Array, "... row"]) -> Float[Array, "..."]:
        """Average over the target's rows."""
        return jnp.where(jnp.broadcast_to(self.used, cells.shape), cells, 0).sum(-1) / self.rows

    def standardised(self, cells: Float[Array, "response row"]) -> Float[Array, "response row"]:
        cells = cells - self.mean(cells)[:, None]
        spread = jnp.sqrt(self.mean(cells**2))[:, None]
        return jnp.where(self.used[None] & (spread > 1e-6), cells / spread, 0)

    def combined(self, weights: Float[Array, "response slot"]) -> Float[Array, "response row"]:
        """Return weighted sums of the terms."""
        if len(weights) > _FEW:
            return matmul(weights, self.values)
        return barrier(jnp.stack([matmul(row, self.values) for row in barrier(weights)]))

    def products(self, cells: Float[Array, "response row"]) -> Float[Array, "response slot"]:
        """Sum each term times each response over the rows."""
        if len(cells) > _FEW:
            return matmul(self.values, barrier(cells.T)).T
        return jnp.stack([matmul(self.values, row) for row in barrier(cells)])

    def select(
        self,
        responses: Float[Array, "response row"],
        needed: Bool[Array, " slot"],
        optional: Bool[Array, " slot"],
        price: Scalar,
    ) -> "Basis":
        """Take the needed terms, and then the best optional one for as long as it gains `price`.

        This is forward selection on standardised responses, by Gaussian elimination.
        """
        size = len(self.gram)
        cross = self.products(responses).T / self.rows
        index = jnp.arange(size)

        def best(system: Array, chosen: Array, left: Array) -> tuple[Array, Array]:
            own = system[:, :size].diagonal()
            explained = (system[:, 2 * size :] ** 2 / left[None]).sum(axis=1) / own
            worth = optional & (explained > -jnp.expm1(-2 * price / self.rows))
            merit = jnp.where(needed, 2.0 * len(left), jnp.where(worth, explained, 0))
            merit = barrier(jnp.where(~chosen & (own > _LEAST_OWN_VARIANCE), merit, 0))
            return arg_max(merit), merit.max() > 0

        def take(carry: tuple) -> tuple:
            system, chosen, left, (at, _) = carry
            row = barrier(system[at] * jax.lax.rsqrt(system[at, at]))
            # A chosen term's row is kept as it was when chosen.
            rest = system - jnp.where(chosen, 0, row[:size])[:, None] * row[None]
            system, chosen = (
                jnp.where((index == at)[:, None], row[None], rest),
                chosen | (index == at),
            )
            left = jnp.maximum(left - row[2 * size :] ** 2, 1e-6)
            return system, chosen, left, best(system, chosen, left)

        start = jnp.hstack([self.gram, jnp.eye(size), cross]), index < 0, jnp.ones(len(responses))
        system, chosen, *_ = jax.lax.while_loop(lambda at: at[3][1], take, (*start, best(*start)))
        system = jnp.where(chosen[:, None], system, 0)
        return Basis(system[:, size : 2 * size], system[:, 2 * size :].T, chosen)


class Basis(NamedTuple):
    """Uncorrelated combinations of the chosen terms, and least squares' weights on those."""

    whitening: Float[Array, "combination slot"]
    weights: Float[Array, "response combination"]
    chosen: Bool[Array, " slot"]

    @property
    def size(self) -> Float[Array, ""]:
        return self.chosen.sum(dtype=float)
