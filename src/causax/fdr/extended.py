"""E(T), the extended neighbours of many targets at once, by MMPC or HITON.

All targets go in lock step. In a round each admits one variable, and every pair that is left is
tested given each subset of the members that holds the newcomer. So a member ends up tested given
every subset of the others, and pairs that a round removes go together.
"""

import dataclasses
import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from causax.fdr.independence import BLOCK_TESTS, Given, IndependenceTest, Index, PerTest

# The `depth` of a pair that was tested given every subset.
EVERY = np.iinfo(np.int16).max


class Pairs(NamedTuple):
    """Pairs of variables, each with its weakest test so far.

    `depth` is the size up to which no conditioning set was skipped.
    """

    x: Index
    y: Index
    evidence: PerTest
    given: Given
    depth: Index

    def select(self, which: np.ndarray) -> "Pairs":
        which = np.flatnonzero(which) if which.dtype == bool else which
        return Pairs(*(part.take(which, axis=0) for part in self))

    @classmethod
    def join(cls, parts: list["Pairs"]) -> "Pairs":
        width = max(part.given.shape[1] for part in parts)
        parts = [part._replace(given=widened(part.given, width)) for part in parts]
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def weakened(self, which: Index, evidence: PerTest, given: Given) -> "Pairs":
        """Record new tests of some pairs, where they are the weakest yet."""
        weaker = evidence < self.evidence[which]
        which, width = which[weaker], max(given.shape[1], self.given.shape[1])
        pairs = self._replace(evidence=self.evidence.copy(), given=widened(self.given, width))
        pairs.evidence[which], pairs.given[which] = evidence[weaker], widened(given[weaker], width)
        return pairs


class Extended(NamedTuple):
    """The members of each E(x), the pairs that a set separated, and all that were associated."""

    members: Pairs
    separated: Pairs
    associated: Pairs
    untested: Int[np.ndarray, "2 pair"]


@dataclasses.dataclass(frozen=True)
class Search:
    """The settings of the search.

    Attributes
    ----------
    threshold
        A test with a larger p-value than this separates a pair.
    max_size, max_subsets
        The largest conditioning set, and the most sets that a pair takes from one E(T). Past
        either, only the smaller sets are tested, and `depth` says so.
    derived
        Variables, each with a function of it.
    """

    test: IndependenceTest
    threshold: float
    algorithm: str = "mmpc"
    max_size: int = EVERY
    max_subsets: int = 4096
    derived: Int[np.ndarray, "2 pair"] = dataclasses.field(
        default_factory=lambda: np.empty((2, 0), np.intp)
    )

    @property
    def least(self) -> float:
        """The evidence below which a pair is separated."""
        return self.test.evidence_at(self.threshold)

    def usable(self, x: Index, y: Index, given: Given) -> Given:
        """Take the functions of either end out of each set.

        A state separates its region from everything. Were the region to do the same for the state,
        what depends on the two would be linked to neither.
        """
        if not self.derived.size:
            return given
        # A key has room for -1, the unused place.
        width, (source, function) = self.test.columns + 1, self.derived
        keys = np.stack([x, y])[..., None] * width + given
        return np.where(np.isin(keys, source * width + function).any(axis=0), -1, given)

    def extended(self, targets: Index) -> Extended:
        """Find E(T) for each of the sorted targets."""
        associated, untested = self._associated(targets)
        pairs, marginal = associated, associated.evidence
        admitted, done, separated = np.zeros(len(pairs.x), bool), [], [pairs.select(np.arange(0))]
        while True:
            priority = np.where(
                admitted, -1, marginal if self.algorithm == "hiton" else pairs.evidence
            )
            newest = first_largest(priority, pairs.x)
            group = np.searchsorted(pairs.x[newest], pairs.x)
            going = ~admitted[newest][group]
            done.append(pairs.select(~going))
            if not going.any():
                break
            pairs = self._round(pairs, admitted, newest[group], going)
            admitted[newest] = True
            kept = pairs.evidence >= self.least
            separated.append(pairs.select(~kept))
            kept &= going
            pairs, marginal, admitted = pairs.select(kept), marginal[kept], admitted[kept]
        members = Pairs.join(done)
        members = members.select(np.argsort(members.x, kind="stable"))
        return Extended(members, Pairs.join(separated), associated, untested)

    def _associated(self, targets: Index) -> tuple[Pairs, np.ndarray]:
        x, y, evidence = self.test.associated(targets, self.least)
        pairs = Pairs(x, y, evidence, np.empty((len(x), 0), np.int32), np.full(len(x), EVERY))
        untested = np.isnan(evidence)
        return pairs.select(~untested), np.stack([x[untested], y[untested]])

    def _round(
        self, pairs: Pairs, admitted: Bool[np.ndarray, " test"], newest: Index, going: np.ndarray
    ) -> Pairs:
        """Test each pair given the subsets that hold `pairs.y[newest]`."""
        members, member_of = np.append(pairs.y[admitted], -1), pairs.x[admitted]
        member_place = admitted.cumsum() - 1
        tested = np.flatnonzero(going & (newest != np.arange(len(newest))))
        first = np.searchsorted(member_of, pairs.x[tested])
        others = np.searchsorted(member_of, pairs.x[tested], "right") - first - admitted[tested]
        table = _subset_table(int(others.max(initial=0)), self.max_size, self.max_subsets)
        # The newcomer is spared the tests, but not the limit that they were under.
        depth = pairs.depth.copy()
        depth[tested] = np.minimum(depth[tested], table.depth[others])
        runs = np.flatnonzero(table.length[others])
        tested, first, others = tested[runs], first[runs], others[runs]
        skip = np.where(admitted[tested], member_place[tested], len(members))
        block = table.length[others].cumsum() // BLOCK_TESTS
        found = []
        for part in np.split(np.arange(len(tested)), np.flatnonzero(np.diff(block)) + 1):
            if not len(part):
                continue
            counts, which = table.length[others[part]], tested[part]
            starts = counts.cumsum() - counts
            pair = np.arange(len(part)).repeat(counts)
            number = np.arange(len(pair)) + (table.start[others[part]] - starts)[pair]
            subsets = table.subsets[number, : table.width[others[part]].max()]
            places = subsets + first[part][pair, None]
            places += places >= skip[part][pair, None]
            given = np.empty((len(pair), 1 + subsets.shape[1]), np.int32)
            given[:, 0] = pairs.y[newest[which]][pair]
            given[:, 1:] = members[np.where(subsets < 0, -1, places)]
            x, y = pairs.x[which][pair], pairs.y[which][pair]
            evidence = self.test.evidence(x, y, given := self.usable(x, y, given))
            if (skipped := np.isnan(evidence)).any():
                sizes = (given[skipped] >= 0).sum(axis=1, dtype=depth.dtype)
                np.minimum.at(depth, which[pair[skipped]], sizes - 1)
                evidence[skipped] = np.inf
            weakest = first_largest(-evidence, pair)
            found.append((which, evidence[weakest], widened(given[weakest], table.widest)))
        pairs = pairs._replace(depth=depth)
        return pairs.weakened(*map(np.concatenate, zip(*found, strict=True))) if found else pairs


