"""PufferLib's trainer in one process, with all the environments in one batch."""

import contextlib
import io
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from tools.bench import machine, peer
from tools.bench.peer import Config, Policy

NAME = "PufferLib"
ENVIRONMENT = Path(__file__).with_suffix(".yml")

# It clips rewards to -1 and 1, so larger ones are scaled to fit.
_LARGEST_REWARDS = {"CartPole-v1": 1.0, "Pendulum-v1": 16.3}


def unsupported(config: Config) -> str | None:
    if config["env"]["id"] not in _LARGEST_REWARDS:
        return "the scale of this environment's rewards is not set up for it"
    return peer.beyond_the_basics(config, ("ppo",))


def install(python: Path) -> bool:
    """Compiles it against this environment's PyTorch, without its games and their downloads."""
    flags = ["--quiet", "--no-build-isolation", "--no-deps"]
    command = [str(python), "-m", "pip", "install", *flags, "pufferlib==3.0.0"]
    with tempfile.TemporaryDirectory() as folder:
        # Without the games, its setup.py reads this name and never sets it.
        Path(folder, "sitecustomize.py").write_text("__builtins__['c_extension_paths'] = []")
        # It would use any nvcc on PATH.
        variables = {"NO_OCEAN": "1", "PYTHONPATH": folder, "PATH": str(python.parent)}
        done = subprocess.run(command, env=os.environ | variables, stdout=sys.stderr)
    return done.returncode == 0


def _make_batch(config: Config) -> Any:
    import pufferlib

    envs = peer.vector_environment(config)
    largest = _LARGEST_REWARDS[config["env"]["id"]]

    class Batch(pufferlib.PufferEnv):  # type: ignore[misc]
        num_agents = envs.num_envs
        single_observation_space = envs.single_observation_space
        single_action_space = envs.single_action_space

        def reset(self, seed: int) -> Any:
            self.observations[:] = envs.reset(seed=seed)[0]
            return self.observations, []

        def step(self, actions: Any) -> Any:
            self.observations[:], rewards, terminated, truncated, _ = envs.step(actions)
            self.rewards[:] = rewards / largest
            self.terminals[:] = terminated | truncated  # It reads no other flag.
            return self.observations, self.rewards, self.terminals, self.truncations, []

    return Batch()


def _make_policy(config: Config, batch: Any) -> Any:
    import torch
    from pufferlib.pytorch import layer_init

    model, space = config["model"], batch.single_action_space
    activation = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU, "elu": torch.nn.ELU}
    sizes = [batch.single_observation_space.shape[0], *model["hidden_sizes"]]

    def network(outputs: int, gain: float) -> Any:
        layers = []
        for pair in itertools.pairwise(sizes):
            layers += [layer_init(torch.nn.Linear(*pair)), activation[model["activation"]]()]
        return torch.nn.Sequential(*layers, layer_init(torch.nn.Linear(sizes[-1], outputs), gain))

    class ActorCritic(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.actor = network(space.shape[0] if space.shape else space.n, 0.01)
            self.critic = network(1, 1)
            self.log_std = torch.nn.Parameter(torch.full(space.shape, model["initial_std"]).log())

        def forward(self, observations: Any, _state: Any) -> Any:
            outputs = self.actor(observations)
            if space.shape:
                outputs = torch.distributions.Normal(outputs, self.log_std.exp(), False)
            return outputs, self.critic(observations)

        forward_eval = forward

    return ActorCritic()


def _settings(config: Config) -> Config:
    algorithm, optimizer = config["algorithm"], config["optimizer"]
    return {
        "env": config["env"]["id"],
        "seed": config["seed"],
        "device": "cpu",
        "precision": "float32",
        "cpu_offload": False,
        "torch_deterministic": False,
        "compile": False,
        "use_rnn": False,
        "data_dir": ".",
        "checkpoint_interval": 1 << 30,
        "total_timesteps": peer.total_steps(config),
        "batch_size": peer.batch_size(config),
        "minibatch_size": peer.minibatch_size(config),
        "max_minibatch_size": peer.minibatch_size(config),
        # Its minibatch holds whole segments, of which it needs several to be varied.
        "bptt_horizon": min(algorithm["steps_per_env"], peer.minibatch_size(config) // 8),
        "update_epochs": algorithm["epochs"],
        "prio_alpha": 0,
        "prio_beta0": 0,
        "vtrace_rho_clip": 1,
        "vtrace_c_clip": 1,
        "gamma": algorithm["gamma"],
        "gae_lambda": algorithm["gae_lambda"],
        "clip_coef": algorithm["clip"],
        "vf_clip_coef": algorithm["value_clip"] or 1e30,
        "vf_coef": 2 * algorithm["value_weight"],  # It halves the squared error.
        "ent_coef": algorithm["entropy_weight"],
        "optimizer": "adam",
        "anneal_lr": False,
        "learning_rate": optimizer["learning_rate"],
        "adam_beta1": optimizer["beta1"],
        "adam_beta2": optimizer["beta2"],
        "adam_eps": optimizer["epsilon"],
        "max_grad_norm": optimizer["max_grad_norm"] or 1e30,
    }


def train(config: Config) -> tuple[float, Policy]:
    # Importing it leaves a link in the current folder, and training it draws on the terminal.
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        import torch
        from pufferlib.pufferl import PuffeRL

        torch.manual_seed(config["seed"])
        torch.set_num_threads(machine.core_count())
        batch = _make_batch(config)
        policy = _make_policy(config, batch)
        trainer = PuffeRL(_settings(config), batch, policy)
        trainer.utilization.stop()  # Its thread would keep the process alive.
        start = time.perf_counter()
        while trainer.global_step < peer.total_steps(config):
            trainer.evaluate()
            trainer.train()
        seconds = time.perf_counter() - start

    def act(observations: Any) -> Any:
        with torch.no_grad():
            outputs = policy.actor(torch.as_tensor(observations))
        return (outputs if batch.single_action_space.shape else outputs.argmax(1)).numpy()

    return seconds, act


if __name__ == "__main__":
    peer.serve(train)
