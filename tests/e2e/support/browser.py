"""Headless Chromium, driven over its debugging pipe. It can reach 127.0.0.1 and nothing else."""
import base64
import json
import os
import select
import shutil
import subprocess

from harness import TIMEOUT, wait_until

FLAGS = [
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
    "--disable-background-networking", "--disable-component-update", "--disable-extensions",
    "--disable-crash-reporter", "--disable-dev-shm-usage", "--no-proxy-server", "--hide-scrollbars",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-pipe",
    "--disable-lcd-text",
]


class Browser:
    def __init__(self, box):
        flags = [*FLAGS, f"--user-data-dir={box.root / 'chromium'}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")  # it does not start as root otherwise
        self.process = box.spawn(
            "sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh",
            shutil.which("chromium") or "chromium", *flags,
            stdin=subprocess.PIPE, binary=True, bufsize=0)
        self.events, self._unread, self._calls, self._session = [], b"", 0, {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setDeviceMetricsOverride", width=1280, height=786,
                  deviceScaleFactor=1.25, mobile=False)

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.process.stdin.close()
        self.process.wait(TIMEOUT)

    def _next(self):
        while b"\0" not in self._unread:
            assert select.select([self.process.stdout], [], [], TIMEOUT)[0], "Chromium is silent"
            more = self.process.stdout.read(1 << 20)
            assert more, "Chromium ended"
            self._unread += more
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def call(self, method, **parameters):
        self._calls += 1
        message = {"id": self._calls, "method": method, "params": parameters, **self._session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        while "id" not in (reply := self._next()):
            self.events.append(reply)
        assert "error" not in reply, reply
        return reply["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def value(self, expression):
        result = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def _ask(self, selector, words, question):
        """Evaluates `question` of the first such `node` that shows these words; None if none."""
        return self.value(
            f"[...document.querySelectorAll({json.dumps(selector)})].filter((node) =>"
            f" node.checkVisibility() && node.innerText.includes({json.dumps(words)}))"
            f".slice(0, 1).map((node) => {question})[0]")

    def text(self, selector, words=""):
        return wait_until(lambda: self._ask(selector, words, "node.innerText"), (selector, words))

    def _try_click(self, selector, words):
        box = self._ask(selector, words, "(node.scrollIntoView({block: 'nearest'}),"
                                         " node.getBoundingClientRect().toJSON())")
        for kind in ("mousePressed", "mouseReleased") if box else ():
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1,
                      x=box["x"] + box["width"] / 2, y=box["y"] + box["height"] / 2)

    def click(self, selector, words="", *, until):
        """Clicks until an element `until` shows: the page may be redrawn under the mouse."""
        wait_until(lambda: self._ask(until, "", "true") or self._try_click(selector, words), until)

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])
