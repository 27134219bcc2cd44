"""`DagPosterior` as the fits compile it: whole or stage by stage, with what a result needs.

The kernels are imported only when a program is traced, since one from the cache needs none.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from causax.kernels.design import Design
from causax.kernels.families import Family, Response
from causax.kernels.order.state import Findings, Posterior, Stage, State, Trace, Updates
from causax.kernels.xla import all_rows, joined
from causax.sampling.driver import as_key

if TYPE_CHECKING:
    from causax.kernels.order.posterior import DagPosterior

Seed = UInt32[Array, " 2"]


class Room(NamedTuple):
    """The static arguments of `Additive`."""

    spare: int
    responses: tuple[Response, ...]


class Recipe(NamedTuple):
    """What a program is compiled for. `custom` is the static part of a user's model and prior.

    `room` is None unless the node model is `Additive`.
    """

    noise: str | None
    sampler: str
    chains: int
    warmup: int
    sweeps: int
    lengthen: bool
    robust: bool
    augmented: bool
    candidates: int
    slots: int
    custom: Any = None
    room: Room | None = None

    def posterior(self, traced: tuple[Any, Family | None], retry: Any = True) -> "DagPosterior":
        """Build the kernel, given the traced part of the user's model and prior, and the family."""
        from causax import kernels

        custom, family = traced
        model, prior = (None, None) if self.custom is None else joined(self.custom, custom)
        model = model or kernels.Linear(kernels.Shapes.named(str(self.noise)))
        if family is not None and self.room is not None:
            model = kernels.Additive(family, model.shapes, *self.room, slopes=False)
        lengths = self.chains, self.warmup, self.sweeps, self.lengthen
        lengths = lengths[::2] if self.sampler == "Exact" else lengths
        return kernels.DagPosterior(
            model=model.widened(self.slots),
            prior=prior or kernels.LearnedSparsity(),
            orderings=getattr(kernels, self.sampler)(*lengths),
            augmentation=kernels.MissingCells() if self.augmented else None,
            robust=self.robust,
            retry=retry,
        )


class Summary(NamedTuple):
    """A `Posterior`, laid out so that labelling it takes the host only a few copies.

    Attributes
    ----------
    held, mean
        The draws that hold each edge, and its mean weight in those.
    source, included, weights
        The draws, for each slot of each target.
    orderings, visits, scores
        The best orderings, causes first. Past the last distinct one, `visits` is zero.
    """

    status: Int[Array, ""]
    held: Int[Array, "source target"]
    mean: Float[Array, "source target"]
    source: Int[Array, "#draw slots"]
    included: Bool[Array, "slots chain draw"]
    weights: Float[Array, "slots chain draw"]
    orderings: Int[Array, "ordering place"]
    visits: Int[Array, " ordering"]
    scores: Float[Array, " ordering"]
    shares: Int[Array, ""]
    used: Bool[Array, " row"]
    gain: Float[Array, " variable"]
    findings: Findings | None
    trace: Trace | None


def whole(recipe: Recipe, custom: Any, seed: Seed, design: Design, retry: Any) -> Summary:
    """Run every stage."""
    return _summary(recipe.posterior(custom, retry)(as_key(seed), design), recipe.candidates)


def init(recipe: Recipe, custom: Any, seed: Seed, design: Design) -> State:
    return recipe.posterior(custom).init(as_key(seed), design)


def step(
    recipe: Recipe, stage: Stage, custom: Any, seed: Seed, design: Design, state: State, work: Any
) -> Updates:
    return recipe.posterior(custom).step(stage, as_key(seed), design, state, work)


def finish(recipe: Recipe, custom: Any, design: Design, state: State) -> Summary:
    return _summary(recipe.posterior(custom).finish(design, state), recipe.candidates)


def residuals(
    recipe: Recipe, custom: Any, design: Design, state: State
) -> Float[Array, "target row"]:
    from causax.kernels.order.stages import inspected

    return inspected(recipe.posterior(custom).model, design, state).errors(all_rows)  # type: ignore[union-attr]


def inspect(design: Design, weights: Float[Array, "source target"]) -> Findings:
    """Check the residuals of a linear DAG that was fitted some other way."""
    from causax.kernels.nodes.linear.model import linear_residuals
    from causax.kernels.order.inspection import Inspection

    return Inspection.of(design, weights != 0, linear_residuals(weights, design.values)).findings()


def _summary(posterior: Posterior, candidates: int) -> Summary:
    draws = posterior.draws
    (chains, sweeps), total = draws.score.shape, draws.score.size
    included, weights = (p.reshape(total, -1).T.reshape(-1, chains, sweeps) for p in draws[1:3])
    rank, score = draws.rank.reshape(total, -1), draws.score.ravel()
    orderings, visits, scores = _best_orderings(rank, score, min(candidates, total))
    return Summary(
        status=posterior.status,
        held=jnp.rint(posterior.edge_probability * total).astype(jnp.int32),
        mean=posterior.weights,
        source=draws.source.reshape(len(draws.source), -1),
        included=included,
        weights=weights,
        orderings=orderings,
        visits=visits,
        scores=scores,
        shares=posterior.shares,
        used=posterior.used,
        gain=posterior.gain,
        findings=posterior.findings,
        trace=posterior.trace,
    )


def _best_orderings(
    rank: Int[Array, "draw variable"], score: Float[Array, " draw"], count: int
) -> tuple[Int[Array, "ordering place"], Int[Array, " ordering"], Float[Array, " ordering"]]:
    salt = np.random.default_rng(0).integers(2**32, size=(1, rank.shape[1]), dtype=np.uint32)
    hashes = (rank.astype(jnp.uint32) * salt).sum(axis=1, dtype=jnp.uint32)

    def take_best(left: Bool[Array, " draw"], _: None) -> tuple[Array, tuple[Array, Array]]:
        best = jnp.where(left, score, -jnp.inf).argmax()
        same = left & (hashes == hashes[best])
        return left & ~same, (best, same.sum(dtype=jnp.int32))

    best, visits = jax.lax.scan(take_best, jnp.ones(len(score), bool), length=count)[1]
    return jnp.argsort(rank[best]), visits, score[best] - score[best[0]]
