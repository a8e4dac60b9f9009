"""dispatch_job --init-from."""

import contextlib
import os
import shutil
import signal

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.e2e.evaluations import refusal, train_drift
from tests.e2e.jobs import CONFIGS, Bench, set_flags, wait_until

PENDULUM = {
    "model.normalize_observations": "true",
    "train.total_iterations": 3,
    "checkpoint.every_iterations": 0,
    "eval.episodes": 0,
}
FROZEN = {"optimizer.learning_rate": 0, "train.total_iterations": 1, "seed": 5}


@pytest.fixture(scope="module")
def source(build_dir, tmp_path_factory):
    with contextlib.closing(Bench(build_dir / "bin", tmp_path_factory.mktemp("source"))) as bench:
        yield bench.train(PENDULUM, config="ppo/pendulum")


def tensors(run):
    [shard] = (run.path / run.summary()["checkpoint"]).glob("*.safetensors")
    return load_file(shard)


def networks(saved):
    return {name: saved[name] for name in saved if name.endswith((".kernel", ".bias", "log_std"))}


def test_it_takes_the_networks_and_normaliser_and_nothing_else(bench, source):
    flags = ["--init-from", source.path]
    job = bench.train(PENDULUM | FROZEN, *flags, config="ppo/pendulum", learners=2)
    before, after = tensors(source), tensors(job)
    assert "learner/critic.0.kernel" in networks(before)
    np.testing.assert_equal(networks(after), networks(before))
    count = "policy/observation_normalizer.count"
    assert after[count] == before[count] * 4 / 3
    assert after["learner/adam.steps"] == before["learner/adam.steps"] / 3
    assert [line["iteration"] for line in job.metrics()] == [1]
    assert str(source.path / "checkpoints/iteration_3") in (job.path / "config.toml").read_text()


def test_an_off_policy_job_gets_critics_but_no_replay(bench):
    short = {"train.total_iterations": 10, "algorithm.steps_per_env": 50, "eval.episodes": 0}
    short |= {"model.hidden_sizes": "[16]", "algorithm.warmup_env_steps": 100}
    first = bench.train(short, config="td3/pendulum", rollouts=1)
    flags = ["--init-from", first.path]
    job = bench.train(short | FROZEN, *flags, config="td3/pendulum", rollouts=1)
    before, after = tensors(first), tensors(job)
    assert "learner/target_critic2.0.kernel" in networks(after)
    for name, tensor in networks(after).items():
        followed = name.replace("learner/target_actor", "policy/actor").replace("target_", "")
        np.testing.assert_allclose(tensor, before[followed], atol=1e-7)

    def replay_bytes(saved):
        return sum(saved[name].nbytes for name in saved if name.startswith("replay/"))

    assert replay_bytes(after) < replay_bytes(before)


def test_it_outlives_its_source_and_a_learner_that_never_saved(bench, source):
    copy = shutil.copytree(source.path / "checkpoints/iteration_3", bench.folder / "copy")
    settings = PENDULUM | FROZEN | {"train.total_iterations": 10**6, "train.total_env_steps": 0}
    job = bench.start(settings, "--init-from", copy, config="ppo/pendulum")
    shutil.rmtree(copy)
    job.wait_for_steps()
    os.kill(job.pids("policy")[0], signal.SIGKILL)
    wait_until(lambda: "goes back to iteration 0" in job.output(), "the new start")
    job.wait_for_advance()
    job.stop()
    np.testing.assert_equal(networks(tensors(job)), networks(tensors(source)))
    last = job.summary()["iteration"] + 1
    assert bench.train({"train.total_iterations": last}, "--resume", job.path).path == job.path


def test_a_job_fails_rather_than_start_without_them(bench, source):
    settings = PENDULUM | {"train.total_iterations": 10**6, "train.total_env_steps": 0}
    job = bench.start(settings, "--init-from", source.path, config="ppo/pendulum")
    job.wait_for_steps()
    (job.path / "initial.safetensors").unlink()
    os.kill(job.pids("policy")[0], signal.SIGKILL)
    assert "cannot start from" in job.finish("failed")["error"]


@pytest.mark.parametrize(
    ("config", "settings", "cause"),
    [
        ("ppo/cartpole", {}, "observes 3 numbers, and this job's observes 4"),
        ("ppo/pendulum", {"model.hidden_sizes": "[8]"}, "model.hidden_sizes = [64, 64], and this"),
        ("ppo/pendulum", {"model.activation": "elu"}, "model.activation"),
        ("ppo/pendulum", {"model.normalize_observations": "false"}, "normalize_observations"),
        ("sac/pendulum", {}, 'set algorithm.name to "ppo" or "a2c"'),
    ],
)
def test_what_does_not_fit_is_refused(bench, source, config, settings, cause):
    flags = ["--config-path", CONFIGS / f"{config}.toml", *set_flags(PENDULUM | settings)]
    assert cause in refusal(bench.call("dispatch_job", *flags, "--init-from", source.path))
    assert not (bench.folder / "outputs").exists()


def test_slurm_refuses_what_it_can_before_a_python_environment_is_made(bench, source):
    flags = ["--target", "slurm", "--dry-run", "--init-from", source.path, "--config-path"]
    flags += [CONFIGS / "ppo/pendulum.toml", "--set", "env.id=gymnasium:Pendulum-v1"]
    assert "normalize_observations = true" in refusal(bench.call("dispatch_job", *flags))
    assert bench.call("dispatch_job", *flags, *set_flags(PENDULUM)).returncode == 0


def test_bad_flags_are_refused(bench, source):
    for flags, cause in [
        (["--init-from", "nowhere"], "--init-from nowhere: No such file"),
        (["--init-from", ""], "is empty"),
        (["--init-from", source.path, "--resume", source.path], "drop either"),
        (["--init-from", source.path, "--config-path", CONFIGS / "grpo/tiny.toml"], "environments"),
    ]:
        assert cause in refusal(bench.call("dispatch_job", *flags))


@pytest.mark.slow
def test_a_python_environment_is_fitted_once_it_is_known(bench):
    first = train_drift(bench, "ppo", "choices")
    job = train_drift(bench, "a2c", "choices", FROZEN, "--init-from", first.path)
    np.testing.assert_equal(networks(tensors(job)), networks(tensors(first)))
    flags = ["--config-path", "drift.toml", "--set", "env.kwargs.action=vector"]
    cause = refusal(bench.call("dispatch_job", *flags, "--init-from", first.path))
    assert "has 7 outputs for choices, and this job's has 2 for a vector" in cause
