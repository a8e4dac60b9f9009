"""Loading a language model, its forward pass against transformers, and what it refuses."""

import json
import math
from pathlib import Path

import huggingface_hub
import pytest
import safetensors.torch
import torch
import transformers

from tests.language.model_driver import RefusedError, column, near, ragged_groups, same, text
from tests.language.models import VARIANTS, VOCABULARY, greedy, make_model, token_columns


def edit_config(folder, changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def assert_scores_match(driver, model, groups):
    with torch.no_grad():
        log_probs, entropies, _ = token_columns(model, groups)
    columns = driver("score", groups=groups)
    near(column(columns), log_probs)
    near(column(columns, "entropies"), entropies)


def next_token_error(driver, model, prompt, stride=1):
    """The largest error in a log-probability, over the whole vocabulary."""
    with torch.no_grad():
        expected = model(torch.tensor([prompt])).logits[0, -1].log_softmax(-1)
    tokens = [[token] for token in range(0, len(expected), stride)]
    actual = column(driver("score", groups=[(prompt, tokens)]))
    return (actual - expected[::stride]).abs().max().item()


# ---- The forward pass and loading ----


@pytest.mark.parametrize("variant", VARIANTS)
def test_log_probabilities_match_transformers(driver, tmp_path, variant):
    model = make_model(tmp_path, variant)
    driver.start(tmp_path)
    assert_scores_match(driver, model, ragged_groups())
    for length in (1, 7, 150):
        assert next_token_error(driver, model, text(length)) < 1e-4
    assert driver("count", folder=tmp_path) == model.num_parameters()


@pytest.mark.parametrize(("variant", "key"), [("llama3", "rope_type"), ("llama-biased", "type")])
def test_the_older_spelling_of_rope_and_a_bom(driver, tmp_path, variant, key):
    model = make_model(tmp_path, variant)
    config = json.loads((tmp_path / "config.json").read_text())
    rope = config["rope_scaling"] = config.pop("rope_parameters")
    config["rope_theta"] = rope.pop("rope_theta")
    rope[key] = rope.pop("rope_type")
    (tmp_path / "config.json").write_text(json.dumps(config, indent=1), "utf-8-sig", newline="\r\n")
    driver.start(tmp_path)
    assert_scores_match(driver, model, ragged_groups())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_shards_of_each_type_load_exactly(driver, tmp_path, dtype):
    model = make_model(tmp_path / "whole", "qwen2").to(dtype)
    model.save_pretrained(tmp_path / "shards", max_shard_size="20KB")
    assert len(list(tmp_path.glob("shards/*.safetensors"))) > 2
    driver.start(tmp_path / "shards")
    same(driver.get("weights"), model.float().state_dict())


def test_random_weights_follow_the_seed(driver, tmp_path):
    make_model(tmp_path, "qwen2")
    (tmp_path / "model.safetensors").unlink()
    drawn = []
    for seed, threads in ((1, 1), (1, 3), (2, 1)):
        driver.start(tmp_path, random=True, seed=seed, threads=threads)
        drawn.append(driver.get("weights"))
    same(drawn[0], drawn[1])
    head = drawn[0]["lm_head.weight"]
    assert head.std().item() == pytest.approx(0.2, rel=0.05)
    assert not head.equal(drawn[2]["lm_head.weight"])
    assert not head.equal(drawn[0]["model.embed_tokens.weight"])
    assert drawn[0]["model.norm.weight"].eq(1).all()
    assert drawn[0]["model.layers.0.self_attn.q_proj.bias"].eq(0).all()


# ---- Refusals ----


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"]}, "GPT2LMHeadModel"),
        ({"model_type": "mistral", "architectures": None}, "mistral is not supported"),
        ({"architectures": ["Qwen2ForSequenceClassification"]}, "ForSequenceClassification"),
        ({"quantization_config": {"quant_method": "awq"}}, r"quantised weights \(awq\)"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "sliding_attention"),
        (
            {
                "layer_types": None,
                "use_sliding_window": True,
                "sliding_window": 8,
                "max_window_layers": 1,
            },
            "sliding window",
        ),
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, "rope type yarn"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"hidden_act": "gelu"}, "activation gelu"),
        ({"num_key_value_heads": 3}, "multiple of num_key_value_heads"),
        ({"hidden_size": "40"}, "hidden_size must be a whole number"),
        ({"num_hidden_layers": 0}, "num_hidden_layers must be a whole number"),
        ({"num_hidden_layers": 3}, "lack model.layers.2"),
        ({"intermediate_size": 50}, r"shape \[52, 40\], but config.json implies \[50, 40\]"),
        ({"tie_word_embeddings": True}, "Set tie_word_embeddings to false"),
    ],
)
def test_configs_that_are_refused(driver, tmp_path, changes, message):
    make_model(tmp_path, "qwen2")
    edit_config(tmp_path, changes)
    with pytest.raises(RefusedError, match=f"INVALID_ARGUMENT: {tmp_path}.*{message}"):
        driver.start(tmp_path)


