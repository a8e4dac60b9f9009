"""A worker's rows of the memory that rollout/python/crew.cc lays out."""

import dataclasses
import mmap
import os
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from troupe._envs.interface import Interface
from troupe._envs.spaces import Array

_FLAGS = ("terminated", "truncated", "idle")


@dataclasses.dataclass(frozen=True)
class Memory:
    actions: Array
    observations: Array  # These three are packed, so a float32 may be four pixels.
    critic_observations: Array
    final_observations: Array  # The critic's.
    rewards: Array
    terminated: Array
    truncated: Array
    idle: Array  # The step only reset the environment, and so belongs to no episode.
    descriptor: int = -1
    size: int = 0

    @classmethod
    def shared(
        cls, descriptor: int, size: int, arrays: Mapping[str, Sequence[int]], first: int, count: int
    ) -> Self:
        """`arrays` gives the offset of each, and its width."""
        os.set_inheritable(descriptor, False)
        block = mmap.mmap(descriptor, size)
        views = {}
        for name, (offset, width) in arrays.items():
            dtype = np.bool_ if name in _FLAGS else np.float32
            rows = np.frombuffer(block, dtype, (first + count) * width, offset)
            rows = rows.reshape(first + count, width)[first:]
            views[name] = rows[:, 0] if name in ("rewards", *_FLAGS) else rows
        return cls(**views, descriptor=descriptor, size=size)

    @classmethod
    def private(cls, interface: Interface, count: int) -> Self:
        shapes = {
            "actions": (count, interface.actions.width),
            "observations": (count, interface.policy.packed_width),
            "critic_observations": (count, interface.final.packed_width),
            "final_observations": (count, interface.final.packed_width),
            "rewards": (count,),
        }
        arrays = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
        return cls(**arrays, **{name: np.zeros(count, np.bool_) for name in _FLAGS})

    def put_frame(self, pixels: bytes) -> None:
        """Behind the arrays."""
        os.pwrite(self.descriptor, pixels, self.size)
