"""Submits jobs to the Slurm of slurm.py, and watches them."""

import re

import psutil

from tests.e2e.jobs import Run, wait_until


class SlurmRun(Run):
    def __init__(self, bench, path, job):
        super().__init__(bench, path)
        self.slurm = bench.slurm
        self.job = job
        self.batch_log = self.path / "logs/slurm.log"

    def logs(self):
        return super().logs() + (self.batch_log.read_text() if self.batch_log.exists() else "")

    def field(self, name):
        return self.slurm.field(self.job, name)

    def wait_for_processes(self, count=4):
        return self.wait_for(
            lambda status: len(status["processes"]) == count and status["env_steps"] > 0,
            "every process",
        )["processes"]

    def wait_for_restart(self, count=1):
        def restarted():
            assert not (self.path / "summary.json").exists(), self.logs()
            return f"start {count + 1}, from iteration" in self.logs()

        wait_until(restarted, "the job to start again")
        return int(re.findall(r"start \d+, from iteration (\d+)", self.logs())[-1])

    def finish(self, status="succeeded", state="COMPLETED", restarts=0):
        ended = self.slurm.wait_for_end(self.job)
        report = self.logs()
        assert "Sanitizer" not in report and "runtime error" not in report, report
        assert (ended, int(self.field("RestartCnt"))) == (state, restarts), report
        assert self.summary()["status"] == self.status()["state"] == status, report
        wait_until(lambda: not self.bench.processes(self.path), "the processes to end")
        return self.summary()

    def hold_learner(self):
        """Keeps a short job from ending, however slow the test is."""
        learner = psutil.Process(self.wait_for_processes()[1]["pid"])
        learner.suspend()
        return learner


def submit_all(bench, *flags, variables=None):
    result = bench.call("dispatch_job", *flags, variables=variables)
    assert result.returncode == 0, result.stderr
    paths = re.findall(r"^Run: (.*)$", result.stderr, re.MULTILINE)
    jobs = [
        re.fullmatch(r"Submitted batch job (\d+)", line)[1] for line in result.stdout.splitlines()
    ]
    return [SlurmRun(bench, path, job) for path, job in zip(paths, jobs, strict=True)]
