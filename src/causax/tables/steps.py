"""From a column of dates or numbers to whole steps of time."""

import re
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from causax.tables import detect
from causax.tables.spelling import DATE

Times = Float[np.ndarray, " row"]

_QUARTER, _MONTH = r"(\d{4})[-: ]?[Qq]([1-4])", r"(\d{4})[-/Mm](0?[1-9]|1[0-2])"
_NAMED_MONTHS = "%b %Y", "%B %Y", "%b-%Y", "%b-%y", "%b %y", "%Y %b", "%Y-%b", "%m/%Y", "%m.%Y"
# Up to this share of the times may be unreadable or repeated. Their rows are left out.
SLIPS = 0.02
# A difference is one step if it is within this share of the usual one.
_TOLERANCE = 0.1
_LEAST_MONTH = pd.Timedelta(days=28)


class Steps(NamedTuple):
    """Each row's step. If they are not `even`, they only count the rows of each series in order."""

    step: Int[np.ndarray, " row"]
    even: bool


def readings(column: pd.Series) -> Iterator[Times]:
    """Yield each way to read a column as times, with NaN for a blank. Text may have two."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(column.cat.categories.dtype if column.notna().all() else object)
    if isinstance(column.dtype, pd.PeriodDtype):
        yield np.where(column.isna(), np.nan, pd.PeriodIndex(column).asi8)  # type: ignore[attr-defined]
    elif column.dtype.kind == "M":
        yield _on_calendar(pd.DatetimeIndex(column))
    elif column.dtype.kind == "m":
        yield column.dt.total_seconds().to_numpy(float)
    elif column.dtype.kind in "iuf":
        yield _from_numbers(column.to_numpy(float, na_value=np.nan))
    elif column.notna().any():
        yield from _from_text(column.astype("string").str.strip())


def steps_of(times: Times, series: Int[np.ndarray, " row"]) -> Steps | None:
    """Count in the usual difference between neighbours. None if a series has a time twice."""
    order = np.lexsort((times, series))
    times, first = times[order], np.diff(series[order], prepend=-1) != 0
    gaps = np.diff(times, prepend=0)
    if first.all() or not (gaps[~first] > 0).all():
        return None
    usual = np.quantile(gaps[~first], 0.5, method="lower")
    adjacent = np.abs(gaps / usual - 1) < _TOLERANCE
    even = bool(adjacent[~first].mean() >= 0.5)
    # What is not one step is a gap, even if it is shorter.
    moves = np.where(adjacent | (not even), 1, np.maximum(np.rint(gaps / usual), 2)) * ~first
    start = np.flatnonzero(first)[first.cumsum() - 1]
    moves, step = moves.cumsum(), np.empty(len(order), int)
    step[order] = moves - moves[start] + even * np.rint((times[start] - times.min()) / usual)
    return Steps(step, even)


def _from_numbers(numbers: Times) -> Times:
    """Numbers such as 20240131 and 202401 are dates."""
    if detect.dates(numbers[None])[0]:
        return _on_calendar(
            pd.to_datetime(pd.Index(numbers).map("{:.0f}".format), format="%Y%m%d", errors="coerce")
        )
    if detect.dates(100 * numbers[None] + 1)[0]:
        return 12 * (numbers // 100) + numbers % 100
    return numbers


def _from_text(text: pd.Series) -> Iterator[Times]:
    first = text.dropna().iloc[0]
    for pattern, each in (_QUARTER, 4), (_MONTH, 12):
        if re.fullmatch(pattern, first):
            parts = text.str.extract(f"^{pattern}$").astype(float)
            yield (each * parts[0] + parts[1]).to_numpy()
            return
    forms: list[dict[str, Any]] = [{"format": form} for form in _NAMED_MONTHS if _fits(first, form)]
    if not forms and re.match(DATE, first):
        forms = [{"dayfirst": False}, {"dayfirst": True}]
    for form in forms:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            dates = pd.DatetimeIndex(pd.to_datetime(text, utc=True, errors="coerce", **form))
        if np.count_nonzero(dates.notna()) >= (1 - SLIPS) * text.count():
            yield _on_calendar(dates if re.search(r"\d{4}", first) else _in_one_run(dates))


def _fits(text: str, form: str) -> bool:
    return pd.notna(pd.to_datetime(text, format=form, errors="coerce"))


def _in_one_run(dates: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Give years of two digits the century that leaves the smallest gap among them."""
    years = np.unique(dates.year.dropna())
    gaps = np.diff(years, append=years[0] + 100)
    return dates.where(~(dates.year > years[gaps.argmax()]), dates - pd.DateOffset(years=100))


def _on_calendar(dates: pd.DatetimeIndex) -> Times:
    """Months differ in length, as do days when the clocks change, and markets skip weekends."""
    seen = dates.dropna().unique().sort_values()
    least = np.diff(seen).min() if len(seen) > 1 else pd.Timedelta(0)
    if least >= _LEAST_MONTH and not seen.tz_localize(None).to_period("M").has_duplicates:
        return (12 * dates.year + dates.month).to_numpy(float)
    if least < pd.Timedelta(hours=23):
        return (dates - seen.min()).total_seconds().to_numpy()
    days = (dates.tz_localize(None).normalize() - pd.Timestamp("2001-01-01")).days.to_numpy(float)
    working = least < pd.Timedelta(days=2) and (seen.day_of_week < 5).all()
    return days - 2 * (days // 7) * working  # That day was a Monday.
