"""Graphs as text for other programs. Names stay text, whatever they hold."""

import io
import os
import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from causax.files import save_bytes

Destination = str | os.PathLike[str] | None

# XML, and so the SVG that Graphviz draws, has no way to write most control characters.
_UNWRITABLE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def dot(names: Sequence[str], edges: pd.DataFrame, directed: bool) -> str:
    """Return Graphviz's text. Each edge has a `source`, a `target` and its attributes."""
    kind, line = ("digraph", "->") if directed else ("graph", "--")
    # In a label, Graphviz would also expand entities such as &amp;.
    lines = [f"{_node(name)} [label={_quoted(name.replace('&', '&amp;'))}]" for name in names]
    for edge in edges.to_dict("records"):
        ends = f"{_node(edge.pop('source'))} {line} {_node(edge.pop('target'))}"
        attributes = ", ".join(f"{key}={_quoted(value)}" for key, value in edge.items())
        lines.append(f"{ends} [{attributes}]")
    return f"{kind} {{\n" + "".join(f"  {statement};\n" for statement in lines) + "}\n"


def graphml(graph: Any) -> str:
    """Return the GraphML of a networkx graph."""
    import networkx

    # The library's generator of lines would break a name at any of Unicode's line separators.
    networkx.write_graphml_xml(
        networkx.relabel_nodes(graph, _writable), text := io.BytesIO(), named_key_ids=True
    )
    return text.getvalue().decode()


def written(text: str, path: Destination) -> str:
    """Write the text if there is a path, and return it."""
    if path is not None:
        save_bytes(path, text.encode(errors="backslashreplace"))
    return text


def _writable(name: str) -> str:
    return _UNWRITABLE.sub(lambda found: ascii(found[0])[1:-1], name)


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
