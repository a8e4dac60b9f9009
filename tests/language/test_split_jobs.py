"""Whole jobs whose replicas have several ranks, beside the same jobs on one."""

import os
import shutil
import signal

import pytest
import torch

from tests.e2e.jobs import CONFIGS, Bench, is_gone, wait_until
from tests.language.checkpoints import read_checkpoint
from tests.language.models import make_model
from tests.language.tiny_jobs import TINY, noisy, samples

slow = pytest.mark.slow
# With this epsilon a step is nearly proportional to the gradient, so that rounding stays rounding.
# The limit on the norm is met at every step. Shards make different numbers of passes.
THREE_STEPS = {
    "model.initialize": "pretrained",
    "algorithm.prompts_per_batch": 5,
    "algorithm.kl_weight": 0.05,
    "optimizer.learning_rate": 0.5,
    "optimizer.epsilon": 1,
    "optimizer.max_grad_norm": 0.1,
    "train.micro_batch_tokens": 12,
    "train.total_iterations": 3,
    "checkpoint.every_iterations": 1,
    "samples.prompts": 8,
    "generation.max_new_tokens": 6,
}


def layout(tp=1, shards=1, rollout_tp=1):
    return {
        "policy.parallelism.tp_size": tp,
        "policy.parallelism.dp_shard_size": shards,
        "rollout.parallelism.tp_size": rollout_tp,
    }


@pytest.fixture(scope="module")
def runs(build_dir, tmp_path_factory):
    """Trains each combination once."""
    bench = Bench(build_dir / "bin", tmp_path_factory.mktemp("split"))
    done = {}

    def run(family, sizes=(), learners=1, rollouts=1, more=()):
        folder = bench.folder / family
        if not folder.exists():
            make_model(folder, family, vocab_size=13, eos_token_id=11)
            for name in ["tokenizer.json", "tokenizer_config.json"]:
                shutil.copy(CONFIGS / "grpo/tiny" / name, folder)
        key = (family, sizes, learners, rollouts, more)
        if key not in done:
            settings = noisy(bench) | THREE_STEPS | {"model.name_or_path": folder}
            settings |= layout(*sizes) | dict(more)
            done[key] = bench.train(settings, config=TINY, learners=learners, rollouts=rollouts)
        return done[key]

    yield run
    bench.close()


def state(run, iteration=3):
    tensors = read_checkpoint(run.path / f"checkpoints/iteration_{iteration}")
    return {
        name: value for name, value in tensors.items() if name.startswith(("policy", "learner"))
    }


def assert_same_training(run, whole):
    """Adam's first moment is a weighted sum of the three gradients."""
    for ours, theirs in zip(run.metrics()[::-1], whole.metrics()[::-1], strict=False):
        assert theirs["optimizer/grad_norm"] > THREE_STEPS["optimizer.max_grad_norm"]
        for name in ["loss/total", "optimizer/grad_norm", "policy/entropy", "episode/return"]:
            assert ours[name] == pytest.approx(theirs[name], rel=1e-4, abs=1e-6), name
        assert ours["episode/count"] == theirs["episode/count"]
        assert ours["policy/sampler_gap"] < 1e-5
    found, expected, earlier = state(run), state(whole), state(whole, 1)
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        if name.startswith("policy/"):
            assert not torch.equal(tensor, earlier[name]), name
        # Against the change, which is far smaller than a weight. A key's bias has no gradient.
        tolerance = 2e-7 * tensor.abs().max() + 1e-3 * (tensor - earlier[name]).abs().max() + 1e-9
        assert (found[name] - tensor).abs().max() <= tolerance, name
    greedy = [[one["tokens"] for one in samples(job, "validation_3")] for job in (run, whole)]
    assert greedy[0] == greedy[1] != []


LAYOUTS = {
    "tp2": ((2, 1, 2), 1),
    "tp4": ((4, 1, 4), 1),
    "shard2": ((1, 2, 1), 1),
    "tp2-shard2-twice": ((2, 2, 2), 2),
}


@pytest.mark.parametrize(
    ("family", "name"),
    [
        pytest.param(
            family, name, marks=[] if (family, name) == ("qwen3", "tp2-shard2-twice") else slow
        )
        for family in ["llama", "qwen2", "qwen3"]
        for name in LAYOUTS
    ],
)
def test_a_split_job_trains_and_generates_as_one_rank_does(runs, family, name):
    sizes, learners = LAYOUTS[name]
    split = runs(family, sizes, learners)
    assert len(split.metrics()) == 3
    assert_same_training(split, runs(family))


