"""The stages of one pass over a table. Each says which one comes next."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray

from causax.kernels.augmentations.base import Augmentation, Completion
from causax.kernels.base import Scalar
from causax.kernels.batching import select, when
from causax.kernels.design import Design, Units
from causax.kernels.edge_prior import EdgePrior
from causax.kernels.nodes.base import NodeModel
from causax.kernels.nodes.linear.model import Linear
from causax.kernels.nodes.moments import Moments
from causax.kernels.order.inspection import Inspection
from causax.kernels.order.outliers import Outliers
from causax.kernels.order.score import Score
from causax.kernels.order.shapes import Shapes
from causax.kernels.order.state import Checks, Draws, Stage, State, Status, Updates
from causax.kernels.xla import Cut, joined_from_parts

# Every edge that is at least this likely needs a slot in the draws.
_DRAWN_ABOVE = 0.01
# Cells that were rounded far from zero, or in units set by outliers, must still resolve this share
# of their spread.
_COARSEST_CELL = 0.01


class Pass(NamedTuple):
    """What a stage works on: the parts of a `DagPosterior`, a key, and one table's state."""

    model: NodeModel
    prior: EdgePrior
    sampler: Any
    augmentation: Augmentation | None
    robust: bool
    retry: bool | Bool[ArrayLike, ""]
    key: PRNGKeyArray
    design: Design
    state: State
    work: Scalar

    @property
    def score(self) -> Score:
        return Score(self.model, self.prior, self.state.temper, self.design.rules)

    def start(self) -> Updates:
        """Standardise and summarise the table, and score its parent sets or begin a search."""
        state = self.state._replace(completion=self._started())
        table = _table(self.design, state)
        units = Units.of(table.values, table.used[:, None])
        design = table.restandardised(units)
        moments = Moments.of(design)._replace(summary=self.model.summarise(design))
        afresh = jnp.array(True) if state.completion is None else state.completion.afresh
        return {
            "stage": self.sampler.stages[0],
            "status": state.status | rounding_status(units, table.values.dtype),
            "completion": state.completion,
            "units": units,
            "moments": moments,
            "sampler": self.sampler.init(self.score, design, moments, state.rank, afresh),
        }

    def _started(self) -> Completion | None:
        """Start the augmentation's chain, unless it is under way on these rows."""
        augmentation, old = self.augmentation, self.state.completion
        if augmentation is None or old is None:
            return None
        design = self.design._replace(values=old.values, used=self.state.used)

        def start() -> Completion:
            new = augmentation.init(self.key, design, self.sampler.sweeps)
            return _typed_like(old, new._replace(afresh=jnp.array(True)))

        return when(old.shares == 0, start, old)

    def search(self) -> Updates:
        return self.sampler.search(self.key, self.score, self.state, self.work)

    def sample(self) -> Updates:
        return self.sampler.sample(self.key, self.score, self.state, self.work)

    def tally(self) -> Updates:
        """Summarise the drawn orderings."""
        updates = self.sampler.tally(self.key, self.score, self.state)
        failed = jnp.isnan(self.sampler.sets(self.state.sampler).scores).any()
        return updates | {
            "stage": jnp.where(failed, Stage.FIT, updates["stage"]),
            "status": self.state.status | failed * Status.NOT_FINITE,
            "slots": updates["tally"].graph.sum(axis=0).max(),
        }

    def fit(self) -> Updates:
        """Fit the typical graph. Its residuals are checked in the first pass that counts."""
        state = self.state
        fit = self.model.fit(
            state.moments, state.tally, self.prior, self.design.rules, state.temper
        )
        due = state.checks != Checks.DONE
        if state.completion is not None:
            due &= state.completion.share >= 0
        return {
            "stage": jnp.where(due, Stage.CHECK, Stage.DRAW),
            "status": state.status | ~fit.precise * Status.IMPRECISE,
            "slots": jnp.maximum(state.slots, (fit.likely >= _DRAWN_ABOVE).sum(axis=0).max()),
            "fit": fit,
        }

    def check(self) -> Updates:
        """Go back without outlying rows, and once those are settled, with a tempered likelihood."""
        state = self.state
        onward: Updates = {"stage": Stage.DRAW, "checks": Checks.DONE}
        if (inspection := inspected(self.model, self.design, state)) is None:
            return onward
        findings = inspection.findings()
        if not self.robust:
            return onward | {"findings": findings._replace(misfit=jnp.ones(()))}

        # A trial has dropped every extreme row, so a spread from its own rows would be too small.
        tried = (state.checks == Checks.ON_TRIAL) & self.design.used[None]
        counted = inspection.counted | (tried & ~self.design.set_in_part.T)
        inspection = inspection._replace(counted=counted)
        outliers = Outliers.of(inspection, state.fit.likely, state.moments.gram, state.suspects)
        drop = (state.checks == Checks.DUE) & outliers.dropped.any()
        restore = (state.checks == Checks.ON_TRIAL) & ~outliers.confirmed
        least = 1 if self.design.discount is None else self.design.discount
        new_rows, tempered = drop | restore, findings.misfit > least
        on_trial = jnp.where(drop & outliers.suspects.any(), Checks.ON_TRIAL, Checks.ROWS_SETTLED)
        back = {
            "stage": jnp.where(new_rows, Stage.START, self.sampler.stages[0]),
            "checks": jnp.where(new_rows, on_trial, Checks.DONE),
            "used": jnp.where(restore, self.design.used, state.used & ~(drop & outliers.dropped)),
            "temper": jnp.where(new_rows, least, findings.misfit),
            "attempt": state.attempt + 1,
        }
        onward |= {"used": state.used, "temper": state.temper, "attempt": state.attempt}
        if (chain := state.completion) is not None:  # Its cells were drawn for other rows.
            back["completion"] = select(new_rows, unstarted(chain), chain)
            onward["completion"] = chain
        wanted = new_rows | tempered
        status = state.status | (wanted & jnp.logical_not(self.retry)) * Status.RETRY
        news = {"status": status, "suspects": outliers.suspects, "findings": findings}
        return select(wanted & self.retry, back, onward) | news

    def draw(self) -> Updates:
        """Draw a graph for each ordering, with weights in the units of the design's cells."""
        state, sets = self.state, self.sampler.sets(self.state.sampler)
        graphs = self.model.draw(
            self.key, state.moments, state.fit, sets, state.orderings, state.temper
        )
        scale = state.units.scale
        graphs = graphs._replace(
            weights=graphs.weights * (scale[None] / scale[graphs.source])[None]
        )
        narrow = state.slots > len(graphs.source)
        return {
            "stage": Stage.DONE if self.augmentation is None else Stage.KEEP,
            "status": state.status | narrow * Status.TOO_NARROW,
            "draws": Draws.of(graphs, state.orderings, self.sampler.chains),
        }

    def keep(self) -> Updates:
        """Give this pass its share of the draws, and remember the least settled pass's trace."""
        draws, trace, completion = self.state.draws, self.state.trace, self.state.completion
        assert completion is not None
        draws = draws._replace(source=jnp.broadcast_to(draws.source, draws.weights.shape[1:]))
        kept, worst = self.state.kept or (draws, trace)
        mine = jnp.arange(self.sampler.sweeps) % completion.shares == completion.share

        def merged(new: Array, old: Array, axis: int = 1) -> Array:
            # Run by stages, a later pass may have been given more slots.
            shape = tuple(map(max, new.shape, old.shape, strict=True))
            new, old = (
                jnp.pad(p, [(0, n - m) for n, m in zip(shape, p.shape, strict=True)])
                for p in (new, old)
            )
            others = [other for other in range(new.ndim) if other != axis]
            return jnp.where(jnp.expand_dims(mine, others), new, old)

        parts = map(merged, draws[1:], kept[1:], strict=True)
        kept = Draws(merged(draws.source, kept.source, 0), *parts)
        if trace is not None and worst is not None:
            worse = worst.settled & (~trace.settled | (trace.r_hat > worst.r_hat))
            worst = select((completion.share == 0) | ((completion.share > 0) & worse), trace, worst)
        last = completion.share + 1 >= completion.shares
        return {"stage": jnp.where(last, Stage.DONE, Stage.AUGMENT), "kept": (kept, worst)}

    def augment(self) -> Updates:
        """Draw the unobserved values anew, under the last graph."""
        state, draws = self.state, self.state.draws
        assert self.augmentation is not None and state.completion is not None
        weights = draws.dense(draws.weights[-1, -1:])[0]
        shapes = self.model.shapes if isinstance(self.model, Linear) else Shapes.named()
        design = self.design._replace(used=state.used)
        completion = self.augmentation.step(self.key, state.completion, design, weights, shapes)
        return {
            "stage": Stage.START,
            "attempt": state.attempt + 1,
            "completion": _typed_like(state.completion, completion),
            "rank": draws.rank[-1, -1],
        }


