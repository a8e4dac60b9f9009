"""The servers, hosts and clusters that the targets are tested against."""

import contextlib
import os
import shlex
import sys

import pytest

from tests.targets import s3_server
from tests.targets.kubernetes_tools.cluster import IMAGE, PUPPET, PUPPET_IMAGE, Cluster, image_of
from tests.targets.kubernetes_tools.control_plane import ControlPlane
from tests.targets.loopback import use_loopback
from tests.targets.pods import Pods
from tests.targets.ssh_hosts import SshHosts


@pytest.fixture
def loopback(bench):
    """The flags of a target whose nodes are processes of this host."""
    bench.set_variables(XDG_CONFIG_HOME=str(bench.folder), TROUPE_SITE="")
    return use_loopback(bench)


@pytest.fixture
def s3(tmp_path_factory):
    yield from s3_server.serve(tmp_path_factory)


@pytest.fixture
def hosts(tmp_path_factory):
    """For ssh. It has no host yet."""
    with SshHosts(tmp_path_factory.mktemp("hosts")) as hosts:
        yield hosts


@pytest.fixture
def pair(hosts):
    """Two such hosts, with different shells."""
    hosts.add()
    hosts.add(shell="/bin/bash")
    return hosts


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    """One such host, for tests that leave it as it was."""
    with SshHosts(tmp_path_factory.mktemp("hosts"), most=1) as hosts:
        hosts.add()
        yield hosts


@pytest.fixture
def pods(bench, tmp_path_factory):
    with contextlib.closing(Pods(tmp_path_factory.mktemp("pods"))) as pods:
        pods.hidden.append(bench.folder)
        yield pods


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    plane = ControlPlane(tmp_path_factory.mktemp("control-plane"))
    try:
        plane.start()
        yield plane
    finally:
        plane.stop()


@pytest.fixture
def cluster(pods, control_plane, bench, monkeypatch):
    """Of Kubernetes. The kubectl of this process, and of the bench's, leads to it."""
    with contextlib.closing(Cluster(control_plane, pods)) as cluster:
        puppet = pods.folder / "troupe"
        command = shlex.join([sys.executable, "-I", str(PUPPET)])
        puppet.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        puppet.chmod(0o755)
        cluster.kubelet.images[IMAGE] = image_of(bench.programs)
        cluster.kubelet.images[PUPPET_IMAGE] = image_of(pods.folder)
        variables = {
            "PATH": f"{control_plane.programs}:{os.environ['PATH']}",
            "KUBECONFIG": str(cluster.kubeconfig),
            "KUBECACHEDIR": str(control_plane.folder / "cache"),
            "KUBERC": "off",
        }
        bench.set_variables(**variables)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield cluster
