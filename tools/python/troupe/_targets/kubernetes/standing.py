"""From what the API server says of a Job and its pods to how the job stands."""

from collections.abc import Callable
from dataclasses import dataclass

from troupe._targets.engine import Phase, Standing
from troupe._targets.job import EXIT_EVICTED
from troupe._targets.kubernetes.manifests import CONTAINER, FINAL_EXITS, QUEUE_LABEL, Object
from troupe._targets.kubernetes.status import condition, container_status, explain

_INDEX = "batch.kubernetes.io/job-completion-index"


@dataclass(frozen=True)
class Pod:
    fields: Object

    @property
    def name(self) -> str:
        return str(self.fields["metadata"]["name"])

    @property
    def index(self) -> int:
        return int(self.fields["metadata"]["annotations"][_INDEX])

    @property
    def created(self) -> str:
        return str(self.fields["metadata"]["creationTimestamp"])

    @property
    def ended(self) -> bool:
        phase = self.fields.get("status", {}).get("phase")
        return phase in ("Succeeded", "Failed") or self.exit_code is not None

    @property
    def exit_code(self) -> int | None:
        code: int | None = self.state("terminated").get("exitCode")
        return code

    @property
    def disruption(self) -> Object:
        return condition(self.fields, "DisruptionTarget")

    @property
    def stranded(self) -> bool:
        """Its machine has stopped reporting, so the rest of its status is stale."""
        unready = bool(condition(self.fields, "Ready", "False"))
        gated = "readinessGates" in self.fields["spec"]
        return unready and not gated and bool(condition(self.fields, "ContainersReady"))

    @property
    def runs(self) -> bool:
        return bool(self.state("running")) and not self.ended and not self.stranded

    @property
    def failed(self) -> bool:
        """In a way that no eviction explains."""
        return self.ended and self.exit_code not in (0, EXIT_EVICTED) and not self.disruption

    def state(self, kind: str) -> Object:
        return dict(container_status(self.fields, CONTAINER).get("state", {}).get(kind, {}))

    def trouble(self, warning: Callable[[Object], Object]) -> str:
        """Empty for a pod that runs undisturbed, or has succeeded."""
        node = f"node {self.index}"
        if self.stranded and not self.ended:
            return f"{node} is on {self.fields['spec'].get('nodeName')}, which does not answer"
        if self.disruption and self.exit_code != 0:
            return f"{node} is evicted: {explain(self.disruption)}"
        if self.runs or self.exit_code == 0:
            return ""
        if self.ended:
            status = f" with status {self.exit_code}" if self.exit_code else ""
            # The pod has a reason of its own if the kubelet turned it away or threw it out.
            why = explain(self.fields["status"]) or explain(self.state("terminated"))
            return f"{node} ended{status}" + ("" if why in ("", "Error") else f": {why}")
        cause = condition(self.fields, "PodScheduled", "False") or self.state("waiting")
        if cause.get("reason") == "ContainerCreating":
            cause = warning(self.fields) or cause  # Such as a volume that cannot be mounted.
        return f"{node} waits: {explain(cause) or 'Pending'}"


@dataclass(frozen=True)
class Sighting:
    job: Object  # Empty if there is none.
    pods: list[Pod]  # The oldest first, with those that have been replaced.

    @classmethod
    def of(cls, items: list[Object]) -> "Sighting":
        pods = [Pod(item) for item in items if _INDEX in item["metadata"].get("annotations", {})]
        job = next((item for item in items if item["kind"] == "Job"), {})
        return cls(job, sorted(pods, key=lambda pod: (pod.created, not pod.ended)))

    @property
    def nodes(self) -> dict[int, Pod]:
        return dict(sorted({pod.index: pod for pod in self.pods}.items()))

    @property
    def culprit(self) -> Pod | None:
        """The pod whose output best tells why the job is over."""
        failed = [pod for pod in self.nodes.values() if pod.failed]
        # The Job's controller deletes the others once one has failed.
        failed.sort(key=lambda pod: "deletionTimestamp" in pod.fields["metadata"])
        return failed[0] if failed else self.nodes.get(0)

    def standing(self, warning: Callable[[Object], Object]) -> Standing:
        """`warning` gives the newest warning event of an object, or an empty one."""
        if not self.job or self.job["metadata"].get("deletionTimestamp"):
            return Standing(Phase.OVER, "its Job has been deleted from the cluster")
        nodes = self.nodes
        lead = nodes.get(0)
        for pod in nodes.values():
            if pod.state("waiting").get("reason") == "InvalidImageName":
                return Standing(Phase.OVER, pod.trouble(warning))
        # A worker that has seen the job end is never started again, and a new lead would need it.
        done = [pod.state("terminated") for pod in self.pods if pod.index and pod.exit_code == 0]
        if lead and not lead.ended and any(lead.created >= end["finishedAt"] for end in done):
            return Standing(Phase.LOST, "the lead was evicted as the job was ending")
        # A lead that is being ended may still have a checkpoint to send.
        if not (lead and lead.runs) and (reason := self._end(warning)):
            return Standing(Phase.OVER, reason)
        phase = Phase.RUNNING if lead and lead.runs else Phase.QUEUED
        if self.job["spec"].get("suspend"):
            queue = self.job["metadata"]["labels"].get(QUEUE_LABEL)
            return Standing(phase, f"in the queue {queue}" if queue else "its Job is suspended")
        trouble = next(filter(None, (pod.trouble(warning) for pod in nodes.values())), "")
        if not trouble and len(nodes) < self.job["spec"]["completions"]:
            absent = min(set(range(len(nodes) + 1)) - nodes.keys())
            trouble = ": ".join(
                filter(None, [f"node {absent} has no pod yet", explain(warning(self.job))])
            )
        return Standing(phase, trouble)

    def _end(self, warning: Callable[[Object], Object]) -> str:
        lead, culprit = self.nodes.get(0), self.culprit
        failure = condition(self.job, "Failed") or condition(self.job, "FailureTarget")
        cause = culprit.trouble(warning) if culprit and culprit.failed else ""
        if failure.get("reason") == "BackoffLimitExceeded":
            retries = self.job["spec"]["backoffLimit"]
            return f"{cause or 'a node failed'}; the job has had its {retries} retries"
        if failure:
            return cause or explain(failure)
        if condition(self.job, "Complete") or (lead and lead.exit_code == 0):
            return "the lead has ended"
        # The Job's controller will say the same in a moment.
        return cause if lead and lead.failed and lead.exit_code in FINAL_EXITS else ""
