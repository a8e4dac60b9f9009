"""Weights & Biases, with its real SDK: offline, and against a stand-in for its server."""

import json
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.e2e.jobs import ENDLESS, PATIENCE_SECONDS, Run, set_flags, wait_until
from tests.e2e.slurm import needs_slurm
from tests.e2e.tracking.checks import (
    ON,
    SHORT,
    assert_each_row_once,
    assert_nothing_is_left,
    training_rows,
)
from tests.e2e.tracking.fixtures import bench, sdk, server, variables
from tests.e2e.tracking.server import ENTITY, KEY

__all__ = ["bench", "sdk", "server", "variables"]

SLOW = pytest.mark.slow
SCORED = ON | {"eval.every_iterations": 2, "checkpoint.every_iterations": 2}
# Long iterations, so that an endless job makes few rows.
UNHURRIED = ON | ENDLESS | {"algorithm.steps_per_env": 1024, "policy.threads": 1}


def trial(run_id, values):
    args = {key: {"value": value} for key, value in values.items()}
    return {"type": "run", "run_id": run_id, "program": "", "args": args}


def scores(history):
    return [
        (row["env_steps"], row["eval/mean_return"]) for row in history if "eval/episodes" in row
    ]


def warnings(output):
    return [line for line in output.splitlines() if line.startswith("warning: W&B")]


def read_offline(sdk, run):
    [file] = run.path.glob("wandb/offline-run-*/*.wandb")
    command = [sdk / "python", Path(__file__).parent / "tracking/read_offline.py", file]
    return json.loads(subprocess.check_output(command))


def test_an_offline_run_holds_the_history_through_a_resume(bench, sdk, server):
    settings = SCORED | {"wandb.mode": "offline", "wandb.tags": "a,b", "train.total_iterations": 5}
    first = bench.train(settings, "--job-name", "mine")
    assert "wandb sync" in first.output() and not warnings(first.output())
    run = bench.start_resume(first.path, {"train.total_iterations": 8})
    summary = run.finish()
    found = read_offline(sdk, run)

    assert training_rows(found["history"]) == [
        {name: value for name, value in row.items() if value is not None} for row in run.metrics()
    ]
    assert [row["iteration"] for row in run.metrics()] == list(range(1, 9))
    lines = map(json.loads, (run.path / "evaluations.jsonl").read_text().splitlines())
    assert scores(found["history"]) == [(row["env_steps"], row["mean_return"]) for row in lines]
    assert scores(found["history"])[-1] == (summary["env_steps"], summary["eval"]["mean_return"])
    assert found["axes"]["*"] == "env_steps"
    assert (found["project"], found["group"], found["tags"]) == ("tests", "mine", ["a", "b"])
    assert (found["name"], found["exit_code"]) == (run.path.name, 0)
    assert found["config"]["optimizer.learning_rate"] == 1e-3
    assert found["config"]["train.total_iterations"] == 8
    assert found["summary"]["status"] == "succeeded"
    assert found["summary"]["best/iteration"] == summary["best"]["iteration"]
    last = found["artifacts"][-1]
    assert "iteration_8" in last["aliases"] and len(last["files"]) == 2
    for name, path in last["files"].items():
        assert Path(path).read_bytes() == (run.path / summary["checkpoint"] / name).read_bytes()
    assert not server.runs
    assert_nothing_is_left(bench)


def test_checkpoints_come_back_to_be_scored_and_resumed(bench, server):
    run = bench.train(SCORED | {"train.total_iterations": 6})
    [(run_id, saved)] = server.runs.items()
    assert f"W&B: {server.url}/{ENTITY}/tests/runs/{run_id}" in run.output()
    assert_each_row_once(saved.history, run)
    assert saved.summary["eval/mean_return"] == run.summary()["eval"]["mean_return"]
    assert saved.exit_code == 0
    assert server.checkpoints() == sorted({run.summary()["best"]["iteration"], 6})
    assert not list(run.path.glob("wandb/checkpoints/*"))

    address = f"{ENTITY}/tests/{run_id}"
    flags = ["--checkpoints", "best,latest", "--json"]
    theirs = bench.call("troupe", "eval", "--wandb-run", address, *flags)
    assert theirs.returncode == 0, theirs.stderr
    ours = run.troupe("eval", *flags)
    for far, near in zip(
        *(json.loads(each.stdout)["results"] for each in (theirs, ours)), strict=True
    ):
        assert (far["iteration"], far["mean_return"]) == (near["iteration"], near["mean_return"])

    more = {"train.total_iterations": 8}
    flags = ["--resume", f"wandb://{address}", *set_flags(more)]
    far = bench.dispatch(*flags)
    near = bench.start_resume(run.path, more | {"wandb.enabled": "false"})
    assert far.finish()["weights_checksum"] == near.finish()["weights_checksum"]
    assert list(server.runs) == [run_id]  # The author's project is not taken over.
    assert "Resuming from iteration 6" in far.output()
    assert_nothing_is_left(bench)


