"""Generation beside transformers.generate, and a whole GRPO step beside TRL's GRPOTrainer."""

import contextlib
import json
import statistics
import subprocess
import tempfile
import time
import tomllib
from pathlib import Path
from typing import Any

import psutil

from tools.bench import harness, process, table
from tools.bench.harness import BenchError, Options, Report

_NAME = "grpo-135m"
_CONFIG = harness.ROOT / f"configs/bench/{_NAME}.toml"
_PEERS = harness.ROOT / "tools/bench/language"

type Figures = dict[str, Any]


def _peer(command: str, config: Path, folder: Path, *args: str) -> Figures:
    python = harness.python_of(_PEERS / "environment.yml")
    result = subprocess.run(
        [python, "-m", "tools.bench.language.peers", command, config, folder, *args],
        capture_output=True,
        text=True,
    )
    if result.returncode != 0:
        raise BenchError(f"the peers' `{command}` failed:\n{result.stderr[-3000:]}")
    figures: Figures = json.loads(result.stdout.splitlines()[-1])
    return figures


def _peak_bytes(pid: int) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM:"))


def _troupe(folder: Path, overrides: list[str]) -> Figures:
    settings = [
        f"model.name_or_path={folder / 'model'}",
        f"data.path={folder / 'prompts.jsonl'}",
        f'reward.functions=["{_PEERS / "reward.py"}:noise"]',
        *overrides,
    ]
    command: list[str | Path] = [harness.build_dispatch_job(), "--config-path", _CONFIG]
    command += ["--output-root-path", folder / "outputs"]
    command += [word for setting in settings for word in ("--set", setting)]
    peak = 0
    with process.running(command) as job:
        while job.poll() is None:
            with contextlib.suppress(psutil.Error, OSError):
                for child in psutil.Process(job.pid).children():
                    if child.cmdline()[1:2] == ["policy"]:
                        peak = max(peak, _peak_bytes(child.pid))
            time.sleep(0.5)
    lines = (folder / "outputs/latest/metrics.jsonl").read_text().splitlines()
    steps = [json.loads(line) for line in lines[1:]]
    return {
        "tokens_per_second": [
            step["episode/count"] * step["episode/length"] / step["time/generate_seconds"]
            for step in steps
        ],
        "step_seconds": [step["time/iteration_seconds"] for step in steps],
        "peak_bytes": peak,
    }


def _row(name: str, figures: Figures, ours: Figures) -> list[str]:
    def lead(key: str, power: int) -> str:
        if key not in figures or figures is ours:
            return "-"
        return f"{(statistics.median(ours[key]) / statistics.median(figures[key])) ** power:.2f}x"

    return [
        name,
        table.spread(figures.get("tokens_per_second", [])),
        lead("tokens_per_second", 1),
        table.spread(figures.get("step_seconds", [])),
        lead("step_seconds", -1),
        table.figure(figures["peak_bytes"] / 1e9) if "peak_bytes" in figures else "-",
    ]


def workloads() -> list[str]:
    return [_NAME]


def run(names: list[str], options: Options) -> Report:
    algorithm = tomllib.loads(_CONFIG.read_text())["algorithm"]
    with tempfile.TemporaryDirectory(prefix="troupe-bench-") as name:
        folder = Path(name)
        _peer("prepare", _CONFIG, folder)
        harness.progress(f"{_NAME}: Troupe")
        results = {"Troupe": _troupe(folder, options.overrides)}
        if options.peers:
            resolved = folder / "outputs/latest/config.toml"
            harness.progress(f"{_NAME}: transformers")
            results["transformers.generate"] = _peer("generate", resolved, folder)
            # TRL's memory depends on how it is asked to split the batch, so it runs both ways.
            group = algorithm["group_size"]
            for size in (group * algorithm["prompts_per_batch"], group):
                harness.progress(f"{_NAME}: TRL, {size} completions a pass")
                results[f"TRL, {size} a pass"] = _peer("train", resolved, folder, str(size))
    header = ["System", "Tokens a second", "Troupe's lead", "Step, s", "Troupe's lead"]
    rows = [_row(system, figures, results["Troupe"]) for system, figures in results.items()]
    note = f"`{_NAME}`: the median over the steps after the first."
    return Report(
        f"{table.markdown([*header, 'Peak RSS of the learner, GB'], rows)}\n\n{note}",
        [{"system": system, **figures} for system, figures in results.items()],
    )
