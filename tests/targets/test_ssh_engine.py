"""The ssh engine by itself, against real sshd. test_ssh.py trains through it."""

import codecs
import contextlib
import hashlib
import os
import random
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.e2e.jobs import wait_until
from tests.targets.drafts import draft
from tests.targets.ssh_hosts import kill, make_key
from troupe._errors import InputError, NetworkError
from troupe._targets import kit
from troupe._targets.engine import Phase, RefusedError, Shape
from troupe._targets.job import KEY_FILE, Job
from troupe._targets.notes import Notes
from troupe._targets.settings import Settings, read
from troupe._targets.ssh import ENGINE, Host, Login, LoginError
from troupe._targets.ssh.connection import Connection
from troupe._targets.ssh.hosts import read_hosts
from troupe._targets.ssh.node import Node

ODD_TEXT = 'it\'s "a" $(touch /tmp/x) `b` !c \\ é\nEND\n'
KEY = "the key of the job"

# For tests of how nodes are kept, which need no training. As a lead it names the port of its sshd.
IDLE_NODE = b"""#!/bin/sh
[ "$1" = node ] || exit 0
while [ $# -gt 0 ]; do
  case $1 in --id) id=$2 ;; --index) index=$2 ;; --scratch) in=$2 ;; --lead) lead=$2 ;; esac
  shift
done
mkdir -p "$in/$id-$index/.target"
[ "$index" != 0 ] || echo "${lead%:*}:22" >"$in/$id-$index/.target/address"
trap 'echo "error: it was told to fail"; exit 2' USR1
setsid sleep 1000 &
wait
"""


def piece(folder, path, content):
    source = folder / path.replace("/", "-")
    source.write_bytes(content)
    return kit.Piece(path, str(source), hashlib.sha256(content).hexdigest(), len(content))


@pytest.fixture
def engine_for(tmp_path, monkeypatch):
    """Makes engines whose nodes are IDLE_NODE. Those of one test share their notes."""
    pieces = [piece(tmp_path, "bin/troupe", IDLE_NODE)]
    monkeypatch.setattr(kit, "gather", lambda *_: pieces)
    (tmp_path / KEY_FILE).parent.mkdir()
    (tmp_path / KEY_FILE).write_text(KEY)

    with contextlib.ExitStack() as engines:

        def make(hosts, needs=(), gpus=0, nodes=None, **values):
            names = [host.name for host in hosts.hosts]
            values = {"hosts": names, "ssh_config": str(hosts.config)} | values
            fields = draft(tmp_path, values, nodes=nodes or len(names), gpus=gpus)
            job = Job.parse(fields | {"title": ODD_TEXT, "needs": needs})
            engine = ENGINE(job, Notes(tmp_path / "notes.json"))
            engines.callback(engine.close)
            return engine

        yield make


def poll_until(engine, condition, what):
    def check():
        with contextlib.suppress(NetworkError):
            return condition(standing := engine.poll()) and standing
        return None

    return wait_until(check, what)


def start(engine, hosts):
    engine.submit()
    poll_until(
        engine,
        lambda standing: standing.phase == Phase.RUNNING and all(h.node() for h in hosts.hosts),
        "the nodes",
    )


def wait_for_phase(engine, phase):
    return poll_until(engine, lambda standing: standing.phase == phase, phase.value)


def greeting(address):
    host, _, port = address.rpartition(":")
    with socket.create_connection((host, int(port)), 60) as connection:
        return connection.recv(4)


# Hosts, as they are written.


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("gpu-1", ["--", "gpu-1"]),
        ("me@gpu-1.example.com:2222", ["-l", "me", "-p", "2222", "--", "gpu-1.example.com"]),
        ("me@example.com@[2001:db8::1]", ["-l", "me@example.com", "--", "2001:db8::1"]),
    ],
)
def test_a_host_is_read(text, words):
    assert Host.parse(text).words() == words
    assert str(Host.parse(text)) == text


