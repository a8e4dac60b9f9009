"""A sweep's folder, in which each step is recorded before it is taken."""

import dataclasses
import fcntl
import json
import os
import re
import shlex
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from troupe._errors import InputError
from troupe._sweep.trial import State, Stop, Trial

_FORMAT = 1
_RECORD = "state.json"
SPEC = "sweep.yaml"


@dataclass
class Record:
    name: str
    words: list[str]  # dispatch_job's, as given to troupe sweep.
    directory: str  # From which their paths count.
    seed: int
    digest: str  # Of all that makes it this sweep and no other.
    config_digest: str | None
    count: int | None
    parallel: int
    finished: bool = False
    format: int = _FORMAT


def write_whole(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.draft")
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def write_json(path: Path, value: Any) -> None:
    write_whole(path, json.dumps(value, indent=2).encode() + b"\n")


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def folder_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name).encode()[:80].decode(errors="ignore").strip("-.") or "my"


def new_folder(root: Path, stem: str) -> Path:
    stamp = time.strftime("%Y%m%d-%H%M%S")
    try:
        root.mkdir(parents=True, exist_ok=True)
        # A second one in the same second tells the time more finely.
        path = root.resolve() / f"{stem}-{stamp}"
        if path.exists():
            path = path.with_name(f"{path.name}.{time.time_ns() % 10**9:09}")
        path.mkdir()
    except OSError as error:
        raise InputError(
            f"cannot make a folder in {root}: {error.strerror}; choose another --output-root-path"
        ) from None
    return path


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        if not (path / _RECORD).is_file():
            raise InputError(f"{path} is not a sweep; name the folder that troupe sweep printed")
        self.record = self._load(path / _RECORD, Record)
        if self.record.format != _FORMAT:
            raise InputError(f"{path} is from a later version of Troupe; resume it with that one")

    @classmethod
    def create(cls, root: Path, record: Record, spec: bytes) -> "Folder":
        path = new_folder(root, f"{record.name}-sweep")
        write_whole(path / SPEC, spec)
        write_json(path / _RECORD, dataclasses.asdict(record))
        return cls(path)

    @classmethod
    def find_unfinished(cls, root: Path, record: Record) -> "Folder | None":
        for path in sorted(root.glob(f"{record.name}-sweep-*/{_RECORD}"), reverse=True):
            try:
                folder = cls(path.parent)
            except (InputError, OSError):
                continue
            if folder.record.digest == record.digest and not folder.record.finished:
                return folder
        return None

    @staticmethod
    def _load(path: Path, kind: type) -> Any:
        try:
            return kind(**json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error}); start a new sweep") from None

    def lock(self) -> None:
        """Holds the sweep until this process ends."""
        if not try_lock(os.open(self.path / ".lock", os.O_RDWR | os.O_CREAT, 0o666)):
            raise InputError(
                f"another troupe sweep is running {self.path}; wait for it, stop it, or start a "
                "sweep of your own with another --job-name"
            )

    def resume_command(self) -> str:
        return f"troupe sweep --resume {shlex.quote(str(self.path))}"

    def save_record(self) -> None:
        write_json(self.path / _RECORD, dataclasses.asdict(self.record))

    def trial_path(self, number: int) -> Path:
        return self.path / f"trial-{number:03}"

    def run(self, trial: Trial) -> Path | None:
        return self.trial_path(trial.number) / trial.run if trial.run else None

    def save(self, trial: Trial) -> None:
        self.trial_path(trial.number).mkdir(exist_ok=True)
        write_json(self.trial_path(trial.number) / _RECORD, dataclasses.asdict(trial))

    def load_trials(self) -> list[Trial]:
        trials: list[Trial] = []
        for number in range(1, len(list(self.path.glob(f"trial-*/{_RECORD}"))) + 1):
            if not (path := self.trial_path(number) / _RECORD).exists():
                raise InputError(f"{path} is missing; put it back, or start a new sweep")
            trial = self._load(path, Trial)
            trial.state, trial.stop = State(trial.state), trial.stop and Stop(trial.stop)
            trials.append(trial)
        return trials
