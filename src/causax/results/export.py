"""Graphs as text for other programs. Names stay text, whatever they hold."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from causax.files import draft_of

Destination = str | os.PathLike[str] | None


def dot(names: Sequence[str], edges: pd.DataFrame, directed: bool) -> str:
    """Return Graphviz's text. Each edge has a `source`, a `target` and its attributes."""
    kind, line = ("digraph", "->") if directed else ("graph", "--")
    # In a label, Graphviz would also expand entities such as &amp;.
    lines = [f"{_quoted(name)} [label={_quoted(name.replace('&', '&amp;'))}]" for name in names]
    for edge in edges.to_dict("records"):
        ends = f"{_quoted(edge.pop('source'))} {line} {_quoted(edge.pop('target'))}"
        lines.append(f"{ends} [{', '.join(f'{key}={_quoted(own)}' for key, own in edge.items())}]")
    return f"{kind} {{\n" + "".join(f"  {own};\n" for own in lines) + "}\n"


def graphml(graph: Any) -> str:
    """Return the GraphML of a networkx graph."""
    import networkx

    # XML has no way to write most control characters.
    unwritable = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
    graph = networkx.relabel_nodes(
        graph, lambda name: unwritable.sub(lambda m: ascii(m[0])[1:-1], name)
    )
    lines = networkx.generate_graphml(graph, named_key_ids=True)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + "\n".join(lines) + "\n"


def written(text: str, path: Destination) -> str:
    """Write the text if there is a path, and return it."""
    if path is not None:
        with draft_of(Path(path).expanduser()) as draft:
            draft.write_bytes(text.encode(errors="backslashreplace"))
    return text


def _quoted(value: Any) -> str:
    return '"' + str(value).replace("\\", "\\\\").replace('"', '\\"') + '"'
