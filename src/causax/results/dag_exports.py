"""A `DagResult` as other libraries and programs take it."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causax.results import export, status
from causax.results.trends import LOWERS, RAISES, trends

if TYPE_CHECKING:
    import networkx
    import xarray


def to_networkx(dag: Any) -> "networkx.DiGraph":
    """Return `DagResult.to_networkx`."""
    import networkx

    graph, trend = networkx.DiGraph(), trends(dag)
    graph.add_nodes_from(export.nodes(*_nodes(dag)))
    for edge in _from_hidden(dag).to_dict("records"):
        graph.add_edge(edge.pop("source"), edge.pop("target"), **edge)
    for edge in dag.summary().to_dict("records"):
        ends = edge["source"], edge["target"]
        kept = {key: edge[key] for key in ("probability", "reverse", "weight")}
        contrast = {"contrast": edge["contrast"]} if edge.get("contrast") else {}
        graph.add_edge(*ends, **kept, trend=trend[ends], **contrast)
    return graph


def to_lagged_networkx(dag: Any) -> "networkx.MultiDiGraph":
    """Return `LaggedDagResult.to_networkx`."""
    import networkx

    graph = networkx.MultiDiGraph()
    graph.add_nodes_from(export.nodes(*_nodes(dag)))
    for name, target, own in to_networkx(dag.unrolled).edges(data=True):
        source, lag = dag.past.get(name, (name, 0))
        graph.add_edge(source, target, lag, **own, lag=lag)
    return graph


def to_dot(dag: Any) -> str:
    """Return `DagResult.to_dot`."""
    edges = dag.unrolled.summary().rename(columns={"weight": "effect"})  # Graphviz has a weight.
    ends = zip(edges["source"], edges["target"], strict=True)
    edges = dag.with_lags(edges.assign(trend=list(map(trends(dag.unrolled).get, ends))))
    if dag.hidden:
        more = (
            _from_hidden(dag)
            .rename(columns={"weight": "effect"})
            .assign(lag=0, status=status.FOUND)
        )
        edges = pd.concat([edges, more.reindex(columns=edges.columns, fill_value="")])
    edges["label"] = list(map(_label, edges.to_dict("records")))
    edges["dir"] = np.where(edges["status"] == status.UNDECIDED, "none", "forward")
    names, kinds = _nodes(dag)
    return export.dot(names, edges, directed=True, kinds=kinds)


def _nodes(dag: Any) -> tuple[list[str], dict[str, str]]:
    """Return the names of the columns and of the hidden causes, and their kinds."""
    hidden = dag.hidden.labels(dag.names) if dag.hidden else []
    return [*dag.names, *hidden], dag.kinds | dict.fromkeys(hidden, export.HIDDEN)


def _from_hidden(dag: Any) -> pd.DataFrame:
    edges = dag.hidden_causes().rename(columns={"cause": "source", "loading": "weight"})
    return edges.assign(reverse=0.0, trend=np.where(edges["weight"] > 0, RAISES, LOWERS))


def _label(edge: dict[str, Any]) -> str:
    if edge["status"] == status.ASSUMED:
        return status.ASSUMED
    size = f"{edge['effect']:+.3g}" if edge["trend"] in (RAISES, LOWERS) else edge["trend"]
    return f"{size} ({edge['probability']:.0%})" + f", lag {edge.get('lag')}" * bool(
        edge.get("lag")
    )


def to_xarray(dag: Any) -> "xarray.Dataset":
    """Return `DagResult.to_xarray`."""
    draws = dag.edge_draws.drawn().to_xarray(dag.names)
    sources, targets = (draws[end].to_numpy().tolist() for end in ("source", "target"))
    texts = {(source, target): text for source, target, text in dag.contrasts}
    labels = {
        "source_kind": [dag.kinds.get(name, "") for name in sources],
        "target_kind": [dag.kinds.get(name, "") for name in targets],
        "contrast": [texts.get(ends, "") for ends in zip(sources, targets, strict=True)],
    }
    return draws.assign_coords({key: ("edge", np.array(own, str)) for key, own in labels.items()})
