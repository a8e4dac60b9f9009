"""The clore engine and the tender on a fake clock, with the stand-in in the same process.

The network, the servers and the training are made up, so that hours pass in a moment.
"""

import json
import os
import urllib.error

from tests.targets.clore_server import KEY, Clore, listing
from tests.targets.drafts import draft
from troupe._errors import InputError, NetworkError
from troupe._targets import tender
from troupe._targets.clore import ENGINE, api, container
from troupe._targets.courier import Trip
from troupe._targets.engine import Phase, Standing
from troupe._targets.http import Reply, Service
from troupe._targets.job import FOLDER, KEY_FILE, Job
from troupe._targets.notes import Notes
from troupe._targets.ssh import LoginError, SoftwareError

_CHECKPOINT_SECONDS = 60
_START = 1.8e9


class Killed(BaseException):
    """As by SIGKILL: the process's objects are not used again."""


class Machine:
    def __init__(self, order):
        self.port = order.id
        self.alive = True
        self.error = None  # What ssh says of it.
        self.started_at = None
        self.verdict = None

    def stop(self):
        self.alive = False


class _Fleet:
    def __init__(self, world, address):
        self._world = world
        self._machine = world.machines[int(address.rpartition(":")[2])]

    def _answer(self):
        if self._world.is_cut_off or not self._machine.alive:
            self._world.sleep(20)
            raise NetworkError("cannot reach it")
        if self._machine.error:
            raise self._machine.error

    check = _answer

    def start(self):
        self._machine.verdict = None

    def poll(self):
        self._answer()
        self._machine.started_at = self._machine.started_at or self._world.now
        return self._machine.verdict or Standing(Phase.RUNNING)

    def reach(self):
        if self._world.is_cut_off or not self._machine.alive or self._machine.error:
            raise NetworkError("cannot reach it")
        return self._machine

    def output(self):
        return "what the node said"

    def close(self):
        pass


class _Courier:
    """The job needs `work` seconds on servers, and stops a while after it is told to."""

    def __init__(self, world, job):
        self._world, self._job, self._trip = world, job, None
        self._told_at = None

    @property
    def away(self):
        return self._trip is not None

    def send(self, verb, flag, machine):
        world = self._world
        if (self._job.run / ".job/stop").exists():
            self._told_at = self._told_at or world.now
        world.worked[self._job.run, machine.port] = world.now - (machine.started_at or world.now)
        worked = sum(time for (run, _), time in world.worked.items() if run == self._job.run)
        stopped = world.now - (self._told_at or world.now) > world.checkpoint_seconds
        self._trip = Trip(ended=worked >= world.work or stopped)

    def returned(self):
        trip, self._trip = self._trip, None
        return trip

    def recall(self):
        self._trip = None

    wind_up = recall


class World:
    def __init__(self, folder, monkeypatch, servers=None):
        self.folder, self.now = folder, _START
        self.machines, self.worked = {}, {}
        self.work, self.checkpoint_seconds = 1800, _CHECKPOINT_SECONDS
        self.cut_off_until = 0
        self.tender = None
        self._events = []
        servers = servers or [listing(1, 4.8), listing(2, 7.2), listing(3, 9.6)]
        self.clore = Clore(servers, self._boot, self)
        self.clore.boot_seconds = 40
        world = self

        class Wire(Service):
            def _exchange(self, request, seconds):
                return world._exchange(request, seconds)

        monkeypatch.setenv("CLORE_API_KEY", KEY)
        monkeypatch.setenv("XDG_STATE_HOME", str(folder / "state"))
        monkeypatch.setattr(api, "Service", Wire)
        monkeypatch.setattr(container, "fleet_on", lambda address, *_: _Fleet(self, address))
        monkeypatch.setattr(container, "make_key", lambda job: "ssh-ed25519 AAAA troupe")
        monkeypatch.setattr(tender, "Courier", lambda job: _Courier(self, job))
        monkeypatch.setattr(tender, "_TICK_SECONDS", 5)
        monkeypatch.setattr(os, "fsync", lambda _: None)

    def time(self):
        return self.now

    monotonic = time

    def sleep(self, seconds):
        self.now += seconds
        assert self.age < 30 * 86400, "nothing ends"
        self.clore.tick()
        while self._events and self._events[0][0] <= self.now:
            self._events.pop(0)[1]()

    @property
    def age(self):
        return self.now - _START

    @property
    def is_cut_off(self):
        return self.now < self.cut_off_until

    def after(self, seconds, event):
        self._events.append((self.now + seconds, event))
        self._events.sort(key=lambda each: each[0])

    def cut_off(self, seconds):
        self.cut_off_until = self.now + seconds

    def kill(self):
        if self.tender is not None:
            raise Killed

    def stop(self):
        if self.tender is not None:
            self.tender.stop_wanted = True

    def engine(self, name="run", *, gpus=1, nodes=1, **values):
        """As a new process has it."""
        run = self.folder / name
        (run / FOLDER).mkdir(parents=True, exist_ok=True)
        (run / KEY_FILE).touch()
        values = {"image": "troupe:cuda", "api_url": "https://clore.invalid/v1"} | values
        job = Job.parse(draft(run, values | {"target": "clore"}, gpus=gpus, nodes=nodes))
        return ENGINE(job, Notes(run / FOLDER / "notes.json"), self)

    def tend(self, name="run", *, cancels=False, looks=False, **values):
        """Gives the job's state at the end."""
        self.tender = tender.Tender(self.engine(name, **values), self)
        self.tender.stop_wanted = cancels
        try:
            self.tender.look() if looks else self.tender.tend()
        finally:
            self.tender = None
        return self.state(name)

    def state(self, name="run"):
        return json.loads((self.folder / name / FOLDER / "state.json").read_text())

    def _boot(self, order):
        self.machines[order.id] = Machine(order)
        return self.machines[order.id]

    def _exchange(self, request, seconds):
        reply = None
        if not self.is_cut_off:
            body = request.data and json.loads(request.data)
            key = request.get_header("Auth")
            reply = self.clore.handle(request.get_method(), request.selector, key, body)
        self.sleep(0.1 if reply else seconds)
        if reply is None:
            raise urllib.error.URLError(TimeoutError("timed out"))
        return Reply("Clore.ai", *reply)


SSH_ERRORS = {
    "changed key": LoginError("the host key of it has changed"),
    "refused key": LoginError("it refused the login"),
    "no GPU": InputError("it has 0 GPUs by nvidia-smi"),
    "no FFmpeg": SoftwareError("it has no ffmpeg on its PATH"),
}
