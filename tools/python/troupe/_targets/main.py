"""`python -m troupe target VERB`, which dispatch_job and troupe call."""

import argparse
import fcntl
import json
import os
import shlex
import signal
import struct
from pathlib import Path

from troupe._errors import InputError
from troupe._targets import registry
from troupe._targets.engine import ENGINE_ERRORS, Engine
from troupe._targets.job import FOLDER, Job
from troupe._targets.notes import Notes
from troupe._targets.programs import say
from troupe._targets.resolve import resolve
from troupe._targets.tender import AbandonedError, Tender

_EXIT_TENDED = 3


def _draft(file: Path) -> Engine:
    job = Job.parse(json.loads(file.read_text()))
    return registry.engine_of(job.settings.target)(job, Notes(None))


def _approve(file: Path, arguments: argparse.Namespace) -> None:
    engine = _draft(file)
    job = engine.job
    job.check_secrets()
    if engine.runs_image and engine.needs_image and not job.settings.image:
        raise InputError(
            f"{job.settings.target} runs an image of Troupe; name it with --image or the profile's "
            "`image`, and add --rebuild to build and push it"
        )
    if arguments.rebuild and not engine.runs_image:
        say(f"warning: --rebuild has no effect on {job.settings.target}, which runs no image")
    elif arguments.rebuild and engine.image_extras and not job.settings.dockerfile:
        raise InputError(
            f"{job.settings.target} needs {engine.image_extras}, which Troupe's own image lacks; "
            "name a Dockerfile that adds it in the profile's `dockerfile`"
        )
    elif arguments.rebuild:
        from troupe._targets.image import rebuild

        fields = json.loads(file.read_text())
        fields["values"]["image"] = rebuild(job)
        file.write_text(json.dumps(fields))
        engine = _draft(file)
    try:
        engine.approve(yes=arguments.yes, runs=arguments.runs)
    finally:
        engine.close()


def _lock(path: Path) -> bool:
    """Takes the lock that runtime/store/file_lock.h does, until this process ends."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.fcntl(
            descriptor, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0)
        )
    except (BlockingIOError, PermissionError):
        return False
    return True


def _tend(run: Path, arguments: argparse.Namespace) -> int:
    if not _lock(run / FOLDER / "tender.lock"):
        return _EXIT_TENDED
    job = Job.load(run, Path(arguments.programs))
    tender = Tender(
        registry.engine_of(job.settings.target)(job, Notes(run / FOLDER / "notes.json"))
    )
    try:
        if arguments.verb == "look":
            tender.look()
            return 0
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: setattr(tender, "stop_wanted", True))
        signal.signal(signal.SIGUSR1, lambda *_: setattr(tender, "abort_wanted", True))
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        tender.tend()
    except AbandonedError as error:
        folder = shlex.quote(str(run))
        say(
            f"error: {error}; see `troupe status {folder}`, or end it with `troupe cancel {folder}`"
        )
        return 1
    return 0


def main(words: list[str]) -> int:
    parser = argparse.ArgumentParser("python -m troupe target")
    parser.add_argument("verb", choices=["resolve", "describe", "approve", "tend", "look"])
    parser.add_argument("argument")
    parser.add_argument("--programs")
    parser.add_argument("--yes", action="store_true")
    parser.add_argument("--rebuild", action="store_true")
    parser.add_argument("--runs", type=int, default=1)
    arguments = parser.parse_args(words)
    try:
        match arguments.verb:
            case "resolve":
                print(json.dumps(resolve(json.loads(arguments.argument))))
            case "describe":
                print(_draft(Path(arguments.argument)).describe().rstrip("\n"))
            case "approve":
                _approve(Path(arguments.argument), arguments)
            case _:
                return _tend(Path(arguments.argument), arguments)
    except (*ENGINE_ERRORS, OSError) as error:
        say(f"error: {error}")
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        say("error: interrupted")
        return 1
    return 0
