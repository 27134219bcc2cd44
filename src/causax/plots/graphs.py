"""A DAG or a skeleton, as boxes and lines."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.path import Path

from causax.plots.labels import SIZE, label, width
from causax.plots.layout import BOX_HEIGHT, Edge, Points, arrange, parts, shelve
from causax.plots.sheet import (
    BLUE,
    GREEN,
    GREY,
    INK,
    LEAST_WIDTH,
    PALE,
    RED,
    RULE,
    Sheet,
    rectangle,
)

_MOST_NODES, _MOST_EDGES, _MOST_LONERS, _MOST_LABELS = 120, 300, 100, 30
# A kind's letters, as a share of a name's.
_KIND_SIZE = 0.7


class Style(NamedTuple):
    """How a kind of edge looks. `head` fills its arrowhead, if it has one."""

    meaning: str
    color: str
    head: str | None
    dashed: bool = False
    diamond: bool = False


# Each differs from the others in more than colour, but for an assumption, which has its label.
_STYLES = _RAISES, _LOWERS, _AFFECTS, _UNDECIDED, _ASSUMED, _LINK, _ASSUMED_LINK, _FROM_HIDDEN = (
    Style("raises", BLUE, BLUE),
    Style("lowers", RED, "white"),
    Style("affects, with no one sign", GREEN, GREEN, diamond=True),
    Style("direction undecided", GREY, None, dashed=True),
    Style("assumed", INK, INK),
    Style("link, with no direction", GREY, None),
    Style("assumed", INK, None, dashed=True),
    Style("from a hidden cause", GREY, GREY, dashed=True),
)


class Stroke(NamedTuple):
    """One edge's look. `strength`, from 0 to 1, sets its thickness and its claim to be drawn."""

    style: Style
    strength: float
    text: str = ""


def graph(
    on: Figure | Axes,
    names: Sequence[str],
    adjacency: Bool[np.ndarray, "source target"],
    probability: Float[np.ndarray, "source target"],
    weights: Float[np.ndarray, "source target"],
    *,
    undecided: Collection[Edge] = (),
    assumed: Collection[Edge] = (),
    unsigned: Collection[Edge] = (),
    set_aside: Collection[str] = (),
    kinds: Mapping[str, str] | None = None,
    unlisted: Collection[int] = (),
    hidden: Collection[int] = (),
    notes: Sequence[str] = (),
) -> None:
    """Draw an acyclic graph, with each edge's sign and the probability of its link.

    The `unsigned` edges show no sign. `kinds` has a word to put after some of the names. The
    `unlisted` nodes are not listed among those that have no link, and the `hidden` ones are causes
    that the table lacks.
    """
    strokes = {}
    for source, target in np.argwhere(adjacency).tolist():
        edge = source, target
        chance = probability[edge] + probability[target, source]
        style = _AFFECTS if edge in unsigned else _RAISES if weights[edge] >= 0 else _LOWERS
        style = _UNDECIDED if edge in undecided else style
        text = ">99%" if chance > 0.99 else f"{chance:.0%}"
        strokes[edge] = Stroke(style, 2 * chance - 1, text)
        if edge in assumed:
            strokes[edge] = Stroke(_ASSUMED, 1, "assumed")
        if source in hidden:  # There may be one for each column, and none has a sign of its own.
            strokes[edge] = Stroke(_FROM_HIDDEN, chance - 0.5)
    meaning = "Thicker links are likelier."
    if len(strokes) <= _MOST_LABELS:
        meaning = "A percentage is the probability of a link, in either direction."
    if kinds:
        meaning += " Small print is a variable's kind; a binary one rises to the level in brackets."
    _draw(on, names, strokes, set_aside, meaning, kinds or {}, unlisted, notes)


