"""Jobs on Kubernetes: on paper, and then with its real control plane."""

import contextlib
import json
import os
import shlex
import signal
import socket
import sys

import pytest

from tests.e2e.jobs import ENDLESS, wait_until
from tests.targets import verbs
from tests.targets.kubernetes_tools import kubelet
from tests.targets.kubernetes_tools.cluster import IMAGE, image_of
from tests.targets.kubernetes_tools.control_plane import HERE
from tests.targets.pods import Relay
from troupe._targets.job import LEAD_PORT

ONE_NODE = ["--target", "kubernetes", "--image", IMAGE]
TWO_NODES = [*ONE_NODE, "--profile-set", "cpus_per_node=2"]


@pytest.fixture
def stored(s3, bench, cluster):
    cluster.pods.shared_ports.append(int(s3.address.rpartition(":")[2]))
    return [*TWO_NODES, *s3.use(bench)]


def test_the_dry_run_needs_no_cluster_and_shows_no_secret(bench):
    bench.set_variables(HF_TOKEN="hunter2", AWS_ACCESS_KEY_ID="a", AWS_SECRET_ACCESS_KEY="hunter3")
    flags = ["--profile-set", "secrets=HF_TOKEN", "--storage", "s3://bucket/runs", "--dry-run"]
    result = bench.call("dispatch_job", *ONE_NODE, *flags)
    assert result.returncode == 0, result.stderr
    assert '"completionMode": "Indexed"' in result.stdout
    assert '"HF_TOKEN": "(not shown)"' in result.stdout
    assert "hunter" not in result.stdout + result.stderr
    assert not (bench.folder / "outputs").exists()


def test_the_pods_commands_solve_cartpole(bench, pods):
    """The test plays the control plane."""
    paper = pods.folder
    command = shlex.join([sys.executable, "-IS", str(HERE / "paper_kubectl.py")])
    (paper / "kubectl").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    (paper / "kubectl").chmod(0o755)
    (paper / "Pods.json").write_text("[]")
    bench.set_variables(PATH=f"{paper}:{os.environ['PATH']}", KUBECONFIG=str(paper / "config"))
    job = bench.start(None, *TWO_NODES, "--job-name", verbs.ODD_NAME)

    wait_until(lambda: (paper / "Service.json").exists() or job.process.poll(), "the objects")
    made, secret = (json.loads((paper / f"{kind}.json").read_text()) for kind in ("Job", "Secret"))
    assert made["spec"]["completions"] > 1
    listed, started, begun = [], [], {"startedAt": kubelet.now()}
    for index in range(made["spec"]["completions"]):
        manifest = kubelet.pod_of(made, index)
        started.append(kubelet.launch(pods, manifest, secret, image_of(bench.programs)))
        pods.name(started[-1], "{hostname}.{subdomain}".format(**manifest["spec"]))
        listed.append(manifest | {"status": kubelet.status(manifest, "Running", running=begun)})
    relay = Relay(socket.create_server(("127.0.0.1", 0)), lambda: started[0].connect(LEAD_PORT))
    with contextlib.closing(relay):
        (paper / "port").write_text(str(relay.port))
        (paper / "listed").write_text(json.dumps(listed))
        (paper / "listed").replace(paper / "Pods.json")
        assert job.finish()["eval"]["mean_return"] >= 475
    wait_until(lambda: None not in [pod.status() for pod in started], "the pods to end")
    assert {pod.status() for pod in started} == {0}
    assert [file.name for file in paper.glob("*.json")] == ["Pods.json"]


@pytest.mark.slow
def test_solves_cartpole_through_a_port_forward(bench, cluster):
    verbs.solves_cartpole(bench, TWO_NODES, cluster.is_clear)
    assert len(cluster.kubelet.started) > 1


@pytest.mark.slow
def test_solves_cartpole_through_the_storage(bench, cluster, stored, s3):
    job = verbs.solves_cartpole(bench, stored, cluster.is_clear)
    assert json.loads(s3.read(f"runs/{job.path.name}/summary.json")) == job.summary()


@pytest.mark.slow
@pytest.mark.parametrize("verb", [verbs.runs_seeds, verbs.evaluates, verbs.sweeps])
def test_verb(bench, cluster, verb):
    verb(bench, ONE_NODE, cluster.is_clear)


@pytest.mark.slow
def test_is_cancelled(bench, cluster):
    verbs.is_cancelled(bench, TWO_NODES, cluster.is_clear)


@pytest.mark.slow
def test_is_cancelled_after_home_has_died(bench, cluster, stored):
    verbs.is_cancelled(bench, stored, cluster.is_clear, orphaned=True)


@pytest.mark.slow
def test_a_job_that_waits_says_why_and_is_cancelled(bench, cluster):
    job = bench.start(ENDLESS, *ONE_NODE, "--profile-set", "memory=9Ti")
    wait_until(lambda: "Insufficient memory" in job.troupe("status").stdout, "the reason")
    assert job.status()["target_job"]["facts"]["namespace"] == cluster.namespace
    assert job.troupe("cancel").returncode == 0
    job.finish("stopped")
    assert cluster.is_clear()


@pytest.mark.slow
@pytest.mark.parametrize("with_storage", [True, False])
def test_evictions_spend_no_retry_and_the_job_goes_on(bench, cluster, with_storage, request):
    flags = request.getfixturevalue("stored") if with_storage else TWO_NODES
    settings = ENDLESS | {"checkpoint.every_iterations": 5}
    job = bench.start(settings, *flags, "--profile-set", "retries=0")
    wait_until(job.checkpoints, "a checkpoint")
    for index in 1, 0:
        cluster.evict(cluster.running(index))
        wait_until(lambda index=index: cluster.running(index), "another pod")
        reached = job.checkpoints()[-1]
        wait_until(lambda reached=reached: job.checkpoints()[-1:] > [reached + 20], "progress")
    assert not cluster.list("jobs")[0]["status"].get("failed")
    job.process.send_signal(signal.SIGTERM)
    summary = job.finish("stopped")
    assert [row["iteration"] for row in job.metrics()] == [*range(1, summary["iteration"] + 1)]
    assert cluster.is_clear()
