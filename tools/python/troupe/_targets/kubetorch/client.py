"""Kubetorch's client, in a process of its own, and held to one cluster."""

import importlib.util
import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from troupe._errors import InputError, NetworkError, shorten
from troupe._targets.engine import RefusedError
from troupe._targets.http import Service
from troupe._targets.kubernetes.kubectl import Kubectl
from troupe._targets.programs import call, last_words
from troupe._targets.tunnel import Tunnel

_CONTROLLER, _CONTROLLER_PORT = "service/kubetorch-controller", 8080
_CALL_SECONDS = 100
_INSTALL = "`pip install 'kubetorch[client]'`, and name that Python in `kubetorch_python`"


def find_python(named: str) -> str:
    """The profile's, or else this one ($TROUPE_PYTHON), or else that of the `kt` command."""
    if named:
        if not shutil.which(named):
            raise InputError(f"the profile's `kubetorch_python`, {named}, is no program")
        return named
    if importlib.util.find_spec("kubetorch"):
        return sys.executable
    command = shutil.which("kt")
    if command and (beside := Path(command).resolve().with_name("python3")).exists():
        return str(beside)
    raise InputError(f"this target needs Kubetorch's client; install it with {_INSTALL}")


def ask(python: str, verb: str, request: object = None, **variables: str) -> dict[str, Any]:
    script = str(Path(__file__).with_name("calls.py"))
    feed = json.dumps(request)
    result = call([python, script, verb], feed=feed, seconds=_CALL_SECONDS, variables=variables)
    try:
        answer = dict(json.loads(result.stdout.strip().rpartition("\n")[2]))
    except (ValueError, TypeError):
        raise RefusedError(f"Kubetorch's client failed: {last_words(result)}") from None
    error = shorten(answer.get("error", ""), 1000)
    if answer.get("kind") == "missing":
        raise InputError(f"{python} cannot import kubetorch ({error}); install it with {_INSTALL}")
    if error:
        raise (NetworkError if answer["kind"] == "passing" else RefusedError)(f"Kubetorch: {error}")
    return answer


class Controller:
    """Left to itself, the client would forward a port in whichever context is current by then."""

    def __init__(self, python: str, kubectl: Kubectl, settings: dict[str, Any]) -> None:
        self._python, self._settings = python, settings
        self._kubectl = Kubectl(kubectl.kubeconfig, kubectl.context, settings["install_namespace"])
        self._tunnel = Tunnel()

    def check(self) -> None:
        """That it is there, and of the client's version, as the client insists."""
        try:
            health = Service("Kubetorch's controller", self._url()).ask("GET", "/health")
        except NetworkError as error:
            raise RefusedError(
                f"{error}\nIs Kubetorch's chart installed in the namespace "
                f"{self._kubectl.namespace}? If it is in another, set KT_INSTALL_NAMESPACE"
            ) from None
        ours, theirs = self._settings["version"], health.json().get("version")
        if theirs and theirs != ours and not os.environ.get("KUBETORCH_IGNORE_VERSION_MISMATCH"):
            raise InputError(
                f"the cluster has Kubetorch {theirs} and {self._python} has {ours}; install "
                f"kubetorch=={theirs}, or set KUBETORCH_IGNORE_VERSION_MISMATCH=1"
            )

    def ask(self, verb: str, request: dict[str, Any]) -> None:
        # The client only asks that the file be there, and takes no list.
        files = [file for file in self._kubectl.kubeconfig.split(":") if os.path.exists(file)]
        try:
            ask(
                self._python,
                verb,
                request,
                KT_API_URL=self._url(),
                KT_INSTALL_NAMESPACE=self._kubectl.namespace,
                **({"KUBECONFIG": files[0]} if files else {}),
            )
        finally:
            self.close()

    def close(self) -> None:
        self._tunnel.close()

    def _url(self) -> str:
        if self._settings["api_url"]:
            return str(self._settings["api_url"])
        return f"http://{self._kubectl.forward(self._tunnel, _CONTROLLER, _CONTROLLER_PORT)}"
