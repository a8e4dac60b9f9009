"""One trial's job: starting it, finding it again, watching it and stopping it."""

import json
import subprocess
import time
from pathlib import Path

from troupe._errors import error_in, guess
from troupe._sweep.command import Command, set_flags
from troupe._sweep.folder import Folder, try_lock
from troupe._sweep.history import History, read_summary
from troupe._sweep.programs import Programs, say
from troupe._sweep.shares import Share
from troupe._sweep.spec import Spec
from troupe._sweep.trial import State, Stop, Trial

_BAD_INPUT = 2
_RETRY_SECONDS = [1, 4, 16]
# Asking may cost a cluster's scheduler a query, so it grows rarer.
_FIRST_LOOK_SECONDS = 0.5
_LAST_LOOK_SECONDS = 15
_READ_SECONDS = 0.2
_CANCEL_AGAIN_SECONDS = 15
_MAX_CANCELS = 4


class Job:
    """Moves a trial through its states. It never blocks for long, so that many go on at once."""

    def __init__(self, trial: Trial, spec: Spec, folder: Folder, programs: Programs) -> None:
        self.trial = trial
        self._spec, self._folder, self._programs = spec, folder, programs
        self._trial_path = folder.trial_path(trial.number)
        self._launch: subprocess.Popen[bytes] | None = None
        self._cancel: subprocess.Popen[bytes] | None = None
        self._history: History | None = None
        self._cancels = 0
        self._next_start = self._next_look = self._next_read = self._next_cancel = 0.0
        self._pause = _FIRST_LOOK_SECONDS
        # If it turns out to have stopped with no driver there, it should go on.
        self._unwatched = trial.active
        self._silent = False
        self.training = False

    @property
    def unstoppable(self) -> bool:
        return self._cancels >= _MAX_CANCELS and time.monotonic() >= self._next_cancel

    def start(self, command: Command, share: Share) -> None:
        if time.monotonic() < self._next_start:
            return
        trial = self.trial
        name = f"{self._folder.record.name}-trial{trial.number}"
        more = [
            "--detach",
            "--json",
            "--output-root-path",
            str(self._trial_path),
            "--job-name",
            name,
        ]
        run = self._folder.run(trial)
        if run and any(run.glob("checkpoints/*/manifest.json")):
            command = command.take("--init-from")[1]
            more += ["--resume", str(run)]
        argv = self._programs.dispatch(*command.words(*set_flags(trial.values), *more))
        with self._answer.open("wb") as answer, self._log.open("wb") as log:
            # dispatch_job holds this lock, as its stdout, until it has handed the job over. So a
            # later driver can tell a start that is under way from one that never happened.
            try_lock(answer.fileno())
            trial.stop = None
            self._enter(State.STARTING)
            self._launch = share.start(argv, {}, stdout=answer, stderr=log)
        self._unwatched, self._cancels = False, 0

    def stop(self, why: Stop) -> None:
        """Call it until the trial is no longer active."""
        trial = self.trial
        if trial.stop is None or (why == Stop.TERMINATE and trial.stop != why):
            trial.stop = why
            self._folder.save(trial)
        # It may be downloading a model. Once it has a run, it takes the signal in good order.
        if self._launch and not self._newest_run():
            self._launch.terminate()
        run = self._folder.run(trial)
        now = time.monotonic()
        if trial.state != State.RUNNING or not run or self._cancel or now < self._next_cancel:
            return
        self._cancel = self._programs.cancel(run)
        self._next_cancel = float("inf")

    def poll(self) -> None:
        if self.trial.state == State.STARTING:
            self._poll_start()
        run = self._folder.run(self.trial)
        if self.trial.state != State.RUNNING or not run:
            return
        now = time.monotonic()
        if self._cancel:
            if self._cancel.poll() is None:
                return
            self._cancel, self._cancels = None, self._cancels + 1
            self._next_look, self._next_cancel = now, now + _CANCEL_AGAIN_SECONDS
        if now < self._next_read:
            return
        ended = (run / "summary.json").exists()
        self.training = self.training and not ended
        if ended or now >= self._next_look:
            self._look(run)
        elif self._spec.hyperband:
            self._read(run)
        # A very long history must not keep a core busy.
        self._next_read = now + min(max(_READ_SECONDS, 10 * (time.monotonic() - now)), 5)

    @property
    def _answer(self) -> Path:
        return self._trial_path / ".dispatch.json"

    @property
    def _log(self) -> Path:
        return self._trial_path / "dispatch.log"

    def _enter(self, state: State, error: str | None = None) -> None:
        self.trial.state, self.trial.error = state, error
        self._folder.save(self.trial)

    def _newest_run(self) -> str | None:
        runs = [path.parent for path in self._trial_path.glob("*/config.toml")]
        return max((run.name for run in runs if not run.is_symlink()), default=None)

    def _poll_start(self) -> None:
        code = self._launch.poll() if self._launch else None
        if self._launch and code is None:
            return
        with self._answer.open("a+b") as answer:
            if not self._launch and not try_lock(answer.fileno()):
                return
            answer.seek(0)
            reply = answer.readline()
        self._launch = None
        if reply.endswith(b"\n"):
            run = Path(json.loads(reply)["run"]).name
        elif code is not None and code >= 0 and not self.trial.stop:
            error = error_in(self._log.read_text(errors="replace"))
            # A resume is refused while the job that stopped is still leaving, or waits for W&B.
            if self.trial.run and "a job is running" in error:
                self._next_start = time.monotonic() + _RETRY_SECONDS[0]
                return self._enter(State.PENDING)
            return self._set_back(error, final=code == _BAD_INPUT and not self.trial.run)
        elif found := self._newest_run():
            run, self._unwatched = found, True
        elif code is None or self.trial.stop:
            return self._enter(State.PENDING)
        else:
            return self._set_back(f"dispatch_job was killed by signal {-code}")
        self.trial.run, self._history = run, None
        self._pause, self._next_cancel = _FIRST_LOOK_SECONDS, 0
        self._next_look = time.monotonic() + self._pause
        self._enter(State.RUNNING)

    def _set_back(self, error: str, final: bool = False) -> None:
        trial = self.trial
        if final or trial.setbacks >= len(_RETRY_SECONDS):
            return self._enter(State.FAILED, error)
        say(f"Trial {trial.number} will be started again: {error}")
        self._next_start = time.monotonic() + _RETRY_SECONDS[trial.setbacks]
        trial.setbacks += 1
        self._enter(State.PENDING)

    def _read(self, run: Path) -> list[float]:
        self._history = self._history or History(run, self._spec.metric.name)
        values = self._history.read()
        self.trial.value = values[-1] if values else None
        self.trial.best = min(values, key=self._spec.metric.loss, default=None)
        self.trial.marks = self._spec.hyperband.marks(values) if self._spec.hyperband else []
        return values

    def _look(self, run: Path) -> None:
        trial = self.trial
        state = self._programs.state(run)
        self._next_look = time.monotonic() + self._pause
        self._pause = min(1.5 * self._pause, _LAST_LOOK_SECONDS)
        if state is None and not self._silent:
            say(f"warning: trial {trial.number}'s target does not answer; the sweep waits for it")
        self._silent = state is None
        self.training = state in ("queued", "starting", "running")
        values = self._read(run)
        if state == "succeeded":
            self._succeed(values)
        elif state == "failed":
            self._enter(State.FAILED, read_summary(run).get("error") or "see troupe logs")
        elif state not in ("stopped", "interrupted"):
            self._unwatched = self._unwatched and state in (None, "stopping")
        elif trial.stop == Stop.TERMINATE:
            self._enter(State.TERMINATED)
        elif trial.stop == Stop.PAUSE or self._unwatched:
            self._enter(State.PENDING)
        elif state == "stopped":
            self._enter(State.STOPPED)
        else:
            self._set_back("its job ended with no summary")

    def _succeed(self, values: list[float]) -> None:
        name = self._spec.metric.name
        if values or not self._history:
            return self._enter(State.SUCCEEDED)
        hint = guess(name, self._history.names())
        self._enter(
            State.FAILED,
            f"its job reported no {name}{hint}; in metric.name, give a name from its "
            "metrics.jsonl, or eval/ and one from its evaluations.jsonl",
        )
