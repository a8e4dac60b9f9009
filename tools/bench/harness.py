"""What the driver and the suites share."""

import importlib
import os
import pkgutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(os.environ.get("TROUPE_BUILD_DIR", ROOT / "build/release")) / "bin"

_FIGURE_SECONDS = 600


class BenchError(Exception):
    """A failure that is shown to the user without a traceback."""


@dataclass(frozen=True)
class Options:
    seeds: int
    peers: bool
    overrides: list[str]
    only: tuple[str, ...] = ()  # Of the peers in peers/, by module. None named is all.
    peer_memory: bool = True


@dataclass(frozen=True)
class Report:
    markdown: str
    records: list[dict[str, Any]]

    @staticmethod
    def of(parts: "list[Report]") -> "Report":
        markdown = "\n\n".join(part.markdown for part in parts)
        return Report(markdown, [record for part in parts for record in part.records])


def progress(message: str) -> None:
    print(f"bench: {message}", file=sys.stderr, flush=True)


def modules_of(package: ModuleType) -> list[ModuleType]:
    names = sorted(module.name for module in pkgutil.iter_modules(package.__path__))
    return [importlib.import_module(f"{package.__name__}.{name}") for name in names]


def figure_from(command: Sequence[str | Path]) -> float:
    """The number that a command prints last."""
    result = subprocess.run(command, capture_output=True, text=True, timeout=_FIGURE_SECONDS)
    if result.returncode != 0:
        raise BenchError(f"{command[0]} failed:\n{result.stderr}")
    return float(result.stdout.split()[-1])


def build(*targets: str) -> None:
    if subprocess.run([ROOT / "run", "build", *targets]).returncode != 0:
        raise BenchError(f"could not build {' and '.join(targets)}")


def build_dispatch_job() -> Path:
    """Builds what a job needs, and returns the program itself, so that ./run is not timed."""
    command: list[str | Path] = [ROOT / "run", "dispatch_job", "--help"]
    if subprocess.run(command, stdout=subprocess.DEVNULL).returncode != 0:
        raise BenchError("could not build dispatch_job")
    return PROGRAMS / "dispatch_job"


def python_of(environment: Path) -> Path:
    """The Python of a conda file's environment, which is made on first use."""
    command: list[str | Path] = [ROOT / "tools/setup/prepare", "environment", environment]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if result.returncode != 0:
        raise BenchError(f"could not create the environment of {environment}; try --no-peers")
    return Path(result.stdout.strip()) / "bin/python"
