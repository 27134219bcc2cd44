"""From extended neighbours to links with p-value bounds: the symmetry rule, and further tests."""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from causax.fdr.correlation import FisherZ
from causax.fdr.extended import Extended, Pairs, Search
from causax.fdr.gaps import Gaps
from causax.fdr.independence import Given, Index, packed
from causax.fdr.separators import given_categories

# The large set that each link is also tested with grows with the rows, to this size.
_POOL, _POOL_ROWS = 48, 2000
# Among missing cells it keeps this many rows, but between these shares of the pair's. With fewer,
# true links fail it; with more, it is too small to hold the separators of a dense graph.
_KEPT_ROWS, _KEPT_SHARES = 1000, (0.1, 0.5)
# A graph is dense if the large set removes over this share of the links that looked sure.
_DENSE = 0.03
# A link's pool is chosen from fewer variables than this: four lists of partners, and one of others.
_LISTED = 256


class Found(NamedTuple):
    """The links, the pairs that a set removed, and the pairs that had no test at all."""

    links: Pairs
    separated: Pairs
    untested: Int[np.ndarray, "2 pair"]

    def split(self, tables: int, width: int) -> list["Found"]:
        """Return the findings of each of the tables that were searched side by side."""
        links, separated = (_by_table(pairs, tables, width) for pairs in self[:2])
        table, untested = self.untested[0] // width, self.untested % width
        return [Found(links[at], separated[at], untested[:, table == at]) for at in range(tables)]


