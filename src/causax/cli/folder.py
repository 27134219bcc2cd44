"""The output folder. It replaces only files that causax wrote there."""

import json
import os
from pathlib import Path
from typing import Any

import pandas as pd

import causax

_SUMMARY = "summary.json"


class Folder:
    """A folder that is checked before the work starts, and written when it is done.

    `spare` is a file that must not be replaced even if causax wrote it.
    """

    def __init__(self, path: Path, files: tuple[str, ...], spare: Path | None = None) -> None:
        self.path, self.files = path, (*files, _SUMMARY)
        nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise ValueError(
                f"{nearest} is not a folder that can be written to; choose another --out"
            )
        self.ours = _written_before(path / _SUMMARY)
        for name in self.files:
            target = path / name
            if target.exists() and (name not in self.ours or (spare and target.samefile(spare))):
                raise ValueError(f"{target} would be overwritten; move it, or choose another --out")

    def write(self, summary: dict[str, Any], tables: dict[str, pd.DataFrame]) -> None:
        """Write the summary and the tables, each whole or not at all."""
        self.path.mkdir(parents=True, exist_ok=True)
        summary = {
            "causax": causax.__version__,
            **summary,
            "files": sorted({*self.ours, *self.files}),
        }
        # The summary goes first, since it lists the files that a later run may replace.
        texts = {_SUMMARY: json.dumps(summary, indent=2, ensure_ascii=False) + "\n"}
        texts |= {name: _inert(table).to_csv(index=False) for name, table in tables.items()}
        for name, text in texts.items():
            draft = self.path / f".{name}.{os.getpid()}"
            draft.write_bytes(text.encode(errors="backslashreplace"))
            draft.replace(self.path / name)

    def __str__(self) -> str:
        return f"{', '.join(self.files)} in {self.path}"


def _written_before(summary: Path) -> list[str]:
    try:
        content = json.loads(summary.read_bytes())
        return list(content["files"]) if "causax" in content else []
    except (OSError, ValueError, KeyError, TypeError):
        return []


def _inert(table: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    text = table.columns.difference(table.select_dtypes("number").columns)
    return table.assign(
        **{name: table[name].replace(r"^([=+\-@\t\r])", r"'\1", regex=True) for name in text}
    )
