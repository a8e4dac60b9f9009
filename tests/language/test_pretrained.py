"""SmolLM2-135M-Instruct, from the hub. The arithmetic takes a quarter of an hour on two cores."""

import json
from pathlib import Path

import pytest
from safetensors import safe_open

from tests.e2e import jobs
from tests.e2e.jobs import CONFIGS, MAIN, set_flags
from tests.e2e.slurm import needs_slurm
from tests.e2e.slurm_jobs import submit_all

pytestmark = pytest.mark.slow

LAUNCHERS = CONFIGS.parent / "tools/dataset"
GSM8K = Path(__file__).resolve().parents[3] / "shared/data/gsm8k"
FIVE_STEPS = [
    *("--config-path", CONFIGS / "grpo/gsm8k.toml"),
    *MAIN,
    *set_flags(
        {
            "algorithm.prompts_per_batch": 2,
            "algorithm.group_size": 4,
            "generation.max_new_tokens": 128,
            "train.total_iterations": 5,
            "eval.episodes": 4,
            "eval.every_iterations": 0,
            # So small a model seldom scores, and would then have no gradient to check.
            "algorithm.entropy_weight": 0.001,
        }
    ),
    *(LAUNCHERS / "gsm8k_grpo.py", "--data-dir", GSM8K),
]
needs_gsm8k = pytest.mark.skipif(not GSM8K.exists(), reason=f"there is no {GSM8K}")


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    monkeypatch.setattr(jobs, "PATIENCE_SECONDS", 3600)


def check_five_steps(run):
    metrics = run.metrics()
    assert [line["episode/count"] for line in metrics] == [8] * 5
    assert all(0 < line["optimizer/grad_norm"] < 100 for line in metrics)
    assert all(line["policy/sampler_gap"] < 1e-3 for line in metrics)
    assert run.summary()["eval"]["episodes"] == 4
    sample = json.loads((run.path / "samples/iteration_1-prompt_0.jsonl").open().readline())
    assert "####" in sample["answer"]
    assert sample["completion"].count(" ") > 3
    (shard,) = run.path.glob("checkpoints/iteration_5/*.safetensors")
    with safe_open(shard, "pt") as file:
        assert file.get_tensor("learner/adam/steps") == 5


@needs_gsm8k
def test_gsm8k_trains_on_this_host(bench):
    job = bench.dispatch(*FIVE_STEPS)
    job.finish()
    check_five_steps(job)


@needs_gsm8k
@needs_slurm
def test_gsm8k_trains_on_slurm(slurm_bench):
    (run,) = submit_all(slurm_bench, "--target", "slurm", "--set", "device=cpu", *FIVE_STEPS)
    jobs.wait_until((run.path / "summary.json").exists, "the job to end")
    run.finish()
    check_five_steps(run)


def test_arithmetic_gains_twenty_points(bench):
    flags = ["--config-path", CONFIGS / "grpo/arithmetic.toml", *MAIN]
    job = bench.dispatch(*flags, LAUNCHERS / "arithmetic.py")
    after = job.finish()["eval"]
    before = job.metrics()[0]
    for scorer in ("reward/exact_match", "reward/last_number"):
        print(f"{scorer}: {before[f'validation/{scorer}']:.3f} to {after['metrics'][scorer]:.3f}")
    assert after["episodes"] == 500
    assert after["metrics"]["reward/exact_match"] >= before["validation/reward/exact_match"] + 0.2
