"""One table on its way through a skeleton: its variables, its test, its links and its result."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from causax import fdr as tests
from causax.fdr import procedures
from causax.fdr.extended import EVERY, Pairs, Search
from causax.fdr.g_squared import PlainGSquared
from causax.fdr.gaps import Correlations, Gaps
from causax.fdr.hypotheses import Ends, Hypotheses
from causax.fdr.independence import CustomTest, packed
from causax.fdr.links import Found, Learner
from causax.methods.imputation import gaussian_fill
from causax.methods.skeleton import copies
from causax.methods.skeleton.options import Options
from causax.methods.skeleton.rows import one_regime
from causax.results.skeleton import Certificates, Links, SkeletonResult
from causax.tables import DataError, Table, check_mixed_table
from causax.tables.interventions import read_marks
from causax.tables.messages import listing

_NEAR_COPY = 0.99
# In fewer rows, a relation with a few percent of exceptions often shows none.
_FUNCTION_ROWS = 100
# Drawing the missing cells takes the cube of the columns, and more rounds the more are missing.
_MOST_FILLED, _FILL_ROUNDS = 300, 100

Positions = Int[np.ndarray, " variable"]


class SkeletonFit:
    """A table under one set of options.

    Variables are numbered in an order that comes from their values, so that ties, and even
    rounding, fall the same way however the columns were arranged. `positions` leads back, and
    `number` from an input column to its variable, which copies share.
    """

    def __init__(self, data: Any, options: Options) -> None:
        whole, categorical = check_mixed_table(data, options.categorical, options.interventions)
        self.regime = one_regime(whole, categorical, read_marks(data, options.interventions))
        self.table = table = self.regime.table
        if callable(options.test) and len(table.rows) < len(whole.rows):
            raise ValueError(
                "interventions cannot take rows from your own test. Build it on the rows in which"
                " nothing was set, and pass those rows."
            )
        order = _canonical_order(table)
        self.options, self.positions = options, table.used[order]
        self.values = table.values.T[order]
        self.categorical = categorical[np.searchsorted(whole.used, self.positions)]
        if table.missing is not None:
            self.values[table.missing.T[order]] = np.nan
        self.number = np.full(len(table.names), -1)
        self.number[self.positions] = np.arange(len(order))
        self.required, self.absent = (table.used[ends] for ends in self._known_pairs())
        self.derived = np.empty((2, 0), np.intp)
        self._count()

    def _count(self) -> None:
        variables, known = len(self.values), np.hstack([self.required, self.absent])
        self.threshold = self.options.threshold_for(variables)
        self.hypotheses = Hypotheses(variables, self.number[known])

    def _known_pairs(self) -> tuple[Ends, Ends]:
        """Return the pairs that are links, and those that are none, whatever the data."""
        required = absent = np.empty((2, 0), np.intp)
        if knowledge := self.options.knowledge:
            required, absent = knowledge.links(self.table)
        # Nothing causes a treatment, so two that go together do so by the experiment's design.
        if len(treatments := self.regime.treatments) > 1:
            absent = np.hstack([absent, treatments[np.stack(np.triu_indices(len(treatments), 1))]])
        return required, absent

    def given(self, centres: Positions) -> Ends:
        """Return the input positions of the required pairs with an end among the centres."""
        return self.required[:, np.isin(self.number[self.required], centres).any(axis=0)]

    def revise(self, learner: Learner, pairs: Pairs, target: int = -1) -> bool:
        """Allow for the copies and functions that a search met, and say if it must be run again.

        Seeking them beforehand would compare every pair of a wide table.
        """
        if callable(self.options.test):
            return False
        same, derived = self._rescaled(learner, pairs), self._functions(learner)
        if derived.size:
            mutual = copies.determines(self.values, derived[::-1])
            same = np.hstack([same, derived[:, mutual]])
            self.derived = np.unique(np.hstack([self.derived, derived[:, ~mutual]]), axis=1)
        if same.size:
            self._merge(same, target)
        return bool(same.size) or self._trusted().size > learner.search.derived.size

    def _trusted(self) -> Ends:
        """Return the functions that rest on enough rows to change the search."""
        rows = np.array([np.isfinite(sum(self.values[pair])).sum() for pair in self.derived.T])
        return self.derived[:, (rows >= _FUNCTION_ROWS) & self.options.thorough]

    def _merge(self, same: Ends, target: int) -> None:
        """Make one variable of each set of copies, named for the target or a required end."""
        table, positions = self.table, self.positions.copy()
        # A number that relabels a category could not separate its effects, so the category is kept.
        preferred = np.lexsort((positions, np.isnan(self.values).sum(axis=1), ~self.categorical))
        original = copies.originals(same, preferred)
        kept, variable = np.unique(original, return_inverse=True)
        self.number = np.append(variable, -1)[self.number]
        self.derived = np.unique(variable[self.derived], axis=1)
        self.values, self.categorical = self.values[kept], self.categorical[kept]
        self.positions = positions[kept]
        # Of several names for one variable, the last to be assigned stays.
        for named in self.required, target:
            named = np.intersect1d(named, positions)[::-1]
            self.positions[self.number[named]] = named
        reasons = {}
        for at in np.setdiff1d(positions, self.positions):
            other = table.names[self.positions[self.number[at]]]
            reasons[table.names[at]] = f"it is a copy of {other!r}, up to labels or units"
        notes = (f"Column {name!r} was set aside: {reason}." for name, reason in reasons.items())
        self.table = dataclasses.replace(
            table, set_aside=table.set_aside | reasons, notes=(*table.notes, *notes)
        )
        self._count()

    def _rescaled(self, learner: Learner, pairs: Pairs) -> Ends:
        """Return the pairs of numbers that differ only in their units."""
        table, found = self.table, self._near_copies(learner, pairs)
        columns = table.used.searchsorted(self.positions[found.T])
        units = self.values[found.T], table.mean[columns], table.scale[columns]
        return found[:, np.fromiter(map(copies.rescaled, *units), bool)]

    def _functions(self, learner: Learner) -> Ends:
        """Return the categories that determine an associate, each with that associate."""
        if not self.categorical.any():
            return np.empty((2, 0), np.intp)
        x, y, evidence, *_ = learner.associated(np.ones(len(self.values), bool))
        # Columns with a rare category, or with few rows in common, can match by chance.
        sure = evidence >= learner.search.test.evidence_at(self.threshold / len(self.values))
        ends = np.hstack([[x[sure], y[sure]], [y[sure], x[sure]]])
        ends = ends[:, self.categorical[ends[0]]]
        return ends[:, copies.determines(self.values, ends)]

    @property
    def kind(self) -> Any:
        """Complete tables of one kind can share a search, by Fisher's z or its rank form."""
        correlated = self.options.test in (None, "fisher_z", "rank", "mixed")
        plain = self.table.missing is None and not self.categorical.any()
        return self.values.shape if correlated and plain else self

    def learner(self, values: Float[np.ndarray, "variable row"]) -> Learner:
        """Return a search of the table's values, or of several such tables side by side."""
        options = self.options
        size = EVERY if options.max_size is None else min(options.max_size, EVERY)
        test = self._test(values.T)
        subsets = options.max_subsets or (256 if isinstance(test, tests.MixedTest) else 4096)
        search = Search(test, self.threshold, options.algorithm, size, subsets, self._trusted())
        gaps, filled = None, None
        if self.table.missing is not None:
            gaps = Gaps.of(missing := np.isnan(values))
            wanted = gaps and options.thorough and len(values) <= _MOST_FILLED
            if wanted and isinstance(test, tests.FisherZ):
                rng, rounds = np.random.default_rng(0), 2 + int(_FILL_ROUNDS * missing.mean())
                filled = tests.FisherZ(gaussian_fill(test.standardised, missing.T, rng, rounds))
        return Learner(search, options.thorough, values.shape[1], ~self.categorical, gaps, filled)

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
            codes = values.astype(np.uint8) if self.table.missing is None else values
            return (tests.GSquared if self.options.thorough else PlainGSquared)(codes)
        return tests.FisherZ(values, tables)

    def links(self, learner: Learner, centres: Positions, found: Found) -> Links:
        """Return the links with an end among the centres, and their false discovery rates."""
        order = np.argsort(-found.links.evidence, kind="stable")
        pairs = found.links.select(order[~self.hypotheses.known(*found.links[:2])[order]])
        p_values = learner.search.test.p_value(pairs.evidence)
        hypotheses = self.hypotheses.count(centres)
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

    def _reruns(self, centres: Positions) -> list[tuple[np.ndarray, float]]:
        """Shuffle a tenth of the centres at a time, whose links are then all false."""
        rng, count, reruns = np.random.default_rng(self.options.seed), -(-len(centres) // 10), []
        # A known pair is as unrelated as any once it is shuffled, so it counts on both sides.
        weight = self.hypotheses.count(centres) / self.hypotheses.pairs_touching(count)
        for _ in range(self.options.permutations):
            shuffled, values = (
                np.sort(rng.choice(centres, count, replace=False)),
                self.values.copy(),
            )
            values[shuffled] = rng.permuted(values[shuffled], axis=1)
            learner = self.learner(values)
            false = learner.search.test.p_value(learner.links(shuffled).evidence)
            reruns.append((np.sort(false), weight))
        return reruns

    def _near_copies(self, learner: Learner, pairs: Pairs) -> Ends:
        """Return the linked columns so alike that each separates the other from the rest."""
        ends, gaps = np.stack(pairs[:2]), learner.gaps
        rows = gaps.count(*ends) if gaps else len(self.table.rows)
        sure = learner.search.test.p_value(pairs.evidence) <= np.exp(-rows / 2)
        order = np.argsort(-pairs.evidence, kind="stable")
        ends = ends[:, order[(sure & ~self.categorical[ends].any(axis=0))[order]]]
        if gaps:
            alike = Correlations(np.nan_to_num(self.values), gaps).among(ends.T)[:, 0, 1]
        else:
            alike = np.vecdot(*self.values[ends]) / rows
        return ends[:, np.abs(alike) > _NEAR_COPY]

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
        kept, separated, untested = found
        unseparated = np.hstack([np.stack(kept[:2]), untested])
        known = unseparated[:, self.hypotheses.known(*unseparated)]
        untested = untested[:, ~self.hypotheses.known(*untested)]
        settings = options.as_settings(table.names) | {
            "interventions": self.regime.rows_set,
            "test": learner.search.test.name,
            "categorical": [table.names[at] for at in np.sort(self.positions[self.categorical])],
            "threshold": self.threshold,
            "max_subsets": int(learner.search.max_subsets),
        }
        ends = back[np.stack([separated.x, separated.y])]
        alike = np.sort(back[self._near_copies(learner, kept)], axis=0)
        derived = sorted(back[self.derived].T.tolist())
        return SkeletonResult(
            names=names,
            settings=more | settings,
            set_aside=table.set_aside,
            notes=table.notes,
            columns=table.names,
            links=links,
            discoveries=self.selected(links),
            hypotheses=self.hypotheses.count(centres),
            required=np.sort(self.given(centres), axis=0),
            near_copies=tuple((table.names[a], table.names[b]) for a, b in alike.T),
            derived=tuple((table.names[a], table.names[b]) for a, b in derived),
            certificates=Certificates(
                back[centres], ends, back[packed(separated.given)], back[untested], back[known]
            ),
        )


def _canonical_order(table: Table) -> Positions:
    """Sort the columns by a hash of their values, and copies by name."""
    words = table.values.T.astype(np.float32).view(np.uint32)
    salt = np.random.default_rng(0).integers(2**32, size=words.shape[1], dtype=np.uint32) | 1
    # Whole numbers are floats whose low bits are all zero.
    hashes = np.einsum("vr,r->v", words >> 10, salt)
    return np.lexsort((np.array(table.names)[table.used], hashes))
