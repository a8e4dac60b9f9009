"""The osmo engine against a stand-in. test_osmo_jobs.py trains through it."""

import base64
import json
import shlex
import socket

import pytest

from tests.e2e.jobs import wait_until
from tests.targets.osmo_cases import ID, KEY, ODD_TEXT, STANDINGS, engine_in
from tests.targets.osmo_service import Service
from tests.targets.verbs import ODD_NAME
from troupe._errors import InputError, NetworkError
from troupe._targets.engine import Phase, RefusedError
from troupe._targets.job import FOLDER
from troupe._targets.notes import Notes
from troupe._targets.osmo import engine as module
from troupe._targets.osmo.standing import standing_of


@pytest.fixture
def osmo(tmp_path, monkeypatch):
    service = Service(tmp_path / "osmo")
    monkeypatch.setenv("PATH", service.path)
    yield service
    service.close()


@pytest.fixture
def engine(tmp_path):
    return lambda **values: engine_in(tmp_path / "run", **values)


def start(workflow):
    workflow.status = "RUNNING"
    for task in workflow.tasks:
        task.status = "RUNNING"


def test_the_workflow_has_the_profile_s_settings(osmo, engine):
    values = {"pool": "gpus", "platform": "h100", "priority": "low", "labels": {"team": "a"}}
    values |= {"memory": "60Gi", "disk": "1GB", "time_limit": "1h30m", "queue_timeout": "2h"}
    # With no storage, the lead must be let wait for this host.
    assert '"exec_timeout": "611100s"' in engine(**values).describe()
    engine(gpus=8, storage="s3://runs", **values).submit()
    (workflow,) = osmo.alive()
    assert (workflow.request["pool"], workflow.request["priority"]) == ("gpus", "LOW")
    assert workflow.spec["labels"] == {"team": "a"}
    assert workflow.spec["resources"] == {
        "default": {"cpu": 3, "gpu": 8, "memory": "61440Mi", "storage": "954Mi", "platform": "h100"}
    }
    assert workflow.spec["timeout"] == {"queue_timeout": "7200s", "exec_timeout": "6300s"}
    assert [task.lead for task in workflow.tasks] == [True, False]
    for index, task in enumerate(workflow.tasks):
        words = " ".join(task.spec["args"])
        assert "--lead {{host:node-0}}:7411 " in words
        assert f"--index {index} " in words
        assert {"75", "3004", "3006"} <= set(task.spec["exitActions"]["RESCHEDULE"].split(","))


def test_secrets_travel_only_in_a_credential(osmo, engine, monkeypatch, tmp_path):
    secrets = {"HF_TOKEN": f"hush {ODD_TEXT}.", "AWS_ACCESS_KEY_ID": "hush-id"}
    for name, value in (secrets | {"AWS_SECRET_ACCESS_KEY": "hush-unused"}).items():
        monkeypatch.setenv(name, value)
    theirs = {"bucket": {"AWS_SECRET_ACCESS_KEY": "key"}}
    osmo.credentials["bucket"] = {"key": "theirs"}
    job = engine(secrets=["HF_TOKEN"], storage="s3://runs", credentials=theirs)
    described = job.describe()
    assert osmo.calls == []
    job.approve(yes=False, runs=1)
    job.submit()

    assert osmo.credentials[ID] == secrets | {"TROUPE_KEY": KEY}
    (workflow,) = osmo.alive()
    assert described.endswith(workflow.request["text"])
    for task in workflow.tasks:
        assert task.spec["credentials"] == theirs | {ID: {key: key for key in osmo.credentials[ID]}}
        described += base64.b64decode(task.spec["files"][0]["contents"]).decode()
    notes = (tmp_path / "run" / FOLDER / "notes.json").read_text()
    for text in (described, json.dumps(osmo.calls), notes):
        assert "hush" not in text
        assert "the-job-s-key" not in text
    job.remove()
    assert list(osmo.credentials) == ["bucket"]


def test_free_text_is_out_of_every_template_s_sight(osmo, engine):
    values = {"variables": {"NOTE": ODD_TEXT}, "storage": f"s3://runs/{ODD_NAME}"}
    job = engine(python=ODD_NAME, **values)
    job.submit()
    (file,) = osmo.alive()[0].tasks[0].spec["files"]
    variables = json.loads(base64.b64decode(file["contents"]))
    assert variables["NOTE"] == ODD_TEXT
    assert variables["TROUPE_PYTHON"] == ODD_NAME
    assert variables["TROUPE_STORAGE"] == f"s3://runs/{ODD_NAME}/run"
    comments = job.describe().partition("\nworkflow:\n")[0].splitlines()
    assert all(line.startswith("# ") for line in comments)


