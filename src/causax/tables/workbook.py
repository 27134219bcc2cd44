"""Turn the sheet of a workbook that holds a table into rows of text."""

import fnmatch
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import chain, islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from causax.tables.header import HEAD_ROWS, Row
from causax.tables.limits import Limits, check_bytes
from causax.tables.messages import DataError, listing
from causax.tables.spelling import looks_numeric

# No cell with a value takes less XML than <c><v>1</v></c>.
_CELL_BYTES = 15
# It stands for a formula until the value is known. No cell can hold it.
_FORMULA = "\0"


def sheet_rows(path: Path, name: str | None, limits: Limits) -> list[Row]:
    """Return a sheet's rows, with the stored value of each formula. A blank row has no cells."""
    from openpyxl import load_workbook

    with ZipFile(path) as archive:
        check_bytes(size := sum(part.file_size for part in archive.infolist()))
        settings = b"".join(map(archive.read, fnmatch.filter(archive.namelist(), "*workbook*.xml")))
    with ExitStack() as stack:

        def book(values: bool) -> Any:
            stream = stack.enter_context(path.open("rb"))
            return stack.enter_context(closing(load_workbook(stream, True, False, values, False)))

        sheet = _table_sheet(book(values=False), name)
        # The extent that a sheet declares can be wrong, or be mostly formatting.
        if size > _CELL_BYTES * limits.cells:
            limits.check_cells(sheet.max_row or 0, sheet.max_column or 0)
        rows, formulas, filled, width = [], dict[int, list[int]](), 0, 0
        for line, row in enumerate(_texts(sheet)):
            rows.append(row)
            if columns := [at for at, cell in enumerate(row) if cell == _FORMULA]:
                formulas[line] = columns
            filled, width = filled + bool(row), max(width, len(row))
            limits.check_cells(filled, width)
        if not formulas:
            return rows
        # The library gives either the formulas or their values.
        stored = book(values=True)[sheet.title]
        stored.reset_dimensions()
        cells = [row[at] for line, row in enumerate(stored.rows) for at in formulas.get(line, ())]
    places = [(line, at) for line, columns in formulas.items() for at in columns]
    # XlsxWriter stores 0 for every formula, and asks Excel to calculate them.
    stand_ins = b'fullCalcOnLoad="1"' in settings and all(cell.value == 0 for cell in cells)
    for (line, at), cell in zip(places, cells, strict=True):
        if stand_ins or (cell.value is None and cell.data_type != "str"):
            raise DataError(
                f"the formula in cell {cell.coordinate} has no stored value; open the workbook in"
                " a spreadsheet program, recalculate it and save it."
            )
        rows[line][at] = _text(cell)
    return rows


def _table_sheet(book: Any, name: str | None) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if name and name not in sheets:
        raise DataError(f"it has no sheet {name!r}, only {listing(map(repr, sheets))}.")
    names = [name] if name else list(sheets)
    if len(names) > 1:
        # Notes and code books hold few numbers.
        heads = {
            title: list(filter(None, islice(_texts(sheets[title]), HEAD_ROWS))) for title in names
        }
        tables = [title for title in names if heads[title][1:] and max(map(len, heads[title])) > 1]
        numeric = [title for title in tables if sum(map(_is_number, chain(*heads[title]))) > 20]
        names = numeric or tables or names[:1]
    if len(names) > 1:
        raise DataError(
            f"its sheets {listing(map(repr, names))} each hold a table; name one (--sheet)."
        )
    return sheets[names[0]]


def _texts(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()
    for cells in sheet.rows:
        row = [_text(cell) for cell in cells]
        while row and not row[-1]:
            row.pop()
        yield row


def _text(cell: Any) -> str:
    if cell.data_type == "f":
        return _FORMULA
    return "" if cell.value is None or cell.data_type == "e" else str(cell.value)


def _is_number(cell: str) -> bool:
    return cell == _FORMULA or looks_numeric(cell)
