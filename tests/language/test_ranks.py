"""Starting and steering replicas of several ranks, on this host and on a real Slurm."""

import json
import os
import re
import shutil
import signal
import tomllib

import psutil
import pytest

from tests.e2e.jobs import CONFIGS, COSMOS_FILES, MAIN, PATIENCE_SECONDS, Run, set_flags, wait_until
from tests.e2e.slurm import needs_slurm
from tests.e2e.slurm_jobs import submit_all
from tests.language.cosmos_jobs import JOB
from tests.language.tiny_jobs import SMALL, TINY

PAIRS = {"policy.parallelism.tp_size": 2, "rollout.parallelism.tp_size": 2}


def pids(status):
    return {(p["role"], p["replica"], p["rank"]): p["pid"] for p in status["processes"]}


def wait_for_ranks(job, count, without=()):
    def whole(status):
        now = pids(status).values()
        return len(now) == 1 + count and not set(without) & set(now) and status["env_steps"] > 0

    return pids(job.wait_for(whole, f"{count} ranks"))


@pytest.mark.parametrize(
    "fault", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)]
)
def test_a_replica_restarts_as_a_unit_and_costs_one_restart(bench, fault):
    settings = {"train.total_iterations": 10**6, "rollout.parallelism.tp_size": 2}
    job = bench.start(SMALL | settings | {"faults.max_restarts": 1}, config=TINY)
    before = wait_for_ranks(job, 5)
    assert re.search(r"^rollout 1 +1 +\w+", job.troupe("status").stdout, re.MULTILINE)
    os.kill(before["rollout", 1, 1], fault)
    after = wait_for_ranks(job, 5, without=[before["rollout", 1, 1]])
    assert [slot for slot in before if after[slot] != before[slot]] == [
        ("rollout", 1, 0),
        ("rollout", 1, 1),
    ]
    job.wait_for_advance()
    assert re.findall("Restarting .*", job.output()) == ["Restarting rollout 1 (1 of 1)"]
    assert "rollout 1 rank 1 " in job.output()
    assert job.logs().count("[rollout-1-rank-1] ") >= 2
    assert job.troupe("cancel").returncode == 0
    job.finish("stopped")


@pytest.mark.slow
def test_scale_adds_and_removes_whole_replicas(bench):
    job = bench.start(SMALL | PAIRS | {"train.total_iterations": 10**6}, config=TINY, rollouts=1)
    wait_for_ranks(job, 4)
    for replicas in [2, 1]:
        job.troupe("scale", "--n-policy-replicas", replicas, "--n-rollout-replicas", replicas)
        wait_for_ranks(job, 4 * replicas)
        job.wait_for_advance()
    wait_until(lambda: len(bench.processes(job.path)) == 5, "the surplus ranks to end")
    assert "Restarting" not in job.output()
    job.stop()


@pytest.mark.slow
def test_ranks_are_started_by_hand_and_a_resume_may_change_their_layout(bench):
    run = Run(bench, bench.folder / "run")
    config = ["--config-path", CONFIGS / f"{TINY}.toml", *set_flags(SMALL | PAIRS)]
    controller, _ = bench.spawn("troupe", "controller", "--run", run.path, *config)
    stray = bench.call("troupe", "policy", "--run", run.path, "--rank", 2)
    assert (stray.returncode, "replica in this job is 1" in stray.stderr) == (2, True)
    ranks = [
        bench.spawn("troupe", role, "--run", run.path, "--rank", rank, "--listen", "127.0.0.1")[0]
        for role in ["policy", "rollout"]
        for rank in range(2)
    ]
    assert [process.wait(PATIENCE_SECONDS) for process in [controller, *ranks]] == [0] * 5
    layout = dict.fromkeys(PAIRS, 1) | {"policy.parallelism.dp_shard_size": 2}
    flags = set_flags(layout | {"train.total_iterations": 10})
    result = bench.call("dispatch_job", "--resume", run.path, *flags)
    assert (result.returncode, run.summary()["iteration"]) == (0, 10), result.stderr


def seats(run):
    """The node and the GPU of each rank, by its log's name."""
    paths = [*run.path.glob("logs/policy-*.log"), *run.path.glob("logs/rollout-*.log")]
    pattern = r"has arrived: node=(\w+) .* own_gpus=(\d*)"
    return {path.stem: re.search(pattern, path.read_text()).groups() for path in paths}


