"""One table on its way through a skeleton: its variables, its test, its links and its result."""

import itertools
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr, ndtri

from causax import fdr as tests
from causax.fdr import procedures
from causax.fdr.extended import EVERY, Pairs, Search
from causax.fdr.g_squared import PlainGSquared
from causax.fdr.gaps import Gaps
from causax.fdr.hypotheses import Ends, Hypotheses
from causax.fdr.independence import CustomTest, packed
from causax.fdr.links import Found, Learner
from causax.methods.constraints import forbidden_at_lags
from causax.methods.imputation import gaussian_fill
from causax.methods.skeleton import copies
from causax.methods.skeleton.categories import with_codes
from causax.methods.skeleton.copies import Positions, Variables
from causax.methods.skeleton.options import Options
from causax.methods.skeleton.rows import one_regime
from causax.results.skeleton import Certificates, Links, SkeletonResult
from causax.tables import DataError, Knowledge, Table
from causax.tables.interventions import Marks
from causax.tables.messages import listing

# Drawing the missing cells takes the cube of the columns, and more rounds the more are missing.
_MOST_FILLED, _FILL_ROUNDS = 300, 100
# The most sets for one pair at one end: enough for 13 neighbours, or 9 with the slower mixed test.
_SUBSETS, _MIXED_SUBSETS = 4096, 256
# A rerun shuffles one centre in this many, so that most of the graph stays as it was.
_SHUFFLED_ONE_IN = 10


