"""Read a table from a file, as people and spreadsheets write them."""

import contextlib
import csv
import gzip
import io
import os
import warnings
import zlib
from collections.abc import Generator
from pathlib import Path

import pandas as pd

from causax.optional import optional
from causax.tables.columns import unique_names
from causax.tables.limits import MAX_MIXED_CELLS, Limits, check_bytes
from causax.tables.messages import DataError, DataWarning
from causax.tables.text import find_separator, read_text
from causax.tables.workbook import sheet_rows

_UNREADABLE = (OSError, EOFError, ValueError, csv.Error, zlib.error)


def read_table(
    path: str | os.PathLike[str],
    *,
    encoding: str = "utf-8-sig",
    sheet: str | None = None,
    max_cells: int = MAX_MIXED_CELLS,
    max_columns: int | None = None,
) -> pd.DataFrame:
    """Read a table from delimited text, Parquet or an Excel workbook.

    The separator, the decimal mark and the header are found from the file. Title rows, empty
    rows and an unnamed column of row numbers are left out, and so are totals under the data, with
    a `DataWarning`. Columns with no name are called ``x0``, ``x1``, ... What the columns hold is
    for `check_table` to judge.

    Parameters
    ----------
    path : str or path
        A ``.parquet`` file, an ``.xlsx`` workbook, which has one table, or text under any
        other suffix, which may end in ``.gz``.
    encoding : str
        The encoding of a text file. The default is UTF-8, with or without a byte-order mark.
    sheet : str, optional
        The sheet to read, for a workbook with several tables.
    max_cells, max_columns : int
        A file with more cells, or more columns of numbers, is refused before it is parsed whole.
        The default is the most that any fit takes.

    Returns
    -------
    DataFrame
        One row per observation, with text for column names and NaN for a missing cell.

    Raises
    ------
    DataError
        If the file cannot be read, is too large, or could be read in more than one way.
    """
    limits = Limits(max_cells, max_columns)
    frame, notes = read_with_notes(Path(path).expanduser(), encoding, sheet, limits)
    for note in notes:
        warnings.warn(note, DataWarning, stacklevel=2)
    return frame


def read_with_notes(
    path: Path, encoding: str, sheet: str | None, limits: Limits
) -> tuple[pd.DataFrame, list[str]]:
    """Do what `read_table` does, but return its warnings."""
    suffix = path.suffix.lower()
    try:
        check_bytes(path.stat().st_size)
        if suffix in (".parquet", ".pq"):
            return _read_parquet(path, limits), []
        if suffix in (".xlsx", ".xlsm"):
            return _read_workbook(path, sheet, limits)
        with (gzip.open if suffix == ".gz" else open)(path, "rt", encoding=encoding) as stream:
            return read_text(stream, find_separator(stream), limits, path)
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


def _read_parquet(path: Path, limits: Limits) -> pd.DataFrame:
    try:
        parquet = optional("pyarrow.parquet", "Parquet")
    except ImportError as error:
        raise DataError(str(error)) from error
    with _damage(), parquet.ParquetFile(path, page_checksum_verification=True) as file:
        limits.check_cells(file.metadata.num_rows, file.metadata.num_columns)
        limits.check_columns(
            sum(column.physical_type in ("FLOAT", "DOUBLE") for column in file.schema)
        )
        (table := file.read()).validate(full=True)
        frame = table.to_pandas()
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = (frame.reset_index(named) if named else frame).reset_index(drop=True)
    return frame.set_axis(list(unique_names(frame.columns)), axis=1)


def _read_workbook(path: Path, name: str | None, limits: Limits) -> tuple[pd.DataFrame, list[str]]:
    with _damage():
        rows = sheet_rows(path, name, limits)
    # Sheets have titles and numbers typed as text too, so they take the same road as text.
    width, text = max(map(len, rows), default=0), io.StringIO()
    padded = (row and row + [""] * (width - len(row)) for row in rows)
    csv.writer(text, lineterminator="\n").writerows(padded)
    return read_text(text, ",", limits)


@contextlib.contextmanager
def _damage() -> Generator[None]:
    """The libraries for packed formats answer a damaged file with errors of any class."""
    try:
        yield
    except DataError, ImportError, MemoryError, PermissionError, IsADirectoryError:
        raise
    except Exception as error:
        raise ValueError(f"it is damaged or in another format ({error})") from error
