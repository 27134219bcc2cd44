"""What `DagPosterior` carries from stage to stage, and what it returns."""

import enum
from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Shaped

from causax.kernels.design import Units
from causax.kernels.nodes.moments import Moments, Square
from causax.kernels.nodes.sets import Orderings, Tally

if TYPE_CHECKING:  # These load Equinox, which a fit from the compile cache does without.
    from causax.kernels.augmentations.base import Completion
    from causax.kernels.nodes.base import Fit, Graphs


class Status(enum.IntFlag):
    """What went wrong with one table. After any of the first three, the results are NaN."""

    OK = 0
    #: A cell is infinite, or is missing and there is no augmentation.
    BAD_CELL = enum.auto()
    #: A column is constant.
    CONSTANT_COLUMN = enum.auto()
    #: The node model gave a score or a weight that is not a number.
    NOT_FINITE = enum.auto()
    #: It needs float64: a column is nearly determined by others, or dwarfed by its outliers.
    IMPRECISE = enum.auto()
    #: A target has more likely sources than the model's `width`.
    TOO_NARROW = enum.auto()
    #: The search ran out of rounds, or of room for a target's parents.
    SEARCH_CUT_SHORT = enum.auto()
    #: The chains of orderings disagree.
    NOT_CONVERGED = enum.auto()
    #: The residuals call for another pass, and `retry` was off.
    RETRY = enum.auto()


class Stage(enum.IntEnum):
    """The stages of a pass, in order. A table can go back to an earlier one."""

    START = 0
    SEARCH = 1
    SAMPLE = 2
    TALLY = 3
    FIT = 4
    CHECK = 5
    DRAW = 6
    KEEP = 7
    AUGMENT = 8
    DONE = 9


class Checks(enum.IntEnum):
    """How far the checks of the residuals have got."""

    DUE = 0
    ON_TRIAL = 1  # Rows were dropped on suspicion, which the next fit must confirm.
    ROWS_SETTLED = 2
    DONE = 3


class Trace(NamedTuple):
    """How a search and its chains went.

    Attributes
    ----------
    settled, parents
        Whether the search stopped improving, and each variable's parents when it stopped.
    totals
        Each draw's score, and its number of edges.
    source, target, held
        The edges that are most in doubt, and the draws that hold them. Those past the first
        `monitored` are too nearly certain to judge chains by.
    r_hat
        The largest among those quantities.
    sweeps, moved
        The sweeps after the warm-up, and the share of moves that changed the ordering.
    """

    settled: Bool[Array, ""]
    parents: Int[Array, " target"]
    totals: Float[Array, "chain draw 2"]
    source: Int[Array, " edge"]
    target: Int[Array, " edge"]
    held: Bool[Array, "chain draw edge"]
    monitored: Int[Array, ""]
    r_hat: Float[Array, ""]
    sweeps: Int[Array, ""]
    moved: Float[Array, ""]


class Findings(NamedTuple):
    """What the residuals showed.

    Attributes
    ----------
    misfit
        How many times less the data should count.
    dependence
        Above the diagonal, how many times each pair's test of independence passes its limit.
    residuals, listed
        Standardised residuals in up to 1,000 evenly spaced rows, of which those that are `listed`
        were used. They are NaN for a cell that was missing or set.
    """

    misfit: Float[Array, ""]
    dependence: Float[Array, "variable variable"]
    residuals: Float[Array, "kept variable"]
    listed: Bool[Array, " kept"]


