"""Arrows on real and realistic tables, against their published truths.

The tables are in `benchmarks/` under the folder that CAUSAX_DATA names. Its `index.csv` lists each
table's name and family. A table's folder holds `data.csv`, and either `truth.csv` with its edges
or `tiers.json` with lists of names, earliest first. A folder `pairs_*` holds `pairs.npz`, and
`meta.csv` with each pair's weight and its direction, which is 1 if the first column is the cause.
"""

import functools
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
from common import main
from peers import boss, direct_lingam
from scipy.stats import zscore

import causax as cx
from causax import metrics

PEERS = {"DirectLiNGAM": direct_lingam, "BOSS": boss}
SURE = 0.9
# Half a draw in 400, so that an arrow that was never drawn has a finite log loss.
LEAST_CHANCE = 1 / 800


def folder():
    return Path(os.environ["CAUSAX_DATA"], "benchmarks")


@functools.cache
def fitted(name):
    """Return a table's columns, and each method's graph and its sure arrows. A peer's all are."""
    table = pd.read_csv(folder() / name / "data.csv")
    dag = cx.fit_dag(table)
    graphs = {"causax": (dag.adjacency, dag.edge_probability > SURE)}
    for method, peer in PEERS.items():
        graphs[method] = 2 * (peer(zscore(table.to_numpy(float))) != 0,)
    return table.columns, graphs


def having(file, quick):
    index = pd.read_csv(folder() / "index.csv")
    listed = [row for row in index.itertuples() if (folder() / row.name / file).exists()]
    return listed[:1] if quick else listed


def graphs(quick):
    """Tables whose edges are known. SHD and F1 are means; shares pool the tables' sure arrows."""
    rows = []
    for table in having("truth.csv", quick):
        columns, found = fitted(table.name)
        edges = pd.read_csv(folder() / table.name / "truth.csv")
        truth = np.zeros((len(columns),) * 2, bool)
        truth[columns.get_indexer(edges["source"]), columns.get_indexer(edges["target"])] = True
        for method, (graph, sure) in (found | {"no edges": 2 * (truth & False,)}).items():
            scores = {"SHD": metrics.shd(graph, truth), "F1": metrics.f1(graph, truth)}
            counts = {"sure": sure, "true": sure & truth, "reversed": sure & truth.T & ~truth}
            scores |= {name: marked.sum() for name, marked in counts.items()}
            rows += [{"family": own, "method": method, **scores} for own in (table.family, "all")]
    how = dict.fromkeys(["SHD", "F1"], "mean") | dict.fromkeys(["sure", "true", "reversed"], "sum")
    totals = pd.DataFrame(rows).groupby(["family", "method"]).agg(how)
    totals["false or reversed"] = 1 - totals["true"] / totals["sure"]
    totals["reversed, of true links"] = totals["reversed"] / (totals["true"] + totals["reversed"])
    return totals.reset_index().to_dict("records")


def tiers(quick):
    """Tables whose tiers are known: the arrows between tiers, and the share that run forwards."""
    forward, backward = (dict.fromkeys(["causax", *PEERS], 0) for _ in range(2))
    for table in having("tiers.json", quick):
        columns, found = fitted(table.name)
        lists = json.loads((folder() / table.name / "tiers.json").read_text())
        tier = pd.Series({name: at for at, names in enumerate(lists) for name in names})
        tier = tier.reindex(columns).to_numpy(float)
        for method, (graph, _) in found.items():
            forward[method] += (graph & (tier[:, None] < tier)).sum()
            backward[method] += (graph & (tier[:, None] > tier)).sum()
    for method, right in forward.items():
        arrows = right + backward[method]
        yield {"method": method, "arrows": arrows, "forwards": right / max(arrows, 1)}


def pairs(quick):
    """Two columns, cause and effect. A tie counts half, and so does the chance of no link."""
    for place in sorted(folder().glob("pairs_*"))[: 1 if quick else None]:
        meta = pd.read_csv(place / "meta.csv").head(4 if quick else None)
        with np.load(place / "pairs.npz") as arrays:
            tables = [arrays[name] for name in meta["pair"]]
        ours = [dag.edge_probability for dag in cx.fit_many(cx.fit_dag, tables)]
        theirs = [direct_lingam(zscore(table)) != 0 for table in tables]
        for method, found in ("causax", ours), ("DirectLiNGAM", theirs):
            found = np.array(found, float)
            right = (1 + meta["direction"] * (found[:, 0, 1] - found[:, 1, 0])) / 2
            mean = functools.partial(np.average, weights=meta["weight"])
            yield {
                "pairs": place.name.removeprefix("pairs_"),
                "method": method,
                "accuracy": mean(np.heaviside(right - 0.5, 0.5)),
                "log loss": mean(-np.log(right.clip(LEAST_CHANCE))),
            }


if __name__ == "__main__":
    main(__doc__, graphs, tiers, pairs)
