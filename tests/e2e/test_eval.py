"""Evaluation during training, and troupe eval."""

import contextlib
import json
import math
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.e2e.evaluations import FFMPEG, evaluate, refusal, scores, train_drift
from tests.e2e.jobs import ENDLESS, Bench, Run, wait_until

# So high a rate makes the return fall as well as rise.
UNSTEADY = {
    "train.total_iterations": 16,
    "optimizer.learning_rate": 0.03,
    "checkpoint.every_iterations": 0,
    "checkpoint.keep_last": 2,
    "eval.episodes": 20,
}
EVALUATED = UNSTEADY | {"eval.every_iterations": 2}


@pytest.fixture(scope="module")
def evaluated_run(build_dir, tmp_path_factory):
    with contextlib.closing(
        Bench(build_dir / "bin", tmp_path_factory.mktemp("evaluated"))
    ) as bench:
        yield bench.train(EVALUATED, config="ppo/pendulum")


@pytest.fixture
def run(bench, evaluated_run):
    return Run(bench, evaluated_run.path)


def best_of(run):
    return max(scores(run), key=lambda line: (line["mean_return"], line["iteration"]))


def test_evaluation_changes_no_weight_and_keeps_the_best(bench, run):
    plain = bench.train(UNSTEADY, config="ppo/pendulum", rollouts=1)
    assert plain.summary()["weights_checksum"] == run.summary()["weights_checksum"]
    assert plain.summary()["best"] is None

    lines = scores(run)
    assert [line["iteration"] for line in lines] == list(range(2, 17, 2))
    assert lines[-1]["mean_return"] == run.summary()["eval"]["mean_return"]
    best = best_of(run)
    assert run.checkpoints() == sorted({best["iteration"], 14, 16})
    assert run.summary()["best"] == {
        "checkpoint": f"checkpoints/iteration_{best['iteration']}",
        "iteration": best["iteration"],
        "mean_return": best["mean_return"],
    }
    events = EventAccumulator(str(run.path / "tensorboard")).Reload().Scalars("eval/mean_return")
    assert {event.step: event.value for event in events} == pytest.approx(
        {line["env_steps"]: line["mean_return"] for line in lines}
    )


def test_a_score_is_that_of_the_saved_weights(bench, run):
    best = best_of(run)
    # A job that ends there evaluates the same weights on the same episodes, by another path.
    settings = {"train.total_iterations": best["iteration"], "eval.every_iterations": 0}
    again = bench.train(settings, "--resume", run.path / run.summary()["best"]["checkpoint"])
    assert again.summary()["eval"]["mean_return"] == best["mean_return"]
    assert scores(again)[-1] == best


def test_scores_survive_kills_a_stop_and_a_resume(bench):
    settings = EVALUATED | {"train.total_iterations": 10**6, "checkpoint.keep_last": 0}
    job = bench.start(settings | ENDLESS, config="ppo/pendulum")
    for role in ("rollout", "controller"):
        job.wait_for_steps()
        job.wait_for_advance()
        os.kill(job.pids(role)[0], signal.SIGKILL)
        wait_until(lambda role=role: f"Restarting {role}" in job.output(), "the restart")
    job.wait_for_advance()
    last = job.stop()["iteration"] + 4
    resumed = bench.train({"train.total_iterations": last}, "--resume", job.path)
    due = [each for each in resumed.checkpoints() if each % 2 == 0 or each == last]
    assert [line["iteration"] for line in scores(resumed)] == due


def test_eval_scores_the_chosen_checkpoints_on_fresh_episodes(run):
    best = best_of(run)
    found = evaluate(run, "--checkpoints", "best")
    assert (found["iteration"], found["episodes"]) == (best["iteration"], 20)
    assert found["weights_checksum"] == best["weights_checksum"]
    assert found["mean_return"] != best["mean_return"]
    assert found["results"] == [{key: found[key] for key in found if key != "results"}]
    reach = 2.093024 * found["std_return"] / math.sqrt(19)  # Student's t, from a table.
    assert found["confidence_interval"] == pytest.approx(
        [found["mean_return"] - reach, found["mean_return"] + reach]
    )

    moved = shutil.copytree(found["checkpoint"], run.bench.folder / "moved, once")
    assert evaluate(Run(run.bench, moved))["mean_return"] == found["mean_return"]
    listed = evaluate(run, "--checkpoints", "14, latest", "--checkpoints", moved)["results"]
    assert [each["iteration"] for each in listed] == [14, 16, best["iteration"]]
    assert evaluate(run)["mean_return"] == listed[1]["mean_return"]
    assert evaluate(run, "--episodes", 1)["confidence_interval"] is None

    heading, *rows = run.troupe("eval", "--checkpoints", "all").stdout.splitlines()
    assert "95% INTERVAL" in heading
    assert [int(row.split()[0]) for row in rows] == run.checkpoints()
    row = rows[run.checkpoints().index(best["iteration"])]
    assert "{:.1f} to {:.1f}".format(*found["confidence_interval"]) in row


def test_without_scores_the_best_is_by_training_return(bench, default_run):
    run = Run(bench, default_run.path)
    manifests = [json.loads(p.read_text()) for p in run.path.glob("checkpoints/*/manifest.json")]
    best = max(manifests, key=lambda each: (each["mean_return"], each["iteration"]))
    result = run.troupe("eval", "--checkpoints", "best", "--json", "--output", "kept.json")
    assert json.loads(result.stdout)["iteration"] == best["iteration"]
    assert "highest return in training" in result.stderr
    assert (bench.folder / "kept.json").read_text() == result.stdout


