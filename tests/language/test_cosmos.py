"""Jobs from files in Cosmos-RL's format. tests/runtime/config checks the translation by key."""

import pytest

from tests.language.cosmos_jobs import JOB, dispatch, finished


def test_a_file_trains_as_it_is(bench):
    result = dispatch(bench, "\ufeff" + JOB.replace("\n", "\r\n"), {}, "--n-policy-replicas", 2)
    run, config = finished(bench, result)
    assert run.path.parent == bench.folder / "trained"
    assert run.summary()["env_steps"] == 8 * 2 * 3
    assert config["algorithm"]["minibatch_size"] == 6
    assert config["generation"]["temperature"] == 0.8
    [notice] = [line for line in result.stderr.splitlines() if "no effect" in line]
    assert "redis" in notice and "train.compile" in notice


def test_what_troupe_lacks_is_planned_but_not_started(bench):
    text = JOB.replace("compile = true", "sync_weight_interval = 4")
    planned = dispatch(bench, text, {}, "--dry-run", "--target", "slurm")
    started = dispatch(bench, text, {})
    assert (planned.returncode, started.returncode) == (0, 2)
    for result in [planned, started]:
        assert "cosmos.toml:7: train.sync_weight_interval" in result.stderr
    assert not (bench.folder / "trained").exists()


@pytest.mark.slow
def test_a_resume_under_the_file_keeps_the_launchs_batch(bench):
    newest = {"train.resume": "true"}
    run, _ = finished(bench, dispatch(bench, JOB, newest, "--n-policy-replicas", 2))
    for steps, settings, flags in [
        (10, {}, ["--resume", run.path]),
        (12, newest, []),
        (14, {"train.resume": run.path}, []),
    ]:
        result = dispatch(bench, JOB, settings | {"train.max_num_steps": steps}, *flags)
        assert finished(bench, result)[0].path == run.path
        assert run.summary()["env_steps"] == steps * 2 * 3
