"""This target's own keys, and the fields of a pod that their short forms stand for."""

import re
from dataclasses import dataclass, field
from typing import Any

from troupe._errors import shorten
from troupe._targets.settings import Bytes, FilePath, Seconds, SettingError

OWN_LABELS = "app.kubernetes.io/name", "app.kubernetes.io/instance", "app.kubernetes.io/component"

_DNS_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_DNS_NAME = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"
_WORD = r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_KEY = rf"({_DNS_NAME}/)?{_WORD}"
_WORD_RULE = "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"
_NAME_RULE = "lower-case letters, digits and '-', with a letter or digit at each end"
_TAINT = rf"(?P<key>{_KEY})(=(?P<value>{_WORD}))?(:(?P<effect>(Prefer)?NoSchedule|NoExecute))?"


def nonempty(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _toleration(text: str) -> dict[str, str]:
    """From a taint, as `kubectl taint` takes one. What is left out matches anything."""
    if not (found := re.fullmatch(_TAINT, text)):
        raise SettingError(
            "tolerations", f'write {shorten(text)!r} as KEY=VALUE:EFFECT, such as "spot:NoSchedule"'
        )
    given = {name: value for name, value in found.groupdict().items() if value}
    return given | {"operator": "Equal" if found["value"] else "Exists"}


def _volume(text: str) -> tuple[dict[str, Any], bool]:
    """Its source, and whether it is read-only."""
    source: dict[str, Any]
    match text.removesuffix(":ro").split(":", 1):
        case ["pvc", name] if re.fullmatch(_DNS_NAME, name):
            source = {"persistentVolumeClaim": {"claimName": name}}
        case ["configmap", name] if re.fullmatch(_DNS_NAME, name):
            source = {"configMap": {"name": name}}
        case ["secret", name] if re.fullmatch(_DNS_NAME, name):
            source = {"secret": {"secretName": name}}
        case ["host", path] if path.startswith("/"):
            source = {"hostPath": {"path": path, "type": "Directory"}}
        case ["nfs", export] if found := re.fullmatch(r"([^/]+):(/.*)", export):
            source = {"nfs": {"server": found[1], "path": found[2]}}
        case _:
            raise SettingError(
                "volumes",
                f"write {shorten(text)!r} as pvc:NAME, nfs:SERVER:/PATH, host:/PATH, "
                "configmap:NAME or secret:NAME, and add :ro to make it read-only",
            )
    return source, text.endswith(":ro")


def mounts_of(given: dict[str, str]) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """A pod's volumes and its container's mounts, from the key `volumes`."""
    sources: list[dict[str, Any]] = []
    mounts = []
    for path, text in given.items():
        source, read_only = _volume(text)
        # A pod that lists one claim twice never starts.
        if source not in sources:
            sources.append(source)
        mount: dict[str, Any] = {"name": f"volume-{sources.index(source)}", "mountPath": path}
        mounts.append(mount | {"readOnly": True} if read_only else mount)
    return [{"name": f"volume-{at}", **source} for at, source in enumerate(sources)], mounts


def _check(key: str, text: str, pattern: str, rule: str) -> None:
    if not re.fullmatch(pattern, text):
        raise SettingError(key, f"Kubernetes does not take {shorten(text)!r}; use {rule}")


@dataclass(frozen=True)
class PodOptions:
    """The keys that the kubetorch target has too."""

    kubeconfig: FilePath = FilePath("")
    context: str = ""
    namespace: str = ""
    service_account: str = ""
    pull_secrets: list[str] = field(default_factory=list)
    node_selector: dict[str, str] = field(default_factory=dict)
    tolerations: list[str] = field(default_factory=list)
    priority_class: str = ""
    runtime_class: str = ""
    queue: str = ""  # Kueue's.
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    shared_memory: Bytes | None = None
    volumes: dict[str, str] = field(default_factory=dict)  # By mount point.

    def __post_init__(self) -> None:
        _check("namespace", self.namespace, f"({_DNS_LABEL})?", f"up to 63 {_NAME_RULE}")
        for key in ("service_account", "priority_class", "runtime_class"):
            _check(key, getattr(self, key), f"({_DNS_NAME})?", _NAME_RULE)
        for name in self.pull_secrets:
            _check("pull_secrets", name, _DNS_NAME, _NAME_RULE)
        _check("queue", self.queue, f"({_WORD})?", _WORD_RULE)
        for key in ("node_selector", "labels", "annotations"):
            for name, value in getattr(self, key).items():
                _check(key, name, _KEY, f"an optional DOMAIN/ and then {_WORD_RULE}")
                if key != "annotations":
                    _check(key, value, f"({_WORD})?", _WORD_RULE)
        if taken := self.labels.keys() & OWN_LABELS:
            raise SettingError("labels", f"Troupe finds its jobs by {min(taken)}; use another key")
        for text in self.tolerations:
            _toleration(text)
        for path, text in self.volumes.items():
            _check("volumes", path, r"/[^:]+", "a whole path as the key, with no colon")
            _volume(text)

    def pod_fields(self, *more_taints: str) -> dict[str, Any]:
        """Those of a pod's spec that are set, but for its volumes."""
        return nonempty(
            serviceAccountName=self.service_account,
            imagePullSecrets=[{"name": name} for name in self.pull_secrets],
            nodeSelector=self.node_selector,
            tolerations=[_toleration(text) for text in (*self.tolerations, *more_taints)],
            priorityClassName=self.priority_class,
            runtimeClassName=self.runtime_class,
        )


@dataclass(frozen=True)
class Options(PodOptions):
    gpu_resource: str = "nvidia.com/gpu"
    devices: dict[str, int] = field(default_factory=dict)  # Other extended resources of a node.
    run_as_user: int | None = None
    grace_period: Seconds = Seconds(120)
    keep_finished: Seconds = Seconds(86400)

    def __post_init__(self) -> None:
        super().__post_init__()
        for key, names in ("gpu_resource", [self.gpu_resource]), ("devices", list(self.devices)):
            for name in names:
                _check(key, name, f"{_DNS_NAME}/{_WORD}", "the DOMAIN/NAME of a device plug-in")
        if (self.run_as_user or 0) >= 2**31:
            raise SettingError("run_as_user", "give a user's number, below 2147483648")
