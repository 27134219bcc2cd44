"""What every batched test of conditional independence has."""

import abc
import contextlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, Real, Shaped
from numpy.typing import ArrayLike
from scipy.special import chdtrc, gammaln

from causax.sampling.compiling import cpu_device

# Most false links are separated by this many variables, so such sets are tested on any rows.
SMALL_SET = 2
# NumPy is quickest on about this many numbers at a time, which stay in a core's cache.
CACHED_CELLS = 2**17
# Tests are listed this many at a time, which bounds their memory and hides each call's overhead.
BLOCK_TESTS = 2**16

Index = Int[np.ndarray, " test"]
Given = Int[np.ndarray, "test size"]
PerTest = Float[np.ndarray, " test"]
Mask = Bool[np.ndarray, " test"]
Targets = Int[np.ndarray, " target"]


class IndependenceTest(abc.ABC):
    """Tests of `x[i]` against `y[i]` given `given[i]`, all column numbers; -1 in `given` is unused.

    Calling a test returns p-values, with NaN where the data cannot support the test. The searches
    compare `evidence` instead, which falls as the p-value rises and does not underflow.
    """

    name: str
    columns: int

    def __call__(self, x: ArrayLike, y: ArrayLike, given: ArrayLike | None = None) -> PerTest:
        return self.p_value(self.evidence(*self._checked(x, y, given)))

    def __getstate__(self) -> dict[str, Any]:
        # JAX would cut its 64-bit arrays to 32 bits on loading them.
        return jax.device_get(vars(self))

    @abc.abstractmethod
    def evidence(self, x: Index, y: Index, given: Given) -> PerTest:
        """Measure dependence. Unless `p_value` and `evidence_at` are replaced, it is -log p."""

    def p_value(self, evidence: PerTest) -> PerTest:
        return np.exp(-evidence)

    def evidence_at(self, p_value: float) -> float:
        return float(-np.log(p_value))

    def associated(self, targets: Targets, least: float) -> tuple[Index, Index, PerTest]:
        """List, by target, the pairs whose evidence given nothing is at least `least`, or NaN."""
        place = np.full(self.columns, len(targets))
        place[targets] = np.arange(len(targets))
        parts, step = [], 1 + BLOCK_TESTS // self.columns
        for first in range(0, len(targets), step):
            # A pair of targets is tested once.
            row, y = np.nonzero(place > place[targets[first : first + step], None])
            x = targets[first + row]
            evidence = self.evidence(x, y, _none(x))
            kept = ~(evidence < least)
            both = kept & (place[y] < len(targets))
            parts += [(x[kept], y[kept], evidence[kept]), (y[both], x[both], evidence[both])]
        x, y, evidence = map(np.concatenate, zip(*parts, strict=True))
        order = np.lexsort((y, x))
        return x[order], y[order], evidence[order]

    def confirm(self, x: Index, y: Index, given: Given, evidence: PerTest) -> PerTest:
        """Lower the `evidence` of the links that survive, by a check too slow for every test."""
        return evidence

    def forced(self, x: Index, y: Index, given: Given) -> PerTest:
        """Return evidence by a test that suits sparse strata, and so skips no set as too large."""
        return self.evidence(x, y, given)

    def explains(self, x: Index, y: Index, given: Given) -> Mask:
        """Mark the sets that could account for their pair's association."""
        return np.ones(len(x), bool)

    def unexplained(self, x: Index, y: Index) -> PerTest:
        """Return the nats of x that y leaves unexplained, over all rows; infinite for numbers."""
        return np.full(len(x), np.inf)

    def crowded(self) -> Index:
        """Return the variables with so few rows a category that their associations can hide."""
        return np.arange(0)

    def ordered(self, x: Index, y: Index) -> tuple[PerTest, Given]:
        """Test pairs given all that precedes the later end, in a guess at the causal order.

        Returns the evidence, or NaN, and the sets. The pairs must be of one table.
        """
        return np.full(len(x), np.nan), _none(x)

    def _checked(self, x: Any, y: Any, given: Any) -> tuple[Index, Index, Given]:
        given = np.atleast_2d(given if given is not None and np.size(given) else np.arange(0))
        x, y, _ = np.broadcast_arrays(x, y, np.arange(len(given)))
        given = np.broadcast_to(given, (len(x), given.shape[1]))
        for name, index, least in ("x", x, 0), ("y", y, 0), ("given", given, -1):
            if index.dtype.kind not in "iu" or ((index < least) | (index >= self.columns)).any():
                raise ValueError(f"{name} must hold column numbers from 0 to {self.columns - 1}")
        return x.astype(np.intp), y.astype(np.intp), given.astype(np.intp)


