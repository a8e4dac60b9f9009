"""Jobs on a real Ray cluster: with puppets for nodes, and then with Troupe's own."""

import contextlib
import itertools
import json
import secrets
import shlex
import signal

import psutil
import pytest

from tests.e2e.jobs import ENDLESS, Bench, wait_until
from tests.targets import verbs
from tests.targets.drafts import draft
from tests.targets.pods import Pods
from tests.targets.ray_cluster.cluster import (
    HERE,
    SCRATCH,
    Cluster,
    environment,
    processes_in,
    write_puppet,
)
from troupe._targets.engine import Phase, RefusedError, Shape
from troupe._targets.job import KEY_FILE, Job
from troupe._targets.notes import Notes
from troupe._targets.ray import ENGINE
from troupe._targets.settings import Settings

pytestmark = pytest.mark.slow

RAY = ["--target", "ray"]


@pytest.fixture(scope="module")
def ray(tmp_path_factory, build_dir):
    """Its nodes see neither the tests' runs nor Troupe's programs."""
    with contextlib.closing(Pods(tmp_path_factory.mktemp("pods"))) as pods:
        homes = tmp_path_factory.mktemp("homes")
        pods.hidden += [folder for folder in (homes, build_dir) if folder.exists()]
        with contextlib.closing(Cluster(pods)) as cluster:
            cluster.homes, cluster.puppet = homes, write_puppet(pods.folder)
            cluster.start()
            yield cluster


@pytest.fixture
def cluster(ray):
    """What a test adds to it, or leaves on it, goes with the test."""
    yield ray
    ray.pods.shared_ports.clear()
    for job in ray.jobs():
        path = f"/api/jobs/{job['submission_id']}"
        ray.text(f"{path}/stop", "POST")
        wait_until(lambda path=path: ray.get(path)["status"] != "RUNNING", "the job to stop")
        ray.text(path, "DELETE")
    for pod in ray.nodes[2:]:
        ray.lose(pod)
    ray.wait_for_nodes()


class Show:
    """An engine whose nodes are puppets."""

    def __init__(self, cluster, folder, values, **plan):
        self.cluster, self.key = cluster, secrets.token_hex(16)
        (folder / KEY_FILE).parent.mkdir()
        (folder / KEY_FILE).write_text(self.key)
        usual = {"address": cluster.url, "program": str(cluster.puppet), "cpus_per_node": 2}
        fields = draft(folder, usual | values, **plan) | {"id": f"job-{secrets.token_hex(4)}"}
        self.engine = ENGINE(Job.parse(fields | {"title": verbs.ODD_NAME}), Notes(None))
        self.engine.submit()

    def wait_for(self, phase, words=""):
        def look():
            standing = self.engine.poll()
            found = standing.phase == phase and words in standing.reason
            assert found or standing.phase != Phase.OVER, (standing, self.engine.output())
            return found and standing

        return wait_until(look, f"{phase} {words}")

    def node(self, index, unlike=None):
        """Its pod, its process and its folder, once it runs."""

        def find():
            pod, process = self.cluster.troupe_nodes().get(index, (None, None))
            if process is None or process == unlike:
                return None
            for given in pod.path(SCRATCH).glob(f"troupe-*/*-{index}/given"):
                if json.loads(given.read_text())["words"] == process.cmdline()[3:]:
                    return pod, process, given.parent
            return None

        return wait_until(find, f"node {index}")

    def given(self, index):
        return json.loads((self.node(index)[2] / "given").read_text())

    def tell_to_exit(self, index, code):
        _, process, folder = self.node(index)
        (folder / "code").write_text(str(code))
        (folder / "code").replace(folder / "exit")
        return process

    def remove(self):
        self.engine.remove()
        assert self.cluster.leftovers() == []


