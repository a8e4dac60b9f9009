"""The methods that rollout/python/ calls."""

import contextlib
import random
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from troupe._envs import faults
from troupe._envs.batch import Batch
from troupe._envs.interface import Interface, lookup
from troupe._envs.memory import Memory
from troupe._envs.recipe import Recipe, Request
from troupe._envs.singles import Singles
from troupe._envs.spaces import to_numpy
from troupe._envs.trial import try_out
from troupe._errors import InputError
from troupe._launcher import help_of


def _seed_globals(seed: int) -> None:
    """For environments that draw from the global generators rather than from their own."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


class EnvService:
    """Call `look_up` or `inspect` alone; or `make`, `attach`, `reset`, and then the rest."""

    _envs: list[Any]
    _batched: bool
    _memory: Memory
    _stepper: Singles | Batch

    def launcher_help(self, argv: list[str]) -> str:
        return help_of(argv)

    def look_up(self, request: Mapping[str, Any]) -> None:
        Recipe(Request(**request))

    def inspect(self, request: Mapping[str, Any], count: int) -> dict[str, Any]:
        """`count` is for a batch."""
        recipe = Recipe(Request(**request))
        count = count if recipe.batched else 1
        found = self._make(recipe, count, renders=False)
        self._use(Memory.private(Interface(self._envs[0], self._batched), count), False)
        notices = try_out(self._stepper, self._memory)
        return found | {"notices": notices}

    def make(
        self, request: Mapping[str, Any], count: int, renders: bool, seed: int = 0
    ) -> dict[str, Any]:
        recipe = Recipe(Request(**request))
        _seed_globals(seed)
        return self._make(recipe, count, renders)

    def attach(self, memory: Mapping[str, Any], one_episode: bool) -> None:
        self._use(Memory.shared(**memory), one_episode)

    def reset(self, first: int, seeds: Sequence[int]) -> None:
        for seed in seeds[:1]:
            _seed_globals(seed)
        self._stepper.reset(first, seeds)

    def step(self) -> None:
        self._stepper.step()

    def take_logs(self) -> list[tuple[str, float, int]]:
        return self._stepper.logs.take()

    def render(self) -> dict[str, float]:
        env = self._envs[0]
        try:
            frames = env.render()
            frame = to_numpy(frames[0] if isinstance(frames, tuple) else frames)
        except NotImplementedError:
            frame = np.empty(0)
        except Exception as error:
            raise faults.raised("in render", error) from None
        frame = frame[0] if frame.ndim == 4 else frame
        if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype != np.uint8:
            raise InputError(
                'it draws no picture; have it take render_mode = "rgb_array", and return from '
                "render an array of uint8 with the shape (height, width, 3)"
            )
        self._memory.put_frame(frame[:, :, :3].tobytes())
        rate = (lookup(env, "metadata") or {}).get("render_fps") or 0
        return {"height": frame.shape[0], "width": frame.shape[1], "frames_per_second": float(rate)}

    def close(self) -> None:
        for env in self._envs:
            with contextlib.suppress(Exception):  # The process is about to end in any case.
                env.close()

    def _make(self, recipe: Recipe, count: int, renders: bool) -> dict[str, Any]:
        self._batched = recipe.batched
        self._envs = (
            [recipe.make(count, renders)]
            if recipe.batched
            else [recipe.make(renders=renders and row == 0) for row in range(count)]
        )
        spaces = Interface(self._envs[0], self._batched).describe()
        return {"batched": self._batched, "spaces": spaces}

    def _use(self, memory: Memory, one_episode: bool) -> None:
        self._memory = memory
        self._stepper = (
            Batch(self._envs[0], memory)
            if self._batched
            else Singles(self._envs, memory, one_episode)
        )
