"""The numbers that environments report in `info`, as sums and counts."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

_MAX_NAMES = 1000


class Logs:
    def __init__(self) -> None:
        self._parts: dict[str, list[Any]] = {}

    def add(self, name: str, value: Any) -> None:
        """Takes a number or an array of them, and passes over anything else."""
        if isinstance(value, np.ndarray) and value.dtype == np.object_:
            for item in value.flat:  # Gymnasium's vectors keep NumPy's booleans so.
                self.add(name, item)
            return
        if isinstance(value, numbers.Real):
            total, count = float(value), 1
        elif hasattr(value, "detach"):
            # It stays a tensor, since reading it would wait for the GPU at every step.
            total, count = value.detach().float().sum(), value.numel()
        elif isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
            total, count = float(value.sum(dtype=np.float64)), value.size
        else:
            return
        if name in self._parts or len(self._parts) < _MAX_NAMES:
            part = self._parts.setdefault(name, [0.0, 0])
            part[0] = part[0] + total
            part[1] += count

    def add_log(self, log: Any) -> None:
        """Takes info["log"]. Gymnasium's vectors put a mask, `_NAME`, beside each array."""
        for name, value in log.items() if isinstance(log, Mapping) else ():
            if not str(name).startswith("_"):
                mask = log.get(f"_{name}")
                masked = mask is not None and isinstance(value, np.ndarray)
                self.add(f"env/{name}", value[mask] if masked else value)

    def take(self) -> list[tuple[str, float, int]]:
        parts = [(name, float(total), count) for name, (total, count) in self._parts.items()]
        self._parts.clear()
        return [part for part in parts if math.isfinite(part[1])]
