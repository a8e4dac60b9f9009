"""Starts and watches real jobs."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import psutil

CONFIGS = Path(__file__).resolve().parents[2] / "configs"
COSMOS_FILES = Path(__file__).resolve().parents[3] / "shared/data/cosmos-rl"
# Only a hang should reach it, even under a sanitizer on a busy machine.
PATIENCE_SECONDS = 240
MAIN = ["--n-policy-replicas", 1, "--n-rollout-replicas", 2]  # The main job's replicas.
ENDLESS = {"train.total_env_steps": 10**12}


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return result


def set_flags(settings):
    return [word for key, value in (settings or {}).items() for word in ("--set", f"{key}={value}")]


def without_slurm():
    """The environment, less any cluster that the tests themselves may run on."""
    prefixes = ("SLURM", "SBATCH_", "SRUN_")
    return {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Run:
    """A run's folder."""

    def __init__(self, bench, path):
        self.bench = bench
        self.path = Path(path)

    def troupe(self, verb, *args):
        return self.bench.call("troupe", verb, self.path, *args)

    def status(self):
        result = self.troupe("status", "--json")
        return json.loads(result.stdout) if result.returncode == 0 else None

    def wait_for(self, condition, what):
        def check():
            status = self.status()
            if status and condition(status):
                return status
            assert not (self.path / "summary.json").exists(), f"ended before {what}\n{self.logs()}"
            return None

        return wait_until(check, what)

    def wait_for_steps(self, steps=1):
        return self.wait_for(lambda status: status["env_steps"] >= steps, f"{steps} steps")

    def wait_for_advance(self):
        return self.wait_for_steps(self.status()["env_steps"] + 1)

    def pids(self, role=None):
        processes = self.status()["processes"]
        return [process["pid"] for process in processes if role in (None, process["role"])]

    def summary(self):
        return json.loads((self.path / "summary.json").read_text())

    def metrics(self):
        return [json.loads(line) for line in (self.path / "metrics.jsonl").read_text().splitlines()]

    def checkpoints(self):
        manifests = self.path.glob("checkpoints/*/manifest.json")
        return sorted(int(path.parent.name.removeprefix("iteration_")) for path in manifests)

    def logs(self):
        return self.troupe("logs").stdout


class Job(Run):
    """A dispatch_job process, and its run."""

    def __init__(self, bench, process, output):
        self.process = process
        self._output = output

        def announced():
            ended = process.poll() is not None
            lines = [line for line in self.output().splitlines() if line.startswith("Run: ")]
            assert lines or not ended, self.output()
            return lines and lines[0].removeprefix("Run: ")

        super().__init__(bench, wait_until(announced, "the run's folder"))

    def output(self):
        return self._output.read_text()

    def finish(self, status="succeeded"):
        code = self.process.wait(PATIENCE_SECONDS)
        report = f"{self.output()}\n{self.logs()}"
        assert "Sanitizer" not in report, report
        assert "runtime error" not in report, report
        assert code == (1 if status == "failed" else 0), report
        assert self.summary()["status"] == status, report
        assert not self.bench.processes(self.path)
        return self.summary()

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.finish("stopped")


class Bench:
    """Runs the programs in a scratch folder, and ends whatever they leave."""

    def __init__(self, programs, folder, variables=None):
        self.programs = programs
        self.folder = folder
        self._started = []
        # Marks this bench's processes, detached ones too, so that no other is ever touched.
        self._environment = {
            **without_slurm(),
            "TROUPE_TEST_BENCH": str(folder),
            "CUDA_VISIBLE_DEVICES": "",  # Tests of bit-identical weights need the CPU.
            **(variables or {}),
        }

    def set_variables(self, **variables):
        self._environment |= variables

    def call(self, program, *args, variables=None):
        return subprocess.run(
            [self.programs / program, *map(str, args)],
            cwd=self.folder,
            env=self._environment | (variables or {}),
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )

    def spawn(self, program, *args, prefix=()):
        output = self.folder / f"output-{len(self._started)}.txt"
        with output.open("w") as file:
            process = subprocess.Popen(
                [*prefix, self.programs / program, *map(str, args)],
                cwd=self.folder,
                env=self._environment,
                stdout=file,
                stderr=file,
                process_group=0,
            )
        self._started.append(process)
        return process, output

    def dispatch(self, *words, prefix=()):
        return Job(self, *self.spawn("dispatch_job", *words, prefix=prefix))

    def start(self, settings=None, *flags, config=None, learners=1, rollouts=2):
        flags = ["--n-policy-replicas", learners, "--n-rollout-replicas", rollouts, *flags]
        if config:
            flags += ["--config-path", CONFIGS / f"{config}.toml"]
        return self.dispatch(*flags, *set_flags(settings))

    def train(self, *args, **kwargs):
        job = self.start(*args, **kwargs)
        job.finish()
        return job

    def start_resume(self, source, settings=None, *flags):
        return self.dispatch("--resume", source, *flags, *set_flags(settings))

    def resume(self, *args):
        job = self.start_resume(*args)
        job.finish()
        return job

    def processes(self, run=None):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                ours = process.environ().get("TROUPE_TEST_BENCH") == str(self.folder)
                if ours and (run is None or str(run) in process.cmdline()):
                    found.append(process)
        return found

    def close(self):
        while leftovers := self.processes():
            for process in leftovers:
                with contextlib.suppress(psutil.Error):
                    process.kill()
        for process in self._started:
            process.wait()
