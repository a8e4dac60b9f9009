"""Submits, follows and removes a job's workflows, and the credential that holds its secrets."""

import contextlib
import json
import shlex
import time
from typing import Any

from troupe._errors import NetworkError
from troupe._targets.engine import Engine, Phase, RefusedError, Shape, Standing
from troupe._targets.job import LEAD_PORT, STATE_FILE, Job
from troupe._targets.notes import Notes
from troupe._targets.osmo import client
from troupe._targets.osmo.options import Options
from troupe._targets.osmo.standing import is_over, standing_of, tasks_of
from troupe._targets.osmo.workflow import LEAD, check_settings, render
from troupe._targets.programs import say
from troupe._targets.settings import Settings, read
from troupe._targets.tunnel import Tunnel

_LONGEST_PAUSE_SECONDS = 20
_DOUBT_SECONDS = 300  # A submission whose reply was lost may take effect this much later.
_FINISH_SECONDS = 60
_UPLOAD_SECONDS = 1800
_CANCEL_SECONDS = 90  # OSMO puts off for a minute the cancelling of a group that it is creating.
_EXITS_OF_SIDECAR = range(2000, 3000)


class Osmo(Engine):
    Options = Options
    poll_seconds = 1

    def __init__(self, job: Job, notes: Notes) -> None:
        super().__init__(job, notes)
        self._options = read(Options, job.values)
        self._tunnel = Tunnel()
        self._standing: Standing | None = None
        self._changed_at = self._asked_at = 0.0

    @classmethod
    def survey(cls, settings: Settings, options: Any, *, may_connect: bool) -> Shape:
        check_settings(settings)
        return super().survey(settings, options, may_connect=may_connect)

    def describe(self) -> str:
        # OSMO drops all that comes before the workflow, unread.
        options, names = self._options, self._secret_names()
        return (
            f"# Pool: {options.pool or 'your default'}. Priority: {options.priority or 'normal'}.\n"
            f"# The credential {self.job.id} would hold {', '.join(names)}.\n"
            f"# The file in base64: {json.dumps(self.job.variables(storage=True))}\n"
            + render(self.job, options, names)
        )

    def approve(self, *, yes: bool, runs: int) -> None:
        options = self._options
        try:
            # Without the job's own credential, which does not exist yet.
            for warning in client.validate(render(self.job, options, []), options.pool):
                say(f"warning: OSMO: {warning}")
        except RefusedError as error:
            # It validates at normal priority, and only a low one may exceed the pool's quota.
            if options.priority.lower() != "low" or "with LOW priority" not in str(error):
                raise

    def submit(self) -> None:
        job, options = self.job, self._options
        self.close()
        self._standing = None
        if current := self.notes.get("workflow"):
            # Unless it is lost, an earlier call submitted it and its caller crashed.
            if self._ask().phase != Phase.LOST:
                return
            self._cancel()
            self.notes.update(workflow="", past=[*self.notes.get("past", []), current])
        if self.notes.get("unanswered"):
            self.notes.update(doubt_until=time.time() + _DOUBT_SECONDS)
            for name in client.statuses(job.id):
                if name not in self.notes.get("past", []):
                    return self.notes.update(workflow=name, unanswered=False)
        # One credential serves every workflow, so a later process need not have the secrets.
        if not self.notes.get("secrets") or not client.has_credential(job.id):
            secrets = job.secrets(storage=True)
            self.notes.update(secrets=self._secret_names())
            client.add_credential(job.id, {name: secrets[name] for name in self._secret_names()})
        workflow = render(job, options, self.notes.get("secrets"))
        self.notes.update(unanswered=True)
        name = client.submit(workflow, options.pool, options.priority)
        self.notes.update(workflow=name, unanswered=False)

    def poll(self) -> Standing:
        # The command takes a second or two to start, so a steady job is asked about less often.
        pause = min(_LONGEST_PAUSE_SECONDS, (self._asked_at - self._changed_at) / 10)
        if self._standing is not None and time.monotonic() < self._asked_at + pause:
            return self._standing
        if time.time() < self.notes.get("doubt_until", 0):
            alive = self._alive()
            if twins := [name for name in alive if name != self.notes.get("workflow")]:
                client.cancel(twins)
        standing = self._ask()
        self._asked_at = time.monotonic()
        if standing != self._standing:
            self._standing, self._changed_at = standing, self._asked_at
        if standing.phase != Phase.RUNNING:
            self.close()  # It would wait ever longer between its tries to reconnect.
        return standing

    def reach(self) -> str:
        name = self.notes.get("workflow")
        return self._tunnel.open(lambda port: client.forward_words(name, LEAD, port, LEAD_PORT))

    def remove(self) -> None:
        self.close()
        if not self.notes.get("secrets"):
            return
        if Notes(self.job.run / STATE_FILE).get("collected"):
            self._let_finish()
        try:
            self._cancel()
        finally:
            if client.has_credential(self.job.id):
                client.delete_credential(self.job.id)

    def output(self) -> str:
        name = self.notes.get("workflow")
        if not name or (workflow := client.query(name)) is None:
            return ""
        # The log of a task that still runs has no end.
        failed = [task["name"] for task in tasks_of(workflow) if task["status"] == "FAILED"]
        return client.logs(name, failed[0]) if failed else ""

    def facts(self) -> dict[str, str | int | float]:
        if not (name := self.notes.get("workflow")):
            return {}
        facts: dict[str, str | int | float] = {"workflow": name}
        if port := self.job.dashboard_port:
            facts["dashboard_forward"] = shlex.join(client.forward_words(name, LEAD, port, port))
        if self._options.outputs:
            facts["outputs"] = f"{self._options.outputs.rstrip('/')}/{self.job.id}-0"
        return facts

    def close(self) -> None:
        self._tunnel.close()

    def _secret_names(self) -> list[str]:
        mapped = self._options.mapped()
        return [name for name in self.job.secret_names(storage=True) if name not in mapped]

    def _ask(self) -> Standing:
        if not (name := self.notes.get("workflow")):
            return Standing(Phase.QUEUED, "being submitted")
        if (workflow := client.query(name)) is None:
            return Standing(Phase.OVER, f"OSMO has no workflow {name}")
        return standing_of(workflow)

    def _alive(self) -> list[str]:
        return [name for name, each in client.statuses(self.job.id).items() if not is_over(each)]

    def _wait_for_end(self, seconds: float) -> list[str]:
        """The workflows that are still alive."""
        start = time.monotonic()
        while (alive := self._alive()) and (waited := time.monotonic() - start) < seconds:
            time.sleep(min(_LONGEST_PAUSE_SECONDS, 0.1 + waited / 4))
        return alive

    def _let_finish(self) -> None:
        """Cancelling would cut the upload short, and have OSMO record a success as a failure."""
        if not self._options.outputs:
            self._wait_for_end(_FINISH_SECONDS)
            return
        say(f"Waiting for OSMO to upload the run to {self._options.outputs}")
        self._wait_for_end(_UPLOAD_SECONDS)
        with contextlib.suppress(RefusedError):
            workflow = client.query(self.notes.get("workflow"))
            for lead in tasks_of(workflow)[:1] if workflow else []:
                code = lead.get("exit_code")
                if code is None or code in _EXITS_OF_SIDECAR:
                    say(f"warning: the upload may not be whole; the run is in {self.job.run}")

    def _cancel(self) -> None:
        alive, said = self._alive(), ""
        for force in (False, True):
            if alive:
                said = client.cancel(alive, force=force)
                alive = self._wait_for_end(_CANCEL_SECONDS)
        if alive:
            raise NetworkError(f"OSMO has not cancelled {', '.join(alive)}: {said}")
