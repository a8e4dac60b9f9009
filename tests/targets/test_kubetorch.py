"""The kubetorch target: on paper, and then with Kubetorch's own client and server."""

import contextlib
import json
import os
import shlex
import signal
import sys
import time

import pytest

from tests.e2e.jobs import ENDLESS, wait_until
from tests.targets import verbs
from tests.targets.drafts import draft
from tests.targets.ray_cluster.cluster import environment, nodes_in
from tests.targets.ray_cluster.kubetorch_cluster import IMAGE, KubetorchCluster, add_definition
from troupe._errors import InputError, NetworkError
from troupe._targets.engine import Phase, RefusedError
from troupe._targets.job import Job
from troupe._targets.kubetorch import ENGINE, client
from troupe._targets.kubetorch.pods import Pod, Sighting
from troupe._targets.notes import Notes
from troupe._targets.ray.submission import Submission
from troupe._targets.settings import SettingError

ONE_NODE = ["--target", "kubetorch", "--image", IMAGE, "--profile-set", "frozen=true"]
TWO_NODES = [*ONE_NODE, "--profile-set", "cpus_per_node=2"]


def engine_for(run, values=None, notes=None, **plan):
    values = {"image": IMAGE, "program": "troupe"} | (values or {})
    return ENGINE(Job.parse(draft(run, values, **plan)), notes or Notes(None))


def test_the_dry_run_needs_no_client_and_shows_no_secret(bench):
    bench.set_variables(HF_TOKEN="hunter2")
    flags = [*TWO_NODES, "--n-rollout-replicas", 2, "--profile-set", "secrets=HF_TOKEN"]
    result = bench.call("dispatch_job", *flags, "--dry-run")
    assert result.returncode == 0, result.stderr
    assert '"workers": 2' in result.stdout
    assert '"HF_TOKEN": "(not shown)"' in result.stdout
    assert "hunter2" not in result.stdout + result.stderr


def test_each_node_gets_a_pod_and_its_gpus(tmp_path):
    shown = json.loads(engine_for(tmp_path, {"disk": "1G"}, nodes=3, gpus=8).describe())
    assert shown["kubetorch"]["workers"] == 3
    wanted = {"cpus": 3, "gpus": 8, "memory": "4096Mi", "disk_size": "954Mi"}
    assert shown["kubetorch"]["compute"] == wanted
    assert shown["orders"]["bundle"] == {"CPU": 1, "GPU": 8}
    assert shown["orders"]["strategy"] == "STRICT_SPREAD"


def test_its_keys_are_checked_as_those_of_kubernetes(tmp_path):
    with pytest.raises(SettingError, match="namespace: Kubernetes does not take 'A b'"):
        engine_for(tmp_path, {"namespace": "A b"})


def test_a_missing_client_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="needs Kubetorch's client; install it with `pip"):
        client.find_python("")
    with pytest.raises(InputError, match="`kubetorch_python`, absent, is no program"):
        client.find_python("absent")
    with pytest.raises(InputError, match="cannot import kubetorch"):
        client.ask(sys.executable, "settings")
    for name in ("kt", "python3"):
        (tmp_path / name).touch(mode=0o755)
    assert client.find_python("") == str(tmp_path / "python3")


def test_the_time_for_which_this_host_is_cut_off_is_not_held_against_ray(tmp_path, monkeypatch):
    def fail(*_):
        raise NetworkError("no answer")

    notes = Notes(None)
    notes.update(place={"kubectl": {"kubeconfig": "", "context": "a", "namespace": "b"}})
    engine = engine_for(tmp_path, notes=notes)
    running = {"containerStatuses": [{"name": "kubetorch", "state": {"running": {}}}]}
    head = Pod({"metadata": {"labels": {"ray.io/node-type": "head"}}, "status": running})

    def poll(at, take=lambda *_: Sighting({"metadata": {}}, [head])):
        with monkeypatch.context() as patch:
            patch.setattr(Submission, "poll", fail)
            patch.setattr(Sighting, "take", take)
            patch.setattr(time, "monotonic", lambda: at)
            return engine.poll()

    for moment in [(1,), (2, fail), (3000,)]:
        with pytest.raises(NetworkError):
            poll(*moment)
    assert poll(6000).phase == Phase.OVER


