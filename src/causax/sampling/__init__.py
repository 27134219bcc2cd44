"""The driver that runs kernels, and measures of convergence. It knows no one model."""

from typing import TYPE_CHECKING

from causax.lazy import lazy_names

if TYPE_CHECKING:
    from causax.sampling.convergence import effective_sample_size, r_hat
    from causax.sampling.driver import Samples, Schedule, sample, sample_many
    from causax.sampling.layout import take

__all__ = ["Samples", "Schedule", "effective_sample_size", "r_hat", "sample", "sample_many", "take"]

__getattr__, __dir__ = lazy_names(__name__)
