"""The live page, /metrics, the verdict and troupe report."""

import contextlib
import json
import os
import pty
import shutil
import signal
import socket
import statistics
import subprocess
from pathlib import Path

import pytest

from tests.e2e.browser import chromium
from tests.e2e.dashboard import Page
from tests.e2e.jobs import ENDLESS, Bench, Run, set_flags, wait_until

HERE = Path(__file__).parent
# A job's name has no slash.
NAME = '<img src=x onerror="window.ran=1"><b>\\'
MARKUP = "</script><script>window.ran=1</script><img src=x onerror=window.ran=1><!--{{script}}"
NO_MARKUP = "!window.ran && !document.querySelector('img') && document.scripts.length == 3"


def write_sample(run, iteration, text):
    line = {"prompt": text, "completion": text, "answer": text, "reward": None, "error": text}
    (run / "samples").mkdir(exist_ok=True)
    (run / f"samples/iteration_{iteration}-prompt_0.jsonl").write_text(json.dumps(line) + "\n")


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("browser")) as browser:
        yield browser


@pytest.fixture(scope="module")
def job(build_dir, tmp_path_factory):
    """One for all the tests that look at a live job."""
    bench = Bench(build_dir / "bin", tmp_path_factory.mktemp("live"))
    with contextlib.closing(bench):
        job = bench.start(ENDLESS | {"policy.threads": 1, "rollout.threads": 1}, "--job-name", NAME)
        job.wait_for_steps()
        yield job
        job.stop()
        assert not (job.path / ".job").exists()


def test_the_page_follows_a_live_job_through_its_faults(job, browser):
    page = Page(job)
    browser.open(page.link)
    first = browser.curve("Return")
    assert first["y"]
    browser.wait_for(f"charts.get('Return').sources[0].data.x.at(-1) > {first['x'][-1]}")
    assert browser.text("name") == job.path.name
    assert job.path.name.startswith(NAME)
    assert "of the time" in browser.text("verdict")
    assert page.token not in browser.value("location.href")

    victim = job.pids("rollout")[1]
    browser.wait_for_text("replicas", f"{socket.gethostname()}\t{victim}")
    os.kill(victim, signal.SIGKILL)
    browser.wait_for_text("events", "rollout 1 is gone")
    browser.wait_for("/rollout 1 joined[^]*rollout 1 is gone/.test(byId('events').innerText)")
    browser.wait_for_text("replicas", str(job.pids("rollout")[1]))
    browser.wait_for("charts.get('Return').faultSource.data.x.length == 1")

    # The open page needs neither a reload nor a new token.
    os.kill(job.pids("controller")[0], signal.SIGKILL)
    browser.wait_for_text("events", "The controller has restarted")
    assert Page(job).link == page.link
    assert job.output().count("Dashboard: ") == 1

    write_sample(job.path, 1, MARKUP)
    browser.wait_for_text("samples", MARKUP)
    assert browser.value(NO_MARKUP)
    assert browser.requests
    assert all(url.startswith((page.url, "data:")) for url in browser.requests)
    assert not browser.problems


def test_the_page_asks_for_its_token(job, browser):
    page = Page(job)
    browser.open(f"{page.url}#token=wrong")
    browser.wait_for_text("banner", "not this job's token")
    assert browser.text("name") == "Troupe"
    browser.value(f"byId('token').value = '{page.token}'; byId('login').requestSubmit()")
    browser.wait_for_text("name", NAME)


def test_the_token_is_its_own_and_is_shown_only_on_a_terminal(job):
    page = Page(job)
    assert page.url.startswith("http://127.0.0.1:")
    assert page.token not in (job.path / ".job/credentials.json").read_text()
    assert page.token_file.stat().st_mode & 0o077 == 0
    assert f"Dashboard: {page.url} (its token is in {page.token_file})" in job.output()
    shown = [job.output(), job.logs(), job.troupe("status").stdout, json.dumps(job.status())]
    shown += [" ".join(process.cmdline()) for process in job.bench.processes()]
    shown += [(job.path / name).read_text() for name in ["status.json", "timeline.jsonl"]]
    assert page.token not in "".join(shown)

    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as terminal, open(theirs, "wb") as output:
        command = [job.bench.programs / "troupe", "status", job.path]
        subprocess.run(command, stdout=output, check=True)
        text = b""
        while b"PROCESS" not in text:
            text += terminal.read(4096)
    assert f"Dashboard: {page.link}" in text.decode()


