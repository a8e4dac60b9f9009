"""What happens to a language-model job before its first process starts."""

import json
import os
import shutil
import tomllib

import numpy
import pytest
import safetensors.numpy

from tests.e2e.jobs import CONFIGS, PATIENCE_SECONDS, Run, set_flags, wait_until
from tests.e2e.slurm import needs_slurm
from tests.language.dispatching import NO_PYTHON, TINY, dispatch, program

BRIEF = {"train.total_iterations": 2, "algorithm.prompts_per_batch": 4, "eval.every_iterations": 0}
HUB_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def config_of(run):
    return tomllib.loads((run / "config.toml").read_text())


def submit(bench, settings, *flags, variables=None):
    """The runs that a submission leaves, with an sbatch that starts nothing."""
    variables = program(bench.folder, "sbatch", "echo 7") | (variables or {})
    result = dispatch(bench, settings, "--target", "slurm", "--json", *flags, variables=variables)
    assert result.returncode == 0, result.stderr
    return [bench.folder / json.loads(line)["run"] for line in result.stdout.splitlines()]


def save_model(folder, value, **changes):
    """The tiny model, with every weight set to `value`."""
    shutil.copytree(CONFIGS / "grpo/tiny", folder)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "head_dim": 8, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1, "tie_word_embeddings": True}
    config = json.loads((folder / "config.json").read_text()) | sizes | heads | changes
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "llama"}))
    maps = [f"self_attn.{x}_proj" for x in "qkvo"] + [
        f"mlp.{x}_proj" for x in ("gate", "up", "down")
    ]
    shapes = {
        "embed_tokens": (config["vocab_size"], 8),
        "norm": 8,
        **{f"layers.0.{name}_layernorm": 8 for name in ("input", "post_attention")},
        **{f"layers.0.{name}": (8, 8) for name in maps},
    }
    weights = {f"model.{n}.weight": numpy.full(s, value, numpy.float32) for n, s in shapes.items()}
    safetensors.numpy.save_file(weights, folder / "model.safetensors")


def assert_refused(bench, result, expected):
    assert (result.returncode, expected in result.stderr) == (2, True), result.stderr
    assert not (bench.folder / "outputs").exists()


def test_a_dry_run_needs_no_python_and_sizes_memory_by_the_model(bench):
    offline = NO_PYTHON | {"HF_HUB_OFFLINE": "1"}

    def memory(settings):
        result = dispatch(bench, settings, "--target", "slurm", "--dry-run", variables=offline)
        assert result.returncode == 0, result.stderr
        return int(result.stdout.partition("--mem=")[2].partition("M")[0])

    wide = json.loads((CONFIGS / "grpo/tiny/config.json").read_text())
    (bench.folder / "wide").mkdir()
    (bench.folder / "wide/config.json").write_text(json.dumps(wide | {"vocab_size": 1_000_000}))
    assert 1000 < memory({}) < 4000 < memory({"model.name_or_path": "wide"})
    assert memory({"model.name_or_path": "someone/model"}) == 0


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"model.name_or_path": "other"}, "gpt2"),
        ({"model.max_length": 65}, "over the model's own limit of 64"),
        ({"data.max_prompt_tokens": 64}, "leaves none of the model's 64"),
        ({"algorithm.prompts_per_batch": 1_000_000, "generation.max_new_tokens": 60}, "1 GiB"),
        ({"policy.parallelism.tp_size": 3}, "cannot be split 3 ways; use one of 1, 2, 4"),
        ({"rollout.parallelism.dp_shard_size": 2}, "no training state to shard"),
        ({}, "/nowhere/python"),
    ],
)
def test_what_cannot_run_is_refused_before_anything_is_written(bench, settings, expected):
    (bench.folder / "other").mkdir()
    (bench.folder / "other/config.json").write_text('{"model_type": "gpt2"}')
    assert_refused(bench, dispatch(bench, settings, variables=NO_PYTHON), expected)


def test_paths_are_found_beside_the_file_or_from_here_and_stored_absolute(bench):
    shutil.copytree(CONFIGS / "grpo/tiny", bench.folder / "tiny")
    (bench.folder / "mine.py").touch()
    settings = {"data.path": "tiny/middle.csv", "reward.functions": "format,mine.py:f"}
    # With a container, nothing is prepared on this host.
    [run] = submit(bench, settings, "--container", "image", variables=NO_PYTHON)
    config = config_of(run)
    assert config["model"]["name_or_path"] == str(CONFIGS / "grpo/tiny")
    assert config["data"]["path"] == str(bench.folder / "tiny/middle.csv")
    assert config["reward"]["functions"] == ["format", f"{bench.folder}/mine.py:f"]
    assert "fingerprint" not in config["data"]


