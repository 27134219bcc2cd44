"""Batched tests of conditional independence, local search, and false discovery rate procedures.

docs/skeleton.md is the guide.
"""

from typing import TYPE_CHECKING

from causax.lazy import lazy_names

if TYPE_CHECKING:
    from causax.fdr.correlation import FisherZ, RankFisherZ
    from causax.fdr.g_squared import GSquared
    from causax.fdr.independence import IndependenceTest
    from causax.fdr.mixed import MixedTest

__all__ = ["FisherZ", "GSquared", "IndependenceTest", "MixedTest", "RankFisherZ"]

__getattr__, __dir__ = lazy_names(__name__)