class SkeletonFit:
    """A table under one set of options.

    Variables are numbered in an order that comes from their values, so that ties, and even
    rounding, fall the same way however the columns were arranged.
    """

    def __init__(
        self, whole: Table, marks: Marks | None, options: Options, about: set[str] | None = None
    ) -> None:
        """The hypotheses are `about` these columns' links, or those of all that are not given."""
        self.about = about
        categorical = (
            np.array([name in whole.levels for name in whole.variables])
            if whole.levels
            else np.zeros(len(whole.used), bool)
        )
        if options.test in (None, "g_squared", "mixed"):  # The others take numbers as amounts.
            whole, categorical = with_codes(whole, categorical)
        self.regime = one_regime(whole, categorical, marks)
        self.table = table = self.regime.table
        if callable(options.test) and len(table.rows) < len(whole.rows):
            raise ValueError(
                "interventions cannot take rows from your own test. Build it on the rows in which"
                " nothing was set, and pass those rows."
            )
        order = _canonical_order(table)
        positions, values = table.used[order], table.values.T[order]
        if table.missing is not None:
            values[table.missing.T[order]] = np.nan
        number = np.full(len(table.names), -1)
        number[positions] = np.arange(len(order))
        categorical = categorical[np.searchsorted(whole.used, positions)]
        self.options = options
        self.variables = Variables(
            values, categorical, positions, number, derived=np.empty((2, 0), np.intp)
        )
        self.required, self.absent = (table.used[ends] for ends in self._known_pairs())
        self._count()

    def _count(self) -> None:
        variables, known = len(self.variables.values), np.hstack([self.required, self.absent])
        self.threshold = self.options.threshold_for(variables)
        wanted = self.table.used[~self.table.given]
        if self.about is not None:
            wanted = wanted[np.isin(self.table.variables, list(self.about))]
        self.centres = np.unique(self.variables.number[wanted])
        self.hypotheses = Hypotheses(variables, self.variables.number[known])

    def _known_pairs(self) -> tuple[Ends, Ends]:
        """Return the pairs that are links, and those that are none, whatever the data."""
        required = absent = np.empty((2, 0), np.intp)
        if knowledge := self.options.knowledge:
            required, absent = knowledge.links(self.table)
        # Nothing causes a treatment, so two that go together do so by the experiment's design.
        if len(treatments := self.regime.treatments) > 1:
            absent = np.hstack([absent, treatments[np.stack(np.triu_indices(len(treatments), 1))]])
        if self.table.own is not None:
            absent = np.hstack([absent, _no_hypotheses(self.table, self.options.knowledge)])
        return required, absent

    def given(self, centres: Positions) -> Ends:
        """Return the input positions of the required pairs with an end among the centres."""
        return self.required[:, np.isin(self.variables.number[self.required], centres).any(axis=0)]

    def revise(self, learner: Learner, pairs: Pairs, target: int = -1) -> bool:
        """Allow for the copies and functions that a search met, and say if it must be run again.

        Seeking them beforehand would compare every pair of a wide table.
        """
        if callable(self.options.test):
            return False
        same, derived = copies.copies_and_functions(self.variables, self.table, learner, pairs)
        self.variables = before = self.variables._replace(derived=derived)
        if same.size:
            self.variables = copies.merged(before, same, self.required, target)
            self.table = copies.with_copies_set_aside(self.table, before, self.variables)
            self._count()
        return bool(same.size) or self._functions().size > learner.search.derived.size

    def _functions(self) -> Ends:
        """Return the derived pairs that the search allows for; the published one knows none."""
        functions = self.variables.trusted_functions()
        return functions if self.options.thorough else functions[:, :0]

    @property
    def kind(self) -> Any:
        """Complete tables of one kind can share a search, by Fisher's z or its rank form."""
        correlated = self.options.test in (None, "fisher_z", "rank", "mixed")
        plain = self.table.missing is None and not self.variables.categorical.any()
        plain &= len(self.centres) == len(self.variables.values)
        return self.variables.values.shape if correlated and plain else self

    def learner(self, values: Float[np.ndarray, "variable row"]) -> Learner:
        """Return a search of the table's values, or of several such tables side by side."""
        options = self.options
        test = self._test(values.T)
        subsets = _MIXED_SUBSETS if isinstance(test, tests.MixedTest) else _SUBSETS
        search = Search(
            test,
            self.threshold,
            algorithm=options.algorithm,
            max_size=EVERY if options.max_size is None else min(options.max_size, EVERY),
            max_subsets=options.max_subsets or subsets,
            derived=self._functions(),
        )
        gaps, filled = None, None
        if self.table.missing is not None:
            gaps = Gaps.of(missing := np.isnan(values))
            wanted = gaps and options.thorough and len(values) <= _MOST_FILLED
            if wanted and isinstance(test, tests.FisherZ):
                rng, rounds = np.random.default_rng(0), 2 + int(_FILL_ROUNDS * missing.mean())
                filled = tests.FisherZ(gaussian_fill(test.standardised, missing.T, rng, rounds))
        return Learner(
            search,
            thorough=options.thorough,
            rows=values.shape[1],
            continuous=~self.variables.categorical,
            gaps=gaps,
            filled=filled,
        )

    def _test(self, values: Float[np.ndarray, "row variable"]) -> tests.IndependenceTest:
        name, kinds = self.options.test, self.variables.categorical
        tables = values.shape[1] // len(kinds)
        if callable(name):
            if getattr(name, "columns", len(self.table.names)) != len(self.table.names):
                raise DataError("The test was built on a table with another number of columns")
            return CustomTest(name, self.variables.positions)
        natural = "g_squared" if kinds.all() else "mixed" if kinds.any() else "fisher_z"
        if name == "rank" and natural == "fisher_z":
            return tests.RankFisherZ(values, tables)
        if name not in (None, "mixed", natural):
            wrong = np.sort(self.variables.positions[kinds != (name == "g_squared")])
            kind = "amounts; see kinds (--kind)" if name == "g_squared" else "categorical"
            names = listing(repr(self.table.names[position]) for position in wrong)
            raise DataError(f"test={name!r} does not suit these columns, {names}: they are {kind}.")
        if natural == "fisher_z":
            return tests.FisherZ(values, tables)
        nominal = self.table.used[self.table.of_kind("nominal")]
        ordered = ~np.isin(self.variables.positions, nominal)
        if natural == "mixed":
            return tests.MixedTest(values, kinds, ordered)
        codes = values.astype(np.uint8) if self.table.missing is None else values
        if self.options.thorough:
            return tests.GSquared(codes, ordered=ordered)
        return PlainGSquared(codes)

    def links(self, learner: Learner, centres: Positions, found: Found) -> Links:
        """Return the links with an end among the centres, and their false discovery rates."""
        order = np.argsort(-found.links.evidence, kind="stable")
        pairs = found.links.select(order[~self.hypotheses.known(*found.links[:2])[order]])
        p_values = learner.search.test.p_value(pairs.evidence)
        if self.table.discount > 1:
            p_values = 2 * ndtr(ndtri(p_values / 2) / self.table.discount**0.5)
        hypotheses = self.hypotheses.count(centres)
        if self.options.procedure == "permutation":
            expected = procedures.expected_by_permutation(p_values, self._reruns(centres))
        else:
            expected = procedures.expected_false(
                self.options.procedure, p_values, hypotheses, self.threshold
            )
        rates = procedures.rates(p_values, expected)
        source, target = np.sort(self.variables.positions[np.stack([pairs.x, pairs.y])], axis=0)
        if self.table.own is not None:  # The earlier end comes first.
            source, target = np.where(target >= self.table.own, (target, source), (source, target))
        depth = np.where(pairs.depth == EVERY, -1, pairs.depth)
        return Links(source, target, p_values, procedures.q_values(rates), rates, depth)

    def selected(self, links: Links) -> int:
        """Return how many links are discoveries."""
        return links.selected(self.options.level, self.options.cutoff)

    def _reruns(self, centres: Positions) -> list[tuple[np.ndarray, float]]:
        """Shuffle a tenth of the centres at a time, whose links are then all false."""
        rng, reruns = np.random.default_rng(self.options.seed), []
        count = -(-len(centres) // _SHUFFLED_ONE_IN)
        # A known pair is as unrelated as any once it is shuffled, so it counts on both sides.
        weight = self.hypotheses.count(centres) / self.hypotheses.pairs_touching(count)
        for _ in range(self.options.permutations):
            shuffled = np.sort(rng.choice(centres, count, replace=False))
            values = self.variables.values.copy()
            values[shuffled] = rng.permuted(values[shuffled], axis=1)
            learner = self.learner(values)
            false = learner.search.test.p_value(learner.links(shuffled).evidence)
            reruns.append((np.sort(false), weight))
        return reruns

    def result(
        self,
        learner: Learner,
        centres: Positions,
        found: Found,
        links: Links,
        names: tuple[str, ...],
        **more: Any,
    ) -> SkeletonResult:
        options, table, variables = self.options, self.table, self.variables
        own = set(table.names[: table.own])
        back = np.append(variables.positions, -1).astype(np.int32)
        kept, separated, untested = found
        unseparated = np.hstack([np.stack(kept[:2]), untested])
        known = unseparated[:, self.hypotheses.known(*unseparated)]
        untested = untested[:, ~self.hypotheses.known(*untested)]
        settings = (
            options.as_settings(table.names)
            | table.as_settings()
            | {
                "interventions": self.regime.rows_set,
                "test": learner.search.test.name,
                "categorical": [
                    table.names[at] for at in np.sort(variables.positions[variables.categorical])
                ],
                "threshold": self.threshold,
                "max_subsets": int(learner.search.max_subsets),
            }
        )
        ends = back[np.stack([separated.x, separated.y])]
        alike = np.sort(back[copies.near_copies(variables, learner, kept)], axis=0)
        derived = sorted(back[variables.derived].T.tolist())
        return SkeletonResult(
            names=names,
            settings=more | settings,
            set_aside={name: why for name, why in table.set_aside.items() if name in own},
            past=_listed(table),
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


def _listed(table: Table) -> dict[str, tuple[str, int]]:
    """Return the lags whose links are of interest. The others are only allowed for."""
    return {} if table.rows_found.get("reversible") else table.past


def _no_hypotheses(table: Table, knowledge: Knowledge | None) -> Ends:
    """List the pairs of a column with its own past or with a trend, and those forbidden at lags.

    A column's own past is no discovery, and counting it would let false ones through.
    """
    present, names = np.flatnonzero(~table.given).tolist(), table.variables
    place = {name: at for at, name in enumerate(names)}
    pairs = [
        (place[name], place[base])
        for name, (base, _) in table.past.items()
        if name in place and base in place
    ]
    trends = [at for at in np.flatnonzero(table.given).tolist() if names[at] not in _listed(table)]
    pairs += itertools.product(trends, present)
    if table.forced is not None:  # Nothing causes a switch, and any two of them go together.
        switches = np.flatnonzero(table.forced.all(axis=0)).tolist()
        pairs += itertools.combinations(switches, 2)
        pairs += itertools.product(np.flatnonzero(table.given).tolist(), switches)
    if knowledge:
        pairs += np.argwhere(forbidden_at_lags(table, knowledge) & table.given[:, None]).tolist()
    return np.array(pairs, np.intp).reshape(-1, 2).T


def _canonical_order(table: Table) -> Positions:
    """Sort the columns by a hash of their values, and copies by name."""
    bits = table.values.T.astype(np.float32).view(np.uint32)
    salt = np.random.default_rng(0).integers(2**32, size=bits.shape[1], dtype=np.uint32) | 1
    # Whole numbers are floats whose low bits are all zero.
    hashes = np.einsum("vr,r->v", bits >> 10, salt)
    return np.lexsort((np.array(table.names)[table.used], hashes))
