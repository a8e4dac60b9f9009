"""The command that makes the table of returns, on real jobs."""

import json

import pytest

from tools.bench import zoo


def test_a_long_row_stops_once_fresh_episodes_pass_its_bar(build_dir, tmp_path):
    row = zoo.Row(steps=10**9, bar=100, zoo="", long=True)
    score = zoo.train(build_dir / "bin", "a2c/cartpole", row, 0, tmp_path)
    summary = json.loads((tmp_path / "latest/summary.json").read_text())
    assert summary["status"] == "stopped"
    assert score.mean_return >= 100
    assert 0 < score.env_steps <= summary["env_steps"]


def test_the_median_decides():
    scores = [zoo.Score(value, 10_000) for value in (-150, -180, -176)]
    line = zoo.tabulate({"sac/pendulum": scores}).splitlines()[-1]
    assert "-176.0 (-180.0 to -150.0)" in line
    assert "-175, MISSED" in line


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, row in zoo.ROWS.items() if not row.long])
def test_the_short_rows_meet_their_bars(build_dir, tmp_path, name):
    row = zoo.ROWS[name]
    scores = [zoo.train(build_dir / "bin", name, row, seed, tmp_path) for seed in range(row.seeds)]
    assert zoo.passes(row, scores), scores
