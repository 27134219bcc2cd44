"""A search for hidden causes of a few columns each, and for the edges around them."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float

from causax.methods.hidden.dependence import chi_squares
from causax.methods.hidden.district import Columns, District, Edge
from causax.methods.hidden.moves import WINDOW, Edges, Graph, Limits, Move, Order
from causax.methods.hidden.parents import edge_price

# Each further child triples the cost of a cause's likelihood.
MOST_CHILDREN = 5
# Chance passes these chi-squares in about 1 pair of 10, of 200 and of a million.
_LINKED_FROM, _APART_FROM, _SURE_FROM = 23.5, 34, 58
# Unless the search was asked for, the first two are higher by this.
_UNASKED = 6
# A third column is tried with a pair if the three pairs' chi-squares sum to this.
_TRIPLE_FROM = 80
# A review tries so many neighbours as children, and makes at most so many changes.
_GROWTHS, _MOST_CHANGES = 3, 8
_ADJUSTMENTS = 3
# The surely dependent pairs that may defy every cause, beyond one for each that was found.
_PATIENCE, _PATIENCE_IF_ASKED = 3, 12
# A cause bends a regression too, but curves then seldom beat it by this many nats.
_CURVED_BY = 25
# A few times the work that a table needs if most of its columns are confounded.
_WORK, _WORK_A_COLUMN = 2000, 400


class Search:
    """Only `members` may be a cause's children, and there are at `most` so many causes.

    `lead` is what causes have gained in nats, less what curves would have. Unless the search was
    `asked` for, it gives up early.
    """

    def __init__(
        self,
        columns: Columns,
        edges: Edges,
        rules: Limits,
        members: Bool[np.ndarray, " variable"],
        most: int,
        asked: bool,
        rng: np.random.Generator,
    ) -> None:
        self.graph, self.columns = Graph(columns, rules), columns
        self.causes, self.members, self.most, self.rng = self.graph.causes, members, most, rng
        self._moves: dict[tuple, Move] = {}
        self._tried, self._failures = set[tuple](), 0
        self.asked, self.lead = asked, 0.0
        self._adopt(edges)

    def run(self) -> None:
        """Try the suspected pairs, most dependent first, until too many have defied any cause."""
        patience = _PATIENCE_IF_ASKED if self.asked else _PATIENCE
        while self._failures < patience + len(self.causes) and not (self.spent or self.beaten):
            squares, pairs = self._suspects()
            fresh = (pair for pair in pairs if self._surroundings(*pair) not in self._tried)
            if not (pair := next(fresh, None)):
                return
            self._tried.add(self._surroundings(*pair))
            self._explain(*pair, squares)

    @property
    def spent(self) -> bool:
        return self.graph.work > _WORK + _WORK_A_COLUMN * self.graph.size

    @property
    def beaten(self) -> bool:
        """Whether the table is better left to other families than to lines and causes."""
        rows = len(self.columns.cells[0])
        return not self.asked and self.lead < -_CURVED_BY * max(1, rows / 1000)

    @property
    def succeeded(self) -> bool:
        return bool(self.causes) and not self.beaten

    def revised(self, edges: Edges) -> bool:
        """Go on from a graph that was fitted given the causes. Say if that led anywhere else."""
        if (edges == (before := self.graph.edges)).all() or self.spent:
            return False
        causes = {frozenset(own.members) for own in self.causes.values()}
        self._adopt(edges)
        for cause in list(self.causes):
            self._review(cause)
        self.run()
        same = causes == {frozenset(own.members) for own in self.causes.values()}
        return not (same and any((self.graph.edges == own).all() for own in (before, edges)))

    def doubts(self) -> Iterator[tuple[Move, int | None]]:
        """Yield each cause's own move, and then the moves that nearly found a cause or a child.

        A move about a cause that was there before it comes with that cause's number.
        """
        for cause in self.causes:
            yield self._varied(cause), None
        numbers = {frozenset(own.members): at for at, own in enumerate(self.causes.values())}
        for (key, children), move in list(self._moves.items()):
            current = key == self._surroundings(*move.nodes) and not (move.settles or move.unseen)
            shared = any({*move.nodes} <= own for own in numbers)
            if current and not shared and (not children or children in numbers):
                move.found = [
                    own
                    for own in move.found
                    if own is move.found[0] or len(own.children) == len(move.nodes)
                ]
                if len(move.rivals()) > 1:
                    yield move, numbers.get(children)

    def _adopt(self, edges: Edges) -> None:
        """Take over other edges, with weights from least squares beside the causes' draws."""
        graph = self.graph
        drawn = [edge for edge in graph.weights if edge[0] >= graph.size]
        listed, graph.weights = [*((i, j) for i, j in np.argwhere(edges).tolist()), *drawn], {}
        for target in range(graph.size):
            graph.weights |= District.started(self.columns, (target,), listed, {}).edge_weights

    def _suspects(self) -> tuple[Float[np.ndarray, "node node"], list[Edge]]:
        """Return the chi-squares of the residuals and the causes, and the pairs worth a try."""
        cells = np.array(self.columns.cells)
        weights, squares = np.zeros((2, len(cells), len(cells)))
        for edge, weight in self.graph.weights.items():
            weights[edge] = weight
        nodes = [*np.flatnonzero(self.members).tolist(), *self.causes]
        squares[np.ix_(nodes, nodes)] = chi_squares(cells[nodes] - weights[:, nodes].T @ cells)
        excess = squares - np.where((weights != 0) | (weights.T != 0), _LINKED_FROM, _APART_FROM)
        # A false edge needs its source's parents too, with weights that cancel it.
        source, target = np.nonzero(weights * (squares > 0))
        through = weights[:, source] * weights[source, target]
        spare = (np.abs(through + weights[:, target]) < np.abs(through) / 3).sum(axis=0)
        excess[source, target] += 2 * edge_price(cells.shape[1]) * spare
        excess = np.triu(np.maximum(excess, excess.T) - _UNASKED * (not self.asked), 1)
        pairs = np.argwhere(excess > 0)
        return squares, [*map(tuple, pairs[np.argsort(-excess[*pairs.T])].tolist())]

    def _surroundings(self, *nodes: int) -> tuple:
        """Return what must change before some nodes are worth another try. New draws are not."""

        def name(node: int) -> int | frozenset[int]:
            return frozenset(self.causes[node].members) if node in self.causes else node

        edges = frozenset((name(i), j) for i, j in self.graph.weights if j in nodes)
        return frozenset(map(name, nodes)), edges

    def _explain(self, one: int, other: int, squares: np.ndarray) -> None:
        """Try one node as a further child of the other's cause, and a new cause of both."""
        moves, size = list[Move](), self.graph.size
        for child, node in (one, other), (other, one):
            for cause, district in self.causes.items():
                members = district.members
                fits = child < size and child not in members and len(members) < MOST_CHILDREN
                if fits and node in (cause, *members):
                    moves.append(self._move(cause, (*members, child)).grown())
                elif child == one and {one, other} < {*members}:
                    moves.append(self._varied(cause).bowed(one, other))
        for move in moves:
            if move.gain <= 0 and len(move.nodes) == 3 and other in move.nodes and not move.settles:
                move.bowed(one, other)
        sure = squares[one, other] > _SURE_FROM
        if sure and one < size <= other and one not in self.causes[other].members:
            moves += self._shared_children(self.causes[other].members, one)
        shared = any({one, other} <= {*own.members} for own in self.causes.values())
        if other < size and not shared and len(self.causes) < self.most:
            moves.append(pair := self._move(None, (one, other)).paired())
            if sure and not self.causes and self._bent(pair):
                return
            sums = squares[one] + squares[other] + squares[one, other]
            third = max(self._neighbours((one, other)), key=sums.__getitem__, default=None)
            if pair.gain <= 0 and third is not None and sums[third] > _TRIPLE_FROM:
                moves.append(self._move(None, (one, other, third)).grown())
        if not any(move.gain > 0 for move in moves):
            moves = [move.refine() for move in moves]
        best = max(moves, key=_merit, default=None)
        if best is None or not best.gain > 0:
            self._failures += int(sure)
        elif best.cause is not None or not best.best.children or not self._bent(best):
            self.lead += min(best.gain, len(self.columns.cells[0]))
            self._review(self._settle(best))

    def _bent(self, move: Move) -> bool:
        """Whether curves explain a move's columns better. If so, they count against all causes."""
        if (lead := move.curved_lead()) <= WINDOW * (not move.best.children):
            return False
        self._moves = {key: own for key, own in self._moves.items() if own is not move}
        self._failures, self.lead = self._failures + 1, self.lead - lead
        return True

    def _shared_children(self, members: Order, node: int) -> list[Move]:
        """Try a new cause of a node and each of another cause's children that it is linked to."""
        edges, room = self.graph.edges, len(self.causes) < self.most
        pairs = [(at, node) for at in members if room and edges[at, node] | edges[node, at]]
        return [self._move(None, pair).paired() for pair in pairs]

    def _neighbours(self, nodes: Order, least: int = 1) -> list[int]:
        """List the columns that have so many edges with these, those with most first."""
        edges = self.graph.edges
        links = (edges | edges.T)[list(nodes)].sum(axis=0) * self.members
        ranked = np.argsort(-links, kind="stable").tolist()
        return [at for at in ranked if links[at] >= least and at not in nodes]

    def _review(self, cause: int | None, grow: bool = True) -> None:
        """Look for better accounts of one cause's children, and for more children."""
        for _ in range(_MOST_CHANGES):
            if cause not in self.causes:
                return
            move = self._varied(cause)
            for child in self._left_out(cause) if grow and len(move.nodes) < MOST_CHILDREN else ():
                if move.gain <= 0 and not self.spent:
                    move = max(
                        move,
                        self._move(cause, (*move.nodes, child)).grown(True).refine(),
                        key=lambda own: own.gain,
                    )
            if move.gain <= 0:
                self.graph.weights = self._outside(move, cause) | move.found[0].weights
                self.causes[cause] = move.found[0].parts[0].district
                return
            if not move.settles:  # The child may rather have a cause of its own.
                rivals = self._shared_children(move.nodes[:-1], move.nodes[-1])
                move = max([move, *rivals], key=_merit)
            cause = self._settle(move) if grow else self._take(move)

    def _left_out(self, cause: int) -> list[int]:
        """A child that is left out has an edge with all the others, or with most and dependence."""
        members = self.causes[cause].members
        squares = self._suspects()[0][[cause, *members]].max(axis=0)
        most = [
            at for at in self._neighbours(members, len(members) - 1) if squares[at] > _LINKED_FROM
        ]
        return [*dict.fromkeys(self._neighbours(members, len(members)) + most)][:_GROWTHS]

    def _varied(self, cause: int) -> Move:
        nodes = self.causes[cause].members
        move = self._moves.get((self._surroundings(*nodes), frozenset(nodes)))
        known = move is not None and all(
            i in self.causes for i, _ in move.weights if i >= self.graph.size
        )
        if move is None or not known:
            return self._move(cause, nodes).varied()
        move.cause = cause  # It may have been drawn again since.
        return move

    def _move(self, cause: int | None, nodes: Order) -> Move:
        children = frozenset(() if cause is None else self.causes[cause].members)
        move = self._moves[self._surroundings(*nodes), children] = Move(self.graph, cause, nodes)
        return move

    def _outside(self, move: Move, kept: int | None = None) -> dict[Edge, float]:
        weights = self.graph.weights.items()
        return {edge: own for edge, own in weights if edge[1] not in move.nodes or edge[0] == kept}

    def _settle(self, move: Move) -> int | None:
        """Make a move, and let the causes that overlap its own adjust to each other."""
        if (cause := self._take(move)) is None:
            return None
        nodes = {*self.causes[cause].members}
        # A cause that has no other children has most likely been a part of this one.
        for part in [
            at for at, own in self.causes.items() if at != cause and {*own.members} <= nodes
        ]:
            del self.causes[part]
            self.graph.weights = {e: w for e, w in self.graph.weights.items() if e[0] != part}
            cause = self._redrawn(cause)
        near = [at for at, own in self.causes.items() if nodes & {*own.members}]
        for _ in range(_ADJUSTMENTS * (len(near) > 1)):
            near = [self._redrawn(at) for at in near]
        for other in near[:-1]:
            self._review(other, grow=False)
        return near[-1] if near[-1] in self.causes else None

    def _redrawn(self, cause: int) -> int:
        """Fit a cause again beside the others' draws, and return the column of its new draw."""
        found = self._take(Move(self.graph, cause, self.causes[cause].members))
        assert found is not None
        return found

    def _take(self, move: Move) -> int | None:
        """Make a move. Return its cause's new column, if it has a cause."""
        graph, best = self.graph, move.best
        graph.weights = self._outside(move) | best.weights | move.unseen
        self.causes.pop(move.cause, None)  # type: ignore[arg-type]
        if not best.children:
            return None
        district = best.parts[0].district
        draw, cause = district.sources().draw(self.rng), len(self.columns.cells)
        self.columns.cells.append((draw - draw.mean()) / draw.std())
        self.causes[cause] = district
        loadings = (district.loadings * district.unit * draw.std()).tolist()
        graph.weights |= {(cause, j): w for j, w in zip(district.members, loadings, strict=True)}
        return cause


def _merit(move: Move) -> float:
    """A cause that is sought without the others' draws may only be finding one of them again."""
    return move.gain / 2 if move.unseen else move.gain