def test_files_that_are_refused(driver, tmp_path):
    def refused(message):
        with pytest.raises(RefusedError, match=f"INVALID_ARGUMENT: {tmp_path}.*{message}"):
            driver.start(tmp_path)

    refused("config.json: No such file")
    (tmp_path / "config.json").write_text("{")
    refused("config.json: .*parse error")

    model = make_model(tmp_path, "llama")
    path = tmp_path / "model.safetensors"
    whole = path.read_bytes()
    for size in (0, 5, 100, len(whole) - 1):
        path.write_bytes(whole[:size])
        refused("truncated")
    tensors = safetensors.torch.load(whole)
    safetensors.torch.save_file({name: one.char() for name, one in tensors.items()}, path)
    refused("has the type I8")
    copy = {"lm_head.weight": tensors["model.embed_tokens.weight"].clone()}
    safetensors.torch.save_file(tensors | copy, path)
    driver.start(tmp_path)
    path.unlink()
    refused("has no model.safetensors")
    (tmp_path / "pytorch_model.bin").touch()
    refused("pytorch_model.bin.*save_pretrained")

    model.save_pretrained(tmp_path, max_shard_size="20KB")
    next(tmp_path.glob("model-00002-*")).unlink()
    refused("model-00002-.*No such file")


def test_calls_that_are_refused(driver, tmp_path):
    make_model(tmp_path, "llama")
    driver("model", folder=tmp_path)
    with pytest.raises(RefusedError, match=r"FAILED_PRECONDITION.*no weights yet"):
        driver("score", groups=ragged_groups())
    driver("initialize")
    driver.start_generator(tmp_path)
    for bad in ([VOCABULARY], [-1], []):
        with pytest.raises(RefusedError, match="INVALID_ARGUMENT"):
            driver("score", groups=[([1], [bad])])
        with pytest.raises(RefusedError, match="INVALID_ARGUMENT"):
            driver("accumulate", groups=[(bad, [[1]])])
        with pytest.raises(RefusedError, match="INVALID_ARGUMENT"):
            driver("generate", requests=[(bad, 1, [0])])
    with pytest.raises(RefusedError, match="CANCELLED"):
        driver("generate", requests=[([1], 5, [0])], cancelled=True)

    weights = driver.get("weights")
    driver("state", name="state")
    scores = driver("score", groups=ragged_groups())
    sample = driver("generate", requests=[([1], 5, [0])])
    doubled = {name: 2 * tensor for name, tensor in weights.items()}
    norm = "model.norm.weight"
    for unfit in (
        dict(list(doubled.items())[:-1]),
        doubled | {"extra": torch.ones(1)},
        doubled | {norm: torch.ones(3)},
    ):
        driver.put("unfit", unfit)
        with pytest.raises(RefusedError, match="DATA_LOSS"):
            driver("load", weights="unfit", state="state")
        with pytest.raises(RefusedError, match="DATA_LOSS"):
            driver("load_generator", weights="unfit")
    driver.put("doubled", doubled)
    with pytest.raises(RefusedError, match=r"DATA_LOSS.*adam"):
        driver("load", weights="doubled", state="nothing")
    assert driver("score", groups=ragged_groups()) == scores
    assert driver("generate", requests=[([1], 5, [0])]) == sample

    driver.put("diverged", weights | {norm: weights[norm] * math.nan})
    driver("load_generator", weights="diverged")
    with pytest.raises(RefusedError, match=r"OUT_OF_RANGE.*not finite"):
        driver("generate", requests=[([1], 5, [0])])


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="this machine has a GPU")
def test_a_missing_gpu_is_refused(driver, tmp_path):
    make_model(tmp_path, "llama")
    for verb in ("model", "generator"):
        with pytest.raises(RefusedError, match=r"FAILED_PRECONDITION.*no CUDA"):
            driver(verb, folder=tmp_path, on_gpu=True)


# ---- A real model ----


@pytest.mark.slow
def test_smollm2_matches_transformers(driver):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    cached = huggingface_hub.try_to_load_from_cache(name, "model.safetensors")
    if not isinstance(cached, str):
        pytest.skip(f"{name} is not in the Hugging Face cache")
    folder = cached.removesuffix("/model.safetensors")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompts = [
        tokenizer.apply_chat_template(
            [{"role": "user", "content": question}], add_generation_prompt=True, return_dict=False
        )
        for question in ("What is 17 + 25?", "Name three rivers, and say where each one ends.")
    ]
    driver.start(folder)
    error = next_token_error(driver, model, prompts[0], stride=23)
    print(f"largest difference in a log-probability: {error:.2g}")
    assert error < 5e-4

    driver.start_generator(folder)
    stop = [tokenizer.eos_token_id]
    requests = [(prompt, 32, [0]) for prompt in prompts]
    completions = driver("generate", requests=requests, temperature=0, stop=stop)
    expected = [greedy(model, prompt, 32, stop) for prompt in prompts]
    assert [one["tokens"] for one in completions] == expected