def test_each_seed_is_prepared_for_its_own_split_and_keeps_no_secret(bench):
    runs = submit(bench, {}, "--seeds", 1, 2, variables={"HF_TOKEN": "hf_not_a_real_token"})
    first, second = map(config_of, runs)
    rows = len((CONFIGS / "grpo/tiny/middle.csv").read_text().splitlines()) - 1
    assert (
        first["data"]["train_prompts"] == rows - first["data"]["validation_prompts"] == rows - 100
    )
    assert first["model"]["max_length"] == 64
    assert first["data"]["fingerprint"] != second["data"]["fingerprint"]
    for path in runs[0].rglob("*"):
        assert path.is_dir() or b"hf_not_a_real_token" not in path.read_bytes()


def test_bad_data_is_refused_at_the_launch(bench):
    assert_refused(bench, dispatch(bench, {"data.validation_size": 0}), "no held-out prompts")
    (bench.folder / "bad.jsonl").write_text('{"prompt": "1=", "answer": "1"}\n{\n')
    assert_refused(bench, dispatch(bench, {"data.path": "bad.jsonl"}), "bad.jsonl:2")


def test_a_resume_may_move_its_prompts_but_not_change_them(bench):
    job = bench.train(BRIEF, config="grpo/tiny", rollouts=1)
    assert "for 128 completions" in job.output() and "Mean reward" in job.output()
    lines = (CONFIGS / "grpo/tiny/middle.csv").read_text().splitlines()
    (bench.folder / "fewer.csv").write_text("\n".join(lines[:-1]))
    (bench.folder / "moved.csv").write_text("\n".join(lines))
    longer = BRIEF | {"train.total_iterations": 3}
    result = dispatch(bench, longer | {"data.path": "fewer.csv"}, "--resume", job.path)
    assert (result.returncode, "are not those of the run" in result.stderr) == (2, True)
    assert job.summary()["iteration"] == 2
    result = dispatch(bench, longer | {"data.path": "moved.csv"}, "--resume", job.path)
    assert result.returncode == 0, result.stderr
    assert job.summary()["iteration"] == 3


def test_a_model_may_move_but_no_other_may_take_its_place(bench):
    save_model(bench.folder / "base", 0.1)
    save_model(bench.folder / "tuned", 0.2)
    save_model(bench.folder / "stretched", 0.1, rope_parameters={"rope_theta": 77.0})
    settings = BRIEF | {"model.initialize": "pretrained", "model.lora.rank": 2, "eval.episodes": 0}
    job = bench.train(settings | {"model.name_or_path": "base"}, config="grpo/tiny", rollouts=1)
    # Runs keep the fingerprint, so it must never change.
    assert config_of(job.path)["model"]["fingerprint"] == "be6f50cf-ea16fd83"
    (bench.folder / "base").rename(bench.folder / "moved")

    def export(*flags):
        return job.troupe("export", "--output", "merged", *flags)

    def resume(model):
        longer = {"model.name_or_path": model, "train.total_iterations": 3}
        return bench.call("dispatch_job", "--resume", job.path, *set_flags(longer))

    assert "--base-model" in export().stderr
    for model, cause in [("tuned", "its weights differ"), ("stretched", "its config.json differs")]:
        for result in (resume(model), export("--base-model", model)):
            assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
    for result in (export("--base-model", "moved"), resume("moved")):
        assert result.returncode == 0, result.stderr
    assert job.summary()["iteration"] == 3


def test_a_replica_refuses_a_model_that_is_not_the_launchs(bench):
    save_model(bench.folder / "base", 0.1)
    save_model(bench.folder / "tuned", 0.2)
    settings = {"model.name_or_path": "base", "model.initialize": "pretrained"}
    [run] = submit(bench, BRIEF | settings)
    shutil.copy(bench.folder / "tuned/model.safetensors", bench.folder / "base")
    roles = ["controller", "policy", "rollout"]
    outputs = [bench.spawn("troupe", role, "--run", run)[1] for role in roles]
    wait_until(lambda: any("weights differ" in each.read_text() for each in outputs), "a refusal")


def test_a_resume_heeds_a_revision_and_otherwise_keeps_the_launchs(bench):
    repo = bench.folder / "hub/models--org--model"
    (repo / "refs").mkdir(parents=True)
    first, other = "a" * 40, "b" * 40
    save_model(repo / "snapshots" / first, 0.1)
    save_model(repo / "snapshots" / other, 0.2)
    (repo / "refs/main").write_text(first)
    variables = {"HF_HUB_CACHE": str(bench.folder / "hub"), "HF_HUB_OFFLINE": "1"}
    settings = BRIEF | {"model.name_or_path": "org/model", "model.initialize": "pretrained"}
    assert dispatch(bench, settings, variables=variables).returncode == 0
    (repo / "refs/main").write_text(other)
    resume = ["--resume", "outputs/latest"]
    result = dispatch(bench, settings | {"model.revision": "main"}, *resume, variables=variables)
    assert (result.returncode, "its weights differ" in result.stderr) == (2, True), result.stderr
    [run] = submit(bench, settings, *resume, variables=variables)
    assert config_of(run)["model"]["revision"] == first


