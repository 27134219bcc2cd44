"""Missing cells: a chain that alternates between the DAG and the cells, and its schedule."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from causax.kernels.augmentations.base import Augmentation, Completion
from causax.kernels.augmentations.cells import redraw_cells
from causax.kernels.augmentations.gaussian import gaussian_fill
from causax.kernels.design import Design, Units
from causax.kernels.order.shapes import Shapes

# The more is missing, the more slowly the passes forget each other. These were chosen on
# simulations: the kept passes for each unit of `gaps`, their limits, and those for each warm-up.
_SHARES_PER_GAP, _LEAST_SHARES, _MOST_SHARES, _SHARES_PER_WARMUP = 60, 4, 24, 4
# With `gaps` above this, a chain can stick to its first graph, so there are several.
_STICKY, _FRESH_STARTS = 0.65, 12
# The complete rows can start a chain if they outnumber the variables by this many.
_LEAST_COMPLETE = 40
# The Gaussian fit forgets its start by the missing share in each round.
_GAUSSIAN_ROUNDS = 8
# A second sweep lets cells that are missing from one row adjust to each other.
_SWEEPS = 2


class MissingState(NamedTuple):
    """Where the chain stands.

    Attributes
    ----------
    kept
        The kept passes before this one.
    warmup
        The warm-up passes that are left, this one included.
    gaussian
        Whether the cells are still those of the Gaussian start.
    gaps
        About the share of rows in which the two emptiest columns are not seen together.
    """

    kept: Int[Array, ""]
    warmup: Int[Array, ""]
    gaussian: Bool[Array, ""]
    gaps: Float[Array, ""]


class MissingCells(Augmentation):
    """Draws `design.missing` from a Gaussian at first, and then under each pass's DAG."""

    def init(self, key: PRNGKeyArray, design: Design, most_shares: int) -> Completion:
        values, zero, yes = jnp.asarray(design.values), jnp.int32(0), jnp.bool_(True)
        if design.missing is None:
            return Completion(values, jnp.asarray(design.used), zero, zero + 1, yes, None)
        blank = design.missing & design.used[:, None]
        mean = Units.of(values, design.used[:, None] & ~blank).mean.astype(values.dtype)
        values, counts = jnp.where(blank, mean[None], values), blank.sum(axis=0, dtype=jnp.int32)
        gaps = jax.lax.top_k(counts, min(2, len(counts)))[0].sum() / design.used.sum(dtype=float)
        shares = jnp.clip(_passes(gaps), 1, most_shares)
        return _next_pass(key, design, values, shares, MissingState(zero, zero, yes, gaps))

    def step(
        self,
        key: PRNGKeyArray,
        completion: Completion,
        design: Design,
        weights: Float[Array, "source target"],
        shapes: Shapes,
    ) -> Completion:
        if design.missing is None:
            return completion._replace(share=completion.share + 1)
        (kept, warmup, gaussian, gaps), shares = completion.state, completion.shares
        kept += warmup == 0
        stretch = -(-shares // _FRESH_STARTS)
        restart = (gaps > _STICKY) & (warmup == 0) & (kept % stretch == 0) & (kept < shares)
        # A loop of no turns is skipped under `vmap` too, where `cond` would run both branches.
        sweeps = jnp.where(restart | (kept >= shares), 0, _SWEEPS)
        cells_key, start_key = jax.random.split(key)
        values = redraw_cells(
            cells_key, completion.values, design, weights, shapes, sweeps, gaussian
        )
        state = MissingState(kept, jnp.maximum(warmup - 1, 0), restart, gaps)
        following = _next_pass(start_key, design, values, shares, state)
        # An ordering from the complete rows alone is no start for a search of them all.
        return following._replace(afresh=restart | (design.used & ~completion.used).any())


def _next_pass(
    key: PRNGKeyArray,
    design: Design,
    values: Float[Array, "row variable"],
    shares: Int[Array, ""],
    state: MissingState,
) -> Completion:
    """Describe the next pass, after starting the chain if `state.gaussian` says to."""
    missing, used, start = jnp.asarray(design.missing), jnp.asarray(design.used), state.gaussian
    values = gaussian_fill(key, values, missing, used, jnp.where(start, _GAUSSIAN_ROUNDS, 0))
    complete = used & ~missing.any(axis=1)
    # Gaussian cells can point an edge the wrong way, and cells drawn under it would then agree.
    enough = complete.sum() >= _LEAST_COMPLETE + values.shape[1]
    by_complete = start & (state.gaps > _STICKY) & enough
    warmup = _passes(state.gaps) // _SHARES_PER_WARMUP
    warmup = jnp.where(start, jnp.where(by_complete, warmup // 2 + 1, warmup), state.warmup)
    share = jnp.where(warmup > 0, -1, state.kept)
    used = jnp.where(by_complete, complete, used)
    return Completion(values, used, share, shares, start, state._replace(warmup=warmup))


def _passes(gaps: Float[Array, ""]) -> Int[Array, ""]:
    passes = jnp.clip(_SHARES_PER_GAP * gaps, _LEAST_SHARES, _MOST_SHARES)
    return jnp.where(gaps > 0, passes, 0).astype(jnp.int32)
