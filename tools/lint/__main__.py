"""Runs every check, and names those that failed."""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tools.lint import layering, sources, tidy

ROOT = Path(__file__).resolve().parents[2]

type Check = Callable[[list[Path]], bool]


def _tool(*command: str) -> Check:
    return lambda files: subprocess.run([*command, *files], cwd=ROOT).returncode == 0


def _checks(files: list[Path], fix: bool) -> list[tuple[str, list[Path], Check]]:
    """Each check with its name and its files."""
    cpp = [path for path in files if sources.is_cpp(path)]
    python = [path for path in files if path.suffix == ".py"]
    typed = [path for path in python if path.is_relative_to("tools")]
    shell = [path for path in files if sources.is_shell(ROOT / path)]
    cache = Path(os.environ["TROUPE_CACHE_DIR"]) / "clang-tidy"

    clang_format = _tool("clang-format", *(["-i"] if fix else ["--dry-run", "--Werror"]))
    formatters: list[tuple[str, list[Path], Check]] = [
        ("clang-format", cpp, clang_format),
        ("ruff format", python, _tool("ruff", "format", "--quiet", *([] if fix else ["--diff"]))),
    ]
    linters: list[tuple[str, list[Path], Check]] = [
        ("layering", cpp, partial(layering.check, ROOT)),
        ("ruff check", python, _tool("ruff", "check", "--quiet", *(["--fix"] if fix else []))),
        ("mypy", typed, _tool("mypy", "--no-error-summary")),
        ("shellcheck", shell, _tool("shellcheck", "--external-sources")),
        ("clang-tidy", cpp, partial(tidy.check, ROOT, cache_folder=cache, fix=fix)),
    ]
    # The linters' fixes need formatting in turn.
    return formatters + linters + (formatters if fix else [])


def main() -> int:
    parser = argparse.ArgumentParser(prog="./run lint", description="Checks the source files.")
    parser.add_argument("--fix", action="store_true", help="apply the fixes that the tools offer")
    parser.add_argument(
        "files", nargs="*", type=Path, metavar="FILE", help="files or folders (default: all)"
    )
    args = parser.parse_intermixed_args()

    files = sources.project_files(ROOT)
    if args.files:
        chosen: set[Path] = set()
        for given in args.files:
            wanted = given.resolve()
            under = {path for path in files if (ROOT / path).is_relative_to(wanted)}
            if not under:
                parser.error(f"{given} is not among the project's files")
            chosen |= under
        files = sorted(chosen)

    passed: dict[str, bool] = {}
    for name, its_files, check in _checks(files, args.fix):
        if its_files:
            print(f"{name}: {len(its_files)} file{'s' * (len(its_files) > 1)}", flush=True)
            passed[name] = check(its_files)
    failed = [name for name in passed if not passed[name]]
    print(f"lint failed: {', '.join(failed)}" if failed else "lint passed")
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
