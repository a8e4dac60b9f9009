"""Tries an environment before a job starts, and says what its user should know."""

import time
from typing import Any

import gymnasium
import numpy as np

from troupe._envs import batch
from troupe._envs.batch import Batch
from troupe._envs.interface import layers, lookup
from troupe._envs.memory import Memory
from troupe._envs.singles import Singles

_STEPS = 2000
_SECONDS = 0.2
_OWN_STATISTICS = {
    "NormalizeObservation": "model.normalize_observations",
    "NormalizeReward": "algorithm.normalize_rewards",
}


def try_out(stepper: Singles | Batch, memory: Memory) -> list[str]:
    """Plays a little, so that a fault shows now, and returns the notices."""
    env = stepper.envs[0]
    leaves = stepper.interface.actions.leaves
    limited = lookup(env, "max_episode_length") or any(
        isinstance(layer, gymnasium.wrappers.TimeLimit) for layer in layers(env)
    )
    if leaves[0].choices is None:
        memory.actions[:] = [x for leaf in leaves for x in _nearest_zero(leaf.space)]
    stepper.reset(0, [0] * len(memory.rewards))
    deadline = time.monotonic() + _SECONDS
    for _ in range(_STEPS):
        stepper.step()
        limited = limited or memory.truncated.any()
        if limited or time.monotonic() > deadline:
            break

    notices = []
    if not limited and isinstance(stepper, Singles):
        notices.append(
            "it has no time limit that can be seen. If an episode may never end, set "
            "env.max_episode_steps, or each evaluation plays it for eval.max_episode_steps"
        )
    if isinstance(stepper, Batch) and batch.declared_mode(env) is None:
        notices.append(f'it has no metadata["autoreset_mode"], so {batch.mode_of(env)} is assumed')
    if groups := stepper.interface.unused_groups:
        notices.append(f"only the groups policy and critic are observed, not {', '.join(groups)}")
    for layer in layers(env):
        if key := _OWN_STATISTICS.get(type(layer).__name__):
            notices.append(
                f"the statistics of {type(layer).__name__} stay in each worker, out of reach of "
                f"checkpoints, evaluations and exports; use {key} instead"
            )
    return notices


def _nearest_zero(box: Any) -> Any:
    return np.zeros(box.shape).clip(box.low, box.high).ravel()
