"""Sets the workload up, and runs transformers and TRL on it: COMMAND CONFIG FOLDER [MICRO_BATCH].

It prints its result as a last line of JSON.
"""

import itertools
import json
import random
import resource
import sys
import time
import tomllib
from pathlib import Path
from typing import Any

import datasets
import torch
import transformers
import trl

from tools.bench.language.reward import noise

_WORDS = "the farmer sold seven red apples and bought a small boat before winter came".split()  # noqa: SIM905
_STOP = "<never>"


def prepare(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Saves prompts of the full length, and the model with a stop token that it does not write."""
    name = config["model"]["name_or_path"]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    # An id beyond the model's vocabulary cannot be sampled.
    tokenizer.add_special_tokens({"eos_token": _STOP})
    model.config.eos_token_id = model.generation_config.eos_token_id = tokenizer.eos_token_id
    model.save_pretrained(folder / "model")
    tokenizer.save_pretrained(folder / "model")

    length = config["data"]["max_prompt_tokens"]
    draw = random.Random(0)
    with (folder / "prompts.jsonl").open("w") as file:
        for _ in range(config["algorithm"]["prompts_per_batch"] * 16):
            ids = tokenizer(" ".join(draw.choices(_WORDS, k=length)))["input_ids"][:length]
            prompt = tokenizer.decode(ids)
            assert len(tokenizer(prompt)["input_ids"]) == length
            print(json.dumps({"prompt": prompt, "answer": ""}), file=file)
    return {"parameters": model.num_parameters()}


def _rows(folder: Path) -> list[dict[str, str]]:
    return [json.loads(line) for line in (folder / "prompts.jsonl").read_text().splitlines()]


def generate(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "model")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder / "model", dtype=torch.float32)
    prompts = [row["prompt"] for row in _rows(folder)[: config["algorithm"]["prompts_per_batch"]]]
    inputs = tokenizer(prompts, return_tensors="pt")
    seconds = []
    for _ in range(config["train"]["total_iterations"]):
        start = time.perf_counter()
        with torch.inference_mode():
            output = model.generate(
                **inputs,
                do_sample=True,
                top_k=0,
                num_return_sequences=config["algorithm"]["group_size"],
                max_new_tokens=config["generation"]["max_new_tokens"],
            )
        seconds.append(time.perf_counter() - start)
    tokens = output[:, inputs["input_ids"].shape[1] :].numel()
    return {"tokens_per_second": [tokens / span for span in seconds[1:]]}


def train(config: dict[str, Any], folder: Path, micro_batch: str) -> dict[str, Any]:
    algorithm = config["algorithm"]
    completions = algorithm["prompts_per_batch"] * algorithm["group_size"]
    ends: list[float] = []

    class Clock(transformers.TrainerCallback):  # type: ignore[misc]
        def on_step_end(self, *_: object, **__: object) -> None:
            ends.append(time.perf_counter())

    def reward(completions: list[str], **_: object) -> list[float]:
        return [noise(completion) for completion in completions]

    arguments = trl.GRPOConfig(
        output_dir=str(folder / "trl"),
        use_cpu=True,
        bf16=False,
        model_init_kwargs={"dtype": "float32"},
        gradient_checkpointing=config["model"]["activation_checkpointing"],
        num_generations=algorithm["group_size"],
        per_device_train_batch_size=int(micro_batch),
        gradient_accumulation_steps=completions // int(micro_batch),
        max_completion_length=config["generation"]["max_new_tokens"],
        max_steps=config["train"]["total_iterations"],
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trl.GRPOTrainer(
        model=str(folder / "model"),
        reward_funcs=reward,
        args=arguments,
        train_dataset=datasets.Dataset.from_list(_rows(folder)),
        callbacks=[Clock()],
    ).train()
    return {
        "step_seconds": [end - start for start, end in itertools.pairwise(ends)],
        "peak_bytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
    }


if __name__ == "__main__":
    command, config_path, place, *rest = sys.argv[1:]
    commands: dict[str, Any] = {"prepare": prepare, "generate": generate, "train": train}
    settings = tomllib.loads(Path(config_path).read_text())
    print(json.dumps(commands[command](settings, Path(place), *rest)))
