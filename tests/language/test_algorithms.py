"""Iterations of each algorithm for environments, beside the same ones in plain PyTorch."""

import pytest

from tests.language.algorithm_driver import A2C, DDPG, DQN, ON_POLICY, SAC, TD3, Space, compare

BOX, DISCRETE, BRANCHES = Space(3), Space(1, [4]), Space(3, [2, 5, 3])
PRIVILEGED = Space(2, critic_observations=9)
CLIPPED = {"optimizer": {"max_grad_norm": 0.1, "schedule": "linear"}}
NORMALISED = {"model": {"normalize_observations": True}}
MAIN = {"sac": (SAC, BOX), "td3": (TD3, BOX), "ddpg": (DDPG, BOX), "dqn": (DQN, DISCRETE)}
MAIN |= {"a2c": (A2C, BRANCHES)}
VARIANTS = {
    "sac-fixed-temperature": (SAC | {"learn_temperature": False}, Space(1), {}),
    "sac-privileged": (SAC | {"target_entropy": 0.5}, PRIVILEGED, NORMALISED),
    "td3-privileged": (TD3, PRIVILEGED, CLIPPED),
    "dqn-clipped": (DQN, DISCRETE, CLIPPED | NORMALISED),
    "a2c-box": (A2C, BOX, CLIPPED),
    "a2c-discrete": (A2C, DISCRETE, {}),
    "ppo-branches": (ON_POLICY | {"name": "ppo", "epochs": 4}, BRANCHES, {}),
}


@pytest.mark.parametrize("name", MAIN)
@pytest.mark.parametrize(
    ("backend", "learners"), [("fused", 1), ("fused", 5), ("libtorch", 1), ("kernels", 2)]
)
def test_updates_match_pytorch(build_dir, tmp_path, name, backend, learners):
    compare(build_dir, tmp_path, *MAIN[name], {"model": {"backend": backend}}, learners)


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_match_pytorch(build_dir, tmp_path, name):
    compare(build_dir, tmp_path, *VARIANTS[name], learners=2)
