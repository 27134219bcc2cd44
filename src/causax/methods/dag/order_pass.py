"""One pass of the "order" method over a complete table: orderings, then a graph for each."""

import dataclasses
from collections.abc import Awaitable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from causax.kernels import Moments, Rules, Shapes
from causax.kernels.order.edges import Tally, draw_edges, edge_priors
from causax.kernels.order.refit import Refit, Square, refit
from causax.kernels.order.score import gaussian_score
from causax.methods.dag.misfit import Inspection
from causax.methods.dag.orderings import Drawn, Exact, Searched, ordering_sampler
from causax.methods.options import Options
from causax.methods.problem import Problem
from causax.results import EdgeDraws
from causax.sampling.driver import as_key
from causax.tables import Table

# Every edge that is at least this likely gets a place in the final draws.
_DRAWN_ABOVE = 0.01
_LEAST_WIDTH = 16
_FINEST_SPREAD = 0.02


class Pass(NamedTuple):
    """One fit of the orderings, with the data counted `misfit` times less."""

    problem: Problem
    sampler: Exact | Searched
    misfit: float
    drawn: Drawn
    fitted: Refit
    prior: Square
    merit: Square

    @classmethod
    async def over(
        cls,
        options: Options,
        problem: Problem,
        misfit: float = 1.0,
        sampler: Exact | Searched | None = None,
        start: Int[np.ndarray, " variable"] | None = None,
    ) -> "Pass":
        """Fit, with the `sampler` of an earlier pass over this table, or from the rank `start`."""
        sampler = sampler or await ordering_sampler(options, problem, start)
        drawn = await sampler.draw(misfit)
        parts = (
            Shapes.named(options.noise_name),
            sampler.moments,
            problem.rules,
            drawn.tally,
            misfit,
        )
        width = _width(drawn.tally.graph)
        fitted, prior, merit = await problem.place.call(_weigh, *parts, static=(width,))
        # A short table's correlations cannot show beforehand that float32 is too coarse.
        if not problem.place.double and fitted.spread.min() < _FINEST_SPREAD:
            return await cls.over(
                options, dataclasses.replace(problem, precise=True), misfit, None, start
            )
        return cls(problem, sampler, misfit, drawn, fitted, prior, merit)

    def inspect(self, table: Table | None = None) -> Awaitable[Inspection]:
        """Look at the residuals of the typical graph."""
        weights = np.asarray(self.fitted.weights * self.sampler.moments.units)
        return Inspection.of(table or self.problem.table, weights)

    async def graphs(self) -> EdgeDraws:
        """Draw a graph for each ordering, among the modelled columns and in their units."""
        (sets, orderings, _, _), moments = self.drawn, self.sampler.moments
        summary = moments.without_values()._replace(used=None, sites=None)  # type: ignore[arg-type]
        parts = summary, self.misfit, sets, orderings, self.fitted, self.prior, self.merit
        seed, width = self.problem.seed_of("edges"), _width(self.merit >= _DRAWN_ABOVE)
        slots, weights = await self.problem.place.call(_draw_edges, seed, *parts, static=(width,))
        slot, target = np.nonzero(weights.any(axis=0))
        source, drawn = slots[slot, target], weights[:, slot, target]
        if not np.isfinite(drawn).all():
            raise FloatingPointError(
                "The weights are not finite. Look for columns that nearly determine each other."
            )
        drawn = drawn * np.broadcast_to(moments.units, self.merit.shape)[source, target]
        length = self.sampler.length
        drawn = drawn.reshape(length.chains, length.sweeps, len(source))
        return EdgeDraws(source, target, drawn, drawn != 0)


def _weigh(
    width: int, shapes: Shapes, moments: Moments, rules: Rules | None, tally: Tally, misfit: float
) -> tuple[Refit, Square, Square]:
    """Refit the typical graph; return that, each edge's prior, and its claim to be drawn."""
    fitted = refit(width, shapes, moments, tally.graph).widened(misfit)
    if moments.ties is not None:  # A discrete target's gain is not its residual's.
        _, scores, variance = typical = tally.typical
        gain = (scores - gaussian_score(variance, typical.sizes, moments.counts))[0]
        fitted = fitted._replace(gain=jnp.where(moments.ties.discrete, gain, fitted.gain))
    return fitted, *edge_priors(fitted, tally, rules)


def _draw_edges(
    width: int, seed: Array, *parts: Any
) -> tuple[Int[Array, "slot target"], Float[Array, "draw slot target"]]:
    return draw_edges(width, as_key(seed), *parts)


def _width(wanted: Any) -> int:
    """Round the most sources that any target wants up, so that tables share compiled code."""
    others = len(wanted) - 1
    if others <= 1.5 * _LEAST_WIDTH:
        return others
    most = max(int(np.asarray(wanted).sum(axis=0).max()), _LEAST_WIDTH)
    return min(1 << (most - 1).bit_length(), others)
