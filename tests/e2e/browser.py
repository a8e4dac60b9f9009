"""Drives a real headless Chromium, over the pipe of its DevTools protocol."""

import contextlib
import itertools
import json
import os
import select
import shutil
import signal
import subprocess

import pytest

from tests.e2e.jobs import PATIENCE_SECONDS, wait_until

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-sandbox",  # It refuses root otherwise, and sees only our own page.
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--hide-scrollbars",
]
# The protocol's pipes are descriptors 3 and 4.
LAUNCH = 'exec "$@" 3<&0 4>&1 </dev/null >&2'


class Browser:
    """One tab at a time. `problems` has what its page threw, logged as errors, or was refused."""

    def __init__(self, program, folder):
        with (folder / "chromium.log").open("w") as log:
            self._process = subprocess.Popen(
                ["sh", "-c", LAUNCH, "sh", program, *FLAGS, f"--user-data-dir={folder}/profile"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                process_group=0,
            )
        self._ids = itertools.count(1)
        self._unread = b""
        self._tab = None
        self._session = {}
        self.problems = []
        self.requests = []

    def _replace_tab(self):
        self._session = {}
        old, self._tab = self._tab, self.call("Target.createTarget", url="about:blank")
        if old:
            self.call("Target.closeTarget", **old)
        self._session = self.call("Target.attachToTarget", **self._tab, flatten=True)
        for domain in ["Runtime", "Log", "Network"]:
            self.call(f"{domain}.enable")
        self.resize(1280, 900)

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], PATIENCE_SECONDS)[0], "no answer"
            chunk = self._process.stdout.read(1 << 20)
            assert chunk, "Chromium has ended; see chromium.log"
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def call(self, method, **params):
        request = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self._receive()).get("id") != request["id"]:
            event, details = message.get("method"), message.get("params", {})
            if event == "Network.requestWillBeSent":
                self.requests.append(details["request"]["url"])
            entry = details.get("entry", {})
            logged = entry.get("level") == "error" and entry.get("source") != "network"
            if logged or event == "Runtime.exceptionThrown" or details.get("type") == "error":
                self.problems.append(details)
        assert "error" not in message, message
        return message["result"]

    def open(self, url):
        self._replace_tab()
        self.problems, self.requests = [], []
        self.call("Page.navigate", url=url)
        self.wait_for("location.href != 'about:blank' && document.readyState == 'complete'")

    def value(self, script):
        result = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def wait_for(self, script):
        def check():
            value = self.value(script)
            assert not self.problems, self.problems
            return value

        return wait_until(check, script)

    def text(self, element):
        return self.value(f"byId('{element}').innerText")

    def wait_for_text(self, element, text):
        self.wait_for(f"byId('{element}').innerText.includes({json.dumps(text)})")

    def curve(self, title, index=0):
        """The columns that the chart library is drawing."""
        chart = f"charts.get({json.dumps(title)})"
        self.wait_for(f"{chart}?.card.scrollIntoView(), {chart}?.view?.has_finished()")
        return self.value(f"{chart}.sources[{index}].data")

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def set_scheme(self, scheme):
        feature = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[feature])

    def close(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()


@contextlib.contextmanager
def chromium(folder):
    program = shutil.which("chromium")
    if program is None:
        pytest.skip("it needs Debian's chromium")
    with contextlib.closing(Browser(program, folder)) as browser:
        yield browser
