"""Jobs on a real Slurm."""

import json
import os
import re
import shlex
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

import psutil
import pytest

from tests.e2e.dashboard import Page
from tests.e2e.jobs import ENDLESS, MAIN, Bench, Run, set_flags, wait_until
from tests.e2e.launchers import AWKWARD, launches, make_repo
from tests.e2e.slurm import Slurm, needs_slurm
from tests.e2e.slurm_jobs import SlurmRun, submit_all

pytestmark = needs_slurm

SHORT = {"train.total_iterations": 3}


@pytest.fixture(scope="module")
def slurm():
    slurm = Slurm()
    try:
        slurm.start()
        yield slurm
    finally:
        slurm.close()


@pytest.fixture
def bench(build_dir, tmp_path, slurm):
    path = {"PATH": f"{tmp_path}/shims:{os.environ['PATH']}"}
    bench = Bench(build_dir / "bin", tmp_path, slurm.variables | path)
    bench.slurm = slurm
    yield bench
    slurm.clear()
    bench.close()


def before_each(bench, program, shell):
    """Has a submitted job run `shell` whenever it calls one of Slurm's programs."""
    shim = bench.folder / "shims" / program
    shim.parent.mkdir(exist_ok=True)
    shim.write_text(f'#!/bin/bash\n{shell}\nexec {shutil.which(program)} "$@"\n')
    shim.chmod(0o755)


def submit(bench, settings, *flags):
    (run,) = submit_all(bench, "--target", "slurm", *MAIN, *set_flags(settings), *flags)
    return run


def own_script(bench, directives, *commands):
    """Submits a user's own batch script, in which `dispatch_job` is on PATH."""
    script = bench.folder / "own.sh"
    lines = ["#!/bin/bash", f"#SBATCH {directives}", f"export TROUPE_TEST_BENCH={bench.folder}"]
    script.write_text("\n".join([*lines, f"PATH={bench.programs}:$PATH", *commands, ""]))
    return bench.slurm.call("sbatch", "--parsable", "--output=own.log", script, cwd=bench.folder)


def own_run(bench, job, name):
    (path,) = wait_until(lambda: list(bench.folder.glob(f"outputs/{name}-*")), "the run")
    run = SlurmRun(bench, path, job)
    run.batch_log = bench.folder / "own.log"
    return run


def test_cartpole_is_solved_across_three_nodes(bench, default_run):
    (run,) = submit_all(bench, "--ngpu-per-node", 1, *MAIN, "--slurm-partition", "main")
    with ThreadPoolExecutor() as pool:
        followed = pool.submit(run.troupe, "logs", "--follow")
        summary = run.finish()
        assert "The job has succeeded" in followed.result().stdout
    assert summary["eval"]["mean_return"] >= 475
    assert summary["weights_checksum"] == default_run.summary()["weights_checksum"]
    for log, node in [("policy-0", "n1"), ("rollout-0", "n2"), ("rollout-1", "n3")]:
        assert f"node={node}" in (run.path / "logs" / f"{log}.log").read_text()


def test_gpus_come_from_what_slurm_granted(bench, slurm):
    other = slurm.call("sbatch", "--parsable", "-w", "n1", "--gres=gpu:2", "--wrap", "sleep 999")
    wait_until(lambda: slurm.field(other, "State") == "RUNNING", "the other job")
    run = submit(bench, ENDLESS, "--ngpu-per-node", 8, "--extra-sbatch-args", "--nodelist=n1")
    processes = [psutil.Process(each["pid"]) for each in run.wait_for_processes()]
    assert [each.environ()["CUDA_VISIBLE_DEVICES"] for each in processes] == ["", "2", "3", "4"]
    refusal = run.troupe("scale", "--n-rollout-replicas", 3)
    assert (refusal.returncode, "GPUs for 2 rollout" in refusal.stderr) == (2, True)


def test_a_signalled_job_requeues_and_ends_as_an_unbroken_one(bench, slurm, default_run):
    run = submit(bench, {"faults.heartbeat_timeout_seconds": 100}, "--separate-roles")
    learner = run.hold_learner()
    slurm.call("scancel", "--batch", "--signal=USR1", run.job)
    run.wait_for(lambda status: status["state"] == "stopping", "the stop")
    learner.resume()
    run.wait_for(lambda status: status["state"] == "queued", "the requeue")
    refusal = bench.call("dispatch_job", "--resume", run.path)
    assert (refusal.returncode, "wait for it" in refusal.stderr) == (2, True)
    assert run.wait_for_restart() > 0
    summary = run.finish(restarts=1)
    assert summary["weights_checksum"] == default_run.summary()["weights_checksum"]
    assert [line["iteration"] for line in run.metrics()] == list(range(1, summary["iteration"] + 1))


