"""Trains the shipped configs within the RL Zoo's budgets, and prints the docs' table of returns."""

import argparse
import json
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from dataclasses import dataclass
from pathlib import Path

from tools.bench import harness, process, table
from tools.bench.harness import BenchError

_DEADLINE_SECONDS = 24 * 3600.0
_POLL_SECONDS = 1.0
_EVALUATIONS = 40  # In a run whose config asks for none.


@dataclass(frozen=True)
class Row:
    steps: int
    bar: float
    zoo: str  # From the Zoo's benchmark.md: one run's mean return, and its steps.
    seeds: int = 3
    long: bool = False  # It stops once it passes, and is scored on fewer episodes.


ROWS = {
    "sac/pendulum": Row(20_000, -175, "-157.0 at 20k"),
    "td3/pendulum": Row(20_000, -175, "-151.9 at 20k"),
    "ddpg/pendulum": Row(20_000, -175, "-152.1 at 20k"),
    "dqn/cartpole": Row(50_000, 475, "500.0 at 50k"),
    "a2c/cartpole": Row(500_000, 475, "500.0 at 500k"),
    "ppo/lunar-lander": Row(1_000_000, 200, "242.1 at 1M, on v2", long=True),
    "ppo/bipedal-walker": Row(5_000_000, 250, "287.9 at 5M", seeds=1, long=True),
    "ppo/half-cheetah": Row(1_000_000, 4000, "5,819 at 1M, on v3", seeds=1, long=True),
    "sac/half-cheetah": Row(200_000, 4000, "9,536 at 1M, on v3", seeds=1, long=True),
}


@dataclass(frozen=True)
class Score:
    mean_return: float
    env_steps: int


def _settings(config: Path, row: Row, seed: int) -> list[str]:
    settings = [f"seed={seed}", f"train.total_env_steps={row.steps}"]
    keys = tomllib.loads(config.read_text())
    if "every_iterations" not in keys.get("eval", {}):
        batch = keys["env"]["num_envs"] * keys["algorithm"]["steps_per_env"]
        settings.append(f"eval.every_iterations={max(1, row.steps // batch // _EVALUATIONS)}")
    return [*settings, "eval.episodes=10"] if row.long else settings


def _score_best(programs: Path, run: Path, row: Row) -> Score:
    """On episodes that had no part in choosing the checkpoint."""
    command: list[str | Path] = [programs / "troupe", "eval", run, "--checkpoints", "best"]
    command += ["--episodes", "100" if row.long else "1000", "--json"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        raise BenchError(f"could not score {run}:\n{result.stderr}")
    scored = json.loads(result.stdout)
    return Score(scored["mean_return"], scored["env_steps"])


def _best_in_training(run: Path) -> float | None:
    path = run / "evaluations.jsonl"
    # The last line may be half written.
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return max((json.loads(line)["mean_return"] for line in lines), default=None)


def train(programs: Path, name: str, row: Row, seed: int, folder: Path) -> Score:
    config = harness.ROOT / f"configs/{name}.toml"
    command: list[str | Path] = [programs / "dispatch_job", "--config-path", config]
    command += ["--output-root-path", folder]
    command += [f"--set={setting}" for setting in _settings(config, row, seed)]
    run, tried = folder / "latest", None
    with process.running(command, _DEADLINE_SECONDS) as job:
        while row.long and job.poll() is None:
            time.sleep(_POLL_SECONDS)
            best = _best_in_training(run)
            if best is None or best < row.bar or best == tried:
                continue
            tried, score = best, _score_best(programs, run, row)
            if score.mean_return >= row.bar:
                job.terminate()
                job.wait()
                return score
        job.wait()
    return _score_best(programs, run, row)


def passes(row: Row, scores: list[Score]) -> bool:
    return statistics.median(score.mean_return for score in scores) >= row.bar


def tabulate(results: dict[str, list[Score]]) -> str:
    header = ["Config", "Budget", "Seeds", "Return", "At step", "Bar", "RL Zoo"]
    lines = [
        [
            f"`{name}.toml`",
            f"{ROWS[name].steps:,}",
            str(len(scores)),
            table.spread([score.mean_return for score in scores], ",.1f"),
            table.spread([score.env_steps for score in scores], ",.0f"),
            f"{ROWS[name].bar:,g}, {'met' if passes(ROWS[name], scores) else 'MISSED'}",
            ROWS[name].zoo,
        ]
        for name, scores in results.items()
    ]
    return table.markdown(header, lines)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run zoo", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)} (default: all)")
    parser.add_argument("--seeds", type=int, metavar="N", help="run seeds 0 to N - 1 of each row")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the runs there")
    args = parser.parse_intermixed_args()
    if unknown := [name for name in args.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]}; choose from {', '.join(ROWS)}")
    if args.seeds is not None and args.seeds < 1:
        parser.error("--seeds must be at least 1")
    return args


def main() -> bool:
    args = _parse()
    programs = harness.build_dispatch_job().parent
    results: dict[str, list[Score]] = {}
    for name in dict.fromkeys(args.rows or ROWS):
        for seed in range(args.seeds or ROWS[name].seeds):
            with tempfile.TemporaryDirectory(prefix="troupe-zoo-") as scratch:
                folder = (args.keep or Path(scratch)) / f"{name.replace('/', '-')}-seed{seed}"
                # Else the last run's scores could be taken for this one's.
                (folder / "latest").unlink(missing_ok=True)
                score = train(programs, name, ROWS[name], seed, folder)
            results.setdefault(name, []).append(score)
            said = f"{score.mean_return:,.1f} at step {score.env_steps:,}"
            print(f"zoo: {name}, seed {seed}: {said}", file=sys.stderr, flush=True)
    print(tabulate(results))
    return all(passes(ROWS[name], scores) for name, scores in results.items())


if __name__ == "__main__":
    # Either signal unwinds the stack, which stops the job.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(0 if main() else 1)
    except BenchError as error:
        sys.exit(f"zoo: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
