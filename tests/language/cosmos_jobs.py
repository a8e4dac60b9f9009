"""A job of the tiny transformer in Cosmos-RL's format."""

import json
import tomllib

from tests.e2e.jobs import CONFIGS, Run, set_flags

TINY = CONFIGS / "grpo/tiny"
ON_THE_CPU = {"device": "cpu", "model.initialize": "random"}
JOB = f"""redis = "6000"

[train]
output_dir = "trained"
train_batch_per_replica = 3
max_num_steps = 8
compile = true

[train.train_policy]
type = "grpo"
dataset = {{ name = "{TINY}/middle.csv", test_size = 10 }}
reward_function = "exact_match"
temperature = 0.8

[policy]
model_name_or_path = "{TINY}"
model_max_length = 16
parallelism.tp_size = 1

[rollout]
n_generation = 4
max_response_length = 3
parallelism.tp_size = 1
"""


def dispatch(bench, text, settings, *flags):
    (bench.folder / "cosmos.toml").write_bytes(text.encode())
    flags = ["--config-path", "cosmos.toml", "--json", *set_flags(ON_THE_CPU | settings), *flags]
    return bench.call("dispatch_job", *flags)


def finished(bench, result):
    assert result.returncode == 0, result.stderr
    run = Run(bench, json.loads(result.stdout)["run"])
    assert run.summary()["status"] == "succeeded"
    return run, tomllib.loads((run.path / "config.toml").read_text())