def rounding_status(units: Units, kind: Any) -> Int[Array, ""]:
    """Flag cells of this type if they cannot resolve the spread of columns with these units."""
    coarse = jnp.finfo(kind).eps * jnp.abs(units.mean) > _COARSEST_CELL * units.scale
    return (coarse & (units.scale > 0)).any() * Status.IMPRECISE


def unstarted(completion: Completion) -> Completion:
    """Mark a chain for the next `START` to begin: no passes are planned."""
    return completion._replace(share=jnp.int32(-1), shares=jnp.int32(0))


def _typed_like(old: Completion, new: Completion) -> Completion:
    return jax.tree.map(lambda old, new: new.astype(old.dtype), old, new)


def inspected(model: NodeModel, design: Design, state: State) -> Inspection | None:
    """Return the typical graph's residuals, in the rows that were left out too."""
    table = _table(design, state)

    def residuals(cut: Cut) -> Array | None:
        found = model.residuals(
            state.moments, state.fit, state.units.standardise(cut(table.values))
        )
        return None if found is None else found.astype(jnp.float32)

    errors = joined_from_parts(residuals, *table.values.shape)
    return None if errors is None else Inspection.of(table, state.tally.graph, errors)


def _table(design: Design, state: State) -> Design:
    """Return this pass's cells and rows, before they are standardised anew."""
    if (completion := state.completion) is None:
        return design._replace(used=state.used)
    return design._replace(values=completion.values, used=state.used & completion.used)
