"""One offline HTML page, from results."""

from causax.report.batch import render_batch
from causax.report.fit import render

__all__ = ["render", "render_batch"]
