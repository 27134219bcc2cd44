"""The search for the row and column permutations that make a loading matrix triangular.

A loading is kept if its factor's rank is at most its variable's. The target is the likelihood of
the factor model with every other loading set to zero. The ranks of the variables are then a
causal ordering. The search reads a factor chain and never feeds back into it.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from causax.kernels import draws
from causax.kernels.base import Data, Kernel, metropolis
from causax.kernels.factor import FactorState, residuals
from causax.kernels.linalg import matmul, weighted_grams
from causax.kernels.xla import barrier


class Ranks(NamedTuple):
    """The place of each variable and of each factor."""

    variables: Int[Array, " variable"]
    factors: Int[Array, " factor"]


class PermutationInfo(NamedTuple):
    """The share of the step's proposals that were accepted."""

    acceptance: Float[Array, ""]


class _Progress(NamedTuple):
    """The ranks so far, the number of the last proposal that was settled, and those accepted."""

    ranks: Ranks
    settled: Int[Array, ""]
    accepted: Int[Array, ""]


class MaskedLikelihood(NamedTuple):
    """What the search needs of one factor state; `overlap` is of its factors and residuals."""

    loadings: Float[Array, "factor variable"]
    gram: Float[Array, "factor factor #variable"]
    overlap: Float[Array, "factor variable"]
    noise_variance: Float[Array, " variable"]

    @classmethod
    def of(cls, state: FactorState, data: Data) -> "MaskedLikelihood":
        """Summarise a factor state and its data."""
        gram = weighted_grams(state.factors, data.mask.astype(float))
        overlap = matmul(state.factors, residuals(state, data).T)
        return cls(state.loadings.weights, gram, overlap, state.noise_variance)

    def __call__(self, ranks: Ranks) -> Float[Array, " option"]:
        """Return the log likelihood of the kept loadings, less that of all loadings.

        The ranks have a leading axis of options.
        """
        above = ranks.factors.T[:, None] > ranks.variables.T[None]
        dropped = barrier(jnp.where(above, self.loadings[..., None], 0))
        if self.gram.shape[-1] == 1:
            lost = matmul(self.gram[..., 0], dropped.reshape(len(above), -1)).reshape(above.shape)
        else:
            lost = jnp.einsum("fgv,gvo->fvo", self.gram, dropped, precision="highest")
        terms = dropped * (self.overlap[..., None] + lost / 2) / self.noise_variance[None, :, None]
        return -terms.sum(axis=(0, 1))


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
        count, coins = self.proposals, draws.uniform(key, (self.proposals + 1, 6))
        number, kind = jnp.arange(count + 1), 0.5 if self.always_both else coins[:, 4]
        # Number 0 is the current state.
        moves = Ranks((number > 0) & (kind < 2 / 3), (number > 0) & (kind > 1 / 3))

        def to_next_acceptance(at: _Progress) -> _Progress:
            # Nearly every proposal is rejected, so all that are left are tried at once.
            swaps = jax.vmap(swap, (None, 0, 0))
            options = Ranks(
                swaps(at.ranks.variables, moves.variables, coins[:, :2]),
                swaps(at.ranks.factors, moves.factors, coins[:, 2:4]),
            )
            values = data(options)
            _, passes = metropolis(coins[:, 5], values - values[0], None, None)
            first = jnp.where(passes & (number > at.settled), number, count + 1).min()
            ranks = Ranks(*(part[first % (count + 1)] for part in options))
            return _Progress(ranks, first, at.accepted + (first <= count))

        zero = jnp.zeros((), number.dtype)
        start = _Progress(Ranks(*map(jnp.asarray, state)), settled=zero, accepted=zero)
        end = jax.lax.while_loop(lambda at: at.settled < count, to_next_acceptance, start)
        return end.ranks, PermutationInfo(end.accepted.astype(float) / count)


def swap(
    ranks: Int[Array, " size"], wanted: Bool[Array, ""], coins: Float[Array, " 2"]
) -> Int[Array, " size"]:
    """Exchange two different places, chosen by two uniform draws, if that is `wanted`."""
    size = len(ranks)
    first = (coins[0] * size).astype(ranks.dtype)
    second = first + jnp.where(wanted, 1 + (coins[1] * (size - 1)).astype(ranks.dtype), 0)
    second = jnp.where(second < size, second, second - size)
    return jnp.where(ranks == first, second, jnp.where(ranks == second, first, ranks))


class SearchState(NamedTuple):
    """A factor chain's state, and the ranks that follow it."""

    model: FactorState
    ranks: Ranks


class OrderingSearch(eqx.Module):
    """A factor sweep, then a step of the permutation search on what it drew."""

    sweep: Kernel
    search: PermutationMH = eqx.field(default_factory=PermutationMH)

    def init(self, key: PRNGKeyArray, data: Data, *start: Any, **named: Any) -> SearchState:
        """Start both; further arguments go to the sweep's `init`."""
        sweep_key, search_key = jax.random.split(key)
        model = self.sweep.init(sweep_key, data, *start, **named)
        return SearchState(model, self.search.init(search_key, MaskedLikelihood.of(model, data)))

    def step(
        self, key: PRNGKeyArray, state: SearchState, data: Data
    ) -> tuple[SearchState, dict[str, object]]:
        sweep_key, search_key = jax.random.split(key)
        model, sweep_info = self.sweep.step(sweep_key, state.model, data)
        ranks, info = self.search.step(search_key, state.ranks, MaskedLikelihood.of(model, data))
        return SearchState(model, ranks), {"sweep": sweep_info, "search": info}
