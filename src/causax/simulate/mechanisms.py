"""A model of mixed variables that can be run again, to draw a table or to intervene."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from causax.checks import check_whole
from causax.simulate.laws import CHANNELS, Binary, Law, Nominal, Push, Values
from causax.simulate.pushes import Edge
from causax.simulate.simulation import numbered

# A slope is taken over this many standard deviations either way. Less would flip too few rows of
# a discrete variable on the path.
_STEP = 0.1


class Mechanism(NamedTuple):
    """One variable's law, its edges by source, and the seed of its noise."""

    law: Law
    edges: dict[int, Edge]
    seed: int

    def draw(self, values: Mapping[int, Values], rows: int, purpose: str) -> Values:
        """Draw given the parents' values. Draws for one purpose share their random numbers."""
        rng = np.random.default_rng([self.seed, *purpose.encode()])
        return self.law.draw(rng, total_push(self.edges, values, rows))


@dataclass(frozen=True, eq=False)
class MixedSimulation:
    """A table with columns of several kinds and the model behind it, in the table's column order.

    Attributes
    ----------
    data
        One row per observation. Binary columns are Boolean, counts are integers, and ordinal and
        nominal columns are ordered and unordered categoricals.
    adjacency
        Whether there is an edge i → j.
    order
        Column indices, each cause before its effects.
    kinds
        Each column's kind, by name.
    """

    data: pd.DataFrame
    adjacency: Bool[np.ndarray, "d d"]
    order: Int[np.ndarray, " d"]
    kinds: dict[str, str]
    _mechanisms: dict[int, Mechanism] = field(repr=False)

    @classmethod
    def of(
        cls, mechanisms: dict[int, Mechanism], adjacency: Bool[np.ndarray, "d d"], rows: int
    ) -> "MixedSimulation":
        """Draw a table from mechanisms that are listed causes first."""
        values = _run(mechanisms, rows, "table", {})
        laws = {name: mechanisms[at].law for at, name in enumerate(numbered(len(mechanisms)))}
        data = {name: law.column(values[at]) for at, (name, law) in enumerate(laws.items())}
        kinds = {name: law.kind for name, law in laws.items()}
        return cls(pd.DataFrame(data), adjacency, np.array(list(mechanisms)), kinds, mechanisms)

    def edges(self) -> pd.DataFrame:
        """List the true edges as source, target and shape."""
        names, (i, j) = self.data.columns, np.nonzero(self.adjacency)
        shapes = [self._mechanisms[to].edges[of].shape for of, to in zip(i, j, strict=True)]
        return pd.DataFrame({"source": names[i], "target": names[j], "shape": shapes})

    def total_effect(
        self, source: str, target: str, contrast: Sequence[Any] | None = None, rows: int = 100_000
    ) -> float:
        """Return the change in the target's mean, in its own units, when the source is set.

        Parameters
        ----------
        contrast
            Two values or levels of the source, (from, to). Without it, the effect is that of going
            from False to True, or else the average slope over the source's own distribution.
        rows
            The new rows that are simulated under both settings, with the same random numbers.
        """
        check_whole("rows", rows, 2)
        cause, effect = self._place(source), self._place(target)
        law, outcome = self._mechanisms[cause].law, self._mechanisms[effect].law
        if isinstance(outcome, Nominal):
            raise ValueError(f"{target} is nominal, so it has no mean to change.")
        if contrast is None and isinstance(law, Nominal):
            raise ValueError(f"{source} is nominal; name two levels, as in contrast=('a', 'b').")
        if contrast is None and not isinstance(law, Binary):
            natural = self._under(cause, rows, {})
            low, high = natural - _STEP * natural.std(), natural + _STEP * natural.std()
            step = law.measure(high) - law.measure(low)
        else:
            ends = [law.value(cell) for cell in ((0, 1) if contrast is None else contrast)]
            if len(ends) != 2 or not np.isfinite(ends).all():
                raise ValueError(f"contrast must be two values of {source}, not {contrast!r}.")
            low, high, step = (np.full(rows, value) for value in (*ends, 1.0))
        before, after = (
            outcome.measure(self._under(effect, rows, {cause: x})) for x in (low, high)
        )
        return float(np.mean((after - before) / step))

    def _place(self, name: str) -> int:
        if name not in self.kinds:
            raise ValueError(f"The simulation has no column {name!r}.")
        return list(self.kinds).index(name)

    def _under(self, node: int, rows: int, forced: dict[int, Values]) -> Values:
        """Draw one variable, running only what can reach it."""
        needed = {node}
        for at, mechanism in reversed(self._mechanisms.items()):
            if at in needed and at not in forced:
                needed.update(mechanism.edges)
        mechanisms = {at: own for at, own in self._mechanisms.items() if at in needed}
        return _run(mechanisms, rows, "effect", forced)[node]


def total_push(edges: Mapping[int, Edge], values: Mapping[int, Values], rows: int) -> Push:
    """Add up what a variable's parents do to it."""
    return sum((edge.push(values[at]) for at, edge in edges.items()), np.zeros((rows, CHANNELS)))


def _run(
    mechanisms: Mapping[int, Mechanism], rows: int, purpose: str, forced: Mapping[int, Values]
) -> dict[int, Values]:
    values: dict[int, Values] = {}
    for node, mechanism in mechanisms.items():
        values[node] = forced[node] if node in forced else mechanism.draw(values, rows, purpose)
    return values
