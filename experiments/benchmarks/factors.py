"""Wide factor models beside scikit-learn's varimax and mofapy2, and the speed of the verdict.

mofapy2 is left out unless it is installed, or MOFA_PYTHON names an interpreter that has it.
"""

import functools
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
import types
from pathlib import Path

import numpy as np
from common import main, timed
from scipy.optimize import linear_sum_assignment
from scipy.signal import lfilter
from sklearn.decomposition import FactorAnalysis

import causax as cx
from causax import metrics, simulate

MOFA = """
import sys, time, numpy as np
from mofapy2.run.entry_point import entry_point
values, start, model = np.load(sys.argv[1]), time.perf_counter(), entry_point()
model.set_data_options(scale_views=False)
model.set_data_matrix([[values]], likelihoods=["gaussian"])
model.set_model_options(factors=int(sys.argv[2]), spikeslab_weights=True, ard_weights=True)
model.set_train_options(seed=0, quiet=True)
model.build()
model.run()
seconds, nodes = time.perf_counter() - start, model.model.nodes
loadings = nodes["W"].getExpectation()[0] * nodes["Z"].getExpectation().std(axis=0)
np.savez(sys.argv[1] + ".npz", loadings=loadings.T, seconds=seconds)
"""


def table(d, n, factors, seed):
    options = {"density": 0.12, "noise": "laplace", "noise_variance": 1.0}
    return simulate.factor_model(d, n, factors=factors, seed=seed, **options)


def error(loadings, truth):
    fit = types.SimpleNamespace(loadings=loadings, inclusion_probability=np.ones_like(loadings))
    return metrics.score_loadings(fit, truth.loadings)["loading_error"]


def calibration(fit, truth):
    """The mean gap between probability and frequency, over ten bins of the paired loadings."""
    true, found = linear_sum_assignment(-np.abs(truth.loadings @ fit.loadings.T))
    chance = np.pad(np.zeros_like(truth.loadings), ((0, len(fit.loadings) - len(found)), (0, 0)))
    chance[true] = fit.inclusion_probability[found]
    chance[len(truth.loadings) :] = np.delete(fit.inclusion_probability, found, axis=0)
    gaps = chance.copy()
    gaps[: len(truth.loadings)] -= truth.loadings != 0
    bins = np.minimum(10 * chance, 9).astype(int)
    return np.abs(np.bincount(bins.ravel(), gaps.ravel())).sum() / gaps.size


def ours(data, truth, **options):
    cpu = time.process_time()
    seconds, fit = timed(functools.partial(cx.fit_factors, data, **options))
    return {
        "seconds": seconds,
        "CPU seconds": time.process_time() - cpu,
        **metrics.score_loadings(fit, truth.loadings),
        "calibration": calibration(fit, truth),
        "converged": float(fit.diagnostics.converged),
    }


def varimax(truth):
    model = FactorAnalysis(len(truth.loadings), rotation="varimax", random_state=0)
    seconds, _ = timed(lambda: model.fit(truth.data))
    return {"seconds": seconds, "loading_error": error(model.components_, truth)}


def mofa(truth, python):
    """It is allowed four or five spare factors, which its prior switches off."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "table.npy"), truth.data.to_numpy())
        room = str(len(truth.loadings) // 7 + len(truth.loadings) + 3)
        subprocess.run([python, "-c", MOFA, path, room], check=True, capture_output=True)
        with np.load(f"{path}.npz") as found:
            seconds, loadings = float(found["seconds"]), found["loadings"]
    return {"seconds": seconds, "loading_error": error(loadings, truth)}


def averaged(rows):
    return {name: np.mean([row[name] for row in rows]) for name in rows[0]}


def wide(quick):
    """Means over tables with 12% of their loadings in use, compiled. varimax is told the count."""
    python = os.environ.get("MOFA_PYTHON", importlib.util.find_spec("mofapy2") and sys.executable)
    for d, factors, tables in [(120, 2, 1)] if quick else [(300, 8, 5), (5000, 15, 2)]:
        truths = [table(d, 200, factors, seed) for seed in range(tables)]
        if not quick:
            cx.fit_factors(truths[0].data)
        methods = {"fit_factors": lambda own: ours(own.data, own), "varimax": varimax}
        methods |= {"mofapy2": functools.partial(mofa, python=python)} if python else {}
        for name, method in methods.items():
            yield {"columns": d, "method": name, **averaged(list(map(method, truths)))}


def remembered(values, memory):
    return lfilter([1], [1, -memory], values, axis=0)


def with_rows(kind, data, seed):
    """Return a table whose innovations, or whose rows within units, are `data`, and its options."""
    rng = np.random.default_rng(seed)
    if kind == "clustered":
        unit = np.arange(len(data)) // 10
        levels = 2 * rng.normal(size=(unit.max() + 1, data.shape[1]))
        return (data + levels[unit]).assign(unit=unit), {"unit": "unit"}
    if kind == "missing 20%":
        return data.mask(rng.random(data.shape) < 0.2), {}
    memory = {"independent": 0, "AR(1) 0.9": 0.9, "random walk": 1}[kind]
    return data * 0 + remembered(data.to_numpy(), memory), {}


def rows(quick):
    """Loadings at 500 rows and 60 columns, and verdicts at 5 columns, when rows are not plain."""
    kinds = "independent", "missing 20%", "AR(1) 0.9", "random walk", "clustered"
    for kind in kinds[2:3] if quick else kinds:
        found = []
        for seed in range(1 if quick else 3):
            truth = table(60, 500, 4, seed)
            data, options = with_rows(kind, truth.data, seed)
            padded = np.pad(truth.loadings, ((0, 0), (0, len(options))))
            found.append(ours(data, types.SimpleNamespace(loadings=padded), **options))
            for model, make in {"dag": simulate.lingam, "factor": simulate.factor_model}.items():
                if not quick and kind != kinds[1]:
                    data, options = with_rows(kind, make(5, 500, seed=seed).data, seed)
                    verdict = cx.compare_models(data, model="linear", **options)
                    found[-1][f"right: {model}"] = float(verdict.preferred == model)
        yield {"rows": kind, **averaged(found)}


def verdict(quick):
    """`compare_models` on 2,000 rows: compiled, except at 100 columns."""
    makers = {
        "DAG": simulate.sparse_dag,
        "few factors": lambda d, n, seed: simulate.factor_model(d, n, factors=d // 5, seed=seed),
    }
    for d, truth in [] if quick else [(25, own) for own in makers] + [(100, "DAG")]:
        data = makers[truth](d, 2000, seed=0).data
        compare = functools.partial(cx.compare_models, data)
        if d < 100:
            compare()
        cpu = time.process_time()
        seconds, found = timed(compare)
        times = {"seconds": seconds, "CPU seconds": time.process_time() - cpu}
        times["of which fit_dag"] = timed(functools.partial(cx.fit_dag, data))[0]
        yield {"columns": d, "truth": truth, **times, **found.verdict, "settled": found.settled}


if __name__ == "__main__":
    main(__doc__, wide, rows, verdict)
