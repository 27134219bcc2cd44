"""Where a graph's boxes and edges go: in layers, causes first, with the parts side by side."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from causax.plots.layers import Edge, layered

Points = Float[np.ndarray, "point 2"]

BOX_HEIGHT = 18.0
_PAGE = 560.0
_BETWEEN_PARTS = 22.0
_RELAXATIONS = 12


class Layout(NamedTuple):
    """The boxes' centres, and each edge as a chain of cubic Bézier curves. All are in points."""

    centres: dict[int, Float[np.ndarray, "2"]]
    routes: dict[Edge, Points]
    size: Float[np.ndarray, "2"]


def parts(edges: Sequence[Edge]) -> list[list[int]]:
    """Return the connected parts, largest first, each walked breadth first from its hub."""
    neighbours: dict[int, list[int]] = {}
    for one, other in edges:
        neighbours.setdefault(one, []).append(other)
        neighbours.setdefault(other, []).append(one)
    found, seen = [], set()
    for hub in sorted(neighbours, key=lambda node: -len(neighbours[node])):
        if hub not in seen:
            seen.add(hub)
            found.append(part := [hub])
            for node in part:
                part += (new := [own for own in neighbours[node] if own not in seen])
                seen.update(new)
    return sorted(found, key=len, reverse=True)


def arrange(edges: Sequence[Edge], widths: dict[int, float], roomy: bool) -> Layout:
    """Lay out an acyclic graph whose boxes have these widths. `roomy` allows for edge labels."""
    own = [[edge for edge in edges if edge[0] in part] for part in map(set, parts(edges))]
    layouts = [_connected(part, widths, roomy) for part in own]
    corners, size = shelve([layout.size for layout in layouts], _PAGE, _BETWEEN_PARTS)
    whole = Layout({}, {}, size)
    for corner, (centres, routes, _) in zip(corners, layouts, strict=True):
        whole.centres.update({node: corner + centre for node, centre in centres.items()})
        whole.routes.update({edge: corner + route for edge, route in routes.items()})
    return whole


def shelve(sizes: Sequence[Any], page: float, gap: float) -> tuple[Points, Float[np.ndarray, "2"]]:
    """Set rectangles in rows, like words. Return their top left corners, and the size of it all."""
    page = max([page, *(width for width, _ in sizes)])
    corners, x, y, extent = np.zeros((len(sizes), 2)), 0.0, 0.0, np.zeros(2)
    for corner, size in zip(corners, sizes, strict=True):
        if x + size[0] > page:
            x, y = 0, extent[1] + gap
        corner[:] = x, y
        x, extent = x + size[0] + gap, np.maximum(extent, corner + size)
    return corners, extent


def _connected(edges: list[Edge], widths: dict[int, float], roomy: bool) -> Layout:
    """Flow down the page, or across it where that is narrower."""
    nodes = sorted({node for edge in edges for node in edge})
    layers, chains = layered([(nodes.index(one), nodes.index(other)) for one, other in edges])
    # The stops of an edge that skips layers are numbered after the nodes, and have no size.
    boxes = np.zeros((sum(map(len, layers)), 2))
    boxes[: len(nodes)] = [(widths[node], BOX_HEIGHT) for node in nodes]
    centres, routes, size = _flow(layers, chains, boxes, *((44, 32) if roomy else (26, 12)))
    if size[0] > _PAGE:
        across = _flow(layers, chains, boxes[:, ::-1], *((56, 16) if roomy else (26, 8)))
        if across[2][1] < size[0]:
            centres, size = across[0][:, ::-1], across[2][::-1]
            routes = [route[:, ::-1] for route in across[1]]
    ends = [(nodes[chain[0]], nodes[chain[-1]]) for chain in chains]
    return Layout(
        dict(zip(nodes, centres, strict=False)), dict(zip(ends, routes, strict=True)), size
    )


