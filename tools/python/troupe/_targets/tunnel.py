"""Tunnels from a port of this host's loopback to a job's machines."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence

from troupe._errors import NetworkError
from troupe._targets.programs import die_with_parent, end_group, not_on_path

_TUNNEL_SECONDS = 30


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Tunnel:
    """A program that forwards a port of this host's loopback. It dies with this process."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._port = 0

    def open(self, argv_for: Callable[[int], Sequence[str]]) -> str:
        """HOST:PORT. Unless the program still runs, starts it for a free port, and waits for it."""
        if self._process is None or self._process.poll() is not None:
            self._port = free_port()
            self._start(argv_for(self._port))
        return f"127.0.0.1:{self._port}"

    def close(self) -> None:
        if self._process is not None:
            end_group(self._process)
            self._process = None

    def _start(self, argv: Sequence[str]) -> None:
        with tempfile.TemporaryFile() as output:
            try:
                self._process = subprocess.Popen(
                    argv,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                    preexec_fn=die_with_parent(),
                )
            except FileNotFoundError:
                raise not_on_path(argv[0]) from None
            deadline = time.monotonic() + _TUNNEL_SECONDS
            while self._process.poll() is None and time.monotonic() < deadline:
                if self._listens():
                    return
                time.sleep(0.05)
            self.close()
            words = os.pread(output.fileno(), 1000, 0).decode(errors="replace").strip()
        raise NetworkError(f"{argv[0]} opened no tunnel: {words or 'it said nothing'}")

    def _listens(self) -> bool:
        # Not by connecting: some forwarders exit when the far end is not yet there.
        with open("/proc/net/tcp") as table:
            rows = [line.split() for line in table]
        return any(row[1].endswith(f":{self._port:04X}") and row[3] == "0A" for row in rows)
