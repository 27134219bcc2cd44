"""The posterior over a DAG whose rows are ordered in time, or come from repeated units."""

import dataclasses
import functools
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from causax.checks import check_whole
from causax.results import dag_exports, totals
from causax.results.checks import Check
from causax.results.contrasts import read_contrast
from causax.results.curves import Curves
from causax.results.dag import NO_LAGS, BestOrderings, DagResult
from causax.results.draws import EdgeDraws, check_levels
from causax.results.effects import AdjustedEffect, Effect
from causax.results.groups import GroupWeights
from causax.results.responses import Past, places, response_table, with_lags
from causax.tables.messages import DataError

if TYPE_CHECKING:
    import networkx
    import xarray

MOST_STEPS = 200


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LaggedDagResult(DagResult):
    """A `DagResult` whose matrices are of the edges within one step, and whose tables have lags.

    Attributes
    ----------
    within
        The fit of each row beside its past, in which ``x[t-1]`` is a column of its own.
    between
        The fit with one row for each unit, if some columns are constant in each.
    past
        The column and the lag that each of those further names stands for.
    """

    within: DagResult
    between: DagResult | None = None
    past: Past

    _RECORD = "lagged_dag"
    _FIGURES = "graph", "responses", "curves", "matrix", "traces", "residuals"

    @classmethod
    def of(
        cls, within: DagResult, between: DagResult | None, own: int, past: Past
    ) -> "LaggedDagResult":
        """Take the first `own` columns' part of both fits."""
        whole, names = _joined(within, between), within.names[:own]
        draws, (columns, usage, score) = whole.edge_draws, within.best_orderings
        present = columns[columns < own].reshape(len(columns), -1)
        _, first, alike = np.unique(present, True, True, axis=0)
        kept, usage = np.sort(first), np.bincount(alike.ravel(), usage)[np.argsort(first)]
        settings = whole.settings | {
            key: {name: value for name, value in whole.settings[key].items() if name in names}
            for key in ("kinds", "levels")
        }
        fields = {field.name: getattr(whole, field.name) for field in dataclasses.fields(whole)}
        fields |= {
            "names": names,
            "settings": settings,
            "set_aside": {name: why for name, why in whole.set_aside.items() if name in names},
            "edge_probability": whole.edge_probability[:own, :own],
            "weights": whole.weights[:own, :own],
            "edge_draws": draws.select(np.flatnonzero(draws.source < own)),
            "best_orderings": BestOrderings(present[kept], usage, score[kept]),
            "gaussian_variables": tuple(name for name in whole.gaussian_variables if name in names),
            "residuals": whole.residuals[:, :own],
            "splines": whole.splines[:own],
            "edge_curves": Curves.of(),
            "group_weights": GroupWeights.none(),
            "hidden": whole.hidden and whole.hidden.first(own),
            "sample": None,
            "deconfounded": None,
            "refit": None,
        }
        return cls(**fields, within=within, between=between, past=past)

    @functools.cached_property
    def _place(self) -> np.ndarray:
        return places(self.within.names, len(self.names), self.past)

    @property
    def _changing(self) -> set[str]:
        return {name for name, _ in self.past.values()}

    @property
    def unrolled(self) -> DagResult:
        return self._unrolled

    @functools.cached_property
    def _unrolled(self) -> DagResult:
        whole = _joined(self.within, self.between)
        (column, lag), draws = self._place, whole.edge_draws
        shown = np.tile((lag >= 0)[:, None], len(lag))
        if (self.settings["dependence"] or {}).get("reversible"):
            shown &= (lag == 0)[:, None] | (column[:, None] == np.arange(len(lag)))
        draws = draws.select(np.flatnonzero(shown[draws.source, draws.target]))
        probability = whole.edge_probability * shown
        return dataclasses.replace(whole, edge_draws=draws, edge_probability=probability)

    @property
    def lagged_probability(self) -> Float[np.ndarray, "lag source target"]:
        return self._by_lag(self.unrolled.edge_probability)

    @property
    def lagged_weights(self) -> Float[np.ndarray, "lag source target"]:
        return self._by_lag(self.unrolled.weights)

    def _by_lag(self, square: np.ndarray) -> np.ndarray:
        (column, lag), size = self._place, len(self.names)
        found = np.zeros((self.settings["lags"] + 1, size, size))
        found[lag[lag >= 0], column[lag >= 0]] = square[lag >= 0, :size]
        return found

    def with_lags(self, table: pd.DataFrame) -> pd.DataFrame:
        return with_lags(table, self.past) if self.settings["lags"] else table

    @property
    def effect_curves(self) -> Curves:  # type: ignore[override]
        return Curves.of()  # The fits within it have theirs.

    @property
    def checks(self) -> list[Check]:
        return self.unrolled.checks

    @property
    def advice(self) -> list[str]:
        return self.unrolled.advice

    def edges(self, min_probability: float = 0.05, level: float = 0.9) -> pd.DataFrame:
        return self.with_lags(self.unrolled.edges(min_probability, level))

    def summary(self, level: float = 0.9) -> pd.DataFrame:
        return self.with_lags(self.unrolled.summary(level))

    def by_group(self, level: float = 0.9) -> pd.DataFrame:
        return self.with_lags(self.within.by_group(level))

    @property
    def differing_edges(self) -> list[tuple[str, str]]:
        return self.within.differing_edges

    def open_questions(self) -> pd.DataFrame:
        return self.unrolled.open_questions()

    @property
    def _noise_check(self) -> Check:
        return self.unrolled._noise_check

    def stability(self, splits: int = 10) -> pd.DataFrame:
        edges = self.within.stability(splits)
        edges = edges.merge(self.unrolled.summary()[["source", "target"]])
        return self.with_lags(edges)

    def curve(self, source: Any, target: Any, level: float = 0.9, *, lag: int = 0) -> pd.DataFrame:
        fit, source = self._fit_of(source, target), self.names[totals.modelled(self, source)[0]]
        named = {own: name for name, own in self.past.items()} | {(source, 0): source}
        if (source, lag) not in named:
            raise ValueError(f"The fit has no edge from {source!r} at lag {lag}.")
        return fit.curve(named[source, lag], target, level)

    def adjusted_effect(
        self, source: Any, target: Any, level: float = 0.9, **asked: Any
    ) -> AdjustedEffect:
        return self._fit_of(source, target).adjusted_effect(source, target, level, **asked)

    def total_effect(
        self,
        source: Any,
        target: Any,
        level: float = 0.9,
        *,
        contrast: tuple[Any, Any] | None = None,
        outcome: Any = None,
        lag: int = 0,
    ) -> Effect:
        """Do what `DagResult.total_effect` does. With a `lag`, it is the last of `responses`."""
        check_whole("lag", lag, 0)
        if not lag:
            fit = self._fit_of(source, target)
            return fit.total_effect(source, target, level, contrast=contrast, outcome=outcome)
        last = self.responses(source, target, lag, level, contrast=contrast).iloc[-1]
        effect = Effect(*last[list(Effect._fields)].tolist())
        return effect._replace(source=f"{effect.source}[t-{lag}]")

    def responses(
        self,
        source: Any,
        target: Any,
        steps: int = 10,
        level: float = 0.9,
        *,
        contrast: tuple[Any, Any] | None = None,
    ) -> pd.DataFrame:
        """List the `total_effect` at each lag up to `steps`, of raising the source in one step."""
        check_whole("steps", steps, 0)
        if not self.past:
            raise ValueError(NO_LAGS)
        if steps > MOST_STEPS:
            raise ValueError(f"Effects are followed for at most {MOST_STEPS} steps, not {steps}.")
        if source is None or target is None:
            raise ValueError("Name one source and one target; total_effects() lists many.")
        source, target = ends = [
            self.names[totals.modelled(self, end)[0]] for end in (source, target)
        ]
        if self._fit_of(*ends) is self.between or source not in self._changing:
            raise DataError(
                f"{source!r} or {target!r} never changes in a series, so the effect has no lag."
            )
        table = self._followed(source, target, steps, level)
        if "nominal" in map(self.kinds.get, ends) or table["mean"].isna().any():
            raise DataError(
                "A nominal column has no units in which to follow this effect through the lags."
                " edges() has its direct effects."
            )
        values = read_contrast(self.settings, source, target, contrast, None).values
        if values is not None:
            sizes = table[["mean", "lower", "upper"]].to_numpy() * (values[1] - values[0])
            table[["mean", "lower", "upper"]] = np.c_[sizes[:, 0], np.sort(sizes[:, 1:])]
        return table

    def total_effects(
        self,
        source: Any = None,
        target: Any = None,
        min_probability: float = 0.05,
        level: float = 0.9,
    ) -> pd.DataFrame:
        check_levels(min_probability, level)
        wanted = [{self.names[at] for at in totals.modelled(self, end)} for end in (source, target)]
        constants, parts = set(self.within.set_aside), []
        for fit in filter(None, (self.within, self.between)):
            if source is None or not wanted[0] & set(fit.set_aside):
                own = fit.total_effects(source, None, min_probability, level)
                new = own["source"].isin(constants) | own["target"].isin(constants)
                parts.append(own[new | (fit is self.within)])
        if lags := self.settings["lags"]:
            parts = [own.assign(lag=0) for own in parts]
            if wanted[0] & self._changing:
                later = self._followed(source, None, lags, level).dropna()
                later = later[later["source"].isin(self._changing)]
                parts.append(later[(later["lag"] > 0) & (later["probability"] >= min_probability)])
        table = pd.concat(parts, ignore_index=True)
        table = table[table["source"].isin(wanted[0]) & table["target"].isin(wanted[1])]
        first = ["source", "target", *["lag"] * bool(lags)]
        table = table[[*first, *table.columns.drop(first)]].fillna({"contrast": ""})
        return table.sort_values("probability", ascending=False, kind="stable", ignore_index=True)

    def _followed(self, source: Any, target: Any, steps: int, level: float) -> pd.DataFrame:
        sources, targets = (totals.modelled(self, end) for end in (source, target))
        return response_table(self.unrolled, self._place, sources, targets, steps, level)

    def _fit_of(self, *ends: Any) -> DagResult:
        """A column that is constant in each unit has its effects from the fit between them."""
        names = {
            self.names[at] for end in ends if end is not None for at in totals.modelled(self, end)
        }
        return self.between if self.between and names & set(self.within.set_aside) else self.within

    def to_networkx(self) -> "networkx.MultiDiGraph":
        """Return the summary graph, with a node for each column, and lags as the edges' keys."""
        return dag_exports.to_lagged_networkx(self)

    def to_xarray(self) -> "xarray.Dataset":
        return self.unrolled.to_xarray()