def skeleton(
    on: Figure | Axes,
    names: Sequence[str],
    adjacency: Bool[np.ndarray, "variable variable"],
    q_values: Float[np.ndarray, "variable variable"],
    *,
    set_aside: Collection[str] = (),
) -> None:
    """Draw undirected links, thicker for a smaller q-value. One without a q-value was assumed."""
    links = [(one, other) for one, other in np.argwhere(np.triu(adjacency)).tolist()]
    # Pointing every link away from a hub keeps the layers few.
    place = {node: at for part in parts(links) for at, node in enumerate(part)}
    strokes = {}
    for one, other in links:
        edge = (one, other) if place[one] < place[other] else (other, one)
        strokes[edge] = Stroke(_ASSUMED_LINK, 1)
        if not np.isnan(q_value := q_values[edge]):
            strokes[edge] = Stroke(_LINK, -np.log10(max(q_value, 1e-6)) / 6)
    meaning = "Thicker links have smaller q-values. Position says nothing of direction."
    _draw(on, names, strokes, set_aside, meaning, {}, ())


def _draw(
    on: Figure | Axes,
    names: Sequence[str],
    strokes: dict[Edge, Stroke],
    set_aside: Collection[str],
    meaning: str,
    kinds: Mapping[str, str],
    unlisted: Collection[int],
    more: Sequence[str] = (),
) -> None:
    edges, groups, notes = _chosen(names, strokes, set_aside, unlisted)
    nodes = {node for own in (*edges, *groups.values()) for node in own}
    labels = {node: label(names[node]) for node in sorted(nodes)}
    tags = {node: label(kinds[names[node]], 100) for node in labels if names[node] in kinds}
    beside = {node: _KIND_SIZE * width(tags[node]) + 4 if node in tags else 0 for node in labels}
    widths = {node: max(width(text) + beside[node] + 12, 26) for node, text in labels.items()}
    labelled = len(strokes) <= _MOST_LABELS and any(strokes[edge].text for edge in edges)
    centres, routes, size = arrange(edges, widths, labelled)
    page, height, titles = max(size[0], LEAST_WIDTH), size[1] + 14 * bool(edges), {}
    for title, loners in groups.items():
        boxes = np.array([(widths[node], BOX_HEIGHT) for node in loners])
        corners, extent = shelve(list(boxes), max(page, 6 * len(loners)), 6)
        centres |= zip(loners, corners + boxes / 2 + (0, height + 14), strict=True)
        titles[title], height, page = height + 5, height + extent[1] + 22, max(page, extent[0])
    used = [style for style in _STYLES if any(strokes[edge].style is style for edge in edges)]
    keys, extent = shelve([(width(style.meaning) + 34, 10) for style in used], page, 6)

    sheet = Sheet(on, page, height + extent[1], [*[meaning] * bool(edges), *notes, *more])
    _draw_edges(sheet, [routes[edge] for edge in edges], [strokes[edge] for edge in edges])
    if labelled:
        _label_edges(sheet, {edge: (routes[edge], strokes[edge]) for edge in edges})
    absent = {node for node in centres if names[node] in set_aside}
    absent |= {source for (source, _), own in strokes.items() if own.style is _FROM_HIDDEN}
    for node, (x, y) in centres.items():
        color = GREY if node in absent else INK
        sheet.text(x - beside[node] / 2, y, labels[node], ha="center", color=color)
        if node in tags:
            right = x + widths[node] / 2 - 5
            sheet.text(right, y + 0.7, tags[node], _KIND_SIZE * SIZE, ha="right", color=GREY)
    outlines = [
        rectangle(x - widths[node] / 2, y - BOX_HEIGHT / 2, widths[node], BOX_HEIGHT)
        for node, (x, y) in centres.items()
    ]
    sheet.shapes(outlines, ["white" if own in absent else PALE for own in centres], RULE)
    for title, y in titles.items():
        sheet.text(0, y, title, size=8, color=GREY)
    samples = [np.linspace((x, height + y + 5), (x + 24, height + y + 5), 4) for x, y in keys]
    _draw_edges(sheet, samples, [Stroke(style, 0.7) for style in used])
    for sample, style in zip(samples, used, strict=True):
        sheet.text(sample[-1, 0] + 4, sample[-1, 1], style.meaning, size=8)


