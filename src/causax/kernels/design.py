"""A table as the node models see it: standardised cells, and all that is known about them."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from causax.kernels.base import Rules
from causax.kernels.order.moments import Sites, Ties


class Experiment(NamedTuple):
    """The cells that were set from outside, and the rows in which each equation still applies.

    Targets that were set in the same rows share a `regime`. The first regime has every row.
    """

    forced: Bool[Array, "row variable"]
    applies: Bool[Array, "regime row"]
    regime: Int[Array, " target"]


class Design(NamedTuple):
    """One table. A part that is None costs nothing, since the code for it is never compiled.

    Attributes
    ----------
    values, used
        Columns of mean 0 and variance 1 over the rows that are used. The other rows are padding or
        outliers, and are zero.
    scale
        Each column's standard deviation in the data's units.
    missing
        The cells that were not recorded, which are zero until an `Augmentation` fills them in.
    arm
        Each row's experimental condition, as a number below the number of rows.
    sites, ties, rules
        The groups of rows that have their own noise level, the columns that repeat their values,
        and the edges that are required or forbidden.
    """

    values: Float[Array, "row variable"]
    used: Bool[Array, " row"]
    scale: Float[Array, " variable"]
    missing: Bool[Array, "row variable"] | None = None
    experiment: Experiment | None = None
    arm: Int[Array, " row"] | None = None
    sites: Sites | None = None
    ties: Ties | None = None
    rules: Rules | None = None

    def rows_of(self, target: Int[Array, ""]) -> Bool[Array, " row"]:
        """Mark the rows that a target's equation describes."""
        if self.experiment is None:
            return self.used
        _, applies, regime = self.experiment
        return self.used & jnp.asarray(applies)[jnp.asarray(regime)[target]]
