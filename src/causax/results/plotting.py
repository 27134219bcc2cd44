"""Which figures each kind of result has. Matplotlib is imported only to draw one."""

from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from causax.results import status
from causax.results.base import Result
from causax.results.comparison import Comparison
from causax.results.dag import DagResult
from causax.results.factors import FactorResult
from causax.results.skeleton import SkeletonResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot(result: Result, kind: str | None = None, ax: "Axes | None" = None) -> "Figure":
    """Draw one of a result's figures, on `ax` or else on a new pyplot figure, and return it.

    The first kind of each is its default:

    - a DAG: "graph", "matrix", "traces", "residuals"
    - a factor model: "loadings", "traces"
    - a comparison: "comparison"
    - a skeleton: "graph", "discoveries"
    """
    _painter(result, kind)  # A wrong kind must not leave an empty figure open.
    if ax is not None:
        draw(result, kind, ax)
        return ax.get_figure(root=True)  # type: ignore[return-value]
    from causax.plots.figure import open_figure

    draw(result, kind, figure := open_figure())
    return figure


def draw(result: Result, kind: str | None, on: "Figure | Axes") -> None:
    """Draw on an empty Figure or an Axes, without pyplot."""
    from causax import plots

    _painter(result, kind)(plots, on, result)


def _painter(result: Result, kind: str | None) -> Callable[..., None]:
    kinds = next((own for of, own in _KINDS.items() if isinstance(result, of)), None)
    if kinds is None:
        raise TypeError(f"Only the result of a fit can be plotted, not a {type(result).__name__}")
    if kind is None:
        return next(iter(kinds.values()))
    if kind not in list(kinds):
        hint = " Its dag and factors have plots of their own." * isinstance(result, Comparison)
        raise ValueError(
            f"kind must be {' or '.join(map(repr, kinds))} for a {type(result).__name__},"
            f" not {kind!r}.{hint}"
        )
    return kinds[kind]


def _positions(result: Result, pairs: Any) -> list[tuple[int, int]]:
    place = {name: at for at, name in enumerate(result.names)}
    return [(place[one], place[other]) for one, other in pairs]


def _graph(plots: ModuleType, on: Any, dag: DagResult) -> None:
    edges = dag.summary()

    def having(kind: str) -> set[tuple[int, int]]:
        return set(_positions(dag, edges[edges["status"] == kind].to_numpy()[:, :2]))

    plots.graph(
        on,
        dag.names,
        dag.adjacency,
        dag.edge_probability,
        dag.weights,
        undecided=having(status.UNDECIDED),
        assumed=having(status.ASSUMED),
        set_aside=dag.set_aside,
    )


def _matrix(plots: ModuleType, on: Any, dag: DagResult) -> None:
    plots.matrix(on, dag.names, dag.edge_probability)


def _edge_traces(plots: ModuleType, on: Any, dag: DagResult) -> None:
    source, target, weights = dag.edge_draws.drawn()
    chance = dag.edge_probability[source, target]
    kept = np.flatnonzero(chance >= min(0.25, chance.max(initial=0)))
    names = [f"{dag.names[source[at]]} → {dag.names[target[at]]}" for at in kept]
    plots.traces(on, names, weights[..., kept])


def _residuals(plots: ModuleType, on: Any, dag: DagResult) -> None:
    plots.residuals(on, dag.names, dag.residuals, _positions(dag, dag.dependent_pairs))


def _loadings(plots: ModuleType, on: Any, fit: FactorResult) -> None:
    scale = np.sqrt(np.diag(fit.covariance))
    rows = np.flatnonzero([name not in fit.set_aside for name in fit.names])
    kept = np.ix_(np.flatnonzero(fit.active), rows)
    names, factors = np.array(fit.names, object)[rows], np.array(fit.factor_names)[fit.active]
    plots.loadings(
        on, names, factors, fit.loadings[kept] / scale[rows], fit.inclusion_probability[kept]
    )


def _factor_traces(plots: ModuleType, on: Any, fit: FactorResult) -> None:
    factor, variable = np.nonzero(fit.inclusion_probability > 0.5)
    modelled = [at for at, name in enumerate(fit.names) if name not in fit.set_aside]
    factors = fit.factor_names
    names = [f"{factors[one]} → {fit.names[at]}" for one, at in zip(factor, variable, strict=True)]
    names += [f"noise variance of {fit.names[at]}" for at in modelled]
    draws = fit.loading_draws[..., factor, variable], fit.noise_variance_draws[..., modelled]
    plots.traces(on, names, np.concatenate(draws, axis=2))


def _comparison(plots: ModuleType, on: Any, both: Comparison) -> None:
    differences = both.dag_log_density - both.factor_log_density
    plots.comparison(on, differences, both.log_ratio, both.standard_error)


def _skeleton(plots: ModuleType, on: Any, fit: SkeletonResult) -> None:
    plots.skeleton(on, fit.names, fit.adjacency, fit.q_values, set_aside=fit.set_aside)


def _discoveries(plots: ModuleType, on: Any, fit: SkeletonResult) -> None:
    level = fit.settings.get("fdr")
    plots.discoveries(on, fit.links.q_value, fit.fdr_bound if level is None else level)


_KINDS: dict[type, dict[str, Callable[..., None]]] = {
    DagResult: {
        "graph": _graph,
        "matrix": _matrix,
        "traces": _edge_traces,
        "residuals": _residuals,
    },
    FactorResult: {"loadings": _loadings, "traces": _factor_traces},
    Comparison: {"comparison": _comparison},
    SkeletonResult: {"graph": _skeleton, "discoveries": _discoveries},
}
