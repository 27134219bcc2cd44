"""Causal structure from tables, on JAX."""

import sys
from typing import TYPE_CHECKING

from causax.lazy import lazy_names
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
        LaggedDagResult,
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
    "LaggedDagResult",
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
__getattr__, __dir__ = lazy_names(__name__)
watch(sys.modules[__name__])
