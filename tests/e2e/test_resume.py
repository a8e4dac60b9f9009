"""One seed gives one result, whatever the rollout count and wherever the job is stopped."""

import contextlib
import os
import shutil
import signal

import psutil
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.e2e.jobs import ENDLESS, Run, is_gone, wait_until

# With every kind of state that a checkpoint must hold, and episodes that end inside a batch.
STATEFUL = {
    "env.id": "Pendulum-v1",
    "env.num_envs": 7,
    "algorithm.epochs": 2,
    "algorithm.minibatch_size": 50,
    "algorithm.normalize_rewards": "true",
    "model.normalize_observations": "true",
    "optimizer.schedule": "adaptive",
    "train.total_env_steps": 7 * 32 * 30,
    "eval.episodes": 20,
}


def outcome(job):
    summary = job.summary()
    return summary["weights_checksum"], summary["env_steps"], summary["eval"]


@pytest.mark.parametrize("lag", [0, 1])
@pytest.mark.parametrize("task", [STATEFUL, {"train.total_iterations": 30}])
def test_rollout_count_changes_nothing(bench, task, lag):
    settings = task | {"train.max_lag": lag}
    jobs = [bench.train(settings, rollouts=rollouts) for rollouts in [1, 2, 3, 9]]
    assert [outcome(job) for job in jobs] == [outcome(jobs[0])] * 4
    assert jobs[0].summary()["max_lag_seen"] == lag
    assert outcome(bench.train(settings | {"seed": 1}))[0] != outcome(jobs[0])[0]


@pytest.mark.parametrize("lag", [0, 1, 3])
def test_a_resume_with_a_raised_budget_and_other_rollouts_equals_an_unbroken_run(bench, lag):
    settings = STATEFUL | {"train.max_lag": lag}
    job = bench.train(settings | {"train.total_iterations": 1})
    for rollouts, limit in [(3, 2), (1, 13), (2, 0)]:
        raised = {"train.total_iterations": limit}
        assert bench.train(raised, "--resume", job.path, rollouts=rollouts).path == job.path
    unbroken = bench.train(settings)
    assert outcome(job) == outcome(unbroken)
    for name in ["iteration", "loss/value", "optimizer/learning_rate", "lag"]:
        assert [line[name] for line in job.metrics()] == [line[name] for line in unbroken.metrics()]
    events = EventAccumulator(str(job.path / "tensorboard")).Reload()
    assert len(events.Scalars("loss/value")) == 30


def interrupt(job):
    os.killpg(job.process.pid, signal.SIGINT)


def terminate_everything(job):
    for pid in [job.process.pid, *job.pids()]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)


def cancel(job):
    assert "stopped" in job.troupe("cancel").stdout


@pytest.mark.parametrize("stop", [interrupt, terminate_everything, cancel])
def test_a_stop_saves_and_the_resume_ends_the_same(bench, default_run, stop):
    job = bench.start({"checkpoint.every_iterations": 0})
    seen = job.wait_for_steps()["env_steps"]
    stop(job)
    assert seen <= job.finish("stopped")["env_steps"] < 100_096
    assert f"dispatch_job --resume {job.path}" in job.output()
    resumed = bench.train({}, "--resume", "outputs/latest")
    assert outcome(resumed) == outcome(default_run)
    assert [line["iteration"] for line in resumed.metrics()] == list(range(1, 392))


def test_a_killed_launcher_leaves_a_checkpoint_and_no_process(bench):
    job = bench.start(ENDLESS | {"checkpoint.every_iterations": 0})
    job.wait_for_steps()
    pids = job.pids()
    job.process.kill()
    wait_until(lambda: all(map(is_gone, pids)), "the processes to end")
    assert job.summary()["status"] == "stopped"
    assert job.checkpoints()


def test_killing_everything_in_mid_write_loses_no_checkpoint(bench, default_run):
    flags = ["--set", "checkpoint.every_iterations=1"]
    for _ in range(3):
        job = bench.start({}, *flags)
        before = job.checkpoints()
        wait_until(lambda job=job, before=before: job.checkpoints()[-1:] > before[-1:], "a save")
        for end in [psutil.Process.suspend, psutil.Process.kill]:
            for process in bench.processes():
                end(process)
        bench.close()
        assert job.status()["state"] == "interrupted"
        flags = ["--resume", job.path]
    job = bench.train({"checkpoint.every_iterations": 100}, *flags)
    assert outcome(job) == outcome(default_run)
    assert len(list(job.path.glob("checkpoints/*/*"))) == 2 * len(job.checkpoints())


