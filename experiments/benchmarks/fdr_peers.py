"""Other libraries' constraint-based methods, each on one thread.

A peer takes a table, which is all continuous or all categorical, and a significance level. It
returns the least seconds that a fit took, and the symmetric skeleton. Converting the table and
the result is not timed. andrey-core and pybnesian also orient the edges, and that is timed.

bnlearn and Rfast run in the Rscript that RSCRIPT names. Without it, they are left out.
"""

import functools
import importlib.util
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import timed

# A fit is timed this often, or until its timings add up to this many seconds.
REPEATS, BUDGET = 7, 3.0

R_PROGRAM = """
words <- commandArgs(trailingOnly = TRUE)
settings <- as.numeric(words[-1])
rows <- settings[1]; d <- settings[2]; categorical <- settings[3] == 1; alpha <- settings[4]
values <- matrix(readBin("values", "double", rows * d), rows, d, byrow = TRUE)
invisible(loadNamespace(words[1]))
if (words[1] == "bnlearn") {
  frame <- as.data.frame(values)
  if (categorical) frame[] <- lapply(frame, factor)
  fit <- function() bnlearn::mmpc(frame, alpha = alpha, undirected = TRUE)
  links <- bnlearn::amat
} else {
  fit <- function() Rfast::pc.skel(values, if (categorical) "cat" else "pearson", alpha)
  links <- function(result) result$G
}
seconds <- c()
while (length(seconds) < settings[5] && sum(seconds) < settings[6]) {
  start <- Sys.time()
  result <- fit()
  seconds <- c(seconds, as.numeric(Sys.time() - start, units = "secs"))
}
writeBin(c(min(seconds), as.numeric(links(result))), "answer")
"""


def least_time(work):
    """Return the least of several timings, and the result."""
    timings = []
    while len(timings) < REPEATS and sum(timings) < BUDGET:
        seconds, result = timed(work)
        timings.append(seconds)
    return min(timings), result


def is_categorical(table):
    return isinstance(table.dtypes.iloc[0], pd.CategoricalDtype)


def numbers(table):
    """The values, with each column's observed states coded from 0."""
    if is_categorical(table):
        table = table.apply(lambda column: pd.factorize(column, sort=True)[0])
    return table.to_numpy(float)


def skeleton(matrix):
    return (matrix != 0) | (matrix.T != 0)


def andrey_pc(table, alpha):
    import andrey
    from threadpoolctl import threadpool_limits

    test = "gsq" if is_categorical(table) else "fisherz"
    work = functools.partial(andrey.pc, indep_test=test, alpha=alpha)
    values = numbers(table)
    with threadpool_limits(1):
        work(values[:, :5])  # Finishes its imports.
        seconds, fit = least_time(lambda: work(values))
    return seconds, skeleton(fit.structure.to_numpy())


def in_pybnesian(method, table, alpha):
    import pyarrow as pa
    import pybnesian

    columns = [pa.array(column) for column in numbers(table).T]
    test = pybnesian.LinearCorrelation
    if is_categorical(table):
        columns = [column.cast(pa.string()).dictionary_encode() for column in columns]
        test = pybnesian.ChiSquare
    batch = pa.record_batch(columns, names=[str(i) for i in range(len(columns))])
    search = getattr(pybnesian, method)()
    seconds, graph = least_time(lambda: search.estimate(test(batch), alpha=alpha))
    matrix = np.zeros((len(columns), len(columns)), dtype=bool)
    for source, target in graph.arcs() + graph.edges():
        matrix[int(source), int(target)] = True
    return seconds, skeleton(matrix)


def in_r(package, table, alpha):
    rows, d = table.shape
    settings = [rows, d, int(is_categorical(table)), alpha, REPEATS, BUDGET]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "fit.R").write_text(R_PROGRAM)
        numbers(table).tofile(Path(folder, "values"))
        subprocess.run(
            [os.environ["RSCRIPT"], "fit.R", package, *map(str, settings)],
            cwd=folder,
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            check=True,
        )
        answer = np.fromfile(Path(folder, "answer"))
    return answer[0], skeleton(answer[1:].reshape(d, d))


PEERS = {"andrey-core pc": andrey_pc}
if importlib.util.find_spec("pybnesian"):
    PEERS |= {f"pybnesian {name}": functools.partial(in_pybnesian, name) for name in ("PC", "MMPC")}
if os.environ.get("RSCRIPT"):
    PEERS |= {
        "bnlearn mmpc": functools.partial(in_r, "bnlearn"),
        "Rfast pc.skel": functools.partial(in_r, "Rfast"),
    }
