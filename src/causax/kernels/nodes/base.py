"""What the posterior over orderings asks of a model of one variable, given its parents."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from causax.checks import check_shape
from causax.kernels.base import Rules, Scalar
from causax.kernels.design import Design
from causax.kernels.edge_prior import EdgePrior
from causax.kernels.linalg import held_inverse, matmul
from causax.kernels.nodes.moments import Moments, Square
from causax.kernels.nodes.sets import IMPOSSIBLE, Orderings, ParentSets, Tally, every_subset
from causax.kernels.nodes.stepwise import select_parents

Parents = Bool[Array, " source"]


class Proposals(NamedTuple):
    """Parent sets to be scored, with their least-squares fits if the model uses those."""

    members: Bool[Array, "set target source"]
    weights: Float[Array, "set target source"] | None = None
    variance: Float[Array, "set target"] | None = None


class Fit(NamedTuple):
    """A node model's fit to the typical graph.

    Attributes
    ----------
    likely
        About each edge's probability.
    gain
        The log Bayes factor of each noise against a Gaussian; NaN if the model does not say.
    precise
        Whether the working precision was enough.
    parameters
        Whatever the model's `residuals` and `draw` need.
    """

    likely: Square
    gain: Float[Array, " target"]
    precise: Bool[Array, ""]
    parameters: Any


class Graphs(NamedTuple):
    """Draws of a DAG. Each target has a few slots, and `source` names the variable in each.

    A weight is the target's average change for each unit of the source, and zero for an edge that
    is not `included`. An edge that is included may have a weight of zero too, as a parabola has.
    """

    source: Int[Array, "*shared slot target"]
    included: Bool[Array, "*draw slot target"]
    weights: Float[Array, "*draw slot target"]


class NodeModel(eqx.Module):
    """One variable, given its parents. docs/composing.md shows how to write one.

    A subclass needs only `log_evidence`. It may add `summarise`, `draw_slopes` and `predict`. The
    methods after those work on every target at once; a model overrides them only to be quicker.
    """

    def summarise(self, design: Design) -> Any:
        """Do the work that all parent sets share. The next three methods are given the result."""
        return design

    def log_evidence(self, summary: Any, target: Int[Array, ""], parents: Parents) -> Scalar:
        """Return the log marginal likelihood of a target, up to a constant for each target."""
        raise NotImplementedError(f"{type(self).__name__} must define log_evidence.")

    def draw_slopes(
        self, key: PRNGKeyArray, summary: Any, target: Int[Array, ""], parents: Parents
    ) -> Float[Array, " source"] | None:
        """Draw the target's average slope in each parent. By default it is that of a regression."""
        return None

    def predict(
        self,
        summary: Any,
        target: Int[Array, ""],
        parents: Parents,
        values: Float[Array, "row variable"],
    ) -> Float[Array, " row"] | None:
        """Return the target's fitted mean in these rows. Without it, no residuals are checked."""
        return None

    def score(
        self, moments: Moments, proposals: Proposals, needed: Bool[Array, "set target"]
    ) -> ParentSets:
        """Score the proposed sets. Those that are not `needed` may be skipped."""

        @jax.vmap
        def each_target(target: Int[Array, ""], parents: Parents) -> Scalar:
            evidence = self.log_evidence(moments.summary, target, parents)
            return check_shape("The result of log_evidence", evidence, ())

        targets = jnp.arange(len(moments.gram))
        scores = jax.lax.map(lambda members: each_target(targets, members), proposals.members)
        # Some ordering puts each variable first, so it must be able to have no parents.
        stranded = jnp.isneginf(scores) & ~proposals.members.any(axis=2)
        scores = jnp.where(stranded, jnp.nan, jnp.maximum(scores.astype(float), IMPOSSIBLE))
        return ParentSets(proposals.members, scores, jnp.ones_like(scores))

    def score_all(self, moments: Moments) -> ParentSets:
        """Score `every_subset`."""
        members = every_subset(len(moments.gram))
        return self.score(moments, Proposals(members), jnp.ones(members.shape[:2], bool))

    def propose(
        self,
        moments: Moments,
        graph: Bool[Array, "source target"],
        allowed: Bool[Array, "target problem source"],
        penalty: Float[Array, "target problem"],
        required: Bool[Array, "target source"] | None,
    ) -> Proposals:
        """Offer good parents from among each problem's `allowed` ones, the first problem's first.

        These are the choices of stepwise regression, and then each target's parents in `graph`
        with the one addition and the one removal that the model itself likes best.
        """
        size, parents = len(graph), graph.T[:, None]
        occam = jnp.log(moments.rows) / 2
        by_regression = select_parents(moments, allowed, penalty + occam, required)[0] != 0
        changed = graph.T[None] ^ jnp.eye(size + 1, size, -1, dtype=bool)[:, None]
        changed &= ~jnp.eye(size, dtype=bool)[None]
        scores = self.score(moments, Proposals(changed), jnp.ones(changed.shape[:2], bool)).scores
        gain = (scores[1:] - scores[:1]).T[:, None] + (2 * parents - 1) * penalty[..., None]

        def best(among: Bool[Array, "target problem source"]) -> Array:
            merit = jnp.where(among, gain, 0)
            return (merit > 0) & (merit == merit.max(axis=2, keepdims=True))

        greedy = allowed & (parents ^ best(allowed & ~parents) ^ best(allowed & parents))
        greedy = greedy if required is None else greedy | required[:, None]
        return Proposals(jnp.concatenate([by_regression, greedy], axis=1).swapaxes(0, 1))

    def tempered(self, moments: Moments, sets: ParentSets, temper: Scalar) -> ParentSets:
        """Count the data as `temper` times fewer rows."""
        return sets.rescored(sets.scores / temper)

    def occam(self, moments: Moments, density: Scalar, temper: Scalar) -> Scalar:
        """Return what each parent costs beyond its score, in a graph of this density."""
        return 0.0

    def fit(
        self, moments: Moments, tally: Tally, prior: EdgePrior, rules: Rules | None, temper: Scalar
    ) -> Fit:
        """Fit the typical graph."""
        gain = jnp.full(len(moments.gram), jnp.nan, float)
        return Fit(tally.listed, gain, jnp.array(True), tally.graph)

    def residuals(
        self, moments: Moments, fit: Fit, values: Float[Array, "row variable"]
    ) -> Float[Array, "target row"] | None:
        """Return the typical graph's residuals in these rows, if the model has any."""

        def predict(target: Int[Array, ""], parents: Parents) -> Array | None:
            if (mean := self.predict(moments.summary, target, parents, values)) is None:
                return None
            return check_shape("The result of predict, one mean a row,", mean, (len(values),))

        fitted = jax.vmap(predict)(jnp.arange(values.shape[1]), fit.parameters.T)
        return None if fitted is None else values.T - fitted

    def draw(
        self,
        key: PRNGKeyArray,
        moments: Moments,
        fit: Fit,
        sets: ParentSets,
        orderings: Orderings,
        temper: Scalar,
    ) -> Graphs:
        """Draw a graph for each ordering. By default its edges are the drawn parent sets."""
        size = len(moments.gram)
        targets, source = jnp.arange(size), likeliest_sources(fit.likely, self.slots(size))

        def slopes(key: PRNGKeyArray, target: Int[Array, ""], parents: Parents) -> Array:
            drawn = self.draw_slopes(key, moments.summary, target, parents)
            if drawn is None:
                drawn = _draw_regression(key, moments, target, parents, temper)
            return jnp.where(parents, check_shape("The result of draw_slopes", drawn, (size,)), 0)

        def one_graph(draw: tuple[PRNGKeyArray, Int[Array, " target"]]) -> list[Array]:
            parents = sets.members[draw[1], targets]
            weights = jax.vmap(slopes)(jax.random.split(draw[0], size), targets, parents)
            return [square.T[source, targets[None]] for square in (parents, weights)]

        keys = jax.random.split(key, len(orderings.chosen))
        return Graphs(source, *jax.lax.map(one_graph, (keys, orderings.chosen)))

    def slots(self, variables: int) -> int:
        """Return the most sources that a target can have over all the draws."""
        return variables - 1

    def widened(self, slots: int) -> "NodeModel":
        """Return the same model with this many slots, if its cost depends on them."""
        return self


def likeliest_sources(likely: Square, slots: int) -> Int[Array, "slot target"]:
    """Return each target's likeliest sources, best first."""
    likely = jnp.where(jnp.eye(len(likely), dtype=bool), -1, likely)
    return jax.lax.top_k(likely.T.astype(jnp.float32), slots)[1].T


def _draw_regression(
    key: PRNGKeyArray, moments: Moments, target: Int[Array, ""], parents: Parents, temper: Scalar
) -> Float[Array, " source"]:
    """Draw least-squares weights from their Gaussian sampling distribution."""
    gram, size = moments.seen_by(target), len(parents)
    inverse = held_inverse(gram[..., None], parents[:, None])[..., 0]
    mean = matmul(inverse, gram[target])
    freedom = jnp.maximum(jnp.broadcast_to(moments.counts, size)[target] - parents.sum() - 1, 1)
    noise = temper * jnp.maximum(1 - matmul(mean, gram[target]), 0) / freedom
    root = jnp.linalg.cholesky(inverse + jnp.diag(~parents))
    weights = mean + jnp.sqrt(noise) * matmul(root, jax.random.normal(key, (size,)))
    return weights * jnp.broadcast_to(moments.units, (size, size))[:, target]
