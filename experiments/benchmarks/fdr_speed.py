"""Speed and memory of `fit_skeleton` and `fit_neighbors`. Needs Linux.

Continuous tables have mean degree 3 and Gaussian noise. The discrete networks are skipped without
CAUSAX_DATA. Run `ratio` under ``taskset -c 0``, so that both sides have one core. The other parts
take up to two. Each table reports the cores that it had.
"""

import functools

import jax
import numpy as np
import pandas as pd
from common import best_time, main, timed
from dag_speed import core_count, peak_megabytes
from fdr_accuracy import FDR, FIRST_SEED, linear, links, networks, region, score
from fdr_peers import PEERS, least_time
from speed import on_cores

import causax as cx


def sparse(*widths):
    return {f"d={d}, N=1000": functools.partial(linear, d, 1000, 3, "gaussian") for d in widths}


def wide(d, rows, seed):
    """A table like `simulate.sparse_dag`'s and its true links, built with no d x d matrix."""
    rng = np.random.default_rng(seed)
    ends = np.unique(np.sort(rng.integers(d, size=(d * 3 // 2, 2))), axis=0)
    ends = ends[ends[:, 0] < ends[:, 1]]
    columns = rng.permutation(d)
    values = np.empty((d, rows))
    for node, column in enumerate(columns):
        parents = columns[ends[ends[:, 1] == node, 0]]
        weights = rng.uniform(0.5, 1.5, len(parents)) * rng.choice([-1, 1], len(parents))
        series = weights @ values[parents] + rng.normal(0, rng.uniform(0.5, 1.5), rows)
        values[column] = (series - series.mean()) / series.std()
    table = pd.DataFrame(values.T, columns=[f"x{i}" for i in range(d)], copy=False)
    return table, {frozenset((f"x{i}", f"x{j}")) for i, j in columns[ends]}


def whole_fit(table, target=None):
    fit = (
        cx.fit_skeleton(table, fdr=FDR)
        if target is None
        else cx.fit_neighbors(table, target, fdr=FDR)
    )
    fit.edges()
    return fit


def accuracy(found, true):
    return {"recall": len(found & true) / len(true), "FDR": len(found - true) / max(len(found), 1)}


def peer_rows(table, true):
    """Smaller levels are quicker. At d=1000, a level of 0.05 is slow and lets in false links."""
    for name, peer in PEERS.items():
        for alpha in (0.05, 0.01, 0.001) if table.shape[1] <= 100 else (0.001, 0.0001):
            seconds, matrix = peer(table, alpha)
            found = {frozenset(table.columns[pair]) for pair in np.argwhere(matrix)}
            yield {"method": name, "level": alpha, "seconds": seconds, **accuracy(found, true)}


def ratio(quick):
    """Least seconds of a compiled fit with `edges()`, and of each peer on the same table."""
    settings = sparse(10) if quick else sparse(100, 1000) | networks(["alarm"], [5000, 20_000])
    for name, generate in settings.items():
        table, true = generate(FIRST_SEED)
        whole_fit(table)  # Compiles.
        seconds, fit = least_time(functools.partial(whole_fit, table))
        found = links(fit.edges())
        ours = {"method": "ours", "level": FDR, "seconds": seconds, **accuracy(found, true)}
        for row in (ours, *peer_rows(table, true)):
            times = row["seconds"] / seconds
            yield {"data": name, "cores": core_count(), **row, "times ours": times}


def time_fresh(generate, one_target=False):
    """Fit twice in a process that has compiled nothing; the peak memory is the first fit's."""
    jax.config.update("jax_enable_compilation_cache", False)
    table, true = generate(FIRST_SEED)
    target = sought = None
    if one_target:
        degrees = pd.Series([end for link in true for end in link]).value_counts()
        target = (degrees.sort_index() - 3).abs().idxmin()  # One of typical degree.
        sought = region(true, target, 1)
    before = peak_megabytes()
    first, fit = timed(lambda: whole_fit(table, target))
    peak = peak_megabytes()
    second = timed(lambda: whole_fit(table, target))[0]
    return {
        "cores": core_count(),
        "first call s": first,
        "second call s": second,
        "compiling s": first - second,
        "MB before": before,
        "peak MB": peak,
        **score(fit, true, sought),
    }


def large(quick):
    """Wide tables and one with hubs, each in a fresh process. The peak includes the table."""
    d = 30 if quick else 10_000
    settings = {f"d={d}, N=1000": functools.partial(wide, d, 1000)}
    for name, generate in (settings | networks([] if quick else ["pigs"], [5000])).items():
        yield {"data": name, **on_cores(2, time_fresh, generate)}
    row = on_cores(2, time_fresh, functools.partial(wide, 2 * d, 1000), True)
    yield {"data": f"one target, d={2 * d}, N=1000", **row}


def first_call(quick):
    """The first call less the second, in a fresh process with no compilation cache."""
    for name, generate in (sparse(10 if quick else 100) | networks(["alarm"], [5000])).items():
        yield {"data": name, **on_cores(2, time_fresh, generate)}


def missing(quick):
    """Seconds for a compiled fit, by the share of cells that are blanked at random."""
    for d, rows in [(10, 300)] if quick else [(50, 1000), (300, 1000), (1000, 1000), (20, 100_000)]:
        table = linear(d, rows, 3, "gaussian", FIRST_SEED)[0]
        draws, row = np.random.default_rng(0).random(table.shape), {"d": d, "rows": rows}
        for share in 0, 0.03, 0.3:
            row[share] = best_time(functools.partial(whole_fit, table.mask(draws < share)), 1)
        yield row


if __name__ == "__main__":
    main(__doc__, ratio, large, first_call, missing)
