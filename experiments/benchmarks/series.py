"""Rows that depend on each other: false links, lagged edges, panels and sites, beside the peers."""

import numpy as np
import pandas as pd
from common import best_time, main
from methods import SURE
from nulls import CASES
from peers import LAGS, SERIES, time_fit

import causax as cx
from causax import metrics, simulate

FIRST_SEED = 70_000
WEAK = {"persistence": (0.05, 0.3)}
SETTINGS = {
    "mixed noise": {"noise": "mixed"},
    "Gaussian": {"noise": "gaussian"},
    "mixed noise, weak": {"noise": "mixed", **WEAK},
    "Gaussian, weak": {"noise": "gaussian", **WEAK},
}


def seeds(count, quick):
    return range(FIRST_SEED, FIRST_SEED + (1 if quick else count))


def unrelated(kind, count, quick):
    return (CASES[kind](np.random.default_rng(seed)) for seed in seeds(count, quick))


def skeletons(quick):
    """Unrelated columns: the share of 200 tables with any link, which is then the FDR."""
    for kind in CASES:
        found = [cx.fit_skeleton(table).discoveries > 0 for table in unrelated(kind, 200, quick)]
        naive = [cx.fit_skeleton(table, lags=0).discoveries for table in unrelated(kind, 10, quick)]
        yield {"rows": kind, "FDR": np.mean(found), "links with lags=0": np.mean(naive)}


def dags(quick):
    """Unrelated columns: the share of 10 tables with a sure link between two, at any lag."""
    for kind in CASES:
        sure = []
        for table in unrelated(kind, 10, quick):
            dag = cx.fit_dag(table)
            links = np.array([dag.link_probability, *dag.lagged_probability[1:]])
            sure.append((links * (1 - np.eye(len(dag.names))) > SURE).any())
        yield {"rows": kind, "with a sure link": np.mean(sure)}


def sorting(quick):
    """Sparse DAGs sorted in four ways: the share of 200 tables that are left alone."""
    ways = {
        "one column": lambda table: table.sort_values("x0"),
        "a rounded column": lambda table: table.assign(x0=table["x0"].round()).sort_values("x0"),
        "two keys": lambda table: table.assign(x0=table["x0"].round()).sort_values(["x0", "x1"]),
        "the sum": lambda table: table.iloc[np.argsort(table.sum(axis=1))],
        "not at all": lambda table: table,
    }
    for name, way in ways.items():
        tables = (
            simulate.sparse_dag(10, 500, noise="mixed", seed=own).data for own in seeds(200, quick)
        )
        found = [cx.fit_skeleton(way(table)).settings for table in tables]
        yield {
            "sorted by": name,
            "alone": np.mean([not (own["lags"] or own["dependence"]) for own in found]),
        }


def scores(chances, truth):
    """Score an array [lag, source, target] of probabilities, or a peer's graph."""
    size, true = len(truth.weights), truth.lagged_weights != 0
    lags = max(len(chances), len(true))
    chances, true = (np.pad(own, [(0, lags - len(own)), (0, 0), (0, 0)]) for own in (chances, true))
    graph, others = chances > 0.5, ~np.eye(size, dtype=bool)
    errors = metrics.shd(graph[0], true[0]) + (graph != true)[1:, others].sum()
    doubtful = (chances > 0.1) & others
    return {
        "lagged F1": metrics.lagged_f1(graph, true),
        "instantaneous F1": metrics.f1(graph[0], true[0]),
        "errors": errors,
        "probability less truth": (chances - true)[doubtful].mean(),
        "sure and false": ((chances > SURE) & ~true & others).sum(),
    }


def accuracy(quick):
    """Structural autoregressions of 500 steps and two lags. A column's own past is not scored."""
    for d, count in [(5, 1)] if quick else [(5, 10), (10, 10), (30, 2)]:
        for name, options in SETTINGS.items():
            rows = []
            for seed in seeds(count, quick):
                truth = simulate.series(d, 500, lags=LAGS, seed=seed, **options)
                # The fit is given no time, and must find the lags itself.
                values = truth.data.to_numpy()
                found = {"causax": cx.fit_dag(values).lagged_probability}
                found |= {own: 1.0 * (np.array(peer(values)) != 0) for own, peer in SERIES.items()}
                rows += [{"method": own, **scores(graph, truth)} for own, graph in found.items()]
            means = pd.DataFrame(rows).groupby("method", sort=False).mean().reset_index()
            yield from ({"d": d, "series": name, **row} for row in means.to_dict("records"))


def panels(quick):
    """Panels of ten columns and one lag, with about 1,000 rows: 10 of each."""
    for steps, units in (4, 300), (10, 100):
        rows = []
        for seed in seeds(10, quick):
            truth = simulate.series(10, steps, units=units, noise="mixed", seed=seed)
            dag = cx.fit_dag(truth.data, lags=1)
            found = dag.edges(0.5).drop(columns="weight").merge(truth.edges())
            covered = found["weight"].between(found["lower"], found["upper"]).mean()
            bias = (dag.lagged_weights - truth.lagged_weights)[1].diagonal().mean()
            more = {"coverage": covered, "bias of own lag": bias}
            rows.append(scores(dag.lagged_probability, truth) | more)
        yield {"steps": steps, "units": units, **pd.DataFrame(rows).mean()}


def sites(quick):
    """Six columns, N=1,000, with two of nine weights reversed at one of two sites: 20 tables."""
    rows, site = [], np.arange(1000) % 2
    for seed in seeds(20, quick):
        truth, rng = (
            simulate.sparse_dag(6, 1000, noise="mixed", seed=seed),
            np.random.default_rng(seed),
        )
        flipped = {*map(tuple, rng.permutation(np.argwhere(truth.adjacency))[:2].tolist())}
        other, values = truth.weights.copy(), truth.data.to_numpy(copy=True)
        other[*np.transpose([*flipped])] *= -1
        errors = values - values @ truth.weights
        values[site == 1] = errors[site == 1] @ np.linalg.inv(np.eye(6) - other)
        table = pd.DataFrame(values).add_prefix("x").assign(site=site)
        for model in "auto", "linear":
            dag = cx.fit_dag(table, groups="site", model=model)
            named = {(int(source[1:]), int(target[1:])) for source, target in dag.differing_edges}
            counts = {"found": len(named & flipped) / 2, "falsely named": len(named - flipped)}
            rows.append(
                {"model": model, "SHD": metrics.shd(dag.adjacency[:6, :6], truth), **counts}
            )
    return pd.DataFrame(rows).groupby("model").mean().reset_index().to_dict("records")


def speed(quick):
    """Seconds for a compiled fit. Run it on one core."""
    for d, steps, lags in (
        [(5, 500, LAGS)]
        if quick
        else [(10, 500, LAGS), (30, 500, LAGS), (100, 1000, LAGS), (100, 5000, 3)]
    ):
        truth = simulate.series(d, steps, lags=lags, noise="mixed", seed=FIRST_SEED)
        values = truth.data.to_numpy()
        row = {"causax": best_time(lambda values=values: cx.fit_dag(values), 3 if d < 100 else 1)}
        # PCMCI+ would take many minutes on the widest.
        names = [name for name in SERIES if lags == LAGS and (d < 100 or "PCMCI" not in name)]
        row |= {
            name: min(time_fit(SERIES[name], values)[0] for _ in range(1 + (d < 30)))
            for name in names
        }
        yield {"d": d, "steps": steps, "lags": lags, **row}


if __name__ == "__main__":
    main(__doc__, skeletons, dags, sorting, accuracy, panels, sites, speed)
