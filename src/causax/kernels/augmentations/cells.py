"""Gibbs sweeps over the missing cells, given a DAG.

A cell enters its own equation and its children's. Its conditional density is the product of those
noises' densities, and a Gaussian in their place would blur the shapes that give directions. Each
cell is redrawn by importance resampling, with its old value as one of the candidates.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from causax.kernels import draws
from causax.kernels.augmentations.densities import Density, Noise
from causax.kernels.augmentations.loops import for_blocks, for_each
from causax.kernels.augmentations.matching import SET, Donors
from causax.kernels.batching import when
from causax.kernels.design import Design
from causax.kernels.order.shapes import Shapes
from causax.kernels.xla import barrier, put

Values = Float[Array, "row variable"]
Errors = Float[Array, "target row"]
Candidates = Float[Array, "candidate block"]
Index = Int[Array, ""]

# With this many, nine cells in ten move at each sweep.
_CANDIDATES = 16


class Equations(NamedTuple):
    """The equations that a column enters, with the `slopes` of their errors in its cells."""

    design: Design
    noise: Noise
    errors: Errors
    slopes: Float[Array, " target"]

    def at(
        self, target: Index, rows: Int[Array, " block"]
    ) -> tuple[Density, Float[Array, "1 block"], Float[Array, "1 block"]]:
        """Return one equation's density, and in some rows its residuals and their slopes."""
        mean, spread, density = jax.tree.map(lambda part: part[target], self.noise)
        sites = self.design.sites
        spread = jnp.broadcast_to(spread if sites is None else spread[sites.label[rows]], len(rows))
        residuals = (self.errors[target, rows] - mean) / spread
        return density, *barrier((residuals[None], self.slopes[target] / spread[None]))

    @property
    def chances(self) -> Float[Array, " target"]:
        """How often each equation proposes. A sharp one does most, since it would reject most."""
        sharpness = jnp.abs(self.slopes) / self.noise.spread.mean(axis=1)
        return sharpness / sharpness.sum()

    def propose(
        self, rows: Int[Array, " block"], coin: Candidates, level: Candidates
    ) -> Candidates:
        """Return moves that each give one equation, chosen by `coin`, a fresh draw of its noise."""
        chances = self.chances

        def offer(target: Index, carry: tuple[Array, Candidates]) -> tuple[Array, Candidates]:
            (passed, moves), (density, residuals, slope) = carry, self.at(target, rows)
            move = (density.quantile(level) - residuals) / slope
            return passed + chances[target], jnp.where(coin > passed, move, moves)

        return for_each(self.slopes != 0, offer, (jnp.zeros(()), jnp.zeros_like(coin)))[1]

    def weigh(
        self, rows: Int[Array, " block"], moves: Candidates, column: Index, matched: Array
    ) -> Candidates:
        """Return the moves' log weights. A `matched` cell's donors stand for its own equation."""
        chances, experiment = self.chances, self.design.experiment

        def add(target: Index, sums: tuple[Candidates, Candidates]) -> tuple[Candidates, ...]:
            density, residuals, slope = self.at(target, rows)
            height = barrier(density.log_density(residuals + slope * moves))
            counts = ~matched | (target != column)
            counts &= True if experiment is None else ~experiment.forced[rows, target]
            offered = height + jnp.log(chances[target] * jnp.abs(slope))
            return sums[0] + jnp.where(counts[None], height, 0), jnp.logaddexp(sums[1], offered)

        start = jnp.zeros_like(moves), jnp.full_like(moves, -jnp.inf)
        conditional, proposal = for_each(self.slopes != 0, add, start)  # type: ignore[arg-type]
        return conditional - jnp.where(matched[None], 0, proposal)


