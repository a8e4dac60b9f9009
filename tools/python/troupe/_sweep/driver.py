"""Keeps a bounded number of trials going until the sweep is over or interrupted."""

import os
import signal
import time
from collections.abc import Callable

from troupe._sweep.command import Command
from troupe._sweep.folder import Folder
from troupe._sweep.job import Job
from troupe._sweep.programs import Programs, say
from troupe._sweep.report import describe_end, describe_values, ranked
from troupe._sweep.search import next_trial
from troupe._sweep.shares import Share
from troupe._sweep.spec import Spec
from troupe._sweep.trial import State, Stop, Trial

_TICK_SECONDS = 0.05
_JUDGE_SECONDS = 0.25


def catch_interrupts(at_second: Callable[[], None]) -> list[int]:
    """Returns the list that Ctrl-C and SIGTERM add to."""
    caught: list[int] = []

    def catch(number: int, _: object) -> None:
        if caught:
            at_second()
        caught.append(number)

    signal.signal(signal.SIGINT, catch)
    signal.signal(signal.SIGTERM, catch)
    return caught


class Driver:
    def __init__(
        self, spec: Spec, folder: Folder, programs: Programs, cap: int, initial_failures: int
    ) -> None:
        self._spec, self._folder, self._programs = spec, folder, programs
        self._cap = cap
        self._initial_failures = min(initial_failures, cap)
        self.trials = folder.load_trials()
        if self._hopeless() and not folder.record.finished:
            self._forgive()
        self._jobs = [self._job(trial) for trial in self.trials if not trial.ended]
        self._seats: dict[int, int] = {}  # Which share each trial has.
        self._spent = False
        self._bands_seen = False
        self._next_judgement = 0.0
        self.finished = False  # Whether a resume would find nothing to do.

    def run(self, command: Command, shares: list[Share]) -> tuple[str, str | None]:
        """Returns the sweep's status and its error."""
        interrupts = catch_interrupts(at_second=lambda: os._exit(1))
        while not interrupts and not self._hopeless():
            self._fill(command, shares)
            if not self._jobs:
                break
            time.sleep(_TICK_SECONDS)
            self._poll()
            self._terminate_laggards()
        gave_up = self._hopeless()
        self._pause()
        if interrupts:
            return "stopped", None
        if gave_up:
            first = self.trials[0]
            many = (
                f"the first {self._initial_failures} trials"
                if self._initial_failures > 1
                else "the first trial"
            )
            return "failed", f"{many} failed; trial 1: {first.error}"
        self.finished = True
        if not any(trial.state == State.SUCCEEDED for trial in self.trials):
            return "failed", "no trial succeeded"
        return "succeeded", None

    def _job(self, trial: Trial) -> Job:
        return Job(trial, self._spec, self._folder, self._programs)

    def _hopeless(self) -> bool:
        # By number, since trials that fail end sooner than those that do not.
        first = self.trials[: self._initial_failures]
        return (
            0 < self._initial_failures == len(first)
            and all(trial.state == State.FAILED for trial in first)
            and not any(trial.state == State.SUCCEEDED for trial in self.trials)
        )

    def _forgive(self) -> None:
        """Whoever resumes such a sweep has presumably mended the cause."""
        for trial in self.trials:
            if trial.state == State.FAILED:
                trial.state, trial.error, trial.setbacks = State.PENDING, None, 0
                self._folder.save(trial)

    def _on_target(self) -> bool:
        metric = self._spec.metric
        best = ranked(metric, self.trials)[:1]
        if metric.target is None or not best or best[0].state != State.SUCCEEDED:
            return False
        return best[0].value is not None and metric.loss(best[0].value) <= metric.loss(
            metric.target
        )

    def _add_trial(self) -> None:
        trial = None
        if self._on_target():
            say(f"{self._spec.metric.name} has reached its target, so no more trials are added")
        elif not (trial := next_trial(self._spec, self._folder.record.seed, self.trials)):
            say("Every combination has been tried")
        if trial is None:
            self._spent = True
            return
        self._folder.save(trial)
        self.trials.append(trial)
        self._jobs.append(self._job(trial))
        say(f"Trial {trial.number} of {self._cap}: {describe_values(self._spec, trial)}")

    def _fill(self, command: Command, shares: list[Share]) -> None:
        while len(self._jobs) < len(shares) and len(self.trials) < self._cap and not self._spent:
            self._add_trial()
        # Those that an earlier driver started come first. They may be more than there are seats.
        for job in sorted(self._jobs, key=lambda job: not job.trial.active):
            trial = job.trial
            if trial.number not in self._seats:
                free = set(range(len(shares))) - set(self._seats.values())
                if not free:
                    return
                self._seats[trial.number] = trial.seat if trial.seat in free else min(free)
            if trial.state == State.PENDING:
                trial.seat = self._seats[trial.number]
                job.start(command, shares[trial.seat])

    def _poll(self) -> None:
        for job in self._jobs:
            job.poll()
        for trial in [job.trial for job in self._jobs if job.trial.ended]:
            self._seats.pop(trial.number, None)
            say(describe_end(self._spec.metric, trial))
            if self._spec.hyperband and trial.state == State.SUCCEEDED and not self._bands_seen:
                self._bands_seen = True
                if not trial.marks:
                    say(
                        f"warning: trial {trial.number} reported {self._spec.metric.name} too "
                        "seldom to reach the first band of early_terminate; lower min_iter, or "
                        "for a score under eval/, set eval.every_iterations"
                    )
        self._jobs = [job for job in self._jobs if not job.trial.ended]

    def _terminate_laggards(self) -> None:
        hyperband, loss = self._spec.hyperband, self._spec.metric.loss
        if not hyperband or time.monotonic() < self._next_judgement:
            return
        field = [[*map(loss, trial.marks)] for trial in self.trials]
        for job in self._jobs:
            trial = job.trial
            lags = (
                job.training
                and trial.best is not None
                and hyperband.stops(field[trial.number - 1], loss(trial.best), field)
            )
            if trial.active and (lags or trial.stop == Stop.TERMINATE):
                job.stop(Stop.TERMINATE)
        self._next_judgement = time.monotonic() + _JUDGE_SECONDS

    def _pause(self) -> None:
        def active() -> list[Job]:
            return [job for job in self._jobs if job.trial.active and not job.unstoppable]

        if active():
            say("Stopping the trials at a checkpoint; a second Ctrl-C does not wait for that")
        while jobs := active():
            for job in jobs:
                job.stop(Stop.PAUSE)
            time.sleep(_TICK_SECONDS)
            self._poll()
        for job in self._jobs:
            if job.trial.active:
                say(f"warning: {self._folder.run(job.trial)} may still run; see troupe status")
