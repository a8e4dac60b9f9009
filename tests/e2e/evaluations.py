"""What the tests of evaluation, export and --init-from share."""

import json
import shutil
from pathlib import Path

DEPLOY = Path(__file__).parent / "deploy"
FFMPEG = shutil.which("ffmpeg") or str(Path(__file__).parents[2] / "tools/setup/ffmpeg")


def evaluate(run, *flags):
    result = run.troupe("eval", "--json", *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def refusal(result):
    assert (result.returncode, result.stdout) == (2, ""), result.stderr
    return result.stderr


def scores(run):
    lines = (run.path / "evaluations.jsonl").read_text().splitlines()
    return sorted((json.loads(line) for line in lines), key=lambda line: line["iteration"])


def train_drift(bench, algorithm="ppo", action="vector", settings=None, *flags):
    """A few iterations in the Python environment of deploy/toys.py."""
    shutil.copy(DEPLOY / "toys.py", bench.folder)
    config = bench.folder / "drift.toml"
    config.write_text(f"""
        env = {{id = "toys:Drift", num_envs = 2, workers = 1, kwargs.action = "{action}"}}
        algorithm = {{name = "{algorithm}", steps_per_env = 32}}
        model.hidden_sizes = [16, 8]
        optimizer.learning_rate = 0.003
        train.total_iterations = 4
        eval.episodes = 0
    """)
    return bench.train(settings, "--config-path", config, *flags, rollouts=1)
