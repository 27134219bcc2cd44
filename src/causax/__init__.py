"""Causal structure from tables, on JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from causax.patches import watch
from causax.version import __version__ as __version__

if TYPE_CHECKING:
    from causax import datasets, fdr, kernels, metrics, sampling, simulate
    from causax.batch.many import fit_many, iter_fits
    from causax.methods.compare import compare_models
    from causax.methods.dag.fit import fit_dag
    from causax.methods.factor.fit import fit_factors
    from causax.methods.skeleton.fit import fit_neighbors, fit_skeleton
    from causax.report.write import write_report
    from causax.results import (
        Comparison,
        ConvergenceWarning,
        DagResult,
        Diagnostics,
        FactorResult,
        FailedFit,
        Fits,
        SkeletonResult,
    )
    from causax.results.storage import load
    from causax.sweeps.run import sweep
    from causax.tables import DataError, DataWarning, Knowledge, read_table

__all__ = [
    "Comparison",
    "ConvergenceWarning",
    "DagResult",
    "DataError",
    "DataWarning",
    "Diagnostics",
    "FactorResult",
    "FailedFit",
    "Fits",
    "Knowledge",
    "SkeletonResult",
    "compare_models",
    "datasets",
    "fdr",
    "fit_dag",
    "fit_factors",
    "fit_many",
    "fit_neighbors",
    "fit_skeleton",
    "iter_fits",
    "kernels",
    "load",
    "metrics",
    "read_table",
    "sampling",
    "simulate",
    "sweep",
    "write_report",
]

# Names load on first use, so that `causax --help` and the simulators need not wait for JAX.
_HOMES = {
    "compare_models": "methods.compare",
    "fit_dag": "methods.dag.fit",
    "fit_factors": "methods.factor.fit",
    **dict.fromkeys(["fit_neighbors", "fit_skeleton"], "methods.skeleton.fit"),
    **dict.fromkeys(["fit_many", "iter_fits"], "batch.many"),
    "load": "results.storage",
    "write_report": "report.write",
    "sweep": "sweeps.run",
    **dict.fromkeys(["FailedFit", "Fits", "SkeletonResult"], "results"),
    **dict.fromkeys(["DataError", "DataWarning", "Knowledge", "read_table"], "tables"),
    **dict.fromkeys(
        ["Comparison", "ConvergenceWarning", "DagResult", "Diagnostics", "FactorResult"], "results"
    ),
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"causax.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"causax.{name}")
    raise AttributeError(f"module 'causax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


watch(__name__)
