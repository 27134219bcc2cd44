"""Seconds for every feature, through Python and the command line, on a small table and a large.

The small table has 7 columns and 600 rows. The large has ten times the usual cells: 25 columns
and 2,000 rows. A first call has no compile cache.
"""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import best_time, main, timed
from speed import on_cores

import causax as cx
from causax.tables import check_table

SIZES = {"small": (7, 600), "large": (25, 2000)}
SEED = 90_000


def table(size):
    return cx.simulate.sparse_dag(*SIZES[size], noise="mixed", seed=SEED).data


def features(size, folder):
    """Yield each feature's name and a function that uses it; later ones need the earlier."""
    frame, path, made = table(size), folder / "table.csv", {}
    frame.to_csv(path, index=False)
    gaps = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.03)
    known, marks = cx.Knowledge(tiers=[["x0"], ["x1"]]), {"x0": frame.index < 100}
    yield "read_table", lambda: cx.read_table(path)
    yield "check_table", lambda: check_table(frame)
    yield "fit_dag", lambda: made.update(dag=cx.fit_dag(frame))
    yield "fit_dag, 3% missing", lambda: cx.fit_dag(gaps)
    yield (
        "fit_dag, knowledge and interventions",
        lambda: cx.fit_dag(frame, knowledge=known, interventions=marks),
    )
    yield "fit_many, 64 DAGs", lambda: cx.fit_many(cx.fit_dag, [frame] * 64)
    yield "fit_skeleton", lambda: cx.fit_skeleton(frame)
    yield "fit_neighbors", lambda: cx.fit_neighbors(frame, "x0")
    yield "fit_factors", lambda: cx.fit_factors(frame)
    yield "compare_models", lambda: cx.compare_models(frame)
    dag = made["dag"]
    yield "edges", dag.edges
    yield "total_effects", dag.total_effects
    yield "checks", lambda: dag.checks
    for kind in "graph", "matrix", "traces", "residuals":
        yield f"plot {kind}", lambda kind=kind: dag.plot(kind).savefig(folder / "figure.png")
    yield "write_report", lambda: cx.write_report(dag, folder / "report.html")
    yield "save", lambda: dag.save(folder / "fit.nc")
    yield "load", lambda: cx.load(folder / "fit.nc")
    yield "to_graphml", dag.to_graphml


def time_python(size):
    with tempfile.TemporaryDirectory() as folder:
        return {name: [timed(use)[0], timed(use)[0]] for name, use in features(size, Path(folder))}


def time_commands(size, quick):
    with tempfile.TemporaryDirectory() as folder:
        table(size).to_csv(Path(folder, "table.csv"), index=False)
        lines = ["--help", "simulate", "skeleton table.csv", "dag table.csv"]
        found = {}
        for line in lines + ["analyze table.csv"] * (not quick):
            out = [] if line == "--help" else ["--out", line.split()[0]]
            cache = {"CAUSAX_CACHE": str(Path(folder, "cache", line.split()[0]))}
            options = {
                "cwd": folder,
                "env": os.environ | cache | {"JAX_ENABLE_COMPILATION_CACHE": "true"},
            }
            command = [sys.executable, "-m", "causax", *line.split(), *out]
            run = functools.partial(
                subprocess.run, command, check=True, capture_output=True, **options
            )
            found[f"causax {line.split()[0]}"] = [timed(run)[0], timed(run)[0]]
        for code in "import causax", "from causax import fit_dag":
            run = functools.partial(subprocess.run, [sys.executable, "-c", code], check=True)
            found[code] = [timed(run)[0], timed(run)[0]]
        return found


def side_by_side(timings):
    parts = [
        pd.DataFrame(own, [f"{size}, first", f"{size}, later"]).T for size, own in timings.items()
    ]
    return pd.concat(parts, axis=1).reset_index(names="feature").to_dict("records")


def python(quick):
    """Each size in one new process, in this order, so a first call also pays for its imports."""
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    return side_by_side({size: on_cores(2, time_python, size) for size in list(SIZES)[: 2 - quick]})


def commands(quick):
    """Whole commands, start-up and every output file included."""
    return side_by_side({size: time_commands(size, quick) for size in list(SIZES)[: 2 - quick]})


def long_file(quick):
    """A CSV of a million rows and 20 columns, read and checked, beside `pandas.read_csv`."""
    frame = cx.simulate.sparse_dag(20, 1000 if quick else 10**6, seed=SEED).data.round(4)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for share in 0, 0.03:
            gaps = np.random.default_rng(0).random(frame.shape) < share
            frame.mask(gaps).to_csv(path, index=False)
            ours = best_time(lambda: check_table(cx.read_table(path)))
            theirs = best_time(lambda: pd.read_csv(path))
            yield {"missing": share, "s": ours, "read_csv s": theirs, "ratio": ours / theirs}


if __name__ == "__main__":
    main(__doc__, python, commands, long_file)
