"""`summary.json`, which says what each file in a folder came from, and shows if it was edited."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import causax
from causax.files import file_digest

SUMMARY = "summary.json"

Entries = dict[str, dict[str, Any]]


class Summary(NamedTuple):
    """A folder's summary. If it is absent, edited or another program's, it vouches for nothing."""

    folder: Path
    content: bytes
    files: Entries

    @classmethod
    def of(cls, folder: Path) -> "Summary":
        content = (folder / SUMMARY).read_bytes() if (folder / SUMMARY).is_file() else b""
        try:
            return cls(folder, content, _entries(content))
        except ValueError, KeyError, TypeError, AttributeError:
            return cls(folder, content, {})

    def vouches_for(self, name: str) -> bool:
        """Whether a file is as causax left it."""
        if name == SUMMARY:
            return bool(self.files)
        path = self.folder / name
        return path.is_file() and self.files.get(name, {}).get("sha256") == file_digest(path)


def sealed(findings: dict[str, Any], files: Entries) -> bytes:
    """Return a summary whose last value is the checksum that it has when that value is empty."""
    summary = {"causax": causax.__version__, **findings, "files": files, "sha256": ""}
    # JSON has no NaN.
    summary = json.loads(json.dumps(summary, default=vars), parse_constant=lambda word: None)
    content = encode(json.dumps(summary, indent=2, ensure_ascii=False) + "\n")
    start, _, end = content.rpartition(b'""')
    return b'%s"%s"%s' % (start, checksum(content).encode(), end)


def encode(text: str | bytes) -> bytes:
    return text.encode(errors="backslashreplace") if isinstance(text, str) else text


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _entries(content: bytes) -> Entries:
    summary = json.loads(content)
    files = {name: dict(entry) for name, entry in summary["files"].items() if summary["causax"]}
    if "sha256" in summary or any("input" in entry for entry in files.values()):
        seal = summary["sha256"]
        return files if checksum(content.replace(seal.encode(), b"")) == seal else {}
    # Version 0.1.0 recorded only the name of an input, but a simulation's is among its files.
    for entry in files.values():
        if entry["command"] == "simulate":
            entry |= {"input": "data.csv", "input_sha256": files["data.csv"]["sha256"]}
    return files