def test_the_server_refuses_what_is_not_a_plain_read(job):
    page = Page(job)
    job_token = json.loads((job.path / ".job/credentials.json").read_text())["token"]
    for path in ["/view.json", "/metrics"]:
        assert page.request(path).status == 200
        for wrong in ["", "Bearer ", f"Bearer {job_token}", page.token]:
            assert page.request(path, Authorization=wrong).status == 401
    for host in ["localhost:9", "[::1]:9", socket.gethostname()]:
        assert page.request("/metrics", Host=host).status == 200
    for host in ["rebound.example", "localhost.example:9", "127.0.0.1.example", ""]:
        assert page.request("/metrics", Host=host).status == 403
    assert page.request("/view.json", "POST").status == 405
    assert page.request("/view.json", body="x").status == 400
    assert page.request("/config.toml").status == 404
    assert page.request("/", Padding="x" * 17_000).status == 431

    shell = page.request("/", Authorization="")
    assert NAME not in shell.text
    policy = dict(
        part.split(" ", 1) for part in shell.headers["Content-Security-Policy"].split("; ")
    )
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert all(source.startswith("'sha256-") for source in policy["script-src"].split())


def test_idle_connections_are_bounded_and_hold_nothing_up(job):
    page = Page(job)
    with contextlib.ExitStack() as stack:
        address = ("127.0.0.1", page.port)
        idle = [stack.enter_context(socket.create_connection(address, 20)) for _ in range(40)]
        assert page.request("/metrics").status == 200
        assert idle[0].recv(1) == b""
        job.wait_for_advance()


def test_prometheus_parses_the_metrics(job):
    prepare = [HERE.parents[1] / "tools/setup/prepare", "environment"]
    prefix = subprocess.check_output([*prepare, HERE / "prometheus/environment.yml"], text=True)
    job.wait_for(lambda status: len(status["processes"]) == 4, "every replica")
    parser = [f"{prefix.strip()}/bin/python", "-I", HERE / "prometheus/parse.py"]
    text = Page(job).request("/metrics").text
    samples = json.loads(subprocess.check_output(parser, input=text, text=True))

    def family(name, label):
        return {labels[label]: value for own, labels, value in samples if own == f"troupe_{name}"}

    assert family("run_info", "run") == {job.path.name: 1}
    assert family("replicas_wanted", "role") == {"policy": 1, "rollout": 2}
    assert family("process_up", "role") == {"controller": 1, "policy": 1, "rollout": 1}
    shares = family("time_ratio", "phase")
    assert shares["wait"] + shares["learn"] + shares["publish"] == pytest.approx(1)
    latest = family("metric", "name")
    with (job.path / "metrics.jsonl").open() as lines:
        assert latest in map(json.loads, lines)


def test_a_taken_port_or_a_bad_host_does_not_cost_the_job(bench):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        job = bench.start(ENDLESS | {"dashboard.port": port}, rollouts=1)
        assert Page(job).port != port
        assert Page(job).request("/metrics").status == 200
        job.stop()
    job = bench.start(ENDLESS | {"dashboard.port": port}, rollouts=1)
    assert Page(job).port == port
    job.stop()
    short = {"train.total_iterations": 2, "eval.episodes": 0}
    assert "There is no dashboard: " in bench.train(short | {"dashboard.host": '""'}).output()
    job = bench.start(ENDLESS | {"dashboard.enabled": "false"}, rollouts=1)
    assert "dashboard" not in job.wait_for_steps()
    job.stop()
    assert "Dashboard" not in job.output()


SLEEPY = """
import time
import gymnasium

class Sleepy(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action):
        time.sleep(0.005)
        return super().step(action)
"""