@pytest.mark.parametrize(
    "values",
    [
        {"image": "example.com/{{a}}"},
        {"scratch": "/$(HOME)"},
        {"scratch": "relative"},
        {"pool": "a/b"},
        {"pool": "--dry-run"},
        {"platform": "{%"},
        {"priority": "urgent"},
        {"labels": {"team": "{#"}},
        {"outputs": "s3://bucket/a,b"},
        {"outputs": "/a/folder"},
        {"credentials": {"hub": "hush"}},
        {"credentials": {"hub": {"TOKEN": "hush/{{a}}"}}},
        {"credentials": {"hub": {"TROUPE_KEY": "key"}}},
        {"credentials": {"a": {"TOKEN": "key"}, "b": {"TOKEN": "key"}}},
        {"variables": {"LONG": "x" * 600_000}},
    ],
    ids=lambda values: next(iter(values)),
)
def test_what_cannot_stand_in_a_workflow_is_refused(engine, values):
    with pytest.raises(InputError, match=f"^{next(iter(values))}: ") as caught:
        engine(**values).describe()
    assert "hush" not in str(caught.value)


def test_a_refusal_comes_before_anything_is_made(osmo, engine, monkeypatch):
    for values, reason in [
        ({"pool": "typo"}, "`osmo workflow validate` failed: Pool typo not found.$"),
        ({"nodes": 21}, "more than 20 tasks"),
        ({"nodes": 3, "gpus": 8}, "with LOW priority"),
        ({"credentials": {"hub": {"TOKEN": "key"}}}, "Could not find the credential: hub"),
    ]:
        with pytest.raises(RefusedError, match=reason):
            engine(**values).approve(yes=False, runs=1)
    engine(nodes=3, gpus=8, priority="low").approve(yes=False, runs=1)
    assert osmo.is_clear()
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="needs osmo, which is not on PATH"):
        engine().approve(yes=False, runs=1)


@pytest.mark.parametrize(
    ("verb", "fault"),
    [("credential set", "lost"), ("workflow submit", "lost"), ("workflow submit", "busy")],
)
def test_a_second_try_submits_no_second_job(osmo, engine, verb, fault):
    with pytest.raises(RefusedError):  # It leaves a workflow of the same name that never ran.
        engine(credentials={"hub": {"TOKEN": "key"}}).approve(yes=False, runs=1)
    osmo.faults[verb].append(fault)
    with pytest.raises(NetworkError, match=f"`osmo {verb}` failed"):
        engine().submit()
    for _ in range(2):
        engine().submit()
        assert [each.status for each in osmo.workflows.values()] == ["FAILED_SUBMISSION", "PENDING"]
    assert engine().facts()["workflow"] == f"{ID}-2"


def test_a_submission_that_takes_effect_late_is_cancelled(osmo, engine):
    osmo.faults["workflow submit"].append("lost")
    with pytest.raises(NetworkError):
        engine().submit()
    late = osmo.workflows.pop(f"{ID}-1")
    engine().submit()
    late.name = f"{ID}-2"
    osmo.workflows[late.name] = late
    assert engine().poll().phase == Phase.QUEUED
    assert [each.name for each in osmo.alive()] == [f"{ID}-1"]


