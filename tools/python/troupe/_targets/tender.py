"""Sees one job through on an engine: submits it, brings its results home, and clears up.

STATE_FILE has how far it is. tools/remote/home/standing.cc reads it too.

    phase           new, then queued and running in turns, then removing and ended
    reason, error   why it waits, and why it failed
    facts           the engine's
    to_submit       true while a submission is due; absent until the first is tried
    queued_at       when the present wait began, for queue_timeout
    started_at      when it first ran, for time_limit
    losses, saved   losses of its machines with no new checkpoint between, and the newest checkpoint
    carried         a trip has succeeded
    collected       the job has ended, and all that it wrote is here
"""

import contextlib
import time
import traceback
from typing import Any

from troupe._errors import InputError, NetworkError, describe
from troupe._targets.courier import Courier, Trip
from troupe._targets.engine import ENGINE_ERRORS, Engine, Phase, RefusedError, Standing
from troupe._targets.job import KEY_FILE, STATE_FILE
from troupe._targets.notes import Notes
from troupe._targets.programs import say

_TICK_SECONDS = 0.05
_TRIP_SECONDS = 0.5
_STORED_TRIP_SECONDS = 2  # A storage charges for each request.
_SUBMIT_SECONDS = 120  # For an engine that does not answer a submission.
_WARNING_SECONDS = 20  # A lead that is starting is out of reach for a while.
_STOP_SECONDS = 900  # For the last checkpoint.
_SILENT_STOP_SECONDS = 60  # For a lead that cannot even be told to stop.
_LAST_TRIPS = 5
_REMOVALS = 3
_RENTED_REMOVALS = 1000  # The rent runs on through an outage, with no one else there to end it.


class AbandonedError(Exception):
    """The engine may still hold the job. A later tender can take it up."""