def test_why_a_cluster_waits():
    def pod(state, restarts=0, **more):
        container = {"name": "kubetorch", "state": state, "restartCount": restarts}
        metadata = {"name": "a", "labels": {"ray.io/node-type": "head"}}
        return Pod({"metadata": metadata, "status": {"containerStatuses": [container], **more}})

    cluster = {"metadata": {}, "spec": {}}
    full = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/3."}
    assert Sighting(cluster, [pod({}, conditions=[full])]).trouble.endswith("Unschedulable: 0/3")
    assert "KubeRay's operator" in Sighting(cluster, []).trouble
    assert "in a queue" in Sighting({"spec": {"suspend": True}}, []).trouble
    crashing = {"waiting": {"reason": "CrashLoopBackOff"}}
    assert [pod(crashing, restarts).is_hopeless for restarts in (2, 3)] == [False, True]
    recovered = Sighting(cluster, [pod({"running": {}}, 3)])
    assert (recovered.trouble, recovered.head.is_hopeless) == ("", False)


@pytest.fixture(scope="module")
def plane(control_plane):
    add_definition(control_plane)
    return control_plane


@pytest.fixture
def cluster(plane, pods, bench, monkeypatch):
    """The client is found as a user's is, by the `kt` on PATH."""
    (pods.folder / "bin").mkdir()
    (pods.folder / "bin/kt").touch(mode=0o755)
    with contextlib.closing(KubetorchCluster(plane, pods)) as cluster:
        variables = {
            "PATH": f"{plane.programs}:{pods.folder / 'bin'}:{os.environ['PATH']}",
            "KUBECONFIG": str(cluster.kubeconfig),
            "KUBECACHEDIR": str(plane.folder / "cache"),
            "KUBERC": "off",
            "KT_INSTALL_NAMESPACE": cluster.namespace,
        }
        # Kubetorch must not find the settings of whoever runs the tests.
        python = pods.folder / "bin/python3"
        words = ["env", f"HOME={pods.folder}", f"{environment()}/bin/python"]
        python.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        python.chmod(0o755)
        bench.set_variables(**variables)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield cluster