@pytest.mark.parametrize("lag", [0, 1])
@pytest.mark.parametrize("slow", ["rollouts", "learners"])
def test_the_verdict_names_the_role_that_was_made_slow(bench, slow, lag):
    settings = {"train.total_iterations": 5, "eval.episodes": 0, "train.max_lag": lag}
    settings |= {"env.num_envs": 2, "algorithm.steps_per_env": 16, "algorithm.minibatch_size": 32}
    if slow == "rollouts":
        (bench.folder / "sleepy.py").write_text(SLEEPY)
        settings |= {"env.id": "sleepy.py:Sleepy", "algorithm.epochs": 1}
    else:
        settings |= {"model.hidden_sizes": "[256, 256]", "algorithm.epochs": 200}
    job = bench.train(settings, rollouts=1)
    advice = {"rollouts": "add rollout replicas", "learners": "add policy replicas"}[slow]
    assert f"% of the time: {advice}" in job.output()
    assert advice in job.troupe("status").stdout


def report(bench, browser, *runs):
    result = bench.call("troupe", "report", *runs, "--output", "report.html")
    assert result.returncode == 0, result.stderr
    url = (bench.folder / "report.html").as_uri()
    browser.open(url)
    assert browser.requests
    assert all(each.startswith((url, "data:")) for each in browser.requests)


def test_a_report_has_the_median_and_the_range_of_seeds(bench, browser):
    short = set_flags({"train.total_iterations": 12, "eval.episodes": 4})
    result = bench.call("dispatch_job", *short, "--seeds", 1, 2, 3, "--json")
    assert result.stderr.count("% of the time") == 3
    seeds = [Run(bench, json.loads(line)["run"]) for line in result.stdout.splitlines()]
    other = bench.train({"train.total_iterations": 6}, "--job-name", "other")
    report(bench, browser, *(run.path for run in [*seeds, other]), "outputs/latest")

    columns = list(
        zip(*([row["loss/value"] for row in run.metrics()] for run in seeds), strict=True)
    )
    drawn = browser.curve("loss/value")
    assert drawn["x"] == [row["env_steps"] for row in seeds[0].metrics()]
    for name, combine in [("y", statistics.median), ("low", min), ("high", max)]:
        assert drawn[name] == pytest.approx(list(map(combine, columns)), rel=1e-5)
    assert len(browser.curve("loss/value", 1)["x"]) == 6
    assert "3 of 3" in browser.text("groups")
    assert "other\t1 of 1" in browser.text("groups")
    assert "Saved checkpoints/iteration_12" in browser.text("events")


def test_a_report_of_an_older_run_shows_markup_as_text(bench, browser, default_run):
    run = Path(shutil.copytree(default_run.path, bench.folder / NAME))
    (run / "timeline.jsonl").unlink()
    before, _, section = (run / "config.toml").read_text().partition("[dashboard]")
    (run / "config.toml").write_text(before + section.partition("\n\n")[2])
    write_sample(run, 9, "older")
    write_sample(run, 10, MARKUP)
    with (run / "metrics.jsonl").open("a") as metrics:
        row = {"iteration": 10**4, "env_steps": 10**8, f"reward/{MARKUP}": 2}
        metrics.write(f'damaged\n{json.dumps(row)}\n{{"iteration":')

    report(bench, browser, run)
    assert browser.curve("Reward terms")["y"] == [2]
    assert MARKUP in browser.text("charts")
    assert browser.text("samples").count(MARKUP) == 4
    assert "older" not in browser.text("samples")
    assert browser.text("name") == NAME
    assert "Saved checkpoints/iteration_" in browser.text("events")
    assert browser.value(NO_MARKUP)

    light = browser.value("getComputedStyle(document.body).backgroundColor")
    browser.set_scheme("dark")
    wait_until(
        lambda: browser.value("getComputedStyle(document.body).backgroundColor") != light, "dark"
    )
    assert browser.curve("Return")["y"]


def test_a_report_refuses_bad_arguments(bench, default_run):
    for run, output, error in [
        (bench.folder, "report.html", "is not a run"),
        (default_run.path, "missing/report.html", "a folder that exists"),
        (default_run.path, ".", "name a file"),
    ]:
        result = bench.call("troupe", "report", run, "--output", output)
        assert (result.returncode, error in result.stderr) == (2, True), result.stderr
    assert not (bench.folder / "report.html").exists()
