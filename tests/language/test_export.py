"""troupe export, judged by transformers and peft."""

import json
import shutil

import peft
import pytest
import safetensors.torch
import torch
import transformers

from tests.e2e.jobs import CONFIGS, Bench
from tests.language.models import make_model

TOKENS = torch.tensor([[1, 2, 3, 10, 2, 11]])


def train(bench, variant, settings):
    base = bench.folder / "base"
    make_model(base, variant, vocab_size=13, eos_token_id=11)
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        shutil.copy(CONFIGS / "grpo/tiny" / name, base)
    brief = {
        "model.name_or_path": base,
        "model.initialize": "pretrained",
        "algorithm.entropy_weight": 1,  # A gradient, whatever the rewards.
        "optimizer.learning_rate": 0.05,
        "train.total_iterations": 3,
        "eval.episodes": 0,
    }
    return bench.train(brief | settings, config="grpo/tiny", rollouts=1)


def export(run, name, *flags):
    result = run.troupe("export", "--output", name, *flags)
    assert result.returncode == 0, result.stderr
    return run.bench.folder / name


def load(folder):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype="auto", output_loading_info=True
    )
    assert not any(report.values()), report
    return model


@pytest.fixture(scope="module")
def lora_run(build_dir, tmp_path_factory):
    bench = Bench(build_dir / "bin", tmp_path_factory.mktemp("lora"))
    yield train(bench, "qwen3", {"model.lora.rank": 2, "model.lora.targets": "q_proj,down_proj"})
    bench.close()


def test_merged_shards_and_adapters_load_and_agree(lora_run):
    merged = export(lora_run, "merged", "--format", "safetensors", "--max-shard-size", "30KB")
    assert len(list(merged.glob("model-*.safetensors"))) > 1
    adapted = peft.AutoPeftModelForCausalLM.from_pretrained(export(lora_run, "lora", "--adapter"))
    logits = load(merged)(TOKENS).logits
    torch.testing.assert_close(logits, adapted(TOKENS).logits, atol=1e-4, rtol=1e-4)
    assert (logits - load(lora_run.bench.folder / "base")(TOKENS).logits).abs().max() > 0.01
    assert len(transformers.AutoTokenizer.from_pretrained(merged)("123=").input_ids) == 4


def test_a_folder_that_holds_anything_is_left_alone(lora_run):
    folder = lora_run.bench.folder / "taken"
    folder.mkdir()
    export(lora_run, "taken/")
    before = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    result = lora_run.troupe("export", "--output", folder, "--adapter")
    assert (result.returncode, "is left as it is" in result.stderr) == (2, True)
    assert before == {path: path.stat().st_mtime_ns for path in folder.iterdir()}


def test_a_failed_export_leaves_nothing(lora_run):
    bench = lora_run.bench
    flags = ["export", lora_run.path, "--output", "cut/model"]
    process, output = bench.spawn("troupe", *flags, prefix=["prlimit", "--fsize=20000"])
    assert process.wait() == 1, output.read_text()
    assert not list((bench.folder / "cut").iterdir())


def test_onnx_is_refused(lora_run):
    result = lora_run.troupe("export", "--format", "onnx", "--output", "model.onnx")
    assert (result.returncode, "is for an environment's policy" in result.stderr) == (2, True)


def test_a_whole_model_in_bfloat16_has_its_checkpoints_weights(bench):
    run = train(bench, "llama", {"model.precision": "bfloat16", "checkpoint.every_iterations": 1})
    [shard] = run.path.glob("checkpoints/iteration_*2/*.safetensors")
    result = bench.call("troupe", "export", shard.parent, "--output", "model")
    assert "iteration 2" in result.stdout, result.stderr
    saved = safetensors.torch.load_file(shard)
    for name, parameter in load(bench.folder / "model").named_parameters():
        assert parameter.dtype == torch.bfloat16
        assert torch.equal(parameter, saved[f"policy/{name}"])
    assert json.loads((bench.folder / "model/config.json").read_text())["dtype"] == "bfloat16"
    assert "has no adapters" in run.troupe("export", "--output", "lora", "--adapter").stderr
