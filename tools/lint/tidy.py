"""Runs clang-tidy on the units that are not known to be clean."""

import dataclasses
import os
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.lint.cache import CleanResults, unit_key
from tools.lint.units import Unit, project_inputs, read_units, toolchain_flags

_MAX_JOBS = 8  # Each may take 2 GiB.
_MIN_USERS = 3  # Fewer do not repay compiling a header.
_EXTRA_FLAGS = (
    "-xc++",
    "-Wno-unknown-warning-option",
    "-Wno-unknown-pragmas",
    "-Wno-pragma-once-outside-header",
    # One pass over a Highway kernel, rather than one for each instruction set.
    "-DHWY_COMPILE_ONLY_STATIC",
)


def select_units(root: Path, files: list[Path], built: dict[Path, Unit]) -> list[Unit]:
    """The units of the given sources, and as few more as cover the given headers."""
    ours = [unit for unit in built.values() if not unit.source.is_relative_to(root / "build")]
    inputs = {unit: project_inputs(unit, root) for unit in ours}
    selected = [built[path] for path in files if path in built]
    for header in (path for path in files if path.suffix == ".h"):
        if any(header in inputs[unit] for unit in selected):
            continue
        if users := [unit for unit in ours if header in inputs[unit]]:
            unit = min(users, key=lambda user: (user.source.stem != header.stem, len(inputs[user])))
        else:
            # A header that nothing includes is parsed alone, with the fullest set of flags.
            unit = dataclasses.replace(max(ours, key=lambda u: len(u.flags)), source=header)
            inputs[unit] = project_inputs(unit, root)
        selected.append(unit)
    return selected


def _clang_flags(unit: Unit) -> list[str]:
    return [*unit.flags, *toolchain_flags(unit.compiler), *_EXTRA_FLAGS]


def _precompile(units: list[Unit], folder: Path) -> dict[Path | None, list[str]]:
    """For each header that enough of the units share, the flags that load clang's own copy."""
    flags: dict[Path | None, list[str]] = {}
    for header, users in Counter(unit.precompiled for unit in units).items():
        if header is None or users < _MIN_USERS:
            continue
        unit = min((u for u in units if u.precompiled == header), key=lambda u: len(u.flags))
        output = folder / f"{len(flags)}.pch"
        command = ["clang++-22", *_clang_flags(unit), "-fpch-instantiate-templates"]
        command.append("-Wno-pragma-system-header-outside-header")
        subprocess.run([*command, "-xc++-header", header, "-o", output], check=True)
        flags[header] = ["-include-pch", str(output)]
    return flags


def _tidy(unit: Unit, fix: bool, precompiled: list[str]) -> bool:
    command = ["clang-tidy", "--quiet", *(["--fix"] if fix else []), str(unit.source), "--"]
    command += [*_clang_flags(unit), *precompiled]
    if unit.source.suffix == ".h":
        command.append("-Wno-unused")
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        print(result.stdout + result.stderr, end="", flush=True)
    return result.returncode == 0


def check(root: Path, files: list[Path], cache_folder: Path, fix: bool) -> bool:
    paths = [root / path for path in files]
    built: dict[Path, Unit] = {}
    # The second preset needs CUDA's toolkit, and so is left alone unless a file calls for it.
    for preset in ("release", "nvcc"):
        if subprocess.run([root / "tools/setup/prepare", "headers", preset]).returncode != 0:
            return False
        built = read_units(root / "build" / preset) | built
        unbuilt = [path for path in paths if path.suffix == ".cc" and path not in built]
        if not unbuilt and not any("cuda" in path.parts for path in files):
            break
    for path in unbuilt:
        print(f"{path.relative_to(root)}: no CMake target compiles this file")

    version = subprocess.check_output(["clang-tidy", "--version"], text=True)
    # Other lines name the host's CPU.
    tool = " ".join([*(line for line in version.splitlines() if "version" in line), *_EXTRA_FLAGS])
    clean = CleanResults(cache_folder)

    def check_unit(unit: Unit) -> bool:
        key = unit_key(unit, root, tool)
        if key not in clean:
            start = time.monotonic()
            passed = _tidy(unit, fix, precompiled.get(unit.precompiled, []))
            seconds = time.monotonic() - start
            print(f"  {unit.source.relative_to(root)} ({seconds:.0f} s)", flush=True)
            # A result says nothing about a file that was edited meanwhile.
            if not passed or key != unit_key(unit, root, tool):
                return passed
        clean.keep(key)
        return True

    # Two fixes to one header at the same time would corrupt it.
    jobs = 1 if fix else min(len(os.sched_getaffinity(0)), _MAX_JOBS)
    units = select_units(root, paths, built)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(jobs) as pool:
        unknown = [unit for unit in units if unit_key(unit, root, tool) not in clean]
        precompiled = _precompile(unknown, Path(folder))
        results = list(pool.map(check_unit, units))
    clean.prune()
    return all(results) and not unbuilt