@pytest.fixture
def copy(bench, default_run):
    return Run(bench, shutil.copytree(default_run.path, bench.folder / "copy"))


def test_a_checkpoint_resumes_into_a_new_run_even_away_from_its_own(bench, default_run, copy):
    moved = shutil.move(copy.path / "checkpoints/iteration_300", bench.folder / "moved")
    assert outcome(bench.train({}, "--resume", moved)) == outcome(default_run)
    job = bench.train({}, "--resume", copy.path / "checkpoints/iteration_200", learners=2)
    assert job.summary()["eval"]["mean_return"] >= 495
    assert job.metrics()[:200] == copy.metrics()[:200]
    assert copy.checkpoints() == [100, 200, 391]


def test_a_resume_under_another_name_leaves_the_run_alone(bench):
    first = bench.train({"train.total_iterations": 2}, "--job-name", "try-1")
    raised = {"train.total_iterations": 3}
    assert bench.train(raised, "--resume", first.path, "--job-name", "try").path != first.path
    assert first.summary()["iteration"] == 2
    assert bench.train(raised, "--resume", first.path, "--job-name", "try-1").path == first.path


@pytest.mark.parametrize(
    ("setting", "key"),
    [
        ("env.num_envs=16", "env.num_envs"),
        ("model.hidden_sizes=[32]", "model.hidden_sizes"),
        ("train.total_env_steps=1000", "train.total_env_steps"),
    ],
)
def test_an_incompatible_change_is_refused_by_key(bench, copy, setting, key):
    result = bench.call("dispatch_job", "--resume", copy.path, "--set", setting)
    assert (result.returncode, key in result.stderr) == (2, True), result.stderr
    assert copy.summary()["status"] == "succeeded"


def test_a_damaged_checkpoint_is_named_and_the_one_before_offered(bench, copy):
    (shard,) = copy.path.glob("checkpoints/iteration_391/*.safetensors")
    data = bytearray(shard.read_bytes())
    data[len(data) // 2] ^= 1
    shard.write_bytes(data)
    result = bench.call("dispatch_job", "--resume", copy.path)
    assert result.returncode == 1
    assert str(shard) in result.stderr
    assert f"--resume {copy.path}/checkpoints/iteration_300" in result.stderr


def test_a_last_checkpoint_that_lost_its_manifest_is_not_skipped(bench, copy):
    (copy.path / "checkpoints/iteration_391/manifest.json").unlink()
    result = bench.call("dispatch_job", "--resume", copy.path)
    assert (result.returncode, "iteration_391 has lost" in result.stderr) == (1, True)


def test_a_resume_names_the_limit_that_still_binds(bench):
    job = bench.train({"train.total_iterations": 2})
    output = bench.train({"train.total_env_steps": "2e5"}, "--resume", job.path).output()
    assert "train.total_iterations = 2 is reached" in output
    assert "train.total_env_steps" not in output


def test_a_run_with_no_checkpoint_does_not_start_over(bench, copy):
    shutil.rmtree(copy.path / "checkpoints")
    result = bench.call("dispatch_job", "--resume", copy.path)
    assert (result.returncode, "no checkpoint" in result.stderr) == (2, True)


def test_two_jobs_cannot_write_one_run(bench):
    job = bench.start(ENDLESS | {"checkpoint.every_iterations": 10})
    wait_until(job.checkpoints, "a checkpoint")
    for result in [
        bench.call("dispatch_job", "--resume", job.path),
        bench.call("troupe", "controller", "--run", job.path),
    ]:
        assert (result.returncode, "running in" in result.stderr) == (2, True), result.stderr
    job.wait_for_advance()
    job.stop()


def test_the_last_checkpoints_and_the_best_are_kept(bench):
    settings = STATEFUL | {"checkpoint.every_iterations": 1, "checkpoint.keep_last": 2}
    job = bench.train(settings | {"optimizer.learning_rate": 0, "optimizer.schedule": "constant"})
    scored = [line for line in job.metrics() if "episode/recent_return" in line]
    _, best = max((line["episode/recent_return"], line["iteration"]) for line in scored)
    assert job.checkpoints() == sorted({best, 29, 30})
