"""The saved state of a long loop, from which the same loop goes on after it was killed."""

import os
import time
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from causax.digests import digest
from causax.files import clear_drafts, draft_of
from causax.version import __version__

Folder = str | os.PathLike[str] | None

_SECONDS_BETWEEN_SAVES = 10.0


class Checkpoint:
    """One loop's file in a folder; with no folder, nothing is kept.

    The file is named after everything that the loop depends on, so no other loop can pick it up.
    """

    def __init__(self, folder: Folder, *inputs: Any) -> None:
        self.path, self.saved_at = None, time.monotonic()
        if folder is not None:
            name = digest((__version__, jax.enable_x64.value, jax.device_get(inputs)))
            self.path = Path(folder).expanduser() / f"{name}.npz"
            self.path.parent.mkdir(parents=True, exist_ok=True)
            clear_drafts(self.path.parent, [self.path.name])

    def exists(self) -> bool:
        """A copy that was cut short does not count."""
        return self.path is not None and zipfile.is_zipfile(self.path)

    def load(self, like: Any) -> Any:
        """Return what was last saved, which has the structure of `like`."""
        with np.load(str(self.path), allow_pickle=False) as arrays:
            return jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in arrays])

    def due(self, last: bool) -> bool:
        """Whether to save now."""
        waited = time.monotonic() - self.saved_at
        return self.path is not None and (last or waited >= _SECONDS_BETWEEN_SAVES)

    def save(self, tree: Any) -> None:
        with draft_of(Path(str(self.path))) as draft, draft.open("wb") as stream:
            np.savez(stream, *jax.tree.leaves(jax.device_get(tree)))
        self.saved_at = time.monotonic()
