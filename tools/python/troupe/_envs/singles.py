"""Steps ordinary environments, one after another."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from troupe._envs import faults
from troupe._envs.interface import Interface
from troupe._envs.logs import Logs
from troupe._envs.memory import Memory
from troupe._errors import InputError, shorten


class Singles:
    def __init__(self, envs: Sequence[Any], memory: Memory, one_episode: bool) -> None:
        self.envs = envs
        self.interface = Interface(envs[0], batched=False)
        self.logs = Logs()
        self._memory = memory
        self._one_episode = one_episode
        self._first = 0
        self._stale = True  # The memory may hold the end of an episode.
        self._playing: list[int] = []

    def reset(self, first: int, seeds: Sequence[int]) -> None:
        """Starts one environment for each seed. `first` is the job's index of the first."""
        self._first = first
        self._stale = True
        self._playing = list(range(len(seeds)))
        self._observe([self._reset(row, seed) for row, seed in enumerate(seeds)], self._playing)

    def step(self) -> None:
        memory, playing = self._memory, self._playing
        if self._stale:
            memory.rewards[:] = memory.terminated[:] = memory.truncated[:] = 0
            self._stale = False
        if not playing:
            return
        actions = self.interface.actions.for_each(memory.actions)
        observations, rewards, ended = [], [], []
        for row in playing:
            try:
                result = self.envs[row].step(actions[row])
                if type(result) is not tuple or len(result) != 5:
                    faults.expect(result, *faults.STEP_RESULT)
                observation, reward, terminated, truncated, info = result
                if info and "log" in info:
                    self.logs.add_log(info["log"])
                if terminated or truncated:
                    self._end(row, observation, bool(terminated), info)
                    ended.append(row)
            except (Exception, SystemExit) as error:
                raise faults.raised(f"environment {self._first + row}, in step", error) from None
            if (terminated or truncated) and not self._one_episode:
                observation = self._reset(row, None)
            observations.append(observation)
            rewards.append(reward)
        rows = slice(None) if len(playing) == len(self.envs) else playing
        try:
            memory.rewards[rows] = rewards
        except (ValueError, TypeError):
            memory.rewards[rows] = [_number(reward) for reward in rewards]
        self._observe(observations, rows)
        if ended and self._one_episode:
            self._playing = [row for row in playing if row not in ended]

    def _reset(self, row: int, seed: int | None) -> Any:
        try:
            result = self.envs[row].reset() if seed is None else self.envs[row].reset(seed=seed)
            faults.expect(result, *faults.RESET_RESULT)
        except (Exception, SystemExit) as error:
            raise faults.raised(f"environment {self._first + row}, in reset", error) from None
        return result[0]

    def _end(self, row: int, observation: Any, terminated: bool, info: Any) -> None:
        # An episode that ends by itself at its time limit has no future to estimate.
        (self._memory.terminated if terminated else self._memory.truncated)[row] = True
        self._stale = True
        self._memory.final_observations[row] = self.interface.final.of_each([observation])[0]
        if info and "is_success" in info:
            self.logs.add("episode/success", info["is_success"])

    def _observe(self, observations: Sequence[Any], rows: slice | list[int]) -> None:
        if not observations:
            return
        self._memory.observations[rows] = self.interface.policy.of_each(observations)
        if self.interface.critic:
            self._memory.critic_observations[rows] = self.interface.critic.of_each(observations)


def _number(reward: Any) -> float:
    try:
        return float(np.asarray(reward).item())
    except (ValueError, TypeError):
        raise InputError(f"its reward is {shorten(repr(reward))}; return one number") from None