@pytest.mark.parametrize(
    "text",
    ["-oProxyCommand=x", "me@-x", "-x@a", "a b", "a;b", "$(a)", "a\n", "a:0", "a:70000", "::1", ""],
)
def test_what_is_no_host_is_refused(text):
    with pytest.raises(InputError, match=r"is no host; write \[USER@\]HOST"):
        Host.parse(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_host_file_is_read_as_people_save_it(tmp_path, encoding):
    (file := tmp_path / "hosts").write_bytes("a\r\n\r\n# é\r\n\tme@b:2 # x".encode(encoding))
    assert read_hosts([], str(file)) == [Host("a"), Host("b", "me", 2)]
    assert read_hosts(["c"], str(file)) == [Host("c")]


@pytest.mark.parametrize(
    ("listed", "content", "error"),
    [
        ([], None, "give --hosts"),
        ([], codecs.BOM_UTF8 + b"# none\n", "names no host"),
        ([], b"a\nb slots=8\n", "line 2: 'b slots=8' is no host"),
        ([], b"\xff\0" * 600_000, "1 MiB at most"),
        (["./hosts.txt"], None, "name a file of hosts in host_file"),
        (["a", "b", "a"], None, "a is there twice"),
        ([f"h{index}" for index in range(257)], None, "256 hosts at most"),
    ],
    ids=range(7),
)
def test_a_bad_list_of_hosts_is_refused(tmp_path, listed, content, error):
    (tmp_path / "hosts").write_bytes(content or b"")
    with pytest.raises(InputError, match=error):
        read_hosts(listed, str(tmp_path / "hosts") if content else "")


# Checks.


def test_the_survey_gives_what_every_host_has(pair):
    first, second = pair.hosts
    first.install("nvidia-smi", "echo 580.65; echo 580.65; echo 580.65")
    second.install("nvidia-smi", "echo 580.65; echo 580.65")
    first.install("nproc", "echo 12")
    second.install("nproc", "echo 48")
    options = read(ENGINE.Options, {"hosts": "host0,host1", "ssh_config": str(pair.config)})
    assert ENGINE.survey(Settings(), options, may_connect=False) == Shape(None, None, 2)
    assert first.router.connections == 0
    assert ENGINE.survey(Settings(), options, may_connect=True) == Shape(2, 12, 2)
    assert pair.is_clear()


@pytest.mark.parametrize(
    ("programs", "asked", "error"),
    [
        ({"uname": "echo Darwin arm64"}, {}, "is Darwin arm64, and this Troupe is for Linux"),
        ({"getconf": "echo glibc 2.31"}, {}, "has glibc 2.31, and Troupe needs 2.34"),
        ({"nvidia-smi": "echo 580.65"}, {"gpus": 2}, "has 1 GPUs"),
        ({}, {"cpus_per_node": 9999}, "lower cpus_per_node"),
        ({}, {"memory": "900Ti"}, "lower `memory`"),
        ({}, {"disk": "900Ti"}, "free some, or set `scratch`"),
        ({}, {"installed": "/opt/troupe"}, "has no /opt/troupe/bin/troupe"),
        ({}, {"scratch": "/etc/jobs"}, "does not let you write in /etc"),
        ({}, {"needs": ["python"], "python": "~/gym/bin/python"}, "Python is not copied"),
        ({"python3": "echo python 3.9"}, {"needs": ["python"]}, "has Python 3.9"),
        ({"python3": "echo python 3.12"}, {"needs": ["python"]}, "neither gymnasium nor"),
        ({}, {"needs": ["ffmpeg"], "variables": {"TROUPE_FFMPEG": "none"}}, "has no ffmpeg"),
    ],
)
def test_a_host_that_will_not_do_is_refused(idle, engine_for, programs, asked, error):
    host = idle.hosts[0]
    try:
        for name, script in programs.items():
            host.install(name, script)
        with pytest.raises(InputError, match=f"host0 .*{error}"):
            engine_for(idle, **asked).approve(yes=False, runs=1)
    finally:
        for name in programs:
            (host.root / "opt/bin" / name).unlink()
    assert not any(host.home.iterdir())


def test_too_few_hosts_are_refused(idle, engine_for):
    with pytest.raises(InputError, match="needs 3 hosts and has 1"):
        engine_for(idle, nodes=3).describe()


def test_a_key_that_ssh_does_not_take_is_named(idle, engine_for, tmp_path):
    (config := tmp_path / "config").write_text(idle.config.read_text().partition("\n")[2])
    make_key(key := tmp_path / "an 'odd\" %key")
    with pytest.raises(LoginError, match="host0 refused the login .* ssh-copy-id"):
        engine_for(idle, ssh_config=str(config), identity=str(key)).approve(yes=True, runs=1)
    shutil.copy(idle.identity, key)
    key.with_suffix(".pub").unlink()
    engine_for(idle, ssh_config=str(config), identity=str(key)).approve(yes=True, runs=1)


def test_hosts_that_are_not_trusted_or_not_there_are_all_named(hosts, bench):
    unknown, changed, away = hosts.add(known=False), hosts.add(), hosts.add()
    changed.change_key()
    away.stop()
    # Not even the user's config switches the check off.
    hosts.config.write_text(f"StrictHostKeyChecking no\n{hosts.config.read_text()}")
    known = hosts.known_hosts.read_text()

    result = bench.call("dispatch_job", *hosts.flags())
    assert result.returncode != 0
    assert f"the host key of host0 is not known; run `ssh -F {hosts.config} host0`" in result.stderr
    assert "the host key of host1 has changed" in result.stderr
    assert f"delete line 1 of {hosts.known_hosts}" in result.stderr
    assert "cannot reach host2: " in result.stderr
    assert hosts.known_hosts.read_text() == known
    assert not any([*unknown.home.iterdir(), *changed.home.iterdir()])
    assert not (bench.folder / "outputs").exists()
    assert not bench.processes()


def test_a_first_key_that_was_trusted_is_checked_from_then_on(hosts):
    host = hosts.add(known=False)
    login = Login(str(hosts.config), trusts_first_key=True)
    with contextlib.closing(Connection(Host(host.name), login)) as connection:
        assert connection.run("hostname") == "host0\n"
    host.change_key()
    with pytest.raises(LoginError, match="has changed"):
        Connection(Host(host.name), login).run("hostname")


def test_a_dry_run_contacts_no_host(idle, bench):
    before = idle.hosts[0].router.connections
    bench.set_variables(HF_TOKEN="not to be shown")
    flags = [*idle.flags(), "--profile-set", "secrets=HF_TOKEN", "--dry-run"]
    result = bench.call("dispatch_job", *flags)
    assert result.returncode == 0, result.stderr
    assert "On host0:\n  troupe node " in result.stdout
    assert "TROUPE_KEY, HF_TOKEN" in result.stdout
    assert "not to be shown" not in result.stdout
    assert idle.hosts[0].router.connections == before


# The kit.


def test_the_kit_follows_what_a_job_needs(build_dir):
    plain, more = (
        {each.path for each in kit.gather(build_dir / "bin", needs)}
        for needs in ([], ["python", "mujoco"])
    )
    assert {"bin/troupe", "lib/libstdc++.so.6"} <= plain <= more
    assert "lib/libc.so.6" not in more
    for part in ("lib/libmujoco.so.", "share/troupe/python/troupe/__main__.py"):
        assert [any(path.startswith(part) for path in each) for each in (plain, more)] == [0, 1]


def test_only_whole_files_are_cached_and_only_missing_ones_are_copied(hosts, tmp_path):
    host, size = hosts.add(), 1 << 20
    pieces = [piece(tmp_path, f"lib/{n}", random.Random(n).randbytes(size)) for n in range(6)]
    pieces.append(piece(tmp_path, "bin/troupe", IDLE_NODE))

    def stock(name):
        before = host.router.received
        with contextlib.closing(Connection(Host(host.name), Login(str(hosts.config)))) as link:
            assert Node(link, Settings(), name).stock(pieces).stocked
        for each in pieces:
            content = (host.scratch / f"{name}.launch/tree" / each.path).read_bytes()
            assert hashlib.sha256(content).hexdigest() == each.digest
        return round((host.router.received - before) / size)

    host.router.cut_at = 4.5 * size
    with pytest.raises(NetworkError, match="the connection to host0 was lost"):
        stock("a-0")
    wait_until(lambda: not host.processes(), "the copy to end")
    cached = list(host.scratch.glob("kit-*/*"))
    assert 0 < len(cached) < 6
    assert all(hashlib.sha256(path.read_bytes()).hexdigest() == path.name for path in cached)
    assert stock("a-0") == 6 - len(cached)
    assert stock("b-0") == 0

    os.truncate(cached[0], 0)  # As a power cut may leave it.
    (unused := cached[0].with_name("0" * 64)).touch()
    os.utime(unused, (0, 0))
    assert stock("c-0") == 1
    assert not unused.exists()

    shutil.rmtree(cached[0].parent)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(stock, ["d-0", "e-0", "f-0"]))
    assert len(list(host.scratch.glob("kit-*/*"))) == len(pieces)


