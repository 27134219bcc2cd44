"""Accuracy and convergence with default settings, on seeds that the defaults were not tuned on."""

import functools

import numpy as np
import pandas as pd
from common import main, timed

import causax as cx
from causax import metrics, simulate


def seeds(count, quick, first=1000):
    return range(first, first + (1 if quick else count))


def convergence(quick):
    """The share of `fit_factors` at d=10, N=500 with every R-hat under 1.1."""
    generators = {
        "LiNGAM generator": simulate.lingam,
        "sparse DAG, mixed noise": functools.partial(simulate.sparse_dag, noise="mixed"),
        "10 factors, no noise": simulate.factor_model,
        "3 Laplace factors, noise": functools.partial(
            simulate.factor_model, factors=3, noise="laplace"
        ),
    }
    for name, generate in generators.items():
        tables = [generate(10, 500, seed=seed).data for seed in seeds(20, quick)]
        fits = [timed(functools.partial(cx.fit_factors, table)) for table in tables]
        worst = np.array([fit.diagnostics.max_r_hat for _, fit in fits])
        yield {
            "data": name,
            "fits": len(fits),
            "converged": np.mean(worst < 1.1),
            "median worst R-hat": np.median(worst),
            "median s": np.median([seconds for seconds, _ in fits]),
        }


def direct_lingam(table):
    import andrey

    return andrey.direct_lingam(table.to_numpy()).weighted_adjacency


def directions(quick):
    """`fit_dag(method="factor")` and a peer on DAGs of mean degree 3 at d=10, N=500."""
    methods = {
        "adaptive": functools.partial(cx.fit_dag, method="factor"),
        "laplace": functools.partial(cx.fit_dag, method="factor", noise="laplace"),
        "DirectLiNGAM": direct_lingam,
    }
    for shape in ("uniform", "exponential", "laplace", "mixed", "gaussian"):
        truths = [simulate.sparse_dag(10, 500, noise=shape, seed=seed) for seed in seeds(10, quick)]
        for name, fit in methods.items():
            seconds, fits = zip(
                *(timed(functools.partial(fit, t.data)) for t in truths), strict=True
            )
            scores = pd.DataFrame(map(metrics.score, fits, truths, strict=True)).mean()
            kept = scores[["shd", "true_positive_rate", "reversed_edges"]]
            yield {"true noise": shape, "method": name, **kept, "median s": np.median(seconds)}


if __name__ == "__main__":
    main(__doc__, convergence, directions)
