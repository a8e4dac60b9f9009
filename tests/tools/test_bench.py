import json
import math
import subprocess
import sys
import tomllib
import types
from pathlib import Path

import pytest

from tools.bench import flops, harness, peer, process, table
from tools.bench.peers import sb3
from tools.bench.suites import training


@pytest.mark.parametrize(
    ("values", "text"),
    [
        ([], "-"),
        ([0.0], "0"),
        ([1.2345], "1.23"),
        ([52.84, 1200.4, 0.05], "52.8 (0.0500 to 1,200)"),
        ([-170.0, -150.0, -160.0, -400.0], "-165 (-400 to -150)"),
    ],
)
def test_spread_is_the_median_and_the_range(values, text):
    assert table.spread(values) == text


def test_markdown_lines_up():
    assert table.markdown(["a", "bb"], [["ccc", "d"]]) == "| a   | bb |\n| --- | -- |\n| ccc | d  |"


def result(system, seconds, returns):
    trials = [training.Outcome(0, s, s + 1, r) for s, r in zip(seconds, returns, strict=True)]
    return training.Result(
        "w", system, -190.0, process.Memory(200_000_000, 90_000_000), trials, 6 * 10**9
    )


def cells(ours):
    peer = result("Peer", [50, 60, 90], [-170, -170, -170])
    lines = training.tabulate([ours, peer], sgemm=4e9).splitlines()[2:]
    return [[cell.strip() for cell in line.split("|")[2:-1]] for line in lines]


def test_table_compares_medians():
    ours, peer = cells(result("Troupe", [1, 9, 2], [-150, -900, -190]))
    assert ours == [
        "Troupe",
        "2.00 (1.00 to 9.00)",
        "3.00 (2.00 to 10.0)",
        "-190.0 (-900.0 to -150.0)",
        "-190, met",
        "-",
        "200",
        "90",
        "3.00 (75%)",
    ]
    assert peer[5] == "30.0x"


@pytest.mark.parametrize(("score", "verdict"), [(-190.1, "MISSED"), (None, "not evaluated")])
def test_a_speed_counts_only_at_the_floor(score, verdict):
    ours, peer = cells(result("Troupe", [2], [score]))
    assert ours[4] == f"-190, {verdict}"
    assert peer[5] == "30.0x (does not count)"


def python(code):
    return [sys.executable, "-c", code]


def test_memory_is_summed_over_the_tree():
    code = (
        "import os, time; held = b'x' * 50_000_000; child = os.fork(); time.sleep(1); "
        "child and os.wait()"
    )
    memory = process.peak_memory(python(code))
    assert memory.rss_bytes > 100_000_000
    assert 50_000_000 < memory.pss_bytes < 100_000_000


def test_a_failure_shows_the_output():
    with pytest.raises(harness.BenchError, match="exited 1:\nno such key"):
        process.wall_seconds(python("raise SystemExit('no such key')"))


def test_a_hang_is_stopped():
    with pytest.raises(harness.BenchError, match="ran over 0.1 s"):
        process.wall_seconds(python("import time; time.sleep(600)"), deadline_seconds=0.1)


DISPATCH_JOB = """
import json, pathlib, sys
assert sys.argv[-3] == "train.max_lag=1"
seed = int(sys.argv[-1].removeprefix("seed="))
run = pathlib.Path(sys.argv[sys.argv.index("--output-root-path") + 1], "latest")
run.mkdir(parents=True)
(run / "config.toml").write_text(f"seed = {seed}\\n[train]\\nmax_lag = 1\\n")
summary = {"status": "succeeded", "train_seconds": 1 + seed, "eval": {"mean_return": 300}}
(run / "summary.json").write_text(json.dumps(summary))
"""

PEER = """
import json, sys, tomllib
seed = tomllib.load(open(sys.argv[1], "rb"))["seed"]
json.dump({"train_seconds": 10 + seed, "mean_return": 290}, open(sys.argv[2], "w"))
"""


