"""Finds the files to check, and reads what a C++ file includes."""

import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

# A macro that names a file counts too: Highway includes HWY_TARGET_INCLUDE.
_INCLUDE = re.compile(r'\s*#\s*(?:include|define\s+\w+_INCLUDE)\s*[<"]([^>"]+)[>"]')
_SHELL_SHEBANG = re.compile(rb"#!.*\b(ba)?sh\b")


def project_files(root: Path) -> list[Path]:
    """Tracked and untracked files that git does not ignore, relative to the root."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    listing = subprocess.run(command, cwd=root, check=True, stdout=subprocess.PIPE).stdout
    paths = {Path(os.fsdecode(name)) for name in listing.split(b"\0") if name}
    return sorted(path for path in paths if (root / path).is_file())


def is_cpp(path: Path) -> bool:
    return path.suffix in {".h", ".cc", ".cu", ".cuh"}


def is_shell(path: Path) -> bool:
    if path.suffix:
        return path.suffix in {".sh", ".bash"}
    with path.open("rb") as file:
        return _SHELL_SHEBANG.match(file.readline(100)) is not None


def includes(text: str) -> Iterator[tuple[int, str]]:
    """Yields (line number, included name), whatever conditionals surround the line."""
    for number, line in enumerate(text.splitlines(), start=1):
        if match := _INCLUDE.match(line):
            yield number, match[1]
