"""Total effects by adjustment: a regression on the source and on what each graph says to hold.

That set is every cause of the source, of the target or of a variable on the way, unless the source
affects it. It blocks every back door, and holds the optimal set of Henckel, Perković and Maathuis
(2022). It stays valid if a faint edge from a confounder to either end was missed.
"""

import collections
import functools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from causax.kernels.limits import LEAST_FREE_ROWS
from causax.results.curves import Curve, drawn
from causax.results.draws import EdgeDraws
from causax.results.effects import effect_draws
from causax.results.regression import Regression
from causax.results.sample import Regressions, Sample
from causax.results.status import tier_numbers

Marked = Bool[np.ndarray, "draw variable"]

# An effect is fitted for the sets of at most this many of the draws, which the others then share.
_MOST_FITTED = 32


class Sets(NamedTuple):
    """What each draw says of one source and one target.

    Attributes
    ----------
    path, backwards
        Whether the source affects the target, or the target the source.
    onward
        The target, and the variables through which the source affects it.
    of_source, of_target, affected
        The other causes of the source, and of what is `onward`; and what either end affects.
    earlier
        The variables that are not suspected of lying on a path that the draws have missed.
    """

    path: Bool[np.ndarray, " draw"]
    backwards: Bool[np.ndarray, " draw"]
    onward: Marked
    of_source: Marked
    of_target: Marked
    affected: Marked
    earlier: Bool[np.ndarray, " variable"]

    @property
    def adjusted(self) -> Marked:
        return self.of_source | self.of_target & self.earlier

    def served_by(self, held: Bool[np.ndarray, " variable"]) -> Bool[np.ndarray, " draw"]:
        """Mark the draws in which adjusting for these variables is sure to give the effect."""
        enough = ~(self.of_source & ~held).any(axis=1) | ~(self.of_target & ~held).any(axis=1)
        return enough & ~(self.affected & held).any(axis=1) & ~self.backwards


class Adjustment:
    """Effects under drawn graphs. It caches what pairs share, so keep it only while in use."""

    def __init__(self, edges: EdgeDraws, sample: Sample, settings: dict[str, Any]) -> None:
        self.edges, self.size, self.seed = edges, len(sample.table.names), settings["seed"]
        tier = tier_numbers(settings)
        self._tier = np.array([tier.get(name, np.nan) for name in sample.table.names])
        self.sample, self.regressions = sample, Regressions(sample)
        self._reach = functools.cache(self._reached)
        self._included = np.concatenate(edges.included)

    def sets(self, source: int, target: int) -> Sets:
        after, beyond = self._reach(source, True), self._reach(target, True)
        onward = after & self._reach(target, False) | self._only(target)
        alone, affected = np.broadcast_to(self._only(source), after.shape), after | beyond
        return Sets(
            path=after[:, target],
            backwards=beyond[:, source],
            onward=onward,
            of_source=self._parents(alone) & ~affected,
            of_target=self._parents(onward) & ~affected,
            affected=affected,
            earlier=self._earlier(source),
        )

    def regress(
        self, source: int, target: int, sets: Sets, draw: int, imputation: int | None
    ) -> Regression | None:
        """Adjust as one draw says to, unless no rows can show the effect.

        Without an imputation, it uses the rows that have every cell.
        """
        sources = [source, *np.flatnonzero(sets.adjusted[draw]).tolist()]
        # Where something on the way was set from outside, the effect could not pass.
        rows = self.sample.free(set(np.flatnonzero(sets.onward[draw]).tolist()) - {source})
        rows = rows & self.sample.recorded([target, *sources] if imputation is None else [target])
        if not rows.all() and (
            rows.sum() < LEAST_FREE_ROWS or not np.ptp(self.sample.cells(source)[rows])
        ):
            return None
        return self.regressions.standardised(target, sources, rows, imputation or 0)

    def curve(self, source: int, target: int) -> Curve:
        """Draw the effect in each graph. Some graph must have a path."""
        sets, imputations = self.sets(source, target), max(len(self.sample.fills), 1)
        held, groups = np.flatnonzero(sets.path), collections.defaultdict(list)
        for number, draws in enumerate(np.array_split(held, min(len(held), _MOST_FITTED))):
            onward = sets.onward[draws[0]] & (self.sample.table.forced is not None)
            groups[bytes(sets.adjusted[draws[0]]), bytes(onward), number % imputations].append(
                draws
            )
        blocks = []
        for (*_, imputation), parts in groups.items():
            draws = np.concatenate(parts)
            fit = self.regress(source, target, sets, draws[0], imputation)  # type: ignore[arg-type]
            blocks.append((draws, *(fit.block(0) if fit else self._chained(source, target, draws))))
        return drawn(blocks, len(sets.path), np.random.default_rng([self.seed, source, target]))

    def _chained(
        self, source: int, target: int, draws: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Multiply the weights along the paths. Between levels that says nothing, and gives NaN."""
        ends = self.regressions.spline(source), self.regressions.spline(target)
        if ends[0].levels or ends[1].levels:
            shape = ends[0].straight, max(ends[1].levels, 1)
            return np.full(shape, np.nan), np.zeros((shape[1], shape[0], shape[0]))
        effects = next(effect_draws(self.edges, self.size, np.array([source])))[0][0, target, draws]
        effects = effects * np.ptp(ends[0].knots)
        return np.full((1, 1), effects.mean()), np.full((1, 1, 1), effects.var())

    def _earlier(self, source: int) -> Bool[np.ndarray, " variable"]:
        """A randomised source needs no adjustment, so it takes only what is known to precede it."""
        if self.sample.free([source]).any():
            return ~(self._tier > self._tier[source])
        return self._tier <= self._tier[source]

    def _only(self, variable: int) -> Bool[np.ndarray, " variable"]:
        return np.arange(self.size) == variable

    def _reached(self, start: int, forwards: bool) -> Marked:
        """Mark a variable and its descendants, or else its ancestors."""
        edges = self.edges
        if not forwards:
            edges = EdgeDraws(edges.target, edges.source, edges.weights, edges.included)
        return next(effect_draws(edges, self.size, np.array([start])))[1][0].T | self._only(start)

    def _parents(self, marked: Marked) -> Marked:
        draw, edge = np.nonzero(self._included & marked[:, self.edges.target])
        found = np.zeros_like(marked)
        found[draw, self.edges.source[edge]] = True
        return found


def commonest(marked: Marked, among: Bool[np.ndarray, " draw"]) -> int:
    """Return a draw whose marks are the commonest among some."""
    _, first, times = np.unique(marked[among], True, return_counts=True, axis=0)
    return int(np.flatnonzero(among)[first[times.argmax()]])
