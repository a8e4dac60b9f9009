"""Hosts with a real sshd, each with a network, a process table and a root folder of its own.

A host has the system's /usr to read and nothing else of this machine: no checkout, no build and no
conda environment. Home reaches its sshd at a port of home's loopback, as through a router.
"""

import contextlib
import itertools
import os
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from tests.e2e.jobs import wait_until
from tests.e2e.network import Network

ROOT = Path(__file__).resolve().parents[2]
SSHD = "/usr/sbin/sshd"
UID = 4711

_BOOT = """
set -e
cd "$1"
hostname "$2"
shift 2
for name in usr bin sbin lib lib64 etc/alternatives; do
  if [ -L /$name ]; then ln -sfn "$(readlink /$name)" $name
  elif [ -d /$name ]; then mkdir -p $name; mount --bind -o ro /$name $name; fi
done
for hidden; do [ ! -d ".$hidden" ] || mount -t tmpfs -o ro none ".$hidden"; done
mount -t proc proc proc
mount -t sysfs -o ro sysfs sys
mount -t tmpfs -o mode=755 none dev
for name in null zero random urandom tty; do : >dev/$name; mount --bind /dev/$name dev/$name; done
mkdir -m 1777 dev/shm
ln -s /proc/self/fd dev/fd
# The shell stays, to reap orphans.
exec chroot . /bin/bash -c '/usr/sbin/sshd -D -e -f /etc/ssh/sshd_config; exit'
"""

_SSHD_CONFIG = """
HostKey /etc/ssh/host_key
AuthorizedKeysFile /etc/ssh/authorized_keys
ListenAddress 0.0.0.0:22
PidFile none
UsePAM no
StrictModes no
PasswordAuthentication no
KbdInteractiveAuthentication no
KexAlgorithms curve25519-sha256
SetEnv PATH=/opt/bin:/usr/bin:/bin
"""

_networks = itertools.count()


def make_key(path):
    """Returns the public key."""
    for old in (path, path.with_suffix(".pub")):
        old.unlink(missing_ok=True)
    subprocess.run(
        ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", path], check=True
    )
    return path.with_suffix(".pub").read_text().strip()


def _socket_in(namespace):
    def make():
        with open(f"/run/netns/{namespace}") as file:
            os.setns(file, os.CLONE_NEWNET)
        return socket.socket()

    # Only that thread moves, and a socket stays where it was made.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(make).result()


class Router:
    """Forwards a port of this loopback to port 22 of an address in a namespace."""

    def __init__(self, namespace, address):
        self.received = 0  # Bytes on their way to the host.
        self.connections = 0
        self.cut_at = None  # Drops the connections, once, when `received` passes this.
        self.open = True  # Else it drops each new connection.
        self._far = namespace, address
        self._sockets = set()
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port = self._server.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def drop(self):
        for each in list(self._sockets):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()
        self.drop()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self._server.accept()[0]
                threading.Thread(target=self._serve, args=[near], daemon=True).start()

    def _serve(self, near):
        with contextlib.suppress(OSError), near, _socket_in(self._far[0]) as far:
            if not self.open:
                return
            self.connections += 1
            far.connect((self._far[1], 22))
            for each in (near, far):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets |= {near, far}
            back = threading.Thread(target=self._pump, args=[far, near, False], daemon=True)
            back.start()
            self._pump(near, far, True)
            back.join()
            self._sockets -= {near, far}

    def _pump(self, source, sink, counts):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                if counts:
                    self.received += len(data)
                    if self.cut_at is not None and self.received > self.cut_at:
                        self.cut_at = None
                        self.drop()
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


