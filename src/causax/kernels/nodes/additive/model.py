"""`Additive`: a sum of curves in the parents, under the likelihood of the target's kind."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from causax.kernels.base import Rules, Scalar
from causax.kernels.batching import batch_max, when
from causax.kernels.design import Design
from causax.kernels.edge_prior import EdgePrior
from causax.kernels.families import Family, Response, Scale
from causax.kernels.linalg import matmul
from causax.kernels.nodes.additive import discrete
from causax.kernels.nodes.additive.columns import Columns
from causax.kernels.nodes.additive.continuous import continuous_evidence
from causax.kernels.nodes.additive.proposals import (
    addition_gains,
    leading_responses,
    shared_information,
)
from causax.kernels.nodes.additive.terms import Regressors, Terms
from causax.kernels.nodes.base import Fit, NodeModel, Parents, Proposals
from causax.kernels.nodes.moments import Moments, Square
from causax.kernels.nodes.sets import IMPOSSIBLE, ParentSets, Tally
from causax.kernels.nodes.stepwise import Responses, select_parents
from causax.kernels.order.shapes import Shapes

# The terms that an equation has room for, beside those of nominal sources with many levels.
_SLOTS = 32
# What a parent costs beyond BIC and the prior, since a curve or a spread is a second chance.
_SECOND_CHANCES = 1.5
# What a source pays for each level beyond those that a target tells apart. Chance gains half.
_LATER_LEVEL_PRICE = 1.0
# A treatment is given out because it may well have effects, so its edges start about even.
_TREATMENT_ODDS = 2.5
# What a target pays for its warp.
_WARP_PRICE = 3.0


class Summary(NamedTuple):
    """What all parent sets share. `toll` is what each edge pays for the family's `leak`."""

    columns: Columns
    terms: Terms
    toll: Square
    responses: Responses


