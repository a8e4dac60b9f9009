"""How the W&B process reads a run's folder, while the job rewinds and prunes it."""

import json
import os
import random
import shutil

import pytest

from troupe._wandb.link import Link
from troupe._wandb.outbox import Outbox, saved_checkpoints
from troupe._wandb.rows import History


def write_lines(path, rows, torn=""):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows) + torn)


@pytest.mark.parametrize("seed", range(8))
def test_each_row_is_sent_once_through_rewinds_and_lost_uploads(tmp_path, seed):
    draw = random.Random(seed)
    metrics, evaluations, server, noted = [], [], [], []
    first = draw.choice([1, 50])  # A run that began at a checkpoint from elsewhere.

    def note(value):
        noted[:] = value

    def connect():
        return History(tmp_path, server[-1][0] + 1 if server else 0, list(noted), note)

    history = connect()
    for _ in range(60):
        if draw.random() < 0.2:
            del metrics[draw.randint(0, len(metrics)) :]
            evaluations = [row for row in evaluations if row["iteration"] < first + len(metrics)]
        for _ in range(draw.randrange(6)):
            at = first + len(metrics)
            metrics.append({"iteration": at, "env_steps": 8 * at, "x": draw.randrange(10**5)})
        if metrics and draw.random() < 0.4:
            evaluations.append(draw.choice(metrics[-3:]) | {"mean_return": 1.0, "metrics": {}})
        write_lines(tmp_path / "metrics.jsonl", metrics, draw.choice(["", '{"iteration": 9']))
        write_lines(tmp_path / "evaluations.jsonl", evaluations)
        server += history.new_rows()
        if draw.random() < 0.2:
            del server[max(0, len(server) - draw.randrange(8)) :]
            history = connect()
    server += history.new_rows({})

    steps = [step for step, _ in server]
    assert steps == sorted(set(steps))
    trained = [row["iteration"] for _, row in server if "x" in row]
    assert trained == list(range(first, first + len(trained))) and len(trained) >= len(metrics)
    scored = [row["iteration"] for _, row in server if "eval/mean_return" in row]
    assert len(scored) == len(set(scored))
    assert set(scored) >= {row["iteration"] for row in evaluations}


def test_a_damaged_line_and_a_value_that_is_not_finite_are_passed_over(tmp_path):
    lines = '{"iteration":1,"a":null}\n{"iteration":2,"a{"\n[]\n{"iteration":3,"a":1}\n'
    (tmp_path / "metrics.jsonl").write_text(lines)
    rows = list(History(tmp_path, 0, [], lambda _: None).new_rows())
    assert rows == [(1, {"iteration": 1}), (3, {"iteration": 3, "a": 1})]


def save(run, iteration, checksum):
    folder = run / f"checkpoints/iteration_{iteration}"
    folder.mkdir(parents=True)
    shards = [f"state-epoch1-rank{rank}-of-2.safetensors" for rank in range(2)]
    for name in [*shards, "state-epoch0.safetensors"]:
        (folder / name).write_text(name + checksum)
    manifest = {"weights_checksum": checksum, "shards": [{"file": name} for name in shards]}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return shards


@pytest.mark.parametrize("links", [True, False])
def test_a_checkpoint_is_held_whole_or_not_at_all(tmp_path, monkeypatch, links):
    def refuse(*_):
        raise PermissionError

    if not links:
        monkeypatch.setattr(os, "link", refuse)
    shards = save(tmp_path, 9, "aa")
    for iteration in (10, 11, 12, 13):
        save(tmp_path, iteration, "bb")
    (tmp_path / "checkpoints/iteration_11/manifest.json").unlink()
    (tmp_path / "checkpoints/iteration_12" / shards[1]).unlink()
    outbox = Outbox(tmp_path)
    for checkpoint in saved_checkpoints(tmp_path):
        outbox.hold(checkpoint, {"iteration_13-bb"}, lambda: None)
    shutil.rmtree(tmp_path / "checkpoints")

    old, new = outbox.held()
    assert (old.name, new.name) == ("iteration_9-aa", "iteration_10-bb")
    assert sorted(os.listdir(old)) == ["manifest.json", *shards]
    assert (old / shards[1]).read_text() == shards[1] + "aa"
    outbox.release(old)
    assert os.listdir(new.parent) == [new.name]


def test_a_run_keeps_its_link_unless_a_sweep_or_the_config_names_another(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "left-over")
    link = Link.choose(tmp_path, {})
    assert link.project == "troupe" and link.id != "left-over"
    link.checkpoints = ["sent"]
    link.write(tmp_path)
    monkeypatch.setenv("WANDB_PROJECT", "swept")
    assert Link.choose(tmp_path, {}) == link
    assert Link.choose(tmp_path, {"project": "other"}) == Link(link.id, "other")
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep")
    assert Link.choose(tmp_path, {"project": "other"}) == Link("left-over", "swept")
