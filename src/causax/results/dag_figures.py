"""What each of a `DagResult`'s figures is given. Importing this loads matplotlib."""

from collections.abc import Callable
from typing import Any

import numpy as np

from causax import plots
from causax.results import status
from causax.results.trends import LOWERS, RAISES, trends, upper_level
from causax.tables.messages import DataError

# Less likely edges have no trace, unless they are the likeliest: theirs would be mostly zeros.
_TRACED = 0.25
# The steps for which a response is drawn.
_FOLLOWED = 10
_MOST_CHILDREN = 8


def _graph(whole: Any, on: Any) -> None:
    dag, own = whole.unrolled, len(whole.names)
    edges = dag.summary()

    def with_status(wanted: str) -> set[tuple[int, int]]:
        return set(_places(dag, edges[edges["status"] == wanted][["source", "target"]].to_numpy()))

    unsigned = [ends for ends, trend in trends(dag).items() if trend not in (RAISES, LOWERS)]
    kinds = {name: kind for name, kind in dag.kinds.items() if kind != "continuous"}
    kinds |= {name: f"binary ({level})" for name in kinds if (level := upper_level(dag, name))}
    causes = dag.causes
    names = [*dag.names, *causes.labels(dag.names)]

    # Lines to most columns would bury the edges.
    wide = causes.children.sum(axis=1) > _MOST_CHILDREN
    notes = [
        f"Not drawn: {names[len(dag.names) + at]}, a cause of {causes.children[at].sum()} columns."
        for at in np.flatnonzero(wide)
    ]

    def with_causes(square: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.pad(np.vstack([square, rows]), [(0, 0), (0, len(rows))])

    plots.graph(
        on,
        names,
        with_causes(dag.adjacency, causes.children & ~wide[:, None]),
        with_causes(dag.edge_probability, causes.inclusion),
        with_causes(dag.weights, causes.loadings),
        undecided=with_status(status.UNDECIDED),
        assumed=with_status(status.ASSUMED),
        unsigned=set(_places(dag, unsigned)),
        set_aside=dag.set_aside,
        kinds=kinds,
        unlisted=range(own, len(names)),
        notes=notes,
        hidden=range(len(dag.names), len(names)),
    )


def _responses(dag: Any, on: Any) -> None:
    edges = dag.summary()
    edges = edges[edges["source"] != edges["target"]].drop_duplicates(["source", "target"])
    plots.responses(on, filter(None, (_response(dag, *ends) for ends in edges.to_numpy()[:, :2])))


def _response(dag: Any, source: str, target: str) -> plots.EdgeCurve | None:
    try:
        table = dag.responses(source, target, max(_FOLLOWED, 2 * dag.settings["lags"]))
    except DataError:  # It is constant or nominal.
        return None
    heights = table[["mean", "lower", "upper"]].to_numpy().T[:, None]
    return plots.EdgeCurve(
        "steps later", f"{source} → {target}", table["lag"].to_numpy(float), heights
    )


def _curves(dag: Any, on: Any) -> None:
    edges = dag.summary()[["source", "target", "status"]].to_numpy()
    notes = ["Without the rows, a line is drawn over one unit."] * (not (dag.splines or dag.sample))
    plots.edge_curves(on, (_curve(dag, *edge) for edge in edges), len(edges), notes)


def _curve(dag: Any, source: str, target: str, judged: str) -> plots.EdgeCurve:
    table, level = dag.curve(source, target), upper_level(dag, target)
    outcomes = table["outcome"].unique() if "outcome" in table else [level] * bool(level)
    heights = table[["mean", "lower", "upper"]].to_numpy().T.reshape(3, len(outcomes) or 1, -1)
    values = table["value"].to_numpy()[: heights.shape[2]]
    if values.dtype == object:
        values = list(map(str, values))
    elif dag.kinds.get(source) in ("binary", "ordinal"):
        values = list(map("{:.4g}".format, values))
    undecided = judged == status.UNDECIDED
    return plots.EdgeCurve(source, target, values, heights, list(map(str, outcomes)), undecided)


def _matrix(dag: Any, on: Any) -> None:
    plots.matrix(on, dag.names, dag.edge_probability)


def _traces(dag: Any, on: Any) -> None:
    edges = dag.edge_draws.drawn()
    chance = dag.edge_probability[edges.source, edges.target]
    edges = edges.select(np.flatnonzero(chance >= min(_TRACED, chance.max(initial=0))))
    plots.traces(on, edges.labels(dag.names, " → "), edges.weights)


def _residuals(dag: Any, on: Any) -> None:
    plots.residuals(on, dag.names, dag.residuals, _places(dag, dag.dependent_pairs))


def _places(dag: Any, pairs: Any) -> list[tuple[int, int]]:
    place = {name: at for at, name in enumerate(dag.names)}
    return [(place[one], place[other]) for one, other in pairs]


FIGURES: dict[str, Callable[[Any, Any], None]] = {
    "graph": _graph,
    "responses": _responses,
    "curves": _curves,
    "matrix": _matrix,
    "traces": _traces,
    "residuals": _residuals,
}
