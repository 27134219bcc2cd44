"""How far a fit's chains can be trusted."""

import dataclasses
import functools

import numpy as np
import pandas as pd
from jaxtyping import Float

from causax.tables.messages import count

R_HAT_LIMIT = 1.1
# With fewer effective draws than this, R-hat itself cannot be trusted.
_LEAST_ESS = 20


class ConvergenceWarning(UserWarning):
    """A fit's chains disagree, or one of them failed."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Diagnostics:
    """Convergence of the chains behind a result.

    Attributes
    ----------
    quantities, r_hat, ess
        The rank-normalised R-hat and bulk ESS of each identified quantity. Both are NaN for
        a quantity that is the same in every draw.
    acceptance
        The acceptance rate of each Metropolis-Hastings move. Gibbs steps always accept.
    disagreement
        The largest difference between two chains in the probability of any edge or loading.
    chains
        The number of chains that were pooled.
    sweeps
        The sweeps that each ran after its warm-up.
    restarts
        The number of chains that were moved from a far worse mode to a better one, in warm-up.
    excluded
        The chains that were left out, each with the reason.
    stray_chain
        A chain that was pooled, although the others agree with each other and not with it.
    faults
        What went wrong before the chains ran.
    independent
        Whether the draws are independent. Then there are no chains to judge, and no `table` rows.
    """

    quantities: tuple[str, ...]
    r_hat: Float[np.ndarray, " quantity"]
    ess: Float[np.ndarray, " quantity"]
    acceptance: dict[str, float]
    disagreement: float
    chains: int
    sweeps: int
    restarts: int
    excluded: dict[int, str]
    stray_chain: int | None
    faults: tuple[str, ...] = ()
    independent: bool = False

    @classmethod
    def of_independent_draws(cls, chains: int, sweeps: int) -> "Diagnostics":
        """Describe exact draws that are laid out like chains."""
        none = np.empty(0)
        return cls((), none, none, {}, 0.0, chains, sweeps, 0, {}, None, independent=True)

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        """Each `quantity`, with its `r_hat` and `ess`."""
        names = np.array(self.quantities, object)
        return pd.DataFrame({"quantity": names, "r_hat": self.r_hat, "ess": self.ess})

    @property
    def max_r_hat(self) -> float:
        """The worst R-hat; 1 if nothing varies from chain to chain."""
        return float(np.fmax.reduce(self.r_hat, initial=1))

    @property
    def min_ess(self) -> float:
        """The smallest effective sample size, and at most the number of sweeps in all."""
        return float(np.fmin.reduce(self.ess, initial=self.chains * self.sweeps))

    @property
    def unsettled(self) -> list[str]:
        """The quantities on which the chains disagree."""
        return [self.quantities[at] for at in np.flatnonzero(self.r_hat >= R_HAT_LIMIT)]

    @property
    def converged(self) -> bool:
        """Whether no chain failed, every R-hat is under 1.1, and every ESS is 20 or more."""
        return not self.problems

    @property
    def problems(self) -> list[str]:
        """One sentence for each thing that went wrong."""
        found = [f"Chain {chain} was left out: {why}." for chain, why in self.excluded.items()]
        found += self.faults
        if self.independent:
            return found
        if self.max_r_hat >= R_HAT_LIMIT:
            worst = self.quantities[np.nanargmax(self.r_hat)]
            who = "The chains disagree"
            if self.stray_chain is not None:
                who = f"Chain {self.stray_chain} is stuck apart from the others"
            found.append(
                f"{who} (R-hat {self.max_r_hat:.2f} for {worst}), so the probabilities are rough."
                " More sweeps may help."
            )
        elif self.min_ess < _LEAST_ESS:
            found.append(f"There are only {self.min_ess:.0f} effective draws. Use more sweeps.")
        return found

    def __repr__(self) -> str:
        chains = f"{count(self.chains, 'chain')} of {self.sweeps} sweeps"
        line = f"{chains}; largest R-hat {self.max_r_hat:.2f}, smallest ESS {self.min_ess:.0f}."
        if self.independent:
            line = f"{self.min_ess:.0f} independent draws, from a sum over every ordering."
        return "\n".join([line, *self.problems])
