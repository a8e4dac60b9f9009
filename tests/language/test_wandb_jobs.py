"""Language-model jobs and Weights & Biases. tests/e2e/test_wandb.py has the rest."""

import json

import pytest

from tests.e2e.tracking.fixtures import bench, sdk, server, variables
from tests.e2e.tracking.server import ENTITY
from tests.language.cosmos_jobs import JOB, dispatch, finished
from tests.language.tiny_jobs import TINY, noisy

__all__ = ["bench", "sdk", "server", "variables"]
pytestmark = pytest.mark.slow

LOGGING = '[logging]\nlogger = ["console", "wandb"]\nexperiment_name = "first"\n'


def test_a_cosmos_file_reports_and_trains_without_it_too(bench, server):
    finished(bench, dispatch(bench, JOB + LOGGING, {}))
    [saved] = server.runs.values()
    assert (saved.project, saved.fields["displayName"]) == ("cosmos_rl", "first")
    assert saved.summary["status"] == "succeeded"

    result = dispatch(bench, JOB + LOGGING, {"wandb.python": "/nonexistent"})
    finished(bench, result)
    assert result.stderr.count("warning: W&B") == 1


def test_every_shard_goes_up_and_comes_back(bench, server):
    settings = {"wandb.project": "tests", "policy.parallelism.dp_shard_size": 2}
    settings |= {"train.total_iterations": 2}
    run = bench.train(noisy(bench) | settings, config=TINY, rollouts=1)
    [run_id] = server.runs
    flags = ["--resume", f"wandb://{ENTITY}/tests/{run_id}"]
    again = bench.dispatch(*flags).finish()

    folder = run.path / run.summary()["checkpoint"]
    [copy] = bench.folder.glob(f"outputs/wandb/{ENTITY}/tests/{run_id}/*")
    shards = json.loads((folder / "manifest.json").read_text())["shards"]
    assert len(shards) == 2
    for shard in shards:
        assert (copy / shard["file"]).read_bytes() == (folder / shard["file"]).read_bytes()
    assert again["eval"] == run.summary()["eval"]
