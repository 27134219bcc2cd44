"""Names as labels: on one line, of a bounded width, in a font that has their letters."""

import functools
import unicodedata

from matplotlib import font_manager
from matplotlib.textpath import text_to_path

SIZE = 9.0
_FONT = "DejaVu Sans"
# Fonts with the East Asian letters that matplotlib's own lacks, on Linux, macOS and Windows.
_FALLBACKS = (
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "WenQuanYi Zen Hei", "Droid Sans Fallback"),
    *("Arial Unicode MS", "Hiragino Sans", "Microsoft YaHei", "Yu Gothic", "Malgun Gothic"),
)


def label(name: str, most: float = 150) -> str:
    """Fit a name into `most` points. The middle gives way, as names often differ at the end."""
    visible = (" " if unicodedata.category(own) in ("Cc", "Cs") else own for own in name)
    whole = text = " ".join("".join(visible).split())
    kept = min(len(whole), int(most))
    while kept > 2 and width(text) > most:
        kept -= 1
        text = f"{whole[: kept - kept // 2]}…{whole[len(whole) - kept // 2 :]}"
    return text


def width(text: str) -> float:
    """Return a line's width in points."""
    return sum(map(_advance, text))


def fonts(text: str) -> list[str]:
    """Return the font families to try. Matplotlib complains of any that is not installed."""
    if all(map(_has_glyph, text)):
        return [_FONT]
    installed = set(font_manager.get_font_names())
    return [_FONT, *(family for family in _FALLBACKS if family in installed)]


def _font() -> font_manager.FontProperties:
    return font_manager.FontProperties(family=[_FONT], size=SIZE)


@functools.cache
def _has_glyph(letter: str) -> bool:
    return bool(font_manager.get_font(font_manager.findfont(_font())).get_char_index(ord(letter)))


@functools.cache
def _advance(letter: str) -> float:
    if not _has_glyph(letter):
        return SIZE
    # A measured width leaves out the space at both ends, so measure between two bars.
    framed, frame = (
        text_to_path.get_text_width_height_descent(text, _font(), False)[0]
        for text in (f"|{letter}|", "||")
    )
    return framed - frame
