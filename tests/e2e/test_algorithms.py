"""Whole jobs of SAC, TD3, DDPG, DQN and A2C, with small networks."""

import os
import signal

import pytest
from safetensors import safe_open

from tests.e2e.jobs import CONFIGS, set_flags

SMALL = {"model.hidden_sizes": "64,64", "eval.every_iterations": 0, "eval.episodes": 200}
PENDULUM = SMALL | {"algorithm.minibatch_size": 100, "train.total_env_steps": 12_000}
EARLY = {"algorithm.warmup_env_steps": 1000}
# A random policy earns about -1,200 on Pendulum and 22 on CartPole.
LEARNING = {
    "sac/pendulum": (PENDULUM, -200),
    "td3/pendulum": (PENDULUM | EARLY | {"train.total_env_steps": 20_000}, -200),
    "ddpg/pendulum": (PENDULUM | EARLY | {"train.total_env_steps": 20_000}, -200),
    "dqn/cartpole": (SMALL, 100),
    "a2c/cartpole": (SMALL | {"train.total_env_steps": 60_000}, 100),
}
# The replay overflows, and episodes end inside batches.
STATEFUL = SMALL | {
    "env.num_envs": 5,
    "algorithm.steps_per_env": 30,
    "algorithm.minibatch_size": 16,
    "algorithm.warmup_env_steps": 200,
    "algorithm.updates_per_step": 0.1,
    "model.normalize_observations": "true",
    "replay.max_steps": 1000,
    "train.max_lag": 1,
    "train.total_env_steps": 3000,
    "eval.episodes": 5,
}


def saved_names(job):
    (shard,) = job.path.glob(f"checkpoints/iteration_{job.checkpoints()[-1]}/*.safetensors")
    with safe_open(shard, "numpy") as file:
        return file.keys()


@pytest.mark.parametrize("config", LEARNING)
def test_learns(bench, config):
    settings, floor = LEARNING[config]
    assert bench.train(settings, config=config).summary()["eval"]["mean_return"] >= floor


def test_sac_learns_on_two_learners_through_the_death_of_one(bench):
    settings = PENDULUM | {"env.num_envs": 2, "checkpoint.every_iterations": 0}
    job = bench.start(settings, config="sac/pendulum", learners=2)
    job.wait_for_steps(1000)
    os.kill(job.pids("policy")[0], signal.SIGKILL)
    assert job.finish()["eval"]["mean_return"] >= -200
    assert "Restarting policy" in job.output()
    assert "goes back" not in job.output()
    assert [line["replay/steps"] for line in job.metrics()] == list(range(100, 12_001, 100))
    assert sum(line["replay/updates"] for line in job.metrics()) == 11_900


@pytest.mark.parametrize("config", ["sac/pendulum", "dqn/cartpole"])
def test_neither_the_rollout_count_nor_a_resume_changes_a_bit(bench, config):
    unbroken = bench.train(STATEFUL, config=config, rollouts=1).summary()
    job = bench.train(STATEFUL | {"train.total_iterations": 9}, config=config, rollouts=3)
    assert any(name.startswith("replay/") for name in saved_names(job))
    bench.train({"train.total_iterations": 0}, "--resume", job.path, rollouts=2)
    assert job.summary()["weights_checksum"] == unbroken["weights_checksum"]


def test_a_resume_without_the_replay_refills_it_before_it_updates(bench):
    settings = STATEFUL | {"checkpoint.replay": "false", "train.total_iterations": 4}
    job = bench.train(settings, config="td3/pendulum")
    assert not any(name.startswith("replay/") for name in saved_names(job))
    bench.train({"train.total_iterations": 6}, "--resume", job.path)
    lines = [(line["replay/steps"], line["replay/updates"]) for line in job.metrics()]
    assert lines == [(150, 0), (300, 10), (450, 15), (600, 15), (150, 0), (300, 15)]


def test_any_algorithm_starts_with_no_config(bench):
    job = bench.train({"algorithm.name": "dqn", "train.total_iterations": 3})
    assert job.metrics()[-1]["replay/updates"] == 12


@pytest.mark.parametrize(
    ("config", "settings", "message"),
    [
        ("sac/pendulum", {"env.id": "CartPole-v1"}, 'use "ppo", "a2c" or "dqn"'),
        ("dqn/cartpole", {"env.id": "Pendulum-v1"}, '"sac", "td3" or "ddpg"'),
        ("ppo/cartpole", {"algorithm.name": "a2c"}, 'algorithm.epochs: "a2c" does not read'),
        ("sac/pendulum", {"replay.max_bytes": 2**20, "env.num_envs": 1000}, "a batch has 50000"),
    ],
)
def test_a_job_that_cannot_work_is_refused(bench, config, settings, message):
    flags = ["--config-path", CONFIGS / f"{config}.toml", *set_flags(settings)]
    result = bench.call("dispatch_job", *flags)
    assert result.returncode == 2
    assert message in result.stderr
