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

from tools.bench import flops, harness, peers, process, table
from tools.bench.harness import Options, Report
from tools.bench.job import Job, Outcome

_CONFIGS = harness.ROOT / "configs/bench"

# A speed counts only if the median return reaches the floor.
_FLOORS = {"ppo-small": -190.0, "ppo-wide": 280.0, "ppo-wide-512": 280.0, "sac-small": -175.0}
# Its peer is Troupe's other back end. The others would each take an hour.
_AGAINST_LIBTORCH = "ppo-wide-512"


@dataclass(frozen=True)
class Result:
    """One system on one workload."""

    workload: str
    system: str
    floor: float | None
    memory: process.Memory | None
    trials: list[Outcome] = field(default_factory=list)
    flops: int | None = None

    def returns(self) -> list[float]:
        return [trial.mean_return for trial in self.trials if trial.mean_return is not None]

    def counts(self) -> bool:
        returns = self.returns()
        return self.floor is None or (bool(returns) and statistics.median(returns) >= self.floor)

    def train_seconds(self) -> float:
        return statistics.median(trial.train_seconds for trial in self.trials)


@dataclass(frozen=True)
class _Peer:
    """Takes its settings, the seed too, from the run that Troupe left in the folder."""

    module: ModuleType
    python: Path

    def command(self, folder: Path) -> process.Command:
        files = [folder / "latest/config.toml", folder / "peer.json"]
        return [self.python, "-P", "-m", self.module.__name__, *files]

    def memory(self, folder: Path) -> process.Memory:
        return process.peak_memory(self.command(folder))

    def run(self, seed: int, folder: Path) -> Outcome:
        seconds = process.wall_seconds(self.command(folder))
        result = json.loads((folder / "peer.json").read_text())
        return Outcome(seed, result["train_seconds"], seconds, result["mean_return"])


def _peers_for(
    name: str, troupe: Job, config: dict[str, Any], only: tuple[str, ...]
) -> dict[str, Job | _Peer]:
    if name == _AGAINST_LIBTORCH:
        overrides = [*troupe.overrides, "model.backend=libtorch"]
        return {"Troupe on LibTorch": dataclasses.replace(troupe, overrides=overrides)}
    able: dict[str, Job | _Peer] = {}
    for module in harness.modules_of(peers):
        if only and module.__name__.rpartition(".")[2] not in only:
            continue
        if reason := module.unsupported(config):
            harness.progress(f"leaving out {module.NAME}: {reason}")
            continue
        python = harness.python_of(module.ENVIRONMENT)
        if hasattr(module, "install") and not module.install(python):
            raise harness.BenchError(f"could not install {module.NAME}; name the others by --peer")
        able[module.NAME] = _Peer(module, python)
    return able


def _record(result: Result, trial: Outcome) -> None:
    result.trials.append(trial)
    harness.progress(
        f"{result.workload}: {result.system}, seed {trial.seed}: "
        f"trained in {table.figure(trial.train_seconds)} s"
    )


def measure(program: Path, name: str, options: Options, scratch: Path) -> list[Result]:
    """Troupe's result, then its peers'. They take turns, so that drifting load hits all alike."""
    troupe = Job(program, _CONFIGS / f"{name}.toml", options.overrides)
    floor = _FLOORS.get(name)

    # Memory is sampled in an untimed run, which also warms the file cache.
    folder = scratch / "memory"
    harness.progress(f"{name}: Troupe, memory")
    memory = troupe.memory(folder)
    config = tomllib.loads((folder / "latest/config.toml").read_text())
    work = flops.useful_flops(config)
    ours = Result(name, f"Troupe, lag {config['train']['max_lag']}", floor, memory, flops=work)
    systems: list[tuple[Job | _Peer, Result]] = [(troupe, ours)]
    others = _peers_for(name, troupe, config, options.only) if options.peers else {}
    for title, peer in others.items():
        weighed = None
        if options.peer_memory:
            harness.progress(f"{name}: {title}, memory")
            weighed = peer.memory(folder)
        systems.append((peer, Result(name, title, floor, weighed, flops=work)))

    for seed in range(options.seeds):
        for system, result in systems:
            _record(result, system.run(seed, scratch / f"seed{seed}"))
    return [result for _, result in systems]


def _row(result: Result, ours: Result, sgemm: float) -> list[str]:
    floor = "-"
    if result.floor is not None:
        verdict = "met" if result.counts() else "MISSED" if result.returns() else "not evaluated"
        floor = f"{result.floor:g}, {verdict}"
    speed_up = "-"
    if result is not ours:
        speed_up = f"{table.figure(result.train_seconds() / ours.train_seconds())}x"
        speed_up += "" if ours.counts() else " (does not count)"
    rate = "-"
    if result.flops:
        rate = flops.rate_and_share(result.flops / result.train_seconds(), sgemm)
    return [
        result.workload,
        result.system,
        table.spread([trial.train_seconds for trial in result.trials]),
        table.spread([trial.process_seconds for trial in result.trials]),
        table.spread(result.returns(), ".1f"),
        floor,
        speed_up,
        f"{result.memory.rss_bytes / 1e6:,.0f}" if result.memory else "-",
        f"{result.memory.pss_bytes / 1e6:,.0f}" if result.memory else "-",
        rate,
    ]


def tabulate(results: list[Result], sgemm: float) -> str:
    """One workload's results, with Troupe's first."""
    header = ["Workload", "System", "Training, s", "Whole process, s", "Return", "Floor"]
    header += ["Troupe's speed-up", "Peak RSS, MB", "Peak PSS, MB", "GFLOP/s (of sgemm)"]
    return table.markdown(header, [_row(result, results[0], sgemm) for result in results])


def workloads() -> list[str]:
    paths = _CONFIGS.glob("*.toml")
    return sorted(path.stem for path in paths if "env" in tomllib.loads(path.read_text()))


def _run_one(program: Path, name: str, options: Options) -> Report:
    sgemm, library = flops.sgemm_rate()  # Anew, since it moves with the machine's load.
    with tempfile.TemporaryDirectory(prefix="troupe-bench-") as scratch:
        results = measure(program, name, options, Path(scratch))
    note = (
        f"Median (range) of {options.seeds} seed{'s' * (options.seeds > 1)}, with 1 policy and 2 "
        "rollout replicas. The speed-up is in training time. Memory is summed over all processes. "
        f"sgemm on all cores: {table.figure(sgemm / 1e9)} GFLOP/s, by {library}."
    )
    records = [dataclasses.asdict(result) for result in results]
    return Report(f"{tabulate(results, sgemm)}\n\n{note}", records)


def run(names: list[str], options: Options) -> Report:
    program = harness.build_dispatch_job()
    return Report.of([_run_one(program, name, options) for name in names])
