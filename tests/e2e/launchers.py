"""A user's script that logs how it was launched."""

import json

AWKWARD = ["a b", "", "it's", '"q"', "$HOME", "#x", "%j", "--seeds", "[1,2]", "a\\b\nc", "é"]
LAUNCHER = """
import json, os, sys
import rewards
print("LAUNCHED", json.dumps([rewards.VERSION, os.getcwd(), sys.argv[1:]]))
"""


def make_repo(folder):
    (folder / "tools").mkdir(parents=True)
    (folder / "tools/launch.py").write_text(LAUNCHER)
    (folder / "rewards.py").write_text("VERSION = 1")
    return folder


def launches(run):
    lines = [line.partition("LAUNCHED ")[2] for line in run.logs().splitlines()]
    return [json.loads(line) for line in lines if line]
