"""The runs that earlier versions wrote must open, whole, in this one."""

import shutil

import pytest

from tests.e2e.jobs import Run
from tests.released.write import HERE, KINDS, inputs_of

RUNS = sorted(path.parent for path in HERE.glob("*/*/summary.json"))


def test_every_kind_has_a_run():
    assert {path.name for path in RUNS} >= set(KINDS)


@pytest.mark.parametrize("kept", RUNS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_run_is_read_and_goes_on(bench, kept):
    run = Run(bench, shutil.copytree(kept, bench.folder / "run"))
    summary, rows = run.summary(), run.metrics()
    is_language = kept.name.startswith("language")
    moved = inputs_of(kept.parent) if is_language else {}

    assert (run.status()["state"], run.status()["iteration"]) == ("succeeded", 2)
    assert "[policy-0" in run.logs()
    assert run.troupe("report", "--output", "report.html").returncode == 0
    assert is_language or run.troupe("eval").returncode == 0

    # With nothing left to train, it ends with the very weights that it read.
    same = bench.resume(run.path / "checkpoints/iteration_2", moved)
    assert same.summary()["weights_checksum"] == summary["weights_checksum"]
    score = pytest.approx(summary["eval"]["mean_return"], rel=0.01)
    assert same.summary()["eval"]["mean_return"] == score

    longer = bench.resume(run.path, moved | {"train.total_iterations": 3})
    assert longer.metrics()[:2] == rows
    assert longer.summary()["iteration"] == 3
