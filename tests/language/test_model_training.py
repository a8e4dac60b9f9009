"""Training a language model, against torch and peft."""

import math

import peft
import pytest
import torch

from tests.language.model_driver import (
    ADAMW,
    FAMILIES,
    LORA,
    column,
    near,
    ragged_groups,
    same,
    slopes,
    text,
)
from tests.language.models import greedy, make_model, token_columns


def assert_gradients_match(driver, parameters, tolerance=1e-4):
    """`parameters` are torch's, by name, in the order of the flat gradient."""
    flat = driver.get("gradient")["gradient"]
    pieces = flat.split([parameter.numel() for parameter in parameters.values()])
    for (name, parameter), piece in zip(parameters.items(), pieces, strict=True):
        expected = parameter.grad.flatten()
        assert (piece - expected).norm() <= tolerance * expected.norm() + 1e-6, name
    assert float(driver("norm")) == pytest.approx(flat.double().norm().item(), rel=1e-5)


def in_order(driver, model):
    named = dict(model.named_parameters())
    return {name: named[name] for name in driver.get("weights")}


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("variant", [*FAMILIES, "llama-biased"])
def test_gradients_and_adamw_match_torch(driver, tmp_path, variant, checkpointing):
    model = make_model(tmp_path, variant)
    head = torch.nn.Linear(model.config.hidden_size, 1)
    torch.nn.init.zeros_(head.weight)
    torch.nn.init.zeros_(head.bias)
    driver.start(
        tmp_path,
        temperature=0.7,
        entropy_gradient=True,
        value_head=True,
        checkpointing=checkpointing,
    )
    policy = in_order(driver, model)
    value = dict(head.named_parameters("value_head"))
    optimizer = torch.optim.AdamW((policy | value).values(), **ADAMW)
    groups = ragged_groups()
    # From the second step, the value head is not zero and reaches the layers.
    for step in (1, 2):
        optimizer.zero_grad()
        driver("zero")
        for part in (groups[:1], groups[1:]):
            log_probs, entropies, states = token_columns(model, part, 0.7)
            outputs = {"log_probs": log_probs, "entropies": entropies, "values": head(states)[:, 0]}
            given = {name: slopes(part, seed) for seed, name in enumerate(outputs)}
            sum(outputs[name] @ given[name] for name in outputs).backward()
            seen = driver("accumulate", groups=part, **{k: v.tolist() for k, v in given.items()})
            near({name: column(seen, name) for name in outputs}, outputs, 2e-4)
        assert_gradients_match(driver, policy | value, 2e-4)

        for parameter in (policy | value).values():
            parameter.grad *= 0.5
        optimizer.step()
        driver("step", step=step, scale=0.5, **ADAMW)
        near(driver.get("weights"), policy, 1e-5)
        state = driver.get("state")
        near({name: state[name] for name in value}, value, 1e-5)


