"""Further sets of categories for each link: those that the search lacked the rows to find."""

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from causax.fdr.extended import EVERY, Pairs, Search, first_largest, widened
from causax.fdr.independence import SMALL_SET, IndependenceTest, Index

# If one end leaves fewer nats of the other unexplained, tests given it have too little to go on.
_FEW_NATS = 30
# The sets are drawn from this many of the strongest associates, and of the crowded variables.
_CANDIDATES, _CROWDED = 8, 2

# The link that each set is for, and the sets.
Sets = tuple[Int[np.ndarray, " set"], Int[np.ndarray, "set size"]]
# One number for each partner that the ends of a pair share.
Shared = Int[np.ndarray, " partner"]


def given_categories(search: Search, links: Pairs, members: Pairs, associated: Pairs) -> Pairs:
    """Test each link given the likeliest separators among the `associated` categories.

    Such tests are weak, so one counts only if its set could account for the link's association.
    """
    test = search.test
    # Each link appears twice, once from each end.
    x, y = np.append(links.x, links.y), np.append(links.y, links.x)
    side, z, strength = _shared(associated, x, y, test.columns)
    side, z, strength = (part[_rank(side) < _CANDIDATES] for part in (side, z, strength))
    parts = [
        _lost_causes(test, links, members, side % len(links.x), z),
        _shared_members(links, members, test.columns),
        _unrelated_causes(search, side[side < len(links.x)], z[side < len(links.x)]),
        *_best_predictors(search, x, y, side, z, strength),
    ]
    width = max(given.shape[1] for _, given in parts)
    link = np.concatenate([link for link, _ in parts]) % len(links.x)
    given = np.concatenate([widened(given, width) for _, given in parts])
    allowed = np.flatnonzero((given >= 0).sum(axis=1) <= search.max_size)
    order = allowed[np.argsort(link[allowed], kind="stable")]
    link = link[order]
    given = search.usable(x[link], y[link], given[order])
    evidence = test.forced(x[link], y[link], given)
    weaker = np.flatnonzero(evidence < links.evidence[link])
    weaker = weaker[test.explains(x[link[weaker]], y[link[weaker]], given[weaker])]
    weakest = weaker[first_largest(-evidence[weaker], link[weaker])]
    return links.weakened(link[weakest], evidence[weakest], given[weakest])


def _lost_causes(
    test: IndependenceTest, links: Pairs, members: Pairs, link: Shared, z: Shared
) -> Sets:
    """Return the single variables that a weak test may have taken from both ends' members.

    Those are the associates of both, and the likeliest of those with too many categories to tell.
    """
    columns, found = test.columns, link * test.columns + z
    if len(crowded := test.crowded()):
        ends, which = np.unique(links[:2], return_inverse=True)
        end, other = ends.repeat(len(crowded)), np.tile(crowded, len(ends))
        marginal = test.evidence(end, other, np.empty((len(end), 0), np.intp))
        marginal = np.where(end == other, np.nan, marginal).reshape(len(ends), -1)
        likeliest = np.argsort(-marginal[which].sum(axis=0), axis=1)[:, :_CROWDED]
        found = np.append(found, np.arange(len(links.x))[:, None] * columns + crowded[likeliest])
    link, z = np.divmod(np.unique(found), columns)
    # Each end is a member of the other, so this also leaves out the ends.
    keys = np.stack([links.x, links.y])[:, link] * columns + z
    lost = ~np.isin(keys, members.x * columns + members.y).any(axis=0)
    return link[lost], z[lost, None]


def _shared_members(links: Pairs, members: Pairs, columns: int) -> Sets:
    """Return the members that both ends have, where they are too many for the search's rows."""
    which = np.flatnonzero(links.depth != EVERY)
    link, z, _ = _shared(members, links.x[which], links.y[which], columns)
    return _gathered(which[link], z, SMALL_SET + 1)


def _unrelated_causes(search: Search, link: Shared, z: Shared) -> Sets:
    """Return associates of both ends that are unrelated to each other, as no two effects are."""
    link, given = _gathered(link, z, 2)
    one, other = np.broadcast_arrays(given[:, :, None], given[:, None])
    related, columns = (one > other) & (other >= 0), search.test.columns
    pairs, which = np.unique(one[related] * columns + other[related], return_inverse=True)
    x, y = np.divmod(pairs, columns)
    evidence = search.test.evidence(x, y, np.empty((len(pairs), 0), np.intp))
    related[related] = evidence[which] >= search.least
    related |= related.mT
    chosen, every = np.zeros(given.shape, bool), np.arange(len(link))
    for place in np.argsort(related.sum(axis=2), kind="stable").T:
        chosen[every, place] = ~(related[every, place] & chosen).any(axis=1)
    row, place = np.nonzero(chosen & (given >= 0))
    return _gathered(link[row], given[row, place], 2)


def _best_predictors(
    search: Search,
    x: Index,
    y: Index,
    side: Shared,
    z: Shared,
    strength: Float[np.ndarray, " partner"],
) -> list[Sets]:
    """Return the sets of a forward selection among `z`, for each x that y nearly determines.

    Such a y hides their common causes from x's search, so these are sought afresh without it.
    """
    several = np.flatnonzero(np.bincount(side) > 1)
    going = np.isin(side, several[search.test.unexplained(x[several], y[several]) < _FEW_NATS])
    chosen = np.empty((len(x), 0), np.int32)
    found: list[Sets] = []
    while going.any():
        side, z, strength = side[going], z[going], strength[going]
        if found:
            strength = np.nan_to_num(search.test.forced(x[side], z, chosen[side]))
        best = first_largest(strength, side)
        best = best[strength[best] >= search.least]
        chosen = widened(chosen, len(found) + 1)
        chosen[side[best], -1] = z[best]
        found.append((side[best], chosen[side[best]]))
        going = np.isin(side, side[best])
        going[best] = False
    return found[1:]  # Single variables are tested already.


def _shared(
    pairs: Pairs, x: Index, y: Index, columns: int
) -> tuple[Shared, Shared, Float[np.ndarray, " partner"]]:
    """List the partners of both x and y: which pair, the partner, and its evidence with x.

    They are in the order of the pairs, and then strongest first.
    """
    partners = csr_array((pairs.evidence, pairs[:2]), (columns, columns))[x].tocoo()
    which, z = partners.row.astype(np.intp), partners.col.astype(np.intp)
    both = np.flatnonzero(np.isin(y[which] * columns + z, pairs.x * columns + pairs.y))
    order = both[np.lexsort((-partners.data[both], which[both]))]
    return which[order], z[order], partners.data[order]


def _gathered(link: Shared, z: Shared, least: int) -> Sets:
    """Put each sorted link's variables in one set, and keep the sets of at least `least`."""
    links, row, counts = np.unique(link, return_inverse=True, return_counts=True)
    given = np.full((len(links), counts.max(initial=0)), -1)
    given[row, _rank(link)] = z
    return links[counts >= least], given[counts >= least]


def _rank(group: Index) -> Index:
    """Number the entries of each run of a sorted array."""
    return np.arange(len(group)) - np.searchsorted(group, group)