def log_tail(statistic: Real[np.ndarray, " test"], degrees: Real[np.ndarray, " test"]) -> PerTest:
    """Return the log of the chi-square tail, however small; NaN with no degrees of freedom."""
    degrees = np.where(degrees > 0, degrees, np.nan)
    tail = chdtrc(degrees, np.maximum(statistic, 0))
    found, far = np.log(np.maximum(tail, 1e-300)), tail < 1e-280
    shape, half = degrees[far] / 2, statistic[far] / 2
    # The first two terms of the continued fraction, which has long since converged out here.
    fraction = half + 1 - shape + (shape - 1) / (half + 3 - shape)
    found[far] = shape * np.log(half) - half - gammaln(shape) - np.log(fraction)
    return found


def simes(one: PerTest, other: PerTest) -> PerTest:
    """Join two tests of one hypothesis by Simes's rule. All three figures are -log p."""
    return np.maximum(np.maximum(one, other) - np.log(2), np.minimum(one, other))


def packed(given: Given) -> Int[np.ndarray, "test used"]:
    """Move the variables of each set to the front, and drop the columns that are then unused."""
    given = np.sort(given, axis=1)[:, ::-1]
    return given[:, : np.count_nonzero(given.max(axis=0, initial=-1) >= 0)]


def rounded_up(size: ArrayLike, least: int, digits: int) -> np.ndarray:
    """Round sizes up to a few binary `digits`, so that nearby shapes share compiled programs."""
    fraction, exponent = np.frexp(np.maximum(np.asarray(size), least))
    return np.ldexp(np.ceil(fraction * 2**digits), exponent - digits).astype(np.intp)


def padded(table: Shaped[np.ndarray, "column row"]) -> Shaped[np.ndarray, "columns rows"]:
    """Add columns and rows of zeros, up to a shape that nearby tables share."""
    columns, rows = table.shape
    shape = rounded_up(columns, least=16, digits=2), rounded_up(rows, least=128, digits=3)
    larger = np.zeros(shape, table.dtype)
    larger[:columns, :rows] = table
    return larger


def blocks(count: int, cells_each: int) -> list[slice]:
    """Cut a range into pieces that fit in the cache."""
    step = 1 + CACHED_CELLS // cells_each
    return [slice(first, first + step) for first in range(0, count, step)]


def in_chunks(kernel: Callable[[Any], Any], size: int, batch: Any) -> np.ndarray:
    """Apply a compiled kernel along the last axis of a pytree's arrays, in chunks of one `size`."""
    arrays, structure = jax.tree.flatten(batch)
    count, parts = arrays[0].shape[-1], []
    for first in range(0, count, size):
        chunk = [array[..., first : first + size] for array in arrays]
        if (spare := first + size - count) > 0:
            padding = [np.zeros((*array.shape[:-1], spare), array.dtype) for array in chunk]
            chunk = [np.concatenate(both, axis=-1) for both in zip(chunk, padding, strict=True)]
        parts.append(np.asarray(kernel(jax.tree.unflatten(structure, chunk))))
    return np.concatenate(parts, axis=-1)[..., :count]


@contextlib.contextmanager
def precisely() -> Any:
    """Use float64 on the CPU: the host waits on each small chunk, which would idle a GPU."""
    with jax.enable_x64(True), jax.default_device(cpu_device()):
        yield


def _none(tests: Index) -> Given:
    return np.empty((len(tests), 0), np.intp)


def strata_of(
    levels: Int[np.ndarray, "test size"],
) -> tuple[Int[np.ndarray, " stratum"], Index, Int[np.ndarray, "size stratum"]]:
    """List every combination of each test's given categories.

    Returns the test of each stratum, each test's first stratum, and `[place, stratum]` categories.
    """
    levels = levels.astype(np.uint32)
    counts = levels.prod(axis=1, dtype=np.intp)
    test, starts = np.arange(len(levels)).repeat(counts), counts.cumsum() - counts
    number = (np.arange(len(test)) - starts[test]).astype(np.uint32)
    level = np.empty((levels.shape[1], len(test)), np.uint32)
    for place, column in enumerate(levels.T):
        number, level[place] = np.divmod(number, column[test])
    return test, starts, level


class CustomTest(IndependenceTest):
    """A user's test, or function from (x, y, given) to p-values, with the columns renumbered."""

    def __init__(self, test: Callable[..., ArrayLike], numbers: Index) -> None:
        self.name = str(getattr(test, "name", None) or getattr(test, "__name__", "custom"))
        self.columns, self._test, self._numbers = len(numbers), test, np.append(numbers, -1)

    def evidence(self, x: Index, y: Index, given: Given) -> PerTest:
        if not len(x):
            return np.empty(0)
        arguments = (self._numbers[part] for part in (x, y, packed(given)))
        p_values = np.asarray(self._test(*arguments), float)
        if p_values.shape != x.shape:
            raise ValueError(
                f"The test {self.name!r} must return one p-value for each of the {len(x)} tests;"
                f" it returned an array of shape {p_values.shape}."
            )
        if (wrong := p_values[(p_values < 0) | (p_values > 1)]).size:
            raise ValueError(f"The test {self.name!r} returned {wrong[0]}, which is no p-value.")
        return -np.log(np.maximum(p_values, np.finfo(float).smallest_subnormal))