def test_a_program_that_changes_under_a_job_is_not_mixed_in(hosts, engine_for, tmp_path):
    hosts.add()
    engine = engine_for(hosts)
    engine.submit()
    (tmp_path / "bin-troupe").write_bytes(IDLE_NODE.replace(b"1000", b"2000"))
    assert "has changed since the job began" in wait_for_phase(engine, Phase.OVER).reason
    engine.remove()
    wait_until(hosts.is_clear, "the host to be clear")
    assert not list(hosts.hosts[0].scratch.glob("kit-*/*"))


def test_hosts_that_have_troupe_get_none(hosts, engine_for):
    host = hosts.add()
    host.install("troupe", IDLE_NODE.decode())
    host.install("uname", "echo Linux riscv64")
    engine = engine_for(hosts, installed="/opt")
    engine.approve(yes=False, runs=1)
    start(engine, hosts)
    engine.remove()
    assert not list(host.scratch.glob("*/*"))
    assert (host.root / "opt/bin/troupe").exists()


# Keeping nodes.


@pytest.mark.parametrize("shell", ["/bin/bash", "/bin/tcsh"])
def test_text_stays_text_and_secrets_stay_private(hosts, engine_for, monkeypatch, shell):
    if not os.path.exists(shell):
        pytest.skip(f"needs {shell}")
    host = hosts.add(shell=shell)
    for name in (".bashrc", ".cshrc"):
        (host.home / name).write_text("echo running; echo -n Welcome\n")
    monkeypatch.setenv("HF_TOKEN", f"hush {ODD_TEXT}")
    scratch = "it's a $(folder) `b` *"
    values = {"scratch": f"~/{scratch}", "variables": {"name": ODD_TEXT}, "secrets": ["HF_TOKEN"]}
    engine = engine_for(hosts, **values)
    engine.approve(yes=False, runs=1)
    start(engine, hosts)

    variables = host.node().environ()
    assert (variables["name"], variables["TROUPE_KEY"]) == (ODD_TEXT, KEY)
    assert variables["HF_TOKEN"] == f"hush {ODD_TEXT}"
    assert "127.0.0.1:0" in host.node().cmdline()
    shown = [path.read_text() for path in host.home.rglob("*") if path.is_file()]
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            shown += process.cmdline()
    assert not [text for text in shown if "hush" in text or KEY in text]

    engine.remove()
    assert [path.name for path in (host.home / scratch).iterdir()] == ["kit-4711"]
    assert hosts.is_clear()


