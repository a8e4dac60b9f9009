"""Jobs on the ssh target, with real sshd on hosts that share nothing with this one."""

import contextlib
import json
import shutil

import pytest

from tests.e2e.jobs import ENDLESS, set_flags, wait_until
from tests.targets import verbs
from tests.targets.ssh_hosts import ROOT, kill
from troupe._targets.ssh import Host, Login
from troupe._targets.ssh.connection import Connection


def test_cartpole_is_solved_on_two_bare_hosts(pair, bench, build_dir):
    for host in pair.hosts:
        with contextlib.closing(Connection(Host(host.name), Login(str(pair.config)))) as link:
            seen = link.run(f"ls -d {ROOT}/run {build_dir}/bin {bench.folder} 2>/dev/null; :")
        assert seen == ""
    job = verbs.solves_cartpole(bench, pair.flags(), pair.is_clear)
    assert json.loads((job.path / ".target/job.json").read_text())["plan"]["nodes"] == 2
    assert not bench.processes()


@pytest.mark.slow
def test_a_second_job_copies_nothing(pair, bench):
    sent = []
    for _ in range(2):
        bench.start(verbs.SHORT, *pair.flags()).finish()
        sent.append(pair.hosts[1].router.received)
    assert sent[0] > 10e6
    assert sent[1] - sent[0] < sent[0] / 10
    assert pair.is_clear()


@pytest.mark.slow
@pytest.mark.parametrize("orphaned", [False, True])
def test_a_job_is_cancelled(pair, bench, orphaned):
    verbs.is_cancelled(bench, pair.flags(), pair.is_clear, orphaned=orphaned)


@pytest.mark.slow
@pytest.mark.parametrize("check", [verbs.runs_seeds, verbs.evaluates, verbs.sweeps])
def test_the_verbs_work(pair, bench, check):
    check(bench, pair.flags(), pair.is_clear)


@pytest.mark.slow
def test_a_job_outlives_its_connections_its_nodes_and_a_reboot(pair, bench):
    lead, worker = pair.hosts
    lead.router.cut_at = 5e6  # In the first copy.
    job = bench.start(ENDLESS | {"checkpoint.every_iterations": 5}, *pair.flags())
    job.wait_for_steps()
    nodes = [lead.node(), worker.node()]

    def wait_for_new_checkpoints():
        for _ in range(3):
            newest = max(job.checkpoints(), default=0)
            wait_until(lambda: max(job.checkpoints(), default=0) > newest, "a checkpoint")  # noqa: B023

    for host in pair.hosts:
        host.router.drop()
    wait_for_new_checkpoints()

    # Home's packets vanish, until ssh gives the connection up.
    before = lead.router.connections
    pair.network.unplug(len(pair.network.hosts) - 1)
    wait_until(lambda: lead.router.connections > before, "a new connection")
    pair.network.plug(len(pair.network.hosts) - 1)
    wait_for_new_checkpoints()
    assert [lead.node(), worker.node()] == nodes

    kill(worker.node())
    wait_until(worker.node, "the worker")
    wait_for_new_checkpoints()

    lead.stop()
    shutil.rmtree(lead.scratch)
    lead.start()
    wait_until(lead.node, "the lead")
    wait_for_new_checkpoints()

    summary = job.stop()
    assert [row["iteration"] for row in job.metrics()] == [*range(1, summary["iteration"] + 1)]
    same = ENDLESS | {"train.total_iterations": summary["iteration"]}
    assert summary["weights_checksum"] == verbs.local_checksum(bench, same)
    assert pair.is_clear()


@pytest.mark.slow
def test_cancel_brings_home_what_a_host_saved_before_its_reboot(hosts, bench):
    host = hosts.add()
    job = bench.start(ENDLESS | {"checkpoint.every_iterations": 5}, *hosts.flags())
    job.wait_for_steps()
    verbs.kill_home(bench)
    at_home = max(job.checkpoints(), default=0)

    def newest():
        saved = host.scratch.glob("*-0/checkpoints/*/manifest.json")
        return max((int(path.parent.name.partition("_")[2]) for path in saved), default=0)

    wait_until(lambda: newest() > at_home + 20, "checkpoints")
    host.stop()
    there = newest()
    host.start()
    result = job.troupe("cancel")
    assert result.returncode == 0, result.stderr
    assert job.checkpoints()[-1] >= there
    assert hosts.is_clear()


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{"model.backend": "libtorch"}, {"env.id": "Hopper-v5"}], ids=str
)
def test_the_libraries_that_a_job_opens_are_copied(hosts, bench, settings):
    hosts.add()
    summary = bench.start(verbs.SHORT | settings, *hosts.flags()).finish()
    assert summary["iteration"] == 4
    assert hosts.is_clear()


@pytest.mark.slow
def test_a_job_that_needs_python_says_that_none_is_copied(idle, bench):
    flags = [*idle.flags(), *set_flags({"env.id": "FrozenLake-v1"})]
    result = bench.call("dispatch_job", *flags, "--profile-set", "python=/opt/gym/bin/python")
    assert result.returncode == 2
    assert "host0 cannot run /opt/gym/bin/python, which the job needs" in result.stderr
