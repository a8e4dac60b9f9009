"""Sweeps of real jobs, on this host and on a real Slurm."""

import json
import os
import signal
import tomllib

import pytest

from tests.e2e.jobs import CONFIGS, PATIENCE_SECONDS, Run, set_flags, wait_until
from tests.e2e.slurm import needs_slurm

SHIPPED = CONFIGS / "sweeps/pendulum.yaml"
PENDULUM = ["--config-path", CONFIGS / "ppo/pendulum.toml"]
QUICK = set_flags({"train.total_iterations": 2, "eval.episodes": 4})
FOR_EVER = 10**12


def write(bench, text):
    (bench.folder / "s.yaml").write_text(text)
    return "s.yaml"


def grid(bench, more="", **parameters):
    values = {key.replace("__", "."): {"values": each} for key, each in parameters.items()}
    lines = [f"  {key}: {json.dumps(each)}\n" for key, each in values.items()]
    return write(bench, f"method: grid\nparameters:\n{''.join(lines)}{more}")


def sweep(bench, *args, code=0, **options):
    result = bench.call("troupe", "sweep", "--json", *args, **options)
    assert result.returncode == code, result.stderr
    return json.loads(result.stdout) if result.stdout else result.stderr


def runs(bench):
    found = bench.folder.glob("outputs/*-sweep-*/trial-*/*/config.toml")
    return [Run(bench, path.parent) for path in sorted(found) if not path.parent.is_symlink()]


def finished(bench):
    """Each succeeded run's summary, which a repeat would change, since it holds times."""
    ended = [run for run in runs(bench) if (run.path / "summary.json").exists()]
    summaries = {run.path: run.summary() for run in ended}
    return {path: each for path, each in summaries.items() if each["status"] == "succeeded"}


def interrupt(bench, words, how, when):
    process, output = bench.spawn("troupe", "sweep", *words)

    def ready():
        assert process.poll() is None, output.read_text()
        return when()

    wait_until(ready, "the sweep to get that far")
    os.killpg(process.pid, how)
    assert process.wait(PATIENCE_SECONDS) == (-how if how == signal.SIGKILL else 1)
    return output.read_text()


def check_twelve_trials_outlive_interruptions(bench, *flags):
    words = [SHIPPED, *PENDULUM, "--parallel", 3, *flags]
    output = interrupt(bench, words, signal.SIGINT, lambda: len(finished(bench)) >= 2)
    assert "troupe sweep --resume" in output
    assert all((run.path / "summary.json").exists() for run in runs(bench)), output
    before = finished(bench)
    interrupt(bench, words, signal.SIGKILL, lambda: len(finished(bench)) >= len(before) + 2)
    before |= finished(bench)
    assert len(before) < 12

    (folder,) = bench.folder.glob("outputs/pendulum-sweep-*")
    result = sweep(bench, "--resume", folder)
    trials, after = result["trials"], finished(bench)
    assert sorted(trial["trial"] for trial in trials) == list(range(1, 13))
    assert sorted(trial["run"] for trial in trials) == list(map(str, after))
    assert before.items() <= after.items()
    scores = [Run(bench, trial["run"]).summary()["eval"]["mean_return"] for trial in trials]
    assert [trial["value"] for trial in trials] == scores == sorted(scores, reverse=True)
    assert len(set(scores)) == 12
    return result["best"]


def test_twelve_trials_outlive_interruptions_and_the_best_config_trains_the_same(bench):
    best = check_twelve_trials_outlive_interruptions(bench, *QUICK)
    config = tomllib.loads((bench.folder / best["config"]).read_text())
    assert config["optimizer"]["learning_rate"] == best["parameters"]["optimizer.learning_rate"]
    again = bench.train({}, "--config-path", best["config"]).summary()
    assert again["weights_checksum"] == Run(bench, best["run"]).summary()["weights_checksum"]


@pytest.mark.slow
def test_the_shipped_sweep_learns_pendulum(bench):
    assert check_twelve_trials_outlive_interruptions(bench)["value"] > -250


