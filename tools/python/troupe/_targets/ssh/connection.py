"""One connection to a host, which its scripts and its tunnel share, and which reopens at need."""

import base64
import contextlib
import itertools
import os
import re
import select
import shlex
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from troupe._errors import InputError, NetworkError
from troupe._targets.engine import RefusedError
from troupe._targets.programs import call, die_with_parent, end_group, last_words
from troupe._targets.ssh.hosts import Host
from troupe._targets.tunnel import free_port

_OPEN_SECONDS = 60
_SSH_FAILED = 255
# These beat the user's config.
_OPTIONS = (
    "BatchMode=yes",
    "NoHostAuthenticationForLocalhost=no",
    "ConnectTimeout=20",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=4",
    "ControlPersist=no",
    "ForkAfterAuthentication=no",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    "LogLevel=INFO",
)
# All that a login shell is ever given, and it reads alike in sh, csh and fish. The script is a line
# of stdin: so it is in no argv, and one that was cut short is not run at all.
_COMMAND = """sh -c 'read -r s && eval "$(echo "$s" | base64 -d)"'"""
# What comes before it is from the login shell's start-up files.
_MARK = "\n-- troupe --\n"


class LoginError(RefusedError):
    """The host's key is not trusted, or it does not take ours."""


def _path_option(name: str, path: str) -> list[str]:
    escaped = re.sub(r'["\\]', r"\\\g<0>", path).replace("%", "%%")
    return ["-o", f'{name}="{escaped}"'] if path else []


@dataclass(frozen=True)
class Login:
    """Each file that is not named is the user's usual one."""

    config: str = ""
    identity: str = ""
    known_hosts: str = ""
    # For a host that was made a moment ago: its first key is recorded, and checked from then on.
    trusts_first_key: bool = False

    def words(self) -> list[str]:
        return [
            *(["-F", self.config] if self.config else []),
            *_path_option("IdentityFile", self.identity),
            *(["-o", "IdentitiesOnly=yes"] if self.identity else []),
            *_path_option("UserKnownHostsFile", self.known_hosts),
        ]


def _text_of(file: IO[bytes], limit: int = 1 << 24) -> str:
    start = max(0, os.fstat(file.fileno()).st_size - limit)
    return os.pread(file.fileno(), limit, start).decode(errors="replace")


def _socket_folder() -> Path:
    """A new one. Those of processes that were killed are removed."""
    # Not in TMPDIR: a socket's path is short, and ssh expands some characters in it.
    prefix = f"troupe-ssh-{os.getuid()}-"
    for old in Path("/tmp").glob(f"{prefix}*-*"):
        if not Path("/proc", old.name.split("-")[3]).exists():
            shutil.rmtree(old, ignore_errors=True)
    return Path(tempfile.mkdtemp(prefix=f"{prefix}{os.getpid()}-", dir="/tmp"))


def _write(pipe: IO[bytes], chunks: Iterable[bytes], seconds: float) -> None:
    """Raises TimeoutError if the reader takes nothing for that long."""
    os.set_blocking(pipe.fileno(), False)
    room = select.poll()
    room.register(pipe, select.POLLOUT)
    with pipe, contextlib.suppress(BrokenPipeError):
        for chunk in chunks:
            rest = memoryview(chunk)
            while rest:
                if not room.poll(seconds * 1000):
                    raise TimeoutError
                rest = rest[os.write(pipe.fileno(), rest) :]


