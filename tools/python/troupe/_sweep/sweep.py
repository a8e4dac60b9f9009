"""Checks a sweep, and then shows, starts or resumes it."""

import hashlib
import json
import os
import shlex
from pathlib import Path
from typing import Any

from troupe._errors import InputError
from troupe._sweep.check import check_parameters
from troupe._sweep.command import Command, set_flags, split_command
from troupe._sweep.document import MAX_BYTES
from troupe._sweep.driver import Driver
from troupe._sweep.folder import SPEC, Folder, Record, folder_name
from troupe._sweep.programs import Plan, Programs, require, say
from troupe._sweep.report import describe_result, table, write_result
from troupe._sweep.request import Request
from troupe._sweep.search import next_trial
from troupe._sweep.shares import Share, find_host
from troupe._sweep.spec import Spec, read_spec
from troupe._sweep.trial import Trial

MAX_TRIALS = 10_000
_PARALLEL_ON_A_CLUSTER = 4
_DEFAULT_INITIAL_FAILURES = 5


def _read(path: str | Path) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(MAX_BYTES + 1)
    except IsADirectoryError:
        raise InputError(f"{path} is a folder; name a YAML file, or use --resume") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; name a sweep's YAML file") from None


def _config_digest(command: Command) -> str | None:
    path = command.take("--config-path")[0]
    if path and os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"--config-path {path}: every trial reads it; name a plain file")
    return hashlib.sha256(_read(path)).hexdigest() if path and os.path.isfile(path) else None


def _cap(spec: Spec, count: int | None) -> int:
    cap = count or spec.run_cap
    if spec.method == "grid":
        cap = min(cap or spec.grid_size(), spec.grid_size())
    if cap is None:
        raise InputError(f"a {spec.method} search has no end; add `run_cap: N`, or --count N")
    if cap > MAX_TRIALS:
        raise InputError(
            f"a sweep has at most {MAX_TRIALS:,} trials; lower run_cap, or add --count"
        )
    return cap


class _Sweep:
    """A sweep that has been read and checked. Making one starts and writes nothing."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._programs = Programs(Path(request.programs))
        self._folder = Folder(Path(request.resume)) if request.resume else None
        file = str(self._folder.path / SPEC) if self._folder else request.file or ""
        self._content = _read(file)
        self._spec = read_spec(file, self._content)
        if self._spec.method == "bayes":
            require("optuna", "optuna")
        words = self._folder.record.words if self._folder else request.words
        if self._folder:
            os.chdir(self._folder.record.directory)
        root, command = self._spec.command.then(split_command(words)).take("--output-root-path")
        name, self._command = command.take("--job-name")
        if (command.take("--init-from")[0] or "").startswith("wandb://"):
            raise InputError(
                "each trial would download its own --init-from, and perhaps another; fetch it once "
                "with `dispatch_job --dry-run --init-from ...`, and name the folder that it prints"
            )
        self._root = Path(root or "outputs")
        self._record = self._new_record(folder_name(name or self._spec.name or Path(file).stem))
        self._folder = self._folder or Folder.find_unfinished(self._root, self._record)
        if self._folder:
            if not request.dry_run:
                self._folder.lock()
            if self._folder.record.config_digest != self._record.config_digest:
                say("warning: the job's config has changed since the sweep began")
            self._record = self._folder.record
        self._record.count = request.count or self._record.count
        self._cap = _cap(self._spec, self._record.count)
        self._shares = self._divide(self._check())

    def _new_record(self, name: str) -> Record:
        request = self._request
        seed, config = request.seed or 0, _config_digest(self._command)
        identity = repr((self._content, self._command, os.getcwd(), seed, config))
        digest = hashlib.sha256(identity.encode()).hexdigest()
        return Record(name, request.words, os.getcwd(), seed, digest, config, None, parallel=0)

    def _job(self, values: dict[str, Any]) -> Command:
        return self._command.then(Command(set_flags(values), []))

    def _check(self) -> Plan:
        suitable, warnings = check_parameters(
            self._spec, lambda values: self._programs.dry_run(self._job(values).words())
        )
        plan = self._programs.plan(self._job(suitable))
        for line in plan.remarks + [f"warning: {w}" for w in self._spec.warnings + warnings]:
            say(line)
        if not self._request.dry_run:
            plan.require_consent(self._command, f"up to {self._cap:,} trials")
        return plan

    def _divide(self, plan: Plan) -> list[Share]:
        host = find_host(plan) if plan.target == "local" else None
        default = host.capacity(plan) if host else _PARALLEL_ON_A_CLUSTER if plan.queues else 1
        self._record.parallel = self._request.parallel or self._record.parallel or default
        count = min(self._record.parallel, self._cap)
        return host.shares(count, plan) if host else [Share()] * count

    def _headline(self) -> str:
        metric = self._spec.metric
        return (
            f"A {self._spec.method} search of {self._cap:,} trial{'s' * (self._cap > 1)}, "
            f"{len(self._shares)} at once, to {metric.goal} {metric.name}"
        )

    def show_plan(self) -> int:
        spec = self._spec
        trials: list[Trial] = self._folder.load_trials() if self._folder else []
        while len(trials) < self._cap and (trial := next_trial(spec, self._record.seed, trials)):
            trials.append(trial)
            if spec.method == "bayes":
                break
        first = ["dispatch_job", *self._job(trials[0].values).words()]
        plan = {
            "method": spec.method,
            "metric": {"name": spec.metric.name, "goal": spec.metric.goal},
            "run_cap": self._cap,
            "parallel": len(self._shares),
            "bands": spec.hyperband.bands if spec.hyperband else None,
            "command": first,
            "resumes": self._folder and str(self._folder.path),
            "trials": [{"trial": trial.number, "parameters": trial.values} for trial in trials],
        }
        lines = [self._headline(), "", table(spec, trials, results=False)]
        if spec.method == "bayes":
            lines.append("Later trials depend on the results.")
        if spec.hyperband:
            bands = ", ".join(map(str, spec.hyperband.bands[:6]))
            lines.append(f"Hyperband's first bands: {bands}")
        if self._folder:
            lines.append(f"It would go on with {self._folder.path}")
        lines += ["", f"Trial 1: {shlex.join(first)}"]
        print(json.dumps(plan) if self._request.json else "\n".join(lines))
        return 0

    def run(self) -> int:
        folder = self._folder or Folder.create(self._root, self._record, self._content)
        if not self._folder:
            folder.lock()
        failures = self._request.max_initial_failures
        driver = Driver(self._spec, folder, self._programs, self._cap, failures)
        folder.record.finished = False
        folder.save_record()
        say(f"{self._headline()}\nSweep: {folder.path}")
        if self._folder:
            say(f"Resuming, with {sum(trial.ended for trial in driver.trials)} trials done")
        status, error = driver.run(self._command, self._shares)
        result = write_result(self._spec, folder, driver.trials, status, error)
        folder.record.finished = driver.finished
        folder.save_record()
        text = describe_result(self._spec, driver.trials, result, self._command.launcher)
        print(json.dumps(result) if self._request.json else f"\n{text}")
        if error:
            say(f"error: {error}")
        if not driver.finished:
            more = f" --max-initial-failures {failures}" * (failures != _DEFAULT_INITIAL_FAILURES)
            say(f"To go on: {folder.resume_command()}{more}")
        return 0 if status == "succeeded" else 1


def run_sweep(request: Request) -> int:
    sweep = _Sweep(request)
    return sweep.show_plan() if request.dry_run else sweep.run()
