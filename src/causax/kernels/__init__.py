"""Pure JAX kernels, each for one chain on one data set. docs/kernels.md is the guide.

The single conditionals are in the submodules, beside the sweeps that call them.
"""

from typing import TYPE_CHECKING

from causax.lazy import lazy_names

if TYPE_CHECKING:
    from causax.kernels.augmentations.base import Augmentation, Completion
    from causax.kernels.augmentations.missing import MissingCells
    from causax.kernels.base import Data, Kernel, Rules, metropolis
    from causax.kernels.blocked import BlockedFactorGibbs
    from causax.kernels.correlated import Correlated
    from causax.kernels.cycle import Cycle
    from causax.kernels.dag import DagGibbs, DagState
    from causax.kernels.design import Design
    from causax.kernels.edge_prior import EdgePrior, IndependentEdges, LearnedSparsity
    from causax.kernels.factor import FactorGibbs, FactorModel, FactorState
    from causax.kernels.families import Family, Response, Scale
    from causax.kernels.hidden import HiddenCauses, HiddenState
    from causax.kernels.mixture import Adaptive
    from causax.kernels.nodes.additive.model import Additive
    from causax.kernels.nodes.base import NodeModel
    from causax.kernels.nodes.by_site import BySite
    from causax.kernels.nodes.linear.model import Linear
    from causax.kernels.nodes.linear.subsets import every_parent_set
    from causax.kernels.nodes.moments import Moments
    from causax.kernels.nodes.sets import Orderings, ParentSets
    from causax.kernels.noise import Cells, Laplace, Mixture, NoiseFamily, StudentT
    from causax.kernels.order.exact import SubsetSums
    from causax.kernels.order.posterior import DagPosterior
    from causax.kernels.order.relocation import OrderState, PackedSets, Relocation
    from causax.kernels.order.samplers import Exact, Listed, Searched
    from causax.kernels.order.search import ParentSearch
    from causax.kernels.order.shapes import Shapes
    from causax.kernels.order.state import Posterior, Stage, Status
    from causax.kernels.partial_correlation import PartialCorrelations, partial_correlation_test
    from causax.kernels.permutation import MaskedLikelihood, OrderingSearch, PermutationMH, Ranks
    from causax.kernels.simple_structure import SimpleStructure
    from causax.kernels.spike_slab import SparseMatrix, SpikeSlab
    from causax.kernels.unmixing import Unmixing

__all__ = [
    "Adaptive",
    "Additive",
    "Augmentation",
    "BlockedFactorGibbs",
    "BySite",
    "Cells",
    "Completion",
    "Correlated",
    "Cycle",
    "DagGibbs",
    "DagPosterior",
    "DagState",
    "Data",
    "Design",
    "EdgePrior",
    "Exact",
    "FactorGibbs",
    "FactorModel",
    "FactorState",
    "Family",
    "HiddenCauses",
    "HiddenState",
    "IndependentEdges",
    "Kernel",
    "Laplace",
    "LearnedSparsity",
    "Linear",
    "Listed",
    "MaskedLikelihood",
    "MissingCells",
    "Mixture",
    "Moments",
    "NodeModel",
    "NoiseFamily",
    "OrderState",
    "OrderingSearch",
    "Orderings",
    "PackedSets",
    "ParentSearch",
    "ParentSets",
    "PartialCorrelations",
    "PermutationMH",
    "Posterior",
    "Ranks",
    "Relocation",
    "Response",
    "Rules",
    "Scale",
    "Searched",
    "Shapes",
    "SimpleStructure",
    "SparseMatrix",
    "SpikeSlab",
    "Stage",
    "Status",
    "StudentT",
    "SubsetSums",
    "Unmixing",
    "every_parent_set",
    "metropolis",
    "partial_correlation_test",
]

__getattr__, __dir__ = lazy_names(__name__)
