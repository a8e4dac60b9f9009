"""Follows docs/tutorial.md: it saves the page's files and runs its commands."""

import re
import shlex
import subprocess
from pathlib import Path

from tests.e2e.jobs import PATIENCE_SECONDS

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
DEPLOY_PYTHON = Path(__file__).parent / "deploy/python"


def test_the_page_leads_to_a_policy_that_docks_the_boat(bench):
    for text, name in re.findall(r"```(?:python|toml)\n(# (\S+)\n.*?)```", PAGE, re.DOTALL):
        (bench.folder / name).write_text(text)
    assert len((bench.folder / "boat.py").read_text().splitlines()) <= 30
    commands = [shlex.split(line) for line in re.findall(r"```sh\n\./run (.*)\n```", PAGE)]
    assert len(commands) == PAGE.count("```sh")
    for command in commands:
        result = bench.call(*command)
        assert result.returncode == 0, result.stderr
    printed = subprocess.check_output(
        [DEPLOY_PYTHON, "deploy.py"], cwd=bench.folder, text=True, timeout=PATIENCE_SECONDS
    )
    assert int(printed.split()[0]) >= 95