@slow
@pytest.mark.parametrize(
    "more",
    [
        {"model.lora.rank": 3, "model.activation_checkpointing": "true"},
        {"algorithm.name": "ppo", "algorithm.epochs": 2},
    ],
    ids=["lora", "ppo"],
)
def test_adapters_and_a_critic_are_split_too(runs, more):
    more = tuple(more.items())
    split = runs("qwen2", (2, 2, 4), rollouts=3, more=more)
    assert_same_training(split, runs("qwen2", more=more))


@pytest.mark.parametrize("tp", [1, pytest.param(4, marks=slow)])
def test_a_checkpoint_resumes_under_another_layout(runs, tp):
    split = runs("qwen3", *LAYOUTS["tp2-shard2-twice"])
    checkpoint = split.path / "checkpoints/iteration_1"
    assert len(list(checkpoint.glob("*.safetensors"))) == 4
    resumed = split.bench.train(layout(tp), "--resume", checkpoint, rollouts=1)
    assert not samples(resumed, "iteration_1")
    assert_same_training(resumed, runs("qwen3"))


@slow
def test_a_checkpoint_of_one_rank_resumes_split(runs):
    whole = runs("qwen3")
    checkpoint = whole.path / "checkpoints/iteration_1"
    resumed = whole.bench.train(layout(2, 3), "--resume", checkpoint, rollouts=1)
    assert_same_training(resumed, whole)


def ranks_of(status, role, replica):
    processes = [one for one in status["processes"] if one["role"] == role]
    return {one["rank"]: one["pid"] for one in processes if one["replica"] == replica}


def replace_through(job, role, rank, how):
    """Signals one rank of replica 0, and waits until the whole replica is back at work."""
    status = job.wait_for(lambda status: len(ranks_of(status, role, 0)) == 2, "both ranks")
    old, spared = ranks_of(status, role, 0), ranks_of(status, role, 1)
    os.kill(old[rank], how)
    wait_until(lambda: all(map(is_gone, old.values())), "the replica to end")
    job.wait_for(
        lambda status: len(set(ranks_of(status, role, 0).values()) - set(old.values())) == 2,
        "the replica to rejoin",
    )
    assert ranks_of(job.wait_for_advance(), role, 1) == spared


ENDLESS = {"train.total_iterations": 10**6, "checkpoint.every_iterations": 0}


@pytest.mark.parametrize(
    "how", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=slow)], ids=["killed", "frozen"]
)
def test_the_loss_of_a_rank_restarts_its_replica_and_loses_no_iteration(bench, how):
    settings = noisy(bench) | ENDLESS | layout(2, 1, 2) | {"faults.heartbeat_timeout_seconds": 5}
    job = bench.start(settings, config=TINY, learners=2, rollouts=2)
    job.wait_for_steps()
    replace_through(job, "policy", 1, how)
    replace_through(job, "rollout", 1, how)
    summary = job.stop()
    assert "goes back" not in job.logs()
    assert [line["iteration"] for line in job.metrics()] == list(range(1, summary["iteration"] + 1))
    assert job.checkpoints() == [summary["iteration"]]
    assert all(line["policy/sampler_gap"] < 1e-5 for line in job.metrics())


@slow
def test_the_only_learner_goes_back_to_its_checkpoint_and_still_learns(bench):
    settings = layout(2, 2, 2) | {"checkpoint.every_iterations": 10, "train.max_lag": 1}
    job = bench.start(settings, config=TINY)
    status = job.wait_for_steps(25 * 512)
    os.kill(ranks_of(status, "policy", 0)[3], signal.SIGKILL)
    summary = job.finish()
    assert "goes back to iteration" in job.logs()
    assert job.metrics()[0]["validation/mean_return"] < 0.15
    assert summary["eval"]["mean_return"] > 0.9


@slow
def test_a_signal_to_every_process_leaves_a_whole_checkpoint(bench):
    job = bench.start(noisy(bench) | ENDLESS | layout(2, 2), config=TINY, rollouts=1)
    job.wait_for_steps(3 * 16)
    for pid in [*job.pids(), job.process.pid]:
        os.kill(pid, signal.SIGTERM)
    iteration = job.finish("stopped")["iteration"]
    assert job.checkpoints() == [iteration]
    assert iteration >= 3
    settings = layout() | {"train.total_iterations": iteration + 1}
    assert bench.train(settings, "--resume", job.path).summary()["iteration"] == iteration + 1


@slow
def test_rollouts_pass_weights_on(runs):
    more = (("algorithm.prompts_per_batch", 8),)
    one, five = (runs("llama", rollouts=count, more=more) for count in (1, 5))
    sent = [sum(line["weights/sent_bytes"] for line in run.metrics()) for run in (one, five)]
    assert 0 < sent[1] <= 2 * sent[0]
    assert one.summary()["eval"] == five.summary()["eval"]