@pytest.mark.parametrize(
    ("sizes", "shapes"),
    [
        pytest.param({}, [(9, (300, 270, 40)), (200, (5, 260))], id="long texts"),
        pytest.param(
            {"intermediate_size": 1601, "hidden_size": 72},
            [(30, (40, 50)), (3, (2,))],
            id="wide layers",
        ),
        # Over five chunks of logits, of which four are kept for the backward pass.
        pytest.param(
            {"vocab_size": 300_000, "hidden_size": 8},
            [(3, (60,) * 5)],
            id="many logits",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_gradients_of_large_shapes_on_any_threads(driver, tmp_path, sizes, shapes):
    model = make_model(tmp_path, "llama", **sizes)
    groups = ragged_groups(shapes, vocabulary=model.config.vocab_size)
    log_probs = token_columns(model, groups)[0]
    (log_probs @ slopes(groups)).backward()
    for threads in (1, 3):
        driver.start(tmp_path, threads=threads)
        seen = driver("accumulate", groups=groups, log_probs=slopes(groups).tolist())
        near(column(seen), log_probs, 5e-4)
        assert_gradients_match(driver, in_order(driver, model), 5e-4)
        # Few rows take another kernel.
        prompt, [completion, *_] = groups[0]
        near(column(driver("score", groups=[(prompt, [completion[:9]])])), log_probs[:9], 5e-4)


@pytest.mark.parametrize(
    ("variant", "rank", "targets"), [("qwen2", 3, []), ("qwen3", 1, ["v_proj", "up_proj"])]
)
def test_lora_matches_peft(driver, tmp_path, variant, rank, targets):
    base = make_model(tmp_path, variant)
    groups = ragged_groups()
    untrained = token_columns(base, groups)[0].detach()
    spec = LORA | {"lora_rank": rank, "lora_targets": targets}
    driver.start(tmp_path, reference=True, checkpointing=bool(targets), **spec)
    near(column(driver("score", groups=groups)), untrained)
    driver.train(groups)
    near(column(driver("reference", groups=groups)), untrained)

    config = peft.LoraConfig(r=rank, lora_alpha=5, target_modules=targets or "all-linear")
    model = peft.get_peft_model(base, config)
    adapters = {f"base_model.model.{k}": v for k, v in driver.get("weights").items()}
    saved = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
    assert adapters.keys() == saved.keys()
    peft.set_peft_model_state_dict(model, adapters)
    log_probs = token_columns(model, groups)[0]
    assert (log_probs - untrained).abs().max() > 0.01
    (log_probs @ slopes(groups)).backward()
    driver("zero")
    near(column(driver("accumulate", groups=groups, log_probs=slopes(groups).tolist())), log_probs)
    named = {k.replace(".default", ""): v for k, v in model.named_parameters()}
    assert_gradients_match(driver, {name: named[name] for name in adapters})

    merged = model.merge_and_unload()
    driver.start_generator(tmp_path, **spec)
    [completion] = driver("generate", requests=[(text(5), 12, [0])], temperature=0)
    assert completion["tokens"] == greedy(merged, text(5), 12)


@pytest.mark.parametrize("variant", ["llama-biased", "qwen3"])
def test_bfloat16_is_near_float32_and_keeps_small_steps(driver, tmp_path, variant):
    model = make_model(tmp_path, variant, initializer_range=0.1)
    groups = ragged_groups()
    log_probs = token_columns(model, groups)[0]
    (log_probs @ slopes(groups)).backward()
    driver.start(tmp_path, bfloat16=True, reference=True, value_head=True)
    seen = driver("accumulate", groups=groups, log_probs=slopes(groups).tolist())
    near(column(seen), log_probs, 0.05)
    assert driver("reference", groups=groups)["log_probs"] == seen["log_probs"]
    parameters = in_order(driver, model)
    unused = torch.zeros(model.config.hidden_size + 1, requires_grad=True)
    unused.grad = torch.zeros_like(unused)
    assert_gradients_match(driver, parameters | {"value_head": unused}, 0.06)

    settings = ADAMW | {"lr": 1e-5}
    torch.optim.AdamW(model.parameters(), **settings).step()
    driver("step", step=1, **settings)
    weights, state = driver.get("weights"), driver.get("state")
    masters = {name: state[f"master.{name}"] for name in weights}
    assert torch.cat([(masters[k] - v).flatten() for k, v in parameters.items()]).std() < 1e-6
    same(weights, {name: master.bfloat16() for name, master in masters.items()})

    driver.start_generator(tmp_path, bfloat16=True)
    completions = driver("generate", requests=[(text(3), 6, [1]), (text(9), 6, [2])])
    drawn = [(text(n), [one["tokens"]]) for n, one in zip((3, 9), completions, strict=True)]
    near(torch.cat([column(one) for one in completions]), token_columns(model, drawn)[0], 0.05)

    # A resume may change the precision, either way.
    for bfloat16, expected in ((False, masters), (True, weights)):
        driver("model", folder=tmp_path, bfloat16=bfloat16, value_head=True)
        driver("load", weights="weights", state="state")
        same(driver.get("weights"), expected)
        driver("state", name="state")


# The offset is of the saved bytes in memory. At 1, they cannot be used in place.
@pytest.mark.parametrize(
    ("spec", "offset"),
    [({}, 4), ({}, 1), ({"bfloat16": True}, 0), (LORA, 0), (LORA | {"bfloat16": True}, 1)],
    ids=str,
)
def test_a_resumed_model_continues_bit_for_bit(driver, tmp_path, spec, offset):
    make_model(tmp_path, "qwen3")
    spec = spec | {"reference": True, "value_head": True}
    groups = ragged_groups()
    driver.start(tmp_path, **spec)
    reference = driver("reference", groups=groups)
    driver.train(groups)
    weights, state = driver.get("weights"), driver.get("state")
    driver.train(groups, step=2)
    expected = driver.get("weights"), driver.get("state")
    assert driver("reference", groups=groups) == reference

    driver("model", folder=tmp_path, **spec)
    driver.put("saved weights", weights, offset)
    driver.put("saved state", state, offset)
    driver("load", weights="saved weights", state="saved state")
    driver.train(groups, step=2)
    same((driver.get("weights"), driver.get("state")), expected)
    same((driver.held("saved weights"), driver.held("saved state")), (weights, state))
    assert driver("reference", groups=groups) == reference


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("verb", ["weights", "state"])
def test_arrays_are_views_that_never_change(driver, tmp_path, verb, bfloat16):
    make_model(tmp_path, "llama")
    driver.start(tmp_path, bfloat16=bfloat16, value_head=True)
    driver(verb, name="first")
    before = driver.held("first")
    driver(verb, name="again")
    assert driver.addresses("again") == driver.addresses("first")
    driver.train(ragged_groups())
    same(driver.held("first"), before)

    # Once nobody holds them, a step is in place.
    driver(verb, name="second")
    places = driver.addresses("second")
    assert set(places).isdisjoint(driver.addresses("first"))
    driver("drop")
    driver.train(ragged_groups(), step=2)
    after = driver.get(verb)
    assert driver.addresses(verb) == places

    driver("weights", name="w")
    driver("state", name="s")
    driver("model", folder=tmp_path, bfloat16=bfloat16, value_head=True)
    driver("load", weights="w", state="s")
    driver("drop")
    same(driver.get(verb), after)
    assert driver.addresses(verb) == places


def test_a_gradient_that_is_not_finite_shows_in_its_norm(driver, tmp_path):
    make_model(tmp_path, "llama")
    groups = ragged_groups()
    driver.start(tmp_path)
    driver("accumulate", groups=groups, log_probs=slopes(groups).tolist(), divisor=1e-25)
    assert 1e24 < float(driver("norm")) < math.inf  # Its square is beyond float32.
    driver("accumulate", groups=groups, log_probs=slopes(groups).tolist(), divisor=0)
    assert not math.isfinite(float(driver("norm")))
    driver("zero")
    assert float(driver("norm")) == 0
