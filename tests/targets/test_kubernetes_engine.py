"""The kubernetes engine by itself. Slow tests have a real control plane, and puppets in pods."""

import base64
import json
import os
import socket
import time

import pytest

from tests.e2e.jobs import wait_until
from tests.targets.drafts import draft
from tests.targets.kubernetes_tools import kubelet
from tests.targets.kubernetes_tools.cluster import PUPPET_IMAGE
from tests.targets.verbs import ODD_NAME
from troupe._errors import InputError, NetworkError
from troupe._targets.engine import Phase, RefusedError
from troupe._targets.job import FOLDER, KEY_FILE, Job
from troupe._targets.kubernetes import ENGINE
from troupe._targets.kubernetes.kubectl import Kubectl
from troupe._targets.kubernetes.standing import Sighting
from troupe._targets.notes import Notes

ODD_TEXT = "$(HF_TOKEN) $$(HOME) $ $$ {{a}} 'é'\n\""
SECRET = "hunter2 $(HOME)\né"
EVERY_KEY = {
    "service_account": "trainer",
    "pull_secrets": ["registry"],
    "node_selector": {"example.com/rack": "a"},
    "tolerations": ["spot=true:NoSchedule", "example.com/slow"],
    "priority_class": "low",
    "runtime_class": "nvidia",
    "queue": "research",
    "labels": {"team": "robots"},
    "annotations": {"sidecar.istio.io/inject": False},
    "devices": {"rdma/ib": 1},
    "shared_memory": "16Gi",
    "volumes": {
        "/data": "pvc:data:ro",
        "/again": "pvc:data",
        "/nfs": "nfs:files.invalid:/export",
        "/host": "host:/mnt",
        "/config": "configmap:a",
        "/keys": "secret:b",
    },
    "run_as_user": 1000,
    "grace_period": "5m",
    "keep_finished": "1h",
    "cpus_per_node": 8,
    "memory": "60Gi",
    "disk": "100GB",
    "time_limit": "2d",
    "storage": "s3://bucket/runs",
    "secrets": ["HF_TOKEN"],
}


@pytest.fixture
def engine(tmp_path, monkeypatch):
    """Makes engines for one run, as one process after another would."""
    monkeypatch.setenv("HF_TOKEN", SECRET)
    (tmp_path / FOLDER).mkdir()
    (tmp_path / KEY_FILE).write_text("the job's key")
    made = []

    def make(nodes=2, gpus=0, **values):
        fields = draft(tmp_path, {"image": PUPPET_IMAGE} | values, nodes=nodes, gpus=gpus)
        job = Job.parse(fields | {"id": "job-1", "title": ODD_NAME * 99})
        made.append(ENGINE(job, Notes(tmp_path / FOLDER / "notes.json")))
        return made[-1]

    yield make
    for each in made:
        each.close()


def described(engine):
    return json.loads(engine.describe())["items"]


def container_of(job):
    return job["spec"]["template"]["spec"]["containers"][0]


def wait_for(engine, phase, reason=""):
    def reached():
        time.sleep(0.2)
        standing = engine.poll()
        assert phase == Phase.OVER or standing.phase != Phase.OVER, standing
        return standing if standing.phase == phase and reason in standing.reason else None

    return wait_until(reached, f"{phase} {reason}")


def greeted(cluster, index):
    name = wait_until(lambda: cluster.running(index), f"node {index}")
    wait_until(lambda: cluster.greeting(name), f"node {index} to find the lead")
    return name


