"""Sample Factory's PPO in one process, with all the environments in one batch."""

import tempfile
import time
from pathlib import Path
from typing import Any

from tools.bench import machine, peer
from tools.bench.peer import Config, Policy

NAME = "Sample Factory"
ENVIRONMENT = Path(__file__).with_suffix(".yml")


def unsupported(config: Config) -> str | None:
    return peer.beyond_the_basics(config, ("ppo",))


def _make_batch(config: Config) -> Any:
    """All the environments as the agents of one."""
    import gymnasium
    import numpy

    envs = peer.vector_environment(config)

    class Batch(gymnasium.Env):  # type: ignore[misc]
        num_agents, is_multiagent = envs.num_envs, True
        observation_space = envs.single_observation_space
        action_space = envs.single_action_space

        def reset(self, **_: Any) -> Any:
            return envs.reset(seed=config["seed"])[0], {}

        def step(self, actions: Any) -> Any:
            seen, rewards, terminated, truncated, _ = envs.step(numpy.asarray(actions))
            return seen, rewards.astype("float32"), terminated, truncated, {}

    return Batch()


def _flags(config: Config, folder: str) -> list[str]:
    algorithm, model, optimizer = config["algorithm"], config["model"], config["optimizer"]
    flags = {
        "env": "batch",
        "train_dir": folder,
        "device": "cpu",
        "seed": config["seed"],
        # It stops an iteration after it has passed them.
        "train_for_env_steps": peer.total_steps(config) - peer.batch_size(config) - 1,
        "serial_mode": True,
        "async_rl": False,
        "batched_sampling": True,
        "num_workers": 1,
        "num_envs_per_worker": 1,
        "worker_num_splits": 1,
        "set_workers_cpu_affinity": False,
        "decorrelate_envs_on_one_worker": False,
        "use_rnn": False,
        "recurrence": 1,
        "actor_critic_share_weights": False,
        "nonlinearity": model["activation"],
        "adaptive_stddev": False,
        "initial_stddev": model["initial_std"],
        "normalize_input": False,
        "normalize_returns": False,
        "value_bootstrap": True,
        # Its minibatch holds whole rollouts. Several of them then make up an iteration.
        "rollout": min(algorithm["steps_per_env"], peer.minibatch_size(config)),
        "batch_size": peer.minibatch_size(config),
        "num_batches_per_epoch": peer.batch_size(config) // peer.minibatch_size(config),
        "shuffle_minibatches": True,
        "num_epochs": algorithm["epochs"],
        "gamma": algorithm["gamma"],
        "gae_lambda": algorithm["gae_lambda"],
        "ppo_clip_ratio": algorithm["clip"],
        "ppo_clip_value": algorithm["value_clip"] or 1e30,
        "exploration_loss_coeff": algorithm["entropy_weight"],
        "value_loss_coeff": algorithm["value_weight"],
        "learning_rate": optimizer["learning_rate"],
        "adam_eps": optimizer["epsilon"],
        "max_grad_norm": optimizer["max_grad_norm"],
    }
    words = [f"--{key}={value}" for key, value in flags.items()]
    return [*words, "--encoder_mlp_layers", *map(str, model["hidden_sizes"])]


def train(config: Config) -> tuple[float, Policy]:
    import torch
    from sample_factory.algo.runners.runner import AlgoObserver
    from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
    from sample_factory.envs.env_utils import register_env
    from sample_factory.train import make_runner

    times = []
    models: list[Any] = []

    class Timer(AlgoObserver):  # type: ignore[misc]
        def on_training_step(self, *_: Any) -> None:
            times.append(time.perf_counter())
            models[:] = [runner.learners[0].learner.actor_critic]  # It drops this when it stops.

    register_env("batch", _Maker(config))
    with tempfile.TemporaryDirectory() as folder:
        words = _flags(config, folder)
        _, runner = make_runner(parse_full_cfg(parse_sf_args(words)[0], words))
        runner.register_observer(Timer())
        runner.init()
        torch.set_num_threads(machine.core_count())
        start = time.perf_counter()
        if runner.run() != 0:
            raise SystemExit("Sample Factory failed")
    model = models[0].eval()
    if len(times) * peer.batch_size(config) != peer.total_steps(config):
        raise SystemExit(f"Sample Factory made {len(times)} updates, which is not the workload")

    def act(observations: Any) -> Any:
        with torch.no_grad():
            model({"obs": torch.as_tensor(observations)}, torch.zeros(len(observations), 1))
        chances = model.action_distribution()
        return (chances.means if hasattr(chances, "means") else chances.probs.argmax(1)).numpy()

    return times[-1] - start, act


class _Maker:
    """It is sent to the process that asks the environment for its spaces."""

    def __init__(self, config: Config) -> None:
        self._config = config

    def __call__(self, *_: Any, **__: Any) -> Any:
        return _make_batch(self._config)


if __name__ == "__main__":
    peer.serve(train)