def test_paths_are_found_in_the_repository_and_rewards_follow_its_copy(bench):
    shutil.copytree(CONFIGS / "grpo/tiny", bench.folder / "repo/model")
    (bench.folder / "repo/mine.py").write_text("def size(text, answer): return len(text)")
    settings = BRIEF | {"model.name_or_path": "model", "reward.functions": "mine.py:size"}
    result = dispatch(bench, settings, "--repo-root-path", "repo", "--copycode")
    assert result.returncode == 0, result.stderr
    run = (bench.folder / "outputs/latest").resolve()
    assert config_of(run)["model"]["name_or_path"] == str(bench.folder / "repo/model")
    assert config_of(run)["reward"]["functions"] == [f"{run}/code/mine.py:size"]

    (bench.folder / "repo/mine.py").unlink()
    flags = ["--resume", run, "--job-name", "next", "--target", "slurm", "--json"]
    result = bench.call("dispatch_job", *flags, variables=program(bench.folder, "sbatch", "echo 7"))
    assert result.returncode == 0, result.stderr
    later = bench.folder / json.loads(result.stdout)["run"]
    assert config_of(later)["reward"]["functions"] == [f"{later}/code/mine.py:size"]
    assert "len(text)" in (later / "code/mine.py").read_text()


@pytest.mark.parametrize(
    "command",
    [["dispatch_job"], ["dispatch_job", "--config-path", TINY], ["troupe", "download", TINY]],
)
def test_a_launchers_help_is_printed_and_starts_nothing(bench, command):
    result = bench.call(*command, CONFIGS.parent / "tools/dataset/gsm8k_grpo.py", "--help")
    assert (result.returncode, "--data-dir" in result.stdout) == (0, True), result.stderr
    assert not (bench.folder / "outputs").exists()


def test_a_controller_that_is_started_by_hand_prepares_the_job(bench):
    run = Run(bench, bench.folder / "run")
    roles = [["controller", "--config-path", TINY, *set_flags(BRIEF)], ["policy"], ["rollout"]]
    processes = [bench.spawn("troupe", *role, "--run", run.path)[0] for role in roles]
    assert [process.wait(PATIENCE_SECONDS) for process in processes] == [0] * 3
    assert run.summary()["eval"]["episodes"] == 100


def test_download_runs_the_launcher_with_its_own_arguments(bench):
    (bench.folder / "count.py").write_text(
        "import sys, troupe\n"
        "assert sys.argv[1:3] == ['--set', 'status']\n"
        "rows = [{'prompt': f'{n}=', 'answer': '1'} for n in range(int(sys.argv[3]))]\n"
        "troupe.launch(dataset=rows)\n"
    )
    flags = ["--set", "data.validation_size=2", "count.py", "--set", "status", 9]
    result = bench.call("troupe", "download", TINY, *flags)
    assert "7 training prompts and 2 held-out" in result.stdout, result.stderr


@pytest.mark.slow
def test_a_cached_hub_model_resolves_offline_to_its_commit(bench):
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(HUB_MODEL, "model.safetensors")
    if not isinstance(cached, str):
        pytest.skip(f"{HUB_MODEL} is not in the cache")
    settings = {"model.name_or_path": HUB_MODEL, "model.initialize": "pretrained"}
    [run] = submit(bench, settings, variables={"HF_HUB_OFFLINE": "1"})
    assert config_of(run)["model"]["revision"] == cached.split("/")[-2]


@pytest.mark.slow
@needs_slurm
def test_with_a_container_the_job_is_prepared_in_a_step(slurm_bench, tmp_path):
    # It stands in for Pyxis: only a step with an image has a Python.
    srun = f"""
        [ "$1" = --help ] && echo --container-image && exit
        for word; do
          shift
          case $word in
            --container-mounts=*) echo "$word" > {tmp_path}/mounts ;;
            --container-image=*) export TROUPE_PYTHON={os.environ["TROUPE_PYTHON"]} ;;
            --container-* | --no-container-*) ;;
            *) set -- "$@" "$word" ;;
          esac
        done
        exec {shutil.which("srun")} "$@"
    """
    variables = NO_PYTHON | program(tmp_path, "srun", srun)
    slurm_bench.set_variables(**variables, HF_HOME=str(tmp_path / "hub"))

    def finish(settings):
        result = dispatch(slurm_bench, BRIEF | settings, "--container", "image", "--json")
        assert result.returncode == 0, result.stderr
        run = Run(slurm_bench, json.loads(result.stdout)["run"])
        wait_until((run.path / "summary.json").exists, "the job's end")
        return run.summary()

    assert finish({"policy.parallelism.tp_size": 2})["eval"]["episodes"] == 100
    mounts = (tmp_path / "mounts").read_text()
    assert f"{tmp_path}/hub:" in mounts and f"{CONFIGS}/grpo/tiny:" in mounts
    assert "no column `absent`" in finish({"data.prompt_column": "absent"})["error"]
