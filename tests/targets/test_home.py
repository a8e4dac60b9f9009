"""dispatch_job and troupe on the host that submits a job, with nodes that are its own processes."""

import json
import os
import shlex
import shutil
import signal
import time

import psutil
import pytest

from tests.e2e.dashboard import Page
from tests.e2e.evaluations import FFMPEG, evaluate, refusal
from tests.e2e.jobs import ENDLESS, PATIENCE_SECONDS, Run, set_flags, wait_until
from tests.targets import verbs
from tests.targets.verbs import SHORT, local_checksum

SLOW = pytest.mark.slow
LONGER = SHORT | {"train.total_iterations": 8}


@pytest.fixture
def is_clear(bench):
    return lambda: not list(bench.folder.glob("scratch/*"))


def tenders(bench):
    return [process for process in bench.processes() if "tend" in words_of(process)]


def words_of(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []


def job_id(run):
    return run.status()["target_job"]["id"]


def test_cartpole_is_solved_on_two_nodes(bench, loopback, is_clear):
    job = verbs.solves_cartpole(bench, [*loopback, "--ncpu-per-node", 2], is_clear)
    assert "on kubernetes (2 nodes, no GPUs)" in job.output()
    assert "Lead pid: " in job.output()
    assert not (job.path / ".job").exists()
    assert not (job.path / ".target/key.json").exists()


@pytest.mark.parametrize("orphaned", [pytest.param(False, marks=SLOW), True])
def test_a_job_is_cancelled(bench, loopback, is_clear, orphaned):
    verbs.is_cancelled(bench, loopback, is_clear, orphaned=orphaned)


def test_seeds_run_at_once(bench, loopback, is_clear):
    verbs.runs_seeds(bench, loopback, is_clear)


def test_a_sweep_sends_each_trial(bench, loopback, is_clear):
    verbs.sweeps(bench, loopback, is_clear)


def test_a_live_job_is_shown_scaled_and_not_resumed(bench, loopback, is_clear):
    job = bench.start(ENDLESS | {"checkpoint.every_iterations": 1}, *loopback)
    status = job.wait_for_steps()
    assert status["target"] == "kubernetes"
    assert psutil.pid_exists(status["target_job"]["facts"]["lead_pid"])
    assert f"On kubernetes as {job_id(job)}, which is running" in job.troupe("status").stdout
    assert "troupe_env_steps" in Page(job).request("/metrics").text

    assert job.troupe("scale", "--n-rollout-replicas", 3).returncode == 0
    job.wait_for(lambda status: len(status["processes"]) == 5, "a third rollout")
    wait_until(job.checkpoints, "a checkpoint")
    notes = (job.path / ".target/notes.json").read_text()
    verbs.kill_home(bench)
    for target in (loopback, []):
        refused = bench.call("dispatch_job", "--resume", job.path, *target)
        assert "kubernetes still holds the job" in refusal(refused)
    assert (job.path / ".target/notes.json").read_text() == notes

    # A summary is no proof that the engine has let go.
    (job.path / "summary.json").write_text('{"status": "stopped"}')
    assert job.troupe("cancel").returncode == 0
    assert is_clear()


def test_an_interrupt_stops_at_a_checkpoint_and_the_run_goes_on_anywhere(bench, loopback, is_clear):
    # The budget is what the schedules span, so it stays.
    job = bench.start(ENDLESS | {"eval.episodes": 4}, *loopback)
    job.wait_for_steps()
    first_id = job_id(job)
    job.process.send_signal(signal.SIGINT)
    reached = job.finish("stopped")["iteration"]
    assert reached > 0 and is_clear()

    again = shlex.split(job.output().partition("To go on: ")[2].partition("\n")[0])
    there = bench.resume(*again[2:3], {"train.total_iterations": reached + 2}, *again[3:])
    assert there.path == job.path and job_id(there) != first_id
    here = bench.resume(job.path, {"train.total_iterations": reached + 4})
    assert "this run was on kubernetes, and now trains on this host" in here.output()
    assert "target" not in here.status()
    assert [row["iteration"] for row in here.metrics()] == [*range(1, reached + 5)]
    unbroken = ENDLESS | SHORT | {"train.total_iterations": reached + 4}
    assert here.summary()["weights_checksum"] == local_checksum(bench, unbroken)


@SLOW
def test_a_local_run_and_its_checkpoint_go_on_at_a_target(bench, loopback):
    run = bench.train(SHORT)
    expected = local_checksum(bench, LONGER)
    for source in (run.path / "checkpoints/iteration_4", run.path):
        assert bench.resume(source, LONGER, *loopback).summary()["weights_checksum"] == expected
    warm = [bench.train(SHORT, "--init-from", run.path, *more) for more in ([], loopback)]
    assert warm[0].summary()["weights_checksum"] == warm[1].summary()["weights_checksum"]


def test_a_second_interrupt_removes_a_job_that_does_not_answer(bench, loopback, is_clear):
    job = bench.start(ENDLESS, *loopback)
    os.kill(job.wait_for_steps()["target_job"]["facts"]["lead_pid"], signal.SIGSTOP)

    def interrupted():
        job.process.send_signal(signal.SIGINT)
        time.sleep(0.1)
        return "Removing the job" in job.output()

    wait_until(interrupted, "the second interrupt to count")
    job.process.wait(PATIENCE_SECONDS)
    wait_until(lambda: job.status()["state"] == "stopped", "the end")
    assert is_clear()
    wait_until(lambda: not bench.processes(), "every process to end")


@SLOW
def test_a_job_outlives_its_tender_and_dispatch_job(bench, loopback, is_clear):
    job = bench.start(ENDLESS, *loopback)
    job.wait_for_steps()
    (first,) = tenders(bench)
    first.kill()
    wait_until(lambda: set(tenders(bench)) - {first}, "another tender")
    job.process.kill()
    job.process.wait()
    job.wait_for_advance()
    assert "dashboard" not in job.status()
    assert job.troupe("cancel").returncode == 0
    assert job.summary()["iteration"] > 0 and is_clear()


@SLOW
def test_the_logs_of_an_orphan_are_followed_to_its_end(bench, loopback, is_clear):
    job = bench.start(None, *loopback)
    learner = psutil.Process(job.wait_for_steps()["processes"][1]["pid"])
    learner.suspend()
    verbs.kill_home(bench)
    learner.resume()
    assert "The job has succeeded" in job.troupe("logs", "--follow").stdout
    assert job.summary()["eval"]["mean_return"] >= 475 and is_clear()


@SLOW
def test_seeds_take_turns_where_nothing_queues_them(bench, loopback, is_clear):
    bench.set_variables(LOOPBACK_QUEUES="")
    words = [*loopback, *set_flags(ENDLESS), "--detach", "--seeds", 1, 2, 3]
    runs = [Run(bench, path) for path in bench.call("dispatch_job", *words).stdout.splitlines()]
    runs[0].wait_for_steps()
    assert runs[1].status()["waiting_for"] == runs[2].status()["waiting_for"] == ["an earlier seed"]
    for run in (runs[1], runs[0]):
        assert run.troupe("cancel").returncode == 0
    runs[2].wait_for_steps()
    assert runs[2].troupe("cancel").returncode == 0
    assert [run.summary()["iteration"] > 0 for run in runs] == [True, False, True]
    assert is_clear()


def test_a_job_that_cannot_be_submitted_fails_and_says_why(bench, loopback):
    (bench.folder / "scratch").touch()
    job = bench.start(SHORT, *loopback)
    assert "scratch" in job.finish("failed")["error"]
    assert job.status()["target_job"]["phase"] == "ended"


def test_an_evaluation_is_the_same_there(bench, loopback, is_clear):
    verbs.evaluates(bench, loopback, is_clear)


@SLOW
def test_an_evaluation_brings_its_files_to_where_they_were_asked_for(bench, loopback, is_clear):
    bench.set_variables(TROUPE_FFMPEG=FFMPEG)
    run = bench.train(SHORT | {"checkpoint.every_iterations": 2, "checkpoint.keep_last": 2})
    (bench.folder / "brief.toml").write_text("eval.max_episode_steps = 5")
    words = ["--checkpoints", "all", "--scenario", "brief.toml", "--video", "films/pole.gif"]
    here = evaluate(run, *words)
    shutil.rmtree(bench.folder / "films")
    there = run.troupe("eval", *words, "--output", "out.json", *loopback)
    assert there.returncode == 0, there.stderr
    assert json.loads((bench.folder / "out.json").read_text()) == here
    assert there.stdout == run.troupe("eval", *words).stdout
    shutil.rmtree(bench.folder / "films")
    assert evaluate(run, *words, *loopback) == here
    assert len(list(bench.folder.glob("films/pole-iteration_*-brief.gif"))) == 2
    errand = Run(bench, min(run.path.glob("evaluations/eval-*")))
    assert errand.status()["state"] == "succeeded"

    bench.set_variables(TROUPE_FFMPEG="/nonexistent")
    assert "--video needs FFmpeg" in refusal(run.troupe("eval", "--video", *loopback))
    assert is_clear()


def test_a_local_run_is_stored_and_goes_on_from_there(bench, loopback, s3):
    stored = s3.use(bench)
    run = bench.train(SHORT, *stored)
    name = run.path.name
    assert json.loads(s3.read(f"runs/{name}/summary.json")) == run.summary()
    shutil.rmtree(run.path)

    # Within the same second, the same name would give the same prefix.
    again = bench.resume(f"{s3.url}/{name}/", LONGER, *loopback, *stored, "--job-name", "again")
    assert again.summary()["weights_checksum"] == local_checksum(bench, LONGER)
    assert [row["iteration"] for row in again.metrics()] == [*range(1, 9)]
    assert s3.checkpoints(again.path.name)[-1] == 8
    assert "nothing" in refusal(bench.call("dispatch_job", "--resume", f"{s3.url}/nothing"))
    assert not list(bench.folder.glob("outputs/.fetched*"))


@SLOW
def test_a_storage_that_refuses_is_found_before_the_job_starts(bench, loopback, s3):
    stored = s3.use(bench)
    run = bench.train(SHORT)
    bench.set_variables(AWS_SECRET_ACCESS_KEY="wrong")
    for words in ([], ["--resume", run.path]):
        result = bench.call("dispatch_job", *stored, *words)
        assert result.returncode != 0 and result.stderr.count("error: ") == 1, result.stderr
    assert list(bench.folder.glob("outputs/cartpole-*")) == [run.path]
    assert run.summary()["status"] == "succeeded"


@SLOW
def test_a_stored_run_that_is_live_is_not_resumed(bench, loopback, s3):
    job = bench.start(ENDLESS | {"checkpoint.every_iterations": 20}, *loopback, *s3.use(bench))
    wait_until(lambda: s3.checkpoints(job.path.name), "a stored checkpoint")
    result = bench.call("dispatch_job", "--resume", f"{s3.url}/{job.path.name}")
    assert "still holds the job" in refusal(result)
    job.stop()
