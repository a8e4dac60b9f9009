"""Steps a batch of environments: one of Gymnasium's vectors, or one like Isaac Lab's."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from troupe._envs import faults
from troupe._envs.interface import Interface, lookup
from troupe._envs.logs import Logs
from troupe._envs.memory import Memory
from troupe._envs.spaces import Array, to_numpy
from troupe._errors import InputError

_SAME_STEP, _NEXT_STEP, _DISABLED = "SameStep", "NextStep", "Disabled"


def declared_mode(env: Any) -> str | None:
    # The attribute comes first, because vectors of one class share their metadata.
    mode = lookup(env, "autoreset_mode") or (lookup(env, "metadata") or {}).get("autoreset_mode")
    name: str | None = getattr(mode, "value", mode)
    if name not in (None, _SAME_STEP, _NEXT_STEP, _DISABLED):
        raise InputError(f"its autoreset_mode is {mode!r}; use a gymnasium.vector.AutoresetMode")
    return name


def mode_of(env: Any) -> str:
    return declared_mode(env) or (_NEXT_STEP if isinstance(env, VectorEnv) else _SAME_STEP)


class Batch:
    def __init__(self, env: Any, memory: Memory) -> None:
        self.envs = [env]
        self.interface = Interface(env, batched=True)
        self.logs = Logs()
        self._env = env
        self._memory = memory
        self._count = len(memory.rewards)
        if (count := lookup(env, "num_envs")) not in (None, self._count):
            raise InputError(f"asked for num_envs = {self._count}, it made {count}; pass it on")
        self._mode = mode_of(env)
        # These, since they have had modes, can be reset in part before their next step would do it.
        # Others may ignore the mask, and wrappers count on that step.
        if declared_mode(env) == _NEXT_STEP and type(env) in (SyncVectorEnv, AsyncVectorEnv):
            self._mode = _DISABLED
        self._torch_device = None
        self._name = ""

    def reset(self, first: int, seeds: Sequence[int]) -> None:
        """Starts them all, though an evaluation may have seeds, and a use, for only some."""
        self._name = f"environments {first} to {first + self._count - 1}"
        each = isinstance(getattr(self._env, "unwrapped", None), SyncVectorEnv | AsyncVectorEnv)
        padded = [*seeds, *range(self._count - len(seeds))]
        observations = self._call(faults.RESET_RESULT, seed=padded if each else padded[0])[0]
        sample = self.interface.policy.leaves[0].pick(observations)
        self._torch_device = sample.device if hasattr(sample, "detach") else None
        self._observe(observations)
        self._memory.terminated[:] = self._memory.truncated[:] = self._memory.idle[:] = False

    def step(self) -> None:
        memory = self._memory
        actions = self.interface.actions.for_batch(memory.actions, self._convert)
        observations, rewards, terminated, truncated, info = self._call(faults.STEP_RESULT, actions)
        rewards = self._column("reward", rewards)
        terminated = self._column("terminated", terminated) != 0
        truncated = (self._column("truncated", truncated) != 0) & ~terminated
        ended = terminated | truncated
        self._log(info, ended)

        # Where this step only reset an environment, that stays in its last state, unpaid, and ends
        # again. So no step leads from one episode into the next.
        idle = np.zeros_like(ended)
        if self._mode == _NEXT_STEP:
            idle = (memory.terminated | memory.truncated) & ~memory.idle
        memory.idle[:] = idle
        memory.rewards[:] = np.where(idle, 0, rewards)
        memory.terminated[:] = np.where(idle, memory.terminated, terminated)
        memory.truncated[:] = np.where(idle, memory.truncated, truncated)

        if not ended.any():
            self._observe(observations)
        elif self._mode == _SAME_STEP:
            memory.final_observations[ended] = self._final_rows(info, ended)
            self._observe(observations)
        else:
            self._observe(observations)
            memory.final_observations[ended] = self._critic_rows()[ended]
            if self._mode == _DISABLED:
                options = {"reset_mask": self._convert(ended.copy())}
                self._observe(self._call(faults.RESET_RESULT, options=options)[0], ended)

    def _call(self, form: Sequence[str], *args: Any, **kwargs: Any) -> Any:
        try:
            result = getattr(self._env, form[0])(*args, **kwargs)
            faults.expect(result, *form)
        except (Exception, SystemExit) as error:
            raise faults.raised(f"{self._name}, in {form[0]}", error) from None
        return result

    def _convert(self, array: Array) -> Any:
        if self._torch_device is None:
            return array
        return sys.modules["torch"].as_tensor(array, device=self._torch_device)

    def _column(self, name: str, values: Any) -> Array:
        column = to_numpy(values)
        if column.size != self._count:
            raise InputError(f"its {name} has the shape {column.shape}, not ({self._count},)")
        return column.reshape(self._count)

    def _observe(self, observations: Any, rows: Any = slice(None)) -> None:
        interface, memory = self.interface, self._memory
        memory.observations[rows] = interface.policy.of_batch(observations, self._count)[rows]
        if interface.critic:
            critic = interface.critic.of_batch(observations, self._count)
            memory.critic_observations[rows] = critic[rows]

    def _critic_rows(self) -> Array:
        memory = self._memory
        return memory.critic_observations if self.interface.critic else memory.observations

    def _final_rows(self, info: Any, ended: Array) -> Array:
        final = info.get("final_obs") if isinstance(info, Mapping) else None
        if final is None or (self.interface.critic and _lacks_critic(final)):
            return self._critic_rows()[ended]  # The one before is the nearest that there is.
        if isinstance(final, list) or getattr(final, "dtype", None) == np.object_:
            return self.interface.final.of_each([final[row] for row in np.flatnonzero(ended)])
        return self.interface.final.of_batch(final, self._count)[ended]

    def _log(self, info: Any, ended: Array) -> None:
        if not isinstance(info, Mapping):
            return
        final = info.get("final_info")
        for part in (info, final) if isinstance(final, Mapping) else (info,):
            self.logs.add_log(part.get("log"))
        last = final if isinstance(final, Mapping) else info
        if "is_success" in last and ended.any():
            self.logs.add("episode/success", self._column("is_success", last["is_success"])[ended])


def _lacks_critic(final: Any) -> bool:
    return isinstance(final, Mapping) and "critic" not in final
