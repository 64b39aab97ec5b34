"""Child processes that always end, free ports, and waiting on a condition."""

import atexit
import contextlib
import os
import shlex
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

T = TypeVar("T")
Command = Sequence[str | Path]

running: list["Process"] = []
"""The processes that have not been stopped; a failing test prints their logs."""

_ports_given: set[int] = set()


def free_port() -> int:
    """A loopback port that is free now and that no earlier call returned."""
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port: int = probe.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def wait_until(check: Callable[[], T | None], what: str, timeout: float = 60, interval: float = 0.1) -> T:
    """Returns the first true result of `check`; `what` completes the phrase "waiting for"."""
    deadline = time.monotonic() + timeout
    while True:
        if result := check():
            return result
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up after {timeout:g} s of waiting for {what}")
        time.sleep(interval)


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """This process's variables, less those that would configure toktach behind a test's back."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("TOKTACH_", "OTEL_"))}
    return kept | dict(extra or {})


class CommandError(RuntimeError):
    """A program failed; the message holds the end of its output."""


def run(
    command: Command,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: str = "",
    timeout: float = 600,
) -> str:
    """Runs a command to its end and returns its standard output."""
    words = [str(word) for word in command]
    done = subprocess.run(
        words,
        env=environment(env),
        cwd=cwd,
        input=stdin,
        timeout=timeout,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if done.returncode != 0:
        output = done.stdout[-6000:] + done.stderr[-6000:]
        raise CommandError(f"{shlex.join(words)} exited with {done.returncode}:\n{output}")
    return done.stdout


class Process:
    """A background program. Leaving its `with` block ends it, and its children, by their group's id."""

    def __init__(self, command: Command, *, env: Mapping[str, str] | None = None, cwd: Path | None = None) -> None:
        words = [str(word) for word in command]
        self.name = Path(words[0]).name
        self._log = tempfile.NamedTemporaryFile(prefix=f"{self.name}-", suffix=".log")  # noqa: SIM115
        self._final_log: str | None = None
        self.popen = subprocess.Popen(
            words,
            env=environment(env),
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
        running.append(self)

    @property
    def pid(self) -> int:
        return self.popen.pid

    def log(self) -> str:
        """Standard output and standard error so far."""
        if self._final_log is not None:
            return self._final_log
        return Path(self._log.name).read_text(errors="replace")

    def log_tail(self) -> str:
        return "\n".join(self.log().splitlines()[-40:])

    def wait_until(self, check: Callable[[], T | None], what: str, timeout: float = 120) -> T:
        """Like `wait_until`, but gives up as soon as the program exits, and stops it on failure."""

        def check_while_alive() -> T | None:
            if self.popen.poll() is not None:
                raise CommandError(f"{self.name} exited with {self.popen.returncode} before {what}")
            return check()

        try:
            return wait_until(check_while_alive, f"{what} from {self.name}", timeout)
        except BaseException as error:
            self.stop()
            error.add_note(self.log_tail())
            raise

    def stop(self, grace: float = 10) -> int:
        """Sends SIGTERM, then SIGKILL to whatever is left after `grace` seconds. Returns the exit status."""
        if self._final_log is None:
            self.popen.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.popen.wait(grace)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self._final_log = self.log()
            self._log.close()
            running.remove(self)
        return self.popen.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self.stop()
        if error is not None:
            error.add_note(f"--- log of {self.name} ---\n{self.log_tail()}")


@atexit.register
def stop_all() -> None:
    """Ends whatever a caller forgot or an interrupt skipped."""
    for process in reversed(running.copy()):
        process.stop()
