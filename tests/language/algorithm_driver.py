"""Trains through algorithm_driver.cc and through reference_algorithms.py, and compares the two."""

import json
import subprocess
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.language import reference_algorithms

STEPS, ENVS, ITERATIONS = 9, 4, 3


@dataclass
class Space:
    actions: int
    choices: list[int] = field(default_factory=list)
    observations: int = 5
    critic_observations: int = 0

    def text(self):
        if len(self.choices) == 1:
            actions = f"action_choices: {self.choices[0]}"
        elif self.choices:
            actions = f"action_branches: {self.choices}"
        else:
            actions = f"action_low: {[-2] * self.actions} action_high: {[3] * self.actions}"
        critic = f"critic_observation_size: {self.critic_observations}"
        return f"observation_size: {self.observations} {critic} {actions}"

    # test_networks.py has other kinds of these.
    network = staticmethod(reference_algorithms.mlp)
    tensors_of = staticmethod(reference_algorithms.mlp_tensors)

    def is_pixel(self):
        return torch.tensor(False)

    def observe(self, numbers):
        """Made-up observations, and the same as a fragment holds them."""
        return numbers, numbers


ON_POLICY = {"gae_lambda": 0.8, "entropy_weight": 0.05, "normalize_advantages": False}
# Six updates in all, from a replay that overflows. A minibatch is several of a network's tiles.
OFF_POLICY = {"minibatch_size": 101, "warmup_env_steps": 12, "updates_per_step": 0.0625}
SAC = OFF_POLICY | {"name": "sac", "tau": 0.3, "temperature": 0.4}
DDPG = OFF_POLICY | {"name": "ddpg", "tau": 0.3}
TD3 = DDPG | {"name": "td3", "target_noise": 0.8, "target_noise_clip": 0.9, "actor_delay": 2}
DQN = OFF_POLICY | {"name": "dqn", "target_every_env_steps": 100}
A2C = ON_POLICY | {"name": "a2c"}


def make_config(algorithm, changes):
    config = {
        "seed": 5,
        "env": {"num_envs": ENVS},
        "algorithm": algorithm | {"steps_per_env": STEPS, "gamma": 0.9},
        "model": {"hidden_sizes": [19, 11], "activation": "relu"},
        # With this epsilon a step is nearly proportional to the gradient, so the weights show any
        # error in it.
        "optimizer": {"learning_rate": 0.2, "epsilon": 1.0, "max_grad_norm": 0},
        "train": {"total_iterations": ITERATIONS, "max_lag": 1},
    }
    if "updates_per_step" in algorithm:
        config["replay"] = {"max_steps": 80}
    return config | {table: config[table] | keys for table, keys in changes.items()}


def as_toml(config):
    tables = {name: keys for name, keys in config.items() if name != "seed"}
    lines = [f"{t}.{k} = {json.dumps(v)}" for t, keys in tables.items() for k, v in keys.items()]
    return "\n".join([f"seed = {config['seed']}", *lines])


def make_batch(space):
    """A fragment's columns, and the same with what follows each step worked out."""
    endings = torch.randint(8, (STEPS, ENVS))
    terminated, truncated = endings <= 1, (endings == 1) | (endings == 2)
    actions = torch.rand(STEPS, ENVS, space.actions) * 2 - 1
    if space.choices:
        actions = torch.stack([torch.randint(n, (STEPS, ENVS)) for n in space.choices], -1).float()
    batch = {"actions": actions, "rewards": 1 + torch.randn(STEPS, ENVS)}
    batch |= {"log_probs": -1 - 3 * torch.rand(STEPS, ENVS)}
    batch |= {"terminated": terminated, "truncated": truncated}
    columns = {name: column.reshape(STEPS, ENVS, -1) for name, column in batch.items()}
    for name in ["episode_returns", "episode_lengths"]:
        columns[name] = torch.ones(int((terminated | truncated).sum()), 1)
    groups = [("policy", "", space.observations), ("critic", "critic_", space.critic_observations)]
    for group, prefix, size in groups:
        if size == 0:
            batch |= {prefix + name: batch[name] for name in ["observations", "successors"]}
            continue
        seen, columns[f"observations/{group}"] = space.observe(
            0.5 + 2 * torch.randn(STEPS + 1, ENVS, size)
        )
        finals, columns[f"final_observations/{group}"] = space.observe(
            torch.randn(int(truncated.sum()), size)
        )
        successors = seen[1:].clone()
        successors[truncated] = finals
        batch |= {f"{prefix}observations": seen, f"{prefix}successors": successors}
    columns = {k: v.byte() if v.dtype == torch.bool else v for k, v in columns.items()}
    batch = {k: v if v.dtype == torch.bool else v.double() for k, v in batch.items()}
    return columns, SimpleNamespace(**batch)


def compare(build_dir, folder, algorithm, space, changes, learners=1):
    torch.manual_seed(0)
    config = make_config(algorithm, changes)
    reference = reference_algorithms.BY_NAME[algorithm["name"]](config, space)
    before = reference.tensors()
    # The targets are left for Troupe to copy.
    given = {k: v.float() for k, v in before.items() if not k.startswith("target_")}
    columns, batches = zip(*[make_batch(space) for _ in range(ITERATIONS)], strict=True)
    for index, some in enumerate(columns):
        given |= {f"batch{index}/{name}": column.clone() for name, column in some.items()}
    save_file(given, folder / "input")
    (folder / "job.toml").write_text(as_toml(config))
    command = [build_dir / "testbin/algorithm_driver", folder / "job.toml", space.text()]
    command += [folder / "input", str(learners), folder / "output"]
    metrics = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    ours = load_file(folder / "output")

    reference.train(batches)
    for name, after in reference.tensors().items():
        moved = float((after - before[name]).abs().max())
        assert moved > 2e-5 or algorithm.get("learn_temperature") is False, name
        tolerance = 2e-7 + 2e-4 * moved
        torch.testing.assert_close(ours[name].double(), after, rtol=0, atol=tolerance, msg=name)
    assert reference.metrics()
    for name, value in reference.metrics().items():
        assert metrics[name] == pytest.approx(value, rel=1e-4, abs=1e-5), name
