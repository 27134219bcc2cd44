"""Other libraries' methods, each from a standardised array to a ``[source, target]`` matrix.

The `lingam` package pins an old SciPy, so it runs in another environment, whose interpreter
LINGAM_PYTHON names. That interpreter runs this file. Without it, those peers are left out.
For the time series it needs tigramite too.
Likewise BNLEARN_RSCRIPT names an Rscript that has the bnlearn package.
"""

import contextlib
import functools
import io
import json
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np

# RESIT's tests of independence take time with the square of the rows, so it gets only so many.
RESIT_ROWS = 1000
# The peers for time series are told the true number of lags, and give [lag, source, target].
LAGS = 2


def direct_lingam(values):
    import andrey

    return andrey.direct_lingam(values).weighted_adjacency


def ica_lingam(values):
    import andrey

    return andrey.ica_lingam(values, random_state=0).weighted_adjacency


def boss(values):
    """A DAG from the equivalence class that BOSS finds with the Gaussian BIC.

    An undirected edge would always count as an error, and the member nearest the truth would
    flatter it. So the member is picked at random, blind to the truth. The penalty is doubled,
    since the default one lets in many false edges as d grows.
    """
    import andrey

    with warnings.catch_warnings(action="ignore", category=andrey.DataTypeWarning):
        fit = andrey.boss(values, score_func="local_score_BIC_from_cov", lambda_value=2.0, seed=0)
    tails = fit.structure.to_numpy() == 1
    return member_of_class(tails, np.random.default_rng(0))


def member_of_class(cpdag, rng):
    """Direct a CPDAG's two-way edges with no new cycle or collider, by removing sinks in turn."""
    left, dag = cpdag.copy(), np.zeros_like(cpdag)

    def can_be_sink(node):
        linked = left | left.T | np.eye(len(left), dtype=bool)
        no_children = not (left[node] & ~left[:, node]).any()
        return no_children and linked[np.ix_(left[node], linked[node])].all()

    nodes = list(rng.permutation(len(cpdag)))
    while nodes:
        sink = next(filter(can_be_sink, nodes))
        dag[:, sink] = left[:, sink]
        left[sink] = left[:, sink] = False
        nodes.remove(sink)
    return dag


def bnlearn(search, score, values, factors):
    """Run a score search. "bic" stands for the BIC that suits the columns marked as `factors`.

    That for mixed tables allows no edge from a numeric column to a factor.
    """
    if score == "bic" and not factors.all():
        score = "bic-cg" if factors.any() else "bic-g"
    header = ",".join(f"{'f' if factor else 'x'}{at}" for at, factor in enumerate(factors))
    np.savetxt(text := io.StringIO(), values, "%.17g", ",", header=header, comments="")
    words = [os.environ["BNLEARN_RSCRIPT"], Path(__file__).with_name("bnlearn.R"), search, score]
    answer = subprocess.check_output(words, input=text.getvalue(), text=True)
    return np.loadtxt(answer.splitlines()) != 0


def serve():
    """Answer each line of a method and its data with a line of seconds and a matrix."""
    import lingam
    from sklearn.linear_model import RidgeCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import SplineTransformer

    def resit(x):
        splines = make_pipeline(SplineTransformer(8), RidgeCV())
        return lingam.RESIT(splines).fit(np.random.default_rng(0).permutation(x)[:RESIT_ROWS])

    def var_lingam(x):
        return lingam.VARLiNGAM(LAGS, criterion=None).fit(x).adjacency_matrices_.transpose(1, 2, 0)

    def pcmci_plus(x):
        from tigramite.data_processing import DataFrame
        from tigramite.independence_tests.parcorr import ParCorr
        from tigramite.pcmci import PCMCI

        graph = PCMCI(DataFrame(x), ParCorr()).run_pcmciplus(tau_max=LAGS, pc_alpha=0.01)["graph"]
        return 1.0 * np.isin(graph, ["-->", "o-o", "x-x"]).swapaxes(0, 1)

    methods = {
        "VARLiNGAM": var_lingam,
        "PCMCI+": pcmci_plus,
        "RESIT": lambda x: resit(x).adjacency_matrix_,
        "DirectLiNGAM": lambda x: lingam.DirectLiNGAM().fit(x).adjacency_matrix_,
        "ICALiNGAM": lambda x: lingam.ICALiNGAM(random_state=0).fit(x).adjacency_matrix_,
        "bootstrap": lambda x: lingam.DirectLiNGAM().bootstrap(x, 100).get_probabilities(),
    }
    for method, rows in map(json.loads, sys.stdin):
        np.random.seed(0)  # noqa: NPY002 (the bootstrap resamples with the global generator)
        with contextlib.redirect_stdout(sys.stderr):
            seconds, matrix = time_fit(methods[method], np.array(rows))
        print(json.dumps([seconds, matrix.T.tolist()]), flush=True)


@functools.cache
def lingam_process():
    words = [os.environ["LINGAM_PYTHON"], "-W", "ignore", __file__]
    return subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


class Lingam:
    """A method of the `lingam` package. `seconds` is the last fit's time, without the transfer."""

    def __init__(self, method):
        self.method, self.seconds = method, None

    def __call__(self, values):
        process = lingam_process()
        print(json.dumps([self.method, values.tolist()]), file=process.stdin, flush=True)
        if not (answer := process.stdout.readline()):
            raise RuntimeError("The process that LINGAM_PYTHON names has stopped; see its error.")
        self.seconds, matrix = json.loads(answer)
        return np.array(matrix)


def time_fit(peer, values):
    """Return the seconds that a peer's fit takes, and its matrix."""
    start = time.perf_counter()
    matrix = peer(values)
    return getattr(peer, "seconds", time.perf_counter() - start), matrix


PEERS = {"DirectLiNGAM": direct_lingam, "ICA-LiNGAM": ica_lingam, "BOSS": boss}
NONLINEAR, SERIES = {}, {}
if os.environ.get("LINGAM_PYTHON"):
    NONLINEAR["lingam RESIT"] = Lingam("RESIT")
    SERIES |= {"lingam VARLiNGAM": Lingam("VARLiNGAM"), "tigramite PCMCI+": Lingam("PCMCI+")}
    PEERS |= {
        "lingam DirectLiNGAM": Lingam("DirectLiNGAM"),
        "lingam ICA-LiNGAM": Lingam("ICALiNGAM"),
        # The share of 100 resamples in which DirectLiNGAM finds each edge.
        "lingam bootstrap": Lingam("bootstrap"),
    }

if __name__ == "__main__":
    serve()
