"""The peak memory of `fit_dag` on long tables, each in a fresh process with no compile cache."""

import itertools
import multiprocessing
import os
import resource
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from common import ignore_warnings, main, timed

import causax as cx

FLAWS = ("none", "ties", "wrong cells", "missing cells", "groups", "interventions")


def measure(rows, d, flaw):
    """Fit chains of five variables. The peak includes JAX, its compiler and the table itself."""
    ignore_warnings()
    rng, values, options = np.random.default_rng(0), np.empty((rows, d)), {}
    for column in range(d):
        values[:, column] = rng.laplace(size=rows)
        values[:, column] += 1.5 * values[:, column - 1] if column % 5 else 0
    cells = rng.integers(values.size, size=values.size // 100)
    if flaw == "ties":
        values[:, 4] = values[:, 4] > 0
    elif flaw == "wrong cells":
        values.flat[cells[::10]] = 50
    elif flaw == "missing cells":
        values.flat[cells] = np.nan
    elif flaw == "groups":
        values[:, -1], options["groups"] = np.arange(rows) % 4, f"x{d - 1}"
    elif flaw == "interventions":
        values[::4, 4], options["interventions"] = 1, {"x4": np.arange(rows) % 4 == 0}
    seconds, _ = timed(lambda: cx.fit_dag(values, **options))
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"seconds": seconds, "peak GB": peak / 1e9, "times the table": peak / values.nbytes}


def peaks(quick):
    """Two million rows, and tables of three shapes at the limit of 50 million cells."""
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    cases = [(2_000_000, 10, "none"), *itertools.product([5_000_000], [10], FLAWS)]
    cases += [(25_000_000, 2, "none"), (500_000, 100, "none")]
    for rows, d, flaw in [(10_000, 5, "ties")] if quick else cases:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            found = pool.submit(measure, rows, d, flaw).result()
        yield {"rows": rows, "d": d, "flaw": flaw, **found}


if __name__ == "__main__":
    main(__doc__, peaks)
