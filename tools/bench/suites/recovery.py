"""How long training stands still when one process is killed or frozen."""

import json
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tools.bench import harness, table
from tools.bench.harness import BenchError, Options, Report

_TIMEOUT_SECONDS = 3
_PATIENCE_SECONDS = 60
_BLOWS = {"killed": signal.SIGKILL, "frozen": signal.SIGSTOP}


def _wait_for(run: Path, condition: Callable[[dict[str, Any]], bool]) -> dict[str, Any]:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        if (path := run / "status.json").exists():
            status: dict[str, Any] = json.loads(path.read_text())
            if condition(status):
                return status
        time.sleep(0.01)
    raise BenchError(f"the job in {run} did not advance within {_PATIENCE_SECONDS} s")


def _trial(
    program: Path, role: str, blow: signal.Signals, seed: int, overrides: list[str]
) -> float:
    """Seconds from the blow until status.json shows training that began after the victim left."""
    settings = [
        "train.total_env_steps=1e12",
        f"faults.heartbeat_timeout_seconds={_TIMEOUT_SECONDS}",
    ]
    with tempfile.TemporaryDirectory(prefix="troupe-bench-") as scratch:
        command: list[str | Path] = [program, "--output-root-path", scratch]
        command += ["--n-policy-replicas", "2", "--n-rollout-replicas", "3"]
        for setting in [*settings, *overrides, f"seed={seed}"]:
            command += ["--set", setting]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
            try:
                run = Path(scratch) / "latest"
                processes = _wait_for(run, lambda status: status["iteration"] >= 50)["processes"]
                pids = [process["pid"] for process in processes if process["role"] == role]
                victim = pids[seed % len(pids)]
                start = time.monotonic()
                os.kill(victim, blow)
                without = _wait_for(
                    run,
                    lambda status: (
                        status["state"] == "running"
                        and all(process["pid"] != victim for process in status["processes"])
                    ),
                )
                _wait_for(run, lambda status: status["iteration"] > without["iteration"])
                return time.monotonic() - start
            finally:
                job.terminate()


def workloads() -> list[str]:
    return ["recovery"]


def run(names: list[str], options: Options) -> Report:
    program = harness.build_dispatch_job()
    rows, records = [], []
    for role in ["rollout", "policy", "controller"]:
        rows.append([role])
        for name, blow in _BLOWS.items():
            harness.progress(f"recovery: {role} {name}")
            seconds = [
                _trial(program, role, blow, seed, options.overrides)
                for seed in range(options.seeds)
            ]
            rows[-1].append(table.spread(seconds))
            records.append({"role": role, "blow": name, "seconds": seconds})
    header = ["Process", "Killed, s", f"Frozen, with a time-out of {_TIMEOUT_SECONDS} s"]
    note = (
        f"Median (range) of {options.seeds}: from the signal until the default job, with 2 "
        "policy and 3 rollout replicas, is seen to advance. It has 0.2 to 0.4 s of status delay."
    )
    return Report(f"{table.markdown(header, rows)}\n\n{note}", records)