@pytest.mark.slow
@needs_slurm
def test_twelve_trials_outlive_interruptions_on_slurm(slurm_bench):
    best = check_twelve_trials_outlive_interruptions(
        slurm_bench, *QUICK, "--slurm-partition", "main"
    )
    assert Run(slurm_bench, best["run"]).status()["slurm_job_id"]
    jobs = slurm_bench.slurm.call("squeue", "-h", "--states=all", "-o", "%j").split()
    # Only the three that Ctrl-C stopped may have had a second job.
    assert len(set(jobs)) == 12 and len(jobs) <= 15


@pytest.mark.parametrize(
    "target", ["local", pytest.param("slurm", marks=[pytest.mark.slow, needs_slurm])]
)
def test_a_running_trial_is_adopted_paused_resumed_and_at_last_cancelled_by_hand(request, target):
    bench = request.getfixturevalue("bench" if target == "local" else "slurm_bench")
    words = [grid(bench, train__total_env_steps=[FOR_EVER]), *PENDULUM, "--target", target]
    interrupt(bench, words, signal.SIGKILL, lambda: runs(bench))
    (run,) = runs(bench)
    run.wait_for_steps()
    pids = run.pids()

    driver, output = bench.spawn("troupe", "sweep", *words)
    wait_until(lambda: "Resuming" in output.read_text(), "the second driver")
    assert "another troupe sweep is running" in sweep(bench, *words, code=2)
    run.wait_for_advance()
    assert run.pids() == pids
    driver.send_signal(signal.SIGTERM)
    assert driver.wait(PATIENCE_SECONDS) == 1
    paused = run.summary()
    assert paused["status"] == "stopped"

    driver, output = bench.spawn("troupe", "sweep", *words)
    wait_until(lambda: not (run.path / "summary.json").exists(), "the resume")
    run.wait_for_steps(paused["env_steps"] + 1)
    assert f"from iteration {paused['iteration']}" in (run.path.parent / "dispatch.log").read_text()
    run.troupe("cancel")
    assert driver.wait(PATIENCE_SECONDS) == 1
    assert "Trial 1 was stopped" in output.read_text() and len(runs(bench)) == 1


def test_hyperband_stops_a_laggard_that_would_never_end(bench):
    # A table sets several keys at once. The longer the job, the higher its rate stays.
    lengths = [{"total_env_steps": steps} for steps in (8192, FOR_EVER)]
    more = "metric: {name: optimizer/learning_rate}\n"
    more += "early_terminate: {type: hyperband, max_iter: 3, s: 1}\n"
    words = [*PENDULUM, "--parallel", 1, "--set", "eval.episodes=0"]
    trials = sweep(bench, grid(bench, more, train=lengths), *words)["trials"]
    assert [trial["state"] for trial in trials] == ["succeeded", "terminated"]
    assert Run(bench, trials[1]["run"]).summary()["status"] == "stopped"


def test_a_sweep_outlives_a_failed_trial_and_ends_at_its_target(bench):
    more = "metric: {name: eval/mean_return, goal: maximize, target: -1e4}"
    file = grid(bench, more, env__num_envs=[1, 4, 8], algorithm__minibatch_size=[2048, 256])
    result = bench.call("troupe", "sweep", file, *PENDULUM, *QUICK, "--parallel", 1)
    assert result.returncode == 0, result.stderr
    assert "refuses some combinations" in result.stderr and "reached its target" in result.stderr
    rows = [line.split()[:2] for line in result.stdout.strip().splitlines()[:4]]
    assert rows == [["Trial", "State"], ["2", "succeeded"], ["1", "failed"], []]


