"""Drives a real TextGuest, and through it the Python package, by way of guest_driver."""

import json
import os
import shutil
import subprocess
import sys
import textwrap

import psutil
import pytest

from tests.e2e.jobs import CONFIGS, PATIENCE_SECONDS

ROOT = CONFIGS.parent
TINY = CONFIGS / "grpo/tiny"
EOS = 11
ROWS = [{"prompt": f"{n}=", "answer": str(n)} for n in range(10)]


def ids(text):
    """In the tiny tokeniser, which has a token for each digit and for `=`."""
    return ["0123456789=".index(character) for character in text]


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


class Refused(Exception):
    pass


class Guest:
    def __init__(self, command, folder, variables, log):
        self.log = log
        with log.open("wb") as file:
            self.process = subprocess.Popen(
                command,
                cwd=folder,
                env=variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=file,
            )

    def send(self, call, **arguments):
        self.process.stdin.write(json.dumps({"call": call, **arguments}).encode() + b"\n")
        self.process.stdin.flush()

    def receive(self):
        line = self.process.stdout.readline()
        assert line, self.log.read_text()
        answer = json.loads(line)
        self.beats = answer["beats"]
        if "code" in answer:
            raise Refused(f"{answer['code']}: {answer['message']}")
        return answer["result"]

    def inspect(self):
        self.send("inspect")
        return self.receive()

    def refusal(self):
        with pytest.raises(Refused, match="^INVALID_ARGUMENT") as caught:
            self.inspect()
        return str(caught.value)

    def find_model(self, with_weights=True):
        self.send("find_model", with_weights=with_weights)
        return self.receive()

    def prompts(self, split="train"):
        self.send("prompts", split=split, indices=list(range(self.inspect()[f"{split}_prompts"])))
        return self.receive()

    def ask_scores(self, texts, prompts=None, split="train", stopped=True):
        tokens = [
            (ids(text) if isinstance(text, str) else text) + [EOS] * stopped for text in texts
        ]
        indices = list(prompts or [0] * len(texts))
        self.send(
            "score", split=split, indices=indices, tokens=tokens, stopped=stopped, keep_text=True
        )

    def score(self, *args, **kwargs):
        self.ask_scores(*args, **kwargs)
        return self.receive()

    def rewards(self, *args, **kwargs):
        return [grade["reward"] for grade in self.score(*args, **kwargs)]

    def table(self, split="train"):
        """Each prompt as the model sees it, with its answer."""
        count = self.inspect()[f"{split}_prompts"]
        grades = self.score([""] * count, range(count), split)
        return [(grade["prompt"], grade["answer"]) for grade in grades]

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def close(self):
        self.process.kill()
        self.process.communicate(timeout=PATIENCE_SECONDS)


class Guests:
    def __init__(self, driver, folder):
        self.driver = driver
        self.folder = folder
        self.started = []

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    def model(self, **files):
        """A copy of the tiny model, with these keys set in these of its JSON files."""
        folder = self.folder / f"model{len(self.started)}"
        shutil.copytree(TINY, folder)
        for name, keys in files.items():
            path = folder / f"{name}.json"
            path.write_text(
                json.dumps(json.loads(path.read_text() if path.exists() else "{}") | keys)
            )
        return str(folder)

    def start(self, settings=None, launcher=None, argv=(), variables=None):
        """`launcher` is a script's text, after `import troupe`. A setting of None is left out."""
        name = f"guest{len(self.started)}"
        settings = {
            "model.name_or_path": str(TINY),
            "data.path": self.write(f"{name}.jsonl", jsonl(ROWS)),
            "reward.functions": ["exact_match"],
            **(settings or {}),
        }
        lines = [f"{key} = {json.dumps(v)}\n" for key, v in settings.items() if v is not None]
        command = [self.driver, self.write(f"{name}.toml", "".join(lines))]
        if launcher is not None:
            command.append(self.write(f"{name}.py", "import troupe\n" + textwrap.dedent(launcher)))
        variables = {
            "TROUPE_PYTHON": sys.executable,
            **os.environ,
            "HF_HOME": str(self.folder / "hf"),
            "HF_HUB_CACHE": str(self.folder / "hf/hub"),
            "HF_HUB_OFFLINE": "1",
            **(variables or {}),
        }
        guest = Guest([*command, *argv], self.folder, variables, self.folder / f"{name}.log")
        self.started.append(guest)
        return guest

    def scoring_with(self, code, settings=None):
        """A guest whose only reward is the function `reward` that `code` defines."""
        script = textwrap.dedent(code) + "\ntroupe.launch(rewards=reward)\n"
        return self.start({"reward.functions": None, **(settings or {})}, script)
