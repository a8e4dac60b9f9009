"""An iteration of the real learner, beside the same one in plain PyTorch."""

import json
import random
import statistics
import subprocess

import pytest
import torch
import transformers
from safetensors.torch import load_file

from tests.language import reference_losses

TEMPERATURE = 0.6
MAX_NEW_TOKENS = 7
EOS = 2  # It is the padding too.
SIZES = {"prompts_per_batch": 6, "group_size": 4, "minibatch_size": 24}
# With this epsilon a step is nearly proportional to the gradient, so the weights show any error in
# it. The rate is high enough that later steps meet the clips.
OPTIMIZER = {"learning_rate": 0.15, "epsilon": 1.0, "max_grad_norm": 4.0}
LATER_STEPS = {"epochs": 2, "minibatch_size": 12}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=23,
        hidden_size=32,
        intermediate_size=160,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.1,
        eos_token_id=EOS,
        pad_token_id=None,
    )
    model = transformers.LlamaForCausalLM(config)
    model.folder = tmp_path_factory.mktemp("model")
    model.save_pretrained(model.folder)
    return model


def make_groups(model, lag=0.5):
    """Ragged groups, of which one is flat, one has a failed reward and one has only one reward."""
    draw = random.Random(1)

    def tokens(low, high):
        return [draw.randrange(23) for _ in range(draw.randint(low, high))]

    groups = []
    for _ in range(SIZES["prompts_per_batch"]):
        prompt = tokens(1, 5)
        texts = [[3 + i, *tokens(0, 4), EOS][draw.randrange(2) :] for i in range(4)]
        with torch.no_grad():
            pairs = [(prompt, text) for text in texts]
            log_probs = reference_losses.forward(model, None, pairs, TEMPERATURE)[0].tolist()
        completions = [
            {
                "tokens": text,
                "log_probs": [value + draw.gauss(0, lag) for value in row[: len(text)]],
                "reward": draw.random(),
            }
            for text, row in zip(texts, log_probs, strict=True)
        ]
        groups.append({"prompt": prompt, "completions": completions})
    for one in groups[1]["completions"]:
        one["reward"] = 0.1
    groups[2]["completions"][0]["reward"] = None
    for one in groups[5]["completions"][1:]:
        one["reward"] = None
    return groups


@pytest.fixture
def learn(build_dir, model, tmp_path):
    def learn(groups, algorithm, learners=1, micro_batch_tokens=2048, **model_keys):
        tables = {
            "model": {"name_or_path": str(model.folder), **model_keys},
            "algorithm": SIZES | algorithm,
            "optimizer": OPTIMIZER,
            "generation": {"temperature": TEMPERATURE, "max_new_tokens": MAX_NEW_TOKENS},
            "train": {"total_iterations": 1, "micro_batch_tokens": micro_batch_tokens},
        }
        (tmp_path / "job.toml").write_text(
            "".join(
                f"{table}.{key} = {json.dumps(value)}\n"
                for table, keys in tables.items()
                for key, value in keys.items()
            )
        )
        (tmp_path / "groups.json").write_text(json.dumps(groups))
        state = tmp_path / "state.safetensors"
        state.unlink(missing_ok=True)
        command = [build_dir / "testbin/learner_driver", "job.toml", "groups.json", str(learners)]
        output = subprocess.check_output([*command, state], cwd=tmp_path, timeout=240)
        return json.loads(output), load_file(state) if state.exists() else None

    return learn


def check(model, learn, groups, algorithm, **options):
    ranks, state = learn(groups, algorithm, **options)
    weights, losses, norms = reference_losses.train(
        model, groups, SIZES | algorithm, OPTIMIZER, TEMPERATURE, MAX_NEW_TOKENS
    )
    for metrics in ranks:
        assert metrics["loss/total"] == pytest.approx(statistics.mean(losses), rel=1e-3, abs=1e-5)
        assert metrics["optimizer/grad_norm"] == pytest.approx(statistics.mean(norms), rel=1e-3)
    for name, before in model.state_dict().items():
        expected = weights[name] - before
        error = (state[f"policy/{name}"] - weights[name]).norm()
        assert error < 1e-3 * expected.norm() + 1e-6, name
    return ranks[0]


