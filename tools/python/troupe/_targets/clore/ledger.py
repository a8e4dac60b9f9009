"""A job's orders: it places them, finds them among the account's, and ends them.

The API has no key against ordering twice, and its reply names no order. So each intent is on the
disk before it is sent, and nothing more is ordered until its outcome is known.
"""

import contextlib
import dataclasses
import functools
import secrets
from typing import Any

from troupe._errors import InputError, NetworkError
from troupe._targets.clore.api import REQUEST_SECONDS, Api, TooSoonError
from troupe._targets.clore.listings import Order
from troupe._targets.clore.market import Offer
from troupe._targets.clore.options import Options
from troupe._targets.clore.rental import Rental, Stage
from troupe._targets.engine import ENGINE_ERRORS, RefusedError
from troupe._targets.job import Job
from troupe._targets.notes import Notes
from troupe._targets.programs import say

SETTLE_SECONDS = REQUEST_SECONDS + 60  # How long an order may take to be listed.

_MARKS = range(20000, 30000)  # Below the ports that the system hands out.


def request_for(
    options: Options, image: str, server: object, price: object, marks: list[Any], key: str
) -> dict[str, Any]:
    return {
        "type": "spot" if options.spot else "on-demand",
        "renting_server": server,
        "currency": options.currency,
        "spotprice" if options.spot else "required_price": price,
        "image": image,
        "ports": {str(port): "tcp" for port in (22, *marks)},
        "ssh_key": key,
        "autossh_entrypoint": True,
    }


class Ledger:
    def __init__(self, job: Job, options: Options, notes: Notes, clock: Any) -> None:
        self._job, self._options, self._notes, self._clock = job, options, notes, clock
        self.rentals = [Rental(**fields) for fields in notes.get("rentals", [])]
        # From the last `refresh`.
        self.orders: list[Order] = []
        self.limit: float | None = None

    @functools.cached_property
    def api(self) -> Api:
        return Api(self._options, self._clock)

    @property
    def current(self) -> Rental | None:
        """The one that the job is on, or waits for."""
        last = self.rentals[-1] if self.rentals else None
        return last if last and (last.is_sought or last.stage == Stage.OPEN) else None

    @property
    def is_clear(self) -> bool:
        return not any(rental.may_be_open for rental in self.rentals)

    def cost(self, when: float) -> float:
        return sum(rental.cost(when) for rental in self.rentals)

    def save(self) -> None:
        self._notes.insist(rentals=[dataclasses.asdict(rental) for rental in self.rentals])

    def place(self, offer: Offer, image: str, key: str) -> None:
        """It raises only if nothing was ordered. The caller has claimed the server."""
        assert self.is_clear
        server = offer.server
        marks = secrets.SystemRandom().sample(_MARKS, 2)
        self.api.account.await_turn(to_order=True)
        now = self._clock.time()
        rental = Rental(server.id, str(offer), offer.spot, offer.hourly, server.dollars, marks, now)
        # Not `save`: what cannot be recorded is not ordered.
        self._notes.update(rentals=[*map(dataclasses.asdict, [*self.rentals, rental])])
        self.rentals.append(rental)
        request = request_for(self._options, image, server.id, offer.price, marks, key)
        try:
            self.api.create_order(request)
            rental.stage = Stage.TAKEN
        except (TooSoonError, InputError, RefusedError):
            self.rentals.pop()
            self.api.account.release(server.id, self._job.run)
            raise
        except NetworkError as error:
            say(f"warning: {error}; looking for the order, which may have been placed")
        finally:
            self.save()

    def refresh(self) -> None:
        """Brings each rental in line with the account's orders, and cancels what is to end."""
        asked_at = self._clock.time()
        self.orders, self.limit = self.api.open_orders()
        for rental in self.rentals:
            marked = next(filter(rental.owns, self.orders), None)
            if order := marked or self._unmarked(rental, asked_at):
                rental.learn(order, asked_at)
                if rental.is_sought:
                    rental.stage = Stage.OPEN
                elif not rental.may_be_open:
                    rental.stage = Stage.ENDING
            elif rental.stage == Stage.OPEN:
                rental.stage = Stage.ENDING  # One list that lacks it is no proof.
            elif rental.is_sought and not self.doubts(rental):
                if abs(asked_at - rental.ordered_at) > SETTLE_SECONDS:
                    self._close(rental, Stage.UNSEEN, rental.ordered_at)
        self.save()
        self._cancel_ending()

    def doubts(self, rental: Rental) -> list[Order]:
        """Open orders that may be this rental's, but lack its marks."""
        return list(filter(rental.resembles, self.orders)) if rental.is_sought else []

    def end(self) -> None:
        """One try at ending all. It leaves an intent whose outcome is not yet known."""
        if (rental := self.current) and rental.is_sought:
            self.refresh()
            doubts = self.doubts(rental)
            # Clore.ai said yes, so one order on that server is this job's.
            if rental.stage == Stage.TAKEN and len(doubts) == 1 and not doubts[0].ports:
                rental.learn(doubts[0], self._clock.time())
                rental.stage = Stage.OPEN
        if (rental := self.current) and rental.stage == Stage.OPEN:
            rental.stage = Stage.ENDING
            self.save()
        self._cancel_ending()
        if any(each.stage == Stage.UNSEEN for each in self.rentals):
            self.refresh()

    def _unmarked(self, rental: Rental, now: float) -> Order | None:
        """Clore.ai said yes, so the only such order, open or ended, is this one, marks or none."""
        doubts = self.doubts(rental)
        settled = abs(now - rental.ordered_at) > SETTLE_SECONDS
        if rental.stage != Stage.TAKEN or not settled or len(doubts) != 1 or not doubts[0].ports:
            return None
        earlier = {each.id for each in self.rentals}
        ended = (order for order in self.api.past_orders() if order.id not in earlier)
        return None if any(map(rental.resembles, ended)) else doubts[0]

    def _cancel_ending(self) -> None:
        for rental in self.rentals:
            if rental.stage == Stage.ENDING:
                self._cancel(rental)

    def _cancel(self, rental: Rental) -> None:
        assert rental.id is not None
        refusal = None
        try:
            self.api.cancel_order(rental.id)
        except RefusedError as error:
            refusal = error  # As for an order that has ended by itself.
        now = self._clock.time()
        if any(map(rental.owns, self.api.open_orders()[0])):
            raise NetworkError(
                f"order {rental.id} is still open{f': {refusal}' if refusal else ''}"
            )
        self.orders = [order for order in self.orders if not rental.owns(order)]
        self._close(rental, Stage.ENDED, now)

    def _close(self, rental: Rental, stage: Stage, when: float) -> None:
        rental.stage, rental.ended_at = stage, when
        self.save()
        self.api.account.release(rental.server, self._job.run)
        with contextlib.suppress(*ENGINE_ERRORS):
            for order in filter(rental.owns, self.api.past_orders()):
                seen_at = rental.seen_at
                rental.learn(order, when)
                rental.stage = Stage.ENDED
                # It may have ended long before this host looked, and its spend tells when.
                if order.spend is not None:
                    paid_until = rental.ordered_at + 3600 * rental.spend / rental.hourly
                    rental.ended_at = min(self._clock.time(), max(seen_at, paid_until))
                    rental.seen_at = rental.ended_at
            self.save()
