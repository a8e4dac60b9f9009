"""The test's end of bridge_driver.cc."""

import json
import subprocess
import types
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
SAMPLES = "tests.rollout.sample_envs"


class BridgeError(Exception):
    pass


class Bridge:
    def __init__(self, driver, settings):
        words = [f"{key}={value}" for key, value in settings.items()]
        self.process = subprocess.Popen(
            [driver, *words], cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.spaces = json.loads(self.process.stdout.readline())["spaces"]

    def ask(self, verb, argument=None):
        print(json.dumps({verb: argument}), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        if "error" in answer:
            raise BridgeError(answer["error"])
        return answer

    def start(self, count, first=0, step=0, evaluates=False, renders=False):
        self._count = count
        shape = {"first": first, "count": count, "evaluates": evaluates, "renders": renders}
        self.ask("make", shape)
        return self.reset(step)

    def reset(self, step=0):
        return self._buffers(self.ask("reset", step))

    def step(self, actions):
        return self._buffers(self.ask("step", np.ravel(actions).tolist()))

    def _buffers(self, answer):
        rows = {
            name: np.float32(values).reshape(self._count, -1) for name, values in answer.items()
        }
        for name in ("rewards", "terminated", "truncated", "returns", "lengths"):
            rows[name] = rows[name][:, 0]
        return types.SimpleNamespace(**rows)
