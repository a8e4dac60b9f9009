"""Runs users' functions in processes of their own, where a hang or a crash costs one call."""

import collections
import contextlib
import math
import os
import pickle
import select
import signal
import socket
import struct
import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from troupe._lifeline import die_with

GIVE_UP_AFTER = 4  # Time-outs of one function in a row, in one worker.
_TICK_SECONDS = 0.05
_LENGTH = struct.Struct("Q")


class Task(NamedTuple):
    function: int
    group: int  # Tasks of one group are likely to hang alike.
    payload: Any


def _framed(value: object) -> bytes:
    data = pickle.dumps(value)
    return _LENGTH.pack(len(data)) + data


def _serve(connection: socket.socket, perform: Callable[[int, Any], Any]) -> None:
    pid = os.getpid()
    reader = connection.makefile("rb")
    while header := reader.read(_LENGTH.size):
        for function, payload in pickle.loads(reader.read(*_LENGTH.unpack(header))):
            result = perform(function, payload)
            if os.getpid() != pid:  # The function forked, and both sides returned.
                return
            connection.sendall(_framed(result))


class _Worker:
    """A fork of this process, since a launcher's closures cannot be sent to a fresh one."""

    def __init__(self, perform: Callable[[int, Any], Any], others: Sequence["_Worker"]) -> None:
        self.places: collections.deque[int] = collections.deque()  # Of the tasks that it has.
        self.waited = 0.0  # For the first of them.
        self._received = bytearray()
        self._status: int | None = None
        self.connection, its_connection = socket.socketpair()
        its_lifeline, self._lifeline = os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                for worker in [self, *others]:
                    worker._close()
                os.setpgid(0, 0)
                die_with(its_lifeline)
                its_connection.settimeout(None)
                _serve(its_connection, perform)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        its_connection.close()
        os.close(its_lifeline)
        self.connection.setblocking(False)
        self.unsent = memoryview(b"")

    def _close(self) -> None:
        self.connection.close()
        os.close(self._lifeline)

    def assign(self, places: Sequence[int], tasks: Sequence[Task]) -> None:
        self.places.extend(places)
        self.waited = 0.0
        self.unsent = memoryview(
            _framed([(tasks[at].function, tasks[at].payload) for at in places])
        )

    def exchange(self) -> list[Any]:
        """Sends what it can, and returns the results that have come."""
        with contextlib.suppress(BlockingIOError, ConnectionError):
            if self.unsent:
                self.unsent = self.unsent[self.connection.send(self.unsent) :]
        with contextlib.suppress(BlockingIOError, ConnectionError):
            while data := self.connection.recv(1 << 16):
                self._received += data
        results = []
        while len(self._received) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._received)[0]
            if len(self._received) < end:
                break
            results.append(pickle.loads(self._received[_LENGTH.size : end]))
            del self._received[:end]
        return results

    def death(self) -> str | None:
        if self._status is None:
            pid, status = os.waitpid(self._pid, os.WNOHANG)
            if pid == 0:
                return None
            self._status = os.waitstatus_to_exitcode(status)
        if self._status >= 0:
            return f"ended its process with status {self._status}"
        names = {each.value: each.name for each in signal.Signals}
        return f"was killed by {names.get(-self._status, f'signal {-self._status}')}"

    def stop(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._pid, signal.SIGKILL)
        if self._status is None:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
        self._close()


class _Batch:
    """What is left to do in one call, and what has come of the rest."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks = tasks
        self.results: list[Any] = [None] * len(tasks)
        self.pending = collections.deque(range(len(tasks)))
        self._timeouts: collections.Counter[tuple[int, int]] = collections.Counter()
        self._given_up: set[int] = set()

    def take(self, count: int) -> list[int]:
        return [self.pending.popleft() for _ in range(min(count, len(self.pending)))]

    def finish(self, slot: int, place: int, result: Any) -> None:
        self.results[place] = result
        if self._timeouts:
            self._timeouts[slot, self.tasks[place].function] = 0

    def time_out(self, slot: int, place: int, seconds: float) -> None:
        self.results[place] = f"took over {seconds:g} s (reward.timeout_seconds)"
        function, group, _ = self.tasks[place]
        self._timeouts[slot, function] += 1
        if self._timeouts[slot, function] >= GIVE_UP_AFTER:
            self._given_up.add(function)
        # The rest of the group goes last, so that one bad prompt does not cost the others' scores.
        self.pending = collections.deque(
            sorted(self.pending, key=lambda at: self.tasks[at][:2] == (function, group))
        )
        for at in self.pending:
            if self.tasks[at].function in self._given_up:
                self.results[at] = (
                    f"was not called, as it had taken over {seconds:g} s (reward.timeout_seconds) "
                    f"{GIVE_UP_AFTER} times in a row"
                )
        self.pending = collections.deque(at for at in self.pending if self.results[at] is None)


class Pool:
    def __init__(
        self,
        perform: Callable[[int, Any], Any],
        size: int,
        timeout_seconds: float,
        beat: Callable[[], None],
    ) -> None:
        """`perform` takes a task's function and payload in a worker, and does not return None."""
        self._perform = perform
        self._size = size
        self._timeout = timeout_seconds
        self._beat = beat
        self._workers: dict[int, _Worker] = {}

    def run(self, tasks: Sequence[Task]) -> list[Any]:
        """Each task's result, or text that says what became of it."""
        for slot, worker in list(self._workers.items()):
            if worker.places or worker.death():  # The first, after a call that failed.
                self._workers.pop(slot).stop()
        batch = _Batch(tasks)
        while busy := self._hand_out(batch):
            self._beat()
            elapsed = self._wait([self._workers[slot] for slot in busy])
            for slot in busy:
                self._attend(slot, batch, elapsed)
        return batch.results

    def _hand_out(self, batch: _Batch) -> list[int]:
        for slot in range(self._size):
            if not batch.pending:
                break
            if slot not in self._workers:
                self._beat()
                self._workers[slot] = _Worker(self._perform, list(self._workers.values()))
            if not self._workers[slot].places:
                # Shares shrink towards the end, so that workers finish together.
                share = math.ceil(len(batch.pending) / (2 * self._size - 1))
                self._workers[slot].assign(batch.take(share), batch.tasks)
        return [slot for slot, worker in self._workers.items() if worker.places]

    def _wait(self, workers: Sequence[_Worker]) -> float:
        start = time.monotonic()
        time.sleep(0.001)  # Results gather meanwhile; waking for each would cost more.
        poll = select.poll()
        for worker in workers:
            poll.register(worker.connection, select.POLLIN | select.POLLOUT * bool(worker.unsent))
        poll.poll(_TICK_SECONDS * 1000)
        # A job that was suspended blames no function for it.
        return min(time.monotonic() - start, 1.0)

    def _attend(self, slot: int, batch: _Batch, elapsed: float) -> None:
        worker = self._workers[slot]
        death = worker.death()  # First, so that all that it sent is read.
        results = worker.exchange()
        for result in results:
            batch.finish(slot, worker.places.popleft(), result)
        worker.waited = 0.0 if results else worker.waited + elapsed
        if not worker.places or not (death or worker.waited > self._timeout):
            if death:
                self._workers.pop(slot).stop()
            return
        self._workers.pop(slot).stop()
        place = worker.places.popleft()
        batch.pending.extendleft(reversed(worker.places))
        if death:
            batch.results[place] = death
        else:
            batch.time_out(slot, place, self._timeout)