class Additive(NodeModel):
    """The node model for mixed and nonlinear tables, which docs/families.md describes.

    Parameters
    ----------
    family
        What a continuous variable's equation may hold. It is traced, so families share a program.
    shapes
        The prior over the noise's shape.
    spare
        Room for the levels of nominal columns beyond the eighth of each.
    responses
        The kinds of `Response` whose equations are compiled. A discrete variable of another kind
        has only a table of counts.
    slopes
        Whether the draws have a linear regression's weights, or zeros. `fit_dag` fits its own.
    """

    family: Family = eqx.field(default_factory=Family)
    shapes: Shapes = eqx.field(default_factory=Shapes.named)
    spare: int = eqx.field(default=0, static=True)
    responses: tuple[Response, ...] = eqx.field(default=tuple(Response), static=True)
    slopes: bool = eqx.field(default=True, static=True)

    def summarise(self, design: Design) -> Summary:
        columns, size = Columns.of(design, self.family), len(design.scale)
        terms = Terms.of(design, columns, self.spare)
        toll = self.family.leak * shared_information(terms, columns)
        if design.experiment is not None:
            randomised = (design.experiment.forced | ~design.used[:, None]).all(axis=0)
            toll -= _TREATMENT_ODDS * randomised[:, None]
        straight = terms.straight[jnp.int32(self.family.scale != Scale.RECORDED)]
        cross = terms.moments.times(leading_responses(terms, straight, size))
        surcharge = matmul(terms.by_source(size), jnp.maximum(toll, 0))
        return Summary(columns, terms, toll, Responses(cross.T, surcharge.T))

    def log_evidence(self, summary: Summary, target: Int[Array, ""], parents: Parents) -> Scalar:
        columns, terms, toll, _ = summary
        held, family = terms.of_sources(parents), self.family
        room = min(_SLOTS + self.spare, len(held))

        def regressors(warped: Int[Array, ""] | int) -> Regressors:
            slots = terms.slots(held & terms.straight[warped], held, room)
            return Regressors.of(terms, target, slots)

        def continuous() -> Scalar:
            def on_scale(warped: Int[Array, ""], best: Array) -> Array:
                chosen, y = regressors(warped), columns.outcomes[target, warped]
                bounded = terms.bounded[chosen.slots.term]
                evidence = continuous_evidence(family, self.shapes, chosen, bounded, y)
                return jnp.fmax(best, evidence + warped * (jacobian - _WARP_PRICE))

            jacobian = columns.jacobian[target]
            first = (family.scale == Scale.WARPED) | (family.scale == Scale.NORMAL_SCORES)
            last = first | ((family.scale == Scale.EITHER) & (jacobian != 0))
            return jax.lax.fori_loop(jnp.int32(first), jnp.int32(last) + 1, on_scale, lowest)

        def ordered() -> Scalar:
            chosen = regressors(0)
            below, through = columns.below[target], columns.through[target]
            hurdle = columns.response[target] == Response.HURDLE
            floor = jnp.where(chosen.used, through, 1).min()

            def part(number: Int[Array, ""], total: Array) -> Array:
                """A hurdle is whether the target is above its floor, and then how far."""
                above, amount = below >= floor, number == 1
                shares = jnp.stack([below, through])
                passed = jnp.where(above[None], jnp.stack([floor, 1])[:, None], shares)
                shares = jnp.where(
                    amount, (shares - floor) / (1 - floor), jnp.where(hurdle, passed, shares)
                )
                used = chosen.used & (above | ~amount)
                evidence = discrete.logit_evidence(discrete.ordered(*shares), chosen, used)
                return total + jnp.where(amount, jnp.fmax(evidence, 0), evidence)

            return jax.lax.fori_loop(jnp.int32(0), jnp.int32(hurdle) + 1, part, jnp.zeros(()))

        def nominal() -> Scalar:
            chosen = regressors(0)
            likelihood = discrete.multinomial(columns.code[target], chosen.used)
            return discrete.logit_evidence(likelihood, chosen, chosen.used)

        def tabled() -> Scalar:
            used = jnp.broadcast_to(terms.moments.target_rows, columns.code.shape)[target]
            return discrete.table_evidence(columns, target, parents, used)

        lowest, response = jnp.asarray(IMPOSSIBLE, float), columns.response[target]
        response = jnp.where(response == Response.HURDLE, Response.ORDERED, response)
        equations = {
            Response.CONTINUOUS: continuous,
            Response.ORDERED: ordered,
            Response.NOMINAL: nominal,
        }
        evidence = lowest
        for kind in equations.keys() & self.responses:
            evidence = when(response == kind, equations[kind], evidence)
        # BIC would charge a source for all of its levels, and a target for only the first few.
        nominal_sources = parents & (columns.response == Response.NOMINAL)
        later = (nominal_sources * jnp.maximum(columns.levels - discrete.CLASSES, 0)).sum()
        classes = jnp.minimum(columns.levels[target], discrete.CLASSES)
        freedom = jnp.where(response == Response.NOMINAL, classes - 1, 1)
        rows = jnp.broadcast_to(terms.moments.counts, len(parents))[target]
        evidence += later * freedom * jnp.maximum(jnp.log(rows) / 2 - _LATER_LEVEL_PRICE, 0)
        if self.responses != (Response.CONTINUOUS,):
            counted = discrete.fits_in_table(columns, target, parents)
            evidence = jnp.fmax(
                evidence, when(counted & (response != Response.CONTINUOUS), tabled, lowest)
            )
        crowded = (held & terms.straight[0]).sum() > room
        return jnp.where(crowded, lowest, evidence - (toll[:, target] * parents).sum())

    def score(
        self, moments: Moments, proposals: Proposals, needed: Bool[Array, "set target"]
    ) -> ParentSets:
        """Score the sets one at a time, so that each costs only its own equation and steps."""
        members, size = proposals.members, needed.shape[1]
        (queue,) = jnp.nonzero(needed.ravel(), size=needed.size, fill_value=needed.size)

        def score_one(turn: Int[Array, ""], scores: Array) -> Array:
            number, target = jnp.divmod(queue[turn], size)
            evidence = self.log_evidence(moments.summary, target, members[number, target])
            return scores.at[number, target].set(evidence, mode="drop")

        start = jnp.full(needed.shape, IMPOSSIBLE, float)
        scores = jax.lax.fori_loop(0, batch_max(needed.sum()), score_one, start)
        return ParentSets(members, jnp.maximum(scores, IMPOSSIBLE), jnp.ones_like(scores))

    def propose(
        self,
        moments: Moments,
        graph: Bool[Array, "source target"],
        allowed: Bool[Array, "target problem source"],
        penalty: Float[Array, "target problem"],
        required: Bool[Array, "target source"] | None,
    ) -> Proposals:
        """Offer the owners of the terms that stepwise regression picks, and then the parents in
        `graph` that are allowed, with the most hopeful addition.
        """
        columns, terms, toll, responses = moments.summary
        size, price = len(graph), jnp.log(moments.rows) / 2
        usable = terms.of_sources(allowed) & (terms.straight[0] | self.family.curved)[None, None]
        needed = None if required is None else terms.of_sources(required) & terms.straight[:1]
        picked = select_parents(terms.moments, usable, penalty + price, needed, responses)[0] != 0
        picked = picked.reshape(-1, picked.shape[-1]).astype(float)
        by_regression = matmul(picked, terms.by_source(size)).reshape(allowed.shape) > 0

        def gains(target: Int[Array, ""]) -> Float[Array, " source"]:
            return addition_gains(terms, columns, target, graph[:, target], _SLOTS + self.spare)

        merit = (jax.lax.map(gains, jnp.arange(size)) - toll.T)[:, None] - penalty[..., None]
        merit = jnp.where(allowed & ~graph.T[:, None], merit, 0)
        greedy = (allowed & graph.T[:, None]) | (merit > 0) & (merit == merit.max(2, keepdims=True))
        members = jnp.concatenate([by_regression, greedy], axis=1)
        members = members if required is None else members | required[:, None]
        return Proposals(members.swapaxes(0, 1))

    def draw_slopes(
        self, key: PRNGKeyArray, summary: Summary, target: Int[Array, ""], parents: Parents
    ) -> Float[Array, " source"] | None:
        return None if self.slopes else jnp.zeros(len(parents))

    def occam(self, moments: Moments, density: Scalar, temper: Scalar) -> Scalar:
        return _SECOND_CHANCES

    def fit(
        self, moments: Moments, tally: Tally, prior: EdgePrior, rules: Rules | None, temper: Scalar
    ) -> Fit:
        """The `gain` is each target's evidence in the typical graph, by which families compare."""
        return (
            super().fit(moments, tally, prior, rules, temper)._replace(gain=tally.typical.scores[0])
        )
