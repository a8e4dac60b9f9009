"""Tensor-parallel and sharded models, against one rank."""

import math
import os

import pytest
import torch

from tests.e2e.jobs import wait_until
from tests.language.model_driver import (
    ADAMW,
    FAMILIES,
    LORA,
    RefusedError,
    column,
    near,
    ragged_groups,
    same,
    slopes,
    text,
)
from tests.language.model_ranks import Ranks
from tests.language.models import VOCABULARY, make_model

COLUMNS = ("log_probs", "entropies", "values")
SPEC = {"temperature": 0.7, "entropy_gradient": True, "value_head": True, "reference": True}
# Tensor ranks, shards and replicas.
LAYOUTS = [(2, 1, 1), (4, 1, 1), (1, 2, 1), (1, 3, 1), (2, 2, 1)]


def parts_of(groups):
    """A part for each group, with derivatives. Some shards are left with none."""
    return [
        {"groups": [group]} | {name: slopes([group], i).tolist() for i, name in enumerate(COLUMNS)}
        for group in groups
    ]


PARTS = parts_of(ragged_groups(((5, (1, 4, 9)), (1, (3,)), (17, (2, 11, 1)))))


def columns(results):
    return {name: torch.cat([column(one, name) for one in results]) for name in COLUMNS}


def step(ranks, number, parts=PARTS):
    ranks("zero")
    outputs = columns(ranks.on_parts("accumulate", parts))
    gradient, norm = ranks.gradient()
    assert norm == pytest.approx(math.hypot(*(one.norm() for one in gradient.values())), rel=1e-5)
    ranks("step", step=number, scale=min(1, 0.5 / norm), **ADAMW)
    return outputs, gradient


def train(ranks, folder, steps=3, parts=PARTS, **spec):
    """Each step's outputs and gradient; then the last scores, weights and state."""
    ranks.start(folder, **SPEC | spec)
    outputs, gradients = zip(*(step(ranks, i + 1, parts) for i in range(steps)), strict=True)
    scores = tuple(columns(ranks.on_parts(verb, parts)) for verb in ("score", "reference"))
    return outputs + scores, (*gradients, ranks.get("weights"), ranks.get("state"))


def assert_alike(actual, expected, tolerance=2e-4):
    near(actual[0], expected[0], tolerance)
    for ours, theirs in zip(actual[1], expected[1], strict=True):
        assert ours.keys() == theirs.keys()
        for name, tensor in theirs.items():
            assert (ours[name] - tensor).norm() <= tolerance * tensor.norm() + 1e-6, name


def assert_trains_as_one_rank(driver, folder, layouts, tolerance=2e-4, **options):
    expected = train(Ranks(driver), folder, **options)
    for layout in layouts:
        print("layout", layout)
        assert_alike(train(Ranks(driver, *layout), folder, **options), expected, tolerance)


# ---- Training ----


@pytest.mark.parametrize("variant", FAMILIES)
def test_three_steps_equal_one_ranks(driver, tmp_path, variant):
    make_model(tmp_path, variant, intermediate_size=53)
    assert_trains_as_one_rank(driver, tmp_path, LAYOUTS)


@pytest.mark.parametrize(
    ("variant", "sizes", "spec"),
    [
        ("llama-biased", {"num_hidden_layers": 3}, {"checkpointing": True}),
        ("llama3", {"num_hidden_layers": 1}, {}),
        ("qwen2", {}, LORA | {"checkpointing": True}),
        # Two of the shards have no row of A.
        ("qwen3", {}, {"lora_rank": 1, "lora_targets": ["k_proj", "down_proj"]}),
    ],
    ids=["biases", "one layer and key-value head", "lora", "empty pieces"],
)
def test_options_equal_one_ranks(driver, tmp_path, variant, sizes, spec):
    make_model(tmp_path, variant, **sizes)
    assert_trains_as_one_rank(driver, tmp_path, [(4, 1, 1), (2, 3, 1)], **spec)


@pytest.mark.parametrize("spec", [{}, LORA], ids=str)
def test_bfloat16_is_near_one_rank(driver, tmp_path, spec):
    make_model(tmp_path, "qwen3", initializer_range=0.1)
    assert_trains_as_one_rank(driver, tmp_path, [(2, 2, 1)], 0.1, steps=1, bfloat16=True, **spec)


