"""Remembers which units clang-tidy found clean, for every checkout of this user."""

import contextlib
import hashlib
import time
from pathlib import Path

from tools.lint.units import Unit, project_inputs

_KEEP_SECONDS = 30 * 24 * 3600


def unit_key(unit: Unit, root: Path, tool: str) -> str:
    """A digest of all that a result depends on, less the checkout's own path.

    `tool` is clang-tidy's version and arguments. The compiler's path stands for the libraries'
    headers, since it holds the digest of environment.yml.
    """
    configs = {folder / ".clang-tidy" for folder in unit.source.parents}
    inputs = project_inputs(unit, root)
    inputs |= {path for path in configs if path.is_relative_to(root) and path.is_file()}
    words = [tool, str(unit.compiler), str(unit.source.relative_to(root))]
    words += [flag.replace(str(root), "<root>") for flag in unit.flags]
    for path in sorted(inputs):
        words += [str(path.relative_to(root)), hashlib.sha256(path.read_bytes()).hexdigest()]
    return hashlib.sha256("\0".join(words).encode()).hexdigest()


class CleanResults:
    """One empty file for each key. A key that goes unused for a month is dropped."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def __contains__(self, key: str) -> bool:
        return (self._folder / key).exists()

    def keep(self, key: str) -> None:
        (self._folder / key).touch()

    def prune(self) -> None:
        for entry in self._folder.iterdir():
            with contextlib.suppress(FileNotFoundError):  # Another lint may be pruning too.
                if entry.stat().st_mtime < time.time() - _KEEP_SECONDS:
                    entry.unlink()
