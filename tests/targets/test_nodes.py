"""`troupe node`: a job whose processes share no folder."""

import contextlib
import json
import os
import shutil
import signal
import socket
from pathlib import Path

import pytest

from tests.e2e.jobs import CONFIGS, is_gone, set_flags, wait_until
from tests.targets import verbs
from tests.targets.by_hand import ID, Nodes, new_key
from tests.targets.loopback import use_loopback

slow = pytest.mark.slow
NO_RESTARTS = {"faults.max_restarts": 0}
LEARNER_ON_WORKER = (1, 0, 1)


def count_nodes(run):
    return json.loads((run.path / ".target/job.json").read_text())["plan"]["nodes"]


def lead_checkpoints(nodes):
    manifests = nodes.folder(0).glob("checkpoints/*/manifest.json")
    return sorted(int(path.parent.name.partition("_")[2]) for path in manifests)


def test_cartpole_on_two_nodes_has_the_weights_of_a_local_job(bench):
    job = bench.train(verbs.SHORT, *use_loopback(bench), "--ncpu-per-node", 2)
    assert count_nodes(job) == 2
    assert job.summary()["weights_checksum"] == verbs.local_checksum(bench, verbs.SHORT)
    assert "[rollout-1] " in job.logs()


def test_a_killed_worker_takes_its_processes_and_spends_no_restart(bench):
    nodes = Nodes(bench, NO_RESTARTS).start_all()
    nodes.wait_until_whole()
    rollouts = nodes.pids("rollout")
    nodes.kill(1)
    wait_until(lambda: all(map(is_gone, rollouts)), "the worker's processes to die")
    shutil.rmtree(nodes.folder(1))
    nodes.start(1)
    nodes.wait_until_whole(without=rollouts)
    nodes.stop()
    nodes.assert_unbroken()
    assert nodes.logs().count("Starting rollout 1 ") == 2


@pytest.mark.parametrize("emptied", [True, pytest.param(False, marks=slow)])
def test_a_killed_lead_goes_on_from_a_checkpoint(bench, emptied):
    settings = NO_RESTARTS | {"checkpoint.every_iterations": 20}
    nodes = Nodes(bench, settings, places=LEARNER_ON_WORKER).start_all()
    pids = nodes.wait_until_whole()
    nodes.wait_for(lambda _: nodes.checkpoints(), "a checkpoint")
    nodes.kill(0)
    saved = nodes.checkpoints() if emptied else lead_checkpoints(nodes)
    if emptied:
        shutil.rmtree(nodes.folder(0))
    nodes.start(0)
    nodes.wait_until_whole(without=pids)
    assert all(map(is_gone, pids))
    nodes.stop()
    assert f"from iteration {saved[-1]}\n" in nodes.logs()
    nodes.assert_unbroken()


def test_nodes_that_are_evicted_together_get_a_checkpoint_home(bench):
    settings = NO_RESTARTS | {"checkpoint.every_iterations": 0}
    nodes = Nodes(bench, settings, places=LEARNER_ON_WORKER).start_all()
    pids = nodes.wait_until_whole()
    for process in nodes.processes.values():
        process.terminate()
    wait_until(lambda: nodes.carry() or nodes.checkpoints(), "the checkpoint")
    nodes.processes[0].send_signal(signal.SIGTERM)  # That trip may have begun too early to count.
    assert [nodes.exit_of(0), nodes.exit_of(1)] == [75, 75], nodes.report()
    assert not (nodes.path / "summary.json").exists()
    assert not bench.processes()

    (saved,) = nodes.checkpoints()
    shutil.rmtree(bench.folder / "scratch")
    nodes.start_all().wait_until_whole(without=pids)
    assert nodes.stop()["iteration"] > saved > 0
    nodes.assert_unbroken()


def test_an_evicted_learner_leaves_a_checkpoint_and_is_waited_for(bench):
    settings = NO_RESTARTS | {"checkpoint.every_iterations": 0}
    nodes = Nodes(bench, settings, places=LEARNER_ON_WORKER).start_all()
    pids = nodes.wait_until_whole()
    nodes.processes[1].terminate()
    assert nodes.exit_of(1) == 75
    status = nodes.wait_for(lambda status: status["waiting_for"] == ["node 1"], "the roll call")
    assert lead_checkpoints(nodes) == [status["iteration"]]
    nodes.start(1)
    nodes.wait_until_whole(without=pids)
    nodes.stop()
    nodes.assert_unbroken()


@slow
def test_the_job_goes_on_without_an_evicted_rollout(bench):
    nodes = Nodes(bench, NO_RESTARTS, places=(0, 0, 1)).start_all()
    controller = nodes.wait_until_whole()[0]
    nodes.processes[1].terminate()
    assert nodes.exit_of(1) == 75
    nodes.wait_for(lambda status: len(status["processes"]) == 3, "the rollout to go")
    nodes.wait_for_advance()
    nodes.start(1)
    assert nodes.wait_until_whole()[0] == controller
    nodes.stop()
    nodes.assert_unbroken()