def test_gpus_are_limits_and_estimates_are_not(engine):
    job = described(engine(gpus=4))[0]
    assert container_of(job)["resources"] == {
        "requests": {"cpu": "3", "memory": str(2 << 30), "nvidia.com/gpu": "4"},
        "limits": {"nvidia.com/gpu": "4"},
    }
    assert job["spec"]["template"]["spec"]["tolerations"][0]["key"] == "nvidia.com/gpu"
    container = container_of(described(engine(memory="3Gi"))[0])
    assert container["resources"]["limits"] == {"memory": str(3 << 30)}
    assert {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"} in container["env"]


def test_users_text_stays_text_and_secrets_stay_unseen(engine):
    made = engine(variables={"NOTE": ODD_TEXT}, scratch="/$(HOME)", secrets=["HF_TOKEN"])
    container, known = container_of(described(made)[0]), {"HOME": "x", "HF_TOKEN": "y"}
    (note,) = [entry["value"] for entry in container["env"] if entry["name"] == "NOTE"]
    assert kubelet.expand(note, known) == ODD_TEXT
    assert "/$(HOME)" in [kubelet.expand(word, known) for word in container["args"]]
    for form in "hunter2", base64.b64encode(b"hunter").decode(), "the job's key":
        assert form not in made.describe()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"namespace": "Robots"}, "namespace: .*lower-case"),
        ({"pull_secrets": ["a b"]}, "pull_secrets"),
        ({"labels": {"team": "x" * 64}}, "labels: .*63"),
        ({"labels": {"app.kubernetes.io/instance": "a"}}, "another key"),
        ({"node_selector": {"a b": "c"}}, "node_selector"),
        ({"tolerations": ["spot:Never"]}, "KEY=VALUE:EFFECT"),
        ({"volumes": {"/data": "datasets"}}, "pvc:NAME"),
        ({"volumes": {"data": "pvc:a"}}, "whole path"),
        ({"devices": {"cpu": 1}}, "DOMAIN/NAME"),
        ({"run_as_user": 2**31}, "run_as_user"),
    ],
)
def test_bad_keys_are_named(engine, values, message):
    with pytest.raises(InputError, match=message):
        engine(**values)


def test_it_says_what_this_host_lacks(engine, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="needs kubectl"):
        engine().approve(yes=False, runs=1)
    with pytest.raises(InputError, match="/absent, does not exist"):
        engine(kubeconfig="/absent").approve(yes=False, runs=1)
    monkeypatch.setenv("HF_TOKEN", "x" * (1 << 20))
    with pytest.raises(InputError, match="1048576 bytes"):
        engine(secrets=["HF_TOKEN"]).approve(yes=False, runs=1)


def state(phase, *conditions, **states):
    return {"phase": phase, "conditions": conditions, "born": "2", "states": states}


def condition(kind, status="True", reason=""):
    return {"type": kind, "status": status, "reason": reason}


def ended(code, *conditions, reason="Error"):
    end = {"exitCode": code, "reason": reason, "finishedAt": "3"}
    return state("Failed" if code else "Succeeded", *conditions, terminated=end)


UP = {"startedAt": "2"}
RUNS = state("Running", running=UP)
DRAINED = condition("DisruptionTarget", reason="Drained")
NO_ROOM = state("Pending", condition("PodScheduled", "False", "Unschedulable"))
STRANDED = state("Running", condition("Ready", "False"), condition("ContainersReady"), running=UP)
SPENT = condition("Failed", reason="BackoffLimitExceeded")