@pytest.fixture
def show(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", cluster.token)
    return lambda values=None, **plan: Show(cluster, tmp_path, values or {}, **plan)


def test_the_cluster_wants_its_token(cluster, monkeypatch):
    options = ENGINE.Options(address=cluster.url)
    with pytest.raises(RefusedError, match="wants a token; export"):
        ENGINE.survey(Settings(), options, may_connect=True)
    monkeypatch.setenv("RAY_AUTH_TOKEN", "another")
    with pytest.raises(RefusedError, match="refuses the token"):
        ENGINE.survey(Settings(), options, may_connect=True)
    monkeypatch.setenv("RAY_AUTH_TOKEN", cluster.token)
    assert ENGINE.survey(Settings(), options, may_connect=True) == Shape(gpus=0, cpus=2)


def test_secrets_reach_the_nodes_and_nothing_else(show, cluster, monkeypatch):
    secret, text = secrets.token_hex(16), f"{verbs.ODD_NAME} ${{HOME}}\n"
    monkeypatch.setenv("HF_TOKEN", secret)
    job = show({"secrets": ["HF_TOKEN"], "variables": {"NOTE": text}}, nodes=2)
    job.engine.submit()  # As after a lost reply.
    job.wait_for(Phase.RUNNING)
    assert {job.node(index)[0] for index in (0, 1)} == set(cluster.nodes)
    assert job.given(1)["flags"]["--lead"] == job.engine.reach()
    wanted = {"HF_TOKEN": secret, "TROUPE_KEY": job.key, "NOTE": text, "CUDA_VISIBLE_DEVICES": ""}
    assert wanted.items() <= job.given(1)["variables"].items()

    (listed,) = cluster.jobs()
    assert listed["metadata"]["troupe_job_name"] == verbs.ODD_NAME
    pages = ["jobs", "actors", "tasks", "runtime_envs", "workers", "placement_groups"]
    shown = [cluster.text(f"/api/v0/{page}?detail=1") for page in pages]
    for pod in cluster.nodes:
        files = [path for path in pod.path("/ray").rglob("*") if path.is_file()]
        assert any(path.name == "raylet.out" for path in files)
        shown += [path.read_text(errors="replace") for path in files]
        for process in processes_in(pod):
            with contextlib.suppress(psutil.Error):
                shown += process.cmdline()
    assert not [text for text in shown if secret in text or job.key in text]
    assert not [text for text in shown if "via external connectivity" in text]
    with pytest.raises(RefusedError, match="does not exist"):
        cluster.text(f"/api/packages/gcs/{listed['submission_id']}.orders")
    job.remove()


def test_a_job_says_why_it_waits_and_gets_the_gpus_that_ray_assigns(show, cluster):
    job = show({"cpus_per_node": 1}, nodes=2, gpus=2)
    reason = job.wait_for(Phase.QUEUED, "room").reason
    assert "2 x (1 CPU, 2 GPU, 2.0 GiB); none of its nodes has as much" in reason
    cluster.add_node("gpus", gpus=4, variables={"CUDA_VISIBLE_DEVICES": "7,5,3,1"})
    job.wait_for(Phase.RUNNING)
    given = [job.given(index)["variables"]["CUDA_VISIBLE_DEVICES"].split(",") for index in (0, 1)]
    assert [len(gpus) for gpus in given] == [2, 2]
    assert sorted(itertools.chain(*given)) == ["1", "3", "5", "7"]
    job.remove()


def test_a_job_that_waits_can_be_removed(show):
    job = show({"resources": {"absent": 1}})
    job.wait_for(Phase.QUEUED, "1 absent")
    job.remove()


def test_an_eviction_spends_no_retry_and_a_crash_does(show):
    job = show({"retries": 1}, nodes=2)
    job.wait_for(Phase.RUNNING)
    worker = job.node(1)[1]
    job.node(0, unlike=job.tell_to_exit(0, 75))
    _, worker, folder = job.node(1, unlike=worker)
    job.wait_for(Phase.RUNNING)
    wait_until(lambda: job.engine.poll() and job.engine.reach() in worker.cmdline(), "the new lead")

    worker.parent().kill()  # Its keeper, as Ray does when memory is short.
    worker = job.node(1, unlike=worker)[1]
    wait_until(lambda: not folder.parent.exists(), "the dead keeper's folder to go")
    worker.kill()
    reason = job.wait_for(Phase.OVER).reason
    assert reason.endswith("was killed by signal 9; it has had its 1 retries")
    job.remove()


def test_a_killed_driver_leaves_nothing_and_the_job_is_submitted_again(show, cluster):
    job = show(nodes=2)
    job.wait_for(Phase.RUNNING)
    lead = job.node(0)[1]
    job.node(1)
    for process in processes_in(cluster.head):
        with contextlib.suppress(psutil.Error):
            if "troupe_ray.driver" in process.cmdline():
                process.send_signal(signal.SIGKILL)
    job.wait_for(Phase.LOST, "killed by signal 9")
    wait_until(lambda: cluster.leftovers() == [job.engine.job.id], "its nodes to go")
    job.engine.submit()
    job.node(0, unlike=lead)
    assert [each["submission_id"] for each in cluster.jobs()] == [f"{job.engine.job.id}-2"]

    cluster.text(f"/api/jobs/{job.engine.job.id}-2/stop", "POST")
    job.wait_for(Phase.OVER, "stopped through Ray")
    job.remove()


def test_results_that_nobody_took_are_left_and_named(show, cluster):
    job = show()
    pod, _, folder = job.node(0)
    (folder / ".target/ended").touch()
    job.tell_to_exit(0, 1)
    reason = job.wait_for(Phase.OVER, f"node 0 on {pod.address} ended with status 1").reason
    assert job.engine.output() == "error: puppet 0 leaves with 1\n"
    job.engine.remove()
    assert (pod.path(reason.rpartition(" ")[2]) / ".target/ended").exists()
    folder.parent.rename(folder.parent.with_name("taken"))
    assert cluster.is_clear()


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"program": "/nowhere/troupe"}, "No such file or directory; correct `program`"),
        ({"scratch": "/proc/troupe"}, "set `scratch` to a folder that it can write"),
        ({"ray_python": "python 2"}, "head has no python 2; name the Python"),
    ],
)
def test_a_node_that_cannot_start_says_what_to_change(show, values, words):
    job = show(values)
    job.wait_for(Phase.OVER, words)
    job.remove()


