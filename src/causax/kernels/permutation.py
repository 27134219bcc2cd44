"""The search for the row and column permutations that make a loading matrix triangular.

A loading is kept if its factor's rank is at most its variable's. The target is the likelihood of
the factor model with every other loading set to zero. The ranks of the variables are then a
causal ordering. The search reads a factor chain and never feeds back into it.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from causax.kernels import draws
from causax.kernels.base import Data, Kernel, metropolis
from causax.kernels.factor import FactorState, residuals
from causax.kernels.linalg import matmul, weighted_grams


class Ranks(NamedTuple):
    """The place of each variable and of each factor."""

    variables: Int[Array, " variable"]
    factors: Int[Array, " factor"]


class PermutationInfo(NamedTuple):
    """The share of the step's proposals that were accepted."""

    acceptance: Float[Array, ""]


class MaskedLikelihood(NamedTuple):
    """What the search needs of one factor state. `gram` and `overlap` are divided by psi."""

    loadings: Float[Array, "factor variable"]
    gram: Float[Array, "factor factor variable"]
    overlap: Float[Array, "factor variable"]

    @classmethod
    def of(cls, state: FactorState, data: Data) -> "MaskedLikelihood":
        """Summarise a factor state and its data."""
        precision = 1 / state.noise_variance[None]
        gram = weighted_grams(state.factors, data.mask.astype(float)) * precision[None]
        overlap = matmul(state.factors, residuals(state, data).T) * precision
        return cls(state.loadings.weights, gram, overlap)

    def __call__(self, ranks: Ranks) -> Float[Array, ""]:
        """Return the log likelihood of the kept loadings, less that of all loadings."""
        dropped = jnp.where(ranks.factors[:, None] > ranks.variables[None], self.loadings, 0)
        return -(dropped * (self.overlap + (self.gram * dropped[None]).sum(axis=1) / 2)).sum()


class PermutationMH(eqx.Module):
    """Metropolis-Hastings on the ranks, by swaps. Its data is a `MaskedLikelihood`.

    Parameters
    ----------
    proposals
        The number of proposals in a step.
    always_both
        Swap two variables and two factors in every proposal, as published. That keeps the product
        of the two permutations' signs, so half of all states are out of reach. Otherwise a
        proposal swaps variables, factors or both.
    """

    proposals: int = eqx.field(default=20, static=True)
    always_both: bool = eqx.field(default=False, static=True)

    def init(self, key: PRNGKeyArray, data: MaskedLikelihood) -> Ranks:
        """Start from random ranks."""
        factors, variables = data.loadings.shape
        coins = draws.uniform(key, (variables + factors,))
        parts = coins[:variables], coins[variables:]
        return Ranks(*((part[:, None] > part[None]).sum(axis=1) for part in parts))

    def step(
        self, key: PRNGKeyArray, state: Ranks, data: MaskedLikelihood
    ) -> tuple[Ranks, PermutationInfo]:
        def propose(carry: tuple[Ranks, Array], coins: Array) -> tuple[tuple[Ranks, Array], Array]:
            ranks, kind = carry[0], 0.5 if self.always_both else coins[4]
            swapped = Ranks(
                jnp.where(kind < 2 / 3, swap(ranks.variables, coins[:2]), ranks.variables),
                jnp.where(kind > 1 / 3, swap(ranks.factors, coins[2:4]), ranks.factors),
            )
            value = data(swapped)
            return metropolis(coins[5], value - carry[1], (swapped, value), carry)

        coins = draws.uniform(key, (self.proposals, 6))
        (state, _), accepted = jax.lax.scan(propose, (state, data(state)), coins)
        return state, PermutationInfo(accepted.astype(float).mean())


def swap(ranks: Int[Array, " size"], coins: Float[Array, " 2"]) -> Int[Array, " size"]:
    """Exchange two different places, chosen by two uniform draws."""
    size = len(ranks)
    first = (coins[0] * size).astype(ranks.dtype)
    second = (first + 1 + (coins[1] * (size - 1)).astype(ranks.dtype)) % size
    return jnp.where(ranks == first, second, jnp.where(ranks == second, first, ranks))


class SearchState(NamedTuple):
    """A factor chain's state, and the ranks that follow it."""

    model: FactorState
    ranks: Ranks


class OrderingSearch(eqx.Module):
    """A factor sweep, then a step of the permutation search on what it drew."""

    sweep: Kernel
    search: PermutationMH = eqx.field(default_factory=PermutationMH)

    def init(self, key: PRNGKeyArray, data: Data, *start: Any) -> SearchState:
        """Start both; `start` goes to the sweep's `init`."""
        sweep_key, search_key = jax.random.split(key)
        model = self.sweep.init(sweep_key, data, *start)
        return SearchState(model, self.search.init(search_key, MaskedLikelihood.of(model, data)))

    def step(
        self, key: PRNGKeyArray, state: SearchState, data: Data
    ) -> tuple[SearchState, dict[str, object]]:
        sweep_key, search_key = jax.random.split(key)
        model, sweep_info = self.sweep.step(sweep_key, state.model, data)
        ranks, info = self.search.step(search_key, state.ranks, MaskedLikelihood.of(model, data))
        return SearchState(model, ranks), {"sweep": sweep_info, "search": info}