@pytest.mark.parametrize(
    ("lead", "worker", "verdict", "phase", "reason"),
    [
        (None, None, None, Phase.QUEUED, "node 0 has no pod yet: Warned"),
        (NO_ROOM, RUNS, None, Phase.QUEUED, "node 0 waits: Unschedulable"),
        (RUNS, NO_ROOM, None, Phase.RUNNING, "node 1 waits: Unschedulable"),
        (
            state("Pending", waiting={"reason": "ContainerCreating"}),
            RUNS,
            None,
            Phase.QUEUED,
            "Warn",
        ),
        (
            state("Pending", waiting={"reason": "InvalidImageName"}),
            RUNS,
            None,
            Phase.OVER,
            "`image`",
        ),
        (state("Running", DRAINED, running=UP), RUNS, None, Phase.RUNNING, "node 0 is evicted"),
        (ended(1, DRAINED), RUNS, None, Phase.QUEUED, "node 0 is evicted: Drained"),
        (ended(75), RUNS, None, Phase.QUEUED, "status 75"),
        (STRANDED, RUNS, None, Phase.QUEUED, "does not answer"),
        (ended(2), RUNS, None, Phase.OVER, "node 0 ended with status 2"),
        (ended(0), RUNS, None, Phase.OVER, "the lead has ended"),
        (RUNS, ended(0), None, Phase.RUNNING, ""),
        (RUNS | {"born": "4"}, ended(0), None, Phase.LOST, "as the job was ending"),
        (RUNS, ended(2), condition("FailureTarget"), Phase.RUNNING, "node 1 ended"),
        (ended(75), ended(137, reason="OOMKilled"), SPENT, Phase.OVER, "`memory`; the job has had"),
        (None, None, condition("Failed", reason="DeadlineExceeded"), Phase.OVER, "Deadline"),
    ],
)
def test_standing(engine, lead, worker, verdict, phase, reason):
    job = described(engine())[0] | {"status": {"conditions": [verdict] if verdict else []}}
    items = [job]
    for index, wanted in enumerate([lead, worker]):
        if wanted:
            pod = kubelet.pod_of(job, index)
            pod["metadata"]["creationTimestamp"] = wanted["born"]
            status = kubelet.status(pod, wanted["phase"], **wanted["states"])
            items.append(pod | {"status": status | {"conditions": wanted["conditions"]}})
    standing = Sighting.of(items).standing(lambda about: {"reason": "Warned"})
    assert standing.phase == phase
    assert reason in standing.reason


