"""A short job that reports to W&B, and what must hold after any."""

from tests.e2e.jobs import wait_until
from tests.e2e.tracking.server import KEY

ON = {"wandb.project": "tests", "eval.episodes": 4}
SHORT = ON | {"train.total_iterations": 3}


def training_rows(history):
    rows = [row for row in history if "eval/mean_return" not in row]
    return [{name: value for name, value in row.items() if name[0] != "_"} for row in rows]


def assert_each_row_once(history, run):
    steps = [row["_step"] for row in history]
    assert steps == sorted(set(steps))
    rows = [(row["env_steps"], row["loss/value"]) for row in training_rows(history)]
    assert rows == [(row["env_steps"], row["loss/value"]) for row in run.metrics()]


def assert_nothing_is_left(bench):
    wait_until(lambda: not bench.processes(), "every process to end")
    for path in bench.folder.rglob("*"):
        assert not path.is_file() or KEY.encode() not in path.read_bytes(), path
