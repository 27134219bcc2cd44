"""What the fits return: NumPy arrays with names."""

from causax.results.checks import Check
from causax.results.comparison import Comparison
from causax.results.dag import BestOrderings, DagResult
from causax.results.diagnostics import ConvergenceWarning, Diagnostics
from causax.results.draws import EdgeDraws
from causax.results.effects import Effect
from causax.results.factors import FactorResult
from causax.results.lagged import LaggedDagResult
from causax.results.many import FailedFit, Fits
from causax.results.skeleton import SkeletonResult

__all__ = [
    "BestOrderings",
    "Check",
    "Comparison",
    "ConvergenceWarning",
    "DagResult",
    "Diagnostics",
    "EdgeDraws",
    "Effect",
    "FactorResult",
    "FailedFit",
    "Fits",
    "LaggedDagResult",
    "SkeletonResult",
]
