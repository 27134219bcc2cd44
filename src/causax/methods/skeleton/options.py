"""The options of `fit_skeleton` and `fit_neighbors`."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from causax.checks import check_choice, check_flag, check_whole
from causax.fdr import procedures
from causax.tables.index import RowOptions
from causax.tables.interventions import Interventions, check_interventions
from causax.tables.kinds import Categorical, Kinds, check_kinds
from causax.tables.knowledge import Knowledge, check_knowledge

ALGORITHMS = ("mmpc", "hiton")
TESTS = ("fisher_z", "rank", "g_squared", "mixed")

# The usual level, of the FDR and of a single test.
_LEVEL = 0.05
# The default threshold keeps any pair that could be selected in a graph of this mean degree.
_MEAN_DEGREE = 10


@dataclasses.dataclass(frozen=True)
class Options:
    """The options of both fits; `fit_skeleton` describes them."""

    fdr: float | None = None
    cutoff: float | None = None
    test: str | Callable[..., Any] | None = None
    categorical: Categorical = False
    kinds: Kinds = None
    procedure: str = "bh"
    algorithm: str = "mmpc"
    threshold: float | None = None
    max_size: int | None = None
    max_subsets: int | None = None
    thorough: bool = True
    permutations: int = 100
    seed: int = 0
    knowledge: Knowledge | None = None
    interventions: Interventions = None
    time: Any = None
    unit: Any = None
    lags: int | str = "auto"

    def __post_init__(self) -> None:
        if self.fdr is not None and self.cutoff is not None:
            raise ValueError("Give fdr or cutoff, not both")
        for name in "fdr", "cutoff", "threshold":
            value = getattr(self, name)
            if value is not None and not (isinstance(value, float | np.floating) and 0 < value < 1):
                raise ValueError(f"{name} must be between 0 and 1, such as 0.05, not {value!r}")
        check_choice("procedure", self.procedure, procedures.PROCEDURES)
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        if not callable(self.test):
            check_choice("test", self.test, TESTS)
        elif self.procedure == "permutation":
            raise ValueError("procedure='permutation' cannot shuffle the data of your own test")
        check_knowledge(self.knowledge)
        check_interventions(self.interventions)
        check_kinds(self.kinds)
        self.rows  # noqa: B018  It checks them.
        check_flag("thorough", self.thorough)
        for name, least in ("max_size", 0), ("max_subsets", 1), ("permutations", 1), ("seed", 0):
            if getattr(self, name) is not None or not name.startswith("max"):
                check_whole(name, getattr(self, name), least)

    @classmethod
    def of(cls, fdr: float | None, options: dict[str, Any]) -> "Options":
        known = [field.name for field in dataclasses.fields(cls)]
        if unknown := options.keys() - known:
            raise TypeError(f"There is no option {min(unknown)!r}; there are {', '.join(known)}.")
        return cls(fdr, **options)

    @property
    def rows(self) -> RowOptions:
        """A test of the user's own has its own rows."""
        given = RowOptions(self.time, self.unit, self.lags)
        if callable(self.test) and given not in (RowOptions(), RowOptions(lags=0)):
            raise ValueError("time, unit and lags cannot change the rows of your own test")
        return RowOptions(lags=0) if callable(self.test) else given

    @property
    def level(self) -> float:
        return self.fdr or _LEVEL

    def as_settings(self, names: tuple[str, ...]) -> dict[str, Any]:
        """Return the options, with plain numbers for NumPy's, and lists for the knowledge."""
        plain = {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in vars(self).items()
        }
        return plain | {
            "fdr": None if self.cutoff else float(self.level),
            "knowledge": self.knowledge and self.knowledge.as_lists(names),
        }

    def threshold_for(self, columns: int) -> float:
        """Keep any pair that could be selected, and few by chance."""
        usual = max(_LEVEL, self.level) * min(1, _MEAN_DEGREE / columns)
        return float(self.threshold or max(usual, self.cutoff or 0))
