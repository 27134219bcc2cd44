"""Links with a bound on the share of false ones."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from causax.results import export
from causax.results.base import Result, format_table
from causax.results.responses import with_lags
from causax.tables.messages import count, listing

# With fewer discoveries than this, one false link moves their share a long way.
_FEW = 10


class Links(NamedTuple):
    """The pairs that no set separated, by rising p-value; their ends are input positions.

    `rate` bounds the FDR of cutting off at each. `depth` is the size up to which every
    conditioning set was tested, or -1 if none of any size was skipped.
    """

    source: Int[np.ndarray, " link"]
    target: Int[np.ndarray, " link"]
    p_value: Float[np.ndarray, " link"]
    q_value: Float[np.ndarray, " link"]
    rate: Float[np.ndarray, " link"]
    depth: Int[np.ndarray, " link"]

    def selected(self, level: float | None, cutoff: float | None) -> int:
        """Count the discoveries at a cut-off, or if there is none, at this FDR."""
        return int(
            np.count_nonzero(self.p_value <= cutoff if cutoff else self.q_value <= (level or 0))
        )


class Certificates(NamedTuple):
    """Why the other pairs were removed: by a set, or else by the empty one if they were tested.

    `known` lists the required and forbidden pairs that no set separated.
    """

    searched: Int[np.ndarray, " variable"]
    ends: Int[np.ndarray, "2 pair"]
    given: Int[np.ndarray, "pair size"]
    untested: Int[np.ndarray, "2 untested"]
    known: Int[np.ndarray, "2 known"]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SkeletonResult(Result):
    """What `fit_skeleton` and `fit_neighbors` return. Its matrices are symmetric, over `names`.

    Attributes
    ----------
    columns
        Every input column. `names` has only the region of a `fit_neighbors`.
    discoveries
        How many of `links` were selected.
    hypotheses
        The number of pairs that the FDR is controlled over.
    required
        The ends of the links that the knowledge gives. They are not among `links`, and are neither
        discoveries nor hypotheses.
    near_copies
        Linked columns with a correlation above 0.99.
    derived
        Each categorical column that determines another, with that other.
    past
        With lags, `columns` goes on with names such as ``x[t-1]``. This has the column and the lag
        of each. The matrices are of the links within one step.
    """

    columns: tuple[str, ...]
    links: Links
    discoveries: int
    hypotheses: int
    required: Int[np.ndarray, "2 required"]
    near_copies: tuple[tuple[str, str], ...]
    certificates: Certificates
    derived: tuple[tuple[str, str], ...] = ()
    past: dict[str, tuple[str, int]] = dataclasses.field(default_factory=dict)

    _RECORD = "skeleton"
    _FIGURES = "graph", "discoveries"

    @property
    def test(self) -> str:
        """The name of the test of independence."""
        return self.settings["test"]

    @property
    def fdr_bound(self) -> float:
        """The bound on the expected share of false links among the discoveries; 0 with none."""
        return float(self.links.rate[self.discoveries - 1]) if self.discoveries else 0.0

    def bound(self, cutoff: float) -> float:
        """Bound the FDR of the links whose p-values are at most `cutoff` (B-FDR)."""
        if not 0 <= cutoff <= 1:
            raise ValueError(f"cutoff must be a p-value from 0 to 1, not {cutoff}")
        found = int(np.searchsorted(self.links.p_value, cutoff, "right"))
        return float(self.links.rate[found - 1]) if found else 0.0

    @property
    def tested_size(self) -> int | None:
        """The k of the relaxed guarantee FD(T, k); None if every discovery was fully tested."""
        depths = self.links.depth[: self.discoveries]
        return int(depths[depths >= 0].min()) if (depths >= 0).any() else None

    @property
    def guarantee(self) -> str:
        """Either "full" or "FD(T, k)", where a link is false only if k neighbours separate it."""
        return "full" if self.tested_size is None else f"FD(T, {self.tested_size})"

    @property
    def cautions(self) -> list[str]:
        """A sentence for each thing that limits the bound."""
        found = []
        if (size := self.tested_size) is not None:
            partly = count(int((self.links.depth[: self.discoveries] >= 0).sum()), "link")
            found.append(
                f"{partly} could not be tested given every set (see fully_tested), for too few"
                " rows, too many sets, or columns that determine each other. So the guarantee is"
                f" {self.guarantee}: a link counts as false only if {size} or fewer neighbours of"
                " one end separate it."
            )
        if copies := listing(f"{one!r} and {other!r}" for one, other in self.near_copies):
            found.append(
                f"These columns are nearly copies, so they may hide each other's links: {copies}."
                " Drop one of each pair."
            )
        if derived := listing(f"{one!r} determines {other!r}" for one, other in self.derived):
            found.append(
                f"{derived}. A link of the first may really be the second's; drop the first to see"
                " the second's links."
            )
        if self.settings["procedure"] == "permutation" and (self.links.q_value[:1] > 0.01).any():
            found.append(
                f"The least q-value is {self.links.q_value[0]:.2g}. More permutations may lower it."
            )
        if untested := self.certificates.untested.shape[1]:
            found.append(
                f"{count(untested, 'pair')} could not be tested at all, for too few rows, and"
                " cannot be discovered."
            )
        if 0 < self.discoveries < _FEW:
            found.append(
                f"With only {count(self.discoveries, 'link')}, the bound holds on average but says"
                " little about this table: one false link would be a large share."
            )
        return found

    @functools.cached_property
    def adjacency(self) -> Bool[np.ndarray, "variable variable"]:
        """The discoveries and the required links."""
        return self._square(np.arange(len(self.links.source)) < self.discoveries, True, False)

    @functools.cached_property
    def p_values(self) -> Float[np.ndarray, "variable variable"]:
        """Each pair's p-value bound; 1 if it was removed, and NaN if it is required."""
        return self._square(self.links.p_value, np.nan, 1.0)

    @functools.cached_property
    def q_values(self) -> Float[np.ndarray, "variable variable"]:
        """The least FDR at which each pair is a discovery; otherwise as in `p_values`."""
        return self._square(self.links.q_value, np.nan, 1.0)

    def q_values_of(self, sources: Iterable[str], targets: Iterable[str]) -> list[float]:
        """Look some pairs up by name, a lag's included. It is NaN for what was no hypothesis."""
        whole = dataclasses.replace(self, names=(*self.names, *self.past))
        place = {name: at for at, name in enumerate(whole.names)}
        return [
            whole.q_values[place[one], place[other]]
            if {one, other} <= place.keys() and self.past.get(one, (None,))[0] != other
            else np.nan
            for one, other in zip(sources, targets, strict=True)
        ]

    def edges(self, fdr: float | None = None) -> pd.DataFrame:
        """List the discoveries, surest first, or those at another `fdr`. They have no direction.

        Any required links follow, with no p-value, and a column `given` then marks them. With
        lags, `lag` says how many steps before the target the source is.
        """
        edges = self.unrolled_edges(fdr)
        return with_lags(edges, self.past) if self.past else edges

    def unrolled_edges(self, fdr: float | None = None) -> pd.DataFrame:
        """Return `edges`, with each lag as a part of its source's name."""
        if fdr is not None and not 0 <= fdr <= 1:
            raise ValueError(f"fdr must be from 0 to 1, not {fdr}")
        found = self.discoveries if fdr is None else np.count_nonzero(self.links.q_value <= fdr)
        links, names = Links(*(part[:found] for part in self.links)), np.array(self.columns, object)
        ends = {"source": names[links.source], "target": names[links.target]}
        values = {"p_value": links.p_value, "q_value": links.q_value}
        edges = pd.DataFrame(ends | values | {"fully_tested": links.depth < 0})
        if not self.required.size:
            return edges
        given = dict(zip(ends, names[self.required], strict=True))
        given |= dict.fromkeys(values, np.nan) | {"fully_tested": False, "given": True}
        return pd.concat([edges.assign(given=False), pd.DataFrame(given)], ignore_index=True)

    def separating_set(self, first: Any, second: Any) -> tuple[str, ...] | None:
        """Return the variables given which a test found two independent; None if no test did."""
        pair, (searched, ends, given, untested, known) = (
            self._positions([first, second]),
            self.certificates,
        )

        def among(ends: Any) -> Int[np.ndarray, " match"]:
            return np.flatnonzero(np.isin(ends[0], pair) & np.isin(ends[1], pair))

        aside = any(self.columns[end] in self.set_aside for end in pair)
        if pair[0] == pair[1] or aside or not np.isin(pair, searched).any():
            raise ValueError(f"The pair {first!r}, {second!r} was not part of the search.")
        if any(len(among(pairs)) for pairs in (self.links, untested, known)):
            return None
        chosen = np.sort(given[among(ends)[:1]].ravel())
        return tuple(self.columns[variable] for variable in chosen[chosen >= 0])

    def to_networkx(self) -> Any:
        """Return the discoveries as an undirected graph, with the columns of `edges()`."""
        import networkx

        graph = networkx.Graph()
        graph.add_nodes_from(export.nodes(self._shown, self.kinds))
        graph.update(networkx.from_pandas_edgelist(self.unrolled_edges(), edge_attr=True))
        return graph

    def to_dot(self, path: export.Destination = None) -> str:
        """Return the links in Graphviz's language, and write them if there is a path."""
        return export.written(
            export.dot(self._shown, self.unrolled_edges(), False, self.kinds), path
        )

    def to_graphml(self, path: export.Destination = None) -> str:
        """Return `to_networkx()` as GraphML, and write it if there is a path."""
        return export.written(export.graphml(self.to_networkx()), path)

    @property
    def _shown(self) -> tuple[str, ...]:
        """The nodes of a picture, in which an earlier step is one of its own."""
        linked = set(self.unrolled_edges()["source"]) if self.past else ()
        return (*self.names, *(name for name in self.past if name in linked))

    def _positions(self, names: list[Any]) -> Int[np.ndarray, " name"]:
        positions = pd.Index(self.columns).get_indexer(pd.Index(map(str, names)))
        if (positions < 0).any():
            raise ValueError(f"The table has no column {names[positions.argmin()]!r}.")
        return positions

    def _square(self, values: np.ndarray, required: float, otherwise: float) -> np.ndarray:
        place = np.full(len(self.columns), -1)
        place[self._positions(list(self.names))] = np.arange(len(self.names))
        source, target = place[np.hstack([np.stack(self.links[:2]), self.required])]
        values = np.append(values, np.full(self.required.shape[1], required))
        inside, square = (source >= 0) & (target >= 0), np.full((len(self.names),) * 2, otherwise)
        square[source[inside], target[inside]] = square[target[inside], source[inside]] = values[
            inside
        ]
        return square

    def _draw(self, kind: str, on: Any) -> None:
        from causax import plots  # Matplotlib is slow to import.

        if kind == "graph":
            whole = dataclasses.replace(self, names=self._shown)
            plots.skeleton(
                on, whole.names, whole.adjacency, whole.q_values, set_aside=self.set_aside
            )
        else:
            level = self.settings.get("fdr")
            plots.discoveries(on, self.links.q_value, self.fdr_bound if level is None else level)

    def _html(self) -> str:
        return self._block(self.edges(), [*self.decisions, *self.cautions])

    def __repr__(self) -> str:
        what = f"Skeleton of {count(len(self.names) - len(self.set_aside), 'variable')}"
        if "target" in self.settings:
            what = f"Links within {self.settings['radius']} of {self.settings['target']!r}"
        title = f"{what}: {count(self.discoveries, 'link')}"
        title += f", FDR at most {self.fdr_bound:.2g}" * bool(self.discoveries)
        title += f", and {self.required.shape[1]} given" * bool(self.required.size)
        return "\n".join(
            [
                f"{title} (test: {self.test})",
                format_table(self.edges()),
                *self.decisions,
                *self.cautions,
            ]
        )
