"""Test-wise deletion: each test uses the rows that have all of its variables."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float, Int, UInt64

from causax.fdr.independence import Given, Index, PerTest, blocks

# A column whose variance in a test's rows is under this share of its mean square is constant there.
_CONSTANT = 1e-10


class Gaps:
    """The cells of a table that have a value. Column -1, an unused place, has them all."""

    def __init__(self, missing: Bool[np.ndarray, "column row"]) -> None:
        if (empty := np.flatnonzero(missing.all(axis=1))).size:
            raise ValueError(f"Column {empty[0]} has no values")
        self.present = np.pad(np.ascontiguousarray(~missing), ((0, 1), (0, 0)), constant_values=1)
        bits = np.packbits(self.present, axis=1)
        self._bits = np.pad(bits, ((0, 0), (0, -bits.shape[1] % 8))).view(np.uint64)

    @classmethod
    def of(cls, missing: Bool[np.ndarray, "column row"]) -> "Gaps | None":
        return cls(missing) if missing.any() else None

    def count(self, *variables: Index | Given) -> Index:
        """Count the rows that each test keeps."""
        sets = np.column_stack(variables)
        counts = np.empty(len(sets), np.intp)
        for part in blocks(len(sets), sets.shape[1] * self._bits.shape[1]):
            counts[part] = _ones(np.bitwise_and.reduce(self._bits[sets[part].T]))
        return counts

    def thinned(self, x: Index, y: Index, given: Given, least: PerTest) -> Given:
        """Go through each set, and skip a variable that would leave under `least` rows."""
        given = given.copy()
        for part in blocks(len(x), self._bits.shape[1]):
            rows = self._bits[x[part]] & self._bits[y[part]]
            for variable in given[part].T:
                variable[_ones(rows & self._bits[variable]) < least[part]] = -1
                rows &= self._bits[variable]
        return given


class Correlations:
    """Correlations within the rows that each test keeps; NaN for a column that is constant there.

    `values` are centred, with 0 in the missing cells.
    """

    def __init__(self, values: Float[np.ndarray, "column row"], gaps: Gaps) -> None:
        self._values, self._gaps = values, gaps

    def with_every_column(
        self, targets: Index
    ) -> Iterator[
        tuple[Index, Float[np.ndarray, "target column"], Float[np.ndarray, "target column"]]
    ]:
        """Yield blocks of targets, with their correlations and the rows that those rest on."""
        values, present = self._values, self._gaps.present[:-1].astype(float)
        squares = values**2
        for part in blocks(len(targets), len(values)):
            block = targets[part]
            x, x_squares, x_present = values[block], squares[block], present[block]
            rows, x_sum, y_sum = x_present @ present.T, x @ present.T, x_present @ values.T
            share = 1 / np.maximum(rows, 1)
            x_length = _length(x_squares @ present.T, share * x_sum**2)
            y_length = _length(x_present @ squares.T, share * y_sum**2)
            yield block, (x @ values.T - share * x_sum * y_sum) / (x_length * y_length), rows

    def among(self, variables: Given) -> Float[np.ndarray, "test place place"]:
        """Return each test's matrix, with NaN at the unused places."""
        # Tests of the same variables in other roles share their rows, and so their matrix.
        order = np.argsort(-variables, axis=1)
        sets, which = np.unique(
            np.take_along_axis(variables, order, 1), return_inverse=True, axis=0
        )
        found = np.full((*sets.shape, sets.shape[1]), np.nan)
        sizes = (sets >= 0).sum(axis=1)
        for size in np.unique(sizes[sizes > 0]):
            alike = np.flatnonzero(sizes == size)
            found[alike, :size, :size] = self._matrices(sets[alike, :size])
        place = np.argsort(order, axis=1)
        return found[which.reshape(-1, 1, 1), place[:, :, None], place[:, None]]

    def _matrices(self, sets: Given) -> Float[np.ndarray, "test size size"]:
        (count, size), rows = sets.shape, self._values.shape[1]
        products, sums = np.zeros((count, size, size)), np.zeros((count, size, 1))
        for span in blocks(rows, size):
            values, present = self._values[:, span], self._gaps.present[:, span]
            for part in blocks(count, size * values.shape[1]):
                kept = present[sets[part]].all(axis=1).astype(float)
                cells = values[sets[part]]
                products[part] += cells * kept[:, None] @ cells.mT
                sums[part] += cells @ kept[..., None]
        centring = sums * sums.mT / np.maximum(self._gaps.count(sets), 1)[:, None, None]
        length = _length(products.diagonal(0, 1, 2), centring.diagonal(0, 1, 2))
        return (products - centring) / (length[:, :, None] * length[:, None])


def _length(squares: np.ndarray, centring: np.ndarray) -> np.ndarray:
    left = squares - centring
    return np.sqrt(np.where(left > _CONSTANT * squares, left, np.nan))


def _ones(bits: UInt64[np.ndarray, "test word"]) -> Int[np.ndarray, " test"]:
    return np.bitwise_count(bits).sum(axis=1, dtype=np.intp)
