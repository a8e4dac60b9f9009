"""The clore target's Engine: it watches the order, the server and the cost."""

import contextlib
import json
import math
import shlex
import time
from typing import Any

from troupe._errors import InputError, NetworkError
from troupe._targets.clore import approval, budget, container, market
from troupe._targets.clore.ledger import SETTLE_SECONDS, Ledger, request_for
from troupe._targets.clore.options import Options
from troupe._targets.clore.rental import Rental
from troupe._targets.clore.shopper import Shopper
from troupe._targets.engine import ENGINE_ERRORS, Engine, Phase, RefusedError, Standing
from troupe._targets.job import Job
from troupe._targets.notes import Notes
from troupe._targets.programs import say
from troupe._targets.settings import read
from troupe._targets.ssh import Fleet, LoginError, SoftwareError

# Between looks at the order, in api_intervals: while the server answers, and while it does not.
_CALM_INTERVALS = 50
_EAGER_INTERVALS = 4
_SILENCE_SECONDS = 300  # For a server that had answered, while Clore.ai does.
_REMOVE_SECONDS = SETTLE_SECONDS + 60
_PRICE_SLACK = 1.001  # For an order's price that was rounded.


class Clore(Engine):
    Options = Options
    needs_image = False
    nodes_reach_storage = False  # Whoever owns the server can read all that is on it.
    rents = True
    poll_seconds = 1

    def __init__(self, job: Job, notes: Notes, clock: Any = time) -> None:
        super().__init__(job, notes)
        self._options, self._clock = read(Options, job.values), clock
        self._ledger = Ledger(job, self._options, notes, clock)
        # Only after `submit`, so that a process that has come to look rents nothing.
        self._shopper: Shopper | None = None
        self._fleet: Fleet | None = None
        self._standing = Standing(Phase.QUEUED)
        self._looked_at = -math.inf
        self._silent_since: float | None = None
        self._has_warned = False

    def describe(self) -> str:
        job, options = self.job, self._options
        approval.check_plan(job, options)
        image = job.settings.image or options.base_image
        request = request_for(options, image, "SERVER", "PRICE", ["MARK1", "MARK2"], "A NEW KEY")
        lines = [
            f"The cheapest free server with {', '.join(market.limits_of(job, options))}",
            f"At most ${options.max_price:g} an hour, and ${options.max_cost:g} in all",
            f"POST {options.api_url}/create_order, with the key in ${options.api_key_variable}:",
            json.dumps(request, indent=2),
            container.fleet_on("root@SERVER", job, Notes(None)).describe(),
        ]
        return "\n".join(lines)

    def approve(self, *, yes: bool, runs: int) -> None:
        approval.check_plan(self.job, self._options)
        api = self._ledger.api
        approval.check_home(self.job)
        approval.quote(api, self.job, self._options, runs)
        if not yes:
            approval.ask()

    def submit(self) -> None:
        """The polls that follow rent a server, since none may be free for a while."""
        self._options.api_key()
        self.job.check_secrets()
        self.notes.update(loss="")
        self._shopper = self._shopper or Shopper(self.job, self._options, self._ledger, self._clock)
        self._standing, self._looked_at = Standing(Phase.QUEUED), -math.inf
        if (rental := self._ledger.current) and rental.is_up:
            self._fleet_of(rental).start()

    def poll(self) -> Standing:
        ledger, options = self._ledger, self._options
        spent = f"the job has all but spent its --max-cost of ${options.max_cost:g}"
        if not self._must_cancel():
            try:
                self._standing = self._advance()
            except ENGINE_ERRORS:
                # The rent runs whether anything answers or not.
                if not budget.must_stop(ledger, options, self._clock.time()):
                    raise
        if self._must_cancel():
            self.close()
            with contextlib.suppress(*ENGINE_ERRORS):
                ledger.end()  # Now: the tender would first wait for a copy that is under way.
            return Standing(Phase.OVER, spent, stop=True)
        phase = self._standing.phase
        if phase != Phase.OVER and budget.must_stop(ledger, options, self._clock.time()):
            return Standing(Phase.OVER if phase == Phase.LOST else phase, spent, stop=True)
        return self._standing

    def reach(self) -> str:
        if self._fleet is None:
            raise NetworkError("the job has no server")
        return self._fleet.reach()

    def remove(self) -> None:
        """The container goes with its order, and all that is in it."""
        self.close()
        ledger, deadline = self._ledger, self._clock.monotonic() + _REMOVE_SECONDS
        while (trouble := self._try_to_end()) and self._clock.monotonic() < deadline:
            if not self._has_warned:
                self._has_warned = True
                say(f"Making sure that no order is left open ({trouble})\n{self._what_is_open()}")
            self._clock.sleep(_EAGER_INTERVALS * self._options.api_interval)
        if not ledger.is_clear:
            # An order whose ports are not yet listed has as long to show them as to start.
            rental = ledger.current
            doubted = rental and ledger.doubts(rental) and self._is_late(rental)
            raise (RefusedError if doubted else NetworkError)(f"{trouble}\n{self._what_is_open()}")
        container.forget_keys(self.job)

    def output(self) -> str:
        return self._fleet.output() if self._fleet else ""

    def facts(self) -> dict[str, str | int | float]:
        rentals = self._ledger.rentals
        facts: dict[str, str | int | float] = {
            "cost_in_dollars": round(self._ledger.cost(self._clock.time()), 3)
        }
        if placed := [rental for rental in rentals if rental.id is not None]:
            facts["orders"] = "; ".join(f"{each.id} for {each.title}" for each in placed[-10:])
        return facts

    def close(self) -> None:
        if self._fleet is not None:
            self._fleet.close()
        self._fleet, self._silent_since = None, None

    def _must_cancel(self) -> bool:
        ledger, options, now = self._ledger, self._options, self._clock.time()
        # The limit passed while this host was away. What all that rent bought is worth fetching.
        if ledger.cost(now) >= options.max_cost and not self.notes.get("fetch_until"):
            self.notes.insist(fetch_until=now + options.stop_time)
        if ledger.current and ledger.current.is_up and now < self.notes.get("fetch_until", 0):
            return False
        return budget.must_cancel(ledger, options, now)

    def _advance(self) -> Standing:
        ledger, rental = self._ledger, self._ledger.current
        if rental is not None and not self.notes.get("loss"):
            standing = self._watch(rental)
            if not self.notes.get("loss"):
                return standing
        if loss := self.notes.get("loss"):
            self.close()
            if not ledger.is_clear:
                ledger.end()
            return Standing(Phase.LOST if ledger.is_clear else Phase.QUEUED, loss)
        if self._shopper is None:
            return Standing(Phase.LOST, "the job has no server, and nothing is renting one")
        if not self._is_time_to_look(_EAGER_INTERVALS):
            return self._standing
        self._look()
        standing = self._shopper.shop()
        if ledger.current:
            self._looked_at = -math.inf
        return standing

    def _watch(self, rental: Rental) -> Standing:
        """The server tells how the job is. Clore.ai is asked why it does not, and what is spent."""
        standing, silence = None, f"server {rental.server} has no address yet"
        if rental.address:
            try:
                standing = self._ask_server(rental)
            except NetworkError as error:
                silence = str(error)
            except LoginError as error:
                silence = f"server {rental.server} does not take the order's key"
                if "host key" in str(error):
                    return self._lose(f"server {rental.server} now shows another host key")
            except SoftwareError as error:
                return Standing(Phase.OVER, f"the image will not do: {error}")
            except (InputError, RefusedError) as error:
                if not rental.is_up:
                    return self._lose(f"server {rental.server} will not do: {error}")
                silence = str(error)
        answers = standing is not None
        if answers:
            self._silent_since = None
        standing = standing or Standing(Phase.RUNNING if self._runs else Phase.QUEUED, silence)
        if not self._is_time_to_look(_CALM_INTERVALS if answers else _EAGER_INTERVALS):
            return standing
        try:
            self._look()
            loss = self._loss_of(rental, "" if answers else silence)
        except ENGINE_ERRORS:
            self._silent_since = None  # It may be this host that is cut off.
            if answers and self._ledger.current:
                return standing
            raise
        finally:
            if rental.id is not None and not self._ledger.current:
                ended = "it was outbid, or " if rental.spot else ""
                self._lose(
                    f"order {rental.id} has ended: {ended}its time or the wallet ran out, or "
                    "someone cancelled it"
                )
        return self._lose(loss) if loss else standing

    @property
    def _runs(self) -> bool:
        """A process that has just come cannot know, and takes a server that was up to be so."""
        rental = self._ledger.current
        return bool(rental and rental.is_up) and (
            self._standing.phase == Phase.RUNNING or self._shopper is None
        )

    def _ask_server(self, rental: Rental) -> Standing:
        fleet = self._fleet_of(rental)
        if not rental.is_up:
            fleet.check()
            fleet.start()
            rental.is_up = True
            self._ledger.save()
        return fleet.poll()

    def _loss_of(self, rental: Rental, silence: str) -> str:
        """Why an order that is still open must be given up, if it must."""
        options, now = self._options, self._clock.monotonic()
        if self._ledger.current is None:
            return ""
        if rental.hourly > options.max_price * _PRICE_SLACK:
            return f"order {rental.id} costs ${rental.hourly:.3f} an hour, over --max-price"
        if not silence:
            return ""
        if rental.spot and rental.id is not None:
            # A bid that has lost may stay open, and would be billed again if it won.
            bids = self._ledger.api.bids(rental.server)
            if (True, False) in bids and (rental.is_up or (False, True) in bids):
                return f"order {rental.id} was outbid on server {rental.server}"
        if not rental.is_up:
            why = f"server {rental.server} was not up within start_timeout ({silence})"
            return why if self._is_late(rental) else ""
        self._silent_since = self._silent_since or now
        late = now - self._silent_since > _SILENCE_SECONDS
        return f"server {rental.server} has been silent for 5 minutes ({silence})" if late else ""

    def _is_late(self, rental: Rental) -> bool:
        now: float = self._clock.time()
        return now - rental.ordered_at > self._options.start_timeout

    def _lose(self, why: str) -> Standing:
        self.notes.insist(loss=why)
        return Standing(Phase.LOST, why)

    def _is_time_to_look(self, intervals: int) -> bool:
        now: float = self._clock.monotonic()
        return now - self._looked_at >= intervals * self._options.api_interval

    def _look(self) -> None:
        try:
            self._ledger.refresh()
        finally:
            self._looked_at = self._clock.monotonic()

    def _fleet_of(self, rental: Rental) -> Fleet:
        if self._fleet is None:
            self._fleet = container.fleet_on(rental.address, self.job, self.notes)
        return self._fleet

    def _try_to_end(self) -> str:
        """Why another try is due, if one is."""
        try:
            self._ledger.end()
        except NetworkError as error:
            return str(error)
        except (InputError, RefusedError) as error:
            if not self._ledger.is_clear:
                raise RefusedError(f"{error}\n{self._what_is_open()}") from None
        return "" if self._ledger.is_clear else "Clore.ai has not yet shown what came of an order"

    def _what_is_open(self) -> str:
        lines = []
        for rental in self._ledger.rentals:
            if doubts := ", ".join(str(order.id) for order in self._ledger.doubts(rental)):
                lines.append(
                    f"Order {doubts} on server {rental.server} may be this job's, but nothing "
                    "shows that; cancel it at Clore.ai unless it is another of yours"
                )
            elif rental.may_be_open:
                order = "An order" if rental.id is None else f"Order {rental.id}"
                lines.append(
                    f"{order} on server {rental.server} may still cost ${rental.hourly:.3f} an "
                    f"hour until you cancel it at Clore.ai, or `troupe cancel "
                    f"{shlex.quote(str(self.job.run))}` succeeds"
                )
        return "\n".join(lines)
