"""The osmo engine against OSMO's own command and service; see docs/targets/osmo.md."""

import base64
import contextlib
import json
import os
import shlex
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.e2e.jobs import wait_until
from tests.e2e.ports import free_ports, listens
from tests.targets.osmo_cases import KEY, ODD_TEXT, STANDINGS, engine_in
from troupe._errors import NetworkError
from troupe._targets.engine import Phase, RefusedError
from troupe._targets.osmo import client

pytestmark = pytest.mark.slow


class RealOsmo:
    def __init__(self, source, programs, folder, stack):
        self.source, self.python, self.folder = source, programs / "python", folder
        self._stack = stack
        port, postgres, redis = free_ports(3)

        # PostgreSQL refuses to run as root.
        data = stack.enter_context(tempfile.TemporaryDirectory())
        user = 65534 if os.geteuid() == 0 else None
        os.chown(data, user or -1, -1)
        init = [programs / "initdb", "--auth=trust", "--username=postgres", "--no-sync", data]
        subprocess.run(init, user=user, cwd="/", check=True, capture_output=True)
        serve = [programs / "postgres", "-D", data, "-h", "127.0.0.1", "-k", "", "-p", postgres]
        self._serve(postgres, serve, signal.SIGINT, user=user, cwd="/")
        ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(postgres)]
        wait_until(lambda: subprocess.run(ready).returncode == 0, "PostgreSQL")
        serve = [programs / "redis-server", "--bind", "127.0.0.1", "--port", redis, "--save", ""]
        self._serve(redis, serve, signal.SIGKILL, cwd=folder)

        variables = {"PYTHONPATH": source, "PYTHONPYCACHEPREFIX": folder / "bytecode"}
        variables |= {"PYTHONDONTWRITEBYTECODE": ""}  # Each call would take seconds more.
        variables |= {"OSMO_CONFIG_FILE_DIR": folder, "OSMO_LOG_FILE_DIR": folder}
        variables |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "*", "no_proxy": "*"}
        self._python = ["env", *(f"{key}={each}" for key, each in variables.items()), self.python]
        script = Path(__file__).with_name("osmo_clusterless.py")
        serve = [*self._python, "-P", script, folder, port, postgres, redis]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._service = self._serve(port, serve, signal.SIGKILL, cwd=source, **pipes)

        (folder / "bin").mkdir()
        command = shlex.join(map(str, [*self._python, "-P", "-m", "src.cli.cli"]))
        (folder / "bin/osmo").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (folder / "bin/osmo").chmod(0o755)
        login = {"dev_login": {"username": "user"}, "url": f"http://127.0.0.1:{port}"}
        (folder / "login.yaml").write_text(json.dumps(login))

    def _serve(self, port, argv, ending, **options):
        log = self.folder / f"{port}.log"
        with log.open("w") as file:
            options = {"stdout": file, "stderr": file} | options
            process = subprocess.Popen([*map(str, argv)], process_group=0, **options)
        self._stack.enter_context(process)
        self._stack.callback(os.killpg, process.pid, ending)

        def is_up():
            assert process.poll() is None, log.read_text()
            return listens(port)

        wait_until(is_up, argv[0])
        return process

    def report(self, *words):
        """Of a workflow, a task (None is all), a status and an exit code. OSMO is then idle."""
        self._service.stdin.write(json.dumps(words).encode() + b"\n")
        self._service.stdin.flush()
        assert self._service.stdout.readline(), [
            log.read_text()[-3000:] for log in self.folder.glob("[0-9]*.log")
        ]

    def objects(self, workflow, kind):
        self.report()
        objects = json.loads((self.folder / f"{workflow}.json").read_text())
        return {each["metadata"]["name"]: each for each in objects if each["kind"] == kind}

    def evaluate(self, program):
        words = [*self._python, "-c", program]
        return subprocess.run(words, check=True, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def osmo(tmp_path_factory):
    source, prefix = map(os.environ.get, ["TROUPE_OSMO_SOURCE", "TROUPE_OSMO_PREFIX"])
    if not source or not prefix:
        pytest.skip("needs TROUPE_OSMO_SOURCE and TROUPE_OSMO_PREFIX; see docs/targets/osmo.md")
    folder = tmp_path_factory.mktemp("osmo")
    with contextlib.ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{folder}/bin:{os.environ['PATH']}")
        yield RealOsmo(Path(source).resolve(), Path(prefix).resolve() / "bin", folder, stack)


@pytest.fixture
def engine(osmo, tmp_path, request):
    name = f"job-{abs(hash(request.node.name)):x}"
    return lambda **values: engine_in(tmp_path / "run", name, **{"pool": "gpus"} | values)


def test_osmo_makes_the_pods_that_were_meant(osmo, engine, monkeypatch):
    secret = f"hush {ODD_TEXT}."
    monkeypatch.setenv("HF_TOKEN", secret)
    client.add_credential("bucket", {"key": "theirs"})
    job = engine(
        gpus=8,
        nodes=3,
        priority="low",
        platform="h100",
        labels={"team": "robots"},
        image="registry.example.com/troupe@sha256:" + "ab" * 32,
        memory="60Gi",
        time_limit="1h30m",
        secrets=["HF_TOKEN"],
        variables={"NOTE": ODD_TEXT},
        credentials={"bucket": {"AWS_SECRET_ACCESS_KEY": "key"}},
        storage="s3://runs/{{a}}",
        outputs="s3://runs/osmo",
    )
    job.approve(yes=False, runs=1)
    job.submit()
    name = job.facts()["workflow"]
    secrets = osmo.objects(name, "Secret")

    def value_in(secret, key):
        if key in (plain := secrets[secret].get("stringData", {})):
            return plain[key]
        return base64.b64decode(secrets[secret]["data"][key]).decode()

    pods = [pod["spec"] for pod in osmo.objects(name, "Pod").values()]
    assert len(pods) == 3
    assert "hush" not in json.dumps(pods) + (osmo.folder / "client.log").read_text()
    lead = f"{pods[0]['hostname']}.{pods[0]['subdomain']}.robots.svc.cluster.local:7411"
    for index, pod in enumerate(pods):
        (container,) = [each for each in pod["containers"] if each["name"] == f"node-{index}"]
        assert container["image"] == job.job.settings.image
        asked = container["resources"]["limits"]
        assert (float(asked["cpu"]), int(asked["nvidia.com/gpu"])) == (3, 8)
        assert (asked["memory"], asked["ephemeral-storage"]) == ("61440Mi", "20480Mi")
        scratch = "/tmp/troupe" if index else "/osmo/data/output"
        words = container["args"][container["args"].index("-commands") + 1 :: 2]
        if index == 0:
            assert words[2].startswith('troupe "$@"; code=$?; chmod a+rx /osmo/data/output/job-')
            words[:4] = ["troupe"]
        assert words == [
            "troupe",
            *job.job.node_words(scratch, lead, storage=True),
            *("--index", str(index), "--variables", "/troupe/variables.json"),
        ]
        given = {
            each["name"]: value_in(*each["valueFrom"]["secretKeyRef"].values())
            for each in container["env"]
            if "secretKeyRef" in each.get("valueFrom", {})
        }
        wanted = {"TROUPE_KEY": KEY, "HF_TOKEN": secret, "AWS_SECRET_ACCESS_KEY": "theirs"}
        assert wanted.items() <= given.items()
        mounts = {each["mountPath"]: each for each in container["volumeMounts"]}
        file = mounts["/troupe/variables.json"]
        variables = json.loads(value_in(file["name"], file["subPath"]))
        assert variables == {"NOTE": ODD_TEXT, "TROUPE_STORAGE": "s3://runs/{{a}}/run"}
        assert ("url:s3://runs/osmo," in json.dumps(pod)) == (index == 0)

    assert client.query(name)["exec_timeout"] == 3600  # The pool's limit, which the job must know.
    job.remove()
    assert client.statuses(job.job.id)[name] == "FAILED_CANCELED"
    assert not client.has_credential(job.job.id)


def test_pre_emptions_are_rescheduled_and_then_submitted_again(osmo, engine):
    def after(*report):
        osmo.report(name, *report)
        return engine().poll()

    engine().submit()
    name = engine().facts()["workflow"]
    assert after("node-0", "RUNNING").reason == "node-1 is SCHEDULING"
    assert after("node-1", "RUNNING").phase == Phase.RUNNING
    assert client.query(name)["duration"] > 0
    assert after("node-0", "FAILED", 75).reason == "node-0 is PROCESSING, on retry 1"
    osmo.report(name, "node-0", "RUNNING")
    assert after("node-1", "FAILED_PREEMPTED", 3006).phase == Phase.RUNNING
    assert after("node-1", "FAILED_PREEMPTED", 3006).phase == Phase.LOST

    engine().submit()
    assert list(client.statuses(engine().job.id).values()) == ["FAILED_CANCELED", "PENDING"]
    name = engine().facts()["workflow"]
    osmo.report(name, None, "RUNNING")
    standing = after("node-0", "FAILED", 1)
    assert (standing.phase, standing.reason) == (Phase.OVER, "node-0 exited with status 1")
    assert "already finished" in client.cancel([name])
    engine().remove()


def test_a_lost_reply_and_refusals(osmo, engine, monkeypatch):
    for values, reason in [
        ({"pool": "typo"}, "Pool typo not found"),
        ({"platform": "typo"}, "Platform typo does not exist"),
        ({"nodes": 21}, "more than 20 tasks"),
        ({"credentials": {"hub": {"TOKEN": "key"}}}, "Could not find the credential: hub"),
    ]:
        with pytest.raises(RefusedError, match=reason):
            engine(**values).approve(yes=False, runs=1)
    assert client.query("absent-1") is None

    def lose_reply(*arguments, submit=client.submit):
        submit(*arguments)
        raise NetworkError

    monkeypatch.setattr(client, "submit", lose_reply)
    with pytest.raises(NetworkError):
        engine(nodes=1).submit()
    job = engine(nodes=1)
    job.submit()
    assert client.statuses(job.job.id) == {job.facts()["workflow"]: "PENDING"}
    # These get as far as asking the service, which has no router and no bucket.
    with pytest.raises(NetworkError, match="is not running yet"):
        job.reach()
    with pytest.raises(NetworkError, match="log credential is not set"):
        client.logs(job.facts()["workflow"], "node-0")
    assert "is submitted" in client.cancel([job.facts()["workflow"]], force=True)
    job.remove()


def test_the_table_of_statuses_is_whole(osmo):
    known = osmo.evaluate(
        "from src.utils.job import task, workflow\n"
        "print(*workflow.WorkflowStatus.__members__)\n"
        "print(*task.TaskGroupStatus.__members__)\n"
    )
    workflows, tasks = (set(line.split()) for line in known.splitlines())
    assert workflows <= {row[0] for row in STANDINGS}
    assert tasks <= {task.partition(":")[0] for row in STANDINGS for task in row[1].split()}