@pytest.mark.slow
def test_the_server_takes_every_key_under_strict_validation(engine, cluster):
    cluster.kubectl("create", "serviceaccount", "trainer")
    cluster.kubectl("create", "priorityclass", "low", "--value=1")
    runtime = {"metadata": {"name": "nvidia"}, "handler": "nvidia"}
    cluster.plane.ask("POST", "/apis/node.k8s.io/v1/runtimeclasses", runtime)
    made = engine(gpus=8, namespace=cluster.namespace, **EVERY_KEY)
    made.approve(yes=False, runs=1)
    assert cluster.is_clear()
    made.submit()
    wait_for(made, Phase.QUEUED, "node 0 waits: Unschedulable: 0/1 nodes")
    assert cluster.list("jobs")[0]["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "research"
    cluster.kubectl("patch", "job", "job-1", '--patch={"spec": {"suspend": true}}')
    wait_for(made, Phase.QUEUED, "in the queue research")
    made.remove()
    assert cluster.is_clear()

    strict = Kubectl(str(cluster.kubeconfig), "test", cluster.namespace)
    with pytest.raises(RefusedError, match='unknown field "spec.clusterIp"'):
        strict.ensure(described(made)[2] | {"spec": {"clusterIp": "None"}})


@pytest.mark.slow
def test_pods_get_their_words_and_find_the_lead(engine, cluster):
    values = {"gpus": 4, "variables": {"NOTE": ODD_TEXT}, "secrets": ["HF_TOKEN"]}
    engine(**values).submit()
    config = json.loads(cluster.kubeconfig.read_text())
    cluster.kubeconfig.write_text(json.dumps(config | {"current-context": "other"}))
    made = engine(**values)
    made.submit()
    for index in range(2):
        name = greeted(cluster, index)
        said = cluster.greeting(name)
        assert said["lead"] == "job-1-0"
        assert said["argv"][-2:] == ["--advertise", cluster.kubelet.started[name].address]
        wanted = {"NOTE": ODD_TEXT, "HF_TOKEN": SECRET, "JOB_COMPLETION_INDEX": str(index)}
        assert said["variables"].items() >= wanted.items()
    assert len(cluster.list("pods")) == 2
    everything = cluster.kubectl("get", "jobs,pods,services,secrets", "--output=json")
    assert "hunter2" not in everything
    assert everything.count(base64.b64encode(SECRET.encode()).decode()) == 1

    assert wait_for(made, Phase.RUNNING).reason == ""
    with socket.create_connection(made.reach().split(":")) as lead:
        assert lead.recv(100) == b"job-1-0"
    made.remove()
    assert cluster.is_clear()
    made.remove()
    assert made.poll().phase == Phase.OVER


@pytest.mark.slow
def test_only_a_crash_spends_a_retry(engine, cluster):
    made = engine(nodes=3, retries=0, variables={"ON_SIGTERM": "1"})
    made.submit()
    first = [greeted(cluster, index) for index in range(3)]
    wait_for(made, Phase.RUNNING)
    made.reach()
    cluster.evict(first[0])
    cluster.tell_to_exit(first[1], 75)
    wait_for(made, Phase.QUEUED)
    assert not {greeted(cluster, index) for index in range(2)} & {*first}
    wait_for(made, Phase.RUNNING)
    with socket.create_connection(made.reach().split(":")) as lead:
        assert lead.recv(100) == b"job-1-0"
    assert not cluster.list("jobs")[0]["status"].get("failed")

    cluster.tell_to_exit(first[2], 137)
    reason = wait_for(made, Phase.OVER, "retries").reason
    assert reason == "node 2 ended with status 137; the job has had its 0 retries"


@pytest.mark.slow
def test_bad_input_fails_at_once(engine, cluster):
    made = engine()
    made.submit()
    greeted(cluster, 0)
    cluster.tell_to_exit(greeted(cluster, 1), 2)
    assert wait_for(made, Phase.OVER).reason == "node 1 ended with status 2"
    assert "ending as told, on job-1-1" in made.output()
    assert len(cluster.kubelet.started) == 2


@pytest.mark.slow
def test_a_lead_that_is_evicted_after_its_workers_have_ended_gets_new_ones(engine, cluster):
    made = engine()
    made.submit()
    lead, worker = greeted(cluster, 0), greeted(cluster, 1)
    cluster.tell_to_exit(worker, 0)
    cluster.evict(lead)
    wait_for(made, Phase.LOST)
    engine().submit()
    assert greeted(cluster, 1) != worker
    wait_for(made, Phase.RUNNING)


@pytest.mark.slow
def test_the_cluster_clears_up_if_home_never_returns(engine, cluster):
    engine(keep_finished=1).submit()
    greeted(cluster, 1)
    cluster.tell_to_exit(greeted(cluster, 0), 0)
    wait_until(cluster.is_clear, "the garbage collector")


@pytest.mark.slow
def test_it_says_why_no_pod_starts(engine, cluster, capsys):
    made = engine(image="registry.invalid/absent")
    made.submit()
    wait_for(made, Phase.QUEUED, '"registry.invalid/absent"; check `image` and `pull_secrets`')
    made.remove()

    standard = "pod-security.kubernetes.io/enforce=restricted"
    cluster.kubectl("label", "namespace", cluster.namespace, standard)
    made = engine()
    made.approve(yes=False, runs=1)
    assert "set `run_as_user`" in capsys.readouterr().err
    made.submit()
    wait_for(made, Phase.QUEUED, "violates PodSecurity")
    made.remove()
    made = engine(run_as_user=1000)
    made.submit()
    wait_for(made, Phase.RUNNING)


@pytest.mark.slow
def test_approval_tells_a_refusal_from_a_fault(engine, cluster):
    def approve(**values):
        engine(**values).approve(yes=False, runs=1)

    with pytest.raises(RefusedError, match="default, you may not create jobs.batch, .*portforward"):
        approve(context="other")
    with pytest.raises(InputError, match="no context 'tset'; .*other, test"):
        approve(context="tset")
    with pytest.raises(InputError, match="no current context; set KUBECONFIG"):
        approve(kubeconfig=os.devnull)
    with pytest.raises(RefusedError, match="must be unique"):
        approve(volumes={"/scratch": "pvc:a"})

    config = json.loads(cluster.kubeconfig.read_text())
    config["users"][0]["user"]["token"] = "expired"
    cluster.kubeconfig.write_text(json.dumps(config))
    with pytest.raises(RefusedError, match="logged in"):
        approve()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{closed.getsockname()[1]}"
        cluster.kubeconfig.write_text(json.dumps(config))
        with pytest.raises(NetworkError, match="refused"):
            approve()
    assert cluster.is_clear()