def test_a_sweep_gives_up_when_its_first_trials_fail_and_tries_them_again_on_a_resume(bench):
    (bench.folder / "check.py").write_text("raise SystemExit('not yet')")
    words = [grid(bench, seed=[1, 2, 3]), "--parallel", 2, "--max-initial-failures", 2, *QUICK]
    # The launcher has a flag of its own, which the sweep must not take.
    words += ["--set", "faults.max_restarts=0", "check.py", "--count", "1"]
    result = sweep(bench, *words, code=1)
    assert result["error"].startswith("the first 2 trials failed") and result["best"] is None
    (bench.folder / "check.py").write_text("import sys; assert sys.argv[1:] == ['--count', '1']")
    again = sweep(bench, *words)
    assert again["sweep"] == result["sweep"]
    assert [trial["state"] for trial in again["trials"]] == ["succeeded"] * 3


def test_a_misspelt_metric_is_named(bench):
    file = grid(bench, "metric: {name: eval/mean_retrun}", seed=[1])
    assert 'did you mean "eval/mean_return"' in sweep(bench, file, *QUICK, code=1)["error"]


@pytest.mark.parametrize(
    ("parameter", "flags", "message"),
    [
        ("optimizer.lerning_rate: {value: 1}", [], "s.yaml:5: optimizer.lerning_rate: unknown key"),
        ("algorithm.gamma: {values: [0.9, 9]}", [], "s.yaml:5: algorithm.gamma: 9 is out of range"),
        ("algorithm.epochs: {min: 1.0, max: 9.0}", [], "as from int_uniform"),
        ("device: {value: cpu}", ["--no-such-flag"], "--no-such-flag"),
        ("device: {value: cpu}", ["--detach"], "--detach is not for a sweep's trials"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(bench, parameter, flags, message):
    text = f"method: random\nrun_cap: 2\nparameters:\n  seed: {{min: 1, max: 9}}\n  {parameter}\n"
    assert message in sweep(bench, write(bench, text), *flags, code=2)
    assert not (bench.folder / "outputs").exists()


def test_a_dry_run_lists_the_trials_and_writes_nothing(bench):
    plan = sweep(bench, grid(bench, seed=[1, 2, 3, 4, 5]), "--dry-run", "--slurm-partition", "a")
    assert [trial["parameters"] for trial in plan["trials"]] == [{"seed": n} for n in range(1, 6)]
    assert plan["command"] == ["dispatch_job", "--slurm-partition", "a", "--set", "seed=1"]
    assert plan["parallel"] == 4 and not (bench.folder / "outputs").exists()


def send_agents(bench, *flags):
    """Two agents, of a stand-in for W&B's program that trains once, as its server might ask."""
    (bench.folder / "bin").mkdir()
    program = bench.folder / "bin/wandb"
    program.write_text(
        '#!/bin/sh\necho "$* with $WANDB_API_KEY"\n'
        "exec dispatch_job --json --set train.total_iterations=1 --set eval.episodes=0\n"
    )
    program.chmod(0o755)
    variables = {"PATH": f"{program.parent}:{os.environ['PATH']}", "WANDB_API_KEY": "sesame"}
    words = ["--wandb-agent", "team/project/abc", "--agents", 2, "--count", 3, *flags]
    return sweep(bench, *words, variables=variables)


def check_agents(bench, sent):
    logs = [path.read_text() for path in (bench.folder / sent["logs"]).glob("agent-*.log")]
    assert len(logs) == 2
    for log in logs:
        assert "agent --forward-signals --count 3 team/project/abc with sesame\n" in log
        assert '"status":"succeeded"' in log


def test_agents_run_on_this_host(bench):
    check_agents(bench, send_agents(bench))


@pytest.mark.slow
@needs_slurm
def test_agents_go_to_slurm_with_room_for_the_job(slurm_bench):
    sent = send_agents(slurm_bench, "--ngpu-per-node", 8, "--n-rollout-replicas", 2)
    slurm_bench.slurm.wait_for_end(sent["slurm_job_id"])
    assert slurm_bench.slurm.field(sent["slurm_job_id"], "tres-per-node").count("gpu:3") == 2
    check_agents(slurm_bench, sent)
    assert "sesame" not in (slurm_bench.folder / sent["logs"] / "agents.sbatch").read_text()