def test_several_replicas_equal_one_rank(driver, tmp_path):
    make_model(tmp_path, "qwen3")
    parts = parts_of(ragged_groups([(length, (2, 3)) for length in range(1, 7)]))
    assert_trains_as_one_rank(driver, tmp_path, [(2, 2, 2)], parts=parts)


@pytest.mark.slow
def test_many_chunks_of_logits(driver, tmp_path):
    # With 2 ** 24 logits a chunk, the two shares alone would give chunks of 127 and 128 rows.
    make_model(tmp_path, "llama", vocab_size=2**18 + 1, hidden_size=8)
    parts = parts_of(ragged_groups([(3, (60,) * 10)], vocabulary=2**18 + 1))
    assert_trains_as_one_rank(driver, tmp_path, [(2, 1, 1)], 5e-4, steps=1, parts=parts)


@pytest.mark.parametrize("spec", [{}, {"random": True, "seed": 5}, LORA | {"seed": 5}], ids=str)
def test_ranks_start_from_their_pieces_alone(driver, tmp_path, spec):
    make_model(tmp_path, "qwen2", intermediate_size=53).half().save_pretrained(tmp_path)
    driver.start(tmp_path, **spec)
    expected = driver.get("weights")
    whole = driver("peak")
    ranks = Ranks(driver, 2, 3)
    ranks.start(tmp_path, **spec)
    same(ranks.get("weights"), expected)
    assert max(ranks("peak")) < whole / 4


def test_four_shards_need_under_42_percent_of_the_memory(driver, tmp_path):
    # SmolLM2-135M's proportions: 30 layers, and a tied embedding with 21% of the parameters.
    sizes = {"num_hidden_layers": 30, "hidden_size": 16, "intermediate_size": 44}
    count = make_model(tmp_path, "llama", vocab_size=1452, **sizes).num_parameters()
    peaks = []
    for shards in (1, 4):
        ranks = Ranks(driver, shards=shards)
        ranks.start(tmp_path)
        ranks.on_parts("accumulate", [{"groups": PARTS[0]["groups"]}] * 2)
        ranks("gradient", name="gradient")
        ranks("step", step=1, **ADAMW)
        peaks.append(max(ranks("peak")))
    assert peaks[0] == 16 * count
    # The embedding and its gradient are whole at one time, and must show.
    assert 0.25 + 2 * 0.21 / 4 < peaks[1] / peaks[0] < 0.42


def threads(driver):
    return set(os.listdir(f"/proc/{driver.process.pid}/task"))


@pytest.mark.parametrize("layout", [(2, 1), (1, 3), (2, 2)], ids=str)
def test_ranks_start_again_after_a_failure(driver, tmp_path, layout):
    make_model(tmp_path, "qwen3")
    ranks = Ranks(driver, *layout)
    ranks.start(tmp_path, lora_rank=2, **SPEC)
    step(ranks, 1)
    ranks("weights", name="saved weights")
    ranks("state", name="saved state")
    expected = step(ranks, 2), ranks.get("weights"), ranks.get("state")

    others = ["UNAVAILABLE"] * (ranks.count - 1)
    for fault, code in (
        ({"abort": True}, "UNAVAILABLE"),
        ({"groups": [([VOCABULARY], [[1]])]}, "INVALID_ARGUMENT"),
    ):
        before = threads(driver)
        faults = [fault] + [{}] * len(others)
        assert ranks.codes("accumulate", faults.__getitem__, **PARTS[0]) == [code, *others]
        assert ranks.codes("norm") == ["UNAVAILABLE", *others]
        ranks.regroup()
        ranks("load", weights="saved weights", state="saved state")
        same((step(ranks, 2), ranks.get("weights"), ranks.get("state")), expected)
        wait_until(lambda before=before: threads(driver) <= before, "threads to end")


