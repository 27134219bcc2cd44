"""The posterior over DAGs as one pure program. docs/order.md has the method."""

import functools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray, Real

from causax.checks import check_instance
from causax.kernels.augmentations.base import Augmentation
from causax.kernels.base import Scalar
from causax.kernels.batching import batch_max, on_each_device, where_needed
from causax.kernels.convergence import R_HAT_LIMIT
from causax.kernels.design import Design, Units
from causax.kernels.edge_prior import EdgePrior, LearnedSparsity
from causax.kernels.limits import MAX_PARENTS, suits_exact
from causax.kernels.nodes.base import NodeModel
from causax.kernels.nodes.linear.model import Linear
from causax.kernels.order import stages
from causax.kernels.order.samplers import Exact, Searched
from causax.kernels.order.state import Checks, Posterior, Stage, State, Status, Updates
from causax.kernels.xla import traced_once

_NO_ANSWER = Status.BAD_CELL | Status.CONSTANT_COLUMN | Status.NOT_FINITE


class DagPosterior(eqx.Module):
    """The posterior of `fit_dag`: call it with a key and one `[row, variable]` array.

    It is pure, so it works under `jit`, `vmap` and sharding, and a bad table gives a `status` and
    not an error. `init`, `step` and `finish` run the same program one stage at a time.

    Parameters
    ----------
    model, prior
        How a variable depends on its parents, and the prior on edges.
    orderings
        `Exact` or `Searched`. By default the table's shape decides.
    augmentation
        What fills in unobserved values, such as `MissingCells()`.
    robust
        Whether to fit again without outlying rows, and with less trust in data that fit badly.
    retry
        Whether to make those further passes here. Under `vmap` the whole batch waits for them;
        with False, the tables that need them have the status `RETRY`.
    """

    model: NodeModel = eqx.field(default_factory=Linear)
    prior: EdgePrior = eqx.field(default_factory=LearnedSparsity)
    orderings: Exact | Searched | None = None
    augmentation: Augmentation | None = None
    robust: bool = eqx.field(default=True, static=True)
    retry: bool | Bool[ArrayLike, ""] = True

    # `jax.jit` hashes what it is given, and the arrays in here cannot be hashed.
    __hash__ = object.__hash__

    def __check_init__(self) -> None:
        check_instance("model", self.model, NodeModel)
        check_instance("prior", self.prior, EdgePrior)
        check_instance("orderings", self.orderings, Exact, Searched)
        check_instance("augmentation", self.augmentation, Augmentation)

    def __call__(self, key: PRNGKeyArray, x: Design | Real[ArrayLike, "..."]) -> Posterior:
        """Return the posterior for an array in any units, or for a `Design`."""
        return on_each_device(
            DagPosterior._run, self, key, x if isinstance(x, Design) else jnp.asarray(x, float)
        )

    def _run(self, key: PRNGKeyArray, x: Design | Real[Array, "..."]) -> Posterior:
        design = x if isinstance(x, Design) else Design.of(x)
        state, route = self.init(key, design), self.route(design)
        if not isinstance(x, Design):  # Standardising has hidden how far from zero it lay.
            given = Units(jnp.nanmean(x, axis=0), design.scale)
            state = state._replace(status=state.status | stages.rounding_status(given, x.dtype))
        # A loop's state has every part from the start, so ask the stages for their shapes.
        changed = {}
        for stage in route:
            made = jax.eval_shape(functools.partial(self.step, stage, key, design), state)
            new = {name: part for name, part in made.items() if getattr(state, name) is None}
            state, changed[stage] = state._replace(**jax.tree.map(jnp.zeros_like, new)), list(made)

        def earliest(state: State) -> Int[Array, ""]:
            return -batch_max(-state.stage)

        def advance(stage: Stage, state: State) -> State:
            old = {name: getattr(state, name) for name in changed[stage]}
            parts = self, stage, key, design, state.seen_by(stage)
            return state._replace(
                **where_needed(state.stage == stage, DagPosterior.step, old, *parts)
            )

        def one_pass(state: State) -> State:
            # In a batch, a stage waits for the tables that went back, and then serves all at once.
            for stage in route:
                run = functools.partial(advance, stage)
                state = jax.lax.cond(earliest(state) == stage, run, lambda state: state, state)
            return state

        state = jax.lax.while_loop(lambda state: earliest(state) < Stage.DONE, one_pass, state)
        return self.finish(design, state)

    def sampler_for(self, design: Design) -> Exact | Searched:
        """Return `orderings`, or what suits the table's shape."""
        return self.orderings or (Exact() if suits_exact(*design.values.shape) else Searched())

    def route(self, design: Design) -> tuple[Stage, ...]:
        """Return the stages of a pass, in order."""
        chain = () if self.augmentation is None else (Stage.KEEP, Stage.AUGMENT)
        drawing = Stage.FIT, Stage.CHECK, Stage.DRAW
        return Stage.START, *self.sampler_for(design).stages, *drawing, *chain

    def init(self, key: PRNGKeyArray, design: Design) -> State:
        """Return the state before the first stage. For a bad table it is the last state too."""
        bad, completion = ~jnp.isfinite(design.values).all(), None
        if self.augmentation is not None:
            begin = functools.partial(self.augmentation.init, most_shares=1)
            blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(begin, key, design))
            completion = stages.unstarted(blank._replace(values=jnp.asarray(design.values)))
        elif design.missing is not None:
            bad |= design.missing.any()
        status = bad * Status.BAD_CELL + (design.scale <= 0).any() * Status.CONSTANT_COLUMN
        return State(
            stage=jnp.where(status == 0, Stage.START, Stage.DONE).astype(jnp.int32),
            status=jnp.int32(status),
            attempt=jnp.int32(0),
            checks=jnp.int32(Checks.DUE),
            used=jnp.asarray(design.used),
            suspects=jnp.zeros_like(design.used),
            temper=jnp.ones(()) if design.discount is None else jnp.asarray(design.discount, float),
            slots=jnp.int32(0),
            completion=completion,
            rank=jnp.arange(len(design.scale), dtype=jnp.int32),
        )

    def step(
        self, stage: Stage, key: PRNGKeyArray, design: Design, state: State, work: Scalar = math.inf
    ) -> Updates:
        """Run the stage that the state is at, and return the fields that it changes.

        Give it the same key each time. The search and the chains return after about `work`
        operations, and stay at their stage if there is more to do.
        """
        return _step(self, stage, key, design, state.seen_by(stage), work)

    def finish(self, design: Design, state: State) -> Posterior:
        """Summarise a state that is `DONE`."""
        draws, trace = state.kept or (state.draws, state.trace)
        scale = jnp.asarray(design.scale)
        draws = draws._replace(
            weights=draws.weights * (scale[None, None] / scale[draws.source])[None]
        )
        count, total = draws.total(draws.included.astype(float)), draws.total(draws.weights)
        failed = (state.status & _NO_ANSWER == 0) & ~jnp.isfinite(total).all()
        status = state.status | failed * Status.NOT_FINITE
        if trace is not None:
            cut_short = ~trace.settled | (trace.parents.max() >= MAX_PARENTS)
            flags = cut_short * Status.SEARCH_CUT_SHORT
            flags += (trace.r_hat >= R_HAT_LIMIT) * Status.NOT_CONVERGED
            status |= jnp.where(status & _NO_ANSWER, 0, flags)
        void = jnp.where(status & _NO_ANSWER, jnp.nan, 0)
        return Posterior(
            edge_probability=count / draws.score.size + void,
            weights=total / jnp.maximum(count, 1) + void,
            draws=draws._replace(weights=draws.weights + void),
            status=status.astype(jnp.int32),
            shares=jnp.int32(1) if state.completion is None else state.completion.shares,
            used=state.used,
            gain=state.fit.gain + void,
            findings=state.findings,
            trace=trace,
        )


@traced_once
def _step(
    posterior: DagPosterior,
    stage: Stage,
    key: PRNGKeyArray,
    design: Design,
    state: State,
    work: Any,
) -> Updates:
    key = jax.random.fold_in(key, state.attempt * len(Stage) + stage)
    parts = posterior.model, posterior.prior, posterior.sampler_for(design), posterior.augmentation
    run = stages.Pass(*parts, posterior.robust, posterior.retry, key, design, state, work)
    with jax.named_scope(name := stage.name.lower()):
        updates = getattr(run, name)()
    # Plain numbers take the types of the fields that they replace.
    for name, old in state._asdict().items():
        if name in updates and isinstance(old, jax.Array):
            updates[name] = jnp.asarray(updates[name]).astype(old.dtype)
    return updates
