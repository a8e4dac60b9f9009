"""What Kubernetes says of the Ray cluster that Kubetorch has made."""

from dataclasses import dataclass
from typing import Any

from troupe._targets.kubernetes.kubectl import Kubectl
from troupe._targets.kubernetes.status import condition, container_status, explain

CLUSTERS = "rayclusters.ray.io"
CONTAINER = "kubetorch"

_MAX_RESTARTS = 3


@dataclass(frozen=True)
class Pod:
    fields: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.fields["metadata"]["name"])

    @property
    def address(self) -> str:
        return str(self.fields.get("status", {}).get("podIP", ""))

    @property
    def is_head(self) -> bool:
        return bool(self.fields["metadata"]["labels"].get("ray.io/node-type") == "head")

    @property
    def runs(self) -> bool:
        leaves = "deletionTimestamp" in self.fields["metadata"]
        return "running" in self._container.get("state", {}) and not leaves

    @property
    def is_hopeless(self) -> bool:
        crashes = self._container.get("restartCount", 0) >= _MAX_RESTARTS and not self.runs
        return crashes or self._wait.get("reason") == "InvalidImageName"

    @property
    def trouble(self) -> str:
        if self.runs:
            return ""
        why = explain({"reason": "Pending"} | self._wait)
        return ": ".join(filter(None, [f"the pod {self.name} waits", why]))

    @property
    def _container(self) -> dict[str, Any]:
        return container_status(self.fields, CONTAINER)

    @property
    def _wait(self) -> dict[str, str]:
        unscheduled = condition(self.fields, "PodScheduled", "False")
        return unscheduled or dict(self._container.get("state", {}).get("waiting", {}))


@dataclass(frozen=True)
class Sighting:
    cluster: dict[str, Any]  # Empty if there is none.
    pods: list[Pod]  # The head first.

    @classmethod
    def take(cls, kubectl: Kubectl, name: str) -> "Sighting":
        items = kubectl.get(f"{CLUSTERS},pods", f"--selector=kubetorch.com/service={name}")["items"]
        pods = [Pod(item) for item in items if item["kind"] == "Pod"]
        clusters = [item for item in items if item["kind"] == "RayCluster"] or [{}]
        return cls(clusters[0], sorted(pods, key=lambda pod: (not pod.is_head, pod.name)))

    @property
    def is_deleted(self) -> bool:
        return not self.cluster or "deletionTimestamp" in self.cluster["metadata"]

    @property
    def head(self) -> Pod | None:
        """If it runs."""
        return next((pod for pod in self.pods if pod.is_head and pod.runs), None)

    @property
    def trouble(self) -> str:
        if self.cluster.get("spec", {}).get("suspend"):
            return "the Ray cluster is suspended, as it is while it waits in a queue"
        if not self.pods:
            why = self.cluster.get("status", {}).get("reason") or "is KubeRay's operator running?"
            return f"the Ray cluster has no pod yet; {why}"
        return next(filter(None, (pod.trouble for pod in self.pods)), "")
