"""A namespace of the control plane, and the images that its pods may run."""

import json
import sys

from tests.targets.kubernetes_tools.control_plane import HERE
from tests.targets.kubernetes_tools.kubelet import INDEX, Kubelet

IMAGE = "registry.invalid/troupe:test"
PUPPET = HERE / "puppet.py"
PUPPET_IMAGE = "registry.invalid/puppet:test"


def image_of(programs):
    return {"PATH": f"{programs}:/usr/bin:/bin", "TROUPE_PYTHON": sys.executable}


class Cluster:
    """One namespace, and a machine for its pods."""

    def __init__(self, plane, pods):
        self.plane, self.pods = plane, pods
        self.namespace = plane.add_namespace()
        self.kubelet = Kubelet(plane, self.namespace, pods)
        self.kubeconfig = plane.write_kubeconfig(pods.folder / "kubeconfig", self.namespace)

    def kubectl(self, *words):
        return self.plane.kubectl(self.namespace, *words)

    def list(self, kind):
        group = "apis/batch" if kind == "jobs" else "api"
        return self.plane.ask("GET", f"/{group}/v1/namespaces/{self.namespace}/{kind}")["items"]

    def running(self, index):
        """The name of a node's pod, if that runs."""
        for pod in self.list("pods"):
            alive = (
                pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
            )
            if alive and pod["metadata"]["annotations"][INDEX] == str(index):
                return pod["metadata"]["name"]
        return None

    def evict(self, name):
        path = f"/api/v1/namespaces/{self.namespace}/pods/{name}/eviction"
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        assert self.plane.ask("POST", path, eviction)

    def is_clear(self):
        held = any(self.list(kind) for kind in ("jobs", "pods", "services", "secrets"))
        return not held and all(pod.status() is not None for pod in self.kubelet.started.values())

    def greeting(self, name):
        """What a puppet says once it has found the lead."""
        line = self.kubelet.started[name].log.read_text()
        return json.loads(line) if line.endswith("\n") else None

    def tell_to_exit(self, name, code):
        self.kubelet.started[name].path("/scratch/exit").write_text(str(code))

    def close(self):
        self.kubelet.close()
        self.kubectl("delete", "jobs,pods", "--all", "--force", "--wait=false")
