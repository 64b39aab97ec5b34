"""Headless Chromium, driven over WebDriver."""

from typing import Any, Literal

from harness import install
from harness.process import free_port, wait_until
from harness.server import Server, http

_FLAGS = [
    "--headless",
    # The sandbox cannot start as root in a container, and only our own pages are opened.
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--hide-scrollbars",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
_KEYS = {"Tab": "\ue004", "Escape": "\ue00c", "End": "\ue010", "Home": "\ue011", "Left": "\ue012", "Right": "\ue014"}


class Browser(Server):
    """One window. Use it in a `with` block."""

    def __init__(self) -> None:
        install.apt("chromium", "chromium-driver", "fonts-dejavu-core")
        port = free_port()
        super().__init__(["chromedriver", f"--port={port}"], port, "/status")
        options = {"goog:chromeOptions": {"args": _FLAGS}, "goog:loggingPrefs": {"browser": "WARNING"}}
        self._base = f"{self.url}/session"
        self._base += "/" + self._send("", capabilities={"alwaysMatch": options})["sessionId"]

    def _send(self, path: str, **body: object) -> Any:
        reply = http.post(self._base + path, json=body, timeout=180)
        if not reply.is_success:
            raise RuntimeError(f"Chromium refused {path}: {reply.text[:1000]}")
        return reply.json()["value"]

    def _devtools(self, command: str, **parameters: object) -> Any:
        return self._send("/goog/cdp/execute", cmd=command, params=parameters)

    def emulate(self, width: int, height: int, scheme: Literal["light", "dark"] = "light") -> None:
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600}
        self._devtools("Emulation.setDeviceMetricsOverride", **size)
        # With no GPU, the dial's animation would keep a core busy.
        media = {"prefers-color-scheme": scheme, "prefers-reduced-motion": "reduce"}
        self._devtools("Emulation.setEmulatedMedia", features=[{"name": n, "value": v} for n, v in media.items()])

    def open(self, url: str) -> None:
        """Also forgets the problems of earlier pages."""
        self._send("/url", url="about:blank")
        self.problems()
        self._send("/url", url=url)

    def evaluate(self, expression: str, *arguments: object) -> Any:
        return self._send("/execute/sync", script=f"return {expression}", args=arguments)

    def texts(self, selector: str) -> list[str]:
        """The text of each visible element that matches."""
        visible = "[...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility())"
        return list(self.evaluate(f"{visible}.map(e => e.textContent)", selector))

    def wait_for(self, selector: str, part: str = "") -> str:
        """The text of a visible element that matches, once it holds `part`."""

        def found() -> list[str]:
            return [text for text in self.texts(selector) if part in text]

        return wait_until(found, f"{part!r} in {selector}", timeout=120, interval=0.15)[0]

    def hover(self, selector: str) -> None:
        """Moves the mouse to the middle of the first element that matches."""
        self._point("mouse", selector, 0)

    def tap(self, selector: str, right: int = 0) -> None:
        """Touches the first element that matches, `right` pixels from its middle."""
        self._point("touch", selector, right, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0})

    def _point(self, kind: str, selector: str, right: int, *then: object) -> None:
        element = self._send("/element", using="css selector", value=selector)
        self.evaluate("arguments[0].scrollIntoView({block: 'center'})", element)
        actions = [{"type": "pointerMove", "origin": element, "x": right, "y": 0}, *then]
        pointer = {"type": "pointer", "id": kind, "parameters": {"pointerType": kind}, "actions": actions}
        self._send("/actions", actions=[pointer])

    def click(self, selector: str) -> None:
        (element,) = self._send("/element", using="css selector", value=selector).values()
        self._send(f"/element/{element}/click")

    def press(self, *keys: str) -> None:
        """Presses each key wherever the focus is: a character, or a name from `_KEYS`."""
        actions = [{"type": kind, "value": _KEYS.get(key, key)} for key in keys for kind in ("keyDown", "keyUp")]
        self._send("/actions", actions=[{"type": "key", "id": "keyboard", "actions": actions}])

    def boxes(self, selector: str) -> list[dict[str, float]]:
        """Where each element that matches is in the window."""
        found = "[...document.querySelectorAll(arguments[0])]"
        return list(self.evaluate(f"{found}.map(e => e.getBoundingClientRect().toJSON())", selector))

    def problems(self) -> list[str]:
        """Script errors, policy violations and failed requests since the last call."""
        return [entry["message"] for entry in self._send("/se/log", type="browser")]
