"""Read a table from a file, as people and spreadsheets write them."""

import csv
import functools
import gzip
import io
import os
import re
import warnings
import zlib
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO
from zipfile import BadZipFile

import pandas as pd

from causax.tables.columns import default_names, unique_names
from causax.tables.header import Rows, split_header
from causax.tables.messages import DataError, listing
from causax.tables.spelling import MISSING_WORDS, decimal_mark, looks_numeric, parse_cells

# About what the largest table that any fit takes comes to, as text.
MAX_BYTES = 5 * 10**9
_SEPARATORS = [",", ";", "\t", "|", " "]
_HEAD_ROWS = 200
_DIALECT_LINES = 20
# A zip archive that is no workbook gives a KeyError.
_UNREADABLE = (OSError, EOFError, ValueError, KeyError, csv.Error, zlib.error, BadZipFile)


def read_table(
    path: str | os.PathLike[str], *, encoding: str = "utf-8-sig", sheet: str | None = None
) -> pd.DataFrame:
    """Read a table from delimited text, Parquet or an Excel workbook.

    The separator, the decimal mark and the header are found from the file. Title rows, empty
    rows and an unnamed column of row numbers are left out, and columns with no name are called
    ``x0``, ``x1``, ... What the columns hold is for `check_table` to judge.

    Parameters
    ----------
    path : str or path
        A ``.parquet`` file, an ``.xlsx`` workbook, which has one table, or text under any
        other suffix, which may end in ``.gz``.
    encoding : str
        The encoding of a text file. The default is UTF-8, with or without a byte-order mark.
    sheet : str, optional
        The sheet to read, for a workbook with several tables.

    Returns
    -------
    DataFrame
        One row per observation, with text for column names and NaN for a missing cell.

    Raises
    ------
    DataError
        If the file cannot be read, or could be read in more than one way.
    """
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    try:
        if (size := path.stat().st_size) > MAX_BYTES:
            raise DataError(
                f"it has {size / 1e9:.1f} GB, and the limit is {MAX_BYTES / 1e9:.0f} GB;"
                " save a sample of its rows."
            )
        if suffix in (".parquet", ".pq"):
            return _read_parquet(path)
        if suffix in (".xlsx", ".xlsm"):
            return _read_workbook(path, sheet)
        with (gzip.open if suffix == ".gz" else open)(path, "rt", encoding=encoding) as stream:
            return _read_text(stream, _find_separator(stream), path)
    except UnicodeError as error:
        raise DataError(
            f"Cannot read {str(path)!r}: it is not text in {encoding.removesuffix('-sig')}; "
            "save it as CSV UTF-8, Parquet or xlsx, or name its encoding (--encoding)."
        ) from error
    except DataError as error:
        raise DataError(f"Cannot read {str(path)!r}: {error}") from error.__cause__
    except _UNREADABLE as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split()).rstrip(".")
        raise DataError(
            f"Cannot read {str(path)!r}: {cause}; check the path, and that the file is a whole "
            "CSV, TSV, Parquet or xlsx table."
        ) from error
    except LookupError as error:
        if encoding not in str(error):
            raise
        raise DataError(
            f"{encoding!r} is not a text encoding; try 'utf-16' or 'cp1252'."
        ) from error


def _read_parquet(path: Path) -> pd.DataFrame:
    try:
        frame = pd.read_parquet(io.BytesIO(path.read_bytes()))
    except ImportError as error:
        raise DataError("Parquet needs pyarrow; run `pip install pyarrow`.") from error
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = (frame.reset_index(named) if named else frame).reset_index(drop=True)
    return frame.set_axis(list(unique_names(frame.columns)), axis=1)


def _read_workbook(path: Path, name: str | None) -> pd.DataFrame:
    with pd.ExcelFile(path, engine="openpyxl") as book:
        read: Any = functools.partial(
            pd.read_excel, book, header=None, dtype=object, na_filter=False
        )
        names = [name] if name else book.sheet_names
        if len(names) > 1:
            # Notes and code books hold few numbers.
            heads = {own: read(own, nrows=_HEAD_ROWS) for own in names}
            tables = [own for own in names if min(heads[own].shape) > 1]
            numeric = [
                own for own in tables if sum(map(_is_number, heads[own].to_numpy().flat)) > 20
            ]
            names = numeric or tables or names[:1]
        if len(names) > 1:
            raise DataError(
                f"its sheets {listing(map(repr, names))} each hold a table; name one (--sheet)."
            )
        sheet = read(names[0])
    # Sheets have titles and numbers typed as text too, so they take the same road as text.
    return _read_text(io.StringIO(sheet.to_csv(header=False, index=False)), separator=",")


def _is_number(cell: object) -> bool:
    return looks_numeric(str(cell))


def _read_text(stream: TextIO, separator: str, path: Path | None = None) -> pd.DataFrame:
    rows = _first_rows(stream, separator)
    if not rows:
        raise DataError("it is empty, with 0 rows and 0 columns; give a file that holds a table.")
    header, data = split_header(rows)
    mark = decimal_mark(chain.from_iterable(data.values()))

    stream.seek(0)
    # Beside "+", a "-" is a category.
    signed = {at for row in data.values() for at, cell in enumerate(row) if cell.strip() == "+"}
    missing: Any = {
        at: list(MISSING_WORDS - ({"-"} if at in signed else set())) for at in range(len(header))
    }
    # Columns of mixed types are settled below, so pandas need not warn of them.
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        frame = pd.read_csv(
            path or stream,  # given a path, pandas parses a large file on several cores
            encoding=stream.encoding,
            sep=r"\s+" if separator == " " else separator,
            skiprows=min(data) - 1,
            header=None,
            names=range(len(header)),
            decimal=mark,
            skipinitialspace=True,
            na_values=missing if signed else list(MISSING_WORDS),
            keep_default_na=False,
        )
    for index, column in frame.items():
        if column.dtype.kind == "O":
            frame[index] = parse_cells(column, mark)
    if frame[0].hasnans:  # else no row is empty, and a pass over the table is saved
        frame = frame.dropna(how="all", ignore_index=True)
    return _label(frame, header)


def _find_separator(stream: TextIO) -> str:
    from clevercsv import Detector

    stream.seek(0)
    lines = list(islice(filter(str.strip, stream), _HEAD_ROWS))
    if "\0" in "".join(lines):
        raise UnicodeError("binary data")
    # The last of these lines are past any title. Padding would pass for the separator.
    sample = "\n".join(line.strip(" \n") for line in lines[-_DIALECT_LINES:])
    sample = re.sub(r" *([,;\t| ]) *", r"\1", sample)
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
        if len(rows) == _HEAD_ROWS:
            break
    return rows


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
