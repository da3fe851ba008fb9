"""Headless Chromium, driven over its debugging pipe. It can reach 127.0.0.1 and nothing else."""
import base64
import itertools
import json
import subprocess

from harness.programs import CLOSED_PORT
from harness.waiting import until

FLAGS = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--hide-scrollbars",
         "--remote-debugging-pipe", "--no-first-run", "--disable-background-networking", "--disable-component-update",
         f"--proxy-server={CLOSED_PORT}", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


class Browser:
    def __init__(self, processes):
        # It takes commands on descriptor 3, and answers on 4.
        self.process = processes.start("sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >&2', "sh", *FLAGS,
                                       f"--user-data-dir={processes.folder / 'profile'}", "about:blank",
                                       stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.ids, self.unread, self.events, self.session = itertools.count(1), b"", [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ["Runtime", "Log", "Network"]:
            self.call(f"{domain}.enable")

    def receive(self):
        while b"\0" not in self.unread:
            self.unread += (more := self.process.stdout.read1())
            assert more, self.process.output()
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, **params):
        request = {"id": next(self.ids), "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while (message := self.receive()).get("id") != request["id"]:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    def evaluate(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def visit(self, url):
        self.events.clear()
        self.call("Page.navigate", url=url)

    def emulate(self, width, scheme):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=800, deviceScaleFactor=1, mobile=False)
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(found => found.textContent)")

    def await_text(self, selector, text):
        until(lambda: text in " ".join(self.texts(selector)), what=f"{text!r} in {selector}")

    def point_at(self, selector, share=0.5):
        """Moves the mouse this far along the element, and returns where that is."""
        box = self.evaluate(f"{{ const found = document.querySelector({json.dumps(selector)});"
                            "found.scrollIntoView({block: 'center'}); found.getBoundingClientRect().toJSON() }")
        place = {"x": box["x"] + box["width"] * share, "y": box["y"] + box["height"] / 2}
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **place)
        return place

    def click(self, selector):
        place = self.point_at(selector)
        for step in ["mousePressed", "mouseReleased"]:
            self.call("Input.dispatchMouseEvent", type=step, button="left", clickCount=1, **place)

    def type(self, selector, text):
        self.click(selector)
        self.call("Input.insertText", text=text)

    def screenshot(self, path):
        size = self.call("Page.getLayoutMetrics")["cssContentSize"]
        shot = self.call("Page.captureScreenshot", captureBeyondViewport=True, clip={**size, "scale": 1})
        path.write_bytes(base64.b64decode(shot["data"]))

    def heard(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def requests(self):
        return [sent["request"]["url"] for sent in self.heard("Network.requestWillBeSent")]

    def complaints(self):
        """Exceptions, failed requests, and breaches of the content security policy."""
        return self.heard("Runtime.exceptionThrown") + \
            [logged for logged in self.heard("Log.entryAdded") if logged["entry"]["level"] == "error"]
