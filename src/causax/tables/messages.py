"""What is raised about a table, and the phrases that those messages share."""

import difflib
from collections.abc import Iterable, Sequence


class DataError(ValueError):
    """A table cannot be used. The message names the column or cell and says what to do."""


class TooManyFactors(DataError):
    """A table is too large or too short for the factors that a fit needs."""


class DataWarning(UserWarning):
    """A table was used, but something in it was left out or limits the result."""


def no_column(who: str, name: str, names: Sequence[str]) -> DataError:
    """Return the error for a name that the table lacks."""
    close = difflib.get_close_matches(name, names, 1)
    hint = f"did you mean {close[0]!r}?" if close else f"it has {listing(map(repr, names))}."
    return DataError(f"{who} names {name!r}, but the table has no such column; {hint}")


def too_many_cells(rows: int, columns: int, limit: int) -> str:
    return (
        f"The table has {rows:,} rows of {columns:,} columns, and the limit is {limit:,} cells:"
        f" fit a sample of {limit // columns:,} rows or fewer, or keep fewer columns."
    )


def count(number: int, noun: str) -> str:
    """Return a phrase such as ``1 row`` or ``2,000 rows``."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listing(items: Iterable[object], limit: int = 6) -> str:
    """Join the first `limit` items with commas, and count the rest."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - limit:,} more" if len(words) > limit else ""
    return ", ".join(words[:limit]) + rest


def cells(name: str, rows: Iterable[int]) -> str:
    """Point at cells of one column, by their positions among the data rows."""
    rows = list(rows)
    return f"column {name!r}, row{'s' * (len(rows) > 1)} {listing(rows)} (counting from 0)"
