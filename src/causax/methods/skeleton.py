"""`fit_skeleton` and `fit_neighbors`: links, with the share of false ones controlled."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from causax import fdr as tests
from causax.checks import check_choice, check_flag, check_whole
from causax.fdr import procedures
from causax.fdr.extended import EVERY, Search
from causax.fdr.independence import CustomTest, packed
from causax.fdr.links import Found, Learner
from causax.methods.fitting import batchable, warn_of_notes
from causax.results.skeleton import Certificates, Links, SkeletonResult
from causax.sampling.lockstep import pooled
from causax.tables import DataError, Table, check_mixed_table
from causax.tables.kinds import Categorical, column_name
from causax.tables.messages import listing

ALGORITHMS = ("mmpc", "hiton")
TESTS = ("fisher_z", "rank", "g_squared", "mixed")
# At this width the skeleton's correlations take 3.2 GB.
MAX_SKELETON_COLUMNS = 20_000

_NEAR_COPY = 0.99

Positions = Int[np.ndarray, " variable"]


@dataclasses.dataclass(frozen=True)
class Options:
    """The options of both fits; `fit_skeleton` describes them."""

    fdr: float | None = None
    cutoff: float | None = None
    test: str | Callable[..., Any] | None = None
    categorical: Categorical = False
    procedure: str = "bh"
    algorithm: str = "mmpc"
    threshold: float | None = None
    max_size: int | None = None
    max_subsets: int | None = None
    thorough: bool = True
    permutations: int = 100
    seed: int = 0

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
    def level(self) -> float:
        return self.fdr or 0.05

    def threshold_for(self, columns: int) -> float:
        """Keep any pair that could be selected at a mean degree of 10, and few by chance."""
        usual = max(0.05, self.level) * min(1, 10 / columns)
        return self.threshold or max(usual, self.cutoff or 0)


@batchable(draws=10)
async def fit_skeleton(data: Any, fdr: float | None = None, **options: Any) -> SkeletonResult:
    """Find the pairs of variables that no set of others makes independent.

    Parameters
    ----------
    data
        A data frame or an (N, d) array. Text, categoricals and Booleans are categorical.
    fdr
        The most that the expected share of false links may be; 0.05 by default (C-FDR).
    cutoff
        Instead, select the links with p-values up to this, and bound their FDR (B-FDR).
    test
        "fisher_z", "rank", "g_squared" or "mixed"; by default it follows from the columns. Or a
        function from arrays (x, y, given) of column positions to p-values.
    categorical
        Names of numeric columns that hold categories, or True for all.
    procedure
        "bh" (Benjamini-Hochberg), "by" (Benjamini-Yekutieli), "storey" or "permutation".
    algorithm
        "mmpc" or "hiton".
    threshold
        A test with a larger p-value removes a pair. By default 0.05, and less on wide tables.
    max_size, max_subsets
        The largest conditioning set, and the most sets for one pair at one of its ends: by
        default 4096, and 256 for the slower "mixed" test.
    thorough
        Test each link further than the published method does, which dense graphs and heavy tails
        need for the bound to hold.
    permutations, seed
        The reruns of procedure="permutation", and their seed. Nothing else is random.
    """
    fit = await pooled(_prepare, None, (data, Options.of(fdr, options)))
    if (columns := len(fit.values)) > MAX_SKELETON_COLUMNS:
        raise DataError(
            f"The table has {columns:,} columns, and a skeleton's limit is"
            f" {MAX_SKELETON_COLUMNS:,}: keep fewer, or use fit_neighbors."
        )
    await warn_of_notes(fit.table.notes)
    everything = np.arange(columns)
    learner, found = await pooled(_search_together, fit.kind, fit)
    return fit.result(
        learner, everything, found, fit.links(learner, everything, found), fit.table.names
    )


@batchable(draws=10)
async def fit_neighbors(
    data: Any, target: Any, fdr: float | None = None, *, radius: int = 1, **options: Any
) -> SkeletonResult:
    """Find the links of the column named `target`, or of all within `radius` links of it.

    It runs only the tests that the region needs. The other arguments are `fit_skeleton`'s.
    """
    check_whole("radius", radius, 1)
    fit = await pooled(_prepare, None, (data, Options.of(fdr, options)))
    table, target = fit.table, column_name(fit.table.names, target)
    if target in table.set_aside:
        raise DataError(f"The target {target!r} cannot be used: {table.set_aside[target]}.")
    if target not in table.names:
        raise DataError(
            f"The table has no column {target!r}; it has {listing(map(repr, table.names))}."
        )
    await warn_of_notes(table.notes)
    region = np.flatnonzero(fit.positions == table.names.index(target))
    learner = fit.learner(fit.values)
    for _ in range(radius):
        centres, found = region, learner.find(region)
        links = fit.links(learner, centres, found)
        ends = np.concatenate([end[: fit.selected(links)] for end in links[:2]])
        region = np.union1d(centres, np.flatnonzero(np.isin(fit.positions, ends)))
        if len(region) == len(centres):
            break
    names = tuple(table.names[position] for position in np.sort(fit.positions[region]))
    return fit.result(learner, centres, found, links, names, target=target, radius=int(radius))


def _prepare(layout: Any, kind: None, parts: list[tuple[Any, Options]]) -> list["_Fit"]:
    return [_Fit(*part) for part in parts]


def _search_together(layout: Any, kind: Any, fits: list["_Fit"]) -> list[tuple[Learner, Found]]:
    """Search tables of one kind as one wide table, in which no pair reaches across two."""
    values = np.concatenate([fit.values for fit in fits]) if fits[1:] else fits[0].values
    learner = fits[0].learner(values)
    found = learner.find(np.arange(len(values)))
    return [(learner, own) for own in found.split(len(fits), len(fits[0].values))]


class _Fit:
    """A table under one set of options.

    Variables are numbered in an order that comes from their values, so that ties, and even
    rounding, fall the same way however the columns were arranged. `positions` leads back.
    """

    def __init__(self, data: Any, options: Options) -> None:
        self.table, categorical = check_mixed_table(data, options.categorical)
        order = _canonical_order(self.table)
        self.options, self.positions = options, self.table.used[order]
        self.values, self.categorical = self.table.values.T[order], categorical[order]
        self.threshold = options.threshold_for(len(order))

    @property
    def kind(self) -> Any:
        """Tables of one kind can share a search, which takes Fisher's z or its rank form."""
        correlated = self.options.test in (None, "fisher_z", "rank", "mixed")
        return self.values.shape if correlated and not self.categorical.any() else self

    def learner(self, values: Float[np.ndarray, "variable row"]) -> Learner:
        """Return a search of the table's values, or of several such tables side by side."""
        options = self.options
        size = EVERY if options.max_size is None else min(options.max_size, EVERY)
        test = self._test(values.T)
        subsets = options.max_subsets or (256 if isinstance(test, tests.MixedTest) else 4096)
        search = Search(test, self.threshold, options.algorithm, size, subsets)
        return Learner(search, options.thorough, values.shape[1], ~self.categorical)

    def _test(self, values: Float[np.ndarray, "row variable"]) -> tests.IndependenceTest:
        name, kinds = self.options.test, self.categorical
        tables = values.shape[1] // len(kinds)
        if callable(name):
            if getattr(name, "columns", len(self.table.names)) != len(self.table.names):
                raise ValueError("The test was built on a table with another number of columns")
            return CustomTest(name, self.positions)
        natural = "g_squared" if kinds.all() else "mixed" if kinds.any() else "fisher_z"
        if name == "rank" and natural == "fisher_z":
            return tests.RankFisherZ(values, tables)
        if name not in (None, "mixed", natural):
            wrong = np.sort(self.positions[kinds != (name == "g_squared")])
            kind = (
                "numeric; see categorical (--categorical)" if name == "g_squared" else "categorical"
            )
            names = listing(repr(self.table.names[position]) for position in wrong)
            raise DataError(f"test={name!r} does not suit these columns, {names}: they are {kind}.")
        if natural == "mixed":
            return tests.MixedTest(values, kinds)
        if natural == "g_squared":
            return tests.GSquared(values.astype(np.uint8))
        return tests.FisherZ(values, tables)

    def links(self, learner: Learner, centres: Positions, found: Found) -> Links:
        """Return the links with an end among the centres, and their false discovery rates."""
        pairs = found.links.select(np.argsort(-found.links.evidence, kind="stable"))
        p_values = learner.search.test.p_value(pairs.evidence)
        hypotheses = self._pairs_touching(len(centres))
        if self.options.procedure == "permutation":
            expected = procedures.expected_by_permutation(p_values, self._reruns(centres))
        else:
            expected = procedures.expected_false(
                self.options.procedure, p_values, hypotheses, self.threshold
            )
        rates = procedures.rates(p_values, expected)
        source, target = np.sort(self.positions[np.stack([pairs.x, pairs.y])], axis=0)
        depth = np.where(pairs.depth == EVERY, -1, pairs.depth)
        return Links(source, target, p_values, procedures.q_values(rates), rates, depth)

    def selected(self, links: Links) -> int:
        """Return how many links are discoveries."""
        cutoff, level = self.options.cutoff, self.options.level
        return int(np.count_nonzero(links.p_value <= cutoff if cutoff else links.q_value <= level))

    def _pairs_touching(self, count: int) -> int:
        return count * (len(self.values) - 1) - count * (count - 1) // 2

    def _reruns(self, centres: Positions) -> list[tuple[np.ndarray, float]]:
        """Shuffle a tenth of the centres at a time, whose links are then all false."""
        rng, count, reruns = np.random.default_rng(self.options.seed), -(-len(centres) // 10), []
        for _ in range(self.options.permutations):
            shuffled, values = (
                np.sort(rng.choice(centres, count, replace=False)),
                self.values.copy(),
            )
            values[shuffled] = rng.permuted(values[shuffled], axis=1)
            learner = self.learner(values)
            false = learner.search.test.p_value(learner.links(shuffled).evidence)
            reruns.append(
                (np.sort(false), self._pairs_touching(len(centres)) / self._pairs_touching(count))
            )
        return reruns

    def _near_copies(self, links: Links) -> tuple[tuple[str, str], ...]:
        """Name the linked columns that are so alike that each separates the other from the rest."""
        table, rows = self.table, len(self.table.rows)
        ends = np.stack(links[:2])[:, links.p_value <= np.exp(-rows / 2)]
        ends = ends[:, ~np.isin(ends, self.positions[self.categorical]).any(axis=0)]
        first, second = table.values.T[np.searchsorted(table.used, ends)]
        alike = np.abs(np.vecdot(first, second)) > _NEAR_COPY * rows
        return tuple((table.names[one], table.names[other]) for one, other in ends.T[alike])

    def result(
        self,
        learner: Learner,
        centres: Positions,
        found: Found,
        links: Links,
        names: tuple[str, ...],
        **more: Any,
    ) -> SkeletonResult:
        options, table, back = (
            self.options,
            self.table,
            np.append(self.positions, -1).astype(np.int32),
        )
        _, separated, untested = found
        settings = {
            field.name: getattr(options, field.name) for field in dataclasses.fields(options)
        }
        settings |= {
            "fdr": None if options.cutoff else options.level,
            "test": learner.search.test.name,
            "categorical": [table.names[at] for at in np.sort(self.positions[self.categorical])],
            "threshold": self.threshold,
            "max_subsets": learner.search.max_subsets,
        }
        ends = back[np.stack([separated.x, separated.y])]
        return SkeletonResult(
            names=names,
            settings=more | settings,
            set_aside=table.set_aside,
            notes=table.notes,
            columns=table.names,
            links=links,
            discoveries=self.selected(links),
            hypotheses=self._pairs_touching(len(centres)),
            near_copies=self._near_copies(links),
            certificates=Certificates(
                back[centres], ends, back[packed(separated.given)], back[untested]
            ),
        )


def _canonical_order(table: Table) -> Positions:
    """Sort the columns by a hash of their values, and copies by name."""
    words = table.values.T.astype(np.float32).view(np.uint32)
    salt = np.random.default_rng(0).integers(2**32, size=words.shape[1], dtype=np.uint32) | 1
    # Whole numbers are floats whose low bits are all zero.
    hashes = np.einsum("vr,r->v", words >> 10, salt)
    return np.lexsort((np.array(table.names)[table.used], hashes))
