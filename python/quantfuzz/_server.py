"""One `quantfuzz serve` for all calls in a process, so that they share its warm workers."""

from __future__ import annotations

import atexit
import json
import os
import signal
import subprocess
import sys
import threading
from typing import Any


class Error(Exception):
    """Bad usage, input or environment, for which the command exits with 2."""


def print_interpreter() -> None:
    """The script `quantfuzz-python`, by which the binary finds the environment that it is in."""
    sys.stdout.buffer.write(os.fsencode(sys.executable) + b"\n")


def binary() -> str:
    from importlib import metadata  # That script should start quickly.

    files = metadata.files("quantfuzz") or []
    return next(str(file.locate()) for file in files if file.parts[-2:] == ("bin", "quantfuzz"))


def surroundings() -> tuple[str, dict[str, str]]:
    """What decides which TVM this process imports, and how that behaves."""
    variables = {name: text for name, text in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    # An empty entry follows the working directory, and that alone is no reason to start anew.
    return os.pathsep.join(folder or "." for folder in sys.path), variables


class Server:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.process: subprocess.Popen[bytes] | None = None
        self.started_in: object = None

    def disown(self) -> None:
        """A forked child needs a server of its own, and must not keep its parent's input open."""
        if self.process and self.process.stdin:
            self.process.stdin.close()
        self.lock, self.process = threading.Lock(), None

    def end(self) -> None:
        """The signal ends a step of a set-up. At the end of its input it ends its workers."""
        process, self.process = self.process, None
        if process:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)
            process.communicate()

    def running(self) -> subprocess.Popen[bytes]:
        module_path, variables = now = surroundings()
        if not self.process or self.process.poll() is not None or now != self.started_in:
            self.end()
            command, pipe = [binary(), "serve", sys.executable, module_path], subprocess.PIPE
            # In a session of its own, a Ctrl-C between calls does not reach it.
            self.process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, env=variables, start_new_session=True
            )
            self.started_in = now
        return self.process

    def exchange(self, request: str) -> str:
        with self.lock:
            process = self.running()
            assert process.stdin and process.stdout
            try:
                process.stdin.write(request.encode() + b"\n")
                process.stdin.flush()
                if reply := process.stdout.readline():
                    return reply.decode()
                raise Error(f"quantfuzz ended with status {process.wait()}, and gave no answer")
            except BaseException:
                self.end()  # Its answer must not pass for that of the next call.
                raise


SERVER = Server()
atexit.register(SERVER.end)
os.register_at_fork(after_in_child=SERVER.disown)


def ask(words: list[str], hidden: str) -> dict[str, Any]:
    """Runs a command line. The files in the folder `hidden` are then known by their names alone."""
    line = SERVER.exchange(json.dumps({"folder": os.getcwd(), "words": words}))
    prefix = json.dumps(hidden + os.sep, ensure_ascii=False)[1:-1]
    reply: dict[str, Any] = json.loads(line.replace(prefix, ""))
    if "error" in reply:
        raise Error(reply["error"])
    return reply