def test_each_step_fails_alone_and_scancel_never_requeues(bench, slurm):
    run = submit(bench, ENDLESS | {"faults.heartbeat_timeout_seconds": 3}, "--separate-roles")
    for index, name in [(3, "rollout-1"), (1, "policy-0"), (0, "controller"), (2, "frozen")]:
        victim = run.wait_for_processes()[index]["pid"]
        if name == "frozen":
            psutil.Process(victim).suspend()
        else:
            slurm.call("scancel", "--signal=KILL", slurm.steps(run.job)[name][0])
        wait_until(lambda victim=victim: not psutil.pid_exists(victim), f"the end of {name}")
        run.wait_for(
            lambda status, victim=victim: victim not in [p["pid"] for p in status["processes"]],
            f"{name} to be missed",
        )
        run.wait_for_processes()
        run.wait_for_advance()
    assert "rollout 0 on n2 stopped responding" in run.logs()
    assert run.troupe("scale", "--n-rollout-replicas", 3).returncode == 0
    run.wait_for_processes(5)
    reached = run.status()["iteration"]
    slurm.call("scancel", run.job)
    assert run.finish("stopped", "CANCELLED")["iteration"] >= reached


@pytest.mark.parametrize("partition", ["main", "graceful"])
def test_a_preempted_job_goes_on_where_it_was(bench, slurm, partition):
    settings = ENDLESS | {"checkpoint.every_iterations": 0}
    run = submit(bench, settings, "--ngpu-per-node", 1, "--slurm-partition", partition)
    run.wait_for_processes()
    reached = run.status()["iteration"]
    slurm.call("sbatch", "-p", "urgent", "-N3", "--exclusive", "--wrap", "true")
    assert run.wait_for_restart() >= reached > 0
    run.wait_for_processes()
    assert run.troupe("cancel").returncode == 0
    run.finish("stopped", restarts=1)


def test_failures_spend_the_retries(bench):
    (bench.folder / "bad.py").write_text("raise SystemExit(3)")
    run = submit(bench, {"faults.max_restarts": 0}, "--retries", 1, "bad.py")
    assert "bad.py exited with status 3" in run.finish("failed", "FAILED", restarts=1)["error"]
    assert "retry 1 of 1" in run.logs()


def test_without_autoresume_the_job_stops_before_its_limit(bench):
    flags = ["--slurm-job-time", 10, "--pre-timeout-signal", 597, "--no-autoresume"]
    run = submit(bench, ENDLESS, *flags)
    run.finish("stopped")
    assert "The time limit is near" in run.logs()


def test_a_node_that_never_arrives_is_named(bench, slurm):
    settings = {"faults.startup_timeout_seconds": 4, "faults.heartbeat_timeout_seconds": 4}
    slurm.daemons["n3"].send_signal(signal.SIGSTOP)
    try:
        run = submit(bench, settings, "--ngpu-per-node", 1, "--retries", 0)
        wait_until((run.path / "summary.json").exists, "the job to give up")
    finally:
        slurm.daemons["n3"].send_signal(signal.SIGCONT)
    assert "node n3 never arrived" in run.finish("failed", "FAILED")["error"]


def test_a_queued_job_is_shown_and_cancelled(bench):
    run = submit(bench, {}, "--extra-sbatch-args", "--hold")
    status = run.status()
    assert (status["state"], status["slurm_job_id"]) == ("queued", int(run.job))
    assert "JobHeld" in status["waiting_reason"]
    assert run.troupe("cancel").returncode == 0
    run.finish("stopped", "CANCELLED")