@pytest.mark.parametrize(
    ("settings", "changes", "cause"),
    [
        ({"wandb.python": "/nonexistent"}, {}, "cannot run /nonexistent"),
        ({"wandb.python": "/bin/false"}, {}, "before it had loaded"),
        ({"wandb.python": sys.executable}, {}, "pip install wandb"),
        ({}, {"WANDB_API_KEY": ""}, "wandb login"),
        pytest.param({}, {"WANDB_API_KEY": "0" * 40}, "not logged in", marks=SLOW),
    ],
)
def test_a_job_trains_without_it_and_says_so_once(bench, settings, changes, cause):
    result = bench.call("dispatch_job", *set_flags(SHORT | settings), variables=changes)
    assert result.returncode == 0 and "The job succeeded" in result.stdout, result.stderr
    [warning] = warnings(result.stderr)
    assert cause in warning and "Traceback" not in result.stderr
    assert_nothing_is_left(bench)


@pytest.mark.parametrize(
    ("settings", "changes"),
    [({"wandb.enabled": "false"}, {}), ({}, {"WANDB_MODE": "disabled"})],
)
def test_it_can_be_turned_off(bench, settings, changes):
    flags = set_flags(SHORT | settings | {"wandb.python": "/nonexistent"})
    result = bench.call("dispatch_job", *flags, variables=changes)
    assert result.returncode == 0 and "W&B" not in result.stderr


