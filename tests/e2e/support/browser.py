"""Headless Chromium over its debugging pipe, and Firefox over Marionette, behind the same methods.
Neither can look up a name, so they reach 127.0.0.1 and nothing else. Input is real input."""
import base64
import json
import os
import select
import shutil
import socket
import subprocess
from contextlib import contextmanager

from harness import TIMEOUT, wait_until

DESKTOP, PHONE = (1280, 786), (390, 844)
FLAGS = [
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
    "--disable-background-networking", "--disable-component-update", "--disable-extensions",
    "--disable-crash-reporter", "--disable-dev-shm-usage", "--no-proxy-server", "--hide-scrollbars",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-pipe",
    "--disable-lcd-text", "--disable-smooth-scrolling",
]
PREFERENCES = {
    "marionette.port": 0, "network.dns.disabled": True, "network.trr.mode": 5,
    "network.proxy.type": 0, "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False, "general.smoothScroll": False,
    "browser.download.folderList": 2, "browser.download.alwaysOpenPanel": False,
}
# Chromium's key code and WebDriver's character.
KEYS = {"Tab": (9, "\ue004"), "Enter": (13, "\ue006"), "Escape": (27, "\ue00c"),
        "End": (35, "\ue010"), "Home": (36, "\ue011"), "ArrowUp": (38, "\ue013"),
        "ArrowDown": (40, "\ue015"), "/": (191, "/")}


class Browser:
    """A subclass has value, load, resize, point, press_mouse, press, write and screenshot."""

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.close()

    def ask(self, selector, question, words=""):
        """Evaluates `question` of the first such `node` that shows these words; None if none."""
        return self.value(
            f"[...document.querySelectorAll({json.dumps(selector)})].filter((node) =>"
            " node.checkVisibility({visibilityProperty: true})"
            f" && node.innerText.includes({json.dumps(words)}))"
            f".slice(0, 1).map((node) => {question})[0]")

    def text(self, selector, words=""):
        return wait_until(lambda: self.ask(selector, "node.innerText || ' '", words),
                          (selector, words))

    def texts(self, selector):
        return self.value(f"[...document.querySelectorAll({json.dumps(selector)})]"
                          ".map((node) => node.innerText)")

    def until(self, expression):
        return wait_until(lambda: self.value(expression), expression)

    def middle(self, selector, words=""):
        """Of the element, once it is there and has been scrolled to."""
        box = wait_until(lambda: self.ask(selector, "(node.scrollIntoView({block: 'nearest'}),"
                                          " node.getBoundingClientRect().toJSON())", words),
                         (selector, words))
        return round(box["x"] + box["width"] / 2), round(box["y"] + box["height"] / 2)

    def click(self, selector, words="", times=1):
        """Clicks, says yes to any question, and moves the pointer out of the way."""
        self.point(*self.middle(selector + ":not(:disabled, [aria-disabled=true])", words))
        self.press_mouse(times)
        self.point(1, 1)

    @contextmanager
    def paused(self):
        """The page's calls wait meanwhile."""
        self.value("""void (window.held = {fetch, calls: []}, window.fetch = (...words) =>
            new Promise((go) => held.calls.push(() => go(fetch(...words)))))""")
        self.until("window.held.calls.length")
        yield
        self.value("void (window.fetch = window.held.fetch, window.held.calls.map((go) => go()))")

    def in_sight(self, selector, words=""):
        """Whether its upper left part is on the screen, with nothing over it."""
        corner = "node.getBoundingClientRect().x + 9, node.getBoundingClientRect().y + 9"
        return self.ask(selector, f"node.contains(document.elementFromPoint({corner}))", words)