def test_what_a_split_model_refuses(driver, tmp_path):
    make_model(tmp_path, "llama")
    with pytest.raises(RefusedError, match=r"INVALID_ARGUMENT.*3 ways; use one of 1, 2, 4"):
        Ranks(driver, 3).start(tmp_path)
    with pytest.raises(RefusedError, match=r"INVALID_ARGUMENT.*no shards"):
        Ranks(driver, 1, 2)("generator", folder=tmp_path)

    ranks = Ranks(driver, 2)
    ranks("model", folder=tmp_path)
    ranks("initialize")
    with pytest.raises(RefusedError, match=r"FAILED_PRECONDITION.*rank 1 of 2"):
        ranks("score", **PARTS[0])

    driver.start(tmp_path)
    arrays = driver.put("whole", driver.get("weights"))
    ranks("read", name="whole", path=driver.scratch, arrays=arrays, offset=0)
    ranks("state", name="state")
    with pytest.raises(RefusedError, match=r"DATA_LOSS.*\[51:101, 0:40\], but was given \[0:101"):
        ranks("load", weights="whole", state="state")


# ---- Generation ----

SAMPLINGS = [
    {"temperature": 0},
    {"temperature": 0.8},
    {"top_k": 7},
    {"top_k": 300, "top_p": 0.8},
    {"top_p": 0.6, "temperature": 0.5},
    {"top_p": 0.92},  # Only some rows' nuclei fit the first try.
    {"top_p": 1e-9},
]


def generations(ranks, requests, samplings, **options):
    results = [ranks("generate", requests=requests, **options, **one) for one in samplings]
    assert all(ours == replies[0] for replies in results for ours in replies)
    return [completion for replies in results for completion in replies[0]]


def assert_same_completions(actual, expected):
    for key in ("tokens", "stopped"):
        assert [one[key] for one in actual] == [one[key] for one in expected]
    near([column(one) for one in actual], [column(one) for one in expected], 2e-4)


@pytest.mark.parametrize(
    ("variant", "spec"), [("llama", {}), ("qwen2", {}), ("qwen3", {}), ("qwen2", LORA)], ids=str
)
def test_generation_equals_one_ranks(driver, tmp_path, variant, spec):
    make_model(tmp_path, variant, vocab_size=601)
    requests = [(text(3), 6, [1, 2, 3]), (text(11), 4, [4, 5]), (text(1), 1, [6])]
    results = []
    for tensor in (1, 2, 4):
        ranks = Ranks(driver, tensor)
        ranks.start(tmp_path, **SPEC | spec)
        step(ranks, 1)
        ranks.start_generator(tmp_path, **spec)
        stop = list(range(0, 601, 12))
        results.append(generations(ranks, requests, SAMPLINGS, stop=stop, max_sequences=4))
        assert_same_completions(results[-1], results[0])


def test_wide_nuclei_are_gathered_a_few_rows_at_a_time(driver, tmp_path):
    make_model(tmp_path, "llama", vocab_size=5003, initializer_range=0.4)
    requests = [(text(2), 1, list(range(60)))]
    results = []
    for tensor in (1, 2):
        ranks = Ranks(driver, tensor)
        ranks.start(tmp_path)
        ranks.start_generator(tmp_path)
        results.append(generations(ranks, requests, [{"top_p": 0.999}, {"top_k": 4000}]))
    assert_same_completions(results[1], results[0])


def test_ranks_end_a_generation_together(driver, tmp_path):
    make_model(tmp_path, "qwen2")
    ranks = Ranks(driver, 4)
    ranks.start(tmp_path)
    ranks.start_generator(tmp_path)
    short, endless = [(text(3), 5, [1, 2])], [(text(3), 10**6, [1, 2])]
    expected = ranks("generate", requests=short)
    for each in (
        lambda rank: {"cancelled": rank == 0},
        lambda rank: {"cancel_after_beats": 20} if rank == 2 else {},
    ):
        assert ranks.codes("generate", each, requests=endless) == ["CANCELLED"] * 4
        assert ranks("generate", requests=short) == expected
    assert ranks.codes("generate", requests=[([VOCABULARY], 1, [0])]) == ["INVALID_ARGUMENT"] * 4

    # One rank's weights diverge.
    ranks("step", lambda rank: {"lr": 1e39 * (rank == 3)}, step=1, **ADAMW)
    ranks("weights", name="diverged")
    ranks("load_generator", weights="diverged")
    assert ranks.codes("generate", requests=short) == ["OUT_OF_RANGE"] * 4
    ranks("load_generator", weights="sent")
    assert ranks("generate", requests=short) == expected
