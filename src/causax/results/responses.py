"""Lags in results: their names, and effects that are carried through them."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from causax.results.draws import EdgeDraws, check_levels
from causax.results.effects import mean_effect_draws, summarised

Past = Mapping[str, tuple[str, int]]
Places = Int[np.ndarray, "2 unrolled"]


def places(names: Sequence[str], own: int, past: Past) -> Places:
    """Return the column and the lag of each unrolled name. Any other given column has lag -1."""
    column = {name: at for at, name in enumerate(names[:own])}
    known = {name: (at, 0) for name, at in column.items()}
    known |= {name: (column[base], lag) for name, (base, lag) in past.items()}
    return np.array([known.get(name, (0, -1)) for name in names]).T


def with_lags(table: pd.DataFrame, past: Past) -> pd.DataFrame:
    """Part each `source` such as ``x[t-1]`` into the column's name and a `lag`."""
    sources = [past.get(name, (name, 0)) for name in table["source"]]
    table = table.assign(source=np.array([name for name, _ in sources], object))
    table.insert(2, "lag", np.array([lag for _, lag in sources], int))
    return table


def response_table(
    unrolled: Any,
    place: Places,
    sources: Int[np.ndarray, " source"],
    targets: Int[np.ndarray, " target"],
    steps: int,
    level: float,
) -> pd.DataFrame:
    """List each pair's effect at each lag. A path through a nominal column gives NaN."""
    check_levels(0, level)
    names, found = np.array(unrolled.names, object), []
    lag, reached = np.arange(steps + 1).repeat(len(targets)), np.tile(targets, steps + 1)
    draws = _response_draws(unrolled, place, sources, steps)
    for source, (effects, paths) in zip(sources, draws, strict=True):
        effects[0, source], paths[0, source] = 1, True
        mean, lower, upper = summarised(effects[lag, reached], level)
        columns = {"source": names[source], "target": names[reached], "lag": lag}
        columns |= {"mean": mean, "lower": lower, "upper": upper}
        found.append(pd.DataFrame(columns | {"probability": paths[lag, reached].mean(axis=1)}))
    return pd.concat(found, ignore_index=True)


def _response_draws(
    unrolled: Any, place: Places, sources: Int[np.ndarray, " source"], steps: int
) -> Iterator[tuple[Float[np.ndarray, "lag target draw"], Bool[np.ndarray, "lag target draw"]]]:
    """Repeat the graph once for each step, and multiply along the paths that start in the first."""
    edges: EdgeDraws = unrolled.edge_draws
    nominal = np.array([unrolled.kinds.get(name) == "nominal" for name in unrolled.names])
    void = np.where(nominal[edges.source] | nominal[edges.target], np.nan, 0)
    edges = dataclasses.replace(edges, weights=edges.weights + void)
    (column, lag), size = place[:, edges.source], int(np.count_nonzero(place[1] == 0))
    step, edge = np.nonzero(np.arange(steps + 1)[:, None] >= lag)
    ends = (step - lag[edge]) * size + column[edge], step * size + edges.target[edge]
    parts = [
        (share, EdgeDraws(*ends, own.weights[..., edge], own.included[..., edge]))
        for share, own in unrolled.group_weights.parts(edges)
    ]
    for effects, paths in mean_effect_draws(parts, (steps + 1) * size, sources):
        shape = len(effects), steps + 1, size, -1
        yield from zip(effects.reshape(shape), paths.reshape(shape), strict=True)
