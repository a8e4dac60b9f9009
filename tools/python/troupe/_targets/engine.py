"""What a target must do. One is used in this order:

    survey                  before there is a plan
    describe                for --dry-run, which ends there
    approve                 with the user's terminal, before anything is written
    submit                  once, and again whenever `poll` finds the job LOST
    poll and reach          until the run has come home, or the job is over
    remove                  on every way out

Any call after `approve` may come from a new process, so an engine keeps in `notes` whatever it
must not forget. Every call has a deadline of its own.
"""

import enum
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from troupe._errors import InputError, NetworkError
from troupe._targets.job import Job
from troupe._targets.notes import Notes
from troupe._targets.settings import Settings


class RefusedError(Exception):
    """The engine said no, and would again. NetworkError is for what another try may not meet."""


# All that an engine raises by design. Anything else is a bug.
ENGINE_ERRORS = (InputError, NetworkError, RefusedError)


class Phase(enum.Enum):
    QUEUED = "queued"  # The lead has not started, or is being started again by the engine.
    RUNNING = "running"  # The lead has started.
    LOST = "lost"  # Its machines are gone through no fault of its own. `submit` finds others.
    OVER = "over"  # The engine will run nothing more, or has forgotten the job.


@dataclass(frozen=True)
class Standing:
    phase: Phase
    reason: str = ""  # For the user: why it waits, or why it is lost or over.
    stop: bool = False  # The job must stop at a checkpoint, for that reason.


@dataclass(frozen=True)
class Shape:
    """What the target's nodes have, where that is known."""

    gpus: int | None = None
    cpus: int | None = None
    count: int = 0  # How many the job is to spread over; 0 is as few as will do.


class Engine(ABC):
    # A frozen dataclass of its own keys, as settings.read takes. Its __post_init__ may raise
    # SettingError. A key that two targets have means the same in both.
    Options: ClassVar[type]
    runs_image: ClassVar[bool] = True
    needs_image: ClassVar[bool] = True  # Else it runs one only if the profile names one.
    image_extras: ClassVar[str] = ""  # What it needs in an image that Troupe's own lacks.
    queues: ClassVar[bool] = True  # Else the seeds of one command take turns.
    nodes_reach_storage: ClassVar[bool] = True  # Else this host keeps the storage up to date.
    rents: ClassVar[bool] = False  # Its machines cost money, and so are never left unwatched.
    poll_seconds: ClassVar[float] = 2

    def __init__(self, job: Job, notes: Notes) -> None:
        self.job = job
        self.notes = notes

    @classmethod
    def survey(cls, settings: Settings, options: Any, *, may_connect: bool) -> Shape:
        return Shape(settings.gpus_per_node, settings.cpus_per_node)

    @abstractmethod
    def describe(self) -> str:
        """What `submit` would send, less the secrets' values. It contacts nothing."""

    @abstractmethod
    def approve(self, *, yes: bool, runs: int) -> None:
        """Checks what can be checked before `runs` such jobs are submitted. It writes no notes."""

    @abstractmethod
    def submit(self) -> None:
        """Starts the nodes. After a lost reply or a crash, a second call starts no second job."""

    @abstractmethod
    def poll(self) -> Standing: ...

    @abstractmethod
    def reach(self) -> str:
        """HOST:PORT at which this host finds the lead. It opens a tunnel if none is open.

        It is not called while the nodes use the storage.
        """

    @abstractmethod
    def remove(self) -> None:
        """Ends and removes all that `submit` made, or may have made, and confirms that it has."""

    def output(self) -> str:
        """The end of what the nodes printed, for a job that did not get far enough to send logs."""
        return ""

    def facts(self) -> dict[str, str | int | float]:
        """For `troupe status` and the end of the job, from the notes alone: ids, hints, costs."""
        return {}

    def close(self) -> None:  # noqa: B027
        """Closes this process's tunnels, and leaves the job as it is."""