def redraw_cells(
    key: PRNGKeyArray,
    values: Values,
    design: Design,
    weights: Float[Array, "source target"],
    shapes: Shapes,
    sweeps: Int[ArrayLike, ""],
    gaussian: Bool[ArrayLike, ""] = False,
) -> Values:
    """Redraw `design.missing` under a DAG, with each noise's shape fitted to its residuals.

    With `gaussian`, the discrete cells still hold Gaussian draws, which they must not keep.
    """
    design, size = jax.tree.map(jnp.asarray, design), len(weights)
    assert design.missing is not None
    unmixing = (jnp.eye(size) - weights).astype(values.dtype)
    errors = jnp.einsum("st,rs->tr", unmixing, values, precision="highest")
    noise = jax.lax.map(lambda row: Noise.fit(shapes, design, *row), (jnp.arange(size), errors))
    incomplete = design.missing.any(axis=0)

    def sweep(number: Index, table: tuple[Values, Errors]) -> tuple[Values, Errors]:
        def update(column: Index, table: tuple[Values, Errors]) -> tuple[Values, Errors]:
            values, errors = table
            equations = Equations(design, noise, errors, unmixing[column])
            column_key = jax.random.fold_in(key, number * size + column)
            old = barrier(values[:, column].astype(float))
            new = _redraw_column(
                column_key, equations, values, weights, column, old, gaussian & (number == 0)
            )
            # To save memory, the table may be of a lower precision than the work on it.
            new, move = new.astype(values.dtype), (new - old).astype(values.dtype)

            def shift(target: Index, errors: Errors) -> Errors:
                return put(errors, target, errors[target] + unmixing[column, target] * move)

            return put(values, column, new, 1), for_each(equations.slopes != 0, shift, errors)

        return for_each(incomplete, update, table)

    return jax.lax.fori_loop(0, sweeps, sweep, (values, errors))[0]


def _redraw_column(
    key: PRNGKeyArray,
    equations: Equations,
    values: Values,
    weights: Float[Array, "source target"],
    column: Index,
    old: Float[Array, " row"],
    gaussian: Bool[ArrayLike, ""],
) -> Float[Array, " row"]:
    design = equations.design
    assert design.missing is not None
    missing, seen = (
        design.used & design.missing[:, column],
        design.used & ~design.missing[:, column],
    )
    discrete = False if design.ties is None else design.ties.discrete[column]
    matched, donors = jnp.full_like(missing, discrete), None
    if design.ties is not None or design.experiment is not None:
        # Summed in one order, so that rows with the same parents tie exactly.
        fitted = for_each(
            (weights[:, column] != 0) & discrete,
            lambda parent, total: total + weights[parent, column] * values[:, parent],
            jnp.zeros_like(old),
        )
        if design.experiment is not None:
            forced = design.experiment.forced[:, column]
            fitted, matched = (
                jnp.where(forced, SET, fitted),
                matched | forced & (seen & forced).any(),
            )
        nobody = Donors(old, old, jnp.int32(0), jnp.int32(0))
        resample = functools.partial(
            Donors.of, jax.random.fold_in(key, len(old)), old, fitted, seen
        )
        donors = when((missing & matched).any(), resample, nobody)

    def redraw(rows: Int[Array, " block"], cells: Float[Array, " row"]) -> Float[Array, " row"]:
        block_key, shape = jax.random.fold_in(key, rows[0]), (_CANDIDATES, len(rows))
        coin, level, race, _ = barrier(draws.uniforms(block_key, shape))
        present, stays = old[rows][None], jnp.arange(_CANDIDATES)[:, None] == 0
        candidates = present + equations.propose(rows, coin, level)
        if donors is not None:
            candidates = jnp.where(matched[rows][None], donors.draw(coin, fitted[rows]), candidates)
            stays &= ~(discrete & jnp.asarray(gaussian))
        candidates = jnp.where(stays, present, candidates)
        odds = equations.weigh(rows, candidates - present, column, matched[rows])
        best = jnp.argmax(odds - jnp.log(-jnp.log(race)), axis=0, keepdims=True)
        return cells.at[rows].set(jnp.take_along_axis(candidates, best, axis=0)[0])

    return for_blocks(missing, redraw, old)