def test_a_peer_gets_each_seeds_resolved_config(tmp_path, monkeypatch):
    program = tmp_path / "dispatch_job"
    program.write_text(f"#!{sys.executable}{DISPATCH_JOB}")
    program.chmod(0o755)
    (tmp_path / "fake_peer.py").write_text(PEER)
    peer = types.ModuleType("fake_peer")
    vars(peer).update(NAME="Peer", ENVIRONMENT=None, unsupported=lambda config: None)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(harness, "modules_of", lambda package: [peer])
    monkeypatch.setattr(flops, "useful_flops", lambda config: None)
    monkeypatch.setattr(harness, "python_of", lambda environment: Path(sys.executable))

    options = harness.Options(seeds=2, peers=True, overrides=["train.max_lag=1"])
    ours, theirs = training.measure(program, "ppo-wide", options, tmp_path)
    assert (ours.system, ours.floor, ours.returns()) == ("Troupe, lag 1", 280, [300, 300])
    assert [trial.train_seconds for trial in ours.trials] == [1, 2]
    assert [trial.train_seconds for trial in theirs.trials] == [10, 11]
    assert theirs.memory is not None

    options = harness.Options(1, True, ["train.max_lag=1"], peer_memory=False)
    unweighed = training.measure(program, "ppo-wide", options, tmp_path / "again")
    assert training.tabulate(unweighed, 1).splitlines()[-1].split("|")[9].strip() == "-"


@pytest.mark.parametrize(
    "args", ["ppo-huge", "--seeds 0", "--set seed=1", "--set lag", "--json no/such/folder.json"]
)
def test_bad_flags_exit_2(args):
    command = [sys.executable, "-m", "tools.bench", *args.split()]
    assert subprocess.run(command, cwd=harness.ROOT, capture_output=True).returncode == 2


@pytest.fixture
def config():
    return {
        "seed": 3,
        "env": {"num_envs": 4},
        "algorithm": {
            "name": "ppo",
            "steps_per_env": 25,
            "minibatch_size": 0,
            "epochs": 2,
            "gamma": 0.9,
            "gae_lambda": 0.95,
            "clip": 0.2,
            "clip_schedule": "constant",
            "value_clip": 0,
            "value_weight": 0.5,
            "entropy_weight": 0,
            "normalize_advantages": True,
        },
        "model": {"hidden_sizes": [64, 32], "initial_std": 2.0},
        "optimizer": {
            "learning_rate": 1e-3,
            "schedule": "linear",
            "max_grad_norm": 0,
            "beta1": 0.9,
            "beta2": 0.999,
            "epsilon": 1e-5,
        },
        "train": {"total_env_steps": 1000, "total_iterations": 5},
    }


def test_sb3_gets_the_same_settings(config):
    arguments = sb3.ppo_arguments(config)
    assert peer.total_steps(config) == 500
    assert arguments["batch_size"] == 100
    assert arguments["clip_range_vf"] is None
    assert arguments["max_grad_norm"] == math.inf
    assert [arguments["learning_rate"](remaining) for remaining in (1, 0)] == [1e-3, 5e-4]
    assert arguments["policy_kwargs"]["net_arch"] == {"pi": [64, 32], "vf": [64, 32]}
    assert arguments["policy_kwargs"]["log_std_init"] == math.log(2)


def test_sb3_makes_as_many_sac_updates(build_dir, tmp_path):
    program = build_dir / "bin/dispatch_job"
    command = [program, "--config-path", harness.ROOT / "configs/bench/sac-small.toml"]
    process.wall_seconds(
        [*command, "--output-root-path", tmp_path, "--set=train.total_iterations=3"]
    )
    arguments = sb3.sac_arguments(tomllib.loads((tmp_path / "latest/config.toml").read_text()))
    last = json.loads((tmp_path / "latest/metrics.jsonl").read_text().splitlines()[-1])
    assert arguments["train_freq"] == arguments["gradient_steps"] == last["replay/updates"] == 50
    assert (arguments["batch_size"], arguments["learning_starts"]) == (100, 100)
    assert arguments["ent_coef"] == "auto_1.0"


def test_sb3_declines_what_it_cannot_match(config):
    assert sb3.unsupported(config) is None
    config["optimizer"]["schedule"] = "adaptive"
    assert "adaptive" in sb3.unsupported(config)


def test_useful_flops_are_the_products_that_ppo_needs(config):
    config["env"]["id"], config["model"]["hidden_sizes"] = "CartPole-v1", [8]
    first, actor, critic = 4 * 8, 8 * 2, 8 * 1
    acting = 2 * first + actor + critic
    training = 2 * 2 * first + 3 * (actor + critic)
    assert flops.useful_flops(config) == 2 * 500 * (acting + 2 * training)
