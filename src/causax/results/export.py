"""Graphs as text for other programs. Names stay text, whatever they hold."""

import io
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from causax.files import save_bytes

Destination = str | os.PathLike[str] | None

# XML, and so the SVG that Graphviz draws, has no way to write most control characters.
_UNWRITABLE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


# The kind of a node that is no column.
HIDDEN = "hidden"


def nodes(names: Sequence[str], kinds: Mapping[str, str]) -> list[tuple[str, dict[str, str]]]:
    """Pair each name with its attributes. A column that was set aside has no kind."""
    return [(name, {"kind": kinds[name]} if name in kinds else {}) for name in names]


def dot(
    names: Sequence[str],
    edges: pd.DataFrame,
    directed: bool,
    kinds: Mapping[str, str] | None = None,
) -> str:
    """Return Graphviz's text. Each edge has a `source`, a `target` and its attributes."""
    kind, line = ("digraph", "->") if directed else ("graph", "--")
    each = [
        (name, own | {"style": "dashed"} if own.get("kind") == HIDDEN else own)
        for name, own in nodes(names, kinds or {})
    ]
    # In a label, Graphviz would also expand entities such as &amp;.
    lines = [
        f"{_node(name)} {_attributes({'label': name.replace('&', '&amp;'), **own})}"
        for name, own in each
    ]
    for edge in edges.to_dict("records"):
        ends = f"{_node(edge.pop('source'))} {line} {_node(edge.pop('target'))}"
        lines.append(f"{ends} {_attributes(edge)}")
    return f"{kind} {{\n" + "".join(f"  {statement};\n" for statement in lines) + "}\n"


def graphml(graph: Any) -> str:
    """Return the GraphML of a networkx graph."""
    import networkx

    graph = networkx.relabel_nodes(graph, _writable)
    for *_, own in graph.edges(data=True):
        own |= {key: _writable(value) for key, value in own.items() if isinstance(value, str)}
    # The library's generator of lines would break a name at any of Unicode's line separators.
    networkx.write_graphml_xml(graph, text := io.BytesIO(), named_key_ids=True)
    return text.getvalue().decode()


def written(text: str, path: Destination) -> str:
    """Write the text if there is a path, and return it."""
    if path is not None:
        save_bytes(path, text.encode(errors="backslashreplace"))
    return text


def _writable(name: str) -> str:
    return _UNWRITABLE.sub(lambda found: ascii(found[0])[1:-1], name)


def _attributes(own: Mapping[Any, Any]) -> str:
    return "[" + ", ".join(f"{key}={_quoted(value)}" for key, value in own.items()) + "]"


def _quoted(value: Any) -> str:
    """Return text that Graphviz shows as it is."""
    return '"' + _writable(str(value)).replace("\\", "\\\\").replace('"', '\\"') + '"'


def _node(name: str) -> str:
    """Return a node's ID: its name, with backslashes added only where DOT could not hold it."""
    # In an ID, a backslash escapes only a quote or the end of a line.
    name = re.sub(r'\\+(?=["\n]|\Z)', r"\g<0>\g<0>", _writable(name))
    # Graphviz takes an ID that starts with % for one of its own, and replaces it with a number.
    name = re.sub(r"^\\*%", r"\\\g<0>", name)
    return '"' + name.replace('"', '\\"') + '"'
