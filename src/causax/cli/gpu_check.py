"""`causax gpu-check`: do the fits on JAX's devices agree with the CPU's, and how quick are they?"""

import time
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

import causax as cx
from causax.sampling.compiling import cpu_device

# Each is a fit, its options, the tables' columns and rows, and the tables to compare and to time.
_CASES: dict[str, tuple[str, dict[str, Any], int, int, int, int]] = {
    "default DAG": ("fit_dag", {}, 10, 500, 32, 10_000),
    "default DAG, by search": ("fit_dag", {}, 20, 500, 8, 256),
    "paper's schedule": ("fit_dag", {"preset": "paper"}, 10, 500, 8, 1000),
    "comparison": ("compare_models", {}, 5, 500, 8, 256),
}
# Rounding parts two runs of one seed, so they may differ as two seeds do, but not by much more.
_ALLOWED, _SLACK = 2.0, 0.005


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
    cases = {"default DAG": ("fit_dag", {}, 4, 300, 8, 16)} if quick else _CASES
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        differing = [name for name, case in cases.items() if not _agrees(name, *case[:5])]
        if differing:
            raise FloatingPointError(f"The device disagrees with the CPU: {', '.join(differing)}.")
        for name, (fit, options, columns, rows, _, count) in cases.items():
            tables = _tables(columns, rows, count)
            first, later = (_seconds(getattr(cx, fit), tables, options) for _ in range(2))
            timing = f"{later:.2f} s, and {first:.1f} s with compilation"
            print(f"{name}: {count:,} tables (d={columns}, N={rows}) in {timing}", flush=True)
    return "Every check agrees with the CPU."


def _tables(columns: int, rows: int, count: int) -> list[np.ndarray]:
    return [cx.simulate.sparse_dag(columns, rows, seed=n).data.to_numpy() for n in range(count)]


def _agrees(name: str, fit: str, options: dict, columns: int, rows: int, count: int) -> bool:
    tables = _tables(columns, rows, count)

    def measures(**how: Any) -> Iterator[np.ndarray]:
        for result in cx.fit_many(getattr(cx, fit), tables, **how, **options):
            if isinstance(result, cx.Comparison):
                yield np.append(result.scored_dag.edge_probability, result.factors.covariance)
            else:
                yield result.edge_probability if result else np.full((columns, columns), np.nan)

    here = np.array(list(measures(vectorize=True)))
    with jax.default_device(cpu_device()):
        same, other = (np.array(list(measures(seed=seed))) for seed in (0, 1))
    gap, noise = np.abs(here - same).mean(), np.abs(other - same).mean()
    print(f"{name}: mean gap to the CPU {gap:.4f}; between two seeds {noise:.4f}", flush=True)
    return bool(gap <= _ALLOWED * noise + _SLACK)


def _seconds(fit: Any, tables: list[np.ndarray], options: dict[str, Any]) -> float:
    start = time.perf_counter()
    for result in cx.iter_fits(fit, tables, vectorize=True, **options):
        if not result:
            raise FloatingPointError(f"Table {result.name} failed: {result.reason}")
    return time.perf_counter() - start
