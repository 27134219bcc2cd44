"""Sending a table's large batches of partial correlations to a GPU, where that should pay.

Work is counted in entries: the correlations among a test's variables. A core takes 5 to 12 ns
for each. The limits below are reasoned from the usual costs of a GPU, and not measured on one.
"""

import collections
import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from causax.fdr.independence import PerTest, in_chunks
from causax.kernels.partial_correlation import partial_correlations_in
from causax.sampling.compiling import compiled, on_cpu

# A call's copies, launches and wait take about 0.5 ms, a third of what these cost a CPU.
_LEAST_ENTRIES = 2**18
# Each size of test compiles for about 0.5 s, so it moves only when the CPU has spent that on it.
# A fit then never takes much over twice as long as it would have on the better device.
_COMPILE_ENTRIES = 2**26
# Calls have one shape, which holds most batches whole and takes tens of megabytes.
_CHUNK_ENTRIES = 2**20
# A larger matrix, of over 11,000 columns, could crowd a small GPU.
_MOST_BYTES = 2**30


class Offload:
    """The correlations of one table, or of several one below another, and their copy on a GPU."""

    def __init__(self, correlations: Float[np.ndarray, "variable column"]) -> None:
        self._correlations: Any = correlations
        self._entries_so_far: collections.Counter[int] = collections.Counter()

    def __getstate__(self) -> dict[str, Any]:
        return jax.device_get(vars(self))

    def pays(self, size: int, tests: int) -> bool:
        """Count a batch of tests of `size` variables, and say whether a GPU should take it."""
        entries = tests * _entries(size)
        if entries < _LEAST_ENTRIES or self._correlations.nbytes > _MOST_BYTES or on_cpu():
            return False
        self._entries_so_far[size] += entries
        return self._entries_so_far[size] >= _COMPILE_ENTRIES

    def partial_correlations(self, variables: Int[np.ndarray, "place test"]) -> PerTest:
        """Run tests on JAX's default device. After the first batch, only their numbers go there."""
        chunk = 1 + _CHUNK_ENTRIES // _entries(len(variables))
        with jax.enable_x64(True):
            self._correlations = jax.device_put(self._correlations)
            kernel = functools.partial(compiled(partial_correlations_in), self._correlations)
            return in_chunks(kernel, chunk, variables.astype(np.int32))


def _entries(size: int) -> int:
    return size * (size - 1) // 2
