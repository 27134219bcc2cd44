"""What `fit_many` returns."""

import dataclasses
import itertools
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from causax.results import notebook
from causax.tables.messages import count


@dataclasses.dataclass(frozen=True)
class FailedFit:
    """Stands for the result of a data set that could not be fitted. `bool` of it is False.

    Attributes
    ----------
    name
        The data set's key in a mapping, or else its position.
    reason, kind
        The error's message, and the name of its type.
    """

    name: Hashable
    reason: str
    kind: str

    @classmethod
    def of(cls, name: Hashable, error: Exception) -> "FailedFit":
        return cls(name, " ".join(str(error).split()), type(error).__name__)

    def __bool__(self) -> bool:
        return False

    def __getattr__(self, attribute: str) -> Any:
        raise AttributeError(f"A FailedFit has no {attribute!r}: {self.__dict__.get('reason')}")


class Fits(list):
    """A list of results in input order. Those of a mapping can also be looked up by their keys."""

    def __init__(self, named: Iterable[tuple[Hashable, Any]] = (), keyed: bool = False) -> None:
        self._named = dict(named)
        super().__init__(self._named.values())
        # Where keys are numbers, a number that is no key must not pass for a position.
        self._numbered = keyed and any(isinstance(key, int | np.integer) for key in self._named)

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice) or (isinstance(key, int | np.integer) and not self._numbered):
            return super().__getitem__(key)
        return self._named[key]

    @property
    def names(self) -> list[Hashable]:
        """Each data set's key, or its position."""
        return list(self._named)

    @property
    def failed(self) -> list[FailedFit]:
        """The data sets that could not be fitted."""
        return [fit for fit in self if isinstance(fit, FailedFit)]

    def items(self) -> Iterator[tuple[Hashable, Any]]:
        """Yield each name with its result."""
        return iter(self._named.items())

    def _repr_html_(self) -> str:
        rows = [
            (
                name,
                f"Failed: {fit.reason}" if isinstance(fit, FailedFit) else notebook.headline(fit),
            )
            for name, fit in itertools.islice(self.items(), notebook.MOST_ROWS)
        ]
        table = pd.DataFrame(rows, columns=["dataset", "result"])
        remarks = [f"{fit.name}: {fit.reason}" for fit in self.failed]
        return notebook.cell(notebook.block(notebook.headline(self), table, len(self), remarks))

    def __repr__(self) -> str:
        failed = self.failed
        lines = [f"{fit.name!r}: {fit.reason}" for fit in failed[:5]]
        return "\n".join([f"{count(len(self), 'fit')}, of which {len(failed):,} failed.", *lines])