def _joined(within: DagResult, between: DagResult | None) -> DagResult:
    """Add the edges of the columns that are constant in each unit."""
    if between is None:
        return within
    constants = [name for name in between.kinds if name in within.set_aside]
    own, other = within.edge_draws, between.edge_draws
    at = [between.names.index(name) for name in constants]
    other = other.select(np.flatnonzero(np.isin(other.source, at) | np.isin(other.target, at)))
    draw = np.arange(own.weights.shape[1]) % other.weights.shape[1]
    draws = EdgeDraws(
        np.r_[own.source, other.source],
        np.r_[own.target, other.target],
        np.dstack([own.weights, other.weights[:, draw]]),
        np.dstack([own.included, other.included[:, draw]]),
    )
    probability, weights = draws.moments(len(within.names))
    labels = {
        key: within.settings[key]
        | {name: value for name, value in between.settings[key].items() if name in constants}
        for key in ("kinds", "levels")
    }
    return dataclasses.replace(
        within,
        settings=within.settings | labels,
        set_aside={name: why for name, why in within.set_aside.items() if name not in constants},
        edge_draws=draws,
        edge_probability=probability,
        weights=weights,
        contrasts=within.contrasts
        + tuple(own for own in between.contrasts if set(own[:2]) & set(constants)),
        splines=(),
        sample=None,
        refit=None,
    )