def test_nodes_outlive_connections_and_are_started_again(pair, engine_for):
    lead, worker = pair.hosts
    engine = engine_for(pair, retries=1)
    start(engine, pair)
    assert f"{lead.address}:22" in worker.node().cmdline()
    assert greeting(engine.reach()) == b"SSH-"
    nodes = [lead.node(), worker.node()]

    lead.router.open = False
    lead.router.drop()
    with pytest.raises(NetworkError, match="host0"):
        wait_until(lambda: engine.poll().phase != Phase.RUNNING, "the loss to be seen")
    lead.router.open = True
    wait_for_phase(engine, Phase.RUNNING)
    assert greeting(engine.reach()) == b"SSH-"

    # As after a crash of the tender.
    engine.close()
    engine = engine_for(pair, retries=1)
    start(engine, pair)
    assert [lead.node(), worker.node()] == nodes

    kill(worker.node())
    poll_until(engine, lambda _: worker.node(), "the worker")
    kill(worker.node())
    assert wait_for_phase(engine, Phase.LOST).reason == "the node on host1 was killed by signal 9"
    start(engine, pair)
    assert lead.node() == nodes[0]

    lead.stop()
    shutil.rmtree(lead.scratch)
    lead.start()
    assert wait_for_phase(engine, Phase.LOST).reason == "the node on host0 has gone"
    start(engine, pair)

    lead.node().send_signal(signal.SIGUSR1)
    assert wait_for_phase(engine, Phase.OVER).reason == "the node on host0 ended with status 2"
    assert "host0: error: it was told to fail" in engine.output()

    worker.router.open = False
    worker.router.drop()
    with pytest.raises(NetworkError, match="host1"):
        engine.remove()
    assert not lead.leftovers()
    worker.router.open = True
    engine.remove()
    assert pair.is_clear()


