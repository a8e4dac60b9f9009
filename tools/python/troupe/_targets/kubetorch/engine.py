"""Has Kubetorch bring a Ray cluster up, runs the job on it, and has it torn down."""

import dataclasses
import functools
import json
import time
from typing import Any

from troupe._errors import InputError, NetworkError
from troupe._targets.engine import ENGINE_ERRORS, Engine, Phase, RefusedError, Standing
from troupe._targets.job import Job
from troupe._targets.kubernetes.kubectl import Kubectl
from troupe._targets.kubetorch import client, compute
from troupe._targets.kubetorch.pods import CLUSTERS, CONTAINER, Sighting
from troupe._targets.notes import Notes
from troupe._targets.programs import say
from troupe._targets.ray.api import Api
from troupe._targets.ray.submission import Submission, Wishes
from troupe._targets.settings import read
from troupe._targets.tunnel import Tunnel

_DASHBOARD_PORT = 8265
_RIGHTS = [("list", CLUSTERS), ("list", "pods"), ("get", "pods"), ("create", "pods/portforward")]
# For Ray to answer in a head that runs. Kubetorch may install packages first.
_SILENT_SECONDS = 1200
_REMOVAL_SECONDS = 90


class Kubetorch(Engine):
    Options = compute.Options
    image_extras = "Ray"

    def __init__(self, job: Job, notes: Notes) -> None:
        super().__init__(job, notes)
        options = self._options = read(compute.Options, job.values)
        # Kubernetes has reserved a pod for each node, whatever Ray makes of a pod's size.
        bundle: dict[str, float] = {"CPU": 1} | ({"GPU": job.gpus} if job.gpus else {})
        wishes = Wishes(bundle, "STRICT_SPREAD", options.program, options.ray_python)
        self._submission = Submission(job, notes, wishes, self._api)
        self._sighting = Sighting({}, [])
        self._tunnels: dict[str, tuple[object, Tunnel]] = {}
        self._silent_since: float | None = None

    def describe(self) -> str:
        request = compute.request(self.job, self._options, self._options.namespace)
        return json.dumps({"kubetorch": request, **self._submission.describe()}, indent=2)

    def approve(self, *, yes: bool, runs: int) -> None:
        place = self._locate()
        kubectl = Kubectl(**place["kubectl"])
        if lacking := kubectl.forbidden(_RIGHTS):
            raise RefusedError(
                f"in the namespace {kubectl.namespace}, you may not "
                f"{', '.join(map(' '.join, lacking))}; set `namespace` or `context`, or ask to"
            )
        controller = client.Controller(place["python"], kubectl, place["settings"])
        try:
            controller.check()
        finally:
            controller.close()
        try:
            Sighting.take(kubectl, self.job.id)
        except (NetworkError, RefusedError) as error:
            if "have a resource type" not in str(error):
                raise
            raise RefusedError("the cluster has no RayClusters; install KubeRay") from None
        self._submission.check()

    def submit(self) -> None:
        """The job goes to Ray from `poll`, once there is a Ray."""
        if not self.notes.get("place"):
            self.notes.update(place=self._locate())
        if self._look().is_deleted or not self.notes.get("deployed"):
            request = compute.request(self.job, self._options, self._kubectl.namespace)
            self._controller.ask("deploy", request)
        self.notes.update(deployed=True, sends=True)

    def poll(self) -> Standing:
        if not self.notes.get("place"):
            return Standing(Phase.OVER, "it was never submitted")
        # The silence starts anew if Kubernetes is out of reach too: this host may be cut off.
        silent_since, self._silent_since = self._silent_since, None
        sighting = self._look()
        if sighting.is_deleted:
            return Standing(Phase.OVER, "its Ray cluster has been deleted")
        for pod in sighting.pods:
            if pod.is_hopeless:
                return Standing(Phase.OVER, pod.trouble)
        if not sighting.head:
            return Standing(Phase.QUEUED, sighting.trouble or "the Ray cluster has no head yet")
        try:
            standing = self._send() if self.notes.get("sends") else self._submission.poll()
        except NetworkError as error:
            self._silent_since = silent_since or time.monotonic()
            if time.monotonic() - self._silent_since > _SILENT_SECONDS:
                return Standing(Phase.OVER, f"{error}; does the image have ray[default]?")
            if not self.notes.get("sends"):
                raise
            return Standing(Phase.QUEUED, "Kubetorch is starting Ray on the head")
        if standing.phase in (Phase.QUEUED, Phase.RUNNING) and sighting.trouble:
            return Standing(standing.phase, sighting.trouble)
        return standing

    def reach(self) -> str:
        host, _, port = self._submission.lead.rpartition(":")
        for pod in self._sighting.pods:
            if pod.runs and pod.address == host.strip("[]"):
                return self._forward("lead", pod.name, pod.address, int(port))
        raise NetworkError("the lead's pod is not running")

    def remove(self) -> None:
        self.close()
        if not self.notes.get("place"):
            return
        request = {"name": self.job.id, "namespace": self._kubectl.namespace}
        try:
            self._controller.ask("teardown", request)
        except ENGINE_ERRORS as error:
            # The pods hold machines, and need not wait for the controller to come back.
            flags = ["--ignore-not-found", "--wait=false", "--interactive=false"]
            self._kubectl.run("delete", f"{CLUSTERS}/{self.job.id}", *flags)
            say(
                f"warning: {error}\nThe Ray cluster has been deleted directly; remove the rest "
                f"with `kt teardown {self.job.id} --namespace {self._kubectl.namespace}`"
            )
        deadline = time.monotonic() + _REMOVAL_SECONDS
        while (left := self._look()).cluster or left.pods:
            if time.monotonic() > deadline:
                raise NetworkError(f"the Ray cluster {self.job.id}, or a pod of it, is still there")
            time.sleep(0.5)

    def output(self) -> str:
        culprits = [pod for pod in self._sighting.pods if pod.is_hopeless]
        if not culprits and not self.notes.get("sends"):
            return self._submission.output()
        pods = culprits or self._sighting.pods
        return self._kubectl.log_tail(pods[0].name, CONTAINER) if pods else ""

    def facts(self) -> dict[str, str | int | float]:
        if not self.notes.get("place"):
            return {}
        kubectl = self._kubectl
        found = {"context": kubectl.context, "namespace": kubectl.namespace, "service": self.job.id}
        return {name: value for name, value in found.items() if value} | self._submission.facts()

    def close(self) -> None:
        for _, tunnel in self._tunnels.values():
            tunnel.close()

    @property
    def _kubectl(self) -> Kubectl:
        return Kubectl(**self.notes.get("place")["kubectl"])

    @functools.cached_property
    def _controller(self) -> client.Controller:
        place = self.notes.get("place")
        return client.Controller(place["python"], self._kubectl, place["settings"])

    def _locate(self) -> dict[str, Any]:
        """All that a later process must not choose anew."""
        options = self._options
        python = client.find_python(options.kubetorch_python)
        kubectl = Kubectl.locate(options)
        settings = client.ask(python, "settings", KUBECONFIG=kubectl.kubeconfig)
        if not options.namespace and not options.context:
            kubectl = dataclasses.replace(kubectl, namespace=settings["namespace"])
        return {"python": python, "kubectl": dataclasses.asdict(kubectl), "settings": settings}

    def _look(self) -> Sighting:
        self._sighting = Sighting.take(self._kubectl, self.job.id)
        return self._sighting

    def _send(self) -> Standing:
        try:
            self._submission.submit()
        except (InputError, RefusedError) as error:
            return Standing(Phase.OVER, str(error))
        self.notes.update(sends=False)
        return Standing(Phase.QUEUED, "the job has been sent to Ray")

    def _api(self) -> Api:
        if not (head := self._sighting.head):
            raise NetworkError("the Ray cluster has no head")
        return Api(f"http://{self._forward('api', head.name, head.address, _DASHBOARD_PORT)}")

    def _forward(self, use: str, pod: str, address: str, port: int) -> str:
        # A new head has the name of the old one.
        end, tunnel = self._tunnels.get(use) or (None, Tunnel())
        if end != (pod, address, port):
            tunnel.close()
        self._tunnels[use] = (pod, address, port), tunnel
        return self._kubectl.forward(tunnel, f"pod/{pod}", port)
