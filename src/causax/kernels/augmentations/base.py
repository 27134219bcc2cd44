"""What `DagPosterior` asks of anything that fills in unobserved values."""

import abc
from typing import Any, NamedTuple

import equinox as eqx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from causax.kernels.design import Design
from causax.kernels.order.shapes import Shapes


class Completion(NamedTuple):
    """A table for the next pass of the posterior, and that pass's place in the chain.

    Attributes
    ----------
    values
        In the units of `design.values`. Its columns need not be exactly centred.
    used
        The rows that the pass may use.
    share, shares
        Which share of the draws the pass gives, and how many there are. The share is negative in
        any warm-up, and the chain ends once it reaches `shares`.
    afresh
        Whether the search should forget the last ordering.
    state
        Whatever else the augmentation needs for its next step.
    """

    values: Float[Array, "row variable"]
    used: Bool[Array, " row"]
    share: Int[Array, ""]
    shares: Int[Array, ""]
    afresh: Bool[Array, ""]
    state: Any


class Augmentation(eqx.Module):
    """Data augmentation (Tanner and Wong 1987): values given a DAG, then a DAG given the values."""

    @abc.abstractmethod
    def init(self, key: PRNGKeyArray, design: Design, most_shares: int) -> Completion:
        """Return the table for the first pass, and plan from 1 to `most_shares` kept passes.

        It is called again when outlying rows are dropped or restored. The cells are then the last
        completion's, and are no longer standard among the rows that are used.
        """

    @abc.abstractmethod
    def step(
        self,
        key: PRNGKeyArray,
        completion: Completion,
        design: Design,
        weights: Float[Array, "source target"],
        shapes: Shapes,
    ) -> Completion:
        """Redraw the unobserved values under one DAG from the pass over `completion`.

        The `weights` are in the units of `design.values`. `shapes` is the pass's prior over noise
        shapes, such as `Shapes.named()`; the step fits each noise to its own residuals. Recorded
        cells are read from `completion.values`, and rows outside `design.used` inform nothing.
        """
