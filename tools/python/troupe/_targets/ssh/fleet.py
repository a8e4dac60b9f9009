"""A job's nodes on hosts that ssh reaches, one on each. The first host has the lead.

The hosts hold the truth. Each `poll` looks at them, and sets off what a host lacks next: the kit,
or its node. That goes on in other threads, so no long copy or silent host holds the caller up.
"""

import concurrent.futures as futures
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from troupe._errors import InputError, NetworkError
from troupe._targets import kit
from troupe._targets.engine import ENGINE_ERRORS, Phase, Standing
from troupe._targets.job import EXIT_BAD_INPUT, EXIT_FAILED, Job
from troupe._targets.notes import Notes
from troupe._targets.programs import say
from troupe._targets.settings import Settings
from troupe._targets.ssh.connection import Connection, Login, LoginError
from troupe._targets.ssh.hosts import Host, bracketed
from troupe._targets.ssh.machine import Machine
from troupe._targets.ssh.node import DEFAULT_SCRATCH, Node, Report

_Result = TypeVar("_Result")

_OWN_EXITS = (0, EXIT_FAILED, EXIT_BAD_INPUT)
_POLL_SECONDS = 2  # How long a poll follows a start that is under way.
_GLANCE_SECONDS = 0.5  # And how long it waits for the hosts of a job that runs.
_MOST_PAUSE_SECONDS = 16  # A host may ban whoever knocks too often.
_ENDING_SECONDS = 30  # Workers leave a little before the lead says that the job has ended.
_SOUND_SECONDS = 600  # A node that has run for so long is forgiven its earlier deaths.


class SoftwareError(InputError):
    """A host lacks a program that the job needs, as would any other that runs the same image."""


@dataclass
class _Member:
    node: Node
    task: futures.Future[Report] | None = None
    kind: Literal["look", "stock", "start"] = "look"  # Of the task.
    report: Report | None = None
    trouble: Exception | None = None  # Why the last task failed.
    hitch: str = ""  # Why its node could not be stocked or started, until it runs.
    failures: int = 0  # Of tasks, in a row.
    next_look_at: float = 0
    deaths: int = 0
    started_at: float = 0
    alive_at: float = 0


def _on_each(
    pool: futures.Executor, nodes: Sequence[Node], work: Callable[[Node], _Result]
) -> list[_Result]:
    """Tries all, and names every one that fails."""
    tasks = [pool.submit(work, node) for node in nodes]
    errors = [error for task in tasks if (error := task.exception())]
    for error in errors:
        if not isinstance(error, ENGINE_ERRORS):
            raise error
    if errors:
        lasting = [error for error in errors if not isinstance(error, NetworkError)]
        raise type((lasting or errors)[0])("\n".join(dict.fromkeys(map(str, errors))))
    return [task.result() for task in tasks]


def survey(hosts: Sequence[Host], login: Login, settings: Settings) -> list[Machine]:
    nodes = [Node(Connection(host, login), settings, "survey") for host in hosts]
    with futures.ThreadPoolExecutor(len(nodes)) as pool:
        try:
            return [Machine(answer, settings) for answer in _on_each(pool, nodes, Node.survey)]
        finally:
            for node in nodes:
                node.connection.close()


def _fate(member: _Member) -> str:
    status = member.report.status if member.report else None
    if status is None:
        return f"the node on {member.node.host} has gone"
    how = f"was killed by signal {status - 128}" if status > 128 else f"ended with status {status}"
    return f"the node on {member.node.host} {how}"


def _holds_the_only_copy(lead: _Member) -> bool:
    """Whether it went while nobody watched, so that its folder may have what never came home."""
    report = lead.report
    if not report or not report.stocked or report.collected or lead.alive_at:
        return False
    return report.ended or report.status not in _OWN_EXITS


