"""Environments that speak torch tensors. They are in this folder because its Python has PyTorch."""

import sys

import numpy as np
import pytest

from tests.rollout.bridge import ROOT

REACH = "tests.language.isaac_like:Reach"


@pytest.mark.parametrize(
    ("has_final", "clock"), [(True, 5), pytest.param(False, 4, marks=pytest.mark.slow)]
)
def test_groups_terms_time_outs_and_extras(bridge, has_final, clock):
    link = bridge(
        REACH, python__executable=sys.executable, env__kwargs__compute_final_obs=has_final
    )
    assert [(t["name"], t["shape"]) for t in link.spaces["observation_terms"]] == [
        ("goal", [2]),
        ("bias", [1]),
    ]
    assert link.spaces["action_terms"] == [{"name": "effort", "shape": [2]}]
    goals = link.start(3).observations[:, :2]
    for _ in range(5):
        last = link.step(goals + 1)
    assert last.truncated.all() and not last.terminated.any()
    assert last.returns == pytest.approx([-10] * 3)
    np.testing.assert_array_equal(last.final, [[*goal, 0, clock] for goal in goals])
    assert (last.critic[:, 3] == 0).all() and (last.observations[:, :2] != goals).all()
    notes = link.ask("notes")
    assert notes["env/Episode_Reward/reach"] == pytest.approx(-2)
    assert notes["env/Curriculum/level"] == 2


@pytest.mark.slow
def test_a_tensor_of_pixels_is_an_image(bridge):
    link = bridge("tests.language.isaac_like:Watch", python__executable=sys.executable)
    assert link.spaces["observation_terms"][0]["channels_first"]
    link.start(2)
    for _ in range(5):
        last = link.step(np.zeros((2, 2)))
    np.testing.assert_array_equal(last.final, [np.repeat([250, 251, 252], 100)] * 2)
    np.testing.assert_array_equal(last.observations, [np.repeat([0, 1, 2], 100)] * 2)


@pytest.mark.slow
def test_ppo_learns_in_one(bench):
    settings = {
        "env.id": REACH,
        "env.num_envs": 256,
        "python.executable": sys.executable,
        "algorithm.steps_per_env": 10,
        "algorithm.minibatch_size": 256,
        "train.total_iterations": 30,
    }
    job = bench.train(settings, "--repo-root-path", ROOT)
    # Doing nothing earns -3.3.
    assert job.summary()["eval"]["mean_return"] > -0.3
    assert "env/Episode_Reward/reach" in job.metrics()[-1]
    assert "not debug" in job.output()