@needs_slurm
def test_a_replica_spans_two_nodes(slurm_bench):
    (slurm_bench.folder / "job.toml").write_text(JOB.replace("tp_size = 1", "tp_size = 2"))
    settings = {"device": "auto", "model.initialize": "random", "train.max_num_steps": 4}
    flags = ["--config-path", "job.toml", "--ngpu-per-node", 1, "--colocate", *set_flags(settings)]
    (run,) = submit_all(slurm_bench, *flags)
    assert run.finish()["env_steps"] == 4 * 3
    assert seats(run) == {
        "policy-0": ("n1", "0"),
        "policy-0-rank-1": ("n2", "0"),
        "rollout-0": ("n1", "0"),
        "rollout-0-rank-1": ("n2", "0"),
    }


@pytest.mark.slow
@needs_slurm
def test_a_killed_step_takes_only_its_own_replica_with_it(slurm_bench):
    settings = SMALL | PAIRS | {"train.total_iterations": 10**6}
    flags = ["--config-path", CONFIGS / f"{TINY}.toml", "--ngpu-per-node", 4, *set_flags(settings)]
    (run,) = submit_all(slurm_bench, *flags, "--n-policy-replicas", 2)
    before = wait_for_ranks(run, 6)
    shown = psutil.Process(before["policy", 1, 1]).environ()["CUDA_VISIBLE_DEVICES"]
    assert shown == "3,0,1,2"
    step, _ = slurm_bench.slurm.steps(run.job)["policy-0-rank-1"]
    slurm_bench.slurm.call("scancel", "--signal=KILL", step)
    after = wait_for_ranks(run, 6, without=[before["policy", 0, 1]])
    assert {slot[:2] for slot in before if after[slot] != before[slot]} == {("policy", 0)}
    run.wait_for_advance()
    assert re.findall("Restarting .*", run.batch_log.read_text()) == [
        "Restarting policy 0 (1 of 5)"
    ]
    run.troupe("cancel")
    run.finish("stopped")


def eight_headed_model(folder):
    """Two of its tokens are whole answers, so that it earns both files' rewards by chance."""
    shutil.copytree(CONFIGS / TINY, folder)
    config = json.loads((folder / "config.json").read_text()) | {"num_attention_heads": 8}
    (folder / "config.json").write_text(json.dumps(config))
    tokens = (folder / "tokenizer.json").read_text()
    tokens = tokens.replace('"8"', json.dumps("#### 1 ")).replace('"9"', json.dumps(r"\boxed{1}"))
    (folder / "tokenizer.json").write_text(tokens)
    return folder


@pytest.mark.slow
@needs_slurm
@pytest.mark.skipif(not COSMOS_FILES.exists(), reason="Cosmos-RL's job files are not here")
@pytest.mark.parametrize("pattern", ["qwen2-5-*.toml", "qwen3-*.toml"])
def test_cosmos_rls_own_files_train_at_their_full_layout(slurm_bench, pattern):
    [file] = COSMOS_FILES.glob(pattern)
    rows = [
        {"question": f"{n}=", "answer": "#### 1", "prompt": f"{n}=", "result": "1"}
        for n in range(8)
    ]
    (slurm_bench.folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    settings = {
        "policy.model_name_or_path": eight_headed_model(slurm_bench.folder / "model"),
        "model.initialize": "random",
        "train.train_policy.dataset.name": "rows.jsonl",
        "validation.dataset.name": "rows.jsonl",
        "policy.model_max_length": 16,
        "rollout.max_response_length": 4,
        "validation.max_response_length": 4,
        "train.train_batch_per_replica": 32,
        "train.max_num_steps": 3,
        "device": "auto",
    }
    flags = ["--ngpu-per-node", 8, *MAIN, "--config-path", file, *set_flags(settings)]
    (run,) = submit_all(slurm_bench, *flags)
    assert run.finish()["env_steps"] == 3 * 32
    assert "Restarting" not in run.batch_log.read_text()

    where = seats(run)
    assert sorted(where.values()) == [(node, str(n)) for node in ["n1", "n2"] for n in range(8)]
    assert {name for name, (node, _) in where.items() if node == "n1"} == {
        "policy-0",
        *(f"policy-0-rank-{rank}" for rank in range(1, 8)),
    }
    asked, ran = (tomllib.loads(path.read_text()) for path in [file, run.path / "config.toml"])
    for role in ["policy", "rollout"]:
        for size in ["tp_size", "dp_shard_size"]:
            assert ran[role]["parallelism"][size] == asked[role]["parallelism"].get(size, 1)
    assert ran["model"]["precision"] == "bfloat16"
    assert len(run.metrics()) == 3
    for line in run.metrics():
        assert 0 < line["episode/return"] < 1
        assert line["optimizer/grad_norm"] > 0 == line["optimizer/skipped_steps"]
