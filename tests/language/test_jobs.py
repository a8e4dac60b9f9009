"""Whole jobs that train the tiny transformer."""

import json
import os
import signal

import pytest

from tests.e2e.jobs import CONFIGS, set_flags, wait_until
from tests.language.tiny_jobs import LAUNCHER, SMALL, TINY, noisy, samples


def launcher(bench, more="", rewards="[noise]"):
    path = bench.folder / "launcher.py"
    path.write_text(LAUNCHER.format(more=more, rewards=rewards))
    return path


def kill_one(job, role, steps):
    job.wait_for_steps(steps)
    os.kill(job.pids(role)[0], signal.SIGKILL)


def test_grpo_learns_through_the_death_of_a_learner(bench):
    job = bench.start(config=TINY, learners=2)
    kill_one(job, "policy", 10 * 512)
    summary = job.finish()
    metrics = job.metrics()
    assert "policy 0 is gone" in job.logs()
    assert [line["iteration"] for line in metrics] == list(range(1, summary["iteration"] + 1))
    assert metrics[0]["validation/iteration"] == 0
    assert metrics[0]["validation/mean_return"] < 0.15
    assert summary["eval"]["episodes"] == 100
    assert summary["eval"]["mean_return"] > 0.9
    assert summary["eval"]["metrics"]["reward/exact_match"] == summary["eval"]["mean_return"]
    assert any(
        sample["completion"] == sample["prompt"][1] == sample["answer"]
        for sample in samples(job, f"validation_{summary['iteration']}")
    )


def test_ppo_improves_with_lag_through_the_death_of_a_rollout(bench):
    settings = {"algorithm.name": "ppo", "train.max_lag": 1}
    job = bench.start(settings, config=TINY, learners=2)
    kill_one(job, "rollout", 10 * 512)
    summary = job.finish()
    assert "rollout 0 is gone" in job.logs()
    assert summary["max_lag_seen"] == 1
    assert summary["eval"]["mean_return"] > job.metrics()[0]["validation/mean_return"] + 0.5


@pytest.mark.parametrize(
    "steps", [pytest.param([5], id="epoch-end"), pytest.param(range(1, 8), marks=pytest.mark.slow)]
)
def test_a_resume_sees_the_prompts_and_reaches_the_weights_of_an_unbroken_run(bench, steps):
    settings = noisy(bench) | {
        "train.max_lag": 1,
        "checkpoint.every_iterations": 1,
        "checkpoint.keep_last": 0,
        "samples.every_iterations": 1,
        "samples.prompts": 4,
        "rollout.threads": 1,
    }
    whole = bench.train(settings, config=TINY, rollouts=1)
    seen = [one["index"] for i in range(1, 6) for one in samples(whole, f"iteration_{i}")[::4]]
    assert sorted(seen[:10]) == sorted(seen[10:]) == list(range(10))
    assert seen[:10] != seen[10:]
    for step in steps:
        checkpoint = whole.path / f"checkpoints/iteration_{step}"
        resumed = bench.train({}, "--resume", checkpoint, rollouts=1)
        assert not samples(resumed, f"iteration_{step}")
        for later in range(step + 1, 9):
            assert samples(resumed, f"iteration_{later}") == samples(whole, f"iteration_{later}")
        assert resumed.summary()["weights_checksum"] == whole.summary()["weights_checksum"]


def test_the_sampler_and_the_learner_agree_at_any_temperature_over_many_syncs(bench):
    settings = {"generation.temperature": 0.6, "generation.top_p": 0.9, "model.lora.rank": 4}
    job = bench.train(noisy(bench) | settings | {"algorithm.kl_weight": 0.01}, config=TINY)
    metrics = job.metrics()
    assert all(line["policy/sampler_gap"] < 1e-5 for line in metrics)
    assert all(line["policy/clip_fraction"] == 0 for line in metrics)
    assert metrics[0]["policy/reference_kl"] < 1e-9 < metrics[-1]["policy/reference_kl"]

    (shard,) = job.path.glob("checkpoints/iteration_8/*.safetensors")
    content = shard.read_bytes()
    names = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    published = [name for name in names if name.startswith("policy/")]
    assert published
    assert all("lora_" in name for name in published)