@pytest.mark.parametrize(
    "algorithm",
    [
        {},
        {"variant": "dapo"},
        {"variant": "dr_grpo"},
        {"variant": "dr_grpo", "loss_divisor": 20},
        {"variant": "gspo"},
        {"variant": "gspo", "clip": 0.2, "clip_high": 0.3},
        {"dual_clip": 1.01, "clip_high": 0.05},
        {"advantage_std": "population", "advantage_min": -0.5, "advantage_max": 1.0},
        {"loss_aggregation": "token-sum"},
        {"loss_aggregation": "seq-mean-token-sum"},
        {"loss_aggregation": "seq-mean-token-mean"},
        {"importance_overflow": "drop", "max_importance_weight": 1.2},
        {"entropy_weight": 0.3},
        *({"kl_weight": 0.5, "kl_estimator": name} for name in ("k1", "k2", "k3")),
        {"kl_weight": 0.5, "kl_in_reward": True},
        {"name": "ppo"},
        {"name": "ppo", "gamma": 0.9, "gae_lambda": 0.8, "value_clip": 0.05, "value_weight": 2.0},
        {"name": "ppo", "normalize_advantages": False, "kl_weight": 0.5, "entropy_weight": 0.1},
    ],
    ids=lambda algorithm: ",".join(f"{key}={value}" for key, value in algorithm.items()),
)
def test_each_variant_matches_pytorch(model, learn, algorithm):
    metrics = check(model, learn, make_groups(model), LATER_STEPS | algorithm)
    assert metrics["policy/clip_fraction"] > 0


@pytest.mark.parametrize(
    "algorithm", [{}, {"name": "ppo", **LATER_STEPS}, {"variant": "gspo", "clip": 0.2}]
)
@pytest.mark.parametrize(("learners", "tokens"), [(1, 1), (2, 13), (3, 2048), (7, 30)])
def test_no_split_changes_the_gradient(model, learn, algorithm, learners, tokens):
    check(
        model,
        learn,
        make_groups(model),
        algorithm,
        learners=learners,
        micro_batch_tokens=tokens,
        activation_checkpointing=learners == 2,
    )


def test_with_equal_weights_the_ratio_is_one_and_nothing_is_clipped(model, learn):
    metrics = check(model, learn, make_groups(model, lag=0), {})
    assert metrics["policy/importance_weight"] == pytest.approx(1, abs=1e-5)
    assert metrics["policy/sampler_gap"] < 1e-5
    assert metrics["policy/clip_fraction"] == metrics["policy/kl"] == 0


def test_a_completion_that_is_only_the_stop_token_is_trained_on(model, learn):
    groups = make_groups(model)
    for group in groups:
        for one in group["completions"]:
            one["reward"] = 0.0
    groups[0]["completions"][0] = {"tokens": [EOS], "log_probs": [-3.0], "reward": 1.0}
    assert check(model, learn, groups, {})["optimizer/grad_norm"] > 0.01


def test_a_start_that_misleads_is_left_out(model, learn):
    groups = make_groups(model)
    for group in groups:
        for first, one in enumerate(group["completions"]):
            one["tokens"][0] = first
    for tokens, one in zip(([5, 6, 7], [5, 6, 8], [5, 9]), groups[0]["completions"], strict=False):
        one.update(tokens=tokens, log_probs=[-3.0] * len(tokens), skipped=2 * (len(tokens) == 3))
    check(model, learn, groups, {"shared_prefix_tokens": 1})


def test_a_nan_on_one_rank_is_skipped_by_all(model, learn):
    groups = make_groups(model)
    groups[4]["completions"][0]["log_probs"][0] = None
    ranks, state = learn(groups, LATER_STEPS, learners=2)
    assert [rank["optimizer/skipped_steps"] for rank in ranks] == [2, 2]
    assert "not finite" in ranks[0]["warning"]
    assert all(tensor.isfinite().all() for tensor in state.values())

    ranks, state = learn(groups, {}, learners=2)
    assert all("not finite" in rank["error"] for rank in ranks)
    assert state is None
