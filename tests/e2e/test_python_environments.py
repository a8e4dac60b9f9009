"""Whole jobs whose environments run in Python."""

import json
import shutil
import sys
import tomllib
from pathlib import Path

import pytest

from tests.e2e.evaluations import refusal, train_drift
from tests.e2e.jobs import ENDLESS, set_flags, wait_until

SAMPLES = Path(__file__).parents[1] / "rollout/sample_envs.py"
SHORT = {"train.total_iterations": 3, "eval.episodes": 4}
LAUNCHER = """
import sys
import troupe
from sample_envs import Troubled

troupe.launch(env=lambda once: Troubled(sys.argv[1], once))
"""


@pytest.fixture(autouse=True)
def samples(bench):
    shutil.copy(SAMPLES, bench.folder)


def troubled(bench, trouble, settings=None, **kwargs):
    keys = {f"env.kwargs.{name}": value for name, value in (kwargs | {"trouble": trouble}).items()}
    return bench.start(
        SHORT | {"env.id": "sample_envs:Troubled"} | keys | (settings or {}), rollouts=1
    )


def test_ppo_learns_choices_and_logs_what_the_environment_reports(bench):
    settings = {"env.id": "sample_envs:Bandit", "train.total_iterations": 15, "env.workers": 1}
    job = bench.train(settings | {"eval.every_iterations": 5}, learners=2)
    assert job.summary()["eval"]["mean_return"] == 2  # Chance earns 0.83.
    last = job.metrics()[-1]
    assert last["env/right"] == pytest.approx(last["episode/return"])
    assert job.metrics()[0]["episode/success"] < 0.3 < 0.8 < last["episode/success"]
    assert not bench.processes()


def test_a_step_that_only_resets_is_in_no_episode(bench):
    settings = {"env.id": "gymnasium:make_vec", "env.kwargs.id": "CartPole-v1"}
    first = bench.train(SHORT | settings, rollouts=1).metrics()[0]
    # A pole that is pushed at random stands for 22 steps.
    assert 17 < first["episode/length"] == first["episode/return"] < 30


@pytest.mark.slow
def test_the_weights_do_not_depend_on_replicas_or_workers(bench):
    settings = SHORT | {"env.id": "LunarLander-v3", "eval.episodes": 2}
    one = bench.train(settings | {"env.workers": 2}, rollouts=1).summary()
    two = bench.train(settings | {"env.workers": 1}, rollouts=2).summary()
    assert (one["weights_checksum"], one["eval"]) == (two["weights_checksum"], two["eval"])


def test_an_exception_fails_the_job_with_its_traceback(bench):
    error = troubled(bench, "throw").finish("failed")["error"]
    assert "in step:\nTraceback" in error and "in throw" in error
    assert error.endswith("ValueError: the wheels came off")


@pytest.mark.parametrize(
    ("trouble", "said"), [("crash", "killed by SIGSEGV"), ("hang", "progress_timeout_seconds")]
)
def test_a_crash_or_a_hang_is_named_and_the_job_goes_on(bench, trouble, said):
    settings = {"faults.progress_timeout_seconds": 2, "env.workers": 1}
    job = troubled(bench, trouble, settings, once=bench.folder / "met")
    job.finish()
    assert said in job.output() and "environments 0 to 7" in job.output()
    assert f" in {trouble}\n" in job.logs()  # The Python stack.
    assert not bench.processes()


@pytest.mark.slow
def test_a_crash_that_repeats_fails_the_job(bench):
    error = troubled(bench, "crash", {"faults.max_restarts": 1}).finish("failed")["error"]
    assert "SIGSEGV, and that makes 2 in a row" in error


@pytest.mark.slow
def test_a_slow_start_has_a_deadline_of_its_own(bench):
    strict = {f"faults.{name}_timeout_seconds": 2 for name in ("progress", "startup", "heartbeat")}
    strict |= {"faults.stall_timeout_seconds": 2, "env.num_envs": 1, "eval.episodes": 1}
    job = troubled(bench, "none", strict | {"algorithm.minibatch_size": 0}, start_seconds=8)
    job.finish()
    assert "estart" not in job.output()


