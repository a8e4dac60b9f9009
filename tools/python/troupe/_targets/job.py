"""A job as every engine sees it: some nodes, each of which runs one `troupe node`."""

import json
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from troupe._errors import InputError
from troupe._targets.settings import Settings, read

# tools/remote/files.h has the same names.
FOLDER = ".target"
JOB_FILE = f"{FOLDER}/job.json"
KEY_FILE = f"{FOLDER}/key.json"

STATE_FILE = f"{FOLDER}/state.json"
KEY_VARIABLE = "TROUPE_KEY"
LEAD_PORT = 7411  # Where a node has an address to itself.
# A node's exit status.
EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_EVICTED = 75  # It was told to go before the job ended, and may be started again.

_STORAGE_SECRETS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_LEAST_MEMORY = 2 << 30


@dataclass(frozen=True)
class Job:
    run: Path  # On this host. It does not exist until the job is approved.
    id: str  # A DNS label of up to 40 characters, which starts with a letter. No other job has it.
    title: str  # The user's text.
    purpose: str  # train, eval or sweep.
    programs: Path  # Holds this host's troupe and dispatch_job.
    values: dict[str, Any]  # The profile and the flags, as they were written.
    settings: Settings
    nodes: int
    gpus: int  # On each node.
    cpus: int
    memory: int  # Bytes on each node: the profile's, or else an estimate.
    needs: frozenset[str]  # Of python, libtorch, mujoco and ffmpeg.
    dashboard_port: int  # On the lead's loopback; 0 if there is no page.

    @classmethod
    def parse(cls, fields: dict[str, Any]) -> "Job":
        settings = read(Settings, fields["values"])
        plan = fields["plan"]
        return cls(
            run=Path(fields["run"]),
            id=fields["id"],
            title=fields["title"],
            purpose=fields["purpose"],
            programs=Path(fields["programs"]),
            values=fields["values"],
            settings=settings,
            nodes=plan["nodes"],
            gpus=plan["gpus_per_node"],
            cpus=settings.cpus_per_node or plan["cpus_per_node"],
            memory=settings.memory or max(_LEAST_MEMORY, math.ceil(plan["bytes_per_node"])),
            needs=frozenset(fields["needs"]),
            dashboard_port=fields["dashboard_port"],
        )

    @classmethod
    def load(cls, run: Path, programs: Path) -> "Job":
        """The folder and the programs may have moved since the job was submitted."""
        fields = json.loads((run / JOB_FILE).read_text())
        return cls.parse(fields | {"run": run, "programs": programs})

    @property
    def storage(self) -> str:
        """The run's own prefix, if the profile has storage."""
        prefix = self.settings.storage.rstrip("/")
        # An evaluation's folder lies in a run's, and many runs may have one of its name.
        name = self.run.name if self.purpose != "eval" else self.id
        return prefix and f"{prefix}/{name}"

    def node_words(self, scratch: str, lead: str, *, storage: bool) -> list[str]:
        """The arguments of `troupe` on every node, less `--index`. None holds a user's text."""
        words = ["node", "--id", self.id, "--nodes", str(self.nodes), "--scratch", scratch]
        words += ["--lead", lead, "--patience", str(self.settings.queue_timeout)]
        return [*words, "--stored"] if storage and self.storage else words

    def variables(self, *, storage: bool) -> dict[str, str]:
        """What nodes are given in the open. Values may be any text."""
        variables = dict(self.settings.variables)
        if self.settings.python:
            variables["TROUPE_PYTHON"] = self.settings.python
        if storage and self.storage:
            variables |= {"TROUPE_STORAGE": self.storage} | self.settings.storage_variables()
        return variables

    def secret_names(self, *, storage: bool) -> list[str]:
        """The variables that `secrets` would give. A dry run may show them."""
        names = [KEY_VARIABLE, *self.settings.secrets]
        if storage and self.storage:
            names += [name for name in _STORAGE_SECRETS if os.environ.get(name)]
        return list(dict.fromkeys(names))

    def check_secrets(self) -> None:
        if unset := [name for name in self.settings.secrets if not os.environ.get(name)]:
            raise InputError(
                f"the profile's `secrets` names {', '.join(unset)}, which is not set here; "
                "export it, or drop it from the list"
            )

    def secrets(self, *, storage: bool) -> dict[str, str]:
        """What nodes are given in private: never in argv, a log or a file that others can read."""
        self.check_secrets()
        values = {**os.environ, KEY_VARIABLE: (self.run / KEY_FILE).read_text()}
        return {name: values[name] for name in self.secret_names(storage=storage)}
