"""Generation, against transformers."""

import collections
import math

import pytest
import torch
import transformers

from tests.language.model_driver import FAMILIES, column, near, text
from tests.language.models import VARIANTS, greedy, make_model


@pytest.mark.parametrize("variant", VARIANTS)
def test_greedy_generation_matches_transformers(driver, tmp_path, variant):
    model = make_model(tmp_path, variant)
    driver.start(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    driver.start_generator(tmp_path)
    shapes = [(1, 9, 1), (4, 1, 2), (23, 14, 5), (2, 3, 0), (7, 20, 2), (90, 5, 1)]
    requests = [(text(length), new, [0] * count) for length, new, count in shapes]
    stop = [greedy(model, text(7), 8)[-1]]
    expected = [
        tokens
        for prompt, new, seeds in requests
        for tokens in [greedy(model, prompt, new, stop)] * len(seeds)
    ]
    for limit in (1, 3, 64):
        completions = driver(
            "generate", requests=requests, temperature=0, stop=stop, max_sequences=limit
        )
        assert [one["tokens"] for one in completions] == expected
        assert [one["stopped"] for one in completions] == [one[-1] in stop for one in expected]


@pytest.mark.parametrize("variant", FAMILIES)
@pytest.mark.parametrize("cut", [{}, {"top_k": 30, "top_p": 0.95}], ids=str)
def test_samples_carry_the_learners_log_probabilities(driver, tmp_path, variant, cut):
    make_model(tmp_path, variant)
    driver.start(tmp_path, temperature=0.6)
    driver.start_generator(tmp_path)
    # The last outgrows the cache.
    requests = [(text(3), 30, [1, 2, 3, 4, 5]), (text(18), 9, [6, 7]), (text(2), 200, [8, 9, 10])]
    for stop in ([], list(range(8))):
        sampling = {"temperature": 0.6, "stop": stop} | cut
        completions = driver("generate", requests=requests, max_sequences=4, **sampling)
        tokens = iter(one["tokens"] for one in completions)
        groups = [(prompt, [next(tokens) for _ in seeds]) for prompt, _, seeds in requests]
        sampled = torch.cat([column(one) for one in completions])
        near(sampled, column(driver("score", groups=groups)), 2e-4)
        assert len({tuple(one) for one in groups[0][1]}) > 2

        alone = driver("generate", requests=[(text(18), 9, [7])], **sampling)
        assert alone[0]["tokens"] == groups[1][1][1]


@pytest.mark.parametrize(
    ("top_k", "top_p"), [(0, 1.0), (5, 1.0), (0, 0.3), (8, 0.7), (0, 0.99), (0, 1e-9), (9999, 1.0)]
)
def test_sampling_frequencies(driver, tmp_path, top_k, top_p):
    model = make_model(tmp_path, "llama", vocab_size=600)
    driver.start(tmp_path)
    driver.start_generator(tmp_path)
    scores = model(torch.tensor([text(4)])).logits[:, -1].detach() / 0.8
    if top_k:
        scores = transformers.TopKLogitsWarper(top_k)(None, scores)
    expected = transformers.TopPLogitsWarper(top_p)(None, scores)[0].softmax(-1)

    draws = 4000
    completions = driver(
        "generate",
        requests=[(text(4), 1, list(range(draws)))],
        temperature=0.8,
        top_k=top_k,
        top_p=top_p,
    )
    counter = collections.Counter(one["tokens"][0] for one in completions)
    counts = torch.tensor([counter[token] for token in range(600)])
    assert counts[expected == 0].sum() == 0
    assert counts[expected * draws > 15].min() > 0
    order = expected.argsort()
    assert (counts / draws - expected)[order].cumsum(0).abs().max() < 2 / math.sqrt(draws)
