"""Real processes die, freeze, hang and misbehave."""

import contextlib
import os
import signal
import subprocess

import numpy as np
import psutil
import pytest
from safetensors.numpy import load_file

from tests.e2e.jobs import ENDLESS, Run, is_gone, set_flags, wait_until

IMPATIENT = {"faults.heartbeat_timeout_seconds": 1.5}
PATIENT = {"faults.heartbeat_timeout_seconds": 500, "faults.controller_timeout_seconds": 600}
ROLES = ["controller", "policy", "rollout"]


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP], ids=["kill", "freeze"])
@pytest.mark.parametrize("role", ROLES)
def test_cartpole_is_solved_through_the_loss_of_any_role(bench, role, blow):
    job = bench.start(IMPATIENT, learners=2, rollouts=3)
    job.wait_for_steps()
    victim = job.pids(role)[0]
    os.kill(victim, blow)
    summary = job.finish()
    assert summary["eval"]["mean_return"] >= 495
    assert summary["env_steps"] == 100_096
    assert f"Restarting {role}" in job.output()
    assert [line["iteration"] for line in job.metrics()] == list(range(1, 392))


@pytest.mark.parametrize("role", ROLES)
def test_a_death_does_not_change_the_result(bench, default_run, role):
    """The one learner's death goes back to a checkpoint."""
    job = bench.start({"checkpoint.every_iterations": 7})
    job.wait_for_steps(256 * 8)
    os.kill(job.pids(role)[0], signal.SIGKILL)
    assert job.finish()["weights_checksum"] == default_run.summary()["weights_checksum"]
    assert f"Restarting {role}" in job.output()
    assert [line["iteration"] for line in job.metrics()] == list(range(1, 392))


@pytest.mark.parametrize(
    ("role", "name"),
    [("rollout", "rollout 1"), ("policy", "policy 1"), ("controller", "controller")],
)
def test_status_names_whom_a_stalled_job_waits_for(bench, role, name):
    job = bench.start(ENDLESS | PATIENT, learners=2)
    job.wait_for_steps()
    victim = job.pids(role)[-1]
    os.kill(victim, signal.SIGSTOP)
    assert job.wait_for(lambda status: status["waiting_for"], "the stall")["waiting_for"] == [name]
    assert f"waiting for {name}" in job.troupe("status").stdout
    os.kill(victim, signal.SIGCONT)
    job.wait_for(lambda status: not status["waiting_for"], "the job to go on")
    job.stop()
    assert "Restarting" not in job.output()


def test_scaling_up_and_down(bench):
    job = bench.start(ENDLESS)
    job.wait_for_steps()
    for learners, rollouts in [(3, 4), (2, 1), (1, 3)]:
        flags = ["--n-policy-replicas", learners, "--n-rollout-replicas", rollouts]
        assert job.troupe("scale", *flags).returncode == 0
        roles = ["controller"] + ["policy"] * learners + ["rollout"] * rollouts
        job.wait_for(lambda s, roles=roles: [p["role"] for p in s["processes"]] == roles, roles)
        job.wait_for_advance()
    summary = job.stop()
    assert "goes back" not in job.output()
    assert "Restarting" not in job.output()
    assert summary["env_steps"] == 256 * summary["iteration"]
    assert job.troupe("scale", "--n-policy-replicas", 2).returncode == 1


def test_scaling_down_keeps_the_only_learner_that_has_the_state(bench):
    job = bench.start(ENDLESS | IMPATIENT | {"checkpoint.every_iterations": 0}, learners=2)
    job.wait_for_steps()
    first, second = job.pids("policy")
    os.kill(first, signal.SIGSTOP)
    job.troupe("scale", "--n-policy-replicas", 1)
    wait_until(lambda: is_gone(second), "the surplus learner to leave")
    job.wait_for_advance()
    job.stop()
    assert "goes back" not in job.output()


def test_cancel_does_not_wait_for_a_suspended_launcher(bench):
    job = bench.start(ENDLESS)
    job.wait_for_steps()
    job.process.send_signal(signal.SIGSTOP)
    assert "stopped" in job.troupe("cancel").stdout
    job.process.send_signal(signal.SIGCONT)
    job.finish("stopped")


def test_a_detached_job_is_followed_and_cancelled(bench):
    started = bench.call("dispatch_job", "--detach", *set_flags(ENDLESS))
    run = Run(bench, started.stdout.strip())
    follower, output = bench.spawn("troupe", "logs", run.path, "--follow")
    run.wait_for_steps()
    assert run.troupe("cancel").returncode == 0
    assert run.summary()["status"] == "stopped"
    assert follower.wait(60) == 0
    assert "[rollout-0] " in output.read_text()
    assert "[dispatch] The job stopped" in output.read_text()
    wait_until(lambda: not bench.processes(), "every process to end")