def test_a_lost_job_is_submitted_again_without_the_secrets_at_hand(osmo, engine, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hush")
    engine(secrets=["HF_TOKEN"]).submit()
    monkeypatch.delenv("HF_TOKEN")
    (first,) = osmo.alive()
    start(first)
    osmo.preempt(1)
    job = engine(secrets=["HF_TOKEN"])
    assert job.poll().phase == Phase.LOST
    osmo.faults["workflow submit"].append("lost")
    with pytest.raises(NetworkError):
        job.submit()
    job.submit()
    assert [each.status for each in osmo.workflows.values()] == ["FAILED_CANCELED", "PENDING"]
    assert "HF_TOKEN" in osmo.alive()[0].tasks[0].spec["credentials"][ID]
    assert job.poll().phase == Phase.QUEUED


def test_removal_finds_what_a_lost_reply_hid_and_nothing_else(osmo, engine, tmp_path):
    engine_in(tmp_path / "other", f"{ID}-1").submit()
    osmo.faults["workflow submit"].append("lost")
    with pytest.raises(NetworkError):
        engine().submit()
    osmo.faults["credential delete"].append("lost")
    with pytest.raises(NetworkError):
        engine().remove()
    engine().remove()
    assert [each.name for each in osmo.alive()] == [f"{ID}-1-1"]
    assert list(osmo.credentials) == [f"{ID}-1"]


def test_a_cancelling_that_fails_with_status_0_is_noticed(osmo, engine, monkeypatch):
    monkeypatch.setattr(module, "_CANCEL_SECONDS", 0)
    engine().submit()
    osmo.faults["workflow cancel"] += ["down"] * 3
    with pytest.raises(NetworkError, match=f"not cancelled {ID}-1: .*503"):
        engine().remove()
    assert not osmo.credentials
    engine().remove()
    assert ["workflow", "cancel", f"{ID}-1", "--force"] in osmo.calls
    assert osmo.is_clear()


def test_an_upload_is_waited_for_and_a_failed_one_is_told(osmo, engine, monkeypatch, capsys):
    job = engine(outputs="s3://runs/")
    job.submit()
    (workflow,) = osmo.alive()
    start(workflow)
    Notes(job.job.run / FOLDER / "state.json").update(collected=True)

    def fail_to_upload(seconds):
        workflow.tasks[0].end("FAILED", 2012)
        workflow.end("FAILED")

    with monkeypatch.context() as patch:
        patch.setattr(
            module, "time", type("Clock", (), {"monotonic": int, "sleep": fail_to_upload})
        )
        job.remove()
    assert workflow.status == "FAILED"
    assert "warning: the upload may not be whole" in capsys.readouterr().err
    assert job.facts()["outputs"] == f"s3://runs/{ID}-0"
    assert osmo.is_clear()


def test_a_job_is_followed_to_its_end(osmo, engine):
    job = engine()
    job.submit()
    (workflow,) = osmo.alive()
    osmo.faults["workflow query"].append("down")
    with pytest.raises(NetworkError, match="503"):
        job.poll()
    assert job.poll().reason == "node-0 is SCHEDULING"
    with pytest.raises(NetworkError, match="not running yet"):
        job.reach()

    start(workflow)
    wait_until(lambda: job.poll().phase == Phase.RUNNING, "the job to run")
    address = job.reach()
    assert job.reach() == address
    assert osmo.calls[-1][-1] == f"--port={address.partition(':')[2]}:7411"
    assert shlex.split(job.facts()["dashboard_forward"])[-1] == "--port=41873:41873"

    workflow.tasks[1].end("FAILED", 2)
    wait_until(lambda: job.poll().phase == Phase.OVER, "the job to end")
    assert job.output() == "log of node-1\n"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(address.partition(":")[2])))
    osmo.workflows.clear()
    assert engine().poll().reason == f"OSMO has no workflow {ID}-1"


def standing(status, *tasks, **more):
    """Each task is STATUS[:EXIT_CODE[:RETRY]]."""
    rows = []
    for index, task in enumerate(tasks):
        state, code, retry, *_ = *task.split(":"), "", ""
        rows.append({"name": f"node-{index}", "status": state, "retry_id": int(retry or 0)})
        rows[-1]["exit_code"] = int(code) if code else None
    return standing_of({"name": "w-1", "status": status, "groups": [{"tasks": rows[::-1]}]} | more)


@pytest.mark.parametrize(("status", "tasks", "phase", "reason"), STANDINGS)
def test_every_status_has_a_meaning(status, tasks, phase, reason):
    found = standing(status, *tasks.split())
    assert (found.phase.value, found.stop) == (phase, False)
    assert found.reason.startswith(reason)
    assert bool(found.reason) == bool(reason)


def test_a_job_stops_before_the_pool_s_time_limit_kills_it():
    assert not standing("RUNNING", "RUNNING", exec_timeout=7200.0, duration=6899.0).stop
    assert standing("RUNNING", "RUNNING", exec_timeout=7200.0, duration=6901.0).stop
    assert not standing("RUNNING", "RUNNING", exec_timeout=100.0, duration=50.0).stop
