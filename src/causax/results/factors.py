"""The posterior of a sparse factor model."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from causax.optional import optional
from causax.results.base import Result
from causax.results.checks import Check, chain_check, failures
from causax.results.diagnostics import Diagnostics
from causax.results.draws import EdgeDraws
from causax.tables.messages import listing


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FactorResult(Result):
    """What `fit_factors` returns, in the data's units, for factors of unit variance.

    Factors are aligned across draws and chains, sorted by the variance that they explain, and
    signed so that each one's strongest loading is positive. The columns in `settings["latent"]`
    have levels, and their units are those of a latent scale with variance 1.

    Attributes
    ----------
    loadings
        The posterior mean of each loading, zeros included.
    inclusion_probability
        The posterior probability that each loading is not zero.
    noise_variance
        The posterior mean of each variable's Gaussian noise variance.
    covariance
        The posterior mean of the covariance that the model implies.
    scores
        Each input row's factors, by regression; NaN for a row that was left out.
    loading_draws, noise_variance_draws
        Thinned draws.
    """

    loadings: Float[np.ndarray, "factor variable"]
    inclusion_probability: Float[np.ndarray, "factor variable"]
    noise_variance: Float[np.ndarray, " variable"]
    covariance: Float[np.ndarray, "variable variable"]
    scores: Float[np.ndarray, "row factor"]
    loading_draws: Float[np.ndarray, "chain draw factor variable"]
    noise_variance_draws: Float[np.ndarray, "chain draw variable"]
    diagnostics: Diagnostics

    _RECORD = "factors"
    _FIGURES = "loadings", "traces"

    @property
    def checks(self) -> list[Check]:
        """Whether the chains agree."""
        return [chain_check(self.diagnostics, self.names)]

    @property
    def factor_names(self) -> tuple[str, ...]:
        """The names that the tables give the factors."""
        return tuple(f"f{index}" for index in range(len(self.loadings)))

    @property
    def active(self) -> Bool[np.ndarray, " factor"]:
        """The factors that have a loading which is more likely than not."""
        return self.inclusion_probability.max(axis=1) > 0.5

    def table(self, min_probability: float = 0.05, level: float = 0.9) -> pd.DataFrame:
        """List the loadings by factor, each with its size and interval given that it is there."""
        given = self.loadings / np.maximum(self.inclusion_probability, np.finfo(float).tiny)
        parts = self.inclusion_probability, given, (self.factor_names, self.names)
        table = EdgeDraws.from_dense(self.loading_draws).table(*parts, min_probability, level)
        table = table.rename(
            columns={"source": "factor", "target": "variable", "weight": "loading"}
        )
        order = np.argsort(
            [self.factor_names.index(name) for name in table["factor"]], kind="stable"
        )
        return table.iloc[order].reset_index(drop=True)

    def to_xarray(self) -> Any:
        """Return the draws for ArviZ, which keeps the name "variable" for itself."""
        xarray = optional("xarray", "to_xarray")
        chains, draws = self.loading_draws.shape[:2]
        axes = {"chain": range(chains), "draw": range(draws), "column": list(self.names)}
        loadings = ("chain", "draw", "factor", "column"), self.loading_draws
        arrays = {"loadings": loadings, "noise_variance": (tuple(axes), self.noise_variance_draws)}
        return xarray.Dataset(arrays, axes | {"factor": list(self.factor_names)})

    def _draw(self, kind: str, on: Any) -> None:
        from causax import plots  # Matplotlib is slow to import.

        names, factors = np.array(self.names, object), np.array(self.factor_names, object)
        modelled = np.flatnonzero([name not in self.set_aside for name in names])
        if kind == "loadings":
            kept = np.ix_(np.flatnonzero(self.active), modelled)
            scaled = self.loadings[kept] / np.sqrt(np.diag(self.covariance))[modelled]
            labels = list(names[modelled]), list(factors[self.active])
            plots.loadings(on, *labels, scaled, self.inclusion_probability[kept])
        else:
            factor, variable = np.nonzero(self.inclusion_probability > 0.5)
            loadings = self.loading_draws[..., factor, variable]
            draws = np.concatenate([loadings, self.noise_variance_draws[..., modelled]], axis=2)
            arrows = factors[factor] + " → " + names[variable]
            plots.traces(on, [*arrows, *"noise variance of " + names[modelled]], draws)

    def _html(self) -> str:
        return self._block(self.table(0.5), [*self.decisions, *failures(self.checks)])

    def __repr__(self) -> str:
        title = f"Factor model on {len(self.names) - len(self.set_aside)} variables:"
        title += f" {self.active.sum()} of {len(self.loadings)} factors in use"
        likely = self.table(0.5)
        names = likely["variable"].map(lambda name: " ".join(str(name).split())).astype(object)
        terms = names + likely["loading"].map(" {:+.3g}".format).astype(object)
        rows = terms.groupby(likely["factor"], sort=False).agg(listing, limit=8)
        lines = [f"{factor:>4}  {text}" for factor, text in rows.items()]
        return "\n".join([title, *lines, *self.decisions, repr(self.diagnostics)])
