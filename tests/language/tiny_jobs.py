"""Small jobs of the tiny transformer."""

import json

TINY = "grpo/tiny"
# 10 prompts, so that an epoch ends in the middle of a batch and also at the end of one.
SMALL = {
    "data.validation_size": 324,
    "algorithm.prompts_per_batch": 4,
    "algorithm.group_size": 4,
    "eval.episodes": 8,
    "eval.every_iterations": 0,
    "train.total_iterations": 8,
}
LAUNCHER = """
import zlib
import troupe

def noise(completion, answer, prompt):
    return zlib.crc32((prompt + completion).encode()) / 2**32

{more}
troupe.launch(rewards={rewards})
"""


def noisy(bench):
    """Settings with a reward that always differs within a group."""
    (bench.folder / "rewards.py").write_text(LAUNCHER.partition("{more}")[0])
    return SMALL | {"reward.functions": f'["{bench.folder}/rewards.py:noise"]'}


def samples(run, occasion):
    paths = sorted((run.path / "samples").glob(f"{occasion}-prompt_*.jsonl"))
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]
