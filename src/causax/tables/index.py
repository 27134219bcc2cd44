"""The columns that say when each row was recorded, and of which subject, country or school."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from causax.checks import check_whole
from causax.tables import detect
from causax.tables.columns import as_frame, unique_names
from causax.tables.draft import MIN_COLUMNS, TIME, UNIT
from causax.tables.kinds import column_name
from causax.tables.messages import DataError, no_column
from causax.tables.steps import SLIPS, Steps, readings, steps_of

Codes = Int[np.ndarray, " input_row"]

_TIME = re.compile(r"(?i)(date|(date)?time(stamp)?|year|yr|quarter|month|week|day|period|wave|t)s?")
_SUBJECT = re.compile(r"(?i)subj(ect)?|patient|participant|person|individual|cluster")
_PLACE = re.compile(
    r"(?i)(school|class|country|state|county|district|village|firm|company|hospital|clinic|site"
    r"|household|family|team)|(sch|dist|hh|fam|child|pat|sub|subj|school|firm|person|patient)id"
)
_LEAST_PLACES = 20
# A column with fewer values than these is a variable, unless it is named as an option or an ID.
_LEAST_TIMES, _LEAST_UNITS = 3, 5
# In a panel, at least this share of the pairs of a unit and a time have a row.
_FILLED = 0.5


@dataclasses.dataclass(frozen=True)
class RowOptions:
    """What the user says of how the rows depend on each other."""

    time: Any = None
    unit: Any = None
    lags: int | str = "auto"

    def __post_init__(self) -> None:
        if isinstance(self.lags, str) and self.lags != "auto":
            raise ValueError(f'lags must be "auto" or a number, not {self.lags!r}')
        if self.lags != "auto":
            check_whole("lags", self.lags, 0)
        for name in "time", "unit":
            label = getattr(self, name)
            if isinstance(label, bool) or not isinstance(label, str | int | np.integer | None):
                raise TypeError(f"{name} must be one column's name, not a {type(label).__name__}.")
        if self.time is not None and self.time == self.unit:
            raise ValueError(f"time and unit are both {self.time!r}")


class Index(NamedTuple):
    """Where each input row belongs. `aside` gives the positions of the columns that said so.

    A row that is not `placed` has no time, or repeats an earlier one. Rows are not `ordered` if
    their time has to stay a variable, since only one other column changes.
    """

    time: str | None = None
    unit: str | None = None
    units: Codes | None = None
    steps: Steps | None = None
    placed: Bool[np.ndarray, " input_row"] | None = None
    aside: tuple[tuple[int, str], ...] = ()
    ordered: bool = True

    @classmethod
    def of(cls, data: Any, given: RowOptions, kinds: Any = None, groups: Any = ()) -> "Index":
        """Take the columns that were named, and infer the others where the table makes them plain.

        A column whose kind was declared is a variable. Each of the `groups` has its own series.
        """
        named = given.time is not None or given.unit is not None
        if not named and (given.lags == 0 or _plain(data)):
            return cls()
        finder = _Finder(as_frame(data), given, [*(kinds or ()), *groups], groups)
        for unit in finder.units():
            if found := finder.timed(unit):
                return found
        if given.time is not None:
            raise finder.why_untimed()
        return finder.index(None, next(finder.units(clusters=True), None))


def _plain(data: Any) -> bool:
    """Whether the table surely has no such column. This is all that most tables pay."""
    if not isinstance(data, pd.DataFrame):
        return isinstance(data, np.ndarray) and not data.dtype.names
    if data.index.dtype.kind != "i" or data.index.name is not None:
        return False
    return not _hinted(tuple(data.columns)) and all(own.kind in "iufb" for own in set(data.dtypes))


@functools.lru_cache(maxsize=16)
def _hinted(labels: tuple[Any, ...]) -> bool:
    names = tuple(map(str, labels))
    return any(
        _TIME.fullmatch(name) or _PLACE.fullmatch(name) or _names_units(name) for name in names
    )


def _names_units(name: str) -> bool:
    return bool(detect.named_as_ids((name,))[0] or _SUBJECT.fullmatch(name))


class _Finder:
    """A frame's columns and the levels of its index, by name."""

    def __init__(self, frame: pd.DataFrame, given: RowOptions, taken: list, groups: Any) -> None:
        self.frame, self.given, self.names = frame, given, unique_names(frame.columns.tolist())
        levels = map(frame.index.get_level_values, range(frame.index.nlevels))
        called = ["index" if name is None else str(name) for name in frame.index.names]
        self.columns = dict(zip(called, map(pd.Series, levels), strict=True))
        if frame.index.names == [None] and frame.index.dtype.kind in "iuf":
            self.columns.clear()  # Concatenated frames repeat such labels.
        self.columns |= dict(zip(self.names, (own for _, own in frame.items()), strict=True))
        self.time, self.unit = (self._named(role) for role in ("time", "unit"))
        taken = [column_name(self.names, label) for label in taken]
        self.free = [name for name in self.columns if name not in (*taken, self.time, self.unit)]
        self.free *= given.lags != 0
        marks = [column_name(self.names, label) for label in groups]
        self.sites = [self.columns[name].to_numpy() for name in marks if name in self.names]
        self.codes = functools.cache(self._codes)
        self.times = {
            name: found for name in self._clocks() if (found := [*readings(self.columns[name])])
        }

    def _named(self, role: str) -> str | None:
        if (label := getattr(self.given, role)) is None:
            return None
        if (name := column_name(self.names, label)) not in self.columns:
            raise no_column(role, name, self.names)
        return name

    def _clocks(self) -> list[str]:
        if self.time is not None:
            return [self.time]
        return [name for name in self.free if not self._is_number(name) or _TIME.fullmatch(name)]

    def _is_number(self, name: str) -> bool:
        own = self.columns[name]
        return getattr(own.dtype, "categories", own).dtype.kind in "iufb"

    def _codes(self, name: str | None) -> Codes:
        """A row with no label is a unit by itself."""
        if name is None:
            return np.zeros(len(self.frame), int)
        codes = pd.factorize(self.columns[name])[0]
        return np.where(codes < 0, codes.max() + (codes < 0).cumsum(), codes)

    def units(self, clusters: bool = False) -> Iterator[str | None]:
        """Yield what may name the units, likeliest first. Of `clusters`, only the name can tell."""
        if self.unit is not None:
            yield self.unit
            return
        if not clusters:
            if not self.times:
                return
            yield None
        dates = [name for name in self.times if not self._is_number(name)] * clusters
        names = [name for name in self.free if not (name in self.times or _TIME.fullmatch(name))]
        for name in [*sorted(names, key=lambda name: not _names_units(name)), *dates]:
            column, named = self.columns[name], _names_units(name)
            if column.dtype.kind == "f" and (column.dropna() % 1 > 0).any():
                continue
            count, as_id = column.nunique(), detect.named_as_ids((name,))[0]
            plain = as_id or self.time is not None or (not clusters and _PLACE.fullmatch(name))
            enough = count >= (2 if plain else _LEAST_UNITS)
            repeats = count < (0.9 if named else 0.5) * column.count()
            # With so many labels it could be no variable.
            labels = name in dates or (column.dtype.kind == "O" and count > detect.MAX_CATEGORIES)
            labels |= bool(_PLACE.fullmatch(name)) and count >= _LEAST_PLACES
            if enough and repeats and (named or labels or not clusters):
                yield name

    def timed(self, unit: str | None) -> Index | None:
        """Return an index with this unit and a time that no unit has twice, if there is one."""
        series = self.codes(unit)
        for site in self.sites if unit is None else ():
            series = pd.factorize(series * (len(series) + 1) + pd.factorize(site)[0])[0]
        sure = unit is None or unit == self.unit or _names_units(unit)
        for name, ways in self.times.items():
            found = [own for times in ways if (own := self._steps(times, series, sure))]
            if not found:
                continue
            # Days read as months would come in bursts.
            steps, placed = min(found, key=lambda own: (not own[0].even, own[0].step.max()))
            index = self.index(name, unit)._replace(steps=steps, placed=placed)
            spare = self._changing(index, series) >= MIN_COLUMNS
            if (
                not spare
                and unit is not None
                and self.columns[name].dtype.kind in "iuf"
                and name in self.names
            ):
                if self.given.lags not in ("auto", 0):
                    raise DataError(
                        f"lags: fewer than two columns beside {name!r} change within the units."
                    )
                return self.index(None, unit)._replace(ordered=False)
            if name == self.time:
                return self._checked(index)
            # Uneven dates may be of birth, say, unless the file is in their order.
            moves = np.diff(steps.step)[np.diff(series) == 0]
            dated = not self._is_number(name) and (np.abs(moves) == 1).all()
            if spare and steps.step.max() + 1 >= _LEAST_TIMES and (steps.even or dated):
                return index
        return None

    def _changing(self, index: Index, series: Codes) -> int:
        """Count the other columns that change within a series, as far as is needed."""
        others = (self.columns[name] for name in self.names if name not in index[:2])
        changing = (own for own in others if own.groupby(series).nunique().max() > 1)
        return len([*itertools.islice(changing, MIN_COLUMNS)])

    def _steps(self, times: np.ndarray, series: Codes, sure: bool) -> tuple[Steps, Any] | None:
        placed = np.isfinite(times)
        if not sure and len(times) < _FILLED * (series.max() + 1) * len(np.unique(times)):
            return None
        steps = steps_of(times[placed], series[placed]) if placed.mean() > 0.5 else None
        if steps is None and (placed := placed & ~self._repeated).mean() > 0.1:
            # A few times that repeat are slips of the pen.
            again = pd.DataFrame({"series": series, "time": times}).duplicated().to_numpy()
            placed &= ~again | ((again & placed).mean() > SLIPS)
            steps = steps_of(times[placed], series[placed])
        if steps is None:
            return None
        step = np.zeros(len(times), int)
        step[placed] = steps.step
        return steps._replace(step=step), placed

    @functools.cached_property
    def _repeated(self) -> Bool[np.ndarray, " input_row"]:
        return (
            pd.DataFrame(dict(enumerate(own.array for own in self.columns.values())))
            .duplicated()
            .to_numpy()
        )

    def _checked(self, index: Index) -> Index:
        if index.steps and not index.steps.even and self.given.lags != 0:
            raise DataError(
                f"time: the steps of {index.time!r} are uneven, so a lag would have no one length."
                " Average the rows within each day, month or other period; or add a column that"
                " counts them in order, and name that."
            )
        return index

    def index(self, time: str | None, unit: str | None) -> Index:
        roles = (time, TIME), (unit, UNIT)
        aside = tuple((self.names.index(name), why) for name, why in roles if name in self.names)
        if len(self.names) - len(aside) < MIN_COLUMNS and not (time or self.unit):
            return Index()
        return Index(time, unit, None if unit is None else self.codes(unit), aside=aside)

    def why_untimed(self) -> DataError:
        column = self.columns[str(self.time)].dropna()
        if not self.times or len(column) <= len(self.frame) / 2:
            example = f"It holds {str(column.iloc[0])[:40]!r}. " if len(column) else ""
            return DataError(
                f"time: {self.time!r} must hold numbers, or dates such as 2024-01-31, in most rows."
                f" {example}Write them in that form."
            )
        keys = pd.DataFrame({"unit": self.codes(self.unit), "time": self.codes(self.time)})
        if not len(twice := np.flatnonzero(keys.duplicated() & ~self._repeated)):
            return DataError(f"time: no unit has two rows, so {self.time!r} orders nothing.")
        advice = "Name the column that tells the series apart as unit (--unit)"
        advice = advice if self.unit is None else f"Keep one row for each {self.unit!r} and time"
        when = str(self.columns[str(self.time)].iloc[twice[0]])
        return DataError(f"time: several rows have {when!r} in {self.time!r}. {advice}.")
