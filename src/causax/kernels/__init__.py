"""Pure JAX kernels, each for one chain on one data set. docs/kernels.md is the guide.

The single conditionals are in the submodules, beside the sweeps that call them.
"""

from typing import TYPE_CHECKING

from causax.lazy import lazy_names

if TYPE_CHECKING:
    from causax.kernels.base import Cycle, Data, Kernel, Rules, metropolis
    from causax.kernels.blocked import BlockedFactorGibbs
    from causax.kernels.dag import DagGibbs, DagState
    from causax.kernels.factor import FactorGibbs, FactorModel, FactorState
    from causax.kernels.mixture import Adaptive
    from causax.kernels.noise import Cells, Laplace, Mixture, NoiseFamily, StudentT
    from causax.kernels.order.exact import SubsetSums, every_parent_set
    from causax.kernels.order.moments import Moments
    from causax.kernels.order.relocation import OrderState, PackedSets, Relocation
    from causax.kernels.order.score import Orderings, ParentSets
    from causax.kernels.order.search import ParentSearch
    from causax.kernels.order.shapes import Shapes
    from causax.kernels.partial_correlation import PartialCorrelations, partial_correlation_test
    from causax.kernels.permutation import MaskedLikelihood, OrderingSearch, PermutationMH, Ranks
    from causax.kernels.spike_slab import SparseMatrix, SpikeSlab

__all__ = [
    "Adaptive",
    "BlockedFactorGibbs",
    "Cells",
    "Cycle",
    "DagGibbs",
    "DagState",
    "Data",
    "FactorGibbs",
    "FactorModel",
    "FactorState",
    "Kernel",
    "Laplace",
    "MaskedLikelihood",
    "Mixture",
    "Moments",
    "NoiseFamily",
    "OrderState",
    "OrderingSearch",
    "Orderings",
    "PackedSets",
    "ParentSearch",
    "ParentSets",
    "PartialCorrelations",
    "PermutationMH",
    "Ranks",
    "Relocation",
    "Rules",
    "Shapes",
    "SparseMatrix",
    "SpikeSlab",
    "StudentT",
    "SubsetSums",
    "every_parent_set",
    "metropolis",
    "partial_correlation_test",
]

__getattr__, __dir__ = lazy_names(__name__)
