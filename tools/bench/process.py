"""Measures a command's wall time, or the memory of its process tree."""

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from tools.bench.harness import BenchError

type Command = Sequence[str | Path]

_DEADLINE_SECONDS = 3600.0
_GRACE_SECONDS = 10.0
_SAMPLE_SECONDS = 0.02


@dataclass(frozen=True)
class Memory:
    """RSS counts a shared page once for each process that maps it; PSS divides it among them."""

    rss_bytes: int
    pss_bytes: int


def _stop(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
        os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def running(
    command: Command, deadline_seconds: float = _DEADLINE_SECONDS
) -> Iterator[subprocess.Popen[bytes]]:
    """Starts a command that the caller waits for. Its output is shown only if it fails."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
        )
        # A time-out on wait() would poll, and so round the wall time up by as much as 50 ms.
        watchdog = threading.Timer(deadline_seconds, _stop, [process])
        start = time.monotonic()
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            if process.poll() is None:
                _stop(process)
        late = time.monotonic() - start >= deadline_seconds
        if late or process.returncode != 0:
            log.seek(0)
            tail = "\n".join(log.read().decode(errors="replace").splitlines()[-30:])
            what = f"ran over {deadline_seconds:g} s" if late else f"exited {process.returncode}"
            raise BenchError(f"{shlex.join(map(str, command))} {what}:\n{tail}")


def wall_seconds(command: Command, deadline_seconds: float = _DEADLINE_SECONDS) -> float:
    start = time.perf_counter()
    with running(command, deadline_seconds) as process:
        process.wait()
        return time.perf_counter() - start


def _tree_memory(pid: int) -> Memory:
    rss = pss = 0
    # Processes come and go between listing and reading.
    with contextlib.suppress(psutil.Error):
        top = psutil.Process(pid)
        for member in [top, *top.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                info = member.memory_full_info()
                rss += info.rss
                pss += info.pss
    return Memory(rss, pss)


def peak_memory(command: Command, deadline_seconds: float = _DEADLINE_SECONDS) -> Memory:
    """The highest sums over the process tree. Sampling slows the command, so do not time it."""
    rss = pss = 0
    with running(command, deadline_seconds) as process:
        while process.poll() is None:
            now = _tree_memory(process.pid)
            rss, pss = max(rss, now.rss_bytes), max(pss, now.pss_bytes)
            time.sleep(_SAMPLE_SECONDS)
    return Memory(rss, pss)