class Chromium(Browser):
    """Downloads go to the box's home, as with Firefox."""

    def __init__(self, box):
        flags = [*FLAGS, f"--user-data-dir={box.root / 'chromium'}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")  # it does not start as root otherwise
        self.process = box.spawn(
            "sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh",
            shutil.which("chromium") or "chromium", *flags,
            stdin=subprocess.PIPE, binary=True, bufsize=0)
        self.events, self._unread, self._calls, self._session = [], b"", 0, {}
        self.call("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(box.home))
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Runtime", "Log", "Network", "Page"):
            self.call(f"{domain}.enable")
        self.resize(DESKTOP)

    def close(self):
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

    def _send(self, method, **parameters):
        self._calls += 1
        message = {"id": self._calls, "method": method, "params": parameters, **self._session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        return self._calls

    def call(self, method, **parameters):
        number = self._send(method, **parameters)
        while (reply := self._next()).get("id") != number:
            self.events.append(reply)
            if reply.get("method") == "Page.javascriptDialogOpening":
                self._send("Page.handleJavaScriptDialog", accept=True)
        assert "error" not in reply, reply
        return reply["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def value(self, expression):
        result = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def load(self, url):
        self.call("Page.navigate", url=url)

    def resize(self, size, scale=1):
        self.call("Emulation.setDeviceMetricsOverride", width=size[0], height=size[1],
                  deviceScaleFactor=scale, mobile=False)

    def point(self, x, y):
        self._at = {"x": x, "y": y}
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **self._at)

    def press_mouse(self, times=1):
        for count in range(1, times + 1):
            for kind in "mousePressed", "mouseReleased":
                self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=count,
                          **self._at)

    def press(self, key):
        text = {"Enter": "\r"}.get(key, key if len(key) == 1 else "")
        for kind in "keyDown", "keyUp":
            self.call("Input.dispatchKeyEvent", type=kind, key=key, text=text,
                      windowsVirtualKeyCode=KEYS[key][0])

    def write(self, text):
        self.call("Input.insertText", text=text)

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])


class Firefox(Browser):
    def __init__(self, box):
        profile = box.root / "firefox"
        profile.mkdir()
        preferences = {**PREFERENCES, "browser.download.dir": str(box.home)}
        (profile / "user.js").write_text("".join(
            f"user_pref({json.dumps(name)}, {json.dumps(value)});\n"
            for name, value in preferences.items()))
        self.process = box.spawn("firefox-esr", "--headless", "--marionette", "--profile", profile,
                                 stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        port = profile / "MarionetteActivePort"
        wait_until(lambda: port.exists() and port.read_text(), "Firefox")
        address = "127.0.0.1", int(port.read_text())
        self._stream = socket.create_connection(address, TIMEOUT).makefile("rwb")
        self._next()
        self.call("WebDriver:NewSession", unhandledPromptBehavior="accept")

    def close(self):
        self.call("Marionette:Quit")
        self.process.wait(TIMEOUT)

    def _next(self):
        length = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(length)))

    def call(self, command, **parameters):
        message = json.dumps([0, 1, command, parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._next()
        assert not error, error
        return result

    def value(self, expression):
        return self.call("WebDriver:ExecuteScript", script=f"return {expression}", args=[])["value"]

    def load(self, url):
        self.call("WebDriver:Navigate", url=url)

    def resize(self, size):
        self.call("WebDriver:SetWindowRect", width=size[0], height=size[1])

    def _act(self, kind, *actions):
        self.call("WebDriver:PerformActions",
                  actions=[{"type": kind, "id": kind, "actions": actions}])

    def point(self, x, y):
        self._act("pointer", {"type": "pointerMove", "x": x, "y": y})

    def press_mouse(self, times=1):
        self._act("pointer", *({"type": kind, "button": 0}
                               for kind in ("pointerDown", "pointerUp") * times))

    def press(self, key):
        self.write(KEYS[key][1])

    def write(self, text):
        self._act("key", *({"type": kind, "value": key}
                           for key in text for kind in ("keyDown", "keyUp")))

    def screenshot(self):
        return base64.b64decode(self.call("WebDriver:TakeScreenshot", full=False)["value"])
