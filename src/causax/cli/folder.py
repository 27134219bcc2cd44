"""The output folder. It replaces only files that are as causax wrote them."""

import contextlib
import hashlib
import json
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

import causax
from causax.files import draft_of, file_digest

_SUMMARY = "summary.json"

Content = pd.DataFrame | str | bytes


class Folder:
    """A folder that is checked before the work starts, and written when it is done.

    `spare` lists the files that must not be replaced even if causax wrote them.
    """

    def __init__(self, path: Path, files: tuple[str, ...], spare: Sequence[Path] = ()) -> None:
        self.path, self.files = path, (*files, _SUMMARY)
        nearest = next(place for place in (path, *path.absolute().parents) if place.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise ValueError(
                f"{nearest} is not a folder that can be written to; choose another --out"
            )
        present = [path / name for name in self.files if (path / name).exists()]
        self.ours = _written_before(path / _SUMMARY)
        for target in present:
            if not self._is_ours(target.name) or any(map(target.samefile, spare)):
                raise ValueError(f"{target} would be overwritten; move it, or choose another --out")

    def _is_ours(self, name: str) -> bool:
        """Whether a file is as causax left it."""
        if name == _SUMMARY:
            return bool(self.ours)
        return self.ours.get(name, {}).get("sha256") == file_digest(self.path / name)

    def write(self, summary: dict[str, Any], tables: Mapping[str, Content]) -> None:
        """Write the files and the summary, which says what each file in the folder came from."""
        self.path.mkdir(parents=True, exist_ok=True)
        contents = {name: _encode(table) for name, table in tables.items()}
        self.files = (*contents, _SUMMARY)
        origin = {key: summary[key] for key in ("command", "table") if key in summary}
        files = {name: origin | {"sha256": _digest(content)} for name, content in contents.items()}
        others = {name: own.get("table") for name, own in self.ours.items() if name not in files}
        if stale := [
            n
            for n, own in others.items()
            if own not in (None, origin.get("table")) and (self.path / n).exists()
        ]:
            warnings.warn(
                f"{', '.join(stale)} in {self.path} are from another table.", stacklevel=1
            )
        summary = {"causax": causax.__version__, **summary, "files": self.ours | files}
        # JSON has no NaN.
        summary = json.loads(json.dumps(summary, default=vars), parse_constant=lambda word: None)
        contents[_SUMMARY] = _encode(json.dumps(summary, indent=2, ensure_ascii=False) + "\n")
        # All drafts come first, so that a full disk leaves the earlier results as they were.
        # The summary takes its name first, so even after a kill it vouches for each file there.
        with contextlib.ExitStack() as drafts:
            for name, content in contents.items():
                drafts.enter_context(draft_of(self.path / name)).write_bytes(content)
            for name, entry in files.items():
                if self.ours.get(name, entry)["sha256"] != entry["sha256"]:
                    (self.path / name).unlink(missing_ok=True)

    def __str__(self) -> str:
        return f"{', '.join(self.files)} in {self.path}"


def _written_before(summary: Path) -> dict[str, dict[str, str]]:
    try:
        content = json.loads(summary.read_bytes())
        return {name: dict(entry) for name, entry in content["files"].items() if content["causax"]}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}


def _encode(content: Content) -> bytes:
    if isinstance(content, pd.DataFrame):
        content = _inert(content).to_csv(index=False)
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _inert(table: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    text = table.columns.difference(table.select_dtypes("number").columns)
    return table.assign(
        **{name: table[name].replace(r"^([=+\-@\t\r])", r"'\1", regex=True) for name in text}
    )
