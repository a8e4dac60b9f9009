"""Stable-Baselines3's PPO or SAC on one thread, with the settings of a resolved Troupe config."""

import math
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tools.bench.peer import Config, Policy, batch_size, minibatch_size, serve, total_steps

NAME = "Stable-Baselines3"
ENVIRONMENT = Path(__file__).resolve().parents[1] / "environment.yml"


def unsupported(config: Config) -> str | None:
    if config["algorithm"]["name"] not in ("ppo", "sac"):
        return "only its PPO and SAC are set up here"
    if config["optimizer"]["schedule"] == "adaptive":
        return "it has no adaptive learning rate"
    if config["algorithm"]["name"] == "sac" and config["optimizer"]["max_grad_norm"]:
        return "its SAC does not clip gradients"
    return None


def _schedule(config: Config, kind: str, first: float) -> float | Callable[[float], float]:
    if kind == "constant":
        return first
    # Troupe's schedules span total_env_steps even when total_iterations ends the job sooner.
    steps = total_steps(config)
    share = steps / (config["train"]["total_env_steps"] or steps)
    return lambda remaining: first * max(0.0, 1 - share * (1 - remaining))


def _adam_arguments(optimizer: Config) -> dict[str, Any]:
    return {
        "betas": (float(optimizer["beta1"]), float(optimizer["beta2"])),
        "eps": optimizer["epsilon"],
    }


def ppo_arguments(config: Config) -> dict[str, Any]:
    """All of PPO's arguments but the activation, which needs PyTorch."""
    algorithm, model, optimizer = config["algorithm"], config["model"], config["optimizer"]
    return {
        "seed": config["seed"],
        "device": "cpu",
        "n_steps": algorithm["steps_per_env"],
        "batch_size": minibatch_size(config),
        "n_epochs": algorithm["epochs"],
        "gamma": algorithm["gamma"],
        "gae_lambda": algorithm["gae_lambda"],
        "clip_range": _schedule(config, algorithm["clip_schedule"], algorithm["clip"]),
        "clip_range_vf": algorithm["value_clip"] or None,
        "normalize_advantage": algorithm["normalize_advantages"],
        "ent_coef": algorithm["entropy_weight"],
        "vf_coef": algorithm["value_weight"],
        "learning_rate": _schedule(config, optimizer["schedule"], optimizer["learning_rate"]),
        "max_grad_norm": optimizer["max_grad_norm"] or math.inf,
        "policy_kwargs": {
            "net_arch": {"pi": model["hidden_sizes"], "vf": model["hidden_sizes"]},
            "log_std_init": math.log(model["initial_std"]),
            "optimizer_kwargs": _adam_arguments(optimizer),
        },
    }


def sac_arguments(config: Config) -> dict[str, Any]:
    """All of SAC's arguments but the activation."""
    algorithm, optimizer = config["algorithm"], config["optimizer"]
    temperature = algorithm["temperature"]
    return {
        "seed": config["seed"],
        "device": "cpu",
        "train_freq": algorithm["steps_per_env"],
        "gradient_steps": round(algorithm["updates_per_step"] * batch_size(config)),
        "batch_size": algorithm["minibatch_size"],
        "buffer_size": config["replay"]["max_steps"],
        "learning_starts": algorithm["warmup_env_steps"],
        "gamma": algorithm["gamma"],
        "tau": algorithm["tau"],
        "ent_coef": f"auto_{temperature}" if algorithm["learn_temperature"] else temperature,
        "target_entropy": algorithm.get("target_entropy", "auto"),
        "learning_rate": _schedule(config, optimizer["schedule"], optimizer["learning_rate"]),
        "policy_kwargs": {
            "net_arch": config["model"]["hidden_sizes"],
            "optimizer_kwargs": _adam_arguments(optimizer),
        },
    }


def _make_agent(config: Config, envs: Any) -> Any:
    import torch
    from stable_baselines3 import PPO, SAC
    from stable_baselines3.common.vec_env import VecNormalize

    observations = config["model"]["normalize_observations"]
    rewards = config["algorithm"].get("normalize_rewards", False)
    if observations or rewards:
        gamma = config["algorithm"]["gamma"]
        envs = VecNormalize(envs, norm_obs=observations, norm_reward=rewards, gamma=gamma)
    is_sac = config["algorithm"]["name"] == "sac"
    arguments = sac_arguments(config) if is_sac else ppo_arguments(config)
    activations = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU, "elu": torch.nn.ELU}
    arguments["policy_kwargs"]["activation_fn"] = activations[config["model"]["activation"]]
    return (SAC if is_sac else PPO)("MlpPolicy", envs, **arguments)


def train_on(config: Config, envs: Any) -> tuple[float, Policy]:
    agent = _make_agent(config, envs)
    start = time.perf_counter()
    agent.learn(total_steps(config))
    seconds = time.perf_counter() - start

    def act(observations: Any) -> Any:
        if normaliser := agent.get_vec_normalize_env():
            observations = normaliser.normalize_obs(observations)
        return agent.predict(observations, deterministic=config["eval"]["deterministic"])[0]

    return seconds, act


def train(config: Config) -> tuple[float, Policy]:
    # NumPy's BLAS reads these when it is loaded.
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    import torch
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(1)
    env = config["env"]
    return train_on(config, make_vec_env(env["id"], env["num_envs"], seed=config["seed"]))


if __name__ == "__main__":
    serve(train)
