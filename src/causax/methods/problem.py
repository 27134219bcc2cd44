"""A checked table, made ready for the samplers."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool, Float, UInt32

from causax.checks import check_whole
from causax.kernels import Data, Rules
from causax.methods.constraints import blind_spots, edge_rules
from causax.methods.dependence.examine import Dependence, discounted, examined
from causax.methods.dependence.innovations import innovations
from causax.methods.imputation import filled_roughly
from causax.methods.options import MAX_INPUT_CELLS
from causax.sampling.lockstep import pooled
from causax.sampling.steps import Place
from causax.tables import Knowledge, Table, check_table, check_tables
from causax.tables.columns import check_cells
from causax.tables.index import Index, RowOptions
from causax.tables.interventions import Groups, Interventions, check_interventions, group_names
from causax.tables.kinds import Kinds, check_kinds, column_name
from causax.tables.knowledge import check_knowledge
from causax.tables.table import least_variances

# Below this variance in some direction, float32 cannot resolve the noise.
_NEARLY_SINGULAR = 1e-3
# The error of a float32 variance, which a log likelihood multiplies by the rows.
_ROUNDING = 5e-8
# With this many rows a column, the least variance is right to a factor of two; more add little.
_LEAST_COMPLETE, _MOST_COMPLETE = 12, 2**16
# On a smaller table a GPU mostly waits between launches, and the CPU is several times quicker.
_GPU_CELLS = 150_000
# The bytes of a cache line, and the cells from which aligning them is cheaper than a copy.
_ALIGNMENT, _ALIGNED_CELLS = 64, 2**15


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """One data set, its seed, and what is known of its edges.

    `precise` asks for float64 whatever the table looks like, and `length` for so many padded rows.
    If the rows have a `dependence`, a sampler needs the problem `unrolled` or its `innovations`.
    """

    table: Table
    seed: int
    knowledge: Knowledge | None = None
    groups: tuple[str, ...] = ()
    precise: bool = False
    length: int | None = None
    dependence: Dependence | None = None

    @classmethod
    async def of(
        cls,
        data: Any,
        seed: int,
        knowledge: Knowledge | None = None,
        interventions: Interventions = None,
        groups: Groups = None,
        *,
        kinds: Kinds = None,
        nominal: bool = False,
        rows: RowOptions = RowOptions(lags=0),  # noqa: B008  It is frozen.
    ) -> "Problem":
        """Check a user's table, and what they say of it. `nominal` keeps columns of that kind."""
        check_whole("seed", seed, 0)
        check_knowledge(knowledge)
        check_interventions(interventions)
        check_kinds(kinds)
        part = data, interventions, groups, kinds
        alone = bool(interventions or group_names(groups) or kinds)
        table, dependence = await pooled(_checked, (alone, nominal, rows), part)
        if table.forced is not None:
            table = dataclasses.replace(table, notes=(*table.notes, *blind_spots(table)))
        grouped = tuple(column_name(table.names, label) for label in group_names(groups))
        problem = cls(table, seed, knowledge, grouped, dependence=dependence)
        if dependence is None:
            problem.rules  # noqa: B018  Wrong knowledge is refused before any work.
        return problem

    def discounted(self) -> "Problem":
        """Count the rows for less in place of modelling their dependence, if that is better."""
        if self.dependence is None or not self.dependence.discount:
            return self
        table = discounted(self.table, self.dependence)
        return dataclasses.replace(self, table=table, dependence=None)

    def innovations(self) -> "Problem":
        """Leave only what is new in each row, if the rows depend on each other."""
        if self.dependence is None:
            return self
        rng = np.random.default_rng(self.entropy("past"))
        table = innovations(self.table, self.dependence, rng)
        return dataclasses.replace(self, table=table, dependence=None)

    def filled(self) -> "Problem":
        """Give the missing cells their starting values."""
        if self.table.missing is None:
            return self
        rng = np.random.default_rng(self.entropy("start"))
        return dataclasses.replace(self, table=filled_roughly(self.table, rng))

    def on_rows(self, rows: Bool[np.ndarray, " row"]) -> "Problem":
        """Keep only some rows."""
        if rows.all():
            return self
        return dataclasses.replace(self, table=self.table.select(np.flatnonzero(rows)))

    def part(self, rows: np.ndarray, seed: int) -> "Problem":
        """Take some rows at the whole table's length and precision, so as to share its programs."""
        return self._alike(self.table.select(rows), seed)

    def with_cells(self, values: Float[np.ndarray, "row variable"]) -> "Problem":
        """Take over other cells, with none missing, and share the table's programs."""
        table = dataclasses.replace(self.table, missing=None).with_values(values)
        return self._alike(table, self.seed)

    def _alike(self, table: Table, seed: int) -> "Problem":
        length = self.length or padded_length(len(self.table.rows))
        return Problem(table, seed, self.knowledge, self.groups, self.place.double, length)

    @functools.cached_property
    def rules(self) -> Rules | None:
        return edge_rules(self.table, self.knowledge)

    @property
    def assumptions(self) -> dict[str, Any]:
        """What a result's settings record of the knowledge and the interventions."""
        forced, counts = self.table.forced, None
        if forced is not None:
            times = zip(self.names, forced.sum(axis=0).tolist(), strict=True)
            counts = {name: rows for name, rows in times if rows}
        return {
            "knowledge": self.knowledge and self.knowledge.as_lists(self.table.names),
            "interventions": counts,
        }

    def named(self, marked: Bool[np.ndarray, " variable"]) -> tuple[str, ...]:
        """Return the names of some modelled columns."""
        return tuple(self.table.names[column] for column in self.table.used[marked].tolist())

    @property
    def names(self) -> list[str]:
        """The names of the modelled columns."""
        return self.table.variables

    @functools.cached_property
    def _least_variance(self) -> float:
        """Missing cells hold their column's mean and hide a thin direction, so ask whole rows."""
        table, size = self.table, len(self.table.used)
        if table.missing is None or table.complete.sum() < _LEAST_COMPLETE * size:
            return table.least_variance
        rows = np.flatnonzero(table.complete)
        return float(least_variances(table.values[rows[:: 1 + len(rows) // _MOST_COMPLETE]].T))

    @property
    def fine(self) -> bool:
        """Whether the cells themselves need float64, and not only the sums over them."""
        return self.precise or self._least_variance < _NEARLY_SINGULAR

    @functools.cached_property
    def place(self) -> Place:
        """The precision and the kind of device that suit the table."""
        values = self.table.values
        long = self._least_variance < _ROUNDING * len(values)
        return Place(self.fine or long, values.size < _GPU_CELLS)

    def data(self, hidden: Bool[np.ndarray, "row mask"] | None = None) -> Data:
        """Return the table as the Gibbs kernels take it."""
        values, mask = self.padded(hidden, "F", self.place.double)
        return Data(values.T, mask)  # type: ignore[arg-type]

    def padded(
        self, hidden: Bool[np.ndarray, "row mask"] | None, order: Literal["C", "F"], double: bool
    ) -> tuple[Float[np.ndarray, "row variable"], Bool[np.ndarray, "mask row"]]:
        """Return the cells with rows of zeros below them, and masks of the rows not `hidden`."""
        rows, size = self.table.values.shape
        kind = np.dtype(float if double else np.float32)
        length = self.length or padded_length(rows)
        values = _aligned_zeros(length * size, kind).reshape(-1, size, order=order)
        mask = np.zeros((1 if hidden is None else hidden.shape[1], len(values)), bool)
        values[:rows], mask[:, :rows] = self.table.values, True if hidden is None else ~hidden.T
        return values, mask

    def penalty(self, weights: Float[np.ndarray, "... p q"]) -> float:
        """Return BIC's charge for draws of weights, to take from their mean log likelihood."""
        # A posterior mean is already half a nat below the maximum for each weight.
        each = (np.log(len(self.table.values)) - 1) / 2
        return float(each * np.count_nonzero(weights, axis=(-2, -1)).mean())

    def entropy(self, stage: str) -> np.random.SeedSequence:
        """Return the source of one stage's random numbers."""
        return np.random.SeedSequence(int(self.seed), spawn_key=tuple(stage.encode()))

    def seed_of(self, stage: str) -> UInt32[np.ndarray, " 2"]:
        """Return one stage's seed, for `as_key`."""
        return self.entropy(stage).generate_state(2)

    def widen(self, array: np.ndarray, axes: int) -> np.ndarray:
        """Give the last `axes` axes a place for every input column, with zero if set aside."""
        if (size := len(self.table.names)) == len(self.table.used):
            return array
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
        settings = (
            settings
            | table.as_settings()
            | {
                "groups": list(self.groups),
                "seed": int(self.seed),
                "precision": precision,
            }
        )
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


def _aligned_zeros(count: int, kind: np.dtype) -> np.ndarray:
    """Return zeros that XLA can read in place. It copies what does not start on a cache line."""
    if count < _ALIGNED_CELLS:
        return np.zeros(count, kind)
    spare = np.zeros(count + _ALIGNMENT // kind.itemsize, kind)
    return spare[-spare.ctypes.data % _ALIGNMENT // kind.itemsize :][:count]


def _checked(
    layout: Any, how: tuple[bool, bool, RowOptions], parts: list[tuple]
) -> Sequence[tuple[Table, Dependence | None] | Exception]:
    alone, nominal, rows = how
    for data, *_ in parts:
        check_cells(data, MAX_INPUT_CELLS)
    indices = [Index.of(data, rows, kinds, group_names(groups)) for data, _, groups, kinds in parts]
    if alone or any(index.aside for index in indices):
        tables: list[Any] = [
            check_table(*part, kinds=kinds, nominal=nominal, aside=index.aside)
            for (*part, kinds), index in zip(parts, indices, strict=True)
        ]
    else:
        tables = check_tables([data for data, *_ in parts], nominal=nominal)
    return [
        table if isinstance(table, Exception) else examined(data, table, index, rows)
        for (data, *_), table, index in zip(parts, tables, indices, strict=True)
    ]