class Tender:
    """Its state is on the disk before it acts, so that another process can go on from any point."""

    def __init__(self, engine: Engine, clock: Any = time) -> None:
        self._engine, self._job, self._clock = engine, engine.job, clock
        self._state = Notes(self._job.run / STATE_FILE)
        self._via_storage = bool(self._job.storage) and engine.nodes_reach_storage
        self._courier = Courier(self._job)
        self._storage_courier = Courier(self._job)  # Where the nodes do not reach the storage.
        self._standing = Standing(Phase.QUEUED)
        self._has_carried = False  # In this process, unlike the state's `carried`.
        self._is_last_trip = False
        self._next_poll = self._next_trip = self._next_submit = 0.0
        self._submitting_since = clock.monotonic()
        self._heard_at = dict.fromkeys(("poll", "carry"), self._submitting_since)
        self._stopping_since: float | None = None
        self._is_stop_on_hold = False  # Behind a trip that left before it.
        self._is_refused = False  # The last trip failed in a way that only the user can mend.
        self._last_trips = 0
        self._trouble: dict[str, str] = {}  # Why the last "poll" or "carry" failed, if it did.
        self._warned: set[str] = set()  # Of the present trouble.
        self._told: set[str] = set()  # The warnings of trips.
        self.stop_wanted = self.abort_wanted = False  # For signal handlers.

    def tend(self) -> None:
        """Returns once the engine holds nothing."""
        if not self._state.get("phase"):
            self._record(phase="new", reason="", error="")
        try:
            if self._job.storage and not self._via_storage:
                self._storage_courier.send("keep", "--storage", self._job.storage, "--follow")
            try:
                while self._goes_on:
                    self._step()
                    self._clock.sleep(_TICK_SECONDS)
            except AbandonedError:
                raise
            except Exception as error:
                say(traceback.format_exc())
                self._give_up(describe(error), kept=self._has_trained and not self._stopping)
            self._clear_up(_RENTED_REMOVALS if self._engine.rents else _REMOVALS)
        finally:
            self._close()

    def look(self) -> None:
        """One round, for a job that has no tender. It submits nothing."""
        try:
            if self._goes_on and self._state.get("phase", "new") != "new":
                self._poll(may_submit=False)
                while self._goes_on and (self._courier.away or self._wants_trip(once=True)):
                    self._carry()
                    self._clock.sleep(_TICK_SECONDS)
                if self._goes_on:
                    self._judge()
                while self._goes_on and self._stopping and self._engine.rents:
                    self._step()
                    self._clock.sleep(_TICK_SECONDS)
                for trouble in self._trouble.values():
                    say(f"warning: {trouble}")
                if self._goes_on and self._engine.rents:
                    say(
                        "warning: the rent runs on, and nothing is left here to end it at max_cost "
                        "or with the job; use `troupe cancel`"
                    )
            if self._job.storage and not self._via_storage:
                self._storage_courier.send("keep", "--storage", self._job.storage)
            if not self._goes_on:
                self._clear_up()
        finally:
            self._close()

    @property
    def _goes_on(self) -> bool:
        return self._state.get("phase") not in ("removing", "ended")

    @property
    def _stopping(self) -> bool:
        return self._stopping_since is not None

    @property
    def _has_trained(self) -> bool:
        return bool(self._state.get("carried") and self._state.get("started_at"))

    def _silence(self, kind: str) -> float:
        """For how long the polls or the trips have failed. A trip under way may be a long copy."""
        if kind not in self._trouble or (kind == "carry" and self._courier.away):
            return 0
        return float(self._clock.monotonic() - self._heard_at[kind])

    def _record(self, **fields: Any) -> None:
        self._state.update(**fields, facts=self._engine.facts())

    def _end(self, error: str = "") -> None:
        # A full disk must not keep the machines from being given back.
        self._state.insist(phase="removing", reason="", error=error)

    def _step(self) -> None:
        if self.abort_wanted:
            return self._end()
        if self.stop_wanted or (self._job.run / ".job/stop").exists():
            self._stop()
        if self._state.get("phase") == "new" or self._state.get("to_submit"):
            return self._submit()
        if self._clock.monotonic() >= self._next_poll:
            self._poll(may_submit=True)
        if self._goes_on and not self._state.get("to_submit"):
            self._carry()
        if self._goes_on and not self._state.get("to_submit"):
            self._judge()

    def _stop(self, why: str = "") -> None:
        if self._stopping:
            return
        if why:
            say(f"Stopping at a checkpoint: {why}")
        self._stopping_since, self._next_trip = self._clock.monotonic(), 0
        self._is_stop_on_hold = self._courier.away
        request = self._job.run / ".job/stop"
        request.parent.mkdir(mode=0o700, exist_ok=True)
        request.touch(mode=0o600)

    def _submit(self) -> None:
        if self._stopping:
            return self._end()
        if self._via_storage and not self._has_carried:
            # The lead starts from the storage, and a storage that refuses is found before it does.
            self._carry()
            self._submitting_since = self._clock.monotonic()
            if self._goes_on and self._silence("carry") > _SUBMIT_SECONDS:
                self._end(self._trouble["carry"])
            return None
        if self._clock.monotonic() < self._next_submit:
            return None
        self._record(phase="queued", reason="being submitted", to_submit=True)
        try:
            self._engine.submit()
        except NetworkError as error:
            now = self._clock.monotonic()
            if now - self._submitting_since > _SUBMIT_SECONDS:
                return self._end(f"the job could not be submitted: {error}")
            self._warn(f"{error}; trying again")
            self._next_submit = now + self._engine.poll_seconds
            return None
        except (InputError, RefusedError) as error:
            return self._end(str(error))
        self._record(reason="", to_submit=False, queued_at=self._clock.time())
        self._heard_at = dict.fromkeys(self._heard_at, self._clock.monotonic())
        self._standing, self._next_poll = Standing(Phase.QUEUED), 0
        return None

    def _poll(self, *, may_submit: bool) -> None:
        try:
            standing = self._engine.poll()
        except ENGINE_ERRORS as error:
            self._trouble["poll"] = f"{self._job.settings.target} does not answer: {error}"
            return
        finally:
            self._next_poll = self._clock.monotonic() + self._engine.poll_seconds
        self._trouble.pop("poll", None)
        self._standing, self._heard_at["poll"] = standing, self._clock.monotonic()
        now = self._clock.time()
        if standing.phase == Phase.RUNNING:
            started_at = self._state.get("started_at") or now
            self._record(
                phase="running", reason=standing.reason, started_at=started_at, queued_at=None
            )
        elif standing.phase == Phase.QUEUED:
            queued_at = self._state.get("queued_at") or now
            self._record(phase="queued", reason=standing.reason, queued_at=queued_at)
            if not self._via_storage:
                self._heard_at["carry"] = self._heard_at["poll"]  # There is no lead to hear from.
        elif standing.phase == Phase.LOST:
            self._on_loss(standing.reason, may_submit)
        if standing.stop:
            self._stop(standing.reason)

    def _on_loss(self, reason: str, may_submit: bool) -> None:
        # A loss that follows a new checkpoint is no sign that the next try would fail too.
        saved = self._job.run.glob("checkpoints/iteration_*/manifest.json")
        newest = max((int(path.parent.name.partition("_")[2]) for path in saved), default=0)
        losses = 1 if newest > self._state.get("saved", 0) else self._state.get("losses", 0) + 1
        retries = self._job.settings.retries
        if self._stopping or not may_submit or losses > retries:
            if may_submit and not self._stopping:
                reason += f"; it has had its {retries} retries"
            self._standing = Standing(Phase.OVER, reason)
            return
        say(f"The job has lost its machines: {reason}\nSubmitting it again ({losses} of {retries})")
        self._courier.recall()
        self._record(phase="queued", reason=reason, to_submit=True, losses=losses, saved=newest)
        self._submitting_since = self._clock.monotonic()

    def _wants_trip(self, *, once: bool = False) -> bool:
        if self._standing.phase == Phase.OVER:
            return self._via_storage and self._last_trips < _LAST_TRIPS
        if once and self._next_trip > 0:
            return False
        return self._via_storage or self._standing.phase == Phase.RUNNING

    def _carry(self) -> None:
        if trip := self._courier.returned():
            return self._on_return(trip)
        if self._courier.away or not self._wants_trip():
            return None
        if self._clock.monotonic() < self._next_trip:
            return None
        self._is_last_trip = self._standing.phase == Phase.OVER
        try:
            if self._via_storage:
                self._courier.send("exchange", "--storage", self._job.storage)
            else:
                self._courier.send("exchange", "--via", self._engine.reach())
        except ENGINE_ERRORS as error:
            self._on_return(Trip(str(error), passing=isinstance(error, NetworkError)))
        return None

    def _on_return(self, trip: Trip) -> None:
        now = self._clock.monotonic()
        self._next_trip = now + (_STORED_TRIP_SECONDS if self._via_storage else _TRIP_SECONDS)
        self._is_refused = bool(trip.error) and not trip.passing
        if self._is_stop_on_hold:
            self._is_stop_on_hold, self._stopping_since = False, now
        if trip.warning and trip.warning not in self._told:
            self._told.add(trip.warning)
            say(trip.warning)
        if self._is_last_trip:
            self._last_trips = self._last_trips + 1 if trip.error else _LAST_TRIPS
        if not trip.error or "carry" not in self._trouble:
            self._heard_at["carry"] = now  # A long copy may fail at its very end.
        if trip.error:
            self._trouble["carry"] = trip.error
            # Once the job is under way, it must outlive a full disk here or a key that has expired.
            if not trip.passing and not self._state.get("carried"):
                self._end(trip.error)
            return
        self._trouble.pop("carry", None)
        self._has_carried = True
        self._record(carried=True)
        if trip.ended:
            self._state.insist(collected=True)
            self._end()

    def _judge(self) -> None:
        """Ends whatever has gone on for too long."""
        settings, phase = self._job.settings, self._standing.phase
        for kind, trouble in self._trouble.items():
            if self._silence(kind) > _WARNING_SECONDS:
                self._warn(f"{trouble}; trying again")
        if not self._trouble:
            self._warned.clear()
        # While there are trips, they tell of the job, whether the engine answers or not.
        source = "carry" if self._wants_trip() and phase == Phase.RUNNING else "poll"
        silence = self._silence(source)
        waits = phase == Phase.QUEUED and "poll" not in self._trouble
        if phase == Phase.OVER:
            if not self._courier.away and not self._wants_trip():
                self._judge_end()
        elif self._stopping_since is not None:
            self._judge_stop(self._clock.monotonic() - self._stopping_since, silence, waits)
        elif silence > settings.queue_timeout:
            self._give_up(self._trouble[source], kept=bool(self._state.get("carried")))
        elif waits and self._clock.time() - self._state.get("queued_at") > settings.queue_timeout:
            self._end(
                f"the job did not start within {settings.queue_timeout} s "
                f"({self._standing.reason or 'no reason given'}); ask for less, or raise "
                "queue_timeout"
            )
        elif self._is_overdue() and (self._engine.rents or not self._trouble):
            # The lead keeps the limit too, and a stop that it cannot hear would end in its removal.
            self._stop("the job has reached its time limit")

    def _is_overdue(self) -> bool:
        started_at, limit = self._state.get("started_at"), self._job.settings.time_limit
        return bool(started_at and limit and self._clock.time() - started_at > limit)

    def _judge_end(self) -> None:
        if self._stopping:
            self._end()
        elif self._via_storage and "carry" in self._trouble:
            # Only the storage can tell a job that has succeeded from one that has crashed.
            self._give_up(self._trouble["carry"], kept=True)
        else:
            self._end(self._explain(self._standing.reason))

    def _judge_stop(self, waited: float, silence: float, waits: bool) -> None:
        patience = max(_STOP_SECONDS, self._job.settings.queue_timeout)
        if waits:
            # A lead that was evicted has left its checkpoint in the storage.
            if not (self._courier.away and self._has_trained):
                self._end()
        elif min(waited, silence) > _SILENT_STOP_SECONDS:
            # Unless it is the lead that is at fault, a removal would take results that it can give.
            blocked = "poll" in self._trouble or self._via_storage or self._is_refused
            if blocked and self._has_trained and not self._engine.rents:
                self._give_up(self._trouble.get("poll") or self._trouble["carry"], kept=True)
            self._end()
        elif waited > patience and not self._courier.away:
            self._end("the job was asked to stop, and did not")

    def _explain(self, reason: str) -> str:
        output = ""
        with contextlib.suppress(*ENGINE_ERRORS):
            output = self._engine.output().strip()
        reason = reason or f"the job is gone from {self._job.settings.target}"
        return f"{reason}\n{output[-4000:]}".strip()

    def _give_up(self, why: str, *, kept: bool) -> None:
        """A job that may be training well is left to it, unless that costs money."""
        if kept and not self._engine.rents:
            raise AbandonedError(f"{why}\nThe job is left as it is")
        self._end(why)

    def _warn(self, text: str) -> None:
        if text not in self._warned and len(self._warned) < 10:
            self._warned.add(text)
            say(f"warning: {text}")

    def _clear_up(self, tries: int = _REMOVALS) -> None:
        self._courier.recall()
        if self._state.get("phase") == "ended":
            return
        # Nothing was submitted unless that intent was recorded.
        removals = tries if self._state.get("to_submit") is not None else 0
        for left in reversed(range(removals)):
            try:
                self._engine.remove()
                break
            except ENGINE_ERRORS as error:
                enough = left == 0 or (self.abort_wanted and tries - left >= _REMOVALS)
                if enough or not isinstance(error, NetworkError):
                    raise AbandonedError(f"the job may not have been removed: {error}") from None
                self._clock.sleep(self._engine.poll_seconds)
        (self._job.run / KEY_FILE).unlink(missing_ok=True)
        self._record(phase="ended")

    def _close(self) -> None:
        self._courier.recall()
        self._engine.close()
        self._storage_courier.wind_up()
        while self._storage_courier.away and not self.abort_wanted:
            if (trip := self._storage_courier.returned()) and trip.error:
                say(f"warning: {self._job.storage} lacks the end of the run: {trip.error}")
            self._clock.sleep(_TICK_SECONDS)
        self._storage_courier.recall()