def test_seeds_and_awkward_text_arrive_as_typed(bench):
    text = "a b'c\"d$HOME#e%j`f`;g"
    repo = make_repo(bench.folder / f"repo {text}")
    flags = ["--job-name", text, "--output-root-path", f"out {text}", "--repo-root-path", repo]
    flags += ["--extra-sbatch-args", f"--comment={text}\\h", *set_flags(SHORT), "--seeds", 0, 42]
    runs = submit_all(bench, *flags, "tools/launch.py", *AWKWARD)
    assert len({run.finish()["weights_checksum"] for run in runs}) == 2
    for run, seed in zip(runs, [0, 42], strict=True):
        assert run.path.parent == bench.folder / f"out {text}"
        assert launches(run) == [[1, str(repo), AWKWARD]]
        assert "The job succeeded" in run.batch_log.read_text()
        # The directives, by themselves, say what the command line did.
        again = bench.slurm.call("sbatch", "--parsable", "--hold", run.path / "slurm/job.sh")
        for job in [run.job, again]:
            fields = [bench.slurm.field(job, name) for name in ["Name", "Comment", "WorkDir"]]
            assert fields == [f"{text}-seed{seed}", f"{text}\\h", str(run.path)]


def test_a_refused_job_changes_nothing(bench):
    run = bench.train(SHORT)
    before = {path: path.read_bytes() for path in run.path.glob("*.*") if path.is_file()}
    for flags in [[], ["--resume", run.path, "--set", "train.total_iterations=5"]]:
        result = bench.call("dispatch_job", "--slurm-partition", "nowhere", *flags)
        assert (result.returncode, "invalid partition" in result.stderr) == (1, True)
    assert {path: path.read_bytes() for path in before} == before
    assert sorted(path.name for path in run.path.parent.iterdir()) == [run.path.name, "latest"]

    resumed = submit(bench, {"train.total_iterations": 5}, "--resume", run.path)
    assert (resumed.path, resumed.finish()["iteration"]) == (run.path, 5)


def test_a_container_without_pyxis_fails_at_once_and_says_why(bench):
    run = submit(bench, {}, "--cosmos-container", "image.sqsh")
    assert "needs Pyxis" in run.finish("failed", "FAILED")["error"]


def test_a_users_own_script_runs_in_its_allocation_and_resumes(bench, slurm):
    short = shlex.join(["dispatch_job", "--target", "slurm", "--json", *set_flags(SHORT)])
    endless = shlex.join(
        ["dispatch_job", "--target", "slurm", *map(str, MAIN), *set_flags(ENDLESS)]
    )
    job = own_script(
        bench,
        "--nodes=3 --ntasks-per-node=2 --gpus-per-node=1 --mem-per-cpu=500 --time=60",
        f"{short} --job-name first >> first.json",
        f"{endless} --job-name second-$SLURM_RESTART_COUNT --pre-timeout-signal 600 && touch after",
    )
    run = own_run(bench, job, "second")
    assert [each["host"] for each in run.wait_for_processes()] == ["n1", "n1", "n2", "n3"]
    # This script asks for no signal and would not pass one on.
    slurm.call("scontrol", "requeue", job)
    assert run.wait_for_restart() > 0
    assert not (bench.folder / "after").exists()
    run.wait_for_processes()
    assert run.troupe("cancel").returncode == 0
    run.finish("stopped", restarts=1)
    assert (bench.folder / "after").exists()
    once, twice = map(json.loads, (bench.folder / "first.json").read_text().splitlines())
    assert once == twice
    assert len(list(bench.folder.glob("outputs/*-*"))) == 2


def test_a_task_of_an_array_requeues_only_itself(bench, slurm):
    train = shlex.join(["dispatch_job", "--target", "slurm", *set_flags(ENDLESS)])
    array = own_script(
        bench,
        "--array=0-1 --cpus-per-task=2",
        '[ "$SLURM_JOB_ID" = "$SLURM_ARRAY_JOB_ID" ] || exec sleep 999',
        f"exec {train}",
    )
    run = own_run(bench, f"{array}_1", "cartpole")
    run.wait_for_processes(3)
    slurm.call("scancel", "--batch", "--signal=USR1", run.job)
    assert run.wait_for_restart() > 0
    assert slurm.field(f"{array}_0", "RestartCnt") == "0"


def test_an_own_script_is_told_that_its_run_was_cut_short(bench, slurm):
    train = shlex.join(["dispatch_job", "--target", "slurm", *set_flags(ENDLESS)])
    flags = "--no-autoresume --pre-timeout-signal 6000"
    job = own_script(bench, "--time=60", f"{train} {flags}; echo status $?")
    own_run(bench, job, "cartpole").finish("stopped")
    assert "status 1" in (bench.folder / "own.log").read_text()


def test_scancel_while_the_steps_start_is_no_failure(bench):
    before_each(bench, "srun", '[[ "$1" = *controller ]] && scancel "$SLURM_JOB_ID"')
    run = submit(bench, ENDLESS)
    run.finish("stopped", "CANCELLED")
    assert "(5 of 5)" not in run.logs()


