"""Jobs that keep their runs in a real S3-compatible server."""

import json
import shutil

import psutil
import pytest

from tests.e2e.jobs import ENDLESS, Run, set_flags, wait_until
from tests.targets.loopback import use_loopback
from tests.targets.verbs import ODD_NAME, SHORT, local_checksum

OFTEN = {"checkpoint.every_iterations": 5, "eval.episodes": 4}
UNTIL_STOPPED = ENDLESS | OFTEN


def iterations(run):
    return [row["iteration"] for row in run.metrics()]


def assert_is_stored(s3, run):
    prefix = f"runs/{run.path.name}/"
    for name in ["summary.json", "metrics.jsonl", "config.toml", "logs/policy-0.log"]:
        assert s3.read(prefix + name) == (run.path / name).read_bytes()
    assert s3.checkpoints(run.path.name) == run.checkpoints()
    for key in s3.objects(prefix):
        text = s3.read(prefix + key)
        assert b"PRIVATE KEY" not in text
        assert s3.secret.encode() not in text


def wipe_nodes(bench):
    """As if their machines had gone."""
    scratch = bench.folder / "scratch"
    nodes = [psutil.Process(int(pid.read_text())) for pid in scratch.glob("*/.target/pid")]
    assert len(nodes) == 2
    for node in nodes:
        node.suspend()
    for folder in scratch.glob("*/"):
        folder.rename(bench.folder / f"lost-{folder.name}")
    for node in nodes:
        node.kill()


def test_a_job_whose_nodes_are_lost_goes_on_from_the_storage(bench, s3):
    flags = [*use_loopback(bench), *s3.use(bench), "--ncpu-per-node", 2, "--job-name", ODD_NAME]
    job = bench.start(UNTIL_STOPPED, *flags)
    wait_until(lambda: s3.checkpoints(job.path.name), "a checkpoint in the storage")
    wipe_nodes(bench)
    wait_until(lambda: "lost its machines" in job.output(), "the loss to be seen")
    saved = s3.checkpoints(job.path.name)[-1]
    wait_until(lambda: max(job.checkpoints(), default=0) > saved, "a later checkpoint")
    summary = job.stop()

    assert iterations(job) == [*range(1, summary["iteration"] + 1)]
    assert f"iteration {saved}" in job.logs()
    same = UNTIL_STOPPED | {"train.total_iterations": summary["iteration"]}
    assert summary["weights_checksum"] == local_checksum(bench, same)
    assert_is_stored(s3, job)


def test_a_local_run_is_resumed_from_the_storage_alone(bench, s3):
    flags = s3.use(bench)
    first = bench.train(SHORT | {"checkpoint.every_iterations": 2}, *flags, "--job-name", ODD_NAME)
    assert_is_stored(s3, first)
    url = f"{s3.url}/{first.path.name}"
    shutil.rmtree(bench.folder / "outputs")

    longer = SHORT | {"train.total_iterations": 8}
    expected = local_checksum(bench, longer)
    for source in (url, f"{url}/checkpoints/iteration_2"):
        job = bench.start_resume(source, longer)
        assert job.finish()["weights_checksum"] == expected
        assert iterations(job) == [*range(1, 9)]

    shard = next(key for key in s3.objects() if "iteration_4/state" in key)
    s3.write(f"runs/{shard}", b"cut short")
    result = bench.call("dispatch_job", "--resume", url)
    assert result.returncode != 0
    assert f"--resume {url}/checkpoints/iteration_2" in result.stderr


def test_a_resume_finds_the_storage_through_the_site_file(bench, s3):
    first = bench.train(SHORT, *s3.use(bench))
    site = bench.folder / "site.toml"
    site.write_text(f'[defaults]\nstorage_endpoint = "{s3.endpoint}"')
    # Were the file not read, the test would meet a closed port and not AWS.
    bench.set_variables(TROUPE_SITE=str(site), AWS_ENDPOINT_URL="http://127.0.0.1:1")
    job = bench.start_resume(f"{s3.url}/{first.path.name}", {"train.total_iterations": 8})
    assert job.finish()["iteration"] == 8


@pytest.mark.parametrize("far", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_resume_in_place_goes_on_in_the_same_prefix(bench, s3, far):
    flags = s3.use(bench) + (use_loopback(bench) if far else [])
    first = bench.train(SHORT, *flags)
    job = bench.start_resume(first.path, {"train.total_iterations": 8}, *flags)
    assert job.finish()["iteration"] == 8
    assert iterations(job) == [*range(1, 9)]
    assert json.loads(s3.read(f"runs/{first.path.name}/summary.json"))["iteration"] == 8


@pytest.mark.slow
@pytest.mark.parametrize("far", [False, True])
def test_a_job_outlasts_a_storage_that_is_away(bench, s3, far):
    flags = s3.use(bench) + (use_loopback(bench) if far else [])
    bench.set_variables(AWS_MAX_ATTEMPTS="1")
    job = bench.start(UNTIL_STOPPED, *flags)
    wait_until(lambda: s3.checkpoints(job.path.name), "a checkpoint in the storage")
    s3.stop()
    working = Run(bench, next(bench.folder.glob("scratch/*-0"))) if far else job
    saved = wait_until(working.checkpoints, "a checkpoint")[-1]
    wait_until(lambda: "no answer from" in job.output() + working.logs(), "a warning")
    wait_until(lambda: max(working.checkpoints(), default=0) > saved, "training to go on")
    s3.start()
    summary = job.stop()
    assert iterations(job) == [*range(1, summary["iteration"] + 1)]
    assert_is_stored(s3, job)


def test_wrong_keys_are_found_before_anything_runs(bench, s3):
    flags = s3.use(bench)
    bench.set_variables(AWS_SECRET_ACCESS_KEY="hunter2")
    for target in ([], use_loopback(bench)):
        result = bench.call("dispatch_job", *flags, *target, *set_flags(SHORT))
        assert result.returncode != 0
        assert "check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY" in result.stderr
        assert "hunter2" not in result.stderr
    assert not list(bench.folder.glob("outputs/*/metrics.jsonl"))
    assert not list(bench.folder.glob("scratch/*"))
