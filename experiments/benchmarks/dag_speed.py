"""Speed and memory of `fit_dag`, on DAGs of mean degree 3 with heavy-tailed noise. Needs Linux.

Run `ratio` under ``taskset -c 0``, so that both sides have one core. The other parts take up to
two. Each table reports the cores that it had.
"""

import functools
import os
import re
from pathlib import Path

import jax
import numpy as np
from common import best_time, main, timed
from peers import direct_lingam
from speed import on_cores

import causax as cx
from causax import metrics, simulate

FIRST_SEED = 70_000


def core_count():
    return len(os.sched_getaffinity(0))


def peak_megabytes():
    # Unlike getrusage, this doesn't carry over the peak of the process that started this one.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def whole_fit(table):
    fit = cx.fit_dag(table)
    fit.edges()
    return fit


def time_both(truth, repeats):
    ours = best_time(functools.partial(whole_fit, truth.data), repeats)
    theirs = functools.partial(direct_lingam, truth.data.to_numpy())
    return ours, min(timed(theirs)[0] for _ in range(repeats))


def ratio(quick):
    """Median seconds of a compiled fit with `edges()`, beside andrey-core's DirectLiNGAM."""
    # Variables, rows, data sets, and timings of each.
    settings = [(10, rows, 10, 5) for rows in (300, 500, 2000)]
    settings += [(d, 1000, 5, 3) for d in (15, 20, 30, 50)] + [(100, 1000, 3, 2), (300, 1000, 1, 1)]
    for d, rows, count, repeats in [(5, 300, 1, 2)] if quick else settings:
        truths = [simulate.sparse_dag(d, rows, seed=FIRST_SEED + i) for i in range(count)]
        ours, theirs = np.transpose([time_both(truth, repeats) for truth in truths])
        yield {
            "d": d,
            "rows": rows,
            "cores": core_count(),
            "data sets": count,
            "ours s": np.median(ours),
            "DirectLiNGAM s": np.median(theirs),
            "times as fast": np.median(theirs / ours),
            "least": np.min(theirs / ours),
        }


def time_fresh(d, rows):
    """Fit twice in a process that has compiled nothing; the peak memory is the first fit's."""
    jax.config.update("jax_enable_compilation_cache", False)
    truth = simulate.sparse_dag(d, rows, seed=FIRST_SEED)
    first, fit = timed(lambda: whole_fit(truth.data))
    peak = peak_megabytes()
    return {
        "d": d,
        "rows": rows,
        "cores": core_count(),
        "with compilation s": first,
        "compiled s": timed(lambda: whole_fit(truth.data))[0],
        "peak MB": peak,
        "SHD": metrics.shd(fit, truth),
        "true edges": truth.adjacency.sum(),
    }


def wide(quick):
    """A table of 1000 variables and 1000 rows, in a fresh process."""
    yield on_cores(2, time_fresh, *((8, 300) if quick else (1000, 1000)))


def long(quick):
    """Ever more rows at d=10, each in a fresh process."""
    for rows in (2000,) if quick else (2000, 20_000, 200_000):
        yield on_cores(2, time_fresh, 4 if quick else 10, rows)


if __name__ == "__main__":
    main(__doc__, ratio, wide, long)
