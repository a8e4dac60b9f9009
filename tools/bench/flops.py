"""The arithmetic that a workload cannot do without, and the rate at which this machine could."""

import itertools
from pathlib import Path

from tools.bench import harness, machine, peer, table
from tools.bench.peer import Config

# Inputs, and the actions or choices.
_SPACES = {"CartPole-v1": (4, 2), "Pendulum-v1": (3, 1)}
_LIBRARIES = {"OpenBLAS": ("openblas.yml", "numpy"), "MKL": ("environment.yml", "torch")}
_SGEMM = """
import importlib, sys, timeit
library, size = importlib.import_module(sys.argv[1]), 2048
a, b, c = (library.ones((size, size), dtype=library.float32) for _ in range(3))
print(2 * size**3 / min(timeit.repeat(lambda: library.matmul(a, b, out=c), number=1, repeat=12)))
"""


def sgemm_rate() -> tuple[float, str]:
    """FLOP/s on all cores in the best of several large products, and the library that gave it."""
    threads = [f"{name}_NUM_THREADS={machine.core_count()}" for name in ("OPENBLAS", "MKL", "OMP")]
    rates = []
    for name, (environment, module) in _LIBRARIES.items():
        python = harness.python_of(Path(__file__).with_name(environment))
        # A pinned kernel would understate the machine.
        clean = ["env", "-u", "OPENBLAS_CORETYPE", "-u", "OPENBLAS_L2_SIZE", *threads]
        rates.append((harness.figure_from([*clean, python, "-c", _SGEMM, module]), name))
    return max(rates)


def rate_and_share(per_second: float, sgemm: float) -> str:
    return f"{table.figure(per_second / 1e9)} ({per_second / sgemm:.0%})"


class _Network:
    """The FLOPs of its matrix products, for one row."""

    def __init__(self, inputs: int, hidden: list[int], outputs: int) -> None:
        self.forward = sum(2 * a * b for a, b in itertools.pairwise([inputs, *hidden, outputs]))
        # Forward, and the gradients of its weights, which need none of its inputs.
        self.training = 3 * self.forward - 2 * inputs * hidden[0]


def useful_flops(config: Config) -> int | None:
    """Matrix products alone: no activation, loss, optimiser or correction for lag counts."""
    algorithm, hidden = config["algorithm"], config["model"]["hidden_sizes"]
    if config["env"]["id"] not in _SPACES or not hidden:
        return None
    inputs, actions = _SPACES[config["env"]["id"]]
    steps = peer.total_steps(config)
    if algorithm["name"] == "ppo":
        networks = [_Network(inputs, hidden, actions), _Network(inputs, hidden, 1)]
        return int(steps * sum(n.forward + algorithm["epochs"] * n.training for n in networks))
    if algorithm["name"] != "sac":
        return None
    actor, critic = _Network(inputs, hidden, 2 * actions), _Network(inputs + actions, hidden, 1)
    # Each of two critics gives a target, is trained, and takes the actor's gradient there and back.
    row = actor.forward + actor.training + 2 * (3 * critic.forward + critic.training)
    updates = (steps - algorithm["warmup_env_steps"]) * algorithm["updates_per_step"]
    return int(steps * actor.forward + updates * algorithm["minibatch_size"] * row)


def grpo_step_flops(config: Config, parameters: int) -> int:
    """Two for each parameter to generate a token, and six to train on it. A prompt counts once."""
    algorithm = config["algorithm"]
    completions = algorithm["group_size"] * config["generation"]["max_new_tokens"]
    tokens = algorithm["prompts_per_batch"] * (config["data"]["max_prompt_tokens"] + completions)
    return int(8 * parameters * tokens)