def test_keys_are_flags_in_pythons_spelling(bench):
    values = {
        "seed": 7,
        "optimizer.learning_rate": 1e-05,
        "optimizer.schedule": None,
        "model.hidden_sizes": [16, 8],
        "model.normalize_observations": True,
        "train": {"total_iterations": 1.0, "reproducible": False, "max_lag": None},
        "wandb": {"tags": ["it's", 'a "b", c]', "True", "\\\x01"], "group": "{'x': 1}"},
        "wandb.name": "'two\nlines",
    }
    flags = [f"--{key}={value}" for key, value in values.items()]
    result = bench.call("dispatch_job", "--set", "seed=1", *flags, "--n-rollout-replicas=1")
    assert result.returncode == 0, result.stderr
    config = tomllib.loads((bench.folder / "outputs/latest/config.toml").read_text())
    assert config["seed"] == 7
    assert config["optimizer"].items() >= {"learning_rate": 1e-05, "schedule": "linear"}.items()
    assert config["model"]["hidden_sizes"] == [16, 8] and config["model"]["normalize_observations"]
    assert config["train"].items() >= {"total_iterations": 1, "reproducible": False}.items()
    assert config["wandb"].items() >= (values["wandb"] | {"name": values["wandb.name"]}).items()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["dispatch_job", "--n-rollout-replica=2"], "--n-rollout-replica=2"),
        (["dispatch_job", "--seed", "1"], "--seed"),
        (["dispatch_job", "--optimizer.learning_rat=1"], "learning_rate"),
        (["dispatch_job", "--optimizer.learning_rat=None"], "learning_rate"),
        (["dispatch_job", "--train={'max_lag': 1"], "train"),
        (["dispatch_job", "--train=" + "{'a': " * 9000], "train"),
        (["dispatch_job", "--resume", "wandb://team/tests"], "ENTITY/PROJECT/ID"),
        (["dispatch_job", "--resume", "wandb://team/../id"], "ENTITY/PROJECT/ID"),
        (["dispatch_job", "--resume", "wandb://a/b/c:all"], "latest, best or an iteration"),
        (["troupe", "eval", "--wandb-run", "a/b/c", "--checkpoints", "x"], "latest, best or"),
        (["troupe", "eval", "outputs", "--wandb-run", "a/b/c"], "excludes"),
        (["troupe", "eval"], "RUN is required"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_bad_flags_are_refused(bench, words, cause):
    result = bench.call(*words)
    assert result.returncode == 2 and cause in result.stderr, result.stderr
    assert not (bench.folder / "outputs").exists()


def test_a_trial_is_one_run(bench):
    trial = {"WANDB_SWEEP_ID": "sweep", "WANDB_RUN_ID": "trial"}
    result = bench.call("dispatch_job", "--seeds", 1, 2, variables=trial)
    assert result.returncode == 2 and "make seed a parameter" in result.stderr


@SLOW
def test_wandb_sync_sends_an_offline_run_and_a_resume_goes_on_from_it(bench, server, sdk):
    run = bench.train(SCORED | {"wandb.mode": "offline", "train.total_iterations": 4})
    [folder] = run.path.glob("wandb/offline-run-*")
    result = bench.call(sdk / "wandb", "sync", folder)
    assert result.returncode == 0, result.stderr
    [saved] = server.runs.values()
    assert_each_row_once(saved.history, run)
    assert 4 in server.checkpoints()

    bench.start_resume(run.path, {"wandb.mode": "online", "train.total_iterations": 6}).finish()
    assert_each_row_once(saved.history, run)
    assert [steps // 256 for steps, _ in scores(saved.history)] == [2, 4, 6]


@SLOW
def test_what_cannot_be_downloaded_is_named(bench, server):
    bench.train(SHORT)
    bench.train(SHORT | {"wandb.checkpoints": "none"})
    one, empty = (f"{ENTITY}/tests/{run_id}" for run_id in server.runs)
    for address, cause in [
        (f"{ENTITY}/tests/other", "no such run"),
        (empty, "no checkpoint in W&B"),
        (f"{one}:2", "it has 3"),
        (f"{one}:best", "no best checkpoint"),
    ]:
        result = bench.call("dispatch_job", "--resume", f"wandb://{address}")
        assert result.returncode == 2 and cause in result.stderr, result.stderr

    [shard] = [path for path in server.files if path.endswith(".safetensors")]
    whole = server.files[shard]
    server.files[shard] = whole[:-4] + b"\1\2\3\4"
    result = bench.call("troupe", "eval", "--wandb-run", one)
    assert result.returncode == 1 and "fails its checksum" in result.stderr, result.stderr
    server.files[shard] = whole
    result = bench.call("troupe", "eval", "--wandb-run", one)
    assert result.returncode == 0, result.stderr

    server.down = True
    result = bench.call("troupe", "eval", f"wandb://{one}", "--set=wandb.finish_timeout_seconds=2")
    assert result.returncode == 1 and "cannot download" in result.stderr, result.stderr
    assert_nothing_is_left(bench)


@SLOW
def test_a_killed_job_goes_on_in_the_same_run_with_no_row_twice(bench, server):
    job = bench.start(UNHURRIED | {"checkpoint.every_iterations": 8, "eval.every_iterations": 8})
    wait_until(lambda: server.runs, "the run")
    [saved] = server.runs.values()
    wait_until(lambda: scores(saved.history), "an evaluation")
    for process in bench.processes(job.path):
        if "troupe._wandb.uploader" not in process.cmdline():
            process.kill()
    job.process.kill()
    assert_nothing_is_left(bench)

    last = saved.history[-1]["iteration"]
    run = bench.start_resume(job.path, {"train.total_iterations": last + 12, "wandb.tags": "again"})
    run.finish()
    assert len(server.runs) == 1
    assert_each_row_once(saved.history, run)
    evaluated = [steps for steps, _ in scores(saved.history)]
    assert evaluated == sorted(set(evaluated)) and evaluated[-1] == run.summary()["env_steps"]
    assert saved.config()["train.total_iterations"] == last + 12


@SLOW
def test_all_checkpoints_outlive_their_pruning(bench, server):
    server.refuses_files = True
    settings = {"wandb.checkpoints": "all", "checkpoint.every_iterations": 2}
    job = bench.start(UNHURRIED | settings | {"checkpoint.keep_last": 1})

    def pruned():
        paths = job.path.glob("wandb/checkpoints/iteration_*")
        held = {int(path.name.split("_")[1].split("-")[0]) for path in paths}
        return held - set(job.checkpoints())

    gone = wait_until(pruned, "a checkpoint that only W&B still needs")
    wait_until(lambda: "some are skipped" in job.output(), "the bound")
    assert len(list(job.path.glob("wandb/checkpoints/iteration_*"))) == 8
    server.refuses_files = False
    summary = job.stop()
    assert gone | {summary["iteration"]} <= set(server.checkpoints())
    assert len(server.checkpoints()) == len(set(server.checkpoints()))
    assert not list(job.path.glob("wandb/checkpoints/*"))


@SLOW
@pytest.mark.parametrize("from_start", [True, False])
def test_an_outage_costs_a_bounded_wait_and_a_resume_mends_it(bench, server, from_start):
    server.down = from_start
    job = bench.start(UNHURRIED | {"wandb.finish_timeout_seconds": 2})
    if not from_start:
        wait_until(lambda: any(run.history for run in server.runs.values()), "a row")
        server.down = True
    wait_until(lambda: warnings(job.output()), "a warning")
    job.wait_for_advance()
    summary = job.stop()
    assert len(warnings(job.output())) == 1 and "a resume sends it" in job.output()
    assert_nothing_is_left(bench)

    server.down = False
    settings = {"train.total_iterations": summary["iteration"], "wandb.finish_timeout_seconds": 120}
    bench.start_resume(job.path, settings).finish()
    [saved] = server.runs.values()
    assert_each_row_once(saved.history, job)
    assert server.checkpoints() == [summary["iteration"]]


@SLOW
def test_history_that_was_refused_is_sent_again(bench, server):
    server.refuses_history = True
    short = bench.call("dispatch_job", *set_flags(SHORT), variables={"WANDB_SILENT": "true"})
    assert short.returncode == 0 and "a resume sends it" in short.stderr, short.stderr
    server.runs.clear()
    job = bench.start(UNHURRIED)
    wait_until(lambda: warnings(job.output()), "a warning")
    server.refuses_history = False
    job.stop()
    [warning] = warnings(job.output())
    assert "refused the run's history" in warning
    [saved] = server.runs.values()
    assert_each_row_once(saved.history, job)


@SLOW
def test_an_upload_that_advances_outlasts_the_timeout(bench, server):
    server.seconds_per_mebibyte = 0.4
    settings = {"model.hidden_sizes": [1600, 1600], "algorithm.epochs": 1}
    job = bench.train(SHORT | settings | {"wandb.finish_timeout_seconds": 18})
    assert max(map(len, server.files.values())) > 55 << 20
    assert server.checkpoints() == [3] and not warnings(job.output())


@SLOW
def test_an_interrupt_ends_the_wait(bench, server):
    server.down = True
    job = bench.start(SHORT | {"wandb.finish_timeout_seconds": 1e6})
    wait_until(lambda: "Waiting for W&B" in job.output(), "the wait")
    job.process.send_signal(signal.SIGINT)
    job.finish()
    assert "W&B may lack the end" in job.output()
    assert_nothing_is_left(bench)


@SLOW
def test_a_detached_job_reports_and_heeds_the_stop_button(bench, server):
    result = bench.call("dispatch_job", "--detach", *set_flags(UNHURRIED))
    run = Run(bench, result.stdout.strip())
    wait_until(lambda: any(saved.history for saved in server.runs.values()), "a row")
    assert not any(KEY in " ".join(process.cmdline()) for process in bench.processes())
    [saved] = server.runs.values()
    saved.stopped = True
    assert_nothing_is_left(bench)
    assert run.summary()["status"] == saved.summary["status"] == "stopped"
    assert_each_row_once(saved.history, run)
    assert server.checkpoints() == [run.summary()["iteration"]]


@SLOW
def test_troupe_sweep_sends_real_agents_and_ctrl_c_stops_their_trials(bench, server):
    server.sweep_command = ["${env}", "dispatch_job", "${args}"]
    server.agent_orders = [trial("one", UNHURRIED), trial("two", UNHURRIED)]
    words = ["--wandb-agent", f"{ENTITY}/swept/sweep", "--agents", 2, "--count", 1]
    sender, output = bench.spawn("troupe", "sweep", *words)
    wait_until(lambda: sum(bool(run.history) for run in server.runs.values()) == 2, "both trials")
    sender.send_signal(signal.SIGINT)
    assert sender.wait(PATIENCE_SECONDS) == 1, output.read_text()
    assert_nothing_is_left(bench)
    assert [run.summary["status"] for run in server.runs.values()] == ["stopped"] * 2


@SLOW
def test_each_trial_of_a_sweep_file_is_a_run(bench, server):
    (bench.folder / "s.yaml").write_text("{method: grid, parameters: {seed: {values: [1, 2]}}}")
    result = bench.call("troupe", "sweep", "s.yaml", "--json", *set_flags(SHORT))
    assert_nothing_is_left(bench)
    ranked = {t["parameters"]["seed"]: t["value"] for t in json.loads(result.stdout)["trials"]}
    runs = server.runs.values()
    assert {run.config()["seed"]: run.summary["eval/mean_return"] for run in runs} == ranked


@SLOW
def test_wandb_agent_runs_trials_and_stops_one(bench, server, sdk):
    server.sweep_command = ["${env}", str(bench.programs / "dispatch_job"), "${args}"]
    values = {"optimizer.learning_rate": 1e-05, "train": {"total_iterations": 3}, "seed": 3}
    server.agent_orders = [trial("one", values)]
    agent, output = bench.spawn(sdk / "wandb", "agent", "--count", 2, f"{ENTITY}/swept/sweep")
    wait_until(lambda: "Cleaning up finished run" in output.read_text(), "the first trial")
    first = server.runs["one"]
    assert (first.project, first.fields["sweep"], first.exit_code) == ("swept", "sweep", 0)
    assert first.config().items() >= (values | {"train.total_iterations": 3}).items()
    assert "eval/mean_return" in first.summary

    server.agent_orders = [trial("two", UNHURRIED)]
    wait_until(lambda: "two" in server.runs and server.runs["two"].history, "the second trial")
    server.agent_orders = [{"type": "stop", "run_id": "two"}]
    assert agent.wait(PATIENCE_SECONDS) == 0, output.read_text()
    second = server.runs["two"]
    assert (second.project, second.summary["status"], second.exit_code) == ("swept", "stopped", 0)
    assert_each_row_once(second.history, Run(bench, bench.folder / "outputs/latest"))
    assert_nothing_is_left(bench)


@SLOW
@needs_slurm
def test_a_requeued_job_is_one_run_and_scancel_still_ends_it(slurm_bench, server):
    bench, slurm = slurm_bench, slurm_bench.slurm
    result = bench.call("dispatch_job", "--target", "slurm", "--json", *set_flags(UNHURRIED))
    submitted = json.loads(result.stdout)
    run, job = Run(bench, submitted["run"]), submitted["slurm_job_id"]
    wait_until(lambda: any(saved.history for saved in server.runs.values()), "a row")
    [saved] = server.runs.values()

    slurm.call("scancel", "--batch", "--signal=USR1", job)
    log = run.path / "logs/slurm.log"
    wait_until(lambda: log.read_text().count("W&B: http") == 2, "the second start")
    count = len(run.metrics())
    wait_until(lambda: saved.history[-1]["iteration"] > count, "a row of the second start")
    slurm.call("scancel", job)
    assert slurm.wait_for_end(job) == "CANCELLED"
    assert len(server.runs) == 1 and saved.summary["status"] == "stopped", log.read_text()
    assert not warnings(log.read_text())
    rows = [row["iteration"] for row in training_rows(saved.history)]
    assert rows == list(range(1, len(rows) + 1)) and len(rows) >= run.summary()["iteration"]
    assert server.checkpoints() == [run.summary()["iteration"]]
    assert_nothing_is_left(bench)
