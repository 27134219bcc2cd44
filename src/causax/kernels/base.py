"""What every kernel shares: its data, its protocol, and the Metropolis rule."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

Scalar = float | Float[Array, ""]


class Data(NamedTuple):
    """One standardised table, with variables on the first axis so that rows vectorise.

    A cell whose `mask` is False is left out of the likelihood, and must hold a finite value.
    A mask with a single first index applies to whole rows, which is quicker.
    """

    values: Float[Array, "variable row"]
    mask: Bool[Array, "#variable row"]

    @classmethod
    def from_rows(cls, table: Float[ArrayLike, "row variable"]) -> "Data":
        """Wrap a complete, standardised table whose rows are observations."""
        values = jnp.asarray(table, float).T
        return cls(values, jnp.ones((1, values.shape[1]), bool))

    @property
    def rows(self) -> Bool[Array, "1 row"]:
        """The rows that have any cell, which are those that are not padding."""
        return self.mask.any(axis=0, keepdims=True)


class Rules(NamedTuple):
    """The edges that every graph must have, and those that none may.

    `precedes` marks the pairs whose order is fixed, so that no path leads from the later to the
    earlier. Together with the required edges, they must form no cycle.
    """

    required: Bool[Array, "source target"]
    forbidden: Bool[Array, "source target"]
    precedes: Bool[Array, "source target"] | None = None

    @property
    def ordered(self) -> Bool[Array, "source target"]:
        """The pairs that every ordering must have in this order."""
        return self.required if self.precedes is None else self.required | self.precedes

    @property
    def open(self) -> Bool[Array, "source target"]:
        """The edges that are left to the data."""
        return ~(self.required | self.forbidden)

    def log_odds(self, odds: Float[Array, "source target"]) -> Float[Array, "source target"]:
        """Make the prior log odds of the other edges infinite."""
        return jnp.where(self.open, odds, jnp.where(self.required, jnp.inf, -jnp.inf))


class Kernel(Protocol):
    """A Markov kernel for one chain on one data set."""

    def init(self, key: PRNGKeyArray, data: Any) -> Any:
        """Return a starting state."""

    def step(self, key: PRNGKeyArray, state: Any, data: Any) -> tuple[Any, Any]:
        """Return the next state, and information that only an observer needs."""


def metropolis(
    coin: Float[Array, "*move"], log_ratio: Float[Array, "*move"], proposal: Any, current: Any
) -> tuple[Any, Bool[Array, "*move"]]:
    """Accept `proposal` with probability min(1, exp(log_ratio)); a NaN ratio rejects it."""
    accepted = jnp.log(coin) < log_ratio
    return jax.tree.map(lambda new, old: jnp.where(accepted, new, old), proposal, current), accepted