def test_a_hung_environment_is_named_and_replaced(troubled, default_run):
    job = troubled.start({"env.id": "HangsOnce", "faults.progress_timeout_seconds": 2})
    assert job.finish()["weights_checksum"] == default_run.summary()["weights_checksum"]
    assert "rollout 1 was stuck in an environment step" in job.output()


def test_a_batch_that_outlasts_every_time_out_evicts_nobody(troubled):
    timeouts = {
        f"faults.{name}_timeout_seconds": 1.5 for name in ["heartbeat", "progress", "stall"]
    }
    settings = {"env.id": "Slow", "algorithm.steps_per_env": 60, "train.total_iterations": 1}
    job = troubled.train(timeouts | settings | {"eval.episodes": 0}, learners=2)
    assert job.logs().count("Opening epoch") <= 2


def test_a_crash_loop_ends_the_job_with_the_replicas_error(troubled):
    job = troubled.start({"env.id": "Crashes", "faults.max_restarts": 2})
    summary = job.finish("failed")
    assert "exited with status 3: the simulator's licence has expired" in summary["error"]
    assert f"error: {summary['error']}" in job.output()
    assert summary["iteration"] == 1000 // 32


def test_a_controller_that_keeps_dying_ends_the_job(bench):
    job = bench.start(ENDLESS | {"faults.max_restarts": 0})
    job.wait_for_steps()
    os.kill(job.pids("controller")[0], signal.SIGKILL)
    assert "controller was killed by SIGKILL" in job.finish("failed")["error"]


@pytest.mark.parametrize(
    ("env", "source"),
    [
        ("NanObservation", "environment 5, step 1001: observation[2] is nan"),
        ("InfiniteReward", "environment 5, step 1000: reward is inf"),
    ],
)
def test_a_non_finite_value_is_named_and_never_trained_on(troubled, env, source):
    normalised = {"model.normalize_observations": "true", "algorithm.normalize_rewards": "true"}
    job = troubled.start(normalised | {"env.id": env}, learners=2)
    summary = job.finish("failed")
    assert f"rollout 1: {env}: {source}" in summary["error"]
    (shard,) = (job.path / summary["checkpoint"]).glob("*.safetensors")
    assert all(np.isfinite(tensor).all() for tensor in load_file(shard).values())


def test_replicas_exit_once_their_controller_is_gone_for_good(bench):
    run = Run(bench, bench.folder / "run")
    flags = set_flags(ENDLESS | IMPATIENT | {"faults.controller_timeout_seconds": 3})
    controller, _ = bench.spawn("troupe", "controller", "--run", run.path, *flags)
    replicas = [bench.spawn("troupe", role, "--run", run.path) for role in ROLES[1:]]
    run.wait_for_steps()
    controller.kill()
    for process, output in replicas:
        assert process.wait(60) == 1
        assert "no word from the controller" in output.read_text()


def test_an_old_incarnation_is_fenced(bench):
    run = Run(bench, bench.folder / "run")
    bench.spawn("troupe", "controller", "--run", run.path, *set_flags(ENDLESS))
    bench.spawn("troupe", "policy", "--run", run.path)
    old, output = bench.spawn("troupe", "rollout", "--run", run.path)
    run.wait_for_steps()
    old.send_signal(signal.SIGSTOP)
    new, _ = bench.spawn("troupe", "rollout", "--run", run.path)
    wait_until(lambda: run.pids("rollout") == [new.pid], "the new one to join")
    old.send_signal(signal.SIGCONT)
    assert old.wait(60) == 1
    assert "rollout 0" in output.read_text().splitlines()[-1]
    run.wait_for_advance()
    assert run.pids("rollout") == [new.pid]


def test_a_stop_that_cannot_save_says_so(bench):
    job = bench.start(ENDLESS | IMPATIENT | {"checkpoint.every_iterations": 0})
    job.wait_for_steps()
    os.kill(job.pids("policy")[0], signal.SIGSTOP)
    assert job.stop()["checkpoint"] is None
    assert "No learner could save iterations 1 to " in job.output()


def test_a_controller_restarts_beside_a_damaged_manifest(bench):
    job = bench.start(ENDLESS | {"checkpoint.every_iterations": 0})
    job.wait_for_steps()
    damaged = job.path / "checkpoints/iteration_1/manifest.json"
    damaged.parent.mkdir(parents=True)
    damaged.write_text("{")
    (victim,) = job.pids("controller")
    os.kill(victim, signal.SIGKILL)
    wait_until(lambda: job.pids("controller") not in ([], [victim]), "a new controller")
    job.wait_for_advance()
    assert job.stop()["iteration"] > 1
    assert str(damaged) in job.logs()


