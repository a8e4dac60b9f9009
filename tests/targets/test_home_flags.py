"""The flags that choose a target, and what a dry run makes of them. No job starts here."""

import json

import pytest

from tests.e2e.evaluations import refusal

SITE = """
[profiles.hpc]
target = "slurm"
partition = "batch"
gpus_per_node = 4
time_limit = "90m"
sbatch_args = ["--qos=low"]
sweep.partition = "spare"

[profiles.desk]
target = "local"

[profiles.cluster]
target = "kubernetes"
gpus_per_node = 2
"""


@pytest.fixture(autouse=True)
def site(bench, loopback):
    (bench.folder / "troupe-site.toml").write_text(SITE)


def dry_run(bench, *words):
    result = bench.call("dispatch_job", "--dry-run", *words)
    assert result.returncode == 0, result.stderr
    assert not (bench.folder / "outputs").exists()
    return result


def plan(bench, *words):
    return json.loads(dry_run(bench, "--json", *words).stdout)


def test_only_a_flag_of_a_site_starts_python(bench):
    bench.set_variables(TROUPE_PYTHON="/nonexistent")
    assert plan(bench, "--purpose", "sweep", "--yes", "--use-existing")["target"] == "local"
    assert plan(bench, "--target", "slurm")["target"] == "slurm"
    assert plan(bench, "--slurm-partition", "batch")["target"] == "slurm"
    assert "$TROUPE_PYTHON" in refusal(bench.call("dispatch_job", "--profile", "desk"))


def test_a_profile_chooses_slurm_and_flags_beat_it(bench):
    def directives(*words):
        lines = dry_run(bench, "--profile", "hpc", *words).stdout.splitlines()
        return {line.removeprefix("#SBATCH ") for line in lines}

    assert {"--partition=batch", "--gres=gpu:2", "--time=01:30:00", "--qos=low"} <= directives(
        "--n-rollout-replicas", 1
    )
    assert {"--partition=mine", "--time=02:00:00", "--nodes=2"} <= directives(
        "--slurm-partition",
        "mine",
        "--duration",
        2,
        "--ngpu-per-node",
        1,
        "--n-rollout-replicas",
        1,
    )
    assert "--partition=spare" in directives("--purpose", "sweep")
    assert plan(bench, "--profile", "desk")["target"] == "local"
    assert plan(bench, "--slurm-account", "a", "--storage", "s3://b/c")["target"] == "slurm"


def test_the_plan_follows_what_a_node_has(bench):
    words = ["--profile", "cluster", "--n-rollout-replicas", 3]
    found = plan(bench, *words)
    assert (found["target"], found["nodes"], found["carried"]) == ("kubernetes", 2, [])
    assert all(len(replica["gpus"]) == 1 for replica in found["replicas"])
    assert plan(bench, *words, "--ngpu-per-node", 4)["nodes"] == 1
    assert plan(bench, *words, "--ngpu-per-node", 0, "--ncpu-per-node", 1)["nodes"] == 4
    text = dry_run(bench, *words, "--job-name", "É (1)").stdout
    assert "node --id troupe-1-" in text and "--nodes 2" in text


def test_a_flag_of_another_target_is_only_a_warning(bench):
    words = ["--hosts", "a", "--max-cost", 1, "--slurm-partition", "p", "--duration", 1]
    warned = dry_run(bench, "--profile", "cluster", *words).stderr
    assert [line.split()[1] for line in warned.splitlines()] == [
        "--hosts",
        "--max-cost",
        "--slurm-partition",
    ]
    assert "--rebuild has no effect on the local" in dry_run(bench, "--rebuild").stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--target", "k8s"], "kubernetes"),
        (["--site", ""], "--site is empty"),
        (["--site", "missing.toml"], "cannot read the site file missing.toml"),
        (["--profile", ""], "has no profile ''"),
        (["--profile", "clustre"], "cluster"),
        (["--profile-set", "memory"], "KEY=VALUE"),
        (["--profile-set", "memroy=1Gi"], "unknown key"),
        (["--storage", "bucket/runs"], "s3://BUCKET/PREFIX"),
        (["--profile", "cluster", "--image", "a b"], "REGISTRY/NAME:TAG"),
        (["--rebuild", "--use-existing"], "excludes"),
        (["--target", "ssh", "--hosts", ""], "hosts"),
        (["--target", "clore", "--max-price", "cheap"], "max_price"),
        (["--target", "clore", "--max-price", 1, "--max-cost", -1], "max_cost"),
        (["--profile", "cluster", "--profile-set", "on_nodes=data"], "whole paths"),
        (["--profile", "cluster", "--set", "env.num_envs=0"], "env.num_envs"),
        (["--resume", "s3://bucket"], "s3://BUCKET/PREFIX/RUN"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(bench, words, message):
    error = refusal(bench.call("dispatch_job", "--dry-run", *words))
    assert message in error and error.count("error: ") == 1
    assert not (bench.folder / "outputs").exists()


def test_a_job_that_is_not_approved_leaves_no_run(bench):
    words = ["--profile", "cluster", "--profile-set", "secrets=NOT_SET_ANYWHERE"]
    assert "NOT_SET_ANYWHERE" in refusal(bench.call("dispatch_job", *words))
    assert not (bench.folder / "outputs").exists()
