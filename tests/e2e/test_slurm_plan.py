"""What the slurm target would ask for. None of this needs Slurm."""

import json
import re

import pytest

from tests.e2e.jobs import COSMOS_FILES, MAIN

OFFLINE = {"HF_HUB_OFFLINE": "1"}
TWO_NODES = [([0], list(range(8))), ([1], [0, 1, 2, 3]), ([1], [4, 5, 6, 7])]
COSMOS_STYLE = """
[train.train_policy]
type = "grpo"
[policy]
model_name_or_path = "org/model"
[policy.parallelism]
tp_size = 4
dp_shard_size = 2
[rollout.parallelism]
tp_size = 4
dp_shard_size = 8
"""


def dry_run(bench, *flags):
    result = bench.call("dispatch_job", "--dry-run", *flags, variables=OFFLINE)
    assert result.returncode == 0, result.stderr
    assert not (bench.folder / "outputs").exists()
    return result.stdout


def places(bench, *flags):
    plan = json.loads(dry_run(bench, "--json", *flags))
    assert plan["nodes"] == 1 + max(node for each in plan["replicas"] for node in each["nodes"])
    return [(replica["nodes"], replica["gpus"]) for replica in plan["replicas"]]


def directives(bench, *flags):
    return re.findall(r"^#SBATCH (.*)$", dry_run(bench, *flags), re.MULTILINE)


def config(bench, text):
    (bench.folder / "job.toml").write_text(text)
    return ["--config-path", "job.toml"]


@pytest.mark.slow
@pytest.mark.skipif(not COSMOS_FILES.exists(), reason="Cosmos-RL's job files are not here")
def test_cosmos_rls_own_files_plan_to_two_nodes(bench):
    files = sorted(COSMOS_FILES.glob("*.toml"))
    assert len(files) == 2
    for file in files:
        assert places(bench, "--ngpu-per-node", 8, *MAIN, "--config-path", file) == TWO_NODES


def test_a_cosmos_rl_file_is_planned_by_its_rules_but_not_started(bench):
    flags = [*MAIN, *config(bench, COSMOS_STYLE), "--cosmos-container", "image"]
    assert places(bench, *flags) == TWO_NODES
    assert places(bench, *flags, "--colocate") == [([0], gpus) for _, gpus in TWO_NODES]
    wider = places(bench, *flags, "--set", "policy.parallelism.dp_shard_size=4")
    assert wider[0] == ([0, 1], list(range(8)))
    repeated = places(bench, *flags, "--set", "policy.parallelism.dp_replicate_size=2")
    assert repeated[:2] == [([node], list(range(8))) for node in range(2)]
    result = bench.call("dispatch_job", *flags, variables=OFFLINE)
    assert (result.returncode, "no training state to shard" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("redis = '1'", [([0], [0, 1])]),
        ("redis = '1'\n[rollout]", [([0], [0, 1]), ([0], [2, 3])]),
        ("\ufeffredis = '1'\r\nmode = 'colocated'\r\n[rollout]\r\n", [([0], [0, 1])] * 2),
        ("train.train_policy.type = 'sft'\n[rollout]", [([0], [0, 1])]),
        ("policy.parallelism = {tp_size = 1e0, dp_shard_size = -1, ep_size = 4}", [([0], [0])]),
    ],
)
def test_cosmos_rls_defaults_hold_in_its_files(bench, text, expected):
    assert places(bench, "--target", "slurm", *config(bench, text)) == expected


def test_three_small_replicas_share_a_node_unless_told_otherwise(bench):
    flags = ["--ngpu-per-node", 8, *MAIN]
    assert places(bench, *flags) == [([0], [0]), ([0], [1]), ([0], [2])]
    assert places(bench, *flags, "--separate-roles") == [([0], [0]), ([1], [0]), ([1], [1])]
    assert places(bench, *flags, "--colocate") == [([0], [0])] * 3
    assert places(bench, *flags, "--set", "rollout.device=cpu") == [
        ([0], [0]),
        ([0], []),
        ([0], []),
    ]
    asked = directives(bench, *flags)
    assert {"--nodes=1", "--gres=gpu:3", "--time=04:00:00", "--signal=B:USR1@1200"} <= set(asked)
    assert not [each for each in asked if re.match("--(partition|account|exclusive)", each)]


