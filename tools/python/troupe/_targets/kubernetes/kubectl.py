"""The user's kubectl, held to one cluster and namespace."""

import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from troupe._errors import InputError, NetworkError
from troupe._targets.engine import RefusedError
from troupe._targets.kubernetes.options import PodOptions
from troupe._targets.programs import call, last_words
from troupe._targets.tunnel import Tunnel

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
# Its exit status is 1 whatever went wrong.
_REFUSAL = re.compile(
    r"\((Forbidden|Unauthorized|Invalid|BadRequest|NotFound|RequestEntityTooLarge)\)| is invalid"
    r"|denied the request|must be logged in|x509:|context .*(does not exist|was not found)"
)
# Lines of its log, which repeat the error once for each try.
_LOG_LINE = re.compile(r"^[IWE]\d{4} \d\d:.*\n?", re.MULTILINE)


def _error(result: subprocess.CompletedProcess[str]) -> Exception:
    result.stdout, result.stderr = "", _LOG_LINE.sub("", result.stderr) or result.stderr
    words = last_words(result).removeprefix("error: ").replace('error when creating "STDIN": ', "")
    return (RefusedError if _REFUSAL.search(result.stderr) else NetworkError)(f"kubectl: {words}")


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        raise NetworkError("kubectl printed something other than the JSON asked of it") from None


@dataclass(frozen=True)
class Kubectl:
    kubeconfig: str  # As $KUBECONFIG has it.
    context: str  # Empty in a pod, where kubectl uses the pod's service account.
    namespace: str

    @classmethod
    def locate(cls, options: PodOptions) -> "Kubectl":
        """Fills in what the options leave to the kubeconfig. It contacts nothing."""
        if options.kubeconfig and not os.path.exists(options.kubeconfig):
            raise InputError(f"the profile's `kubeconfig`, {options.kubeconfig}, does not exist")
        listed = options.kubeconfig or os.environ.get("KUBECONFIG", "")
        files = ":".join(os.path.abspath(file) for file in listed.split(":") if file)
        result = call(
            ["kubectl", "config", "view", "--output=json"], variables={"KUBECONFIG": files}
        )
        if result.returncode != 0:
            raise InputError(f"cannot read the kubeconfig: {_error(result)}")
        config = _parse(result.stdout)
        contexts = {each["name"]: each["context"] for each in config.get("contexts") or []}
        name = options.context or config.get("current-context", "")
        if name in contexts:
            return cls(files, name, options.namespace or contexts[name].get("namespace", "default"))
        if not name and "KUBERNETES_SERVICE_HOST" in os.environ and _OWN_NAMESPACE.exists():
            return cls(files, "", options.namespace or _OWN_NAMESPACE.read_text().strip())
        lack = f"no context {name!r}" if name else "no current context"
        fix = f"set the profile's `context` to one of {', '.join(contexts)}"
        raise InputError(
            f"kubectl has {lack}; {fix if contexts else 'set KUBECONFIG, or `kubeconfig`'}"
        )

    def run(self, *words: str, feed: str = "") -> subprocess.CompletedProcess[str]:
        result = call(self._argv(*words), feed=feed, variables={"KUBECONFIG": self.kubeconfig})
        if result.returncode != 0:
            raise _error(result)
        return result

    def get(self, *words: str) -> Any:
        return _parse(self.run("get", *words, "--output=json").stdout)

    def log_tail(self, pod: str, container: str) -> str:
        return self.run("logs", pod, f"--container={container}", "--tail=40").stdout

    def forward(self, tunnel: Tunnel, to: str, port: int) -> str:
        """Opens `tunnel` to a port of "pod/NAME" or "service/NAME", and gives its HOST:PORT."""
        env = ["env", f"KUBECONFIG={self.kubeconfig}"]
        words = ["port-forward", to, "--address=127.0.0.1"]
        return tunnel.open(lambda near: [*env, *self._argv(*words, f"{near}:{port}")])

    def create(self, objects: list[Any], *flags: str) -> subprocess.CompletedProcess[str]:
        # Not `apply`, which would copy a Secret's values into an annotation.
        feed = "\n".join(map(json.dumps, objects))
        return self.run("create", "--filename=-", "--save-config=false", *flags, feed=feed)

    def ensure(self, manifest: Any) -> None:
        try:
            self.create([manifest], "--validate=strict", "--output=name")
        except NetworkError as error:
            if "(AlreadyExists)" not in str(error):
                raise

    def forbidden(self, rights: list[tuple[str, str]]) -> list[tuple[str, str]]:
        """Those of the pairs, such as ("create", "jobs.batch"), that the user may not do."""
        reviews = []
        for verb, what in rights:
            kind, _, part = what.partition("/")
            resource, _, group = kind.partition(".")
            asked = {"verb": verb, "group": group, "resource": resource, "subresource": part}
            reviews.append(
                {
                    "apiVersion": "authorization.k8s.io/v1",
                    "kind": "SelfSubjectAccessReview",
                    "spec": {"resourceAttributes": asked | {"namespace": self.namespace}},
                }
            )
        result = self.create(
            reviews, "--validate=false", '--output=jsonpath={.status.allowed}{" "}'
        )
        answers = zip(rights, result.stdout.split(), strict=False)
        return [right for right, allowed in answers if allowed == "false"]

    def _argv(self, *words: str) -> list[str]:
        return ["kubectl", *words, f"--context={self.context}", f"--namespace={self.namespace}"]
