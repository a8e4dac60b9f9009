"""Turns g++'s compile commands into units that clang can parse."""

import functools
import json
import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tools.lint.sources import includes

_DROPPED = {"-c", "-MD", "-MMD", "-Winvalid-pch"}
_DROPPED_WITH_VALUE = {"-o", "-MF", "-MT"}
_INCLUDE_FLAGS = ("-isystem", "-iquote", "-I")


@dataclass(frozen=True)
class Unit:
    source: Path
    compiler: Path
    flags: tuple[str, ...]
    precompiled: Path | None = None  # The header that CMake puts before the source.


def parse_command(source: Path, command: str) -> Unit:
    """Keeps the flags that affect parsing, less g++'s precompiled header, which clang rejects."""
    compiler, *rest = shlex.split(command)
    flags: list[str] = []
    precompiled = None
    words = iter(rest)
    for word in words:
        if word in _DROPPED_WITH_VALUE:
            next(words)
        elif word.endswith("cmake_pch.hxx"):
            flags.pop()
            precompiled = Path(word)
        elif word not in _DROPPED and word != str(source):
            flags.append(word)
    return Unit(source, Path(compiler), tuple(flags), precompiled)


def read_units(build: Path) -> dict[Path, Unit]:
    entries = json.loads((build / "compile_commands.json").read_text())
    return {
        Path(entry["file"]): parse_command(Path(entry["file"]), entry["command"])
        for entry in entries
        if entry["file"].endswith(".cc")
    }


@functools.cache
def toolchain_flags(compiler: Path) -> tuple[str, ...]:
    """Points clang at the standard library, sysroot and libraries that this g++ uses."""

    def ask(question: str) -> str:
        return subprocess.check_output([compiler, question], text=True).strip()

    return (
        f"--target={ask('-dumpmachine')}",
        f"--sysroot={os.path.normpath(ask('-print-sysroot'))}",
        f"--gcc-install-dir={Path(ask('-print-libgcc-file-name')).parent.resolve()}",
        f"-isystem{compiler.parent.parent / 'include'}",
    )


def _include_folders(flags: tuple[str, ...]) -> list[Path]:
    return [
        Path(word.removeprefix(flag) or flags[index + 1])
        for index, word in enumerate(flags)
        for flag in _INCLUDE_FLAGS
        if word.startswith(flag)
    ]


def project_inputs(unit: Unit, root: Path) -> set[Path]:
    """The source, and every file under the root that it may include, generated ones too."""
    folders = [folder for folder in _include_folders(unit.flags) if folder.is_relative_to(root)]
    found = {unit.source}
    pending = [unit.source]
    while pending:
        path = pending.pop()
        for _, name in includes(path.read_text(errors="replace")):
            for folder in (path.parent, *folders):
                header = Path(os.path.normpath(folder / name))
                if header not in found and header.is_relative_to(root) and header.is_file():
                    found.add(header)
                    pending.append(header)
    return found