def test_a_replica_that_is_frozen_across_a_controllers_restart_is_replaced(bench):
    job = bench.start(ENDLESS | IMPATIENT | {"faults.startup_timeout_seconds": 1000})
    job.wait_for_steps()
    controller, *_, rollout = job.pids()
    os.kill(rollout, signal.SIGSTOP)
    os.kill(controller, signal.SIGKILL)
    wait_until(lambda: "rollout 1 stopped responding" in job.output(), "the frozen one's end")
    job.wait_for(lambda status: len(status["processes"]) == 4, "its replacement")
    job.stop()


def test_a_second_interrupt_ends_even_frozen_processes(bench):
    job = bench.start(ENDLESS | PATIENT)
    job.wait_for_steps()
    pids = job.pids()
    os.kill(job.pids("policy")[0], signal.SIGSTOP)
    wait_until(lambda: job.process.terminate() or job.process.poll() is not None, "the end")
    job.finish("stopped")
    assert all(map(is_gone, pids))


@pytest.fixture
def small_disk(bench):
    disk = bench.folder / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk]
    if subprocess.run(mount, capture_output=True).returncode != 0:
        pytest.skip("mounting a small disk needs root")
    yield disk
    bench.close()
    subprocess.run(["umount", disk], check=True)


def test_a_full_disk_costs_new_checkpoints_but_not_the_job(bench, small_disk):
    job = bench.start(
        ENDLESS | {"checkpoint.every_iterations": 5}, "--output-root-path", small_disk
    )
    wait_until(job.checkpoints, "a checkpoint")
    filler = small_disk / "filler"

    def fill():
        with contextlib.suppress(OSError), filler.open("ab", buffering=0) as file:
            while file.write(bytes(4096)):
                pass
        return "is full" in job.output()

    wait_until(fill, "the warning")
    saved = job.checkpoints()
    assert bench.call("dispatch_job", "--resume", job.path, "--dry-run").returncode == 0
    filler.unlink()
    wait_until(lambda: job.checkpoints()[-1] > saved[-1], "checkpoints to go on")
    job.stop()
    assert job.metrics()[-1]["iteration"] >= saved[-1]


def test_a_checkpoint_that_cannot_be_written_is_a_notice_unless_it_is_the_last(bench):
    job = bench.start(ENDLESS | {"checkpoint.every_iterations": 5})
    job.wait_for_steps(256 * 20)
    psutil.Process(job.pids("policy")[0]).rlimit(psutil.RLIMIT_FSIZE, (50_000, 50_000))
    wait_until(lambda: "There is no checkpoint of iteration" in job.output(), "the notice")
    job.wait_for_advance()
    job.process.terminate()
    assert "File too large" in job.finish("failed")["error"]
    assert bench.call("dispatch_job", "--resume", job.path, "--dry-run").returncode == 0


def resident_megabytes(pids):
    return np.array([psutil.Process(pid).memory_info().rss / 1e6 for pid in pids])


@pytest.fixture
def plain_build(build_dir):
    if "TROUPE_SANITIZE:STRING=\n" not in (build_dir / "CMakeCache.txt").read_text():
        pytest.skip("a sanitizer holds on to freed memory")


@pytest.mark.usefixtures("plain_build")
def test_rollouts_wait_for_a_stalled_learner(bench):
    free = PATIENT | {"train.max_lag": 2, "train.reproducible": "false"}
    job = bench.start(ENDLESS | free, config="bench/ppo-wide")
    job.wait_for_steps(3 * 65_536)
    pids = job.pids()
    os.kill(job.pids("policy")[0], signal.SIGSTOP)
    before = resident_megabytes(pids)
    # Unthrottled, the rollouts would make over 100 MB a second until the learner is missed.
    status = job.wait_for(lambda status: status["waiting_reason"] == "silent", "the stall")
    assert [p["activity"] for p in status["processes"] if p["role"] == "rollout"] == ["waiting"] * 2
    assert max(resident_megabytes(pids) - before) < 10
    os.kill(pids[1], signal.SIGCONT)
    job.wait_for_advance()
    assert job.stop()["max_lag_seen"] == 2


@pytest.mark.usefixtures("plain_build")
@pytest.mark.parametrize("epochs", [1, pytest.param(20, marks=pytest.mark.slow)])
def test_memory_is_flat_over_ten_times_the_usual_length(bench, epochs):
    job = bench.start(ENDLESS | {"algorithm.epochs": epochs}, learners=2)
    start = job.wait_for_steps(100_000)["env_steps"]
    pids = [job.process.pid, *job.pids()]
    before = resident_megabytes(pids)
    job.wait_for_steps(start + 1_000_000)
    after = resident_megabytes(pids)
    print(f"resident MB: {before.round(1)} to {after.round(1)}")
    assert max(after - before) < 4
    job.stop()