def _chosen(
    names: Sequence[str],
    strokes: dict[Edge, Stroke],
    set_aside: Collection[str],
    unlisted: Collection[int],
) -> tuple[list[Edge], dict[str, list[int]], list[str]]:
    """Return the edges and the unlinked nodes that there is room for, and notes on the rest."""
    linked = [node for part in parts(list(strokes)) for node in part]
    near, notes = set(linked[:_MOST_NODES]), []
    edges = [edge for edge in strokes if near.issuperset(edge)]
    edges = sorted(sorted(edges, key=lambda edge: -strokes[edge].strength)[:_MOST_EDGES])
    if len(edges) < len(strokes):
        shown = len({node for edge in edges for node in edge})
        notes.append(
            f"Drawn: {len(edges):,} of {len(strokes):,} links and {shown:,} of {len(linked):,}"
            " linked variables, the surest links around the best-connected variable. The rest are"
            " left out."
        )
    groups, loners = {}, sorted(set(range(len(names))) - {*linked, *unlisted})
    for title, aside in ("No link found", False), ("Set aside", True):
        if own := [node for node in loners if (names[node] in set_aside) == aside]:
            more = f" (the first {_MOST_LONERS} of {len(own):,})" * (len(own) > _MOST_LONERS)
            groups[title + more] = own[:_MOST_LONERS]
    return edges, groups, notes


def _draw_edges(sheet: Sheet, routes: list[Points], strokes: list[Stroke]) -> None:
    if not routes:
        return
    curves, heads, headed = [], [], []
    for route, (style, _, _) in zip(routes, strokes, strict=True):
        curves.append(Path(route, [Path.MOVETO] + [Path.CURVE4] * (len(route) - 1)))
        if style.head:
            forward = (route[-1] - route[-4]) / np.linalg.norm(route[-1] - route[-4])
            base, side = route[-1] - 6.5 * forward, 2.8 * forward[::-1]
            corners = [base + side, route[-1] - forward, base - side]
            heads.append([*corners, route[-1] - 12 * forward] if style.diamond else corners)
            headed.append(style)
    sheet.paths(
        curves,
        "none",
        [stroke.style.color for stroke in strokes],
        [0.5 + (1.1 if len(routes) < 60 else 0.6) * max(stroke.strength, 0) for stroke in strokes],
        linestyles=["dashed" if stroke.style.dashed else "solid" for stroke in strokes],
    )
    sheet.shapes(heads, [style.head for style in headed], [style.color for style in headed])


def _label_edges(sheet: Sheet, edges: dict[Edge, tuple[Points, Stroke]]) -> None:
    """Put each label where its edge is furthest from the other edges and the labels so far."""
    t = np.linspace(0, 1, 13)[:, None]
    bezier = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    bends = {
        edge: np.array([bezier @ route[at : at + 4] for at in range(3, len(route) - 4, 6)])
        for edge, (route, _) in edges.items()
    }
    taken, backs = np.full((1, 2), np.inf), []

    def clearance(spots: Float[np.ndarray, "spot 2"], others: Points) -> Float[np.ndarray, " spot"]:
        return (np.abs(spots[:, None] - others) / (26, 11)).max(axis=2).min(axis=1, initial=1)

    for edge, (_, stroke) in sorted(edges.items(), key=lambda item: len(item[1][0])):
        if not stroke.text:
            continue
        spots = bends[edge][:, [6, 5, 7, 4, 8, 3, 9]].reshape(-1, 2)
        lines = np.vstack([taken, *(bends[own].reshape(-1, 2) for own in bends if own != edge)])
        x, y = spots[np.argmax(3 * clearance(spots, taken) + clearance(spots, lines).clip(0, 0.6))]
        taken, room = np.vstack([taken, (x, y)]), 0.8 * width(stroke.text) + 2
        backs.append(rectangle(x - room / 2, y - 4.5, room, 9))
        sheet.text(x, y, stroke.text, size=7.2, ha="center")
    sheet.shapes(backs, "white")
