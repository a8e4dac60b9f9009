"""OSMO's tasks, with their exact commands, files and variables, in pods that cannot see home."""

import json
import shlex
import subprocess
import urllib.request

import pytest

from tests.e2e.jobs import ENDLESS, set_flags, wait_until
from tests.e2e.ports import listens
from tests.targets import verbs
from tests.targets.osmo_service import Service

ONE_NODE = ["--target", "osmo", "--image", "registry.example.com/troupe:1"]
ONE_NODE += ["--profile-set", "scratch=/scratch"]
TWO_NODES = [*ONE_NODE, "--profile-set", "cpus_per_node=2"]


@pytest.fixture
def osmo(bench, pods):
    service = Service(bench.folder / "osmo", bench.programs, pods)
    bench.set_variables(PATH=service.path)
    yield service
    service.close()


def test_cartpole_is_solved_and_uploaded(bench, osmo):
    flags = [*TWO_NODES, "--profile-set", "outputs=s3://bucket/osmo"]
    job = verbs.solves_cartpole(bench, flags, osmo.is_clear)
    (workflow,) = osmo.workflows.values()
    assert (workflow.status, len(workflow.tasks)) == ("COMPLETED", 2)
    url = job.status()["target_job"]["facts"]["outputs"]
    uploaded = osmo.uploads / url.removeprefix("s3://")
    assert json.loads((uploaded / "summary.json").read_text()) == job.summary()
    assert not list(uploaded.glob(".*"))
    result = bench.call("troupe", "eval", uploaded, "--episodes", 20, "--json")
    assert json.loads(result.stdout)["mean_return"] >= 475, result.stderr


def test_a_dry_run_prints_the_workflow_and_asks_nothing(bench, osmo):
    words = ["--n-rollout-replicas", 2, "--dry-run", "--job-name", verbs.ODD_NAME]
    result = bench.call("dispatch_job", *TWO_NODES, *words)
    assert result.returncode == 0, result.stderr
    assert "\nworkflow:\n" in result.stdout
    assert '"{{host:node-0}}:7411"' in result.stdout
    assert osmo.calls == []


@pytest.mark.parametrize("orphaned", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_job_is_cancelled(bench, osmo, orphaned):
    verbs.is_cancelled(bench, ONE_NODE, osmo.is_clear, orphaned=orphaned)


@pytest.mark.slow
@pytest.mark.parametrize("check", [verbs.runs_seeds, verbs.evaluates, verbs.sweeps])
def test_the_other_verbs(bench, osmo, check):
    check(bench, ONE_NODE, osmo.is_clear)


@pytest.mark.slow
def test_the_lead_s_dashboard_is_forwarded(bench, osmo):
    job = bench.start(ENDLESS, *TWO_NODES)
    status = job.wait_for_steps()
    command = shlex.split(status["target_job"]["facts"]["dashboard_forward"])
    verbs.kill_home(bench)
    port = int(command[-1].rpartition(":")[2])
    with open(status["dashboard"]["token_file"]) as file:
        headers = {"Authorization": f"Bearer {file.read().strip()}"}

    with subprocess.Popen(command, env={"PATH": osmo.path}) as forward:
        try:
            wait_until(lambda: listens(port), "the port forward")
            request = urllib.request.Request(f"http://127.0.0.1:{port}/metrics", headers=headers)
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as page:
                assert b"env_steps" in page.read()
        finally:
            forward.kill()
    assert job.troupe("cancel").returncode == 0
    assert osmo.is_clear()


@pytest.mark.slow
@pytest.mark.parametrize("stored", [False, True], ids=["forwarded", "stored"])
@pytest.mark.parametrize("max_retries", [0, 1], ids=["resubmitted", "rescheduled"])
def test_pre_emptions_change_nothing(bench, osmo, pods, request, stored, max_retries):
    osmo.max_retries = max_retries
    flags = TWO_NODES
    if stored:
        storage = request.getfixturevalue("s3")
        pods.shared_ports.append(int(storage.address.partition(":")[2]))
        flags = [*flags, *storage.use(bench)]
    job = bench.start(ENDLESS | {"checkpoint.every_iterations": 20}, *flags)

    for index in (0, 1):
        job.wait_for(lambda _: job.checkpoints(), "a checkpoint")
        reached = job.status()["env_steps"]
        osmo.preempt(index)
        wait_until(
            lambda: any(
                all(task.status == "RUNNING" for task in each.tasks) for each in osmo.alive()
            ),
            "other pods",
        )
        saved = job.checkpoints()[-1]
        job.wait_for_steps(reached + 1)
        job.wait_for(lambda _, old=saved: max(job.checkpoints(), default=0) > old + 100, "more")
    summary = job.stop()

    assert len(osmo.workflows) == (1 if max_retries else 3)
    assert any("port-forward" in call for call in osmo.calls) != stored
    assert osmo.is_clear()
    iterations = summary["iteration"]
    assert [row["iteration"] for row in job.metrics()] == [*range(1, iterations + 1)]
    unbroken = verbs.local_checksum(bench, ENDLESS | {"train.total_iterations": iterations})
    assert summary["weights_checksum"] == unbroken


@pytest.mark.slow
def test_a_node_that_cannot_start_is_explained(bench, osmo):
    flags = [*TWO_NODES, "--profile-set", "scratch=/proc/absent"]
    result = bench.call("dispatch_job", *flags, *set_flags(verbs.SHORT))
    assert result.returncode == 1
    assert "exited with status" in result.stderr
    assert "/proc/absent" in result.stderr
    assert len(osmo.workflows) == 1
    assert osmo.is_clear()