def test_an_episode_that_never_ends_is_announced_and_cut_off(bench):
    settings = {"env.id": "sample_envs:Endless", "eval.max_episode_steps": 50, "env.workers": 1}
    job = bench.train(SHORT | settings, rollouts=1)
    assert "no time limit" in job.output()
    assert job.summary()["eval"]["mean_return"] == 50


@pytest.mark.slow
def test_workers_end_with_a_rollout_that_is_killed(bench):
    job = bench.start(ENDLESS | {"env.id": "sample_envs:Counter", "env.workers": 1}, rollouts=1)
    job.wait_for_steps()
    (rollout,) = [each for each in bench.processes() if each.pid in job.pids("rollout")]
    (worker,) = rollout.children()
    rollout.kill()
    wait_until(lambda: worker not in bench.processes(), "the worker to end")
    job.wait_for_advance()
    job.stop()


def test_a_launcher_supplies_it(bench):
    (bench.folder / "train.py").write_text(LAUNCHER)
    flags = set_flags(SHORT | {"env.kwargs.once": "met", "env.workers": 1})
    job = bench.dispatch(*flags, "train.py", "throw")
    assert "the wheels came off" in job.finish("failed")["error"]
    bench.dispatch("--resume", job.path).finish()


def test_a_script_that_only_mentions_the_package_is_no_such_launcher(bench):
    (bench.folder / "troupe_utils.py").write_text("def launch():\n    pass\n")
    (bench.folder / "plain.py").write_text("import troupe_utils\ntroupe_utils.launch()\n")
    job = bench.dispatch(*set_flags(SHORT), "--resume", "", "plain.py")
    job.finish()
    assert 'id = "CartPole-v1"' in (job.path / "config.toml").read_text()
    typo = bench.call("dispatch_job", "--dry-run", "--set", "env.id=CartPol-v1", "plain.py")
    assert typo.returncode == 2 and "CartPole-v1" in typo.stderr


def test_a_checkpoint_that_cannot_be_evaluated_does_not_end_the_job(bench):
    # The first worker is the launch's and the second trains. Any other is an evaluation's.
    (bench.folder / "workers").mkdir()
    (bench.folder / "fussy.py").write_text(
        "import os, pathlib\n"
        "from sample_envs import Bandit\n"
        "class Fussy(Bandit):\n"
        "    def __init__(self):\n"
        "        pathlib.Path('workers', str(os.getpid())).touch()\n"
        "        assert len(os.listdir('workers')) <= 2, 'too many'\n"
    )
    settings = {"env.id": "fussy:Fussy", "env.workers": 1, "eval.episodes": 4}
    job = bench.start(ENDLESS | settings | {"eval.every_iterations": 20}, rollouts=1)
    wait_until(lambda: "too many" in job.output(), "the evaluation to fail")
    assert "Iteration 20 is not evaluated" in job.output()
    job.wait_for_advance()
    job.stop()


def test_a_new_job_from_a_runs_config_finds_its_own_spaces(bench):
    first = train_drift(bench, "ppo", "choice", {"train.total_iterations": 1})
    spaces = tomllib.loads((first.path / "config.toml").read_text())["env"]["spaces"]
    assert "action_choices" in spaces
    # SAC could not act in those.
    job = train_drift(bench, "sac", "vector", {"env.spaces": json.dumps(spaces)})
    assert "action_low" in (job.path / "config.toml").read_text()


