"""Stable-Baselines3 on every core, with CartPole as one NumPy batch behind a VecEnv of ours."""

from typing import Any

from tools.bench import machine, peer
from tools.bench.peer import Config, Policy
from tools.bench.peers import sb3

NAME = "Stable-Baselines3, batched"
ENVIRONMENT = sb3.ENVIRONMENT


def unsupported(config: Config) -> str | None:
    if config["env"]["id"] != "CartPole-v1":
        return "Gymnasium has only CartPole as a NumPy batch"
    return sb3.unsupported(config)


def _make_batch(config: Config) -> Any:
    import gymnasium
    import numpy
    from stable_baselines3.common.vec_env import VecEnv

    envs = gymnasium.make_vec(config["env"]["id"], config["env"]["num_envs"], "vector_entry_point")

    class Batch(VecEnv):  # type: ignore[misc]
        def reset(self) -> Any:
            return envs.reset(seed=config["seed"])[0]

        def step_async(self, actions: Any) -> None:
            self.actions = actions

        def step_wait(self) -> Any:
            seen, rewards, terminated, truncated, _ = envs.step(self.actions)
            infos: list[dict[str, Any]] = [{}] * self.num_envs
            for index in numpy.flatnonzero(truncated & ~terminated):
                infos[index] = {"TimeLimit.truncated": True, "terminal_observation": seen[index]}
            # Gymnasium would spend the next step on the reset, and SB3 expects it in this one.
            ended = terminated | truncated
            envs.state[:, ended] = envs.np_random.uniform(envs.low, envs.high, (4, ended.sum()))
            envs.steps[ended], envs.prev_done[:] = 0, False
            return envs.state.T.astype("float32"), rewards, ended, infos

        def get_attr(self, *_: Any) -> list[None]:
            return [None] * self.num_envs

        close = set_attr = env_method = env_is_wrapped = get_attr  # Training needs none.

    return Batch(envs.num_envs, envs.single_observation_space, envs.single_action_space)


def train(config: Config) -> tuple[float, Policy]:
    import torch

    torch.set_num_threads(machine.core_count())
    return sb3.train_on(config, _make_batch(config))


if __name__ == "__main__":
    peer.serve(train)