class _SubsetTable(NamedTuple):
    """For each number of older members, the subsets of them that join the newcomer."""

    subsets: Int[np.ndarray, "subset size"]
    start: Index
    length: Index
    width: Index
    depth: Index
    widest: int


@functools.lru_cache(maxsize=64)
def _subset_table(most: int, max_size: int, max_subsets: int) -> _SubsetTable:
    blocks, depths = zip(
        *(_subsets(n, max_size, max_subsets) for n in range(most + 1)), strict=True
    )
    count, width = np.array([block.shape for block in blocks]).T
    subsets = np.concatenate([widened(block, width.max()) for block in blocks])
    return _SubsetTable(
        subsets, count.cumsum() - count, count, width, np.array(depths), width.max() + 1
    )


@functools.lru_cache(maxsize=4096)
def _subsets(older: int, max_size: int, max_subsets: int) -> tuple[Given, int]:
    """Return the subsets, smallest first, and the size of conditioning set that they reach."""
    size, total = 0, 1
    while size < min(older + 1, max_size):
        total += math.comb(older + 1, size + 1)
        if total > max_subsets and size:
            break
        size += 1
    subsets = [
        (*subset, *[-1] * (size - 1 - length))
        for length in range(size)
        for subset in itertools.combinations(range(older), length)
    ]
    table = np.array(subsets, np.int32).reshape(len(subsets), max(size - 1, 0))
    return table, EVERY if size > older else size


def first_largest(values: Float[np.ndarray, " test"], group: Index) -> Int[np.ndarray, " run"]:
    """Return the place of the first largest value in each run of equal `group`."""
    if not len(group):
        return np.arange(0)
    change = np.concatenate([[True], group[1:] != group[:-1]])
    starts = np.flatnonzero(change)
    tops = np.flatnonzero(values == np.maximum.reduceat(values, starts)[change.cumsum() - 1])
    return tops[np.searchsorted(tops, starts)]


def widened(given: Given, width: int) -> Int[np.ndarray, "test width"]:
    """Return a copy with unused places added."""
    wide = np.full((len(given), width), -1, np.int32)
    wide[:, : given.shape[1]] = given
    return wide