@slow
def test_a_worker_that_freezes_costs_no_restart(bench):
    settings = {"faults.stall_timeout_seconds": 20, "faults.progress_timeout_seconds": 20}
    nodes = Nodes(bench, NO_RESTARTS | settings).start_all()
    pids = nodes.wait_until_whole()
    nodes.processes[1].send_signal(signal.SIGSTOP)
    nodes.wait_for(lambda status: status["waiting_for"] == ["node 1"], "the roll call")
    nodes.processes[1].send_signal(signal.SIGCONT)
    nodes.wait_until_whole(without=pids)
    nodes.stop()
    nodes.assert_unbroken()


@slow
def test_a_job_that_was_scaled_down_waits_for_the_node_of_its_last_rollout(bench):
    settings = {"faults.stall_timeout_seconds": 20, "faults.progress_timeout_seconds": 20}
    nodes = Nodes(bench, NO_RESTARTS | settings, places=(0, 1, 0)).start_all()
    nodes.wait_until_whole()
    nodes.ask("rollout-replicas", "1")
    nodes.wait_for(lambda status: len(status["processes"]) == 3, "a rollout to go")
    nodes.kill(1)
    nodes.wait_for(lambda status: status["waiting_for"] == ["node 1"], "the roll call")
    nodes.ask("stop")
    nodes.finish("stopped")


def test_requests_reach_the_job_and_a_crash_on_a_worker_fails_it(bench):
    nodes = Nodes(bench, NO_RESTARTS).start_all()
    nodes.wait_until_whole()
    nodes.ask("rollout-replicas", "3")
    nodes.wait_for(lambda status: len(status["processes"]) == 5, "a third rollout")
    os.kill(nodes.pids("rollout")[2], signal.SIGKILL)
    assert "rollout 2 on node 1 was killed by SIGKILL" in nodes.finish("failed")["error"]
    # An engine would end the lead, before home had come, if a worker failed.
    assert nodes.exit_of(1) == 0


def test_a_lead_that_is_started_after_the_end_does_not_train_again(bench):
    nodes = Nodes(bench, places=(0, 0, 0), time_limit_seconds=1).start_all()
    nodes.carry()
    wait_until((nodes.folder(0) / ".target/ended").exists, "the time limit")
    summary = (nodes.folder(0) / "summary.json").read_text()
    nodes.kill(0)
    nodes.start(0)
    assert nodes.finish("stopped") == json.loads(summary)
    assert nodes.logs().count("from iteration") == nodes.logs().count("its time limit") == 1


@slow
def test_a_stored_job_outlives_its_storage_and_its_lead(bench, s3):
    s3.use(bench)
    nodes = Nodes(bench, NO_RESTARTS, places=LEARNER_ON_WORKER, storage=f"{s3.url}/home")
    nodes.carry()
    pids = nodes.start_all().wait_until_whole()
    s3.stop()
    wait_until(lambda: "warning: " in nodes.outputs[0].read_text(), "the lead to miss it")
    s3.start()
    nodes.processes[0].terminate()
    assert nodes.exit_of(0) == 75
    saved = lead_checkpoints(nodes)[-1]
    assert s3.checkpoints("home")[-1] == saved
    assert s3.read("runs/home/summary.json") is None

    shutil.rmtree(nodes.folder(0))
    nodes.start(0)
    nodes.wait_until_whole(without=pids)
    nodes.stop()
    assert f"from iteration {saved}\n" in nodes.logs()
    nodes.assert_unbroken()

    objects = s3.objects()
    shutil.rmtree(nodes.folder(0))
    nodes.start_all()
    assert [nodes.exit_of(0), nodes.exit_of(1)] == [0, 0]
    assert s3.objects() == objects


def test_a_worker_copies_only_the_files_that_the_job_carries(bench):
    data = bench.folder / "code/data.txt"
    data.parent.mkdir()
    data.write_text("data")
    nodes = Nodes(bench, carried=[str(data)])
    nodes.start(0)
    wait_until(lambda: nodes.carry() or (nodes.folder(0) / ".target/ready").exists(), "the job")
    lead, worker = (nodes.folder(index) / f".target/carried{data.parent}" for index in (0, 1))
    (lead / "debug.log").write_text("by the user's code")
    nodes.start(1)
    nodes.wait_until_whole()
    assert [path.name for path in worker.iterdir()] == [data.name]
    nodes.stop()


