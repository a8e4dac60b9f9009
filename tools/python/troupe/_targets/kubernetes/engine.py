"""Submits, follows and removes the objects of a job."""

import dataclasses
import json
import os
import time

from troupe._errors import InputError, NetworkError
from troupe._targets.engine import Engine, Phase, RefusedError, Standing
from troupe._targets.job import LEAD_PORT, Job
from troupe._targets.kubernetes.kubectl import Kubectl
from troupe._targets.kubernetes.manifests import CONTAINER, ID_LABEL, Manifests, Object
from troupe._targets.kubernetes.options import Options
from troupe._targets.kubernetes.standing import Sighting
from troupe._targets.notes import Notes
from troupe._targets.programs import say
from troupe._targets.settings import read
from troupe._targets.tunnel import Tunnel

_RIGHTS = [
    *((verb, "jobs.batch") for verb in ("create", "list", "delete")),
    *((verb, kind) for kind in ("services", "secrets") for verb in ("create", "delete")),
    *((verb, "pods") for verb in ("get", "list", "delete")),
]
_FORWARDING = ("create", "pods/portforward")
_SECRET_BYTES = (1 << 20) - (16 << 10)  # A Secret's limit, less room for the job's key.
_REMOVAL_SECONDS = 60


class Kubernetes(Engine):
    Options = Options

    def __init__(self, job: Job, notes: Notes) -> None:
        super().__init__(job, notes)
        self._options = read(Options, job.values)
        self._manifests = Manifests(job, self._options)
        self._selector = f"--selector={ID_LABEL}={job.id}"
        self._tunnel = Tunnel()
        self._lead = ""  # Its pod, while that runs.

    def describe(self) -> str:
        return json.dumps({"apiVersion": "v1", "kind": "List", "items": self._drafts()}, indent=2)

    def approve(self, *, yes: bool, runs: int) -> None:
        size = sum(len(os.environb.get(name.encode(), b"")) for name in self.job.settings.secrets)
        if size > _SECRET_BYTES:
            raise InputError(
                f"the profile's `secrets` come to {size} bytes, of {_SECRET_BYTES} at most; "
                "mount the large ones with `volumes`"
            )
        kubectl = Kubectl.locate(self._options)
        if lacking := kubectl.forbidden(_RIGHTS if self.job.storage else [*_RIGHTS, _FORWARDING]):
            raise RefusedError(
                f"in the namespace {kubectl.namespace}, you may not "
                f"{', '.join(map(' '.join, lacking))}; set `namespace` or `context`, or ask for "
                "the Role in docs/targets/kubernetes.md"
            )
        trial = kubectl.create(self._drafts(), "--dry-run=server", "--validate=strict")
        # Such as a Pod Security Standard that the pods would not meet.
        for line in trial.stderr.splitlines():
            if line.startswith("Warning: "):
                hint = "; set `run_as_user`" if "runAsNonRoot" in line else ""
                say(f"warning: {line.removeprefix('Warning: ')}{hint}")

    def submit(self) -> None:
        secrets = self.job.secrets(storage=True)
        if not self.notes.get("place"):
            # The job must still be found after `kubectl config use-context`.
            self.notes.update(place=dataclasses.asdict(Kubectl.locate(self._options)))
        if self.notes.get("lost"):
            self.remove()
            self.notes.update(lost=False)
        # The Job goes first, so that there is never a Secret without an owner.
        self._kubectl.ensure(self._manifests.indexed_job())
        if not (created := self._sight().job):
            raise NetworkError("the Job was gone as soon as it had been made")
        owner = created["metadata"]["uid"]
        self._kubectl.ensure(self._manifests.secret(secrets, owner))
        self._kubectl.ensure(self._manifests.service(owner))

    def poll(self) -> Standing:
        if not self.notes.get("place"):
            return Standing(Phase.OVER, "it was never submitted")
        sighting = self._sight()
        standing = sighting.standing(self._warning)
        lead = sighting.nodes[0].name if standing.phase == Phase.RUNNING else ""
        if lead != self._lead:
            self._tunnel.close()
            self._lead = lead
        if standing.phase == Phase.LOST:
            self.notes.update(lost=True)
        return standing

    def reach(self) -> str:
        if not self._lead:
            raise NetworkError("the lead's pod is not running")
        return self._kubectl.forward(self._tunnel, f"pod/{self._lead}", LEAD_PORT)

    def remove(self) -> None:
        self._tunnel.close()
        if not self.notes.get("place"):
            return
        delete = ["delete", "--ignore-not-found", "--wait=false", "--interactive=false"]
        names = [f"{kind}/{self.job.id}" for kind in ("job.batch", "secret", "service")]
        self._kubectl.run(*delete, "--cascade=background", *names)
        # Nobody is left to take a checkpoint, so they need none of their time for one.
        self._kubectl.run(*delete, "pods", self._selector, "--grace-period=2")
        deadline = time.monotonic() + _REMOVAL_SECONDS
        while (left := self._sight()).job or left.pods:
            if time.monotonic() > deadline:
                what = f"the pod {left.pods[0].name}" if left.pods else f"the Job {self.job.id}"
                raise NetworkError(
                    f"{what} is still there, {_REMOVAL_SECONDS} s after its deletion"
                )
            time.sleep(0.5)

    def output(self) -> str:
        if not self.notes.get("place") or not (pod := self._sight().culprit):
            return ""
        return self._kubectl.log_tail(pod.name, CONTAINER)

    def facts(self) -> dict[str, str | int | float]:
        if not (place := self.notes.get("place")):
            return {}
        found = {"context": place["context"], "namespace": place["namespace"], "job": self.job.id}
        return {name: value for name, value in found.items() if value}

    def close(self) -> None:
        self._tunnel.close()

    @property
    def _kubectl(self) -> Kubectl:
        return Kubectl(**self.notes.get("place"))

    def _drafts(self) -> list[Object]:
        return [self._manifests.indexed_job(), self._manifests.secret(), self._manifests.service()]

    def _sight(self) -> Sighting:
        return Sighting.of(self._kubectl.get("jobs.batch,pods", self._selector)["items"])

    def _warning(self, about: Object) -> Object:
        wanted = f"--field-selector=type=Warning,involvedObject.uid={about['metadata']['uid']}"
        try:
            events: list[Object] = self._kubectl.get("events", wanted)["items"]
        except (NetworkError, RefusedError):
            return {}  # The right to list them is optional.
        return max(events, key=lambda event: event.get("lastTimestamp") or "", default={})