def test_copycode_keeps_the_module_and_a_resume_holds_it_to_its_spaces(bench):
    repo = bench.folder / "repo"
    repo.mkdir()
    (bench.folder / SAMPLES.name).rename(repo / "mine.py")
    settings = SHORT | {"env.id": "mine.py:Counter", "env.workers": 1, "eval.episodes": 0}
    job = bench.train(settings, "--repo-root-path", repo, "--copycode", rollouts=1)
    (repo / "mine.py").write_text(SAMPLES.read_text().replace("Discrete(2)", "Discrete(3)"))
    more = ["--resume", job.path, "--set", "train.total_iterations=4"]
    assert bench.dispatch(*more).finish()["iteration"] == 4
    result = bench.call("dispatch_job", *more, "--repo-root-path", repo)
    assert result.returncode == 2 and "action_choices: 2 -> 3" in result.stderr


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env.id": "LunarLander-v2"}, 'its successor, "LunarLander-v3"'),
        ({"env.id": "FrozenLake-v1", "algorithm.name": "sac"}, "dqn"),
        ({"env.kwargs.sutton_barto_reward": "true"}, '"gymnasium:CartPole-v1"'),
        ({"env.id": "CartPol-v1", "python.executable": "/no/python"}, 'did you mean "CartPole-v1"'),
        ({"env.id": "FrozenLake-v1", "python.executable": "./bare"}, "pip install"),
        (
            {
                "env.id": "sample_envs:Troubled",
                "env.kwargs": "{trouble = 'none', start_seconds = 60}",
                "python.startup_timeout_seconds": 0.5,
            },
            "raise python.startup_timeout_seconds",
        ),
    ],
)
def test_a_job_that_cannot_work_never_starts(bench, settings, message):
    (bench.folder / "bare").write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"')
    (bench.folder / "bare").chmod(0o755)
    result = bench.call("dispatch_job", *set_flags(settings))
    assert result.returncode == (1 if "timeout" in message else 2) and message in result.stderr
    assert not (bench.folder / "outputs").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        # Two rows of 21,168 pixels at most, and 22 bytes more, for each of 8 x (32 + 1) steps.
        ({"train.max_queue_bytes": 2**20}, f"take up to {264 * (2 * 21168 + 22)} bytes"),
        ({"algorithm.name": "dqn", "replay.max_bytes": 2**20}, f"steps of {2 * 21168 + 12} bytes"),
    ],
)
def test_the_bounds_count_a_byte_for_a_pixel(bench, settings, message):
    screen = {"env.id": "sample_envs:Screen", "env.kwargs.shape": [84, 84, 3], "env.num_envs": 8}
    screen |= {"algorithm.steps_per_env": 32}
    result = bench.call("dispatch_job", *set_flags(screen | settings))
    assert result.returncode == 2 and message in result.stderr


@pytest.mark.slow
def test_a_replay_of_images_is_saved_and_a_scenario_keeps_their_shape(bench):
    settings = {"env.id": "sample_envs:Screen", "env.kwargs.shape": [40, 24, 3], "env.workers": 1}
    settings |= {"algorithm.name": "dqn", "algorithm.steps_per_env": 8, "replay.max_bytes": 2**20}
    settings |= {"env.num_envs": 8, "model.cnn.channels": [4, 4, 4], "model.cnn.features": 8}
    job = bench.train(SHORT | settings, rollouts=1)
    assert "at 5,772 bytes a step, the replay holds 169 steps, not 192" in job.output()
    job = bench.train({"train.total_iterations": 4}, "--resume", job.path, rollouts=1)
    assert job.metrics()[-1]["replay/steps"] == 169
    (bench.folder / "turned.toml").write_text("env.kwargs.shape = [24, 40, 3]")
    cause = refusal(job.troupe("eval", "--scenario", "turned.toml"))
    assert "an image of 40 x 24 x 3" in cause and "replay" not in cause


def test_a_dry_run_finds_the_class_and_makes_none(bench):
    project = bench.folder / "project"
    project.mkdir()
    (bench.folder / SAMPLES.name).rename(project / SAMPLES.name)
    (project / "job.toml").write_text("env.id = 'sample_envs:Troubled'")  # It lacks an argument.
    flags = ["--dry-run", "--json", "--config-path", "project/job.toml"]
    assert json.loads(bench.call("dispatch_job", *flags).stdout)["nodes"] == 1
    result = bench.call("dispatch_job", *flags, "--set", "env.id=sample_envs:Trubled")
    assert result.returncode == 2 and 'did you mean "Troubled"' in result.stderr