@pytest.mark.slow
def test_the_real_client_makes_the_cluster_that_was_asked_for(cluster, tmp_path):
    values = {
        "image": "registry.invalid/absent:1",
        "memory": "60Gi",
        "node_selector": {"spot": "true"},
        "tolerations": ["spot=1.0:NoSchedule"],
        "pull_secrets": ["registry"],
        "queue": "robots",
        "labels": {"team": "007"},
        "annotations": {"note": verbs.ODD_NAME},
        "volumes": {"/data": "host:/data:ro"},
    }
    notes = Notes(None)
    engine = engine_for(tmp_path, values, notes, nodes=3, gpus=2)
    engine.approve(yes=False, runs=1)
    engine.submit()
    engine_for(tmp_path, values, notes, nodes=3, gpus=2).submit()  # As after a crash.
    wait_until(lambda: "Unschedulable" in engine.poll().reason, "the scheduler's word")
    wait_until(lambda: len(cluster.ray_pods()) == 3, "three pods")

    (request,) = cluster.deployed.values()
    assert request["service_name"] == engine.job.id
    assert (
        request["resource_manifest"]["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "robots"
    )
    for pod in cluster.ray_pods():
        (container,) = pod["spec"]["containers"]
        assert container["image"] == values["image"]
        assert container["resources"] == {
            "requests": {"cpu": "3", "memory": "60Gi", "nvidia.com/gpu": "2"},
            "limits": {"nvidia.com/gpu": "2"},
        }
        assert {"name": "volume-0", "mountPath": "/data", "readOnly": True} in container[
            "volumeMounts"
        ]
        assert pod["spec"]["nodeSelector"] == {"spot": "true"}
        assert pod["spec"]["imagePullSecrets"] == [{"name": "registry"}]
        assert {"spot", "nvidia.com/gpu"} <= {each["key"] for each in pod["spec"]["tolerations"]}
        assert pod["metadata"]["labels"]["team"] == "007"
        assert pod["metadata"]["annotations"]["note"] == verbs.ODD_NAME

    # A later process finds the job, whichever context is current by then.
    config = json.loads(cluster.kubeconfig.read_text())
    cluster.kubeconfig.write_text(json.dumps(config | {"current-context": "other"}))
    engine_for(tmp_path, values, notes).remove()
    assert cluster.is_clear()
    assert engine.poll().phase == Phase.OVER


@pytest.mark.slow
def test_what_will_not_do_is_refused_before_anything_is_made(cluster, tmp_path, monkeypatch):
    with pytest.raises(RefusedError, match="in the namespace default, you may not list raycl"):
        engine_for(tmp_path, {"context": "other"}).approve(yes=False, runs=1)
    cluster.version = "0.4.0"
    with pytest.raises(InputError, match="install kubetorch==0.4.0"):
        engine_for(tmp_path).approve(yes=False, runs=1)
    monkeypatch.setenv("KT_INSTALL_NAMESPACE", "elsewhere")
    with pytest.raises(RefusedError, match="chart installed in the namespace elsewhere"):
        engine_for(tmp_path, {"context": "test"}).approve(yes=False, runs=1)
    assert cluster.is_clear()


@pytest.mark.slow
def test_the_machines_are_given_back_though_the_controller_fails(cluster, tmp_path, capsys):
    engine = engine_for(tmp_path, {"image": "registry.invalid/absent:1"})
    for failure, kind in [(403, RefusedError), (500, NetworkError)]:
        cluster.failure = failure, {"detail": "not today"}
        with pytest.raises(kind, match="not today"):
            engine.submit()
    cluster.failure, failure = None, cluster.failure
    engine.submit()
    wait_until(lambda: "check `image`" in engine.poll().reason, "the pull to fail")
    cluster.failure = failure
    engine.remove()
    assert not cluster.holds_machines()
    assert f"kt teardown {engine.job.id}" in capsys.readouterr().err


@pytest.mark.slow
def test_cartpole_is_solved(bench, cluster):
    job = verbs.solves_cartpole(bench, TWO_NODES, cluster.is_clear)
    assert len(set(job.status()["target_job"]["facts"]["hosts"].split(", "))) == 2


@pytest.mark.slow
def test_cancel_after_home_was_killed(bench, cluster):
    verbs.is_cancelled(bench, ONE_NODE, cluster.is_clear, orphaned=True)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["interrupt", "queue_timeout"])
def test_a_cluster_that_never_starts_is_torn_down(bench, cluster, way):
    flags = ["--target", "kubetorch", "--image", "registry.invalid/absent:1"]
    job = bench.start(None, *flags, *(["--profile-set", "queue_timeout=5"] * (way != "interrupt")))
    wait_until(lambda: cluster.deployed, "the cluster")
    if way == "interrupt":
        os.killpg(job.process.pid, signal.SIGINT)
    job.finish("stopped" if way == "interrupt" else "failed")
    assert way == "interrupt" or "did not start within 5 s" in job.output()
    assert cluster.is_clear()


@pytest.mark.slow
def test_the_job_resumes_from_the_storage_after_the_head_is_lost(s3, bench, cluster, pods):
    pods.shared_ports.append(int(s3.address.rpartition(":")[2]))
    job = bench.start(ENDLESS | {"checkpoint.every_iterations": 5}, *ONE_NODE, *s3.use(bench))
    wait_until(job.checkpoints, "a checkpoint at home")
    (name,) = [name for name in cluster.started if name.endswith("-head")]
    head = cluster.started[name]
    head.send_signal(signal.SIGKILL)
    wait_until(lambda: cluster.started.get(name, head) is not head, "a new head")
    saved = s3.checkpoints(job.path.name)[-1]
    wait_until(lambda: nodes_in(cluster.started[name]), "a new lead")
    wait_until(lambda: job.checkpoints()[-1] > saved, "training to go on")
    summary = job.stop()
    assert "Ray's head has started afresh" in job.output()
    assert [row["iteration"] for row in job.metrics()] == [*range(1, summary["iteration"] + 1)]
    assert cluster.is_clear()
