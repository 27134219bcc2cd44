"""A checked table, made ready for the samplers."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray, UInt32

from causax.checks import check_whole
from causax.kernels import Data
from causax.results import ConvergenceWarning, Diagnostics
from causax.sampling.compiling import cpu_device
from causax.tables import DataWarning, Table

# Below this variance in some direction, float32 cannot resolve the noise.
_NEARLY_SINGULAR = 1e-3
# The error of a float32 variance, which a log likelihood multiplies by the rows.
_ROUNDING = 5e-8
# On a smaller table a GPU mostly waits between launches, and the CPU is several times quicker.
_GPU_CELLS = 150_000


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """One data set and its seed. `precise` asks for float64 whatever the table looks like."""

    table: Table
    seed: int
    precise: bool = False

    def __post_init__(self) -> None:
        check_whole("seed", self.seed, 0)

    @property
    def names(self) -> list[str]:
        """The names of the modelled columns."""
        return [self.table.names[column] for column in self.table.used]

    @functools.cached_property
    def least_variance(self) -> float:
        """The variance of the thinnest direction, or 1 if there are too few rows to tell."""
        values = self.table.values
        if len(values) < 2 * values.shape[1]:
            return 1.0
        return max(float(np.linalg.eigvalsh(values.T @ values / len(values))[0]), 1e-14)

    @property
    def double(self) -> bool:
        """Whether the samplers need float64."""
        least = max(_NEARLY_SINGULAR, _ROUNDING * len(self.table.values))
        return self.precise or self.least_variance < least

    @contextlib.contextmanager
    def computing(self) -> Iterator[None]:
        """Set the precision and, unless the caller has chosen one, the device."""
        device = jax.default_device.value
        if device is None and self.table.values.size < _GPU_CELLS:
            device = cpu_device()
        with jax.enable_x64(self.double), jax.default_device(device):
            yield

    def penalised(self, mean_log_likelihood: float, weights: Float[np.ndarray, "... p q"]) -> float:
        """Estimate a log posterior from draws, by charging BIC's price for each weight."""
        # A posterior mean is already half a nat below the maximum for each weight.
        price = (np.log(len(self.table.values)) - 1) / 2
        return float(mean_log_likelihood - price * np.count_nonzero(weights, axis=(-2, -1)).mean())

    def entropy(self, stage: str) -> np.random.SeedSequence:
        """Return the source of one stage's random numbers."""
        return np.random.SeedSequence(int(self.seed), spawn_key=tuple(stage.encode()))

    def words(self, stage: str) -> UInt32[np.ndarray, " 2"]:
        """Return one stage's seed, for `as_key`."""
        return self.entropy(stage).generate_state(2)

    def widen(self, array: np.ndarray, axes: int) -> np.ndarray:
        """Give the last `axes` axes a place for every input column, with zero if set aside."""
        size = len(self.table.names)
        wide = np.zeros(array.shape[: array.ndim - axes] + (size,) * axes, array.dtype)
        place: Any = ..., *np.ix_(*[self.table.used] * axes)
        wide[place] = array
        return wide

    def lengthen(self, array: Float[np.ndarray, "row ..."]) -> Float[np.ndarray, "input_row ..."]:
        """Give the first axis a place for every input row, with NaN if left out."""
        long = np.full((self.table.n_input_rows, *array.shape[1:]), np.nan)
        long[self.table.rows] = array
        return long

    def labels(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Return the fields that every result has."""
        table = self.table
        settings = settings | {"seed": int(self.seed), "precision": 64 if self.double else 32}
        return dict(
            names=table.names, settings=settings, set_aside=table.set_aside, notes=table.notes
        )


def padded_length(rows: int) -> int:
    """Round up to 9 or 12 times a power of two, so that similar tables share compiled code.

    Round numbers of rows, such as 500 and 1000, lie well inside their ranges.
    """
    unit = 16
    while 12 * unit < rows:
        unit *= 2
    return 9 * unit if rows <= 9 * unit else 12 * unit


def batch_data(tables: Sequence[Table]) -> Data:
    """Stack tables of one width, padded to one length."""
    length = padded_length(max(len(table.values) for table in tables))
    dtype = np.float64 if jax.enable_x64.value else np.float32
    values = np.zeros((len(tables), tables[0].values.shape[1], length), dtype)
    mask = np.zeros((len(tables), 1, length), bool)
    for index, table in enumerate(tables):
        values[index, :, : len(table.values)] = table.values.T
        mask[index, :, : len(table.values)] = True
    return Data(values, mask)  # type: ignore[arg-type]


def batch_keys(problems: Sequence[Problem], stage: str) -> PRNGKeyArray:
    """Return each problem's key for one stage."""
    return as_key(jax.device_put(np.stack([problem.words(stage) for problem in problems])))


def as_key(words: Any) -> PRNGKeyArray:
    """Turn seeds into keys. Inside compiled code this costs nothing."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def warn_of_notes(notes: Sequence[str]) -> None:
    """Tell the caller of a `fit_*` what was done to the table, or what it cannot show."""
    for note in notes:
        warnings.warn(note, DataWarning, stacklevel=3)


def warn_of_problems(model: str, diagnostics: Diagnostics) -> None:
    """Tell the caller of a `fit_*` what went wrong with the chains."""
    for problem in diagnostics.problems:
        warnings.warn(f"{model}: {problem}", ConvergenceWarning, stacklevel=3)
