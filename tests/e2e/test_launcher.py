"""The user's script, on the local target."""

import shutil
import subprocess

from tests.e2e.jobs import Run, set_flags
from tests.e2e.launchers import AWKWARD, LAUNCHER, launches, make_repo

SHORT = set_flags({"train.total_iterations": 2})


def finish(bench, *flags, status="succeeded"):
    job = bench.dispatch(*flags)
    job.finish(status)
    return job


def test_each_rollout_runs_it_with_its_arguments_as_typed(bench):
    repo = make_repo(bench.folder / "my $repo:#1")
    flags = ["--n-rollout-replicas", 2, "--repo-root-path", repo, "--seeds", 3]
    job = finish(bench, *SHORT, *flags, "tools/launch.py", *AWKWARD)
    assert launches(job) == [[1, str(repo), AWKWARD]] * 2


def test_copycode_keeps_the_code_of_the_start_for_a_resume(bench):
    repo = make_repo(bench.folder / "repo")
    (repo / ".gitignore").write_text(".env")
    (repo / ".env").write_text("secret")
    subprocess.run(["git", "init", "--quiet", repo], check=True)
    flags = [*SHORT, "--repo-root-path", repo, "--copycode", "--output-root-path", repo / "runs"]
    finish(bench, *flags)
    job = finish(bench, *flags, repo / "tools/launch.py", "x")
    code = job.path / "code"
    assert {path.name for path in code.iterdir()} - {"__pycache__"} == {
        ".gitignore",
        "rewards.py",
        "tools",
    }

    (repo / "rewards.py").write_text("VERSION = 'changed'")
    finish(bench, "--resume", job.path, "--set", "train.total_iterations=4")
    assert launches(Run(bench, job.path)) == [[1, str(code), ["x"]]] * 2


def test_a_resume_copies_the_code_anew_or_takes_it_along(bench):
    repo = make_repo(bench.folder / "repo")
    (bench.folder / "outside.py").write_text(LAUNCHER)
    copy = ["--repo-root-path", repo, "--copycode"]
    for script in ["tools/launch.py", "outside.py"]:
        (repo / "rewards.py").write_text("VERSION = 1")
        job = finish(bench, *SHORT, *copy, script, "x")
        (repo / "rewards.py").write_text("VERSION = 22")
        finish(bench, "--resume", job.path, "--set", "train.total_iterations=3", *copy)
        assert launches(job)[-1] == [22, str(job.path / "code"), ["x"]]

        moved = finish(bench, "--resume", job.path, "--job-name", "moved")
        shutil.rmtree(job.path)
        finish(bench, "--resume", moved.path, "--set", "train.total_iterations=4")
        assert launches(moved)[-1] == [22, str(moved.path / "code"), ["x"]]


def test_one_that_fails_fails_the_job_with_its_traceback_in_the_log(bench):
    (bench.folder / "bad.py").write_text("import no_such_module")
    job = finish(bench, "--set", "faults.max_restarts=0", "bad.py", status="failed")
    assert "bad.py exited with status 1" in job.summary()["error"]
    assert "no_such_module" in job.logs()