def _flow(
    layers: list[list[int]], chains: list[list[int]], boxes: Points, gap: float, space: float
) -> tuple[Points, list[Points], Float[np.ndarray, "2"]]:
    """Return centres, routes and the size, for layers at least `gap` apart along the y axis."""
    steps = np.array([step for chain in chains for step in itertools.pairwise(chain)])
    x = _spread(layers, steps, boxes[:, 0] + np.where(boxes[:, 0] > 0, space, space / 2))
    x -= (x - boxes[:, 0] / 2).min()
    y, depth, top = np.zeros_like(x), np.zeros_like(x), 0.0
    sideways = np.bincount(steps[:, 0], np.abs(np.diff(x[steps])).ravel(), len(x))
    for layer in layers:
        depth[layer] = thickness = boxes[layer, 1].max()
        # Edges that run far sideways need a deeper gap, or they merge into one band.
        own = max(gap, min(1.2 * sideways[layer].sum() ** 0.5, 110))
        y[layer], top = top + thickness / 2, top + thickness + own
    leaving, arriving = _ports(steps, x, boxes), _ports(steps[:, ::-1], x, boxes)
    routes = []
    for chain in chains:
        points = [(leaving[chain[0], chain[1]], y[chain[0]] + boxes[chain[0], 1] / 2)]
        for one, other in itertools.pairwise(chain):
            start, end = leaving[one, other], arriving[other, one]
            low, high = y[one] + depth[one] / 2, y[other] - depth[other] / 2
            # Straight through the layer, then a bend that ends in time for an arrowhead.
            points += [points[-1], (start, low), (start, low)]
            pull = 0.3 * (high - low)
            points += [(start, low + pull), (end, high - 6 - pull), (end, high - 6)]
        tip = (points[-1][0], y[chain[-1]] - boxes[chain[-1], 1] / 2)
        routes.append(np.array([*points, points[-1], tip, tip]))
    return np.c_[x, y], routes, np.array([(x + boxes[:, 0] / 2).max(), top - gap])


def _spread(
    layers: list[list[int]], steps: np.ndarray, room: Float[np.ndarray, " node"]
) -> Float[np.ndarray, " node"]:
    """Pull each node towards its neighbours, keeping its layer's order and its own room."""
    one, other = np.concatenate([steps, steps[:, ::-1]]).T
    x, degree = np.zeros(len(room)), np.bincount(one)
    for layer in (layers + layers[::-1]) * _RELAXATIONS:
        packed = np.cumsum(room[layer]) - room[layer] / 2
        wanted = (np.bincount(one, x[other]) / degree)[layer] - packed
        x[layer] = packed + _isotonic(wanted, degree[layer])
    return x


def _isotonic(values: np.ndarray, weights: np.ndarray) -> Float[np.ndarray, " node"]:
    """Return the nearest rising sequence. SciPy's takes longer to import than a report to draw."""
    pools: list[tuple[float, float, int]] = []
    for mean, weight in zip(values.tolist(), weights.tolist(), strict=True):
        size = 1
        while pools and pools[-1][0] > mean:
            before, held, count = pools.pop()
            mean += (before - mean) * held / (held + weight)
            weight, size = weight + held, size + count
        pools.append((mean, weight, size))
    return np.array([mean for mean, _, size in pools for _ in range(size)])


def _ports(steps: np.ndarray, x: Float[np.ndarray, " node"], boxes: Points) -> dict[Edge, float]:
    """Spread the edges on one side of each box, in the order of their other ends."""
    ports = {}
    ranked = sorted(steps.tolist(), key=lambda step: (step[0], x[step[1]]))
    for node, group in itertools.groupby(ranked, lambda step: step[0]):
        others = [other for _, other in group]
        pitch = min(10, 0.85 * boxes[node, 0] / len(others))
        for at, other in enumerate(others):
            ports[node, other] = x[node] + pitch * (at - (len(others) - 1) / 2)
    return ports
