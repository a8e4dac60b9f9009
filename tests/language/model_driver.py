"""Calls models/language through model_driver.cc, and makes inputs for it."""

import json
import random
import typing

import torch
from torch.testing import assert_close

from tests.language.models import VOCABULARY

FAMILIES = ["llama", "qwen2", "qwen3"]
ADAMW = {"lr": 0.01, "betas": (0.8, 0.95), "eps": 1e-3, "weight_decay": 0.1}
LORA = {"lora_rank": 3, "lora_alpha": 5.0}


class RefusedError(Exception):
    pass


class Piece(typing.NamedTuple):
    name: str
    shape: list[int]  # Of the whole.
    box: tuple[slice, slice]
    values: torch.Tensor  # A matrix.


def pieces(arrays, path):
    """Reads what the verb "write" wrote."""
    data = torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.uint8)
    for name, shape, (top, bottom, left, right), bfloat16, size, _ in arrays:
        values = data[:size].clone().view(torch.bfloat16 if bfloat16 else torch.float32)
        box = slice(top, bottom), slice(left, right)
        yield Piece(name, shape, box, values.view(bottom - top, right - left))
        data = data[size:]


class Driver:
    def __init__(self, process, scratch):
        self.process = process
        self.scratch = scratch

    def __call__(self, verb, **arguments):
        print(json.dumps({"verb": verb} | arguments, default=str), file=self.process.stdin)
        self.process.stdin.flush()
        reply = json.loads(self.process.stdout.readline())
        if "error" in reply:
            raise RefusedError(reply["error"])
        return reply["result"]

    def start(self, folder, **spec):
        self("model", folder=folder, **spec)
        self("initialize")

    def start_generator(self, folder, **spec):
        """With the trained model's weights."""
        self("generator", folder=folder, **spec)
        self("weights", name="sent")
        self("load_generator", weights="sent")

    def train(self, groups, step=1):
        self("zero")
        self("accumulate", groups=groups, log_probs=slopes(groups).tolist())
        self("step", step=step, **ADAMW)

    def held(self, name):
        arrays = self("write", name=name, path=self.scratch)
        return {
            piece.name: piece.values.view(piece.shape) for piece in pieces(arrays, self.scratch)
        }

    def addresses(self, name):
        return [array[-1] for array in self("write", name=name, path=self.scratch)]

    def get(self, verb, **arguments):
        self(verb, name=verb, **arguments)
        return self.held(verb)

    def put(self, name, tensors, offset=0):
        data = b"".join(tensor.view(torch.uint8).numpy().tobytes() for tensor in tensors.values())
        self.scratch.write_bytes(bytes(offset) + data)
        arrays = [
            [key, list(tensor.shape), tensor.dtype == torch.bfloat16, tensor.nbytes]
            for key, tensor in tensors.items()
        ]
        self("read", name=name, path=self.scratch, arrays=arrays, offset=offset)
        return arrays


def text(length, seed=0, vocabulary=VOCABULARY):
    return random.Random(f"{length} {seed}").choices(range(vocabulary), k=length)


def ragged_groups(shapes=((5, (1, 4, 9)), (1, (3,)), (37, (2, 20, 1)), (6, (1,))), **options):
    return [
        (text(prompt, **options), [text(length, prompt, **options) for length in lengths])
        for prompt, lengths in shapes
    ]


def slopes(groups, seed=0):
    count = sum(len(completion) for _, completions in groups for completion in completions)
    return torch.randn(count, generator=torch.Generator().manual_seed(seed)) / count


def column(columns, name="log_probs"):
    return torch.tensor(columns[name])


def near(actual, expected, tolerance=5e-5):
    assert_close(actual, expected, atol=tolerance, rtol=0)


def same(actual, expected):
    assert_close(actual, expected, atol=0, rtol=0)