class Connection:
    """Any thread may call it, but the connection dies with the thread that happened to open it."""

    def __init__(self, host: Host, login: Login) -> None:
        self.host = host
        self._login = login
        self._closed = False
        self._lock = threading.Lock()  # For all below.
        self._master: subprocess.Popen[bytes] | None = None
        self._log: IO[bytes] | None = None
        self._socket = Path()
        self._tunnels: dict[int, int] = {}

    def run(self, script: str, *, seconds: float = 60, feed: Iterable[bytes] = ()) -> str:
        """What the script prints. `feed` is its stdin, and `seconds` runs anew as it reads on."""
        with self._lock:
            self._open()
            argv = [*self._client(), "-T", "--", self.host.name, _COMMAND]
        marked = f"printf %s '{_MARK}'; printf %s '{_MARK}' >&2\n{script}"
        line = base64.b64encode(os.fsencode(marked)) + b"\n"
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            process = subprocess.Popen(
                argv, stdin=subprocess.PIPE, stdout=output, stderr=errors, start_new_session=True
            )
            assert process.stdin is not None
            try:
                _write(process.stdin, itertools.chain([line], feed), seconds)
                process.wait(seconds)
            except (TimeoutError, subprocess.TimeoutExpired):
                raise NetworkError(f"{self.host} did not answer within {seconds:g} s") from None
            finally:
                end_group(process)
            before, began, answer = _text_of(output).partition(_MARK)
            complaint = _text_of(errors).rpartition(_MARK)[2].strip()[-1000:]
        if process.returncode == _SSH_FAILED or process.returncode < 0:
            raise NetworkError(f"the connection to {self.host} was lost")
        if not began:
            raise RefusedError(
                f"{self.host} does not run commands ({complaint or before.strip()[-300:]}); the "
                "account needs a shell, with sh and base64 on its PATH"
            )
        if process.returncode != 0:
            raise RefusedError(f"{self.host}: {complaint or 'a command failed, and said nothing'}")
        return answer

    def tunnel(self, port: int) -> str:
        """HOST:PORT on this host's loopback, which leads to that port of the host's."""
        with self._lock:
            self._open()
            if self._log and "administratively prohibited" in _text_of(self._log, 4096):
                raise RefusedError(
                    f"{self.host} forwards no ports, by which the run travels; allow it with "
                    "AllowTcpForwarding in its sshd_config, and in the key's options"
                )
            if port not in self._tunnels:
                near = free_port()
                forward = ["-O", "forward", "-L", f"127.0.0.1:{near}:127.0.0.1:{port}"]
                result = call([*self._client(), *forward, "--", self.host.name], seconds=20)
                if result.returncode != 0:
                    raise NetworkError(f"no tunnel to {self.host} opened: {last_words(result)}")
                self._tunnels[port] = near
            return f"127.0.0.1:{self._tunnels[port]}"

    def close(self) -> None:
        """For good. Calls that are under way fail."""
        self._closed = True
        with self._lock:
            self._drop()

    def _client(self) -> list[str]:
        # Without the connection it must fail, and not make one of its own with other options.
        return ["ssh", "-F", os.devnull, "-S", str(self._socket), "-o", "ProxyCommand=false"]

    def _drop(self) -> None:
        if self._master is not None:
            end_group(self._master)
        if self._log is not None:
            self._log.close()
            shutil.rmtree(self._socket.parent, ignore_errors=True)
        self._master, self._log, self._tunnels = None, None, {}

    def _open(self) -> None:
        if self._master is not None and self._master.poll() is None and self._socket.exists():
            return
        self._drop()
        if self._closed:
            raise NetworkError(f"the connection to {self.host} was closed")
        if not shutil.which("ssh"):
            raise InputError("this target needs OpenSSH's ssh, which is not on PATH; install it")
        self._socket = _socket_folder() / "socket"
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        checking = "accept-new" if self._login.trusts_first_key else "yes"
        options = [f"-o{each}" for each in (f"StrictHostKeyChecking={checking}", *_OPTIONS)]
        self._master = subprocess.Popen(
            ["ssh", "-MNT", "-S", self._socket, *options, *self._login.words(), *self.host.words()],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            # A jump host gets none of the options. With no terminal either, it cannot prompt.
            env=os.environ | {"SSH_ASKPASS_REQUIRE": "never"},
            start_new_session=True,
            preexec_fn=die_with_parent(),
        )
        deadline = time.monotonic() + _OPEN_SECONDS
        while self._master.poll() is None and time.monotonic() < deadline and not self._closed:
            if self._socket.exists():
                return
            time.sleep(0.01)
        log = _text_of(self._log)
        self._drop()
        raise self._explain(log)

    def _explain(self, log: str) -> Exception:
        host = self.host
        by_hand = shlex.join(["ssh", *self._login.words(), *host.words()]).replace(" -- ", " ")
        last = " ".join(log.strip().splitlines()[-2:])[-500:] or "it did not answer"
        if "REVOKED HOST KEY" in log:
            return LoginError(f"the host key of {host} is revoked; ask whoever runs that host")
        if "IDENTIFICATION HAS CHANGED" in log:
            old = re.search(r"Offending \S+ key in (.*):(\d+)", log)
            place = f"line {old[2]} of {old[1]}" if old else "the old key from known_hosts"
            return LoginError(
                f"the host key of {host} has changed: the host was set up anew, or someone is "
                f"posing as it. If whoever runs it confirms the new key, delete {place}, and "
                f"accept the new one with `{by_hand}`"
            )
        if "Host key verification failed" in log:
            return LoginError(
                f"the host key of {host} is not known; run `{by_hand}` once, and accept the key if "
                "its fingerprint is the host's"
            )
        if re.search(r"Permission denied \(|Too many authentication failures", log):
            return LoginError(
                f"{host} refused the login ({last}); `{by_hand}` must work with no prompt, so put "
                "your key there with ssh-copy-id, and unlock it here with ssh-add"
            )
        if re.search(r"[Bb]ad configuration option|Can't open user config|Bad owner", log):
            return InputError(f"ssh cannot use its config: {last}")
        return NetworkError(f"cannot reach {host}: {last}")