def test_a_cpu_job_asks_for_cpus_and_memory(bench):
    def request(*flags):
        words = directives(bench, "--target", "slurm", *MAIN, *flags)
        return dict(word.removeprefix("--").partition("=")[::2] for word in words)

    small = request()
    assert (small["nodes"], small["cpus-per-task"], "gres" in small) == ("1", "3", False)
    large = request("--set", "env.num_envs=200000")
    assert 1000 < int(small["mem"][:-1]) < int(large["mem"][:-1]) - 1000
    spread = request("--set", "rollout.threads=4", "--ncpu-per-node", 6)
    assert (spread["nodes"], spread["cpus-per-task"]) == ("2", "5")
    assert "mem" not in request("--extra-sbatch-args", "--mem-per-cpu=1G")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--slurm-partition", "p"], ["--partition=p"]),
        (["--slurm-account", "a"], ["--account=a"]),
        (["--slurm-job-time", "20", "--duration", "9"], ["--time=00:20:00", "--signal=B:USR1@300"]),
        (["--target", "slurm", "--duration", "1.5"], ["--time=01:30:00"]),
        (["--container", "c", "--no-autoresume", "--retries", "0"], ["--no-requeue"]),
        (
            ["--extra-sbatch-args", "--qos=high", "--extra-sbatch-args=-x n1"],
            ["--qos=high", "-xn1"],
        ),
        (["--ngpu-per-node", "2"], ["--gres=gpu:2", "--exclusive"]),
        (["--ngpu-per-node", "8", "--extra-sbatch-args", "--gres=tmp:1"], ["--gres=gpu:2,tmp:1"]),
        (["--ngpu-per-node", "8", "--extra-sbatch-args", "-N2 --gres=gpu:1"], ["--nodes=2"]),
    ],
)
def test_flags_choose_the_target_and_become_directives(bench, flags, expected):
    assert set(expected) <= set(directives(bench, *flags))


def test_a_missing_image_or_mount_is_a_warning(bench):
    flags = ["--container", "./gone.sqsh", "--mount-dirs", "absent,.,tmpfs:/scratch"]
    result = bench.call("dispatch_job", "--dry-run", *flags)
    assert result.returncode == 0
    assert re.findall(r"this host has no .*/(.*);", result.stderr) == ["gone.sqsh", "absent"]


def test_the_local_target_names_the_flags_that_it_ignores(bench):
    result = bench.call("dispatch_job", "--target", "local", "--ngpu-per-node", 8, "--dry-run")
    assert (result.returncode, "#SBATCH" in result.stdout) == (0, False)
    assert "--ngpu-per-node has no effect" in result.stderr


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (
            ["--set", "policy.parallelism.tp_size=12", "--set", "device=cuda"],
            "policy replica needs 12",
        ),
        (["--set", "rollout.threads=9", "--ncpu-per-node", "8"], "rollout replica needs 9 CPUs"),
        (["--set", "device=cuda", "--ngpu-per-node", "0"], "a node has 0"),
        (["--ngpu-per-node", "-1"], "--ngpu-per-node"),
        (["--colocate", "--separate-roles"], "--colocate"),
        (["--slurm-job-time", "4h"], "H:M:S"),
        (["--duration", "0"], "--duration"),
        (["--duration", "0.1", "--pre-timeout-signal", "1200"], "leaves nothing"),
        (["--extra-sbatch-args", "qos=high"], "is not an option"),
        (["--extra-sbatch-args", "--array=1-4"], "--seeds"),
        (["--extra-sbatch-args", "--arr=1-4"], "in full, such as --array"),
        (["--extra-sbatch-args", "--tim=5"], "in full, such as --time"),
        ([*MAIN, "--ngpu-per-node", 8, "--extra-sbatch-args", "--gres=gpu:1"], "too little"),
        ([*MAIN, "--ngpu-per-node", 1, "--extra-sbatch-args", "-N 2"], "need 3 nodes"),
        (["--slurm-account", "a\n#SBATCH --qos=high"], "control character"),
        (["--job-name", "a\\b"], "backslash"),
        (["--container", "c", "--output-root-path", "a $b"], "Pyxis cannot mount"),
        (["--container", "c", "--mount-dirs", "/a:b"], "SOURCE:/TARGET"),
        (["--repo-root-path", "nowhere"], "--repo-root-path nowhere"),
        (["--copycode"], "--repo-root-path"),
        (["missing.py"], "no launcher missing.py"),
        (["job.toml"], "--config-path"),
    ],
)
def test_what_cannot_be_submitted_is_refused_with_the_reason(bench, flags, expected):
    result = bench.call("dispatch_job", "--target", "slurm", "--dry-run", *flags)
    assert (result.returncode, expected in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("tp_sise = 4", 'did you mean "tp_size"'),
        ("tp_size = '4'", "whole number"),
        ("pp_size = 2", "no pipeline parallelism"),
    ],
)
def test_a_bad_size_in_a_cosmos_rl_file_is_not_planned_around(bench, line, expected):
    flags = config(bench, f"redis = '1'\n[policy.parallelism]\n{line}")
    result = bench.call("dispatch_job", "--target", "slurm", "--dry-run", *flags)
    assert result.returncode == 2
    assert "job.toml:3" in result.stderr and expected in result.stderr


def test_a_host_without_slurm_says_so_and_leaves_nothing(bench):
    result = bench.call("dispatch_job", "--target", "slurm", variables={"PATH": "/nowhere"})
    assert (result.returncode, "sbatch is not on PATH" in result.stderr) == (1, True)
    assert not list((bench.folder / "outputs").iterdir())
