"""One job on three hosts, which are network namespaces joined by a bridge in a fourth."""

import shutil
import subprocess

import pytest

from tests.e2e.jobs import Run, set_flags
from tests.e2e.network import Network


@pytest.fixture
def network():
    network = Network()
    add = ["ip", "netns", "add", network.switch]
    if not shutil.which("ip") or subprocess.run(add, capture_output=True).returncode != 0:
        pytest.skip("network namespaces need iproute2 and root")
    try:
        network.build()
        yield network
    finally:
        for name in [network.switch, *network.hosts]:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


def test_a_job_spans_hosts_and_outlives_a_partition(network, bench):
    run = Run(bench, bench.folder / "run")

    def start(host, role, *flags):
        if role != "rollout":
            flags = (*flags, "--listen", network.address(host))
        prefix = ["ip", "netns", "exec", network.hosts[host]]
        return bench.spawn("troupe", role, "--run", run.path, *flags, prefix=prefix)[0]

    # Long enough to outlast the partition on a fast machine.
    settings = {"faults.heartbeat_timeout_seconds": 1.5, "train.total_env_steps": 500_000}
    counts = ["--n-policy-replicas", 2, "--n-rollout-replicas", 3]
    processes = [start(0, "controller", *counts, *set_flags(settings))]
    processes += [start(host, "rollout", "--replica", host) for host in range(3)]
    processes += [start(host, "policy", "--replica", host - 1) for host in [1, 2]]
    run.wait_for_steps()
    assert (run.path / ".job/controller-address").read_text().startswith("tls:10.99.0.1:")
    everyone = run.pids()

    network.unplug(1)  # The lead learner, and a rollout.
    run.wait_for(lambda status: len(status["processes"]) == 4, "the host to be evicted")
    run.wait_for_advance()
    network.plug(1)
    run.wait_for(lambda status: len(status["processes"]) == 6, "the host to come back")
    assert run.pids() == everyone

    assert [process.wait(400) for process in processes] == [0] * 6
    assert run.summary()["status"] == "succeeded"
    assert run.summary()["eval"]["mean_return"] >= 495
