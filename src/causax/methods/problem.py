"""A checked table, made ready for the samplers."""

import dataclasses
import functools
from typing import Any

import numpy as np
from jaxtyping import Float, UInt32

from causax.checks import check_whole
from causax.kernels import Data
from causax.sampling.lockstep import pooled
from causax.sampling.steps import Place
from causax.tables import Table, check_tables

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

    @classmethod
    async def of(cls, data: Any, seed: int) -> "Problem":
        """Check a user's table."""
        check_whole("seed", seed, 0)
        return cls(await pooled(_check_together, None, data), seed)

    @property
    def names(self) -> list[str]:
        """The names of the modelled columns."""
        return [self.table.names[column] for column in self.table.used]

    @functools.cached_property
    def place(self) -> Place:
        """The precision and the kind of device that suit the table."""
        values = self.table.values
        coarse = self.table.least_variance < max(_NEARLY_SINGULAR, _ROUNDING * len(values))
        return Place(self.precise or coarse, values.size < _GPU_CELLS)

    @property
    def data(self) -> Data:
        """The table as the kernels take it, padded with masked rows."""
        rows, size = self.table.values.shape
        values = np.zeros((size, padded_length(rows)), float if self.place.double else np.float32)
        values[:, :rows] = self.table.values.T
        return Data(values, np.arange(values.shape[1])[None] < rows)  # type: ignore[arg-type]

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
        precision = 64 if self.place.double else 32
        settings = settings | {"seed": int(self.seed), "precision": precision}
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


def _check_together(layout: Any, kind: None, tables: list[Any]) -> list[Table | Exception]:
    return check_tables(tables)
