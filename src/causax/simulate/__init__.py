"""Simulated tables whose true structure is known.

Every matrix is ``[source, target]``, and loadings are ``[factor, variable]``.
"""

from causax.simulate.dags import linear, lingam, sparse_dag
from causax.simulate.discrete import DiscreteSimulation, discrete
from causax.simulate.factors import factor_model
from causax.simulate.hidden import confounded
from causax.simulate.mechanisms import MixedSimulation
from causax.simulate.mixed import mixed
from causax.simulate.noise import NOISES
from causax.simulate.series import SeriesSimulation, series
from causax.simulate.simulation import Simulation

__all__ = [
    "NOISES",
    "DiscreteSimulation",
    "MixedSimulation",
    "SeriesSimulation",
    "Simulation",
    "confounded",
    "discrete",
    "factor_model",
    "linear",
    "lingam",
    "mixed",
    "series",
    "sparse_dag",
]