def test_scancel_just_before_a_requeue_holds(bench):
    before_each(bench, "scontrol", 'trap "" TERM; [ "$1" = requeue ] && scancel "$SLURM_JOB_ID"')
    run = submit(bench, ENDLESS, "--slurm-job-time", 10, "--pre-timeout-signal", 599)
    run.finish("stopped", "CANCELLED")
    assert "cannot be requeued" in run.logs()


def test_scancel_in_the_grace_time_of_a_preemption_holds(bench, slurm):
    gate = bench.folder / "gate"
    before_each(bench, "squeue", f'trap "" TERM; while [ -e {gate} ]; do sleep 0.1; done')
    run = submit(bench, ENDLESS, "--ngpu-per-node", 1, "--slurm-partition", "graceful")
    run.wait_for_processes()
    gate.touch()
    slurm.call("sbatch", "-p", "urgent", "-N3", "--exclusive", "--wrap", "true")
    wait_until(lambda: run.field("PreemptTime")[0].isdigit(), "the preemption")
    preempted = datetime.fromisoformat(run.field("PreemptTime"))
    wait_until(lambda: datetime.now() > preempted + timedelta(seconds=3), "a later second")
    slurm.call("scancel", run.job)
    gate.unlink()
    run.finish("stopped", "CANCELLED")


def test_a_requeued_job_resumes_though_squeue_did_not_answer(bench, slurm):
    before_each(bench, "squeue", '[ "$SLURM_JOB_ID" ] && exit 1')
    # As if it were submitted by a job that had been requeued itself.
    inherited = {"SLURM_RESTART_COUNT": "7", "SBATCH_ARRAY_INX": "0-3"}
    (run,) = submit_all(bench, "--target", "slurm", *MAIN, *set_flags(ENDLESS), variables=inherited)
    run.wait_for_processes()
    assert "start 1," in run.logs()
    slurm.call("scontrol", "requeue", run.job)
    assert run.wait_for_restart() > 0
    assert "the run is left open" in run.logs()


def test_the_printed_command_submits_a_run_as_before(bench, slurm):
    local = bench.train(SHORT, "--job-name", "my job")
    flags = [
        "--slurm-partition",
        "urgent",
        "--duration",
        2,
        "--extra-sbatch-args",
        "--hold -J 'a b'",
    ]
    first = submit(bench, {"train.total_iterations": 5}, "--resume", local.path, *flags)
    slurm.call("scancel", first.job)
    slurm.wait_for_end(first.job)
    command = re.search("To go on: (.*)", first.troupe("cancel").stdout)[1]
    first.finish("stopped", "CANCELLED")

    assert command in bench.call("dispatch_job", "--resume", first.path, "--dry-run").stderr
    (again,) = submit_all(bench, *shlex.split(command)[1:])
    assert (again.path, "--job-name 'my job'" in command) == (first.path, True)
    fields = [again.field(name) for name in ["Partition", "TimeLimit", "Name"]]
    assert fields == ["urgent", "2:00:00", "a b"]


def test_a_suspended_job_is_shown_as_slurm_has_it(bench, slurm):
    run = submit(bench, ENDLESS)
    run.wait_for_processes()
    slurm.call("scontrol", "suspend", run.job)
    status = run.wait_for(lambda status: status["waiting_for"] == ["Slurm"], "the suspension")
    slurm.call("scontrol", "resume", run.job)
    assert "SUSPENDED" in status["waiting_reason"]


def test_an_old_troupe_on_the_nodes_is_suspected(bench):
    before_each(bench, "srun", "echo 'error: A subcommand is required'; exit 2")
    run = submit(bench, {}, "--retries", 0)
    assert "may be too old" in run.finish("failed", "FAILED")["error"]


def test_a_failure_before_the_first_step_is_retried(bench, slurm):
    run = submit(bench, SHORT, "--extra-sbatch-args", "--hold", "--retries", 1)
    # A folder cannot be read as the launcher's file.
    obstacle = run.path / ".launcher/launcher.json"
    obstacle.mkdir(parents=True)
    slurm.call("scontrol", "release", run.job)
    wait_until(lambda: run.field("RestartCnt") == "1", "the requeue")
    obstacle.rmdir()
    run.finish(restarts=1)


