"""Updates through convolutions and TorchScript modules, beside the same ones in plain PyTorch."""

import copy
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from torch import nn

from tests.language import reference_algorithms
from tests.language.algorithm_driver import A2C, DDPG, DQN, ON_POLICY, SAC, TD3, Space, compare

# A row has a number, two stacked frames with their channels last, a choice of three, and an image
# with its channels first.
TERMS = """
    observation_terms { shape: [1] }
    observation_terms { shape: [9, 8, 3] history: 2 image: true }
    observation_terms { choices: [3] }
    observation_terms { shape: [2, 8, 10] image: true channels_first: true }
"""
WIDTHS = [1, 2 * 9 * 8 * 3, 3, 2 * 8 * 10]
CNN = {"cnn.channels": [4, 3], "cnn.kernel_sizes": [3, 2], "cnn.strides": [2, 1], "cnn.features": 7}
MODULES = {"actor_module": "networks/actor.pt", "critic_module": "networks/critic.pt"}
PPO = ON_POLICY | {"name": "ppo", "epochs": 2}
SLOW = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit")


def encoder(depth, flat):
    layers = [nn.Conv2d(depth, 4, 3, 2), nn.ReLU(), nn.Conv2d(4, 3, 2), nn.ReLU(), nn.Flatten()]
    layers += [nn.Linear(flat, 7), nn.ReLU()]
    for layer in layers:
        if hasattr(layer, "weight"):
            nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(*layers)


class Actor(nn.Module):
    def __init__(self, actions, outputs):
        super().__init__()
        self.frames, self.picture = encoder(6, 3 * 3 * 2), encoder(2, 3 * 2 * 3)
        self.mlp = reference_algorithms.mlp(7 + 7 + 4 + actions, outputs).float()

    def forward(self, frames, picture, numbers):
        return self.mlp(torch.cat([self.frames(frames), self.picture(picture), numbers], 1))


class Critic(Actor):
    def forward(self, frames, picture, numbers, action):
        features = [self.frames(frames), self.picture(picture), numbers, action]
        return self.mlp(torch.cat(features, 1)).squeeze(1)


class OfRows(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, rows):
        widths = [*WIDTHS, rows.shape[-1] - sum(WIDTHS)]
        number, frames, choice, picture, action = rows.flatten(0, -2).split(widths, 1)
        frames = torch.cat(frames.view(-1, 2, 9, 8, 3).unbind(1), -1).permute(0, 3, 1, 2)
        given = [frames / 255, picture.view(-1, 2, 8, 10) / 255, torch.cat([number, choice], 1)]
        return self.body(*given, *[action] * (widths[-1] > 0)).view(*rows.shape[:-1], -1)


@dataclass
class Pixels(Space):
    observations: int = sum(WIDTHS)
    scripts: Path | None = None

    def text(self):
        return super().text() + TERMS

    def network(self, inputs, outputs):
        actions = inputs - self.observations
        body = (Critic if actions else Actor)(actions, outputs)
        if self.scripts:
            path = self.scripts / MODULES["critic_module" if outputs == 1 else "actor_module"]
            path.parent.mkdir(exist_ok=True)
            torch.jit.script(copy.deepcopy(body)).save(path)
        return OfRows(body).double()

    def tensors_of(self, network):
        body = network.body
        if self.scripts:
            return {f"module.{name}": tensor for name, tensor in body.named_parameters()}
        tensors = reference_algorithms.mlp_tensors(body.mlp)
        for index, layers in enumerate([body.frames, body.picture]):
            for name, at in [("convolutions.0", 0), ("convolutions.1", 2), ("features", 5)]:
                weight = layers[at].weight
                kernel = weight.permute(2, 3, 1, 0) if weight.dim() == 4 else weight.T
                tensors[f"images.{index}.{name}.kernel"] = kernel
                tensors[f"images.{index}.{name}.bias"] = layers[at].bias
        return tensors

    def is_pixel(self):
        return torch.tensor([False, True, False, True]).repeat_interleave(torch.tensor(WIDTHS))

    def observe(self, numbers):
        pixels, is_pixel = torch.randint(256, numbers.shape), self.is_pixel()
        packed = [numbers[..., ~is_pixel].view(torch.uint8), pixels[..., is_pixel].byte()]
        return numbers.where(~is_pixel, pixels), torch.cat(packed, -1)


@pytest.mark.parametrize(
    ("algorithm", "scripted", "learners"),
    [
        (PPO, False, 2),
        (SAC, False, 1),
        (TD3, True, 2),
        pytest.param(A2C, False, 5, marks=SLOW),
        pytest.param(TD3, False, 3, marks=SLOW),
        pytest.param(DDPG, False, 1, marks=SLOW),
        pytest.param(DQN, False, 2, marks=SLOW),
        pytest.param(PPO, True, 5, marks=SLOW),
        pytest.param(A2C, True, 1, marks=SLOW),
        pytest.param(SAC, True, 1, marks=SLOW),
        pytest.param(DDPG, True, 1, marks=SLOW),
        pytest.param(DQN, True, 1, marks=SLOW),
    ],
    ids=lambda value: value["name"] if isinstance(value, dict) else None,
)
def test_updates_match_pytorch(build_dir, tmp_path, algorithm, scripted, learners):
    chooses = algorithm["name"] in ("dqn", "a2c")
    space = Pixels(1, [4]) if chooses else Pixels(3)
    space.scripts = tmp_path if scripted else None
    model = dict(MODULES if scripted else CNN)
    if algorithm["name"] == "dqn":
        model.pop("critic_module", None)
    model["normalize_observations"] = "updates_per_step" in algorithm
    if "tau" in algorithm:
        algorithm = algorithm | {"tau": 0.8}  # So that even a target's first layer moves.
    compare(build_dir, tmp_path, algorithm, space, {"model": model}, learners)
