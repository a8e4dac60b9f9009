"""troupe export, judged by transformers and peft."""

import contextlib
import json
import re
import shutil
import time
from pathlib import Path

import peft
import pytest
import safetensors.torch
import torch
import transformers

from tests.e2e.jobs import CONFIGS, Bench, Run
from tests.language.checkpoints import read_checkpoint, write_unsharded_policy
from tests.language.models import make_model

TOKENS = torch.tensor([[1, 2, 3, 10, 2, 11]])
SPLIT = {"policy.parallelism.tp_size": 2, "policy.parallelism.dp_shard_size": 2}
SLOW = pytest.mark.slow


def train(bench, variant, settings, stored=torch.float32, **sizes):
    base = bench.folder / "base"
    make_model(base, variant, vocab_size=13, eos_token_id=11, **sizes).to(stored).save_pretrained(
        base
    )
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


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def load(folder):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype="auto", output_loading_info=True
    )
    assert not any(report.values()), report
    return model


@pytest.fixture(scope="module")
def lora_run(build_dir, tmp_path_factory):
    with contextlib.closing(Bench(build_dir / "bin", tmp_path_factory.mktemp("lora"))) as bench:
        yield train(
            bench, "qwen3", {"model.lora.rank": 2, "model.lora.targets": "q_proj,down_proj"}
        )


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


@pytest.mark.parametrize("precision", ["float32", pytest.param("bfloat16", marks=SLOW)])
def test_adapters_merge_into_the_weights_that_the_seed_drew(bench, precision):
    settings = {"model.initialize": "random", "model.precision": precision}
    settings |= {"optimizer.learning_rate": 1e-30, "train.total_iterations": 1}
    drawn = train(bench, "qwen2", settings)
    adapted = train(bench, "qwen2", settings | {"model.lora.rank": 2})
    expected = load(export(drawn, "drawn")).state_dict()
    torch.testing.assert_close(
        load(export(adapted, "adapted")).state_dict(), expected, atol=1e-20, rtol=0
    )


@pytest.mark.parametrize(
    ("variant", "settings", "stored"),
    [
        ("qwen2", {}, torch.float32),
        ("llama-biased", {"model.lora.rank": 3}, torch.float16),
        pytest.param("qwen3", {"model.precision": "bfloat16"}, torch.float32, marks=SLOW),
        pytest.param(
            "llama3",
            {"model.lora.rank": 3, "model.precision": "bfloat16"},
            torch.bfloat16,
            marks=SLOW,
        ),
    ],
)
def test_a_sharded_checkpoint_exports_as_an_unsharded_one(bench, variant, settings, stored):
    run = train(bench, variant, settings | SPLIT, stored)
    sharded = run.path / "checkpoints/iteration_3"
    assert len(list(sharded.glob("*.safetensors"))) == 4
    unsharded = Run(bench, bench.folder / "unsharded")
    write_unsharded_policy(sharded, unsharded.path)
    lora = "model.lora.rank" in settings
    for name, flags in [("model", ["--max-shard-size", "30KB"]), ("lora", ["--adapter"])][
        : 1 + lora
    ]:
        assert contents(export(run, name, *flags)) == contents(
            export(unsharded, f"{name}1", *flags)
        )

    model = load(bench.folder / "model")
    saved = read_checkpoint(sharded)
    base = load(bench.folder / "base").to(model.dtype).state_dict()
    for name, parameter in model.named_parameters():
        expected = saved.get(f"policy/{name}", base[name])
        if (a := saved.get(f"policy/{name.removesuffix('.weight')}.lora_A.weight")) is not None:
            b = saved[f"policy/{name.removesuffix('.weight')}.lora_B.weight"]
            expected = (expected.float() + 16 / 3 * b.float() @ a.float()).to(model.dtype)
        torch.testing.assert_close(parameter, expected)
    name = "model.layers.1.mlp.down_proj.weight"
    assert (model.get_parameter(name) - base[name]).abs().max() > 0.01

    assert run.troupe("eval", "--episodes", 4).returncode == 0
    last = sorted(sharded.glob("*.safetensors"))[-1]
    last.unlink()
    result = run.troupe("export", "--output", "broken")
    assert (result.returncode, str(last) in result.stderr) == (1, True), result.stderr
    assert not list(bench.folder.glob("broken*"))


def peak_bytes(process):
    """The last that was seen of its own, which leaves out its parent's and its children's."""
    peak = 0
    while process.poll() is None:
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            peak = int(found[1]) * 1024
        time.sleep(0.002)
    return peak


@SLOW
@pytest.mark.parametrize(
    "settings", [{}, {"policy.parallelism.tp_size": 2}, {"model.lora.rank": 2}]
)
def test_an_export_never_holds_the_model(bench, settings):
    sizes = {"hidden_size": 512, "intermediate_size": 2560, "num_hidden_layers": 16}
    brief = {
        "algorithm.prompts_per_batch": 1,
        "algorithm.group_size": 2,
        "train.total_iterations": 1,
    }
    run = train(bench, "llama", brief | settings, **sizes)
    process, output = bench.spawn("troupe", "export", run.path, "--output", "model")
    peak = peak_bytes(process)
    assert process.returncode == 0, output.read_text()
    size = (bench.folder / "model/model.safetensors").stat().st_size
    print(f"a peak of {peak >> 20} MiB for {size >> 20} MiB")
    assert 0 < peak < size / 4
    shutil.rmtree(run.path / "checkpoints")
