"""A result's figure as inline SVG."""

import io
import re
import warnings
from typing import Any

from causax.report.page import Drawing
from causax.results.base import Result

# Text stays text, so the browser finds a font for any script. The salt fixes the ids.
_SVG: Any = {"svg.fonttype": "none", "svg.hashsalt": "causax", "image.composite_image": False}
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
_PIXELS_PER_INCH = 112


def drawing(result: Result, kind: str, description: str) -> Drawing:
    """Draw in matplotlib's default style, whatever the user's is."""
    import matplotlib
    from matplotlib.figure import Figure

    text = io.StringIO()
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_SVG)
        figure = result.plot(kind, Figure())
        figure.savefig(text, format="svg", dpi=144, metadata=_NO_METADATA)
    svg = text.getvalue()
    # Every figure numbers its groups from one, and ids must not repeat on a page.
    svg = re.sub(r'<g id="[^"]*"', "<g", svg[svg.index("<svg") :])
    return Drawing(svg, round(figure.get_figwidth() * _PIXELS_PER_INCH), description)
