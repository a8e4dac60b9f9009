"""This target's own keys, and what Kubetorch is asked for."""

import math
from dataclasses import dataclass
from typing import Any

from troupe._targets.job import Job
from troupe._targets.kubernetes.options import PodOptions, mounts_of, nonempty

_RAY_BYTES = 2 << 30  # For Ray's own processes, and Kubetorch's server.


@dataclass(frozen=True)
class Options(PodOptions):
    kubetorch_python: str = ""
    frozen: bool = False
    program: str = ""
    ray_python: str = "python3"


def _mebibytes(size: int | None) -> str:
    return f"{math.ceil(size / 2**20)}Mi" if size else ""


def request(job: Job, options: Options, namespace: str) -> dict[str, Any]:
    """`compute` has the arguments of kt.Compute. `pod` and `container` are added to its pod."""
    volumes, mounts = mounts_of(options.volumes)
    # The CUDA image asks for all, and would be given the GPUs of other people's pods.
    no_gpus = [] if job.gpus else [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]
    return {
        "name": job.id,
        "image": job.settings.image,
        "workers": job.nodes,  # The head is one of them.
        "compute": nonempty(
            namespace=namespace,
            cpus=job.cpus,
            gpus=job.gpus,
            memory=_mebibytes(job.settings.memory or job.memory + _RAY_BYTES),
            disk_size=_mebibytes(job.settings.disk),
            shared_memory_limit=_mebibytes(options.shared_memory),
            labels=options.labels,
            annotations=options.annotations,
            queue_name=options.queue,
            freeze=options.frozen,
        ),
        "pod": options.pod_fields() | nonempty(volumes=volumes),
        "container": nonempty(env=no_gpus, volumeMounts=mounts),
    }