def test_an_endless_episode_is_cut_off(bench, default_run):
    found = evaluate(Run(bench, default_run.path), "--set", "eval.max_episode_steps=7")
    assert (found["mean_return"], found["mean_length"]) == (7, 7)


def test_scenarios_change_a_task_and_schedule_its_commands(bench):
    settings = {"train.total_iterations": 1, "eval.episodes": 4}
    run = bench.train(settings, config="ppo/quadrotor-velocity")
    files = {
        "same": "# As in training.",
        "short": "[task]\r\nepisode_seconds = 0.1\r\n[eval]\r\nepisodes = 3\r\n",
        "fast": "task.episode_seconds = 0.1\ntask.commands.velocity.schedule = [[0, 100, 0, 0]]",
    }
    for name, text in files.items():
        (bench.folder / f"{name}.toml").write_bytes(text.encode())
    flags = [f"--scenario={name}.toml" for name in files]
    same, short, fast = evaluate(run, *flags)["results"]
    assert [each["scenario"] for each in (same, short, fast)] == list(files)
    assert same["mean_return"] == evaluate(run)["mean_return"]
    assert (short["episodes"], short["mean_length"] <= 10) == (3, True)
    assert fast["metrics"]["command/velocity_error"] == pytest.approx(100, rel=0.3)
    assert "command/velocity_error" in run.troupe("eval", *flags).stdout


@pytest.mark.slow
def test_a_python_environment_is_evaluated_as_it_trains_and_in_scenarios(bench):
    run = train_drift(bench, "ppo", "choices", {"eval.episodes": 3, "eval.every_iterations": 2})
    assert [line["iteration"] for line in scores(run)] == [2, 4]
    (bench.folder / "generous.toml").write_text("[env.kwargs]\npay = 3\n")
    found = evaluate(run, "--checkpoints", 2, "--scenario", "generous.toml")
    assert found["mean_return"] == pytest.approx(3 * scores(run)[0]["mean_return"])
    cause = refusal(run.troupe("eval", "--set", "env.kwargs.extra=1"))
    assert "observes 5 numbers, and this environment gives 6" in cause


@pytest.mark.parametrize(
    ("scenario", "flags", "cause"),
    [
        (None, ["--checkpoints", "3"], "it has "),
        (None, ["--checkpoints", "newest"], "give latest, best, all"),
        (None, ["--checkpoints", ","], "is empty"),
        (None, ["--episodes", 0], "give 1 or more"),
        (None, ["--set", "model.activation=elu"], "cannot change it"),
        (None, ["--scenario", "missing.toml"], "no such file"),
        (None, ["--video", "film.txt"], ".mp4"),
        (None, ["--output", "no/such.json"], "a folder that exists"),
        (None, ["--dry-run"], "Slurm"),
        ("[env]\nnum_env = 3", [], "windy.toml:2: env.num_env: "),
        ("[model]\nactivation = 'relu'", [], "windy.toml:2: model.activation: a scenario has"),
        ("[env.kwargs]\ng = 5", [], '"gymnasium:Pendulum-v1"'),
        ("env.id = 'CartPole-v1'", [], "scenario windy: the policy observes 3 numbers"),
    ],
)
def test_bad_requests_are_refused_with_the_cause(run, scenario, flags, cause):
    if scenario:
        (run.bench.folder / "windy.toml").write_text(scenario)
        flags = ["--scenario", "windy.toml"]
    assert cause in refusal(run.troupe("eval", *flags))


def test_a_damaged_checkpoint_is_not_scored(run):
    folder = shutil.copytree(run.path / "checkpoints/iteration_16", run.bench.folder / "copy")
    [shard] = folder.glob("*.safetensors")
    shard.write_bytes(shard.read_bytes()[:-1] + b"\x7f")
    result = Run(run.bench, folder).troupe("eval")
    assert (result.returncode, "fails its checksum" in result.stderr) == (1, True)


def test_a_managed_task_has_no_video(bench):
    run = bench.train({"train.total_iterations": 1}, config="ppo/cartpole-managed")
    assert "a managed task has nothing that draws it" in refusal(run.troupe("eval", "--video"))


@pytest.mark.slow
def test_a_video_has_every_step_of_an_episode(run):
    def record(encoder, *flags):
        words = ["eval", run.path, "--json", "--episodes", 2, *flags]
        return run.bench.call("troupe", *words, variables={"TROUPE_FFMPEG": encoder})

    assert "--video needs FFmpeg" in refusal(record("/nonexistent", "--video", "a.mp4"))
    failed = record(shutil.which("false"), "--video", "a.mp4")
    assert (failed.returncode, "FFmpeg exited with status 1" in failed.stderr) == (1, True)
    assert not list(run.bench.folder.glob("*.mp4"))

    result = record(FFMPEG, "--video", "films/swing.mp4", "--checkpoints", "14,16")
    assert result.returncode == 0, result.stderr
    videos = [Path(each["video"]) for each in json.loads(result.stdout)["results"]]
    assert [video.name for video in videos] == ["swing-iteration_14.mp4", "swing-iteration_16.mp4"]
    decode = [FFMPEG, "-i", videos[0], "-s", "50x50", "-pix_fmt", "gray", "-f", "rawvideo", "-"]
    pixels = subprocess.run(decode, capture_output=True, check=True).stdout
    frames = [pixels[i : i + 2500] for i in range(0, len(pixels), 2500)]
    assert len(frames) == 200
    assert len(set(frames)) > 20


@pytest.mark.slow
def test_an_environment_that_draws_nothing_is_refused(bench):
    assert "draws no picture" in refusal(train_drift(bench).troupe("eval", "--video"))