def test_an_allocation_that_is_too_small_is_named(bench, slurm):
    job = own_script(bench, "--gres=gpu:1", "dispatch_job --target slurm; echo status $?")
    slurm.wait_for_end(job)
    log = (bench.folder / "own.log").read_text()
    assert "need 2 nodes, and the allocation has 1" in log and "status 2" in log


@pytest.mark.slow
@pytest.mark.parametrize("warning", [20, 0])
def test_a_job_outlives_a_real_time_limit(bench, warning):
    settings = ENDLESS | {"checkpoint.every_iterations": 0}
    run = submit(bench, settings, "--slurm-job-time", 1, "--pre-timeout-signal", warning)
    first = run.wait_for_restart(1)
    assert run.wait_for_restart(2) > first > 0


@pytest.mark.slow
def test_a_python_environment_is_first_made_on_a_node(bench):
    repo = bench.folder / "repo"
    repo.mkdir()
    (repo / "simulator.py").write_text(
        "import os, gymnasium\n"
        "os.environ['SLURM_JOB_ID']\n"
        "def make(): return gymnasium.make('FrozenLake-v1')\n"
    )
    run = submit(
        bench, SHORT | {"env.id": "simulator:make"}, "--repo-root-path", repo, "--copycode"
    )
    (repo / "simulator.py").unlink()
    assert run.finish()["eval"]["episodes"] == 100


def test_an_evaluation_is_a_job(bench, slurm, default_run):
    run = Run(bench, shutil.copytree(default_run.path, bench.folder / "it's a run"))
    (bench.folder / "brief.toml").write_text("eval.max_episode_steps = 50")
    flags = ["--json", "--checkpoints", "best,latest", "--episodes", 5, "--scenario", "brief.toml"]
    script = run.troupe("eval", *flags[1:], "--ngpu-per-node", 8, "--dry-run").stdout
    assert ("--gres=gpu:1\n" in script, "--exclusive" in script) == (True, False)
    refusal = run.troupe("eval", "--target", "slurm", "--checkpoints", 123456)
    assert (refusal.returncode, (run.path / "evaluations").exists()) == (2, False)

    submitted = json.loads(run.troupe("eval", *flags, "--slurm-partition", "main").stdout)
    log = Path(submitted["folder"], "logs/slurm.log")
    assert slurm.wait_for_end(str(submitted["slurm_job_id"])) == "COMPLETED", log.read_text()
    assert Path(submitted["result"]).read_text() == run.troupe("eval", *flags).stdout
    assert "95% INTERVAL" in log.read_text()


@pytest.mark.slow
@pytest.mark.parametrize("own", [False, True])
def test_initial_weights_survive_a_requeue_before_any_checkpoint(bench, slurm, default_run, own):
    source = shutil.copytree(default_run.path, bench.folder / "source")
    settings = ENDLESS | {"optimizer.learning_rate": 0, "checkpoint.every_iterations": 0}
    flags = ["--init-from", source, "--job-name", "tuned"]
    if own:
        words = ["dispatch_job", "--target", "slurm", *MAIN, *set_flags(settings), *flags]
        job = own_script(bench, "--requeue -c 3", shlex.join(map(str, words)))
        run = own_run(bench, job, "tuned")
    else:
        run = submit(bench, settings, *flags)
    processes = run.wait_for_processes()
    shutil.rmtree(source)
    # A frozen learner cannot save.
    learner = psutil.Process(processes[1]["pid"])
    learner.suspend()
    slurm.call("scontrol", "requeue", run.job)
    learner.kill()
    assert run.wait_for_restart() == 0
    run.wait_for_processes()
    run.wait_for_advance()
    assert run.troupe("cancel").returncode == 0
    assert run.summary()["weights_checksum"] == default_run.summary()["weights_checksum"]


@pytest.mark.slow
def test_initial_weights_that_do_not_fit_a_python_environment_are_refused_once(bench, default_run):
    run = submit(bench, SHORT | {"env.id": "FrozenLake-v1"}, "--init-from", default_run.path)
    error = run.finish("failed", "FAILED")["error"]
    assert "observes 4 numbers, and this job's observes 16" in error


def test_the_batch_log_has_the_dashboards_address_and_node_but_not_its_token(bench):
    run = submit(bench, ENDLESS)
    page = Page(run)
    assert page.request("/metrics").status == 200
    node = run.status()["dashboard"]["host"]
    wait_until(lambda: f"Dashboard: {page.url} on {node} (" in run.batch_log.read_text(), "a link")
    run.troupe("cancel")
    assert page.token not in run.batch_log.read_text() + run.logs()
