"""From a user's options to kernels and schedules: defaults, the published preset, limits."""

import dataclasses
import math
from typing import Any

import numpy as np

from causax import kernels
from causax.checks import check_choice, check_flag, check_instance, check_whole
from causax.kernels.xla import LANES
from causax.sampling import Schedule
from causax.sampling.checkpoint import Folder
from causax.tables import DataError, Table, TooManyFactors, detect
from causax.tables.index import RowOptions
from causax.tables.messages import too_many_cells

NOISES = ("adaptive", "laplace", "student_t")
PRESETS = ("paper",)

MAX_FACTORS = 100
MAX_VARIABLES, MAX_FACTOR_VARIABLES = 2000, 20_000
# At this many cells each running chain needs about 1.5 GB.
MAX_CELLS = 20_000_000
# No larger table is even checked.
MAX_INPUT_CELLS = 50_000_000
# The "order" method's draws, counted for each column.
MAX_ORDER_DRAWS = 5_000_000
# Each variable that was set has its own matrix of correlations.
MAX_REGIME_CELLS = 250_000_000
# With fewer rows than this for each factor, chance patterns pass for structure.
ROWS_PER_FACTOR = 5
_MIN_SWEEPS = 8


@dataclasses.dataclass(frozen=True)
class Length:
    """How long chains run. Those that disagree run on, up to a `budget` of sweeps times cells."""

    chains: int
    warmup: int
    sweeps: int
    thin: int
    budget: float = 0

    @property
    def schedule(self) -> Schedule:
        """Longer runs are thinned more, so that they keep at most 600 draws a chain."""
        thin = self.thin if self.sweeps >= 100 * self.thin else 1
        thin *= -(-self.sweeps // (600 * thin))
        return Schedule(self.warmup, self.sweeps // thin, thin)


_DEFAULT_LENGTHS = {
    "factors": Length(4, 500, 1500, 5, budget=1.5e8),
    "wide": Length(4, 90, 300, 3, budget=4e8),
    "graded": Length(4, 90, 300, 3, budget=1e8),
    "unmixing": Length(2, 500, 1500, 50),
    "wide unmixing": Length(2, 200, 200, 2),
    "search": Length(4, 250, 500, 5),
    "trial": Length(1, 100, 200, 2),
    "dag": Length(4, 200, 1000, 2, budget=9e8),
    "exact": Length(4, 0, 100, 1),
    "relocation": Length(4, 10, 50, 1, budget=math.inf),
}
_PAPER_LENGTHS = _DEFAULT_LENGTHS | {
    "factors": Length(3, 4000, 2000, 10),
    "search": Length(3, 4000, 2000, 10),
    "dag": Length(1, 2000, 1000, 10),
}


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Options:
    """The options that the fits share. None stands for the preset's or the default's choice.

    `wide`, `graded` and `counted` say what `with_room` has made of the factors.
    """

    noise: "str | kernels.NoiseFamily | kernels.Shapes | None" = None
    model: "kernels.NodeModel | None" = None
    linear: bool = False
    prior: "kernels.EdgePrior | None" = None
    preset: str | None = None
    chains: int | None = None
    warmup: int | None = None
    sweeps: int | None = None
    factors: int | None = None
    wide: bool = False
    graded: bool = False
    counted: str | None = None
    candidates: int = 10
    progress: bool = True
    robust: bool = True
    hidden: bool | int | str = False
    checkpoint: Folder = None

    def __post_init__(self) -> None:
        if isinstance(self.noise, type):
            check_instance("noise", self.noise, kernels.NoiseFamily, kernels.Shapes)
        if not self._custom_noise:
            check_choice("noise", self.noise, NOISES)
        for name, kind in ("model", "NodeModel"), ("prior", "EdgePrior"):
            if (given := getattr(self, name)) is not None:  # Else its class need not be imported.
                check_instance(name, given, getattr(kernels, kind))
        if self.model is not None and self.noise is not None:
            raise ValueError("A model has its own noise: give either model or noise.")
        check_choice("preset", self.preset, PRESETS)
        check_flag("robust", self.robust)
        if isinstance(self.hidden, str) and self.hidden != "auto":
            raise ValueError(f"hidden must be 'auto', True, False or a number, not {self.hidden!r}")
        if not isinstance(self.hidden, bool | str):
            check_whole("hidden", self.hidden, 0)
        least = {"chains": 1, "warmup": 0, "sweeps": _MIN_SWEEPS, "factors": 1, "candidates": 1}
        for name, bound in least.items():
            value = getattr(self, name)
            if value is not None or name == "candidates":
                check_whole(name, value, bound)

    @property
    def seeks_hidden(self) -> bool:
        """Whether hidden causes are sought whatever the screen says."""
        return bool(self.hidden) and self.hidden != "auto"

    @property
    def paper(self) -> bool:
        return self.preset == "paper"

    @property
    def noise_name(self) -> str:
        if self.noise is None:
            return "laplace" if self.paper else "adaptive"
        return self.noise if isinstance(self.noise, str) else type(self.noise).__name__

    @property
    def _custom_noise(self) -> bool:
        named = self.noise is None or isinstance(self.noise, str)
        return not named and isinstance(self.noise, kernels.NoiseFamily | kernels.Shapes)

    def custom_parts(self, table: Table) -> tuple[Any, Any] | None:
        """Return the node model and the edge prior for a table, if the user has given either."""
        model = kernels.Linear(_as_shapes(self.noise)) if self._custom_noise else self.model
        if self.prior is None:
            return None if model is None else (model, None)
        return model, self.prior.among(table.names, table.used)

    def length(self, stage: str) -> Length:
        """Return the length of one stage's chains."""
        if self.wide and stage == "factors":
            stage = "graded" if self.graded else "wide"
        length = (_PAPER_LENGTHS if self.paper else _DEFAULT_LENGTHS)[stage]
        if (
            stage.endswith(("trial", "unmixing"))
            or self.chains is self.warmup is self.sweeps is None
        ):
            return length
        given = {name: getattr(self, name) for name in ("chains", "warmup", "sweeps")}
        given = {name: int(value) for name, value in given.items() if value is not None}
        budget = 0 if "sweeps" in given else length.budget
        return dataclasses.replace(length, **given, budget=budget)

    def rows(self, time: Any, unit: Any, lags: int | str) -> RowOptions:
        """The published method takes the rows as independent, unless it is told otherwise."""
        untold = self.paper and time is unit is None and lags == "auto"
        return RowOptions(time, unit, 0 if untold else lags)

    def label(self, text: str) -> str | None:
        """Return a progress bar's label, or None for no bar."""
        return text if self.progress else None

    def running(self, text: str) -> dict[str, Any]:
        """Return the driver's options for a stage with this label."""
        return {"progress": self.label(text), "checkpoint": self.checkpoint}

    def factor_sweep(self, table: Table) -> "kernels.FactorModel":
        if self.paper:
            return kernels.FactorGibbs(self.factors, self._family(shared=True))
        if self.wide:  # Many loadings show the slab's width, and a narrow core would blur zeros.
            prior = kernels.SpikeSlab(slab_shape=2.0, slab_rate=0.3)
            return kernels.BlockedFactorGibbs(self.factors, self._family(), prior, wide=True)
        floor = min(1e-3, 0.02 * table.least_variance)
        return kernels.BlockedFactorGibbs(self.factors, self._family(), level_floor=floor)

    def permutation_search(self, variables: int) -> "kernels.PermutationMH":
        """The swaps grow as the square. With the current state, they fill whole vectors."""
        proposals = LANES * min(math.ceil(variables**2 / 128), 8) - 1
        return kernels.PermutationMH(proposals, always_both=self.paper)

    def dag_sweep(self, rules: kernels.Rules | None = None) -> "kernels.DagGibbs":
        if self.paper:
            prior = kernels.SpikeSlab(4.0, 10.0, 0.9, 100.0, 0.01)
            return kernels.DagGibbs(
                self._family(), prior, collapsed=False, scaled=False, rules=rules
            )
        return kernels.DagGibbs(self._family(), rules=rules)

    def settings(self, length: Any) -> dict[str, Any]:
        """Return what a result records of its options, and of the `length` of its chains."""
        lengths = {"chains": length.chains, "warmup": length.warmup, "sweeps": length.sweeps}
        settings = {"preset": self.preset, "noise": self.noise_name, **lengths}
        if self.model is not None:
            settings |= dict.fromkeys(["model", "noise"], type(self.model).__name__)
        return settings if self.prior is None else settings | {"prior": type(self.prior).__name__}

    def check_size(self, table: Table, advice: str, each: bool = True) -> None:
        """Refuse a job that is past the limits; `advice` is the way round too many factors.

        Unless it has `factors`, it needs one for `each` column, or else chooses their number.
        """
        rows, size = table.values.shape
        factors = self.factors or (size if each else 1)
        _check_columns(size, MAX_VARIABLES if each else MAX_FACTOR_VARIABLES)
        if factors > MAX_FACTORS:
            raise TooManyFactors(
                f"This fit needs {factors} factors, and the limit is {MAX_FACTORS}: {advice}."
            )
        if rows < ROWS_PER_FACTOR * factors:
            raise TooManyFactors(
                f"The table has {rows} usable rows of {size} columns. This fit needs {factors}"
                f" factors, and {ROWS_PER_FACTOR} rows for each: add rows, or {advice}."
            )
        if rows * max(size, factors) > MAX_CELLS:
            raise TooManyFactors(too_many_cells(rows, size, MAX_CELLS * size // max(size, factors)))

    def check_rows(self, table: Table, rows: np.ndarray, which: str) -> None:
        """Refuse a fit with a factor model if the rows that it can use, `which`, will not do."""
        if (found := np.count_nonzero(rows)) < (needed := ROWS_PER_FACTOR * len(table.used)):
            raise TooManyFactors(
                f"This fit needs {needed} rows {which}, and the table has {found}. The default"
                " method of fit_dag needs none."
            )
        for column in table.used[detect.constants(table.values[rows].T)][:1]:
            raise TooManyFactors(
                f"{table.names[column]!r} is constant in the rows {which}, which this fit needs."
            )

    def check_order_size(self, table: Table) -> None:
        """Refuse a job that is past the limits of the "order" method."""
        _check_columns(size := len(table.used))
        marked = 0 if table.forced is None else np.count_nonzero(table.forced.any(axis=0))
        if marked * size**2 > MAX_REGIME_CELLS:
            raise DataError(
                f"With {size} columns, at most {MAX_REGIME_CELLS // size**2} can be set, and"
                f" {marked} are: keep fewer columns, or leave some interventions' rows out."
            )
        length = self.length("relocation")
        if length.chains * length.sweeps * size > MAX_ORDER_DRAWS:
            raise DataError(
                f"With {size} columns, chains times sweeps can be at most"
                f" {MAX_ORDER_DRAWS // size:,}: every draw is kept."
            )

    def _family(self, shared: bool = False) -> "kernels.NoiseFamily":
        if self._custom_noise:
            if not isinstance(self.noise, kernels.NoiseFamily):
                raise TypeError("The Gibbs samplers need a NoiseFamily as noise, not Shapes.")
            return self.noise
        if self.noise_name == "laplace":
            return kernels.Laplace(shared=shared)
        return kernels.Adaptive() if self.noise_name == "adaptive" else kernels.StudentT()


# A batch of fits shares one family, and summarising it takes longer than a fit.
_last_summarised: list[tuple[Any, Any]] = [(None, None)]


def _as_shapes(noise: Any) -> "kernels.Shapes":
    if isinstance(noise, kernels.Shapes):
        return noise
    family, shapes = _last_summarised[0]
    if family is not noise:
        _last_summarised[0] = noise, (shapes := kernels.Shapes.of(noise))
    return shapes


def _check_columns(size: int, most: int = MAX_VARIABLES) -> None:
    if size > most:
        raise DataError(
            f"The table has {size} columns, and the limit is {most}: keep fewer columns."
        )
