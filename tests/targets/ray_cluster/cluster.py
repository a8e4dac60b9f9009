"""A real Ray cluster. Each node has namespaces of its own, and no route to anything else."""

import contextlib
import functools
import json
import secrets
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import psutil

from tests.e2e.jobs import PATIENCE_SECONDS, wait_until
from tests.targets.pods import Relay
from troupe._errors import NetworkError
from troupe._targets.http import Service

HERE = Path(__file__).resolve().parent
DASHBOARD_PORT = 8265
SCRATCH = "/scratch"


@functools.cache
def environment(yml=HERE / "environment.yml"):
    prepare = [HERE.parents[2] / "tools/setup/prepare", "environment", yml]
    return Path(subprocess.check_output(prepare, text=True).strip())


def add_pod(pods, name):
    """A pod that is fit for Ray, and the variables that go with it."""
    pod = pods.create(name, mounts=dict.fromkeys(["/ray", SCRATCH]))
    # Without this file, Ray asks the clouds' metadata servers where it is, statistics or no.
    pod.path("/ray/ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return pod, {
        "PATH": f"{environment()}/bin:/usr/bin:/bin",
        "HOME": "/ray",
        "RAY_TMPDIR": "/ray",
        "TMPDIR": SCRATCH,
        "POD_IP": pod.address,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # See start.py.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_worker_niceness": "0",
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        "RAY_memory_monitor_refresh_ms": "0",  # It would watch the whole host.
        "RAY_raylet_start_wait_time_s": str(PATIENCE_SECONDS),
        "RAY_health_check_failure_threshold": "3",
    }


def start_words(pod, head, *, cpus, gpus=0):
    words = ["python", "-P", str(HERE / "start.py"), "start", "--block", "--disable-usage-stats"]
    words += [f"--num-cpus={cpus}"]
    words += [f"--node-ip-address={pod.address}", f"--num-gpus={gpus}", f"--memory={8 << 30}"]
    words += [f"--object-store-memory={200 << 20}"]
    return [*words, "--head" if head is pod else f"--address={head.address}:6379"]


def nodes_in(pod):
    """Each `troupe node`, or puppet of one, by its index."""
    found = {}
    with contextlib.suppress(psutil.Error):
        for process in processes_in(pod):
            with contextlib.suppress(psutil.Error, ValueError):
                words = process.cmdline()
                if "node" in words:
                    found.setdefault(int(words[words.index("--index") + 1]), process)
    return found


def processes_in(pod):
    # What nsenter starts is the child of a process outside.
    roots = [psutil.Process(pod.pid), psutil.Process(pod.process.pid)]
    return [process for root in roots for process in root.children(recursive=True)]


def write_puppet(folder):
    """Returns a program that stands in for `troupe node`."""
    program = folder / "puppet"
    command = shlex.join([sys.executable, "-IS", str(HERE / "puppet.py")])
    program.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    program.chmod(0o755)
    return program


class Cluster:
    """Its head and its worker have two CPUs each. It wants a token."""

    def __init__(self, pods):
        self.pods, self.nodes = pods, []
        self.token = secrets.token_hex(16)
        self._relay = Relay(
            socket.create_server(("127.0.0.1", 0)), lambda: self.head.connect(DASHBOARD_PORT)
        )
        self.url = f"http://127.0.0.1:{self._relay.port}"
        self._service = Service("Ray", self.url, {"Authorization": f"Bearer {self.token}"})

    def start(self):
        self.head = self.add_node("head")
        self.wait_for_nodes()
        self.add_node("worker")
        self.wait_for_nodes()

    def add_node(self, name, *more, gpus=0, variables=None):
        pod, usual = add_pod(self.pods, name)
        words = start_words(pod, self.nodes[0] if self.nodes else pod, cpus=2, gpus=gpus)
        usual |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": self.token}
        pod.start([*words, *more], usual | (variables or {}))
        self.nodes.append(pod)
        return pod

    def lose(self, pod):
        """As when its power is cut."""
        self.nodes.remove(pod)
        pod.close()

    def wait_for_nodes(self):
        def agree():
            for pod in self.nodes:
                assert pod.status() is None, pod.log.read_text()
            with contextlib.suppress(NetworkError):
                summaries = self.get("/nodes?view=summary")["data"]["summary"]
                raylets = [each["raylet"] for each in summaries]
                alive = [each["nodeManagerAddress"] for each in raylets if each["state"] == "ALIVE"]
                return sorted(alive) == sorted(pod.address for pod in self.nodes)
            return False

        wait_until(agree, "Ray to know its nodes")

    def add_home(self, name, *, sees_nodes):
        """A network in which `url` leads to the Jobs API too."""
        pod = self.pods.create(name)
        if not sees_nodes:
            enter = ["nsenter", f"--target={pod.pid}", "--net"]
            subprocess.run([*enter, "ip", "link", "delete", "eth0"], check=True)
        pod.share(self._relay.port)
        return pod

    def get(self, path):
        return json.loads(self.text(path))

    def text(self, path, method="GET"):
        return self._service.ask(method, path).text

    def jobs(self):
        return [job for job in self.get("/api/jobs/") if job["type"] == "SUBMISSION"]

    def troupe_nodes(self):
        """The pod and the process of each, by its index."""
        found = [(pod, nodes_in(pod)) for pod in self.nodes]
        return {index: (pod, each) for pod, nodes in found for index, each in nodes.items()}

    def leftovers(self):
        found = [job["submission_id"] for job in self.jobs()]
        for pod in self.nodes:
            found += pod.path(SCRATCH).glob("troupe-*")
            for process in processes_in(pod):
                with contextlib.suppress(psutil.Error):
                    if "TROUPE_KEY" in process.environ() or process.name() == "troupe":
                        found += [process] if process.status() != psutil.STATUS_ZOMBIE else []
        groups = self.get("/api/v0/placement_groups")["data"]["result"]["result"]
        return found + [group["name"] for group in groups if group["state"] != "REMOVED"]

    def is_clear(self):
        return not self.leftovers()

    def close(self):
        self._relay.close()