class Learner:
    """Finds links. It keeps each E(T), so a region can grow without repeating a search.

    `continuous` marks the variables of one table; the test may hold several like it side by side.
    `filled` tests a copy of the table in which the `gaps` have been drawn.
    """

    def __init__(
        self,
        search: Search,
        *,
        thorough: bool,
        rows: int,
        continuous: Bool[np.ndarray, " variable"],
        gaps: Gaps | None,
        filled: FisherZ | None = None,
    ) -> None:
        self.gaps, self._filled = gaps, filled
        self.search, self.thorough, self._continuous = search, thorough, continuous
        self._pool_size = min(_POOL * min(rows, _POOL_ROWS) // _POOL_ROWS, search.max_size)
        self._searched = np.zeros(search.test.columns, bool)
        self._found: list[Extended] = []
        self._late: list[Pairs] = []

    def find(self, centres: Index) -> Found:
        """Search around the centres."""
        return Found(self.links(centres), self._separated(), self._untested(centres))

    def links(self, centres: Index) -> Pairs:
        """Return the pairs with an end among the centres that no test separates."""
        members = self.members(centres)
        members = self.members(np.union1d(centres, members.y[np.isin(members.x, centres)]))
        links = _symmetric(members, len(self._searched))
        links = links.select(np.isin(links.x, centres) | np.isin(links.y, centres))
        if not (self.thorough and len(links.x)):
            return links
        test, (x, y, evidence, given, _) = self.search.test, links
        links = links._replace(evidence=test.confirm(x, y, given, evidence))
        # A chance link's weakest set is not the one that separates it, which is the empty set.
        none, every = given[:, :0], np.arange(len(x))
        links = links.weakened(every, test.confirm(x, y, none, test.evidence(x, y, none)), none)
        if self._continuous.any():
            links = self._given_large_sets(
                links, self.search.usable(x, y, self._pool(links, members))
            )
        if not self._continuous.all():
            associated = self.associated(~self._continuous)
            links = given_categories(self.search, links, members, associated)
        kept = links.evidence >= self.search.least
        self._late.append(links.select(~kept))
        return links.select(kept)

    def _given_large_sets(self, links: Pairs, pool: Given) -> Pairs:
        """Test each link given its pool, and in a dense graph given its predecessors too."""
        test, x, y, every = self.search.test, links.x, links.y, np.arange(len(links.x))
        width, scale = len(self._continuous), np.ones(len(x))
        sure = links.evidence >= test.evidence_at(self.search.threshold / width)
        if not self.gaps:
            links = links.weakened(every, test.evidence(x, y, pool), pool)
        else:
            rows = self.gaps.count(x, y)
            least = np.clip(_KEPT_ROWS, *np.outer(_KEPT_SHARES, rows))
            thinned = packed(self.gaps.thinned(x, y, pool, least))
            evidence = test.evidence(x, y, thinned)
            links = links.weakened(every, evidence, thinned)
            if filled := self._filled:
                # Drawn cells blur an exact copy, so only real ones show a determined end.
                scale = np.where(np.isnan(evidence), np.nan, (rows / filled.rows) ** 0.5)
                test = filled
                links = links.weakened(every, test.evidence(x, y, pool) * scale, pool)
        if self.search.max_size < width - 2:
            return links
        # The pool may hold a common effect, which keeps a false link. Predecessors hold none.
        table, kept = x // width, links.evidence >= self.search.least
        dense = np.greater(np.bincount(table, sure & ~kept), _DENSE * np.bincount(table, sure))
        for number in np.intersect1d(np.flatnonzero(dense), table[kept]):
            part = np.flatnonzero(kept & (table == number))
            evidence, given = test.ordered(x[part], y[part])
            links = links.weakened(part, evidence * scale[part], given)
        return links

    def associated(self, wanted: Bool[np.ndarray, " variable"]) -> Pairs:
        """Return each searched variable's associates of one kind."""
        associated = Pairs.join([found.associated for found in self._found])
        return associated.select(wanted[associated.y % len(wanted)])

    def _separated(self) -> Pairs:
        """Return each pair that a conditioning set removed, with that set."""
        return Pairs.join([*(found.separated for found in self._found), *self._late])

    def _untested(self, centres: Index) -> Int[np.ndarray, "2 pair"]:
        """Return the pairs with an end among the centres that had no test at all."""
        pairs = np.hstack([found.untested for found in self._found])
        pairs = np.sort(pairs[:, np.isin(pairs[0], centres)], axis=0)
        return np.unique(pairs, axis=1) if pairs.size else pairs

    def members(self, targets: Index) -> Pairs:
        """Search around the targets, and return the members of every E(T) so far."""
        if len(new := targets[~self._searched[targets]]):
            self._found.append(self.search.extended(new))
            self._searched[new] = True
        return Pairs.join([found.members for found in self._found])

    def _pool(self, links: Pairs, members: Pairs) -> Given:
        """Return a large set for each link: its ends' members, their associates, then any others.

        In a dense graph, paths that cancel hide a true neighbour from E(T), and with it the set
        that a false link needs. One large set finds most of those. A search over many sets finds
        more, but loses true links to further chance cancellations.
        """
        columns, most = len(self._searched), self._pool_size
        # Each category splits the rows, so only members are worth it.
        width, associated = len(self._continuous), self.associated(self._continuous)
        ends = np.stack([links.x, links.y], axis=1)
        parts = [_partners(pairs, columns, most)[ends].mT for pairs in (members, associated)]
        rest = np.flatnonzero(self._continuous)[: most + 2] + ends[:, :1] // width * width
        listed = np.hstack([ends, *(part.reshape(len(ends), -1) for part in parts), rest])
        # Sorting by variable and then by place brings repeats together.
        variable, place = np.divmod(np.sort(listed * _LISTED + np.arange(listed.shape[1])), _LISTED)
        first = (variable >= 0) & (np.diff(variable, prepend=-1) > 0) & (place >= 2)
        kept = np.sort(np.where(first, place * columns + variable, _LISTED * columns))[:, :most]
        return packed(np.where(kept < _LISTED * columns, kept % columns, -1))


def _by_table(pairs: Pairs, tables: int, width: int) -> list[Pairs]:
    x, y, evidence, given, depth = pairs.select(np.argsort(pairs.x // width, kind="stable"))
    local = x % width, y % width, evidence, np.where(given < 0, given, given % width), depth
    bounds = np.searchsorted(x // width, np.arange(tables + 1)).tolist()
    return [Pairs(*(part[a:b] for part in local)) for a, b in itertools.pairwise(bounds)]


def _symmetric(members: Pairs, columns: int) -> Pairs:
    """Keep the pairs that are in both extended sets, each once, with its weaker side."""
    low, high = np.minimum(members.x, members.y), np.maximum(members.x, members.y)
    order = np.lexsort((members.x, members.evidence, high, low))
    both = np.flatnonzero(np.diff((low * columns + high)[order]) == 0)
    weaker, other = order[both], order[both + 1]
    depth = np.minimum(members.depth[weaker], members.depth[other])
    return members.select(weaker)._replace(x=low[weaker], y=high[weaker], depth=depth)


def _partners(pairs: Pairs, columns: int, most: int) -> Given:
    """List each x's partners, strongest first."""
    order = np.lexsort((-pairs.evidence, pairs.x))
    x, y = pairs.x[order], pairs.y[order]
    counts = np.bincount(x)
    place = np.arange(len(x)) - (counts.cumsum() - counts)[x]
    lists = np.full((columns, min(most, place.max(initial=-1) + 1)), -1, np.int32)
    lists[x[place < most], place[place < most]] = y[place < most]
    return lists
