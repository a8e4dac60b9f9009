"""Reads the status of a pod or a Job. The kubetorch target does so too."""

from troupe._errors import shorten
from troupe._targets.kubernetes.manifests import Object

_PULL_HINT = "check `image` and `pull_secrets`"
_HINTS = {
    "ErrImagePull": _PULL_HINT,
    "ImagePullBackOff": _PULL_HINT,
    "InvalidImageName": "check `image`",
    "OOMKilled": "raise `memory`",
    "StartError": "the image must have troupe on its PATH",
}


def condition(holder: Object, kind: str, status: str = "True") -> Object:
    conditions = holder.get("status", {}).get("conditions") or []
    return next((c for c in conditions if (c["type"], c["status"]) == (kind, status)), {})


def explain(state: Object) -> str:
    """A condition, a container's state or an event, with the fix where one is known."""
    reason = state.get("reason", "")
    message = shorten(" ".join(state.get("message", "").split()), 500).rstrip(".")
    text = ": ".join(filter(None, [reason, message]))
    return f"{text}; {_HINTS[reason]}" if reason in _HINTS else text


def container_status(pod: Object, name: str) -> Object:
    statuses = pod.get("status", {}).get("containerStatuses") or []
    return next((each for each in statuses if each["name"] == name), {})
