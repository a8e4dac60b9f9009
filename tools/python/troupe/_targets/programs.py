"""Runs other people's programs, and speaks to the user."""

import contextlib
import ctypes
import functools
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence

from troupe._errors import InputError, NetworkError

_PR_SET_PDEATHSIG = 1


def say(text: str) -> None:
    # A terminal that has gone must not keep a job from being cleared up.
    with contextlib.suppress(OSError):
        print(text, file=sys.stderr, flush=True)


def last_words(result: subprocess.CompletedProcess[str]) -> str:
    words = (result.stderr.strip() or result.stdout.strip())[-1000:]
    return words or f"it ended with status {result.returncode}"


def not_on_path(program: str) -> InputError:
    return InputError(f"this target needs {program}, which is not on PATH; see docs/targets.md")


def call(
    argv: Sequence[str],
    *,
    seconds: float = 60,
    feed: str = "",
    variables: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Runs it to its end, where Ctrl-C does not reach. The caller judges the exit status."""
    try:
        return subprocess.run(
            argv,
            input=feed,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=seconds,
            env={**os.environ, **(variables or {})},
            start_new_session=True,
        )
    except FileNotFoundError:
        raise not_on_path(argv[0]) from None
    except subprocess.TimeoutExpired:
        raise NetworkError(f"{argv[0]} did not answer within {seconds:g} s") from None


def die_with_parent() -> Callable[[], object]:
    """For Popen's preexec_fn."""
    return functools.partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGKILL))


def end_group(process: subprocess.Popen[bytes]) -> None:
    """Kills a process that has a session of its own, and all that it started."""
    if process.poll() is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
