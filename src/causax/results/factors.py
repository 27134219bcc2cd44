"""The posterior of a sparse factor model."""

import dataclasses
import functools
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from causax.optional import optional
from causax.results.base import Result
from causax.results.checks import Check, chain_check, failures
from causax.results.diagnostics import Diagnostics
from causax.results.draws import EdgeDraws
from causax.results.scoring import cells_of, regression_scores
from causax.tables.messages import count, listing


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
    scores
        Each input row's factors, by regression; NaN for a row that was left out.
    loading_draws, noise_variance_draws
        Thinned draws.
    center, level_scores
        What `score` needs: each column's mean, and the latent mean of each recorded level.
    """

    loadings: Float[np.ndarray, "factor variable"]
    inclusion_probability: Float[np.ndarray, "factor variable"]
    noise_variance: Float[np.ndarray, " variable"]
    saved_covariance: Float[np.ndarray, "variable variable"] | None
    scores: Float[np.ndarray, "row factor"]
    loading_draws: Float[np.ndarray, "chain draw factor variable"]
    noise_variance_draws: Float[np.ndarray, "chain draw variable"]
    diagnostics: Diagnostics
    center: Float[np.ndarray, " variable"] | None = None
    level_scores: dict[str, list[list[float]]] = dataclasses.field(default_factory=dict)
    saved_correlation: Float[np.ndarray, "factor factor"] | None = None

    _RECORD = "factors"
    _FIGURES = "loadings", "traces"

    @property
    def checks(self) -> list[Check]:
        """Whether the chains agree."""
        return [chain_check(self.diagnostics, self.names)]

    @property
    def decisions(self) -> list[str]:
        """A sentence for each thing decided from the data, with the option to overrule it."""
        room = count(len(self.loadings), "factor")
        why = {
            "eigenvalues": "since no more stand out from the noise",
            "limit": "the most that this table allows by default, and more may stand out",
        }.get(self.settings.get("counted") or "")
        text = f"The model has room for {room}, {why}. factors (--factors) overrules that."
        oblique = (
            "Most columns have only levels, so the factors are Gaussian and may be correlated"
            " (factor_correlation). noise (--noise) overrules that."
        )
        correlated = self.saved_correlation is not None and len(self.loadings) > 1
        return super().decisions + [text] * bool(why) + [oblique] * correlated

    @property
    def factor_correlation(self) -> Float[np.ndarray, "factor factor"]:
        """The factors' correlations. They are independent unless most columns have only levels."""
        saved = self.saved_correlation
        return np.eye(len(self.loadings)) if saved is None else saved

    @functools.cached_property
    def variance(self) -> Float[np.ndarray, " variable"]:
        """The diagonal of `covariance`."""
        if self.saved_covariance is not None:
            return np.diag(self.saved_covariance)
        draws = self.loading_draws.reshape(-1, *self.loadings.shape)
        shared = sum((draw * (self.factor_correlation @ draw)).sum(axis=0) for draw in draws)
        return shared / len(draws) + self.noise_variance

    @functools.cached_property
    def covariance(self) -> Float[np.ndarray, "variable variable"]:
        """The posterior mean of the covariance that the model implies.

        Past 2,000 columns it is built when asked for, from the mean loadings.
        """
        if self.saved_covariance is not None:
            return self.saved_covariance
        covariance = self.loadings.T @ self.factor_correlation @ self.loadings
        np.fill_diagonal(covariance, self.variance)
        return covariance

    def score(self, data: Any) -> Float[np.ndarray, "row factor"]:
        """Return the factors of new rows, as `scores` has them for the rows that were fitted.

        The table needs the modelled columns, under the same names. Cells may be missing.
        """
        if self.center is None:
            raise ValueError(
                "This fit cannot score new rows: it took groups, levels, trends or the past out of"
                " its own, or an earlier version saved it. Fit the new rows along with the old."
            )
        used = [at for at, name in enumerate(self.names) if name not in self.set_aside]
        names = [self.names[at] for at in used]
        cells = cells_of(data, names, self.settings["levels"])
        for column, name in zip(cells.T, names, strict=True):
            if name in self.level_scores:
                recorded, latent = self.level_scores[name]
                column[:] = np.interp(column, recorded, latent)
        model = self.loadings[:, used], self.noise_variance[used], self.saved_correlation
        return regression_scores(cells - self.center[used], *model)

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
            scaled = self.loadings[kept] / np.sqrt(self.variance)[modelled]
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
        spread = likely["variable"].map(dict(zip(self.names, self.variance**0.5, strict=True)))
        weakness = -(likely["loading"].abs() / spread.astype(float))
        likely = likely.iloc[np.lexsort((weakness, pd.factorize(likely["factor"])[0]))]
        names = likely["variable"].map(lambda name: " ".join(str(name).split())).astype(object)
        terms = names + likely["loading"].map(" {:+.3g}".format).astype(object)
        rows = terms.groupby(likely["factor"], sort=False).agg(listing, limit=8)
        lines = [f"{factor:>4}  {text}" for factor, text in rows.items()]
        return "\n".join([title, *lines, *self.decisions, repr(self.diagnostics)])
