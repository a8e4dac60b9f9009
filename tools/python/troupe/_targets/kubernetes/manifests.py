"""The three objects of a job. Each is named by the job's id."""

import base64
import os
from typing import Any

from troupe._errors import shorten
from troupe._targets.job import EXIT_BAD_INPUT, EXIT_EVICTED, EXIT_FAILED, LEAD_PORT, Job
from troupe._targets.kubernetes.options import OWN_LABELS, Options, mounts_of, nonempty

Object = dict[str, Any]

CONTAINER = "troupe"
ID_LABEL = OWN_LABELS[1]
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
FINAL_EXITS = [EXIT_FAILED, EXIT_BAD_INPUT]  # Another start would end the same way.

_SCRATCH = "/scratch"
_ADDRESS = "TROUPE_POD_ADDRESS"
_WIND_UP_SECONDS = 1800  # The last checkpoint, and its way home.


def _literal(text: str) -> str:
    """The kubelet expands $(NAME) in arguments and variables, and reads $$ as $."""
    return text.replace("$", "$$")


class Manifests:
    def __init__(self, job: Job, options: Options) -> None:
        self._job, self._options = job, options
        self._scratch = os.path.join("/", job.settings.scratch or _SCRATCH)

    def indexed_job(self) -> Object:
        job, options = self._job, self._options

        def on_exit(action: str, codes: list[int]) -> Object:
            match = {"containerName": CONTAINER, "operator": "In", "values": codes}
            return {"action": action, "onExitCodes": match}

        disrupted = [{"type": "DisruptionTarget", "status": "True"}]
        spec = {
            "completionMode": "Indexed",
            "completions": job.nodes,
            "parallelism": job.nodes,
            "backoffLimit": job.settings.retries,
            "podFailurePolicy": {
                "rules": [
                    {"action": "Ignore", "onPodConditions": disrupted},
                    on_exit("Ignore", [EXIT_EVICTED]),
                    on_exit("FailJob", FINAL_EXITS),
                ]
            },
            "podReplacementPolicy": "Failed",  # Never two leads at once.
            "successPolicy": {"rules": [{"succeededIndexes": "0"}]},
            "ttlSecondsAfterFinished": options.keep_finished,
            "template": {"metadata": self._marks(), "spec": self._pod()},
        }
        # A last resort, for the job stops by itself. Without storage it could end the only copy.
        if job.storage and (limit := job.settings.time_limit):
            spec["activeDeadlineSeconds"] = limit + job.settings.queue_timeout + _WIND_UP_SECONDS
        metadata = self._metadata("")
        if options.queue:
            metadata["labels"][QUEUE_LABEL] = options.queue
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}

    def service(self, owner: str = "") -> Object:
        """It gives the pods their names. `owner` is the uid of the Job, with which it goes."""
        spec = {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,
            "selector": {ID_LABEL: self._job.id},
        }
        metadata = self._metadata(owner)
        return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}

    def secret(self, values: dict[str, str] | None = None, owner: str = "") -> Object:
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": self._metadata(owner)}
        if values is None:
            names = self._job.secret_names(storage=True)
            return secret | {"immutable": True, "stringData": dict.fromkeys(names, "(not shown)")}
        data = {name: base64.b64encode(os.fsencode(text)).decode() for name, text in values.items()}
        return secret | {"immutable": True, "data": data}

    def _marks(self) -> Object:
        job = self._job
        own = dict(zip(OWN_LABELS, ("troupe", job.id, job.purpose), strict=True))
        # A label could not hold it.
        title = {"troupe/job-name": shorten(job.title, 1000)}
        return {
            "labels": self._options.labels | own,
            "annotations": self._options.annotations | title,
        }

    def _metadata(self, owner: str) -> Object:
        name = self._job.id
        owners = owner and [{"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": owner}]
        place = nonempty(name=name, namespace=self._options.namespace, ownerReferences=owners)
        return place | self._marks()

    def _pod(self) -> Object:
        job, options = self._job, self._options
        volumes, mounts = self._volumes()
        words = job.node_words(self._scratch, f"{job.id}-0.{job.id}:{LEAD_PORT}", storage=True)
        container = {
            "name": CONTAINER,
            "image": job.settings.image,
            "command": ["troupe"],
            # Its index is in $JOB_COMPLETION_INDEX, which the Job's controller sets.
            "args": [*map(_literal, words), "--advertise", f"$({_ADDRESS})"],
            "env": self._variables(),
            "resources": self._resources(),
            "volumeMounts": mounts,
        }
        gpu_taints = [f"{options.gpu_resource}:NoSchedule"] if job.gpus else []
        return {
            "restartPolicy": "Never",
            "subdomain": job.id,
            "terminationGracePeriodSeconds": options.grace_period,
            "shareProcessNamespace": True,  # So that process 1 is one that reaps orphans.
            "enableServiceLinks": False,
            "containers": [container | nonempty(securityContext=self._security())],
            "volumes": volumes,
            **({} if options.service_account else {"automountServiceAccountToken": False}),
            **options.pod_fields(*gpu_taints),
        }

    def _variables(self) -> list[Object]:
        job = self._job
        texts = {}
        if not job.gpus:
            # The CUDA image asks for all, and would be given the GPUs of other people's pods.
            texts["NVIDIA_VISIBLE_DEVICES"] = "void"
        texts |= job.variables(storage=True)
        found: Object = {name: {"value": _literal(text)} for name, text in texts.items()}
        for name in job.secret_names(storage=True):
            found[name] = {"valueFrom": {"secretKeyRef": {"name": job.id, "key": name}}}
        found[_ADDRESS] = {"valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
        return [{"name": name, **source} for name, source in found.items()]

    def _resources(self) -> Object:
        """What is only an estimate is no limit."""
        job, settings = self._job, self._job.settings
        limits = self._options.devices | {
            "cpu": settings.cpus_per_node,
            "memory": settings.memory,
            "ephemeral-storage": settings.disk,
            self._options.gpu_resource: job.gpus,
        }
        stated = {name: str(amount) for name, amount in limits.items() if amount}
        requests = {"cpu": str(job.cpus), "memory": str(job.memory)} | stated
        return nonempty(requests=requests, limits=stated)

    def _volumes(self) -> tuple[list[Object], list[Object]]:
        size = self._options.shared_memory
        # NCCL and Python environments need more than a container's usual 64 MB.
        memory = nonempty(medium="Memory", sizeLimit=size and str(size))
        volumes: list[Object] = [
            {"name": "scratch", "emptyDir": {}},
            {"name": "shared-memory", "emptyDir": memory},
        ]
        mounts: list[Object] = [
            {"name": "scratch", "mountPath": self._scratch},
            {"name": "shared-memory", "mountPath": "/dev/shm"},
        ]
        more_volumes, more_mounts = mounts_of(self._options.volumes)
        return volumes + more_volumes, mounts + more_mounts

    def _security(self) -> Object:
        user = self._options.run_as_user
        if not user:
            return {} if user is None else {"runAsUser": 0}
        # All that the Pod Security Standard "restricted" asks.
        return {
            "runAsUser": user,
            "runAsNonRoot": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        }
