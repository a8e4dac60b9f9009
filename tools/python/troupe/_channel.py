"""The guest's end of the connection to runtime/python/guest.cc.

Each message is a line of JSON. A request is {"method", "arguments"}, and its answer is {"result"}
or {"error"}, with "bug" if the fault is ours and "unavailable" if it is the network's. An empty
line from the guest is a heartbeat.
"""

import json
import os
import select
import socket
import time
import traceback
from typing import Any

from troupe._errors import InputError, NetworkError, describe
from troupe._lifeline import die_with

_BEAT_SECONDS = 0.1
_LINGER_SECONDS = 0.0005


class Channel:
    def __init__(self, connection: int, lifeline: int) -> None:
        die_with(lifeline)
        self._socket = socket.socket(fileno=connection)
        self._socket.set_inheritable(False)
        self._poller = select.poll()
        self._poller.register(self._socket, select.POLLIN)
        self._last_beat = 0.0
        self.beat()

    def beat(self) -> None:
        """Says that a call is still under way. It is cheap to call often."""
        now = time.monotonic()
        if now - self._last_beat >= _BEAT_SECONDS:
            self._last_beat = now
            self._socket.sendall(b"\n")

    def serve(self, service: object) -> None:
        """Answers requests with the methods of `service`, until the other end closes."""
        last = b""
        request: dict[str, Any] = {}
        # An environment's every step is the same request, and has no result: neither needs JSON.
        with open(self._socket.fileno(), "rb", closefd=False) as lines:
            for line in lines:
                if line != last or request["arguments"]:
                    last, request = line, json.loads(line)
                answer = _answer(service, request)
                self._socket.sendall(_NOTHING if answer == {"result": None} else _line(answer))
                if request["method"] == "step":
                    self._linger()

    def _linger(self) -> None:
        """The next step is due at once, and waking a core can take as long as the step itself."""
        end = time.monotonic() + _LINGER_SECONDS
        while not self._poller.poll(0) and time.monotonic() < end:
            os.sched_yield()


def _line(answer: dict[str, Any]) -> bytes:
    return json.dumps(answer, ensure_ascii=False).encode(errors="replace") + b"\n"


_NOTHING = _line({"result": None})


def _answer(service: object, request: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"result": getattr(service, request["method"])(**request["arguments"])}
    except (InputError, ImportError) as error:
        return {"error": describe(error)}
    except NetworkError as error:
        return {"error": describe(error), "unavailable": True}
    except Exception as error:
        traceback.print_exc()
        return {"error": f"the Python package troupe failed: {describe(error)}", "bug": True}