class Fleet:
    """Its calls are those of an Engine, and come from one thread. Its notes start with `ssh_`.

    `addresses` has, by a host's name, where the others reach it, if not where this host does.
    `installed` is the prefix of a Troupe that the hosts have already; then none is copied.
    """

    _nodes: list[Node]
    _members: list[_Member]
    _pool: futures.ThreadPoolExecutor
    _verdict: Standing | None  # Once there is one, nothing more is started.

    def __init__(
        self,
        job: Job,
        notes: Notes,
        hosts: Sequence[Host],
        login: Login,
        addresses: Mapping[str, str] | None = None,
        installed: str = "",
    ) -> None:
        if len(hosts) < job.nodes:
            raise InputError(
                f"the job needs {job.nodes} hosts and has {len(hosts)}; name more, or ask for "
                "fewer replicas"
            )
        self.hosts = list(hosts[: job.nodes])
        self._job, self._notes, self._login = job, notes, login
        self._addresses, self._installed = addresses or {}, installed
        self._renew()

    def describe(self) -> str:
        job, lines = self._job, []
        for index, host in enumerate(self.hosts):
            lead = "LEAD:PORT" if index else f"{'LEAD' if job.nodes > 1 else '127.0.0.1'}:0"
            words = ["troupe", *self._words(index, lead)]
            words += ["--scratch", job.settings.scratch or DEFAULT_SCRATCH]
            lines += [f"On {host}:", f"  {' '.join(words)}"]
        copied = ["troupe and its libraries", *sorted(job.needs & {"libtorch", "mujoco"})]
        copied += ["the Python package troupe"] if "python" in job.needs else []
        if self._installed:
            lines.append(f"Troupe is the hosts' own, in {self._installed}")
        else:
            lines.append(f"Copied, where missing: {', '.join(copied)}")
        if theirs := sorted(job.needs & {"python", "ffmpeg"}):
            lines.append(f"Not copied, but needed: {', '.join(theirs)}")
        lines += [f"Variable: {name}={v!r}" for name, v in job.variables(storage=False).items()]
        lines.append(f"Secrets, sent on stdin: {', '.join(job.secret_names(storage=False))}")
        return "\n".join(lines)

    def check(self) -> None:
        """Writes nothing anywhere. InputError is for a host that answers, and will not do."""
        job = self._job
        answers = _on_each(self._pool, self._nodes, lambda node: node.survey(job.needs))
        machines = [Machine(answer, job.settings) for answer in answers]
        faults, doubts = [], []
        for host, machine in zip(self.hosts, machines, strict=True):
            faults += [f"{host} {fault}" for fault in machine.faults(job, self._gathered)]
            doubts += [f"{host} {doubt}" for doubt in machine.doubts(job, self._gathered)]
        if faults:
            lacking = any(machine.lacks_software(job) for machine in machines)
            raise (SoftwareError if lacking else InputError)("\n".join(faults))
        for doubt in doubts:
            say(f"warning: {doubt}")

    def start(self) -> None:
        """Contacts nothing: the polls that follow do the work. Nodes that run are let be."""
        self._job.check_secrets()
        hosts = [str(host) for host in self.hosts]
        # A node that is started again gets what the others got, though Troupe be rebuilt here.
        if self._notes.get("ssh_hosts") != hosts or not self._has_begun:
            self._notes.update(ssh_hosts=hosts, ssh_kit=self._gathered)
        self._notes.update(ssh_starts_lead=True)
        self._verdict = None
        for member in self._members:
            member.deaths = 0

    def poll(self) -> Standing:
        """Raises while the lead's host is out of reach. That alone never makes a job LOST."""
        lead = self._members[0]
        self._collect()
        for member in self._members:
            if member.task is None and time.monotonic() >= member.next_look_at:
                member.task, member.kind = self._pool.submit(member.node.look), "look"
        seconds = _POLL_SECONDS if self._notes.get("ssh_starts_lead") else _GLANCE_SECONDS
        deadline = time.monotonic() + seconds
        while tasks := [member.task for member in self._members if member.task]:
            if lead.task and (lead.kind == "start" or not (lead.report or lead.trouble)):
                # Until then there is nothing to say of the job.
                futures.wait([lead.task])
                deadline = time.monotonic() + _POLL_SECONDS
            elif (left := deadline - time.monotonic()) > 0:
                futures.wait(tasks, left, futures.FIRST_COMPLETED)
            else:
                break
            self._collect()
        return self._standing()

    def reach(self) -> str:
        lead = self._members[0]
        if lead.report is None and lead.trouble is None:
            lead.report = lead.node.look()
        if lead.trouble or not (address := self._lead_address()):
            raise NetworkError(str(lead.trouble or "the lead is not listening"))
        return lead.node.connection.tunnel(int(address.rpartition(":")[2]))

    def output(self) -> str:
        tasks = [(node.host, self._pool.submit(node.output)) for node in self._nodes]
        said = [(host, task.result()) for host, task in tasks if not task.exception()]
        return "\n".join(f"{host}: {text}" for host, text in said if text)

    def remove(self) -> None:
        """Clears every host that it can reach, and raises for the others."""
        tasks = [member.task for member in self._members if member.task]
        if futures.wait(tasks, _GLANCE_SECONDS).not_done:
            self.close()
        self._notes.insist(ssh_starts_lead=False, ssh_kit=None)
        self._members = [_Member(node) for node in self._nodes]
        _on_each(self._pool, self._nodes, Node.remove)

    def close(self) -> None:
        """Ends the connections and any copy. A later call connects again."""
        for node in self._nodes:
            node.connection.close()
        self._pool.shutdown()
        self._renew()

    def _renew(self) -> None:
        job = self._job
        self._nodes = [
            Node(Connection(host, self._login), job.settings, f"{job.id}-{index}", self._installed)
            for index, host in enumerate(self.hosts)
        ]
        self._members = [_Member(node) for node in self._nodes]
        self._pool = futures.ThreadPoolExecutor(2 * len(self.hosts))
        self._verdict = None

    @functools.cached_property
    def _gathered(self) -> list[kit.Piece]:
        return [] if self._installed else kit.gather(self._job.programs, self._job.needs)

    @property
    def _has_begun(self) -> bool:
        return self._notes.get("ssh_kit") is not None

    def _collect(self) -> None:
        """Takes in the tasks that are done, and sets off those that follow from them."""
        for member in self._members:
            if member.task and member.task.done():
                self._take(member, member.task)
        lead, *workers = self._members
        if self._verdict or lead.report is None or not self._has_begun:
            return
        if self._notes.get("ssh_starts_lead"):
            if lead.report.running or lead.report.status in _OWN_EXITS:
                self._notes.update(ssh_starts_lead=False)
            else:
                self._advance_start()
        elif _holds_the_only_copy(lead):
            self._start_lead(lead.report)
        if (address := self._lead_address()) and not lead.report.ended and not lead.trouble:
            for index, member in enumerate(workers, 1):
                self._advance_worker(index, member, address)

    def _take(self, member: _Member, task: futures.Future[Report]) -> None:
        member.task, now = None, time.monotonic()
        try:
            member.report, member.trouble = task.result(), None
        except ENGINE_ERRORS as error:
            member.next_look_at = now + min(member.failures**2, _MOST_PAUSE_SECONDS)
            member.trouble, member.failures = error, member.failures + 1
            if member.kind == "look":
                return
            if not isinstance(error, NetworkError | LoginError):
                self._verdict = Standing(Phase.OVER, str(error))
            elif member.hitch != str(error):
                member.hitch = str(error)
                say(f"warning: {error}; trying again")
            return
        member.failures = 0
        if member.report.running:
            member.alive_at, member.hitch = now, ""
        if member.kind == "start" and member is self._members[0]:
            self._notes.update(ssh_starts_lead=False)

    def _advance_start(self) -> None:
        for member in self._members:
            if member.report and not member.report.stocked:
                self._stock(member)
        lead = self._members[0]
        if lead.report and all(each.report and each.report.stocked for each in self._members):
            self._start_lead(lead.report)

    def _start_lead(self, report: Report) -> None:
        # A job of one node takes no connection from outside its host.
        here = (self._address_of(0) or report.here) if self._job.nodes > 1 else ""
        self._start_node(0, f"{bracketed(here or '127.0.0.1')}:0")

    def _advance_worker(self, index: int, member: _Member, lead: str) -> None:
        report, now = member.report, time.monotonic()
        if member.task or member.trouble or report is None:
            return
        if not report.stocked:
            self._stock(member)
        elif report.lead != lead:
            self._start_node(index, lead)
        elif report.status == EXIT_BAD_INPUT:
            self._verdict = Standing(Phase.OVER, _fate(member))
        elif not report.running:
            member.alive_at = member.alive_at or now
            if report.status in _OWN_EXITS and now - member.alive_at < _ENDING_SECONDS:
                return
            sound = now - member.started_at > _SOUND_SECONDS
            member.deaths = 1 if sound else member.deaths + 1
            if member.deaths > self._job.settings.retries:
                self._verdict = Standing(Phase.LOST, _fate(member))
            else:
                say(f"warning: {_fate(member)}; starting it again")
                self._start_node(index, lead)

    def _stock(self, member: _Member) -> None:
        if not member.task and not member.trouble:
            pieces = [kit.Piece(*fields) for fields in self._notes.get("ssh_kit")]
            member.task, member.kind = self._pool.submit(member.node.stock, pieces), "stock"

    def _start_node(self, index: int, lead: str) -> None:
        job, member = self._job, self._members[index]
        if member.task or member.trouble:
            return
        words, variables = self._words(index, lead), job.variables(storage=False)

        def start() -> Report:
            try:
                secrets = job.secrets(storage=False)
            except InputError as error:
                # `troupe status` from a shell that lacks them must not end the job.
                raise NetworkError(
                    f"cannot start the node on {member.node.host}: {error}"
                ) from None
            return member.node.start(lead, words, variables | secrets)

        member.task, member.kind = self._pool.submit(start), "start"
        member.started_at = member.alive_at = time.monotonic()

    def _address_of(self, index: int) -> str:
        host = self.hosts[index]
        return self._addresses.get(str(host)) or self._addresses.get(host.name, "")

    def _words(self, index: int, lead: str) -> list[str]:
        words = self._job.node_words("", lead, storage=False)
        # Only the host knows the whole path.
        del words[(at := words.index("--scratch")) : at + 2]
        address = self._address_of(index) if self._job.nodes > 1 else ""
        return [*words, "--index", str(index), *(["--advertise", address] if address else [])]

    def _lead_address(self) -> str:
        report = self._members[0].report
        return report.address if report and report.running else ""

    def _standing(self) -> Standing:
        lead = self._members[0]
        if self._verdict:
            return self._verdict
        if lead.trouble:
            raise lead.trouble
        assert lead.report is not None
        waits = [wait for member in self._members if (wait := self._wait_of(member))]
        reason = "; ".join(waits[:3]) + (f"; and {len(waits) - 3} more" if waits[3:] else "")
        if self._lead_address():
            return Standing(Phase.RUNNING, reason)
        if lead.report.running or self._notes.get("ssh_starts_lead"):
            return Standing(Phase.QUEUED, reason or "the lead is starting")
        over = lead.report.status in _OWN_EXITS or not self._has_begun
        return Standing(Phase.OVER if over else Phase.LOST, _fate(lead))

    @staticmethod
    def _wait_of(member: _Member) -> str:
        if progress := member.node.progress:
            return f"copying Troupe to {member.node.host} ({progress})"
        return str(member.trouble or member.hitch)
