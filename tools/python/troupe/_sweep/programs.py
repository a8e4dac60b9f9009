"""dispatch_job and troupe: all that a sweep knows of any target."""

import importlib.util
import json
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from troupe._errors import InputError, error_in
from troupe._sweep.command import Command
from troupe._targets import registry

_DRY_RUN_SECONDS = 1800  # The first may have to make a Python.
_STATUS_SECONDS = 120
_STATUS_TRIES = 4


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def require(module: str, package: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise InputError(
            f"this needs the Python package {package}; install it with `{sys.executable} -m pip "
            f"install {package}`, or name another Python in $TROUPE_PYTHON"
        )


class BadCommandError(InputError):
    """dispatch_job does not take a command line."""


@dataclass(frozen=True)
class Plan:
    """What a dry run says of a job."""

    target: str
    replicas: int
    gpus: int  # On one host.
    directives: list[str]  # Of its batch script.
    remarks: list[str]

    @property
    def queues(self) -> bool:
        """Whether jobs that are sent at once wait for machines of their own."""
        if self.target in registry.BUILT_IN:
            return self.target == "slurm"
        return registry.engine_of(self.target).queues

    def require_consent(self, job: Command, trials: str) -> None:
        """A trial has no terminal to ask on."""
        rents = self.target in registry.ENGINES and registry.engine_of(self.target).rents
        if rents and "--yes" not in job.flags:
            raise InputError(
                f"{trials} would rent machines from {self.target}, and each may spend up to its "
                "own --max-cost; add --yes to agree"
            )


@dataclass(frozen=True)
class Programs:
    folder: Path

    def argv(self, program: str, *words: str | Path) -> list[str]:
        return [str(word) for word in (self.folder / program, *words)]

    def dispatch(self, *words: str) -> list[str]:
        return self.argv("dispatch_job", "--purpose", "sweep", *words)

    def dry_run(self, words: list[str]) -> subprocess.CompletedProcess[str]:
        argv = self.dispatch("--dry-run", *words)
        result = subprocess.run(
            argv, capture_output=True, text=True, errors="replace", timeout=_DRY_RUN_SECONDS
        )
        if result.returncode != 0:
            raise BadCommandError(error_in(result.stderr))
        return result

    def plan(self, job: Command) -> Plan:
        result = self.dry_run(["--json", *job.words()])
        try:
            answer = json.loads(result.stdout)
        except ValueError:
            raise BadCommandError("dispatch_job printed no plan; drop --help") from None
        target, replicas = answer["target"], answer["replicas"]
        lines = self.dry_run(job.words()).stdout.splitlines() if target == "slurm" else []
        return Plan(
            target=target,
            replicas=len(replicas),
            gpus=len({gpu for replica in replicas for gpu in replica["gpus"]}),
            directives=[line for line in lines if line.startswith("#SBATCH ")],
            remarks=result.stderr.splitlines(),
        )

    def state(self, run: Path, tries: int = _STATUS_TRIES) -> str | None:
        """None if the target does not answer."""
        try:
            result = subprocess.run(
                self.argv("troupe", "status", run, "--json"),
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_STATUS_SECONDS,
                start_new_session=True,
            )
        except subprocess.TimeoutExpired:
            return None
        if result.returncode > 0 and tries > 1:
            time.sleep(1)  # One bad read of a shared disk must not start a second job.
            return self.state(run, tries - 1)
        if result.returncode != 0:
            return "interrupted" if result.returncode > 0 else None
        status = json.loads(result.stdout)
        state: str = status["state"]
        # The machines are not free, and may still cost money, until the target has let go.
        held = status.get("target_job", {}).get("phase") in ("running", "removing")
        if held and state in ("succeeded", "failed", "stopped"):
            return None if result.stderr else "stopping"
        # A job looks dead while its scheduler is down.
        return None if state == "interrupted" and result.stderr else state

    def cancel(self, run: Path) -> subprocess.Popen[bytes]:
        with (run.parent / "cancel.log").open("ab") as log:
            argv = self.argv("troupe", "cancel", run)
            return subprocess.Popen(argv, stdout=log, stderr=log, start_new_session=True)