def test_dapo_resamples_flat_groups_whatever_the_replica_counts(bench):
    settings = SMALL | {
        "algorithm.variant": "dapo",
        "algorithm.group_size": 8,
        "algorithm.max_resamples": 100,
        "train.total_iterations": 1,
        "samples.prompts": 4,
        "eval.episodes": 0,
    }
    one, three = (bench.train(settings, config=TINY, rollouts=count) for count in (1, 3))
    assert one.metrics()[0]["episode/flat_groups"] == 0
    assert one.metrics()[0]["episode/first_return"] < one.metrics()[0]["episode/return"]
    assert samples(one, "iteration_1") == samples(three, "iteration_1")


def test_rewards_that_fail_are_shown_and_stop_the_job_only_when_most_do(bench):
    more = """
import os
def fragile(completion, answer, prompt):
    if os.path.exists("broken") or noise(completion, answer, prompt) < 0.1:
        raise ValueError("no verdict")
    value = noise(completion, answer, prompt)
    return float("nan") if value < 0.15 else value
"""
    settings = SMALL | {"reward.functions": "[]", "train.total_iterations": 10**6}
    settings["algorithm.group_size"] = 16
    flags = set_flags(settings)
    config = CONFIGS / f"{TINY}.toml"
    script = launcher(bench, more, "[fragile]")
    job = bench.dispatch("--config-path", config, *flags, script)
    wait_until(lambda: "no verdict" in job.output(), "the failure to be shown")
    job.wait_for_steps(3 * 64)
    (bench.folder / "broken").touch()
    summary = job.finish("failed")
    assert "reward.max_failure_fraction" in summary["error"]
    assert "fragile" in summary["error"]
    assert job.checkpoints()[-1] == summary["iteration"] >= 3
    assert 0 < max(line["episode/failed_rewards"] for line in job.metrics()) <= 0.5
    assert job.metrics()[0]["optimizer/grad_norm"] > 0


@pytest.mark.parametrize("period", [0, 1], ids=["last", "periodic"])
def test_rewards_that_fail_in_validation_stop_the_job(bench, period):
    script = bench.folder / "launcher.py"
    script.write_text(
        "import troupe\n"
        "def picky(completion, answer):\n"
        "    return 1 / int(answer)\n"
        "rows = [{'prompt': '123=', 'answer': str(number)} for number in range(9)]\n"
        "troupe.launch(dataset=rows[1:], validation_dataset=rows[:1], rewards=[picky])\n"
    )
    config = bench.folder / "job.toml"
    config.write_text(
        f'model = {{name_or_path = "{CONFIGS}/grpo/tiny", initialize = "random"}}\n'
        "generation.max_new_tokens = 2\n"
        "algorithm = {prompts_per_batch = 2, group_size = 2}\n"
        f"train.total_iterations = 2\neval.every_iterations = {period}\n"
    )
    summary = bench.dispatch("--config-path", config, script).finish("failed")
    assert "validation's rewards failed" in summary["error"]
    assert summary["iteration"] == (0 if period else 2)


def test_a_batch_that_teaches_nothing_is_pointed_out(bench):
    (bench.folder / "rewards.py").write_text("def same(completion, answer):\n    return 1\n")
    job = bench.train(SMALL | {"reward.functions": '["rewards.py:same"]'}, config=TINY)
    assert job.output().count("the batch taught nothing") == 1


def test_eval_scores_the_held_out_prompts_as_the_job_did(bench):
    job = bench.train(SMALL | {"train.total_iterations": 2, "eval.episodes": 40}, config=TINY)
    samples = {path: path.stat().st_mtime_ns for path in (job.path / "samples").iterdir()}
    result = job.troupe("eval", "--json")
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    assert {key: found[key] for key in job.summary()["eval"]} == job.summary()["eval"]
    assert samples == {path: path.stat().st_mtime_ns for path in (job.path / "samples").iterdir()}
    assert "nothing that draws it" in job.troupe("eval", "--video").stderr
    refusal = job.troupe("eval", "--set", "data.validation_prompts=0")
    assert (refusal.returncode, "held no prompts out" in refusal.stderr) == (2, True)
