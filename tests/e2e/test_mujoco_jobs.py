"""MuJoCo environments and scenes, as whole jobs."""

from pathlib import Path

import pytest

from tests.e2e.jobs import ENDLESS

SMALL = {
    "env.num_envs": 5,
    "algorithm.steps_per_env": 32,
    "algorithm.minibatch_size": 32,
    "algorithm.epochs": 1,
    "model.hidden_sizes": 16,
    "train.total_env_steps": 640,  # What a schedule spans, wherever the job stops.
    "train.total_iterations": 4,
    "eval.episodes": 2,
}

WILD = """env.id = "managed"
[task]
physics_dt = 0.01
episode_seconds = 1
scene = { model = "mjcf", file = "robot.xml" }
actions.push = { scale = 1e20 }
terminations.time_out = { func = "time_out" }
rewards.alive = { func = "alive", weight = 1 }
observations.policy.speed = { signal = "joint_vel" }
"""


@pytest.mark.parametrize("config", ["ppo/hopper", "ppo/ant-velocity"])
def test_rollout_counts_threads_and_a_resume_leave_the_weights_as_they_are(bench, config):
    expected = bench.train(SMALL | {"rollout.threads": 1}, config=config, rollouts=1).summary()
    half = bench.train(SMALL | {"train.total_iterations": 2}, config=config, rollouts=3)
    resumed = bench.train(
        {"train.total_iterations": 4, "rollout.threads": 2}, "--resume", half.path
    )
    assert resumed.summary()["weights_checksum"] == expected["weights_checksum"]
    assert resumed.summary()["eval"] == expected["eval"]


def test_a_scene_beside_its_config_blows_up_and_leaves_no_litter(bench):
    folder = bench.folder / "robot"
    folder.mkdir()
    (folder / "job.toml").write_text(WILD)
    (folder / "robot.xml").write_text(
        '<mujoco><worldbody><body><joint/><geom size="0.1"/></body></worldbody></mujoco>'
    )
    job = bench.train(SMALL, "--config-path", "robot/job.toml")
    assert job.metrics()[-1]["termination/unstable"] == 1
    assert "MuJoCo: Nan, Inf or huge value" in job.logs()
    assert not list(bench.folder.rglob("MUJOCO*"))


def test_other_jobs_do_not_load_mujoco(bench):
    job = bench.start(ENDLESS)
    job.wait_for_steps()
    for pid in [job.process.pid, *job.pids()]:
        assert "libmujoco" not in Path(f"/proc/{pid}/maps").read_text()
    job.stop()


@pytest.mark.slow
def test_the_ant_learns_to_follow_its_commands(bench):
    job = bench.train(
        {"train.total_iterations": 72, "eval.episodes": 20}, config="ppo/ant-velocity"
    )
    metrics = job.summary()["eval"]["metrics"]
    assert metrics["termination/time_out"] >= 0.95
    # Standing still is off by 0.73.
    assert metrics["command/velocity_error"] <= 0.3
