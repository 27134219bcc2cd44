"""Parse delimited text, whose layout is found from its first rows."""

import csv
import re
import warnings
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from causax.tables.columns import default_names, unique_names
from causax.tables.header import HEAD_ROWS, Row, Rows, filled_width, mostly_numbers, split_header
from causax.tables.limits import Limits, check_bytes
from causax.tables.messages import DataError, count
from causax.tables.spelling import MISSING_WORDS, decimal_mark, parse_cells
from causax.tables.totals import footer

_SEPARATORS = [",", ";", "\t", "|", " "]
_DIALECT_LINES = 20
# Of a very wide table, fewer rows are enough to show the layout.
_HEAD_CELLS = 200_000


def read_text(
    stream: TextIO, separator: str, limits: Limits, path: Path | None = None
) -> tuple[pd.DataFrame, list[str]]:
    """Return the table in a stream, which is the file at `path` if there is one, and any notes."""
    rows = _first_rows(stream, separator)
    if not rows:
        raise DataError("it is empty, with 0 rows and 0 columns; give a file that holds a table.")
    header, data = split_header(rows)
    width = max(len(header), *map(len, data.values()))
    if width > (limits.columns or width):
        limits.check_columns(_measurements(data))
    # A cell takes a byte or more, so a small file needs no count.
    if path and (path.suffix.lower() == ".gz" or path.stat().st_size > limits.cells):
        _check_length(stream, min(data) - 1, filled_width(data.values()), limits)
    mark = decimal_mark(chain.from_iterable(data.values()))
    # Beside "+", a "-" is a category.
    signed = {at for row in data.values() for at, cell in enumerate(row) if cell.strip() == "+"}
    missing: Any = {
        at: list(MISSING_WORDS - ({"-"} if at in signed else set())) for at in range(width)
    }

    def parse(n_rows: int | None) -> pd.DataFrame:
        stream.seek(0)
        # Columns of mixed types are settled below, so pandas need not warn of them.
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(
                path or stream,  # given a path, pandas parses a large file on several cores
                encoding=stream.encoding,
                sep=r"\s+" if separator == " " else separator,
                skiprows=min(data) - 1,
                nrows=n_rows,
                header=None,
                names=range(width),
                decimal=mark,
                skipinitialspace=True,
                na_values=missing if signed else list(MISSING_WORDS),
                keep_default_na=False,
            )
        for index, column in frame.items():
            if column.dtype.kind == "O":
                frame[index] = parse_cells(column, mark)
        # If the first column is full no row is empty, and a pass over the table is saved.
        return frame.dropna(how="all") if frame[0].hasnans else frame

    frame = parse(None)
    left_out, notes = footer(frame)
    if left_out:  # Those rows have also decided the columns' types.
        frame = parse(frame.index[-left_out - 1] + 1)
    if len(header) < width:
        stream.seek(0)
        header = _aligned(header, frame, data, next(islice(stream, min(data) - 1, None)))
    return _label(frame.reset_index(drop=True), header), notes


def find_separator(stream: TextIO) -> str:
    """Return what stands between the cells."""
    stream.seek(0)
    lines = list(islice(filter(str.strip, stream), HEAD_ROWS))
    if "\0" in "".join(lines):
        raise UnicodeError("binary data")
    # The last of these lines are past any title. Padding would pass for the separator.
    sample = "\n".join(line.strip(" \n") for line in lines[-_DIALECT_LINES:])
    sample = re.sub(r" *([,;\t| ]) *", r"\1", sample)
    commas = {line.count(",") for line in sample.split("\n")}
    if len(commas) == 1 and 0 not in commas and re.fullmatch(r"[-+.,\w\n]*", sample, re.ASCII):
        return ","  # The library would agree, but takes longer to import than a small fit takes.
    from clevercsv import Detector

    dialect = Detector().detect(sample, delimiters=_SEPARATORS)
    if dialect is None:
        raise DataError("its separator is unclear; put one comma or one tab between cells.")
    return dialect.delimiter or ","


def _first_rows(stream: TextIO, separator: str) -> Rows:
    """Return the first rows that are not blank, with their cells trimmed."""
    stream.seek(0)
    lines = map(str.strip, stream) if separator == " " else stream
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows: Rows = {}
    for line, row in enumerate(reader, start=1):
        if any(cells := [cell.strip() for cell in row]):
            rows[line] = cells
        if len(rows) == HEAD_ROWS or len(rows) >= max(_HEAD_CELLS / max(len(row), 1), 20):
            break
    return rows


def _measurements(data: Rows) -> int:
    """Count the columns that start with numbers that vary, and so will not be set aside."""
    columns = zip_longest(*data.values(), fillvalue="")
    return sum(len(set(cells)) > 2 and mostly_numbers(list(cells[:5])) for cells in columns)


def _check_length(stream: TextIO, skipped: int, width: int, limits: Limits) -> None:
    """Count the lines, which is many times as quick as parsing them, and stop at the limit."""
    stream.seek(0)
    lines, size = -skipped, 0
    while block := stream.read(2**20):
        limits.check_cells(lines := lines + block.count("\n"), width)
        check_bytes(size := size + len(block))


def _aligned(header: Row, frame: pd.DataFrame, data: Rows, first_line: str) -> Row:
    """Fill out a header that is shorter than its rows.

    Either the rows end in a separator, or they start with a row name, as R's write.table has it.
    """
    parsed = np.flatnonzero(frame.notna().any()).max(initial=-1) + 1
    used = max(filled_width(data.values()), int(parsed))
    like_names = frame[0].is_unique and (frame[0].dtype.kind != "f" or _is_index(frame[0]))
    row_names = like_names and header[0] != ""  # Or else they have their cell in the header.
    if used > len(header) + row_names:
        raise DataError(
            f"its header has {count(len(header), 'name')} for {used:,} columns; name each column."
        )
    open_ended = 2 * sum(not any(row[len(header) :]) for row in data.values()) > len(data)
    as_in_r = re.match(r'"\d+".([^"]|"\D)', first_line)  # It quotes row numbers, but no others.
    if used > len(header) and (as_in_r or not open_ended):
        header = ["", *header]
    elif row_names and (as_in_r or used > len(header)):
        raise DataError(
            "its rows have more cells than its header, and either end in a separator or start with"
            " a row name; put a name above every column."
        )
    return header + [""] * (frame.shape[1] - len(header))


def _label(frame: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    """Name the columns, leaving out those with no name that are empty or number the rows."""
    header = [re.sub(r"^Unnamed: \d[\d.]*$", "", label) for label in header]
    leading = next((index for index, label in enumerate(header) if label), 0)
    kept = [
        index
        for index, label in enumerate(header)
        if label or not (frame[index].isna().all() or (index < leading and _is_index(frame[index])))
    ]
    defaults = default_names(len(kept))
    names = unique_names(header[i] or name for i, name in zip(kept, defaults, strict=True))
    return frame[kept].set_axis(list(names), axis=1)


def _is_index(column: pd.Series) -> bool:
    # Filtering, shuffling and concatenating leave row numbers in any order, even repeated.
    return column.dtype.kind in "iuf" and bool((column.dropna() % 1 == 0).all())
