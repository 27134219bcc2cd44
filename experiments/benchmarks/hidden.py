"""Hidden causes inside a DAG, beside andrey-core's RCD, ParceLiNGAM and GFCI."""

import functools

import numpy as np
import pandas as pd
from common import main, timed

import causax as cx
from causax import metrics, simulate

# No seed below this is used here, since the method was developed on those.
FIRST_SEED = 2000
BINS = [0, 0.05, 0.3, 0.7, 0.95, 1]


def few(rows, seed, **options):
    return simulate.confounded(10, rows, causes=2 + seed % 2, seed=seed, **options)


def most(d, seed):
    return simulate.confounded(d, 1000, causes=0, pervasive=1 + seed % 3, seed=seed)


# Each kind's simulator, and its number of tables.
KINDS = {
    "sparse": (functools.partial(few, 1000), 40),
    "sparse, Laplace": (functools.partial(few, 1000, noise="laplace"), 20),
    "shared children": (functools.partial(few, 3000, overlap=True), 16),
    "pervasive, d=10": (
        lambda seed: simulate.confounded(10, 1000, causes=0, pervasive=1, seed=seed),
        10,
    ),
    "pervasive, d=30": (functools.partial(most, 30), 15),
}
UNCONFOUNDED = {
    "linear": lambda seed: simulate.sparse_dag(10, 1000, noise="mixed", seed=seed),
    "curved": lambda seed: simulate.mixed(
        10, 1000, discrete=0, curved=0.5, noise="mixed", seed=seed
    ),
    "warped and uneven": lambda seed: simulate.mixed(
        10, 1000, discrete=0, heteroscedastic=0.3, warped=0.3, noise="mixed", seed=seed
    ),
}


def tables(make, count, quick):
    return [make(seed) for seed in range(FIRST_SEED, FIRST_SEED + (1 if quick else count))]


def calibration_error(chances, truths):
    """Return the mean gap between probability and truth, over bins of probability."""
    pairs = pd.DataFrame(
        {"chance": np.hstack(chances), "gap": np.hstack(chances) - np.hstack(truths)}
    )
    gaps = pairs.groupby(pd.cut(pairs["chance"], BINS, include_lowest=True))["gap"].sum()
    return gaps.abs().sum() / len(pairs)


def measured(truths, hidden):
    cx.fit_dag(truths[0].data, hidden=hidden)
    rows, chances = [], []
    for truth in truths:
        seconds, dag = timed(functools.partial(cx.fit_dag, truth.data, hidden=hidden))
        found = dag.edges(0.5).drop(columns="weight").merge(truth.edges())
        chances.append(dag.confounded_probability.ravel())
        rows.append(
            {
                "edge F1": metrics.f1(dag, truth),
                "pair F1": metrics.f1(dag.confounded_probability > 0.5, truth.confounded),
                "coverage": found["weight"].between(found["lower"], found["upper"]).mean(),
                "seconds": seconds,
            }
        )
    rows, true = pd.DataFrame(rows), [truth.confounded.ravel() for truth in truths]
    more = {"seconds": rows["seconds"].median(), "calibration": calibration_error(chances, true)}
    return rows.mean().to_dict() | more


def accuracy(quick):
    """Mean F1 of edges and of confounded pairs, coverage of 90% intervals, and median seconds."""
    for kind, (make, count) in KINDS.items():
        for hidden in [*[False] * (kind == "sparse"), "auto", *[True] * kind.startswith("sparse")]:
            yield {"tables": kind, "hidden": hidden, **measured(tables(make, count, quick), hidden)}


def wide(quick):
    """Three tables of 200 columns, with one to three pervasive causes."""
    yield measured(tables(functools.partial(most, 12 if quick else 200), 3, quick), "auto")


def invented(quick):
    """Tables with no hidden cause, 40 of each kind: the share that get one, errors and seconds."""
    for kind, make in UNCONFOUNDED.items():
        truths, rows = tables(make, 40, quick), []
        cx.fit_dag(truths[0].data)
        for truth in truths:
            for hidden in False, "auto":
                seconds, dag = timed(functools.partial(cx.fit_dag, truth.data, hidden=hidden))
                found = {"invented": len(dag.hidden_loadings) > 0, "SHD": metrics.shd(dag, truth)}
                rows.append({"hidden": str(hidden), **found, "seconds": seconds})
        how = {"invented": "mean", "SHD": "mean", "seconds": "median"}
        means = pd.DataFrame(rows).groupby("hidden").agg(how).reset_index()
        yield from ({"tables": kind, **row} for row in means.to_dict("records"))


def peers(quick):
    """The first five sparse tables. A circle counts as a tail unless both ends have one."""
    import andrey

    methods = {"RCD": andrey.rcd, "ParceLiNGAM": andrey.bottom_up_parce_lingam, "GFCI": andrey.gfci}
    truths = tables(KINDS["sparse"][0], 5, quick)
    yield {"method": "causax", **measured(truths, "auto")}
    for name, method in methods.items():
        rows = []
        for truth in truths:
            seconds, fit = timed(functools.partial(method, truth.data.to_numpy()))
            edges, pairs = read_marks(fit.structure.to_numpy(), name)
            scores = metrics.f1(edges, truth), metrics.f1(pairs, truth.confounded)
            rows.append({"edge F1": scores[0], "pair F1": scores[1], "seconds": seconds})
        yield {"method": name, **pd.DataFrame(rows).mean()}


def read_marks(marks, name):
    """Entry [i, j] is the mark at i. ParceLiNGAM's circles stand for a hidden cause."""
    tail, arrow, circle = (marks == own for own in (1, 2, 3))
    pairs = circle & circle.T if name == "ParceLiNGAM" else arrow & arrow.T
    return (tail | circle) & arrow.T, pairs


if __name__ == "__main__":
    main(__doc__, accuracy, wide, invented, peers)
