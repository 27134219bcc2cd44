"""`causax gpu-check`: do the fits on JAX's devices agree with the CPU's, and how quick are they?"""

import functools
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

import causax as cx
from causax import kernels
from causax.sampling.compiling import cpu_device

Tables = Float[np.ndarray, "table row variable"]
# The seconds that some fits took, and numbers to compare, which are NaN for a fit that failed.
Timed = tuple[float, Float[np.ndarray, "table measure"]]

# Rounding parts two runs of one seed, so they may differ as two seeds do, but not by much more.
_ALLOWED, _SLACK = 2.0, 0.005
# The few tables that are compared cannot show whether the CPU fails on a share as small as this.
_RARE = 0.01


class _Case(NamedTuple):
    """A way to fit many tables from a seed. The CPU fits the first few, to be `compared`."""

    name: str
    run: Callable[[Tables, int], Timed]
    columns: int
    tables: int
    compared: int
    target: float | None = None
    rows: int = 500


def gpu_check(quick: bool = False) -> str:
    """Print each check as it ends, and raise if any disagrees."""
    devices = jax.local_devices()
    if devices[0].platform == "cpu" and not quick:
        raise ValueError(
            "JAX sees no GPU; install the extra with pip install '.[cuda]'."
            " --quick runs the same code on the CPU."
        )
    if cpu_device() is None:
        raise ValueError("The checks need the CPU too; leave it in JAX_PLATFORMS.")
    print(f"JAX {jax.__version__} on {len(devices)} x {devices[0].device_kind}", flush=True)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        differing = [case.name for case in _cases(quick) if not _agrees(case)]
    if differing:
        raise FloatingPointError(f"The device disagrees with the CPU: {', '.join(differing)}.")
    return "Every check agrees with the CPU."


def _cases(quick: bool) -> list[_Case]:
    program = jax.jit(jax.vmap(kernels.DagPosterior()))
    dags = functools.partial(_by_fit_many, cx.fit_dag)
    defaults = [
        _Case("DagPosterior", functools.partial(_by_program, program), 10, 10_000, 32, 0.5),
        _Case("fit_many", dags, 10, 10_000, 32, 2.0),
    ]
    if quick:
        return [case._replace(columns=4, rows=300, tables=8, compared=8) for case in defaults]
    return [
        *defaults,
        _Case("fit_many, by search", dags, 20, 256, 8),
        _Case("fit_many, paper's schedule", functools.partial(dags, preset="paper"), 10, 1000, 8),
        _Case(
            "fit_many, comparison", functools.partial(_by_fit_many, cx.compare_models), 5, 256, 8
        ),
    ]


def _agrees(case: _Case) -> bool:
    """Time a case, and compare the fits that were timed with the CPU's."""
    tables = _tables(case.columns, case.rows, case.tables)
    (first, _), (seconds, here) = case.run(tables, 0), case.run(tables, 0)
    target = f" (target for 10,000 at d=10 on an H100: {case.target:g} s)" if case.target else ""
    failed = np.isnan(here).any(axis=1)
    print(
        f"{case.name}: {case.tables:,} tables (d={case.columns}, N={case.rows}) in {seconds:.2f} s"
        f"{target}, and {first:.1f} s with compilation; {failed.sum():,} failed",
        flush=True,
    )
    with jax.default_device(cpu_device()):
        same, other = (case.run(tables[: case.compared], seed)[1] for seed in (0, 1))
    # A table that the CPU cannot fit says nothing of the device.
    fitted = ~np.isnan(same + other).any(axis=1)
    gap, noise = (np.abs(found - same)[fitted].mean() for found in (here[: case.compared], other))
    print(f"{case.name}: mean gap to the CPU {gap:.4f}; between two seeds {noise:.4f}", flush=True)
    return bool(gap <= _ALLOWED * noise + _SLACK and failed.mean() <= 1 - fitted.mean() + _RARE)


@functools.lru_cache(maxsize=1)
def _tables(columns: int, rows: int, count: int) -> Tables:
    return np.array([cx.simulate.sparse_dag(columns, rows, seed=n).data for n in range(count)])


def _by_program(program: Callable[..., Any], tables: Tables, seed: int) -> Timed:
    """Time the pure program, on tables that are already on the device."""
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), np.arange(len(tables)))
    keys, x = jax.block_until_ready((keys, jax.device_put(tables.astype(np.float32))))
    start = time.perf_counter()
    found = jax.block_until_ready(program(keys, x))
    seconds = time.perf_counter() - start
    probability, status = jax.device_get((found.edge_probability, found.status))
    return seconds, np.where(status[:, None] == 0, probability.reshape(len(tables), -1), np.nan)


def _by_fit_many(fit: Callable[..., Any], tables: Tables, seed: int, **options: Any) -> Timed:
    """Time the whole path, from an array on the host to labelled results."""
    # The CPU's own fits take its usual loop, so that --quick also compares two programs.
    vectorize = jax.default_device.value != cpu_device()
    start = time.perf_counter()
    fits = cx.fit_many(fit, tables, seed=seed, vectorize=vectorize, **options)
    seconds = time.perf_counter() - start
    measures = [_measures(result) if result else np.nan for result in fits]
    return seconds, np.reshape(np.broadcast_arrays(*measures), (len(tables), -1))


def _measures(result: Any) -> np.ndarray:
    if isinstance(result, cx.Comparison):
        return np.append(result.scored_dag.edge_probability, result.factors.covariance)
    return result.edge_probability