@pytest.fixture
def home(cluster, build_dir):
    """Makes a bench whose programs run in a network of their own, beside the cluster's or in it."""
    with contextlib.ExitStack() as stack:

        def make(*, sees_nodes):
            name = f"home-{secrets.token_hex(4)}"
            pod, folder = cluster.add_home(name, sees_nodes=sees_nodes), cluster.homes / name
            stack.callback(pod.close)
            (folder / "bin").mkdir(parents=True)
            for program in ("troupe", "dispatch_job"):
                words = ["nsenter", f"--target={pod.pid}", "--net", f"{build_dir}/bin/{program}"]
                (folder / "bin" / program).write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
                (folder / "bin" / program).chmod(0o755)
            bench = Bench(
                folder / "bin",
                folder,
                {"RAY_ADDRESS": cluster.url, "RAY_AUTH_TOKEN": cluster.token},
            )
            stack.callback(bench.close)
            return bench

        yield make


@pytest.fixture
def bench(home):
    return home(sees_nodes=True)


@pytest.fixture
def afar(home, cluster, s3):
    """A bench that reaches only the Jobs API and the storage, and its flags."""
    port = int(s3.address.rpartition(":")[2])
    cluster.pods.shared_ports.append(port)
    for pod in cluster.nodes:
        pod.share(port)
    bench = home(sees_nodes=False)
    return bench, [*RAY, *s3.use(bench)]


def test_cartpole_is_solved_with_replicas_on_both_nodes(bench, cluster):
    job = verbs.solves_cartpole(bench, RAY, cluster.is_clear)
    hosts = job.status()["target_job"]["facts"]["hosts"]
    assert sorted(hosts.split(", ")) == [pod.address for pod in cluster.nodes]


def test_cancel(bench, cluster):
    verbs.is_cancelled(bench, RAY, cluster.is_clear)


def test_cancel_from_afar_after_home_was_killed(afar, cluster):
    verbs.is_cancelled(*afar, cluster.is_clear, orphaned=True)


def test_seeds(bench, cluster):
    verbs.runs_seeds(bench, RAY, cluster.is_clear)


def test_evaluation(bench, cluster):
    verbs.evaluates(bench, RAY, cluster.is_clear)


def test_sweep(bench, cluster):
    environment(HERE.parents[2] / "tools/python/tracking.yml")  # The bench has no route to it.
    verbs.sweeps(bench, RAY, cluster.is_clear)


def test_a_home_that_cannot_reach_the_nodes_is_told_to_use_a_storage(home, cluster):
    bench = home(sees_nodes=False)
    result = bench.call("dispatch_job", *RAY)
    assert result.returncode == 2
    assert "reaches Ray's Jobs API but not its nodes" in result.stderr
    assert "--storage" in result.stderr
    assert cluster.is_clear()
    assert not (bench.folder / "outputs").exists()


@pytest.mark.parametrize(("index", "stored"), [(1, False), (0, False), (0, True)])
def test_the_job_outlives_a_ray_node(request, cluster, index, stored):
    bench, flags = (request.getfixturevalue("afar" if stored else "bench"), RAY)
    if stored:
        bench, flags = bench

    def add_spot():
        return cluster.add_node(f"spot-{secrets.token_hex(2)}", '--resources={"spot": 1}')

    add_spot(), add_spot()
    more = ["--profile-set", "resources.spot=1", "--profile-set", "retries=0"]
    job = bench.start(ENDLESS | {"checkpoint.every_iterations": 5}, *flags, *more)
    wait_until(job.checkpoints, "a checkpoint at home")
    rollouts = [each for each in job.wait_for_steps()["processes"] if each["role"] == "rollout"]
    assert len(rollouts) == 2
    assert len({each["host"] for each in job.status()["processes"]}) == 2

    cluster.lose(cluster.troupe_nodes()[index][0])
    job.wait_for(lambda status: "Ray has lost node" in status["target_job"]["reason"], "the loss")
    saved, spare = job.checkpoints()[-1], add_spot()
    wait_until(lambda: cluster.troupe_nodes().get(index, [None])[0] is spare, "the new node")
    wait_until(lambda: job.checkpoints()[-1] > saved + 10, "training to go on")
    job.wait_for(
        lambda status: len({each["host"] for each in status["processes"]}) == 2, "its replicas"
    )
    summary = job.stop()
    assert [row["iteration"] for row in job.metrics()] == [*range(1, summary["iteration"] + 1)]
    assert cluster.leftovers() == []