def test_another_key_is_refused_and_a_missing_node_is_named(bench):
    nodes = Nodes(bench)
    nodes.start(0, patience=2)
    nodes.carry()
    for key in (new_key(bench.folder), nodes.key | {"token": "another"}):
        nodes.start(1, key=key)
        assert nodes.exit_of(1) == 2
        assert "has another job's key" in nodes.outputs[1].read_text()
    nodes.carry()
    wait_until((nodes.folder(0) / ".target/ended").exists, "the lead to give up")
    assert nodes.carry()
    assert "no word from node 1 in 2s" in nodes.summary()["error"]


def test_a_job_from_another_version_fails_and_says_so(bench):
    nodes = Nodes(bench, places=(0, 0, 0), troupe="0.0.1").start_all()
    assert "sent by Troupe 0.0.1" in nodes.finish("failed", code=2)["error"]


def test_a_worker_gives_up_on_a_lead_that_is_not_there(bench):
    nodes = Nodes(bench)
    with contextlib.closing(socket.socket()) as closed:
        closed.bind(("127.0.0.1", 0))
        nodes.lead = f"127.0.0.1:{closed.getsockname()[1]}"
        nodes.start(1, patience=0.2)
        assert nodes.exit_of(1) == 1
    assert f"the lead at {nodes.lead} does not answer" in nodes.report()


@pytest.mark.parametrize(("words", "status"), [(["config-reference"], 0), (["logs", "$x"], 2)])
def test_an_errand_brings_its_output_and_status_home(bench, words, status):
    nodes = Nodes(bench, places=(0, 0, 0), errand=words).start_all()
    wait_until(nodes.carry, "the errand")
    here = bench.call("troupe", *words)
    assert (nodes.path / "errand.out").read_text() == here.stdout
    assert (nodes.path / "logs/errand.log").read_text() == here.stderr
    assert int((nodes.path / "errand.status").read_text()) == status
    assert nodes.exit_of(0) == bool(status)


@pytest.mark.parametrize(
    ("flags", "variables", "expected"),
    [
        ({"--id": "../up"}, {}, "--id takes"),
        ({"--index": 2}, {}, "nodes are 0 to 1"),
        ({"--lead": "127.0.0.1"}, {}, "HOST:PORT"),
        ({}, {}, "$TROUPE_KEY is not set"),
        ({}, {"TROUPE_KEY": '{"token": "hush"'}, "$TROUPE_KEY is damaged"),
        ({"--variables": "none.json"}, {}, "none.json: No such file"),
    ],
)
def test_bad_input_is_named(bench, flags, variables, expected):
    flags = {"--id": ID, "--nodes": 2, "--index": 0, "--lead": "127.0.0.1:0"} | flags
    words = [word for pair in flags.items() for word in pair]
    result = bench.call(
        "troupe", "node", *words, "--scratch", "scratch", "--patience", 1, variables=variables
    )
    assert result.returncode == 2
    assert expected in result.stderr
    assert "hush" not in result.stderr
    assert not (bench.folder / "scratch").exists()


@slow
def test_a_python_environment_runs_from_its_carried_copy(bench):
    (bench.folder / "code").mkdir()
    shutil.copy(Path(__file__).parents[1] / "rollout/sample_envs.py", bench.folder / "code")
    (bench.folder / "code/train.py").write_text(
        "import sample_envs, troupe\n"
        "print('found at', sample_envs.__file__)\n"
        "troupe.launch(env=lambda: sample_envs.Troubled('none'))\n"
    )
    flags = [*use_loopback(bench), "--ncpu-per-node", 1, "--repo-root-path", "code"]
    job = bench.dispatch(*flags, *set_flags(verbs.SHORT), "train.py")
    assert job.finish()["iteration"] == 4
    assert f"-1/.target/carried{bench.folder}/code/sample_envs.py" in job.logs()


@slow
def test_a_language_model_learns_with_a_learner_split_over_two_nodes(bench):
    for name in ("tiny", "tiny.toml"):
        (shutil.copytree if name == "tiny" else shutil.copy)(
            CONFIGS / "grpo" / name, bench.folder / name
        )
    settings = {"policy.parallelism.dp_shard_size": 2, "checkpoint.every_iterations": 10}
    flags = [*use_loopback(bench), "--ncpu-per-node", 1]
    first = bench.start(
        settings | {"train.total_iterations": 10}, *flags, "--config-path", "tiny.toml", rollouts=1
    )
    first.finish()
    assert count_nodes(first) == 3
    assert len(list(first.path.glob("checkpoints/iteration_10/*-of-2.safetensors"))) == 2
    job = bench.train({"train.total_iterations": 150}, *flags, "--resume", first.path, rollouts=1)
    assert job.metrics()[0]["validation/mean_return"] < 0.15
    assert job.summary()["eval"]["mean_return"] > 0.9
    assert list(job.path.glob("samples/validation_150-*.jsonl"))