def test_a_lead_that_went_unwatched_is_not_given_up(hosts, engine_for, monkeypatch):
    host = hosts.add()
    monkeypatch.setenv("HF_TOKEN", "hush")
    start(engine := engine_for(hosts, secrets=["HF_TOKEN"]), hosts)
    engine.close()
    host.stop()
    host.start()
    monkeypatch.delenv("HF_TOKEN")
    with pytest.raises(NetworkError, match="HF_TOKEN, which is not set"):
        engine_for(hosts, secrets=["HF_TOKEN"]).poll()
    assert engine_for(hosts).poll().phase == Phase.RUNNING

    # It has tired of waiting for home.
    (host.scratch / f"{engine.job.id}-0/.target/ended").write_text(engine.job.id)
    (node := host.node()).send_signal(signal.SIGUSR1)
    wait_until(lambda: list(host.scratch.glob("*.launch/status")), "its end")
    wait_for_phase(engine_for(hosts), Phase.RUNNING)
    assert host.node() not in (None, node)


def test_hosts_that_cannot_reach_each_other_say_so(pair, engine_for):
    engine = engine_for(pair, addresses={"host0": "127.0.0.1"})
    pair.hosts[1].install("bash", "exit 1")  # Its own sshd would answer there.
    engine.submit()
    standing = poll_until(engine, lambda standing: "addresses" in standing.reason, "the reason")
    assert "host1 cannot reach the lead at 127.0.0.1:22" in standing.reason
    assert pair.hosts[0].node().cmdline()[-4:-2] == ["--advertise", "127.0.0.1"]


def test_a_host_that_forwards_no_ports_says_so(hosts, engine_for):
    hosts.add(sshd_config="AllowTcpForwarding no")
    start(engine := engine_for(hosts), hosts)
    with pytest.raises(RefusedError, match="AllowTcpForwarding"):
        wait_until(lambda: greeting(engine.reach()), "the refusal")
