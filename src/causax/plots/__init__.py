"""Matplotlib figures, from arrays and names.

Each function draws on its first argument: an empty Figure, which it sizes, or an Axes of yours.
"""

from causax.plots.curves import comparison, discoveries
from causax.plots.effects import EdgeCurve, edge_curves, responses
from causax.plots.graphs import graph, skeleton
from causax.plots.matrices import loadings, matrix
from causax.plots.panels import residuals, traces

__all__ = [
    "EdgeCurve",
    "comparison",
    "discoveries",
    "edge_curves",
    "graph",
    "loadings",
    "matrix",
    "residuals",
    "responses",
    "skeleton",
    "traces",
]
