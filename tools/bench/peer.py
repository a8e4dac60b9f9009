"""What every peer does alike: reading a resolved Troupe config, and scoring what it has trained."""

import json
import math
import sys
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

type Config = dict[str, Any]
type Policy = Callable[[Any], Any]  # From a batch of observations to one of actions, in NumPy.

_EVAL_SEED_OFFSET = 1 << 30  # Beyond the seeds of the training environments.


def batch_size(config: Config) -> int:
    return int(config["env"]["num_envs"] * config["algorithm"]["steps_per_env"])


def minibatch_size(config: Config) -> int:
    batch = batch_size(config)
    most: int = config["algorithm"]["minibatch_size"] or batch
    return math.ceil(batch / math.ceil(batch / most))


def total_steps(config: Config) -> int:
    train = config["train"]
    limits = [train["total_env_steps"], train["total_iterations"] * batch_size(config)]
    return min((limit for limit in limits if limit), default=1_000_000)


def beyond_the_basics(config: Config, algorithms: tuple[str, ...]) -> str | None:
    """For a peer that is set up for no more than the shipped workloads need."""
    algorithm = config["algorithm"]
    if algorithm["name"] not in algorithms:
        return f"only its {' and '.join(algorithms).upper()} is set up here"
    schedules = {config["optimizer"]["schedule"], algorithm.get("clip_schedule", "constant")}
    if schedules != {"constant"}:
        return "no schedule is set up for it"
    if config["model"]["normalize_observations"] or algorithm.get("normalize_rewards"):
        return "no normaliser is set up for it"
    return None if config["eval"]["deterministic"] else "it is scored only on its likeliest actions"


def vector_environment(config: Config) -> Any:
    """All the environments, in NumPy where Gymnasium 0.29 has that."""
    import gymnasium

    name = config["env"]["id"]
    vectorised = gymnasium.spec(name).vector_entry_point is not None
    return gymnasium.make_vec(name, config["env"]["num_envs"], "custom" if vectorised else "sync")


def _mean_return(config: Config, policy: Policy) -> float | None:
    """Over the first episode of each of many environments, so that short ones count no more."""
    import gymnasium
    import numpy

    episodes = config["eval"]["episodes"]
    if episodes == 0:
        return None
    envs = [gymnasium.make(config["env"]["id"]) for _ in range(episodes)]
    first_seed = _EVAL_SEED_OFFSET + config["seed"] * episodes
    seen = {env: env.reset(seed=first_seed + index)[0] for index, env in enumerate(envs)}
    total = 0.0
    while seen:
        for env, action in zip(list(seen), policy(numpy.stack(list(seen.values()))), strict=True):
            seen[env], reward, terminated, truncated, _ = env.step(action)
            total += float(reward)
            if terminated or truncated:
                del seen[env]
    return float(total / episodes)


def serve(train: Callable[[Config], tuple[float, Policy]]) -> None:
    """Takes the arguments CONFIG RESULT. `train` times its first step to its last update."""
    config_path, result_path = map(Path, sys.argv[1:])
    config = tomllib.loads(config_path.read_text())
    seconds, policy = train(config)
    result = {"train_seconds": seconds, "mean_return": _mean_return(config, policy)}
    result_path.write_text(json.dumps(result))
