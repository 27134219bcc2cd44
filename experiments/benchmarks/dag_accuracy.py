"""Accuracy of `fit_dag` beside its peers, on seeds that the defaults were not tuned on.

All methods get the same standardised, shuffled data. A ratio is our mean SHD over DirectLiNGAM's,
and peers are andrey-core's unless their name starts with "lingam".
"""

import functools
import itertools
import os
from pathlib import Path

import numpy as np
import pandas as pd
from common import main
from distortions import DISTORTIONS
from peers import PEERS, time_fit

import causax as cx
from causax import metrics, simulate

FIRST_SEED = 70_000
NOISES = [noise for noise in simulate.NOISES if noise != "lingam"]
BOOTSTRAP = "lingam bootstrap"
METHODS = {"ours": lambda values: cx.fit_dag(values).adjacency, **PEERS}
COMPARED = ("ours", "DirectLiNGAM", "BOSS")


def seeds(count, quick, first=FIRST_SEED):
    return range(first, first + (1 if quick else count))


def pair(simulation):
    return simulation.data, simulation.adjacency


def errors(cases):
    """The SHD of each method (column) on each pair of a table and its true graph (row)."""
    return pd.DataFrame(
        {name: metrics.shd(METHODS[name](table.to_numpy()), truth) for name in COMPARED}
        for table, truth in cases
    )


def summary(shds):
    means = shds.mean()
    peer = means["DirectLiNGAM"]
    return {"fits": len(shds), **means, "ratio": means["ours"] / peer if peer else np.nan}


