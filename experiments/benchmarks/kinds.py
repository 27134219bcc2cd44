"""`fit_dag` on columns of every kind, on curves and on categorical networks, beside its peers."""

import itertools

import numpy as np
import pandas as pd
from common import best_time, main
from methods import EMPTY, LINEAR, NONLINEAR, OURS, arrows, bnlearn
from scipy import stats
from ties import OUTCOMES, generators

import causax as cx
from causax import datasets, metrics, simulate

CURVES = {
    "curved": {"curved": 1},
    "changing spread": {"heteroscedastic": 1},
    "warped": {"warped": 1},
    "half of each": {"curved": 0.5, "heteroscedastic": 0.5, "warped": 0.5},
}


def simulated(rng, d, rows=1000, **options):
    truth = simulate.mixed(d, rows, seed=rng.integers(2**31), **options)
    return truth.data, truth.adjacency


def coarsened(rng, d, noise):
    """Replace half of a linear DAG's variables by outcomes, as plain standardised numbers.

    Unlike `simulate.mixed`, this has rare and rounded outcomes, and no type shows a column's kind.
    """
    truth = simulate.sparse_dag(d, 1000, degree=2, noise=noise, seed=rng.integers(2**31))
    values = truth.data.to_numpy(copy=True)
    errors, coarse = values - values @ truth.weights, rng.permutation(d) < d / 2
    for node in truth.order:
        push, draw = values @ truth.weights[:, node], rng.choice(list(OUTCOMES.values()))
        own = 1.0 * draw(rng, 2 * push) if coarse[node] else push + errors[:, node]
        values[:, node] = (own - own.mean()) / own.std()
    return pd.DataFrame(values, columns=truth.data.columns), truth.adjacency


def compared(case, methods, cases):
    tables, truths = zip(*cases, strict=True)
    for name, method in (OURS | methods | EMPTY).items():
        yield case | {"method": name} | arrows(list(map(method, tables)), truths)


def mixed(quick):
    """Ten columns, half of them not continuous, with 10 edges and N=1,000: 40 tables a row."""
    for make, noise in itertools.product((simulated, coarsened), ("mixed", "gaussian")):
        cases = [make(rng, 4 if quick else 10, noise=noise) for rng in generators(40, quick)]
        yield from compared(
            {"tables": make.__name__, "noise": noise}, LINEAR | bnlearn("bic"), cases
        )


def curves(quick):
    """Ten continuous columns with 10 edges and N=1,000: 10 tables a row."""
    for name, shares in CURVES.items():
        d, options = 4 if quick else 10, {"discrete": 0, "noise": "mixed", **shares}
        cases = [simulated(rng, d, **options) for rng in generators(10, quick)]
        yield from compared({"tables": name}, LINEAR | NONLINEAR, cases)


def networks(quick):
    """Categorical networks with N=5,000 and shuffled columns: the class's SHD, over 5 tables."""
    for network in ("child",) if quick else ("alarm", "child", "insurance"):
        cases = []
        for rng in generators(5, quick):
            truth = datasets.sample(network, 1000 if quick else 5000, seed=rng.integers(2**31))
            shown = rng.permutation(truth.order[: 4 if quick else None])
            cases.append((truth.data.iloc[:, shown], truth.adjacency[np.ix_(shown, shown)]))
        for name, method in (OURS | bnlearn("bic", "bde") | EMPTY).items():
            errors = [metrics.class_shd(method(table), truth) for table, truth in cases]
            found = {"class SHD": np.mean(errors), "s.e.": stats.sem(errors)}
            yield {"network": network, "method": name, **found}


def confounded(rng):
    """age -> treated -> y and age -> y, beside two idle columns. The treatment adds 1."""
    age, noise, u, v = rng.laplace(size=(4, 1000)) / 2**0.5
    treated = 0.6 * age + rng.logistic(size=1000) > 0
    return pd.DataFrame(
        {"age": age, "treated": treated, "y": treated + age + noise, "u": u, "v": v}
    )


def by_regression(table):
    """Least squares, which is told what to adjust for."""
    design = table[["treated", "age"]].assign(one=1).to_numpy(float)
    weights, (squares,), *_ = np.linalg.lstsq(design, table["y"])
    spare = len(design) - len(weights)
    error = np.sqrt(squares / spare * np.linalg.inv(design.T @ design)[0, 0])
    return weights[0], *stats.t.interval(0.9, spare, weights[0], error)


def by_dag(knowledge):
    def estimate(table):
        effect = cx.fit_dag(table, knowledge=knowledge).total_effect("treated", "y", level=0.9)
        return effect.mean, effect.lower, effect.upper

    return estimate


ESTIMATES = {
    "causax": by_dag(None),
    "causax with tiers": by_dag(cx.Knowledge(tiers=[["age"], ["treated"], ["y"]])),
    "regression": by_regression,
}


def treatment(quick):
    """A confounded yes/no treatment whose effect is 1: 90% intervals on 200 tables of N=1,000."""
    tables = [confounded(rng).iloc[:, : 4 if quick else None] for rng in generators(200, quick)]
    for name, estimate in ESTIMATES.items():
        mean, lower, upper = np.transpose(list(map(estimate, tables)))
        found = {"coverage": np.mean((lower <= 1) & (upper >= 1)), "width": np.mean(upper - lower)}
        yield {"method": name, "estimate": mean.mean(), **found}


def speed(quick):
    """Seconds for a compiled fit: the median of 3 tables."""
    sizes = [(4, 1000)] if quick else [(10, 1000), (50, 1000), (10, 10_000)]
    kinds = {"mixed": {}, "curved": {"discrete": 0, "curved": 1}}
    for (name, options), (d, rows) in itertools.product(kinds.items(), sizes):
        tables = [simulated(rng, d, rows, **options)[0] for rng in generators(3, quick)]
        seconds = [best_time(lambda table=table: cx.fit_dag(table), repeats=1) for table in tables]
        yield {"tables": name, "d": d, "rows": rows, "seconds": np.median(seconds)}


if __name__ == "__main__":
    main(__doc__, mixed, curves, networks, treatment, speed)