class Draws(NamedTuple):
    """Draws of a graph, each with the ordering that it was drawn for.

    Attributes
    ----------
    source, included, weights
        As in `Graphs`. All chains share the slots' sources, and so do all draws unless there is an
        augmentation.
    rank, score
        Each variable's place, and the ordering's log probability less the best one's.
    """

    source: Int[Array, "#draw slot target"]
    included: Bool[Array, "chain draw slot target"]
    weights: Float[Array, "chain draw slot target"]
    rank: Int[Array, "chain draw variable"]
    score: Float[Array, "chain draw"]

    @classmethod
    def of(cls, graphs: "Graphs", orderings: Orderings, chains: int) -> "Draws":
        """Lay draws out by chain."""
        parts = *graphs[1:], orderings.rank, orderings.score - orderings.score.max()
        return cls(graphs.source[None], *(p.reshape(chains, -1, *p.shape[1:]) for p in parts))

    def dense(self, slots: Array | None = None) -> Shaped[Array, "... source target"]:
        """Return one table's weights, or anything else with their axes, as whole matrices."""
        slots = self.weights if slots is None else slots
        size = slots.shape[-1]
        square = jnp.zeros((*slots.shape[:-2], size, size), slots.dtype)
        source = jnp.broadcast_to(self.source, slots.shape)
        if slots.dtype == bool:
            return self.dense(slots.astype(jnp.int8)) > 0
        index = jnp.indices(slots.shape, sparse=True)
        return square.at[*index[:-2], source, index[-1]].add(slots)

    def total(self, slots: Float[Array, "chain draw slot target"]) -> Square:
        """Sum over the draws, for each edge."""
        size = slots.shape[-1]
        sums = slots.sum(axis=0) if len(self.source) > 1 else slots.sum(axis=(0, 1))[None]
        return (
            jnp.zeros((size, size), sums.dtype)
            .at[self.source, jnp.arange(size)[None, None]]
            .add(sums)
        )


class Posterior(NamedTuple):
    """The posterior over DAGs for one table. Entry [i, j] of a matrix is the edge i -> j.

    Attributes
    ----------
    edge_probability, weights
        Each edge's probability, and its mean weight in the data's units given that it is there.
    draws
        Whole graphs, with weights in the data's units.
    status
        Zero, or a sum of `Status` flags.
    shares
        The passes that the draws come from, in turn: one, unless there is an augmentation.
    used
        The rows that were not left out as outliers, followed by any padding.
    gain
        The log Bayes factor of each variable's noise against a Gaussian.
    findings
        What the residuals showed; None if the node model has none.
    trace
        How the search went; None if the draws are exact.
    """

    edge_probability: Square
    weights: Square
    draws: Draws
    status: Int[Array, ""]
    shares: Int[Array, ""]
    used: Bool[Array, " row"]
    gain: Float[Array, " variable"]
    findings: Findings | None
    trace: Trace | None


class State(NamedTuple):
    """One table on its way through the stages. Each part below `rank` is made by one stage.

    Attributes
    ----------
    attempt
        Counts the times that it went back, so that each pass has its own random numbers.
    used, suspects
        The rows that are not outliers, and those that were dropped on suspicion.
    temper
        How many times less the data count.
    slots
        The most sources that any target needs in the next stage.
    rank
        Where the search of an augmentation's next pass starts.
    """

    stage: Int[Array, ""]
    status: Int[Array, ""]
    attempt: Int[Array, ""]
    checks: Int[Array, ""]
    used: Bool[Array, " row"]
    suspects: Bool[Array, " row"]
    temper: Float[Array, ""]
    slots: Int[Array, ""]
    completion: "Completion | None"
    rank: Int[Array, " variable"]
    units: Units = None  # type: ignore[assignment]
    moments: Moments = None  # type: ignore[assignment]
    sampler: Any = None
    orderings: Orderings = None  # type: ignore[assignment]
    tally: Tally = None  # type: ignore[assignment]
    trace: Trace | None = None
    fit: "Fit" = None  # type: ignore[assignment]
    findings: Findings | None = None
    draws: Draws = None  # type: ignore[assignment]
    kept: tuple[Draws, Trace | None] | None = None

    def seen_by(self, stage: Stage) -> "State":
        """Hide what this stage and later ones make, so that its input is alike in every pass."""
        hidden = (name for maker, names in MADE_BY.items() if maker >= stage for name in names)
        unread = {} if stage in (Stage.KEEP, Stage.DONE) else {"kept": None}
        return self._replace(**dict.fromkeys(hidden), **unread)  # type: ignore[arg-type]


MADE_BY = {
    Stage.START: ("units", "moments", "sampler"),
    Stage.TALLY: ("orderings", "tally", "trace"),
    Stage.FIT: ("fit",),
    Stage.CHECK: ("findings",),
    Stage.DRAW: ("draws",),
}

# The fields of a `State` that a stage changes, with their new values.
Updates = dict[str, Any]