def sparse_case(d, noise, index, seed):
    """Every 18 indices cover the grid of rows, degrees and hubs, and any 3 cover the rows."""
    rows, degree = (300, 1000, 2000)[index % 3], (2, 3, 4)[(index + index // 3) % 3]
    hubs = index % 2 * (d // 20)
    return pair(simulate.sparse_dag(d, rows, degree=degree, hubs=hubs, noise=noise, seed=seed))


def sparse(quick):
    """Mean SHD at N=300 to 2000 and degree 2 to 4; from d=20, half have 15-parent hubs."""
    counts = {10: 1} if quick else {10: 36, 20: 18, 50: 6, 100: 3}
    fresh_seeds = itertools.count(FIRST_SEED)
    for offset, noise in enumerate(NOISES[:1] if quick else NOISES):
        pooled = []
        for d, count in counts.items():
            cases = (sparse_case(d, noise, offset + i, next(fresh_seeds)) for i in range(count))
            pooled.append(errors(cases))
            yield {"noise": noise, "d": d, **summary(pooled[-1])}
        yield {"noise": noise, "d": "all", **summary(pd.concat(pooled))}


def generator(quick):
    """Mean SHD on the LiNGAM generator at N=1000."""
    for noise, d in itertools.product(("heavy", "lingam"), (5,) if quick else (5, 10, 20)):
        cases = (pair(simulate.lingam(d, 1000, noise=noise, seed=s)) for s in seeds(30, quick))
        yield {"noise": noise, "d": d, **summary(errors(cases))}


def complete(quick):
    """Mean SHD on complete graphs at d=20, N=2000."""
    d, rows = (5, 300) if quick else (20, 2000)
    generators = {
        "LiNGAM generator": functools.partial(simulate.lingam, parents="complete"),
        "weights 0.5 to 1.5": functools.partial(simulate.sparse_dag, degree=d - 1),
    }
    for (name, generate), noise in itertools.product(generators.items(), ("heavy", "mixed")):
        cases = (pair(generate(d, rows, noise=noise, seed=seed)) for seed in seeds(10, quick))
        yield {"data": name, "noise": noise, **summary(errors(cases))}


def scores(cases):
    """Mean SHD and directed F1, so that a method gains nothing by returning few edges."""
    row = {}
    for name in COMPARED:
        graphs = [(METHODS[name](table.to_numpy()), truth) for table, truth in cases]
        row[f"{name} SHD"] = np.mean([metrics.shd(*both) for both in graphs])
        row[f"{name} F1"] = np.mean([metrics.f1(*both) for both in graphs])
    return row


def distorted(quick):
    """Tables with one flaw each, at degree 3 with mixed noise."""
    sizes = [(5, 300)] if quick else [(10, 500), (20, 1000)]
    for (name, generate), (d, rows) in itertools.product(DISTORTIONS.items(), sizes):
        cases = [generate(d, rows, seed) for seed in seeds(20, quick)]
        yield {"distortion": name, "d": d, "rows": rows, "fits": len(cases), **scores(cases)}


def sachs(quick):
    """The observational rows against the consensus network; skipped without CAUSAX_DATA."""
    if not os.environ.get("CAUSAX_DATA"):
        return
    folder = Path(os.environ["CAUSAX_DATA"], "sachs")
    data = pd.read_csv(folder / "observational.csv")
    data = data.sample(frac=1, axis="columns", random_state=FIRST_SEED)
    edges = pd.read_csv(folder / "consensus.edges.csv")
    truth = pd.crosstab(edges["source"], edges["target"])
    truth = truth.reindex(index=data.columns, columns=data.columns, fill_value=0).to_numpy(bool)
    for name, table in (("raw", data), ("logged", np.log(data))):
        standardised = (table - table.mean()) / table.std(ddof=0)
        yield {"values": name, "true edges": truth.sum(), **scores([(standardised, truth)])}


def reliability(probabilities, truths):
    """The calibration error in bins 0.1 wide, weighted by their counts, and the sure edges."""
    probability, true = np.ravel(probabilities), np.ravel([truth.adjacency for truth in truths])
    edges = pd.DataFrame({"probability": probability, "true": true}).query("probability > 0.1")
    bins = edges.groupby(np.digitize(edges["probability"], np.arange(2, 10) / 10)).sum()
    return {
        "fits": len(truths),
        "edges above 0.1": len(edges),
        "calibration error": (bins["probability"] - bins["true"]).abs().sum() / max(len(edges), 1),
        "true above 0.9": edges.query("probability > 0.9")["true"].mean(),
    }


def our_reliability(truths):
    """`reliability`, and how often the 90% interval of a true edge found holds its weight."""
    probabilities, covered = [], []
    for truth in truths:
        fit = cx.fit_dag(truth.data)
        found = fit.edges(0.5, 0.9).drop(columns="weight").merge(truth.edges())
        covered.extend(found["weight"].between(found["lower"], found["upper"]))
        probabilities.append(fit.edge_probability)
    return {**reliability(probabilities, truths), "coverage": np.mean(covered)}


def calibration(quick):
    """Edge probabilities and weight intervals at d=10; the bootstrap gets 3 data sets of N=300."""
    generators = {
        f"sparse, {noise}": functools.partial(simulate.sparse_dag, noise=noise)
        for noise in ("gaussian", "heavy", "mixed")
    }
    faint = functools.partial(simulate.sparse_dag, weights=(0.05, 0.5), noise="mixed")
    generators["dense and faint"] = lambda d, rows, seed: faint(d, rows, degree=0.6 * d, seed=seed)
    generators["LiNGAM generator"] = simulate.lingam
    d, lengths = (4, (300,)) if quick else (10, (100, 300, 1000))
    for (name, generate), rows in itertools.product(generators.items(), lengths):
        truths = [generate(d, rows, seed=seed) for seed in seeds(100, quick, FIRST_SEED + rows)]
        yield {"data": name, "rows": rows, "method": "ours", **our_reliability(truths)}
        if BOOTSTRAP in PEERS and rows == 300:
            few = truths[:3]
            shares = [PEERS[BOOTSTRAP](truth.data.to_numpy()) for truth in few]
            yield {"data": name, "rows": rows, "method": BOOTSTRAP, **reliability(shares, few)}


def peers(quick):
    """Every method at d=15, N=1000, degree 3 and mixed noise; the bootstrap keeps a majority."""
    d, rows = (4, 300) if quick else (15, 1000)
    truths = [simulate.sparse_dag(d, rows, noise="mixed", seed=seed) for seed in seeds(5, quick)]
    tables = [truth.data.to_numpy() for truth in truths]
    for name, method in METHODS.items():
        if name != BOOTSTRAP:
            method(tables[0])  # Imports and compiles.
        seconds, graphs = zip(*(time_fit(method, table) for table in tables), strict=True)
        if name == BOOTSTRAP:
            graphs = [shares > 0.5 for shares in graphs]
        shd = np.mean(list(map(metrics.shd, graphs, truths, strict=True)))
        yield {"method": name, "fits": len(truths), "SHD": shd, "median s": np.median(seconds)}


if __name__ == "__main__":
    main(__doc__, sparse, generator, complete, distorted, sachs, calibration, peers)