class SshHost:
    def __init__(self, hosts, index, user, key, shell, sshd_config):
        self.name = f"host{index}"  # Its alias in hosts.config, too.
        self.user = user
        self.address = hosts.network.address(index)  # For the other hosts.
        self.root = hosts.folder / self.name
        self.home = self.root / "home" / user
        self.scratch = self.home / ".cache/troupe/nodes"
        self._namespace = hosts.network.hosts[index]
        self._boot = None
        self._furnish(key, shell, sshd_config)
        self.router = Router(hosts.network.hosts[-1], self.address)
        self.port = self.router.port

    def _furnish(self, key, shell, sshd_config):
        uid = 0 if self.user == "root" else UID
        for folder in ("etc/ssh", "proc", "sys", "dev", "tmp", "run/sshd", "opt/bin", self.home):
            (self.root / folder).mkdir(parents=True)
        users = {"root": 0, "sshd": 100, self.user: uid}
        files = {
            "passwd": "".join(f"{u}:*:{i}:{i}::/home/{u}:{shell}\n" for u, i in users.items()),
            "group": "".join(f"{name}:x:{number}:\n" for name, number in users.items()),
            "hosts": f"127.0.0.1 localhost\n127.0.1.1 {self.name}\n",
            "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
            "ssh/authorized_keys": f"{key}\n",
            "ssh/sshd_config": f"{sshd_config}\n{_SSHD_CONFIG}",
        }
        for name, text in files.items():
            (self.root / "etc" / name).write_text(text)
        for path in [self.root, *self.root.rglob("*")]:
            path.chmod(0o755)
        (self.root / "tmp").chmod(0o1777)
        os.chown(self.home, uid, uid)
        self.change_key()

    def change_key(self):
        """It holds from the next connection on."""
        self.key = make_key(self.root / "etc/ssh/host_key")

    def install(self, name, script):
        """Puts a shell script first on the host's PATH."""
        (self.root / "opt/bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.root / "opt/bin" / name).chmod(0o755)

    def start(self):
        log = self.root.with_suffix(".log")
        apart = ["unshare", "--mount", "--uts", "--ipc", "--pid", "--kill-child"]
        hidden = ["/usr/local", ROOT, sys.prefix]
        with log.open("w") as file:
            self._boot = subprocess.Popen(
                [
                    *("nsenter", f"--net=/run/netns/{self._namespace}", *apart),
                    *("sh", "-c", _BOOT, "sh", self.root, self.name, *hidden),
                ],
                env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
            )

        def listens():
            assert self._boot.poll() is None, log.read_text()
            return "Server listening" in log.read_text()

        wait_until(listens, "sshd")

    def stop(self):
        """As by a power cut, though its connections are closed. Its disk is kept."""
        if self._boot is not None:
            # unshare ends when all of the host's processes have.
            with contextlib.suppress(psutil.Error):
                for first in psutil.Process(self._boot.pid).children():
                    first.kill()
            self._boot.wait()
            self._boot = None
            self.router.drop()

    def processes(self):
        """All but the first and sshd's own."""
        found = []
        for process in psutil.Process(self._boot.pid).children(True) if self._boot else []:
            with contextlib.suppress(psutil.Error):
                system = process.ppid() == self._boot.pid or process.name().startswith("sshd")
                if not system and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def node(self):
        """The process of `troupe node`, if there is one."""
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                if "troupe-node" in process.parent().cmdline() and "node" in process.cmdline():
                    return process
        return None

    def leftovers(self):
        """Processes, and whatever is on its disk but the cache."""
        folders = [path for path in self.scratch.glob("*") if not path.name.startswith("kit-")]
        return [*self.processes(), *folders, *(self.root / "tmp").iterdir()]


class SshHosts:
    """`config` is an ssh config that knows each host by name, and uses nothing of the user's."""

    def __init__(self, folder, most=4):
        self.folder = folder
        self.hosts = []
        self.network = Network()
        prefix = f"troupe{os.getpid()}n{next(_networks)}"
        self.network.switch = f"{prefix}s"
        self.network.hosts = [f"{prefix}h{index}" for index in range(most + 1)]  # Home's is last.
        self.identity = folder / "identity"
        self.known_hosts = folder / "known_hosts"
        self.config = folder / "config"

    def __enter__(self):
        if not all(map(shutil.which, [SSHD, "ssh", "ip", "nsenter", "unshare"])):
            pytest.skip("needs OpenSSH's client and server, iproute2 and util-linux")
        for command in ("unshare --mount --pid --fork true", f"ip netns add {self.network.switch}"):
            if subprocess.run(shlex.split(command), capture_output=True).returncode != 0:
                pytest.skip("needs the right to make namespaces, which root has")
        with contextlib.ExitStack() as undo:
            undo.push(self)
            self.network.build()
            self.folder.mkdir(parents=True, exist_ok=True)
            self.public_key = make_key(self.identity)
            self.known_hosts.write_text("")
            self.config.write_text(
                f'IdentityFile "{self.identity}"\nIdentitiesOnly yes\nIdentityAgent none\n'
                f'UserKnownHostsFile "{self.known_hosts}"\nGlobalKnownHostsFile /dev/null\n'
            )
            undo.pop_all()
        return self

    def __exit__(self, *_):
        for host in self.hosts:
            host.stop()
            host.router.close()
            shutil.rmtree(host.root)
        for name in [self.network.switch, *self.network.hosts]:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)

    def add(self, *, user="trainer", key=None, known=True, shell="/bin/sh", sshd_config=""):
        """Starts one. It lets in the public `key`, or else `identity`."""
        assert len(self.hosts) < len(self.network.hosts) - 1, "raise `most`"
        host = SshHost(self, len(self.hosts), user, key or self.public_key, shell, sshd_config)
        self.hosts.append(host)
        host.start()
        with self.config.open("a") as file:
            file.write(f"Host {host.name}\nHostName 127.0.0.1\nPort {host.port}\nUser {user}\n")
        if known:
            with self.known_hosts.open("a") as file:
                file.write(f"[127.0.0.1]:{host.port} {host.key}\n")
        return host

    def flags(self):
        names = ",".join(host.name for host in self.hosts)
        return ["--target", "ssh", "--hosts", names, "--profile-set", f"ssh_config={self.config}"]

    def is_clear(self):
        return not any(host.leftovers() for host in self.hosts)


def kill(process):
    process.kill()
    wait_until(lambda: not process.is_running(), "the node to die")
