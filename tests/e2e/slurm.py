"""A real Slurm on this machine: three nodes with eight dummy GPUs each, on loopback."""

import contextlib
import os
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.e2e.jobs import PATIENCE_SECONDS, wait_until, without_slurm
from tests.e2e.ports import free_ports

PROGRAMS = ["munged", "slurmctld", "slurmd", "sbatch", "srun", "scontrol", "squeue", "scancel"]
# The names do not resolve, so a job must ask Slurm for the addresses.
NODES = ["n1", "n2", "n3"]
GPUS = 8

CONFIG = """
ClusterName=troupe
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={port}
SlurmUser=root
AuthType=auth/munge
# A requeued job waits until its old credentials have expired.
AuthInfo=socket={root}/munge.socket,cred_expire=5
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool-%n
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd-%n.pid
SlurmctldLogFile={root}/slurmctld.log
SlurmdLogFile={root}/slurmd-%n.log
SlurmdParameters=config_overrides
PlugStackConfig={root}/plugstack.conf
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=1000
SchedulerParameters=sched_interval=1,batch_sched_delay=0,bf_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
ReturnToService=2
{nodes}
PartitionName=main Nodes=ALL Default=YES
PartitionName=graceful Nodes=ALL GraceTime=120 PreemptMode=CANCEL
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


def _why_not():
    """The reason that no Slurm can be started here, if there is one."""
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        return f"Slurm is not installed: there is no {', '.join(missing)}"
    return None if os.geteuid() == 0 else "starting Slurm needs root"


needs_slurm = pytest.mark.skipif(_why_not() is not None, reason=str(_why_not()))


class Slurm:
    def __init__(self):
        # Not under pytest's folder, since the path of a socket must be short.
        self.root = Path(tempfile.mkdtemp(prefix="slurm-"))
        self.root.chmod(0o755)
        self.variables = {"SLURM_CONF": str(self.root / "slurm.conf")}
        self.daemons = {}

    def start(self):
        self._write_config()
        key = self.root / "munge.key"
        key.touch(0o600)
        key.write_bytes(os.urandom(128))
        files = {"key-file": key, "socket": self.root / "munge.socket"}
        files |= {f"{name}-file": self.root / f"munge.{name}" for name in ["pid", "log", "seed"]}
        options = [f"--{option}={path}" for option, path in files.items()]
        self._start_daemon("munged", "munged", "--foreground", "--force", *options)
        wait_until(files["socket"].exists, "munged")
        self._start_daemon("slurmctld", "slurmctld", "-D")
        for node in NODES:
            self._start_daemon(node, "slurmd", "-D", "-N", node)
        self.wait_until_idle()

    def _write_config(self):
        port, *ports = free_ports(1 + len(NODES))
        nodes = "\n".join(
            f"NodeName={node} NodeHostname=localhost NodeAddr=127.0.0.1 Port={node_port}"
            f" CPUs=8 RealMemory=20000 Gres=gpu:{GPUS}"
            for node, node_port in zip(NODES, ports, strict=True)
        )
        (self.root / "slurm.conf").write_text(CONFIG.format(root=self.root, port=port, nodes=nodes))
        for index in range(GPUS):
            os.mknod(self.root / f"gpu{index}", stat.S_IFCHR | 0o600, os.stat(os.devnull).st_rdev)
        (self.root / "gres.conf").write_text(f"Name=gpu File={self.root}/gpu[0-{GPUS - 1}]\n")
        for folder in ["state", *(f"spool-{node}" for node in NODES)]:
            (self.root / folder).mkdir()

    def _start_daemon(self, name, *command):
        with (self.root / f"{name}.out").open("w") as output:
            self.daemons[name] = subprocess.Popen(
                command, env=without_slurm() | self.variables, stdout=output, stderr=output
            )

    def call(self, *command, check=True, cwd=None):
        result = subprocess.run(
            list(map(str, command)),
            env=without_slurm() | self.variables,
            cwd=cwd or self.root,
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        assert not check or result.returncode == 0, result.stderr
        return result.stdout.strip()

    def field(self, job, name):
        return self.call("squeue", "-h", "--states=all", "-j", job, "-O", f"{name}:1000")

    def steps(self, job):
        """The job's running steps, as {name: (id, node)}."""
        lines = self.call("squeue", "-h", "--steps", "-j", job, "-o", "%j|%i|%N").splitlines()
        return {name: (step, node) for name, step, node in (line.split("|") for line in lines)}

    def wait_for_end(self, job):
        """The state in which the job leaves the queue."""
        wait_until(lambda: not self.call("squeue", "-h", "-j", job), f"the end of job {job}")
        return self.field(job, "State")

    def wait_until_idle(self):
        def idle():
            for name, daemon in self.daemons.items():
                assert daemon.poll() is None, (self.root / f"{name}.out").read_text()
            return self.call("sinfo", "-h", "-p", "main", "-o", "%D %t", check=False) == "3 idle"

        wait_until(idle, "three idle nodes")

    def clear(self):
        self.call("scancel", "--user=root")
        self.wait_until_idle()

    def close(self):
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("SLURM_CONF") == self.variables["SLURM_CONF"]:
                    process.kill()
        for daemon in self.daemons.values():
            daemon.kill()
            daemon.wait()
        shutil.rmtree(self.root)
