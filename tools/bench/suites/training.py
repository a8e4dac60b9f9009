"""Time to train each of configs/bench/*.toml, for Troupe and for its peers."""

import dataclasses
import json
import statistics
import tempfile
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from tools.bench import harness, peers, process, table
from tools.bench.harness import BenchError, Options, Report

_CONFIGS = harness.ROOT / "configs/bench"

# A speed counts only if the median return reaches the floor.
_FLOORS = {"ppo-small": -190.0, "ppo-wide": 280.0, "sac-small": -175.0}


@dataclass(frozen=True)
class Trial:
    seed: int
    train_seconds: float
    process_seconds: float
    mean_return: float | None


@dataclass(frozen=True)
class Result:
    """One system on one workload."""

    workload: str
    system: str
    floor: float | None
    memory: process.Memory
    trials: list[Trial] = field(default_factory=list)

    def returns(self) -> list[float]:
        return [trial.mean_return for trial in self.trials if trial.mean_return is not None]

    def counts(self) -> bool:
        returns = self.returns()
        return self.floor is None or (bool(returns) and statistics.median(returns) >= self.floor)

    def train_seconds(self) -> float:
        return statistics.median(trial.train_seconds for trial in self.trials)


@dataclass(frozen=True)
class _Troupe:
    program: Path
    config: Path
    overrides: list[str]

    def command(self, seed: int, folder: Path) -> process.Command:
        command: list[str | Path] = [self.program, "--config-path", self.config]
        command += ["--n-policy-replicas", "1", "--n-rollout-replicas", "2"]
        command += ["--output-root-path", folder]
        for override in [*self.overrides, f"seed={seed}"]:
            command += ["--set", override]
        return command

    def trial(self, seed: int, folder: Path) -> Trial:
        seconds = process.wall_seconds(self.command(seed, folder))
        summary = json.loads((folder / "latest/summary.json").read_text())
        if summary["status"] != "succeeded":
            raise BenchError(f"{self.config.stem} with seed {seed} ended as {summary['status']}")
        mean_return = (summary.get("eval") or {}).get("mean_return")
        return Trial(seed, summary["train_seconds"], seconds, mean_return)


@dataclass(frozen=True)
class _Peer:
    """Takes its settings, the seed too, from the run that Troupe left in the folder."""

    module: ModuleType
    python: Path

    def command(self, folder: Path) -> process.Command:
        files = [folder / "latest/config.toml", folder / "peer.json"]
        return [self.python, "-P", "-m", self.module.__name__, *files]

    def trial(self, seed: int, folder: Path) -> Trial:
        seconds = process.wall_seconds(self.command(folder))
        result = json.loads((folder / "peer.json").read_text())
        return Trial(seed, result["train_seconds"], seconds, result["mean_return"])


def _peers_for(config: dict[str, Any]) -> list[_Peer]:
    able = []
    for module in harness.modules_of(peers):
        if reason := module.unsupported(config):
            harness.progress(f"leaving out {module.NAME}: {reason}")
        else:
            able.append(_Peer(module, harness.python_of(module.ENVIRONMENT)))
    return able


def _record(result: Result, trial: Trial) -> None:
    result.trials.append(trial)
    harness.progress(
        f"{result.workload}: {result.system}, seed {trial.seed}: "
        f"trained in {table.figure(trial.train_seconds)} s"
    )


def measure(program: Path, name: str, options: Options, scratch: Path) -> list[Result]:
    """Troupe's result, then its peers'. They take turns, so that drifting load hits all alike."""
    troupe = _Troupe(program, _CONFIGS / f"{name}.toml", options.overrides)
    floor = _FLOORS.get(name)

    # Memory is sampled in an untimed run, which also warms the file cache.
    folder = scratch / "memory"
    harness.progress(f"{name}: Troupe, memory")
    memory = process.peak_memory(troupe.command(0, folder))
    config = tomllib.loads((folder / "latest/config.toml").read_text())
    ours = Result(name, f"Troupe, lag {config['train']['max_lag']}", floor, memory)
    theirs: dict[_Peer, Result] = {}
    for peer in _peers_for(config) if options.peers else []:
        harness.progress(f"{name}: {peer.module.NAME}, memory")
        memory = process.peak_memory(peer.command(folder))
        theirs[peer] = Result(name, peer.module.NAME, floor, memory)

    for seed in range(options.seeds):
        folder = scratch / f"seed{seed}"
        _record(ours, troupe.trial(seed, folder))
        for peer, result in theirs.items():
            _record(result, peer.trial(seed, folder))
    return [ours, *theirs.values()]


def _row(result: Result, ours: Result) -> list[str]:
    floor = "-"
    if result.floor is not None:
        verdict = "met" if result.counts() else "MISSED" if result.returns() else "not evaluated"
        floor = f"{result.floor:g}, {verdict}"
    speed_up = "-"
    if result is not ours:
        speed_up = f"{table.figure(result.train_seconds() / ours.train_seconds())}x"
        speed_up += "" if ours.counts() else " (does not count)"
    return [
        result.workload,
        result.system,
        table.spread([trial.train_seconds for trial in result.trials]),
        table.spread([trial.process_seconds for trial in result.trials]),
        table.spread(result.returns(), ".1f"),
        floor,
        speed_up,
        f"{result.memory.rss_bytes / 1e6:,.0f}",
        f"{result.memory.pss_bytes / 1e6:,.0f}",
    ]


def tabulate(groups: list[list[Result]]) -> str:
    """Each group is one workload's results, with Troupe's first."""
    header = ["Workload", "System", "Training, s", "Whole process, s", "Return", "Floor"]
    header += ["Troupe's speed-up", "Peak RSS, MB", "Peak PSS, MB"]
    return table.markdown(header, [_row(result, group[0]) for group in groups for result in group])


def workloads() -> list[str]:
    paths = _CONFIGS.glob("*.toml")
    return sorted(path.stem for path in paths if "env" in tomllib.loads(path.read_text()))


def run(names: list[str], options: Options) -> Report:
    program = harness.build_dispatch_job()
    groups = []
    for name in names:
        with tempfile.TemporaryDirectory(prefix="troupe-bench-") as scratch:
            groups.append(measure(program, name, options, Path(scratch)))
    note = (
        f"Median (range) of {options.seeds} seed{'s' * (options.seeds > 1)}, with 1 policy and 2 "
        "rollout replicas. The speed-up is in training time. Memory is summed over all processes."
    )
    records = [dataclasses.asdict(result) for group in groups for result in group]
    return Report(f"{tabulate(groups)}\n\n{note}", records)
